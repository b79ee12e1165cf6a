"""A sparse model's converged fit, under any count law, and how it is repeated at other sites."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.engines.shifts import Scores
from onlinebayes.engines.streaming.crossed.priors import CellPriors, Parameters, PlacedRun
from onlinebayes.engines.streaming.crossed.solver import (
    FINE_SOLVE,
    Reduction,
    TieredSolution,
    TierSteps,
)
from onlinebayes.engines.streaming.crossed.sums import TierSums
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.elimination import Reduced
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.tiered.pattern import read_blocks, write_blocks
from onlinebayes.posterior.tiered import TieredGaussian

Points = tuple[Floats, Floats]
"""The means `(rows, k)` and the covariances of each row's k predictors. The log mean is first."""

Sites = tuple[Floats, Floats]
"""Their weighted slopes and curvatures."""

EVERY_ROW = slice(None)


class Guess(NamedTuple):
    """An earlier fit: a `predictor` for each part, and what it had learned."""

    predictors: list[Any]
    hyper: Any
    parameters: Parameters
    has_same_rows: bool = False

    @property
    def for_tiers(self) -> tuple[Parameters, int]:
        return self.parameters, self.predictors[0].gaussian.effects.n_probes


class TieredFit(ABC):
    """`hyper` is what the dense model of its law learns: the dispersion, and stored blocks' sds.

    `points` are the rows' under the `solution`. `dispersion` is its law, if it is no coefficient.
    """

    live: Any
    hyper: Any
    points: Points
    converged: bool
    dispersion: Grid | None = None

    def __init__(self, tiers: TierSteps) -> None:
        self.tiers = tiers
        self.rows = tiers.rows
        self.priors = tiers.priors

    @property
    def solution(self) -> TieredSolution:
        assert self.tiers.solution is not None
        return self.tiers.solution

    @abstractmethod
    def sites(self, at: Points, chosen: Ints | slice = EVERY_ROW) -> Sites:
        """Of the `chosen` rows, which are `at` these points."""

    @abstractmethod
    def points_of(self, gaussian: TieredGaussian) -> Points: ...

    @abstractmethod
    def part(self, j: int) -> tuple[Any, Solution]:
        """The solver and the solution of one part's stored columns, for an `Approximation`."""

    @abstractmethod
    def _summed(self, at: Points, n_probes: int) -> TierSums:
        """Of the frozen sites, and of the rows' about these points."""

    @abstractmethod
    def _gamma(self, reduced: Reduced) -> tuple[Floats, Floats]:
        """Its mean and root, at the sds that the fit gave the stored blocks."""

    def scores(self) -> Scores:
        """Of the log mean. A retracted row has no place in the stream's order."""
        slopes, curvatures = self.sites(self.points)
        own = self.rows.arrivals()
        own = own[self.rows.weights[own] > 0]
        rows = self.rows.rows[own]
        counts = self.live.spec.counts(rows, self.rows.weights[own])
        return Scores(rows, counts, slopes[own, 0], np.abs(curvatures[own, 0, 0]))

    def repeated(
        self,
        at: Points,
        laws: CellPriors,
        last: TieredSolution,
        n_probes: int,
        lost: Sequence[tuple[PlacedRun, Floats]] = (),
    ) -> TieredSolution:
        """One Newton step that learns nothing else. It may raise `Indefinite`.

        The known cells of some runs may have `lost` so much precision.
        """
        sums = self._summed(at, n_probes)
        self.priors.add(sums, laws)
        for each, precisions in lost:
            span = self.rows.design.spans[each.place]
            blocks = read_blocks(sums.blocks, span)
            blocks[each.known, each.run.effects, each.run.effects] -= precisions
            write_blocks(sums.blocks, span, blocks)
        reduction = Reduction(self.rows, sums, self.priors.anchors, last, FINE_SOLVE)
        found = reduction.solution(*self._gamma(reduction.reduced))
        self.priors.average_unseen(found.gaussian.effects)
        return found
