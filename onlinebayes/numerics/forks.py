"""Forking beside threads that use models: the child gets whole models, and locks that are free.

Only the forking thread lives on in a child. So a fork first waits until no other thread is changing
a model, compiling a kernel or importing one of our libraries. Long calls let it in on the way.
"""

import concurrent.futures.thread  # noqa: F401  (so that a fork takes its lock after ours)
import contextlib
import importlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

_FIRST_PATIENCE = 0.25  # seconds: longer than most updates, and than a block of sweeps
_RETREAT_SECONDS = 0.05  # for the threads that we held up to wake and go on
_POLL_SECONDS = 0.005  # Python's own interval for switching threads
_IMPORTED_LATE = {
    *("arviz_stats", "distributed", "filelock", "matplotlib", "narwhals", "numba", "numpy"),
    *("pandas", "polyagamma", "pyarrow", "scipy", "threadpoolctl", "tqdm", "xarray"),
}

_references: set[weakref.ref[Any]] = set()  # to every model's lock
_at_rest: list[Any] = []  # locks that are held, but whose models are whole for now
_gate: Any = threading.RLock()  # a fork holds it, and other threads wait there for the fork to end
_taken: dict[int, contextlib.ExitStack] = {}  # by each thread that is forking


def model_lock() -> "threading.RLock":
    """A plain reentrant lock that a fork waits for. Hold it while a model's state changes."""
    lock = threading.RLock()
    _references.add(weakref.ref(lock, _references.discard))
    if _taken and not _held_by_this_thread():
        with _gate:  # or a fork could chase one new model after another
            pass
    return lock


@contextlib.contextmanager
def forks_allowed() -> Iterator[None]:
    """Let other threads fork during a long wait, in which this thread's models stay whole."""
    held = _held_by_this_thread()
    _at_rest.extend(held)
    try:
        yield
    finally:
        with _gate:
            for lock in held:
                _at_rest.remove(lock)


def let_forks_pass() -> None:
    """Pause for any fork that is waiting. Call it in a long loop, where the model is whole."""
    if _taken:
        with forks_allowed():
            pass


def in_every_child(reset: Callable[[], None]) -> None:
    """Have `reset` called in the child of each fork, to undo what other threads were holding."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=reset)


def _model_locks() -> list[Any]:
    return [lock for reference in _references.copy() if (lock := reference()) is not None]


def _held_by_this_thread() -> list[Any]:
    return [lock for lock in _model_locks() if lock._is_owned()]


def _before_fork() -> None:
    """Take every lock. A thread may need one that we took to free the next, so retreat in time."""
    taken = _taken[threading.get_ident()] = contextlib.ExitStack()
    patience = _FIRST_PATIENCE
    outer_locks: list[Any] = []  # those that we retreated from, to take first the next time
    while not _take_all(taken, outer_locks, time.monotonic() + patience):
        taken.close()
        time.sleep(_RETREAT_SECONDS)
        patience *= 2


def _take_all(taken: contextlib.ExitStack, outer_locks: list[Any], deadline: float) -> bool:
    taken.enter_context(_gate)
    while missing := [
        lock
        for lock in (*outer_locks, *_model_locks(), global_compiler_lock._lock)
        if not lock._is_owned() and lock not in _at_rest
    ]:
        for lock in missing:
            if not _take(lock, taken, deadline):
                outer_locks.insert(0, lock)
                return False
    while _another_thread_imports():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _take(lock: Any, taken: contextlib.ExitStack, deadline: float) -> bool:
    """Whether the lock was taken, or came to rest, in time."""
    while lock not in _at_rest:
        if lock.acquire(timeout=_POLL_SECONDS):
            taken.callback(lock.release)
            break
        if time.monotonic() > deadline:
            return False
    return True


def _another_thread_imports() -> bool:
    """A child would wait for ever for the rest of such an import."""
    for name, reference in importlib._bootstrap._module_locks.copy().items():  # type: ignore[attr-defined]
        owner = getattr(reference(), "owner", None)
        if owner not in (None, threading.get_ident()) and name.partition(".")[0] in _IMPORTED_LATE:
            return True
    return False


def _after_fork() -> None:
    if taken := _taken.pop(threading.get_ident(), None):
        taken.close()


def _after_fork_in_child() -> None:
    _after_fork()
    _taken.clear()
    _at_rest[:] = [lock for lock in _at_rest if lock._is_owned()]
    for lock in [*_model_locks(), _gate, global_compiler_lock._lock]:
        if not lock._is_owned():
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
