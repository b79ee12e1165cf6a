"""A batch that is coded, but whose columns are not yet set side by side."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import ordered_map

_CELLS_IN_CACHE = 1 << 15  # columns are interleaved a piece at a time, which stays in cache
_FEWEST_ROWS = 256  # in a piece, so that the calls cost little
_ROWS_A_THREAD = 1 << 18  # enough to repay handing the work to a thread


class CodedColumns(NamedTuple):
    """Each slot's values. They may be the caller's own arrays, and must not be kept or changed."""

    by_slot: Mapping[int, Floats]
    length: int
    width: int

    def write(self, start: int, out: Floats) -> None:
        """Fill `out` with the rows from `start` on. Slots with no column are left alone."""
        for slot, values in self.by_slot.items():
            out[:, slot] = values[start : start + len(out)]

    def rows(self) -> Floats:
        """The coded rows, with zeros in the slots that have no column."""
        coded = np.zeros((self.length, self.width))
        piece = max(_CELLS_IN_CACHE // max(self.width, 1), _FEWEST_ROWS)

        def fill(first: int) -> None:
            own = coded[first : first + _ROWS_A_THREAD]
            for start in range(0, len(own), piece):
                self.write(first + start, own[start : start + piece])

        list(ordered_map(fill, range(0, self.length, _ROWS_A_THREAD)))
        return coded
