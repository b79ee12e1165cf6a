"""How kernels are compiled. Use these in place of Numba's own decorators and attributes."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.codegen import get_host_cpu_features

from onlinebayes.numerics.interpreted import interpreted
from onlinebayes.numerics.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

JIT_DISABLED = bool(numba.config.DISABLE_JIT)  # type: ignore[attr-defined]

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}

_COMMON: Any = {"fastmath": _FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}

INLINE = _COMMON | {"no_cpython_wrapper": True, "_nrt": False, "forceinline": True}
"""The options of `inline`, for what Numba compiles on our behalf."""

KERNELS: list[Any] = []
"""Every `kernel` of the modules imported so far."""

_entry_points: dict[Any, Callable[..., Any]] = {}


def has_wide_registers() -> bool:
    """Whether kernels are compiled for AVX-512, whose registers hold eight doubles each."""
    given = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    return "+avx512f" in (get_host_cpu_features() if given is None else given)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    return _cached(function, _nrt=True)


def leaf_kernel(function: Function) -> Function:
    """Like `kernel`, for one that allocates nothing. Its arrays are then far quicker to pass."""
    return _cached(function, _nrt=False)


def _cached(function: Function, **options: Any) -> Function:
    compiled = _compile(function, nogil=True, forceinline=False, **options)
    if not JIT_DISABLED:
        KERNELS.append(compiled)
        with contextlib.suppress(RuntimeError, OSError):  # its source is in no file
            compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call. It skips the Python wrapper, so builds sooner."""
    return _internal(function, _nrt=True, forceinline=False)


def leaf(function: Function) -> Function:
    """Like `subroutine`, for a function that allocates nothing and so counts no references.

    It must take no array from a `subroutine` either, as that array would never be freed.
    """
    return _internal(function, _nrt=False, forceinline=False)


def inline(function: Function) -> Function:
    """Like `leaf`, for a small function in a hot loop."""
    return _internal(function, _nrt=False, forceinline=True)


def spliced(function: Function) -> Function:
    """For a step with one caller. Its code is copied there, so its callees are optimised once."""
    return _internal(function, inline="always")


def uncompiled(function: Function) -> Function:
    """The Python function behind a compiled one, to call on whole arrays or outside a kernel."""
    return cast(Function, cast(Any, function).py_func)


def bound(function: Any, *arguments: Any) -> Callable[[], Any]:
    """A call of a kernel on these arguments, which skips Numba's dispatch on their types."""
    return functools.partial(entry_point(function, *arguments), *arguments)


def entry_point(function: Any, *arguments: Any) -> Callable[..., Any]:
    """A kernel for any arguments of just these types. Dispatch on named tuples is slow."""
    if JIT_DISABLED:
        return function
    key = function, *map(_kind, arguments)
    if key not in _entry_points:
        _entry_points[key] = function.compile(tuple(map(numba.typeof, arguments)))
    return _entry_points[key]


def _kind(argument: Any) -> Any:
    """It tells apart whatever `numba.typeof` does, in a tenth of the time."""
    if isinstance(argument, np.ndarray):
        return argument.dtype, argument.ndim, argument.flags.num
    if isinstance(argument, tuple):
        return type(argument), *map(_kind, argument)
    return type(argument)


def _internal(function: Function, **options: Any) -> Function:
    """Options are always spelled out: a callee inherits any that it leaves unset."""
    return cast(Function, _compile(function, no_cpython_wrapper=True, **options))


def _compile(function: Function, **options: Any) -> Any:
    if JIT_DISABLED:
        return interpreted(function)
    return numba.njit(**options | _COMMON)(function)
