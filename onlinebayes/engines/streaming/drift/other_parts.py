"""A law's predictors other than the mean's, beside a drift: what is kept of them, and their rows.

The filter takes these predictors as given. Their stored *coefficients* are learned as the scales
are, from the rows' scores.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.part_layouts import N_PARTS, PartLayouts, diagonal
from onlinebayes.engines.streaming.parts.solver import Sds
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.lanes import LANES
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianPredictor
from onlinebayes.posterior.part_predictors import marginal
from onlinebayes.records import saved

MOST_COLUMNS = 300  # every seven cost one more pass over the live rows

# Frozen rows are quadratic in these predictors, which holds only over such a variance.
_SURE_VARIANCE = 0.02
_ROWS_TO_JUDGE = 256


@saved("drift_other_estimate")
@dataclass(frozen=True, eq=False)
class OtherEstimate:
    """`dense` is the coefficients' covariance, with their mean as a last row."""

    layouts: PartLayouts
    dense: Floats
    sds: tuple[Sds, ...]

    @property
    def gaussian(self) -> Gaussian:
        return Gaussian(self.dense, np.empty((1, 0, len(self.dense))))

    def is_doubtful(self, rows: Floats) -> bool:
        """By the latest of these rows."""
        latest = rows[-_ROWS_TO_JUDGE:]
        variances = (each.at(latest).moments()[1].sum() for each in self.predictors())
        return bool(sum(variances) > _SURE_VARIANCE * len(latest))

    def carried(self, layouts: PartLayouts) -> "OtherEstimate":
        if layouts.same_columns(self.layouts):
            return replace(self, layouts=layouts)
        return self.moved(layouts, layouts.transfer(self.layouts))

    def moved(self, layouts: PartLayouts, forward: Floats) -> "OtherEstimate":
        cov = forward @ self.dense[:-1] @ forward.T
        return OtherEstimate(layouts, np.vstack([cov, forward @ self.dense[-1]]), self.sds)

    def predictors(self) -> list[GaussianPredictor]:
        joint = self.gaussian
        pairs = zip(self.layouts.layouts, self.layouts.columns, strict=True)
        return [GaussianPredictor(each, marginal(joint, own, slice(0, 0))) for each, own in pairs]


@saved("drift_other_sums")
@dataclass(frozen=True, eq=False)
class OtherSums:
    """`gram` has each part's plain cross-products along its diagonal.

    The rows' log evidence has the term `-theta @ cross @ coefficients`. So what frozen rows say of
    either follows a later change in the other.
    """

    layouts: PartLayouts
    gram: Floats
    cross: Floats

    @staticmethod
    def zero(spec: Spec, rows: Floats, p: int) -> "OtherSums | None":
        """In columns that hold these first rows. None for a law with no such predictors."""
        if not isinstance(spec, PartSpec):
            return None
        parts = spec.family.parts[1:]
        first = tuple(Layout.start(spec.encoder, j) for j in range(1, 1 + len(parts)))
        layouts = grown(PartLayouts(first, parts), rows)
        return OtherSums(layouts, np.zeros((layouts.size,) * 2), np.zeros((p, layouts.size)))

    def scaled(self, factor: float) -> "OtherSums":
        return replace(self, gram=factor * self.gram, cross=factor * self.cross)


def grown(layouts: PartLayouts, rows: Floats) -> PartLayouts:
    """After these rows, if that is not too many columns."""
    layouts = layouts.grow(rows)
    if layouts.size > MOST_COLUMNS:
        raise DataError(
            f"Beside drift(), the terms for zeros and for kappa may have {MOST_COLUMNS} columns in "
            f"all, and these have {layouts.size:,}. Use fewer, or half_life= instead."
        )
    return layouts


def dense_design(layout: Layout, rows: Floats) -> Floats:
    index, value, _ = layout.expand(rows)
    if layout.is_dense:
        return value
    design = np.zeros((len(rows), layout.size))
    design.ravel()[index + layout.size * np.arange(len(rows))[:, None]] = value
    return design


class OtherRows:
    """Of the live rows. `units` are the columns' largest values, and `sums` have their gram too."""

    def __init__(self, spec: Any, frozen: OtherSums, rows: Floats, weights: Floats) -> None:
        layouts = frozen.layouts
        designs = [dense_design(each, rows) for each in layouts.layouts]
        self._design = np.hstack([rows[:, :0], *designs])
        self._parts = np.repeat(layouts.parts, [each.size for each in layouts.layouts]).astype(int)
        self._constants = spec.family.others(spec.censored(rows))
        largest = np.abs(self._design).max(axis=0)
        self.units = np.where(largest > 0, largest, 1.0)
        gram = diagonal([(each.T * weights) @ each for each in designs])
        self.sums = replace(frozen, gram=frozen.gram + gram)

    def at(self, coefficients: Floats) -> Floats:
        """What each row gives the family."""
        by_part = np.zeros((len(coefficients), self._constants.shape[1]))
        by_part[np.arange(len(coefficients)), self._parts] = coefficients
        return self._constants + self._design @ by_part

    def scores(self, rises: Floats) -> Floats:
        """`(coefficients, rows)`, from each row's derivatives in its other predictors."""
        return (self._design * rises[:, self._parts - 1]).T

    def changes(self, moves: Floats) -> Floats:
        """In each row's other predictors, when each lane's coefficients make a row of `moves`."""
        found = np.empty((len(self._design), N_PARTS - 1, LANES))
        for part in range(1, N_PARTS):
            found[:, part - 1] = self._design @ (moves * (self._parts == part)).T
        return found
