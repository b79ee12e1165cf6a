"""The errors and warnings that the package raises."""

import importlib
import os
import sys
import warnings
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
    """An optional dependency that is not installed."""


class FitWarning(UserWarning):
    """A doubt about the data or the fit, with what to do about it."""


def invalid_file(reason: str) -> CheckpointError:
    """For a file whose digest is sound, but which no model could have written."""
    return CheckpointError(f"The file is not a valid saved model: {reason}.")


def warn(message: str) -> None:
    """Raise a `FitWarning` that points at the caller's own code."""
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(message, FitWarning, stacklevel=level)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module.partition('.')[0]}, which comes with onlinebayes[{extra}]. "
            f'In a clone, run: pip install ".[{extra}]"'
        ) from error
