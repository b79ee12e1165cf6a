"""Threads that leave the bits alone: BLAS is held to one, and results come back in order."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

import numba

from onlinebayes.numerics.blas import one_blas_thread

__all__ = ["Map", "cores", "one_blas_thread", "one_core", "ordered_map", "thread_map"]

Item = TypeVar("Item")
Result = TypeVar("Result")
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_on_one_core = ContextVar("on_one_core", default=False)


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """Start no threads from this one, as in a task of some other scheduler."""
    token = _on_one_core.set(True)
    try:
        yield
    finally:
        _on_one_core.reset(token)


def cores() -> int:
    """The cores that this process may use; NUMBA_NUM_THREADS lowers it."""
    return 1 if _on_one_core.get() else int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@contextlib.contextmanager
def thread_map(threads: int) -> Iterator[Map]:
    """Yield a `map` that runs on so many threads. Neither they nor their BLAS start others."""
    if threads <= 1:
        yield map
        return

    def call(function: Callable[[Item], Result], item: Item) -> Result:
        with one_blas_thread(), one_core():
            return function(item)

    pool = ThreadPoolExecutor(threads, thread_name_prefix="onlinebayes")
    try:
        yield lambda function, items: pool.map(lambda item: call(function, item), items)
    finally:
        pool.shutdown(cancel_futures=True)


def ordered_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Map on threads when there are several items and cores."""
    threads = min(len(items), cores())
    if threads <= 1:
        yield from map(function, items)
        return
    with thread_map(threads) as threaded_map:
        yield from threaded_map(function, items)
