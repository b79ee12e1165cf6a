"""A short batch of ordinary rows to coded rows, all columns at once.

Like the reader in `rows`, this one only ever accepts, and leaves anything unusual, such as a new
level, to the encoder's general path.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from onlinebayes.design.columns import Holds
from onlinebayes.design.levels import Levels
from onlinebayes.design.raw_columns import DECLINED, raw_columns
from onlinebayes.design.rows import WHOLE, bounds
from onlinebayes.design.variables import Variable
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import leaf_kernel

MOST_CELLS = 1 << 17
"""With more, the general path is as quick, and makes one copy fewer."""

_MOST_LOOKED_UP = 2048  # labels, one by one: with more, it pays to find the distinct ones first
_LABEL_TYPES = frozenset({str, int, bool})

BatchReader = Callable[[Any], Floats | None]


def batch_reader(
    slots: Sequence[Variable],
    wanted: Collection[int],
    levels: Mapping[int, Levels],
    holds: Mapping[str, Holds],
) -> BatchReader | None:
    """None unless each wanted slot is a number, arithmetic on numbers, or one column's levels.

    The other slots get zeros. It follows later additions to the `levels`.
    """
    if not wanted or not all(_is_simple(slots[slot], holds) for slot in wanted):
        return None
    order = sorted(wanted)
    names = [slots[slot].columns[0] for slot in order]
    coders = [(place, _LevelCoder(levels[s])) for place, s in enumerate(order) if s in levels]
    computed = []
    for place, variable in enumerate(slots[slot] for slot in order):
        if variable.arithmetic:
            computed.append((place, variable, len(names)))
            names += variable.columns
    limits = np.array([(*bounds(slots[slot]), slots[slot].kind in WHOLE) for slot in order], float)
    targets = np.array(order)

    def read(batch: Any) -> Floats | None:
        try:
            columns = raw_columns(batch, names, MOST_CELLS // len(slots))
            for place, coder in coders:
                columns[place] = coder.codes(columns[place])
            for place, variable, first in computed:
                columns[place] = _computed(variable, columns[first : first + len(variable.columns)])
            lines = _lines(columns[: len(order)])
        except DECLINED:
            return None
        coded = np.zeros((lines.shape[1], len(slots)))
        return coded if _code(lines, targets, limits, coded) else None

    return read


def _is_simple(variable: Variable, holds: Mapping[str, Holds]) -> bool:
    held = [holds[name] for name in variable.columns]
    if variable.kind == "factor":
        return held in (["numbers"], ["text"])
    return set(held) == {"numbers"} and not variable.labelled


def _lines(columns: list[Any]) -> Floats:
    """Text is refused before NumPy could parse it."""
    lines = np.array(columns)
    if lines.dtype.kind not in "fiub" or lines.ndim != 2:
        raise TypeError
    return lines.astype(float, copy=False)


def _computed(variable: Variable, columns: list[Any]) -> Any:
    assert variable.arithmetic is not None
    lines = _lines(columns)
    if math.isnan(lines.max()):  # which a comparison would hide
        raise ValueError
    with np.errstate(all="ignore"):
        return variable.arithmetic(dict(zip(variable.columns, lines, strict=True)))


class _LevelCoder:
    """It remembers the latest categorical dtype, which the slices of one frame share."""

    def __init__(self, levels: Levels) -> None:
        self._levels = levels
        self._dtype: Any = None
        self._categories: list[Any] = []
        self._by_category: Floats = np.empty(0)

    def codes(self, column: Any) -> Any:
        import pandas as pd

        if type(column) is pd.Categorical:
            return self._of_categories(column)
        if len(column) > _MOST_LOOKED_UP:
            raise ValueError
        if type(column) in (list, np.ndarray) or isinstance(column.dtype, pd.StringDtype):
            return self._of_labels(column if type(column) is list else np.asarray(column).tolist())
        raise TypeError

    def _of_labels(self, labels: list[Any]) -> Floats:
        if not set(map(type, labels)) <= _LABEL_TYPES:
            raise TypeError
        return np.fromiter(map(self._levels.codes.__getitem__, labels), float, len(labels))

    def _of_categories(self, column: Any) -> Floats:
        """A category is looked up when a row first has it."""
        if column.dtype is not self._dtype:
            categories = column.dtype.categories.tolist()
            if not self._levels.has_declared(categories):
                raise ValueError
            self._categories = categories
            self._by_category = np.full(len(categories) + 1, np.nan)
            self._dtype = column.dtype
        codes = column.codes
        found = self._by_category.take(codes)
        if math.isnan(found[found.argmax()]):
            unknown = list(set(codes[np.isnan(found)].tolist()))
            if min(unknown) < 0:  # a missing value
                raise ValueError
            self._by_category[unknown] = self._of_labels([self._categories[c] for c in unknown])
            found = self._by_category.take(codes)
        return found


@leaf_kernel
def _code(lines: Floats, slots: Ints, limits: Floats, coded: Floats) -> bool:
    """Whether all values are ordinary. `limits` has each line's bounds, and if it must be whole."""
    are_ordinary = True
    for place in range(len(slots)):
        low, high, is_whole = limits[place, 0], limits[place, 1], limits[place, 2] > 0
        slot = np.uint64(slots[place])
        for i in range(len(coded)):
            value = coded[i, slot] = lines[place, i]
            are_ordinary &= (low <= value) & (value <= high)
            are_ordinary &= not is_whole or value == np.floor(value)
    return are_ordinary
