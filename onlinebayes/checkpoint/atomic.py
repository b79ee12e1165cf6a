"""Files that are replaced whole or not at all, by one writer at a time.

Locks are `flock`s, which the system frees when a process dies. The hidden files that carry them
have fixed names, so what a killed process leaves behind is reused and removed by the next.
"""

import contextlib
import functools
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from onlinebayes.errors import CheckpointError

PathLike = str | os.PathLike[str]
Piece = bytes | memoryview


def read(path: PathLike, missing_ok: bool = False) -> bytes:
    """The whole of one version of the file, even while another process replaces it."""
    with _reported("read", path):
        target = _target(path)
        return b"" if missing_ok and not target.exists() else target.read_bytes()


def write(path: PathLike, *pieces: Piece) -> None:
    """Replace the file at exactly `path`, durably. On any failure the old file stays."""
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
    """Be the only writer of `path` for a while. Yields the function that writes it."""
    with contextlib.ExitStack() as stack:
        with _reported("write", path):
            target = _target(path)
            try:
                stack.enter_context(_locked(_beside(target, "lock"), wait=False))
            except BlockingIOError:
                raise CheckpointError(
                    f"Another run is writing {path}. Wait for it, or give this one its own file."
                ) from None
        yield functools.partial(_replace, target)


def _replace(target: Path, *pieces: Piece) -> None:
    temporary = _beside(target, "tmp")
    with _reported("write", target), _locked(temporary, wait=True) as descriptor:
        os.ftruncate(descriptor, 0)
        with contextlib.suppress(FileNotFoundError):
            os.fchmod(descriptor, stat.S_IMODE(target.stat().st_mode) | stat.S_IWUSR)
        with open(descriptor, "wb", closefd=False) as stream:
            stream.writelines(pieces)
        os.fsync(descriptor)
        os.replace(temporary, target)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextlib.contextmanager
def _locked(path: Path, wait: bool) -> Iterator[int]:
    """Create `path` and lock it; on leaving, remove it unless it was renamed."""
    import fcntl

    while True:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if not _is_at(descriptor, path):  # its last holder renamed or removed it meanwhile
                continue
            try:
                yield descriptor
            finally:
                if _is_at(descriptor, path):
                    path.unlink()
            return
        finally:
            os.close(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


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
