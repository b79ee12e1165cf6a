"""Threads that leave the bits alone: BLAS is held to one, and results come back in order."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = threading.Lock()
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


def cores() -> int:
    """The cores that this process may use; NUMBA_NUM_THREADS lowers it."""
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def ordered_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Map on threads when there are several items and cores."""
    if min(len(items), cores()) <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(cores())
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
