"""The cross-products of every equation's stored columns and responses."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.expansion import add_gram
from onlinebayes.design.layout import CHUNK, Layout
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved

MOST_COLUMNS = 4100
MOST_WAITING = 4096
_ENTRIES_A_ROW = 5000  # of the matrix: a row of a stream pays for copying no more than this


@saved("cross_products")
@dataclass(frozen=True, eq=False)
class CrossProducts:
    """`matrix` is Σ c c', with c = [stored columns of each of `layouts`, responses less `origin`].

    A response is taken net of its offset. Some coded rows are `waiting` and not yet in the sum:
    those beyond a smooth's knots, which may yet move out, and a few more if the matrix is large.
    """

    layouts: tuple[Layout, ...]
    slots: Ints  # of the responses, in coded rows
    origin: Floats
    matrix: Floats
    waiting: Floats

    @staticmethod
    def start(encoder: Encoder, layouts: Sequence[Layout], rows: Floats) -> "CrossProducts":
        """Of no rows. The first of `rows` sets the origin."""
        check_width(layouts)
        slots = np.array([encoder.response_slot(j) for j in range(len(layouts))])
        origin = net_responses(layouts, slots, rows[:1])[:, 0]
        size = sum(layout.size for layout in layouts) + len(layouts)
        return CrossProducts(tuple(layouts), slots, origin, np.zeros((size, size)), rows[:0])

    @property
    def spans(self) -> list[slice]:
        """Where each equation's stored columns stand. The first of each is the constant."""
        ends = list(itertools.accumulate([layout.size for layout in self.layouts]))
        return list(map(slice, [0, *ends], ends))

    @property
    def grams(self) -> list[Floats]:
        """Each layout's own cross-products."""
        return [self.matrix[span, span].copy() for span in self.spans]

    def added(self, layouts: Sequence[Layout], rows: Floats) -> "CrossProducts":
        """With more rows, which `layouts` have already grown to cover."""
        rows = np.concatenate([self.waiting, rows]) if len(self.waiting) else rows
        if len(rows) * _ENTRIES_A_ROW < self.matrix.size:
            return replace(self, waiting=rows.copy())
        loose = np.zeros(len(rows), bool)
        for curve in (curve for layout in layouts for curve in layout.curves if not curve.fixed):
            loose |= curve.outside(rows[:, curve.slot])
        if not loose.any():
            return self.completed(layouts, rows)
        loose[np.flatnonzero(loose)[:-MOST_WAITING]] = False
        summed = self if loose.all() else self.completed(layouts, rows[~loose])
        return replace(summed, waiting=rows[loose])

    def completed(self, layouts: Sequence[Layout], rows: Floats | None = None) -> "CrossProducts":
        """In the columns of `layouts`, with the waiting rows, or else `rows` instead, summed."""
        rows = self.waiting if rows is None else rows
        matrix = self._transferred(layouts)
        moved = CrossProducts(tuple(layouts), self.slots, self.origin, matrix, rows[:0].copy())
        if not len(rows):
            return moved
        half = np.zeros(matrix.shape)
        starts = [span.start for span in moved.spans]
        last = np.arange(len(matrix) - len(layouts), len(matrix), dtype=np.uint16)
        for first in range(0, len(rows), CHUNK):
            chunk = rows[first : first + CHUNK]
            parts = [layout.expand(chunk) for layout in layouts]
            index = [part.columns + start for part, start in zip(parts, starts, strict=True)]
            index.append(np.broadcast_to(last, (len(chunk), len(last))))
            responses = net_responses(layouts, self.slots, chunk).T - self.origin
            value = np.concatenate([*(part.value for part in parts), responses], axis=1)
            index_rows = np.ascontiguousarray(np.concatenate(index, axis=1))
            add_gram(index_rows, np.ascontiguousarray(value), np.ones(len(chunk)), half)
        return replace(moved, matrix=matrix + (half + half.T))

    def extended(self, layouts: Sequence[Layout]) -> "CrossProducts":
        """In layouts with more numeric variables, which were zero in every row so far."""
        missing = len(layouts[0].origin) - self.waiting.shape[1]
        return self.completed(layouts, np.pad(self.waiting, ((0, 0), (0, missing))))

    def renumbered(self, layouts: Sequence[Layout], renumbering: Renumbering) -> "CrossProducts":
        """Less some levels that have no rows. `layouts` are the latest, in the old codes."""
        sums = self.completed(layouts, self.waiting[:0])
        new = tuple(map(renumbering.layout, layouts))
        matrix = sums.matrix_through(list(map(renumbering.transfer, layouts, new)))
        return replace(sums, layouts=new, matrix=matrix, waiting=renumbering.rows(self.waiting)[0])

    def _transferred(self, layouts: Sequence[Layout]) -> Floats:
        pairs = list(zip(self.layouts, layouts, strict=True))
        if all(old is new or old.same_columns(new) for old, new in pairs):
            return self.matrix
        if not self.matrix[0, 0]:
            return np.zeros((sum(layout.size for layout in layouts) + len(layouts),) * 2)
        return self.matrix_through([old.transfer(new) for old, new in pairs])

    def matrix_through(self, transfers: Sequence[Floats]) -> Floats:
        """In new columns, where each equation's old coefficients are its transfer times the new."""
        from scipy.sparse import block_diag, csr_array

        blocks = [*transfers, np.eye(len(transfers))]
        transposed = block_diag([csr_array(block.T) for block in blocks], format="csr")
        return np.ascontiguousarray(transposed @ (transposed @ self.matrix).T)


def check_width(layouts: Sequence[Layout]) -> None:
    if (size := sum(layout.size for layout in layouts)) > MOST_COLUMNS:
        raise DataError(
            f"The equations need {size:,} columns between them, and may have {MOST_COLUMNS:,}. "
            "Each level or group counts once in each equation. Use fewer levels or equations."
        )


def net_responses(layouts: Sequence[Layout], slots: Ints, rows: Floats) -> Floats:
    """Each response less its offset, shaped (equations, rows)."""
    responses = np.empty((len(layouts), len(rows)))
    for out, layout, slot in zip(responses, layouts, slots, strict=True):
        out[:] = rows[:, slot] - layout.offset(rows) if layout.offsets else rows[:, slot]
    return responses
