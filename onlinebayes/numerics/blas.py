"""BLAS held to one thread while a model computes, since its bits depend on the number of threads.

Some libraries have one limit for the process, and others one for each thread. Either is put back
as it was found.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from onlinebayes.numerics.forks import in_every_child

Swap = Callable[[int], int]  # sets the calling thread's limit, and returns the one before


class _Libraries(NamedTuple):
    shared: list[Any]  # threadpoolctl's controllers, of those with one limit for the process
    per_thread: list[Swap]


_lock = threading.Lock()
_holders: set[int] = set()  # the threads inside `one_blas_thread`
_host_limits: dict[Any, int] = {}  # of the shared libraries that we have lowered


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. A shared limit comes back when the last holder leaves."""
    thread = threading.get_ident()
    if thread in _holders:
        yield
        return
    libraries = _libraries()
    own_limits = [swap(1) for swap in libraries.per_thread]
    try:
        with _lock:
            _holders.add(thread)
            for library in libraries.shared:
                if (limit := library.get_num_threads()) not in (1, None):
                    _host_limits[library] = limit
                    _set_shared_limit(library, 1)
        yield
    finally:
        with _lock:
            _holders.discard(thread)
            _restore_if_unused()
        for swap, limit in zip(libraries.per_thread, own_limits, strict=True):
            swap(limit)


def _restore_if_unused() -> None:
    if _holders:
        return
    for library, limit in _host_limits.items():
        if library.get_num_threads() == 1:  # or else the host has set a new limit meanwhile
            _set_shared_limit(library, limit)
    _host_limits.clear()


def _set_shared_limit(library: Any, limit: int) -> None:
    """From threadpoolctl 3.8, the first thread to call OpenBLAS's public setter owns the limit.

    Calls from any other, ours or the host's, would then be ignored. So use the setter beneath it.
    """
    getattr(library, "_real_set_num_threads", library.set_num_threads)(limit)


@functools.cache
def _libraries() -> _Libraries:
    # This loads SciPy's own BLAS, so that it is found. Numba imports the same name; two threads
    # that entered the package by different names would each wait for the other's import.
    import scipy.linalg.cython_blas  # noqa: F401
    from threadpoolctl import ThreadpoolController

    libraries = _Libraries([], [])
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        if swap := _per_thread_swap(library):
            libraries.per_thread.append(swap)
        else:
            libraries.shared.append(library)
    return libraries


def _per_thread_swap(library: Any) -> Swap | None:
    """Straight from the library, because threadpoolctl's versions differ in the scope they set."""
    native = library.dynlib
    if library.internal_api == "mkl":
        return native.MKL_Set_Num_Threads_Local
    on_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    if not (on_openmp and hasattr(native, "omp_set_num_threads")):
        return None

    def swap(limit: int) -> int:
        before = native.omp_get_max_threads()
        native.omp_set_num_threads(limit)
        return before

    return swap


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.Lock()
    _holders.intersection_update({threading.get_ident()})
    _restore_if_unused()


in_every_child(_forget_other_threads)
