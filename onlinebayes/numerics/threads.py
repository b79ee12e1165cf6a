"""Threads that leave the bits alone: BLAS is held to one, and results come back in order."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

import numba

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = threading.Lock()
_alone = ContextVar("alone", default=False)
_holders = 0
_restore: list[int] = []


@functools.cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread until the last thread that asked for it leaves."""
    global _holders
    with _lock:
        if not _holders:
            _restore[:] = [library.get_num_threads() for library in _blas_libraries()]
            for library in _blas_libraries():
                library.set_num_threads(1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                for library, count in zip(_blas_libraries(), _restore, strict=True):
                    library.set_num_threads(count)


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """Start no threads from this one, as in a task of some other scheduler."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def cores() -> int:
    """The cores that this process may use; NUMBA_NUM_THREADS lowers it."""
    return 1 if _alone.get() else int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def ordered_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Map on threads when there are several items and cores. Those threads start no others."""
    if len(items) <= 1 or cores() == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(cores(), initializer=_alone.set, initargs=(True,))
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
