"""Kernels as plain Python, for debuggers and coverage under NUMBA_DISABLE_JIT=1.

Compiled arithmetic gives infinity or NaN where Python's raises or warns, and kernels rely on that.
"""

import functools
import math
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the floating-point rules of compiled code."""
    names = _Globals(function.__globals__)
    twin = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with np.errstate(all="ignore"):
            result = twin(*map(_as_numpy, arguments), **keywords)
        return _as_python(result)

    call.py_func = function  # type: ignore[attr-defined]
    return call


class _Globals(dict[str, Any]):
    """A live view of a module's names, in which `math` never raises."""

    def __init__(self, module_names: dict[str, Any]) -> None:
        super().__init__(__name__=module_names["__name__"])
        self._module_names = module_names

    def __missing__(self, name: str) -> Any:
        value = self._module_names[name]
        return _quiet_math() if value is math else value


@functools.cache
def _quiet_math() -> SimpleNamespace:
    from scipy.special import gammaln

    quiet = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "sqrt")}
    return SimpleNamespace(**vars(math) | quiet | {"lgamma": gammaln})


def _as_numpy(value: Any) -> Any:
    """NumPy's floats can be divided by zero."""
    return np.float64(value) if type(value) is float else value


def _as_python(value: Any) -> Any:
    """Compiled code returns Python's own integers and booleans, which JSON can hold."""
    if type(value) is tuple:
        return tuple(map(_as_python, value))
    return value.item() if isinstance(value, np.integer | np.bool_) else value
