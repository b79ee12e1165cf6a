"""What frozen rows leave behind, besides the state of the filter."""

from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.engines.streaming.drift.cell_history import CellHistory
from onlinebayes.engines.streaming.drift.other_parts import OtherSums
from onlinebayes.engines.streaming.drift.scale_evidence import ScaleEvidence
from onlinebayes.engines.streaming.drift.sensitivities import Sensitivities
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved


@saved("drift_sums")
@dataclass(frozen=True, eq=False)
class DriftSums:
    """Sums over rows, which shrink to forget. The first two are the log evidence of theta.

    `totals` are of responses and of offsets. `scales` is the evidence for those, less what the
    `cells` still hold. Where the law has `others`, `linear` is as if their coefficients were zero,
    and their gradient as if theta were.
    """

    precision: Floats
    linear: Floats
    gram: Floats
    totals: Floats
    scales: ScaleEvidence | None = None
    others: OtherSums | None = None
    cells: CellHistory | None = None
    sensitivities: Sensitivities | None = None

    @staticmethod
    def zero(p: int, others: OtherSums | None) -> "DriftSums":
        return DriftSums(np.zeros((p, p)), np.zeros(p), np.zeros((p, p)), np.zeros(2), None, others)

    def scaled(self, factor: float) -> "DriftSums":
        return DriftSums(
            factor * self.precision,
            factor * self.linear,
            factor * self.gram,
            factor * self.totals,
            self.scales and self.scales.scaled(factor),
            self.others and self.others.scaled(factor),
            self.cells,
            self.sensitivities,
        )

    def plus(self, precision: Floats, linear: Floats) -> "DriftSums":
        """With more evidence of theta, or less. Forgetting may have left less than is taken away,
        and the sums then say nothing in that direction."""
        precision = self.precision + (precision + precision.T) / 2
        sizes = (
            np.sqrt(np.maximum(self.precision.diagonal(), np.abs(precision.diagonal()))) + 1e-150
        )
        values, vectors = np.linalg.eigh(precision / np.outer(sizes, sizes))
        spent = vectors[:, values < 0]
        kept = sizes[:, None] * (np.eye(len(sizes)) - spent @ spent.T) / sizes
        return replace(
            self, precision=kept @ precision @ kept.T, linear=kept @ (self.linear + linear)
        )

    def with_cross(self, cross: Floats, theta: Floats, coefficients: Floats) -> "DriftSums":
        """With this of the latest rows, whose other sums were taken at these values."""
        assert self.scales is not None and self.others is not None
        gradient = self.scales.gradient + np.pad(theta @ cross, (len(self.scales.logs), 0))
        return replace(
            self,
            linear=self.linear + cross @ coefficients,
            scales=self.scales._replace(gradient=gradient),
            others=replace(self.others, cross=self.others.cross + cross),
        )

    def transferred(self, move: Floats) -> "DriftSums":
        """In new columns, where old coefficients are `move @ new`."""
        return replace(
            self,
            precision=move.T @ self.precision @ move,
            linear=self.linear @ move,
            gram=move.T @ self.gram @ move,
            others=self.others and replace(self.others, cross=move.T @ self.others.cross),
            cells=self.cells and self.cells.transferred(move),
        )

    def in_other_layouts(self, layouts: PartLayouts) -> "DriftSums":
        """The same for the columns of the law's other parts."""
        assert self.others is not None
        before = self.others.layouts
        if layouts.same_columns(before):
            return replace(self, others=replace(self.others, layouts=layouts))
        return self.others_moved(layouts, before.transfer(layouts), layouts.transfer(before))

    def others_moved(self, layouts: PartLayouts, back: Floats, forward: Floats) -> "DriftSums":
        """Where the other parts' old coefficients are `back @ new`, and new are `forward @ old`."""
        assert self.others is not None
        return replace(
            self,
            scales=self.scales and self.scales.transferred(back, forward),
            others=OtherSums(layouts, back.T @ self.others.gram @ back, self.others.cross @ back),
        )

    def as_sites(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """As `Solver` takes them, given the other parts' coefficients. No groups are eliminated."""
        linear = self.linear - self.others.cross @ coefficients if self.others else self.linear
        dense = np.column_stack([self.precision / 2, linear])
        return dense, np.zeros((0, 0, len(linear) + 1))
