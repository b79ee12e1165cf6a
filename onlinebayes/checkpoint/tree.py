"""A tree of Python values as JSON and pools of arrays, and back.

None, booleans, text and ordinary numbers stand for themselves. Anything else is a JSON list that
starts with a tag. A value that is reached twice comes back as two values.
"""

import math
import struct
from itertools import chain
from typing import Any

import numpy as np

from onlinebayes.checkpoint.objects import field_names
from onlinebayes.checkpoint.plain import Build
from onlinebayes.checkpoint.pools import PoolReader, Pools, add
from onlinebayes.errors import CheckpointError
from onlinebayes.records import KINDS

_PLAIN = frozenset([str, bool, type(None)])
_ORDERED = {list: "list", tuple: "tuple", dict: "dict"}
_LARGEST_JSON_INT = 2**53  # other readers of JSON round a larger one
_ANY_SEED = np.random.SeedSequence(0)  # made once, since a generator's state is replaced at once


def _dict_of(items: list[Any]) -> dict[Any, Any]:
    """Keys and values alternate."""
    return dict(zip(items[::2], items[1::2], strict=True)) if items else {}


_CONTAINERS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "dict": _dict_of,
    "set": set,
    "frozenset": frozenset,
}


def flatten(value: Any, pools: Pools) -> Any:
    """Describe `value` in JSON, and add its arrays to `pools`.

    Most values stand for themselves, so the loops make no call for those.
    """
    kind: Any = type(value)
    if kind in _PLAIN:
        return value
    if kind is int:
        return value if abs(value) < _LARGEST_JSON_INT else ["int", hex(value)]
    if kind is float:
        return value if math.isfinite(value) else ["float", struct.pack(">d", value).hex()]
    if kind is np.ndarray:
        return ["array", *add(value, pools)]
    if kind in KINDS:
        fields = {}
        for name in field_names(kind):  # each comprehension would be a call of its own
            item = getattr(value, name)
            fields[name] = item if type(item) in _PLAIN else flatten(item, pools)
        return ["object", KINDS[kind], fields]
    if kind in _ORDERED:
        items = []
        for item in chain.from_iterable(value.items()) if kind is dict else value:
            items.append(item if type(item) in _PLAIN else flatten(item, pools))
        return [_ORDERED[kind], items]
    return _flatten_rare(value, pools)


def _flatten_rare(value: Any, pools: Pools) -> Any:
    kind = type(value)
    if kind is set or kind is frozenset:
        return [kind.__name__, [flatten(item, pools) for item in sorted(value, key=repr)]]
    if kind is bytes:
        return ["bytes", value.hex()]
    if kind is np.str_:
        return str(value)
    if isinstance(value, np.generic):
        return ["scalar", *add(np.asarray(value), pools)]
    if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return ["generator", flatten(value.bit_generator.state, pools)]
    raise CheckpointError(f"A value of type {kind.__name__} cannot be saved.")


def restore(node: Any, pools: PoolReader, build: Build) -> Any:
    """Undo `flatten`, in place of `node`. A malformed description raises whatever it trips."""
    if type(node) is not list:
        return node
    tag, body = node[0], node[1]
    if tag == "array":
        return pools.take(body, node[2], node[3])
    if tag == "object":
        fields = node[2]
        for name, item in fields.items():
            if type(item) is list:
                fields[name] = restore(item, pools, build)
        return build(body, fields)
    if tag in _CONTAINERS:
        place = 0
        for item in body:  # quicker than `enumerate`, as most are empty or short
            if type(item) is list:
                body[place] = restore(item, pools, build)
            place += 1  # noqa: SIM113
        return _CONTAINERS[tag](body)
    return _restore_rare(node, pools, build)


def _restore_rare(node: list[Any], pools: PoolReader, build: Build) -> Any:
    tag, body = node[0], node[1]
    if tag == "scalar":
        return pools.take(*node[1:])[()]
    if tag == "generator":
        return _generator(restore(body, pools, build))
    if tag == "int":
        return int(body, 16)
    if tag == "float":
        return struct.unpack(">d", bytes.fromhex(body))[0]
    if tag == "bytes":
        return bytes.fromhex(body)
    raise ValueError(f"unknown tag {tag!r:.40}")


def _generator(state: Any) -> np.random.Generator:
    if state["state"]["inc"] % 2 == 0:  # it may then stand still, and rejection sampling never end
        raise ValueError("a random generator has an even increment")
    bits = np.random.PCG64(_ANY_SEED)
    bits.state = state
    return np.random.Generator(bits)
