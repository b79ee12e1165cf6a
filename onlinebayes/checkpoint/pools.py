"""A file's arrays, which lie end to end in one pool for each dtype."""

from typing import Any

import numpy as np

from onlinebayes.errors import CheckpointError

DTYPES = frozenset(
    [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    + ["bool", "float32", "float64"]
)
_NAMES = {np.dtype(name): name for name in DTYPES}
_NATIVE = {name: np.dtype(name) for name in DTYPES}
STORED = {name: dtype.newbyteorder("<") for name, dtype in _NATIVE.items()}
_LONGEST_EMPTY = 2**24  # an empty array takes no bytes, so nothing else bounds its other axes

Pools = dict[str, list[np.ndarray]]
"""The flat arrays that are to be written, by the name of their dtype."""


def add(array: np.ndarray, pools: Pools) -> tuple[str, tuple[int, ...], str]:
    """Returns the arguments of `PoolReader.take` that give it back."""
    if (name := _NAMES.get(array.dtype)) is None:
        raise CheckpointError(f"An array of {array.dtype} cannot be saved.")
    order: Any = "F" if array.flags.fnc else "C"  # kept, as it decides the order of some sums
    pools.setdefault(name, []).append(array.ravel(order))
    return name, array.shape, order


class PoolReader:
    """Hands out each byte once, so a header can never ask for more memory than its file holds."""

    def __init__(self, pools: dict[str, memoryview]) -> None:
        self._pools = pools
        self._offsets: dict[str, int] = {}

    def take(self, name: str, shape: list[int], order: Any) -> np.ndarray:
        """The next array of that dtype, as a copy."""
        pool = self._pools.get(name, b"")
        offset = self._offsets.get(name, 0)
        try:
            view = np.ndarray(shape, STORED[name], pool, offset, None, order)
        except TypeError:
            raise CheckpointError("The file's header claims more data than it holds.") from None
        if list(view.shape) != shape or (not view.size and max(shape) > _LONGEST_EMPTY):
            raise ValueError("an array has no valid shape")
        self._offsets[name] = offset + view.nbytes
        return view.astype(_NATIVE[name], order)
