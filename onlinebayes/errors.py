"""The errors and warnings that the package raises."""

import contextlib
import importlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from types import FrameType, ModuleType


class Error(Exception):
    """Base of every error of ours."""


class DataError(Error, ValueError):
    """Rows that cannot be used. The model is as it was before the call."""


class FormulaError(Error, ValueError):
    """A formula that cannot be read, or that is past a limit."""


class OptionError(Error, ValueError):
    """An argument outside what the call accepts."""


class CheckpointError(Error):
    """A file that cannot be read, written or resumed."""


class MissingExtraError(Error, ImportError):
    """An optional dependency that is not installed, or is too old."""


class FitWarning(UserWarning):
    """A doubt about the data or the fit, with what to do about it."""


def invalid_file(reason: str) -> CheckpointError:
    """For a file whose digest is sound, but which no model could have written."""
    return CheckpointError(f"The file is not a valid saved model: {reason}.")


@contextlib.contextmanager
def reported_as_invalid() -> Iterator[None]:
    """While a file is read, whatever error its contents cause is the file's fault."""
    try:
        yield
    except (CheckpointError, MissingExtraError, MemoryError):
        raise
    except Exception as error:
        raise invalid_file(f"{error!r:.200}") from error


def warn(message: str) -> None:
    """Raise a `FitWarning` that points at the caller's own code."""
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(message, FitWarning, stacklevel=level)


def require(module: str, extra: str, oldest: str | None = None) -> ModuleType:
    """Import an optional dependency, no older than `oldest`, or name the extra that brings it."""
    library = module.partition(".")[0]
    advice = f'comes with onlinebayes[{extra}]. In a clone, run: pip install ".[{extra}]"'
    try:
        found = importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(f"This needs {library}, which {advice}") from error
    if oldest is not None and _release(found.__version__) < _release(oldest):
        raise MissingExtraError(
            f"This needs {library} {oldest} or later, not {found.__version__}. That {advice}"
        )
    return found


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
