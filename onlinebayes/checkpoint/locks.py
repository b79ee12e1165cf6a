"""Locks between processes, on hidden files that last no longer than the lock.

The system frees a lock when its process dies. The file has a fixed name, so what a killed process
leaves behind is reused and removed by the next.
"""

import contextlib
import enum
import io
import os
import weakref
from collections.abc import Iterator
from pathlib import Path

from onlinebayes.numerics.forks import in_every_child

_open_files: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


class Lock(enum.Enum):
    HELD = enum.auto()
    BUSY = enum.auto()  # another process or thread holds it
    UNSUPPORTED = enum.auto()  # as on some network and object-store mounts


@contextlib.contextmanager
def try_lock(path: Path) -> Iterator[Lock]:
    """Lock `path` without waiting, and yield the outcome."""
    file, outcome = _open_and_lock(path)
    still_there = False
    try:
        yield outcome
    finally:
        with contextlib.suppress(OSError), file:
            if outcome is not Lock.BUSY and not file.closed:
                still_there = not _removed(path)  # while locked, or it could be the next holder's
        if still_there:
            _removed(path)  # Windows removes a file only when nobody has it open


def _open_and_lock(path: Path) -> tuple[io.FileIO, Lock]:
    from filelock import lock_descriptor

    while True:
        file = io.FileIO(path, "a", opener=_open_unless_link)
        _open_files.add(file)
        try:
            if not lock_descriptor(file.fileno(), blocking=False):
                return file, Lock.BUSY
        except OSError:
            return file, Lock.UNSUPPORTED
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file, Lock.HELD
        file.close()  # its last holder removed it meanwhile


def _open_unless_link(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o666)


def _removed(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def _close_inherited_files() -> None:
    """Or a child would keep its parent's locks, even after the parent's death."""
    for file in list(_open_files):
        file.close()


in_every_child(_close_inherited_files)
