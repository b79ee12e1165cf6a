"""How kernels are compiled and cached."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_HAS_KERNELS = re.compile(rb"numerics\.jit|numba\.extending")


@functools.cache
def _digest(folder: Path) -> str:
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(b"".join(s for s in sources if _HAS_KERNELS.search(s))).hexdigest()[:6]


def _compile(function: Function, **options: Any) -> Any:
    options |= {"fastmath": _FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}
    return numba.njit(**options)(function)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL.

    Numba dates a cache by one file, and so misses a change in a callee. Ours is dated by every
    kernel file in the function's folder, its family's, `design` and `numerics`: callees live there.
    """
    compiled = _compile(function, nogil=True, _nrt=True, forceinline=False)
    with contextlib.suppress(RuntimeError):  # no folder can be written: compile in each process
        compiled.enable_caching()
        own, here = Path(function.__code__.co_filename).parent, Path(__file__).parent
        family = [own.parent] if own.parent.parent.name == "engines" else []
        folders = own, *family, here.with_name("design"), here
        # In the files' names, since Numba unpickles an old index before it looks at the date.
        files, stamp = compiled._cache._cache_file, "".join(map(_digest, folders))
        files._index_path = files._index_path.removesuffix("nbi") + f"{stamp}.nbi"
        files._data_name_pattern = files._data_name_pattern.removesuffix("nbc") + f"{stamp}.nbc"
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call. It skips the Python wrapper, so builds sooner."""
    return _internal(function, _nrt=True, forceinline=False)


def leaf(function: Function) -> Function:
    """Like `subroutine`, for a function that allocates nothing and so counts no references."""
    return _internal(function, _nrt=False, forceinline=False)


def inline(function: Function) -> Function:
    """Like `leaf`, for a small function in a hot loop."""
    return _internal(function, _nrt=False, forceinline=True)


def _internal(function: Function, **options: Any) -> Function:
    """Options are always spelled out: a callee inherits any that it leaves unset."""
    return cast(Function, _compile(function, no_cpython_wrapper=True, **options))
