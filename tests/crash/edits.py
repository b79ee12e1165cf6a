"""Edit one value of a saved file, and seal it again with a fresh digest."""

import io
import json
import math
from collections import defaultdict

import numpy as np

from onlinebayes.checkpoint.archive import pack

EXTREMES = [0, -1, 1000, 10**6, 2**31 - 1, -(2**31), 2**52]
FLOAT_EXTREMES = [0.5, 1e-300, 1e30, -1e30, 1e300, math.inf, -math.inf, math.nan]


def opened(data):
    """The header, with each array in its place and each number as itself."""
    with np.load(io.BytesIO(data)) as archive:
        pools = dict(archive)

    def inline(node):
        match node:
            case ["array", dtype, shape, order]:
                taken, pools[dtype] = np.split(pools[dtype], [math.prod(shape)])
                return taken.reshape(shape, order=order)
            case ["scalar", *description]:
                return inline(["array", *description]).item()
            case ["int", str(digits)]:
                return int(digits, 16)
            case ["float", str(bits)]:
                return np.frombuffer(bytes.fromhex(bits), ">f8").item()
            case list():
                return [inline(item) for item in node]
            case dict():
                return {name: inline(item) for name, item in node.items()}
        return node

    return inline(json.loads(pools.pop("header").tobytes()))


def sealed(header):
    pools = {}

    def pooled(array):
        pools.setdefault(array.dtype.name, []).append(array.ravel())
        return ["array", array.dtype.name, array.shape, "C"]

    return b"".join(pack(json.dumps(header, default=pooled).encode(), pools))


def places(holder, key, path=""):
    """Each value's path, container and key there. The items of one list share a path."""
    yield path, holder, key
    match holder[key]:
        case ["object", _, fields]:
            for name in fields:
                yield from places(fields, name, f"{path}.{name}")
        case ["generator", _]:
            yield from places(holder[key], 1, path)
        case ["list" | "tuple", items]:
            for place in range(len(items)):
                yield from places(items, place, f"{path}[]")
        case ["dict", items]:
            for place in range(0, len(items), 2):
                name = items[place] if isinstance(items[place], str) else "{}"
                yield f"{path}.<key>", items, place
                yield from places(items, place + 1, f"{path}.{name}")


def edited(data, rng):
    """The new file, and what was done to it."""
    header = opened(data)
    by_path = defaultdict(list)
    for path, holder, key in places(header, "tree"):
        by_path[path].append((holder, key))
    found = [holder[key] for each in by_path.values() for holder, key in each]
    words = [value for value in found if isinstance(value, str)]
    # An array can go wrong in many more ways than a number can.
    weights = [
        6 if isinstance(holder[key], np.ndarray) else 1 for (holder, key), *_ in by_path.values()
    ]
    (path,) = rng.choices(list(by_path), weights)
    holder, key = rng.choice(by_path[path])
    holder[key], how = _changed(holder[key], words, rng)
    return sealed(header), f"{path}: {how}"


def _changed(value, words, rng):
    match value:
        case np.ndarray() if value.size and rng.random() < 0.7:
            return _with_entry_changed(value, rng)
        case np.ndarray():
            axis = rng.randrange(value.ndim)
            length = value.shape[axis]
            lengths = list(value.shape)
            lengths[axis] = rng.choice([0, max(length - 1, 0), length + 1, 2 * length])
            return np.resize(value, lengths), f"shape {value.shape} to {lengths}"
        case ["list" | "tuple" | "dict" as tag, items] if items:
            step = 2 if tag == "dict" else 1
            ways = {"emptied": [], "shortened": items[:-step], "lengthened": items + items[-step:]}
            how = rng.choice(list(ways))
            return [tag, ways[how]], how
        case bool():
            new = not value
        case int() | float():
            new = _other_number(value, rng)
        case str():
            new = rng.choice([*rng.sample(words, 2), value.rpartition(" + ")[0], f"{value} + z"])
        case None:
            new = rng.choice([1, 1e9, rng.choice(words)])
        case _:
            new = None
    return new, f"{value!r:.40} to {new!r}"


def _with_entry_changed(array, rng):
    """The ends of each axis are favoured, since special rows and columns stand there."""
    index = tuple(rng.choice([0, -1, *rng.choices(range(n), k=2)]) for n in array.shape)
    old, array = array[index].item(), array.copy()
    array[index] = np.array(_other_number(old, rng)).astype(array.dtype)
    return array, f"{index} from {old} to {array[index]}"


def _other_number(value, rng):
    near = [value + 1, value - 1, 2 * value, -value]
    far = EXTREMES + (FLOAT_EXTREMES if isinstance(value, float) else [])
    return rng.choice(near if rng.random() < 0.3 else far)
