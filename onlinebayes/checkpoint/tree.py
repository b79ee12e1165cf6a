"""A tree of Python values as JSON and a list of arrays, and back.

None, booleans, text and ordinary numbers stand for themselves. Anything else is a JSON list that
starts with a tag. Arrays are taken in order from one pool for each dtype, so a tree can never ask
for more memory than its pools hold. A value that is reached twice comes back as two values.
"""

import math
import struct
from typing import Any

import numpy as np

from onlinebayes.checkpoint.objects import field_names
from onlinebayes.checkpoint.plain import Build
from onlinebayes.errors import CheckpointError
from onlinebayes.records import KINDS

DTYPES = frozenset(
    [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    + ["bool", "float32", "float64"]
)
_DTYPE_NAMES = {np.dtype(name): name for name in DTYPES}
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "SFC64")}


def flatten(value: Any, pools: dict[str, list[np.ndarray]]) -> Any:
    """Describe `value` in JSON, and add its arrays to `pools`."""
    kind: Any = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        return value if abs(value) < 2**53 else ["int", hex(value)]
    if kind is float:
        return value if math.isfinite(value) else ["float", struct.pack(">d", value).hex()]
    if kind is np.ndarray:
        return ["array", *_pool(value, pools)]
    if kind in KINDS:
        fields = {name: flatten(getattr(value, name), pools) for name in field_names(kind)}
        return ["object", KINDS[kind], fields]
    if kind is list or kind is tuple:
        return [kind.__name__, [flatten(item, pools) for item in value]]
    if kind is dict:
        return ["dict", [flatten(item, pools) for pair in value.items() for item in pair]]
    return _flatten_rare(value, pools)


def _flatten_rare(value: Any, pools: dict[str, list[np.ndarray]]) -> Any:
    kind = type(value)
    if kind is set or kind is frozenset:
        return [kind.__name__, [flatten(item, pools) for item in sorted(value, key=repr)]]
    if kind is bytes:
        return ["bytes", value.hex()]
    if kind is np.str_:
        return str(value)
    if isinstance(value, np.generic):
        return ["scalar", *_pool(np.asarray(value), pools)]
    if kind is np.random.Generator and type(value.bit_generator) in _BIT_GENERATORS.values():
        return ["generator", flatten(value.bit_generator.state, pools)]
    raise CheckpointError(f"A value of type {kind.__name__} cannot be saved.")


def _pool(array: np.ndarray, pools: dict[str, list[np.ndarray]]) -> tuple[str, list[int], str]:
    if array.dtype not in _DTYPE_NAMES:
        raise CheckpointError(f"An array of {array.dtype} cannot be saved.")
    name = _DTYPE_NAMES[array.dtype]
    by_columns = array.flags.f_contiguous and not array.flags.c_contiguous
    pools.setdefault(name, []).append((array.T if by_columns else array).ravel())
    return name, list(array.shape), "F" if by_columns else "C"


def restore(node: Any, pools: dict[str, np.ndarray], build: Build) -> Any:
    """Undo `flatten`, using up `pools`. A malformed description raises whatever it trips."""
    if type(node) is not list:
        return node
    tag, body = node[0], node[1]
    if tag == "array":
        return _take(pools, *node[1:])
    if tag == "object":
        return build(body, {name: restore(item, pools, build) for name, item in node[2].items()})
    if tag in _SEQUENCES:
        return _SEQUENCES[tag]([restore(item, pools, build) for item in body])
    if tag == "dict":
        items = [restore(item, pools, build) for item in body]
        return dict(zip(items[::2], items[1::2], strict=True))
    if tag == "scalar":
        return _take(pools, *node[1:])[()]
    if tag == "generator":
        state = restore(body, pools, build)
        bits = _BIT_GENERATORS[state["bit_generator"]](0)
        bits.state = state
        return np.random.Generator(bits)
    if tag == "int":
        return int(body, 16)
    if tag == "float":
        return struct.unpack(">d", bytes.fromhex(body))[0]
    if tag == "bytes":
        return bytes.fromhex(body)
    raise ValueError(f"unknown tag {tag!r:.40}")


def _take(pools: dict[str, np.ndarray], name: str, shape: list[int], order: Any) -> np.ndarray:
    if len(shape) > 32 or not all(type(length) is int and length >= 0 for length in shape):
        raise ValueError("an array has no valid shape")
    size = math.prod(shape)
    if size > len(pools.get(name, ())):
        raise CheckpointError("The file's header claims more data than the file holds.")
    taken, pools[name] = pools[name][:size], pools[name][size:]
    return taken.astype(name).reshape(shape, order=order)
