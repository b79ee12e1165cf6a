"""Files that are replaced whole or not at all, on any system and mount."""

import contextlib
import errno
import functools
import os
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from onlinebayes.checkpoint.locks import Lock, try_lock
from onlinebayes.errors import CheckpointError

PathLike = str | os.PathLike[str]
Piece = bytes | memoryview
Result = TypeVar("Result")

_IN_USE_SECONDS = 2.0  # long enough for a load, or a virus scanner, to close the file
_RETRY_SECONDS = 0.01  # short beside that, and no busy loop
_NOT_OFFERED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}


def read(path: PathLike, missing_ok: bool = False) -> bytes:
    """The whole of one version of the file, even while another process replaces it."""
    with _reported("read", path):
        target = _target(path)
        return b"" if missing_ok and not target.exists() else _once_free(target.read_bytes)


def write(path: PathLike, *pieces: Piece) -> None:
    """Replace the file at exactly `path`, durably. An error means that the old file stays."""
    with _reported("write", path):
        target = _target(path)
        claimed_before = _beside(target, "lock").exists()
    if claimed_before:
        with claim(path) as replace:
            replace(*pieces)
    else:
        _replace(target, *pieces)


@contextlib.contextmanager
def claim(path: PathLike) -> Iterator[Callable[..., None]]:
    """Be the only writer of `path` for a while, where the mount has locks. Yields its `write`."""
    with contextlib.ExitStack() as stack:
        with _reported("write", path):
            target = _target(path)
            lock = stack.enter_context(try_lock(_beside(target, "lock")))
        if lock is Lock.BUSY:
            raise CheckpointError(
                f"Another run is writing {path}. Wait for it, or give this one its own file."
            )
        yield functools.partial(_replace, target)


def _replace(target: Path, *pieces: Piece) -> None:
    """The lock's holder uses a fixed temporary name, and so clears what a killed writer left."""
    with _reported("write", target), try_lock(_beside(target, "own")) as lock:
        temporary = _beside(target, "tmp" if lock is Lock.HELD else f"{uuid.uuid4().hex[:8]}.tmp")
        try:
            _write_new(temporary, pieces, like=target)
            _once_free(lambda: os.replace(temporary, target))
        except BaseException:
            with contextlib.suppress(OSError):
                temporary.unlink()
            raise
    _flush_folder(target.parent)


def _write_new(path: Path, pieces: tuple[Piece, ...], like: Path) -> None:
    """Write and flush a file, with the permissions of `like` if that exists."""
    path.unlink(missing_ok=True)
    with open(path, "xb") as file:
        with contextlib.suppress(OSError):  # some mounts have no permissions
            os.chmod(path, stat.S_IMODE(like.stat().st_mode) | stat.S_IWUSR)
        file.writelines(pieces)
        file.flush()
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in _NOT_OFFERED:
                raise


def _flush_folder(folder: Path) -> None:
    """Make a renaming outlast a power cut, where that is possible. The save stands either way."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _once_free(action: Callable[[], Result]) -> Result:
    """Windows refuses to replace a file that is open, and to open one that is being replaced."""
    deadline = time.monotonic() + _IN_USE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(_RETRY_SECONDS)
    return action()


def _target(path: PathLike) -> Path:
    """The file itself, behind any links. A folder or a device is never read or replaced."""
    if not isinstance(path, str | os.PathLike):
        raise CheckpointError(f"A path is needed, not {type(path).__name__}.")
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise CheckpointError(f"{path} is not a regular file.")
    return target


def _beside(target: Path, suffix: str) -> Path:
    return target.with_name(f".{target.name}.{suffix}")


@contextlib.contextmanager
def _reported(verb: str, path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CheckpointError(f"Cannot {verb} {path}: {error.strerror or error}.") from error
