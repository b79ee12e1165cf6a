"""Objects whose methods kernels can call. A kernel is compiled once for each class that it meets.

Only the class reaches the kernel, so a call costs nothing and the kernel can be cached. A compiled
method may call the object's other compiled methods, but can read none of its attributes.
"""

import functools
from typing import Any, ClassVar, cast

from numba import types
from numba.extending import NativeValue, models, overload_method, register_model, unbox

from onlinebayes.numerics.interpreted import interpreted
from onlinebayes.numerics.jit import INLINE, JIT_DISABLED, Function

_overload_method: Any = overload_method  # its stub leaves out the options
_names: set[tuple[type, str]] = set()


class _Class(types.Dummy):
    def __init__(self, instance_class: type) -> None:
        self.instance_class = instance_class
        super().__init__(f"{instance_class.__module__}.{instance_class.__qualname__}")


register_model(_Class)(models.OpaqueModel)
unbox(_Class)(lambda kind, value, c: NativeValue(c.context.get_dummy_value()))


class Specialised:
    """The base of classes with `compiled` methods."""

    _numba_type_: ClassVar[Any]  # Numba's dispatcher reads this, and so need not inspect the object

    def __init_subclass__(cls) -> None:
        cls._numba_type_ = _Class(cls)


def compiled(method: Function) -> Function:
    """Let kernels call this method, which is inlined there. Python calls it as it is written."""
    return _overloaded(_Class, method)


def compiled_for_tuple(method: Function) -> Function:
    """The same for a method of a `NamedTuple`, which may read the tuple's fields."""
    return _overloaded(types.NamedTuple, method)


def _overloaded(owner: type, method: Function) -> Function:
    if JIT_DISABLED:
        return cast(Function, interpreted(method))
    if (owner, method.__name__) not in _names:
        _names.add((owner, method.__name__))

        @functools.wraps(method)  # Numba reads the arguments from its signature
        def choose(kind: Any, *_: Any) -> Any:
            return getattr(kind.instance_class, method.__name__)

        _overload_method(owner, method.__name__, jit_options=INLINE, strict=False)(choose)
    return method
