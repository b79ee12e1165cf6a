"""From sums of sites to the Gaussian posterior of the stored coefficients and the tiers."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import diagonal
from onlinebayes.engines.streaming.crossed.anchors import Anchors, Eliminated
from onlinebayes.engines.streaming.crossed.priors import Parameters, Step, TierPriors
from onlinebayes.engines.streaming.crossed.rows import TieredRows
from onlinebayes.engines.streaming.crossed.sums import TierSums
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Reduced
from onlinebayes.numerics.tiered.effects import FEWEST_PROBES, Effects
from onlinebayes.numerics.tiered.schur import Schur
from onlinebayes.numerics.tiered.sparse import padded
from onlinebayes.posterior.tiered import TieredGaussian

FINE_SOLVE = 1e-4
"""The error that a solve may leave, in squared posterior sds summed over all the effects."""

MOST_STEP_PROBES = 32
"""Sites, sds and forecasts feel only the average error of the variances, so they need few."""

_ROUGH_SOLVE = 1e-2
_PROBE_SOLVE = 0.05  # a probe is a random draw, whose own size in those units is all the effects
_FIRST_SD = 0.05  # of gamma before any solution; it sets only how exactly the first is found
_FIRST_MARGIN = 1e4  # the squared error of a solve grows with gamma's size in those sds
_UNPROBED_STEPS = 3  # from a cold start, which are too rough for the probes to matter
_MOST_PROBES = 2048  # they give any sd to 1.6%
_MOST_PROBED = 2**25  # effects times probes: half a gigabyte


class TieredSolution(NamedTuple):
    """Gamma is `mean` plus `root` times the first of the `gaussian`'s shared noises.

    One that was solved for has the result of `Eliminated.joint`.
    """

    mean: Floats
    root: Floats
    gaussian: TieredGaussian
    joint: Floats = np.empty((0, 1))

    @staticmethod
    def of(rows: TieredRows, mean: Floats, root: Floats, effects: Effects) -> "TieredSolution":
        dense = diagonal([each.transform for each in rows.bases]) @ np.column_stack([mean, root])
        dense = np.pad(dense, ((0, 0), (0, effects.n_shared - dense.shape[1])))
        return TieredSolution(mean, root, TieredGaussian(rows.design, dense, effects))


class Reduction:
    """Sums, with the tiers' priors in them, as a quadratic in gamma alone: that is `reduced`.

    Gamma and any `anchors` are taken as the last solution's mean plus its root times z. Every
    right-hand side then has the scale of a posterior sd, and the last solution is a start for it.
    `exact` says that conjugate gradients reached their tolerance.
    """

    def __init__(
        self,
        rows: TieredRows,
        sums: TierSums,
        anchors: Anchors,
        last: TieredSolution | None,
        tolerance: float,
    ) -> None:
        self._rows = rows
        transform = diagonal([each.fitted_transform for each in rows.bases])
        n_stored, n_gamma = transform.shape
        size = n_gamma + len(anchors.effects)
        before = _FIRST_SD * np.eye(size, size + 1, 1) if last is None else last.joint
        stored = transform @ before[:n_gamma]
        anchored = before[n_gamma:]
        pulls = anchors.stiffness[:, None] * anchored
        shared = -sums.border[:, :n_stored] @ stored
        shared[:, 0] += sums.border[:, n_stored]
        shared[anchors.effects] += pulls
        n_probes = sums.noise.shape[1]

        schur = Schur.of(rows.design.spans, sums.blocks, sums.cross)
        targets, whitened = schur.reduced(padded(sums.noise, shared))
        columns = slice(n_probes, n_probes + size + 1)
        start = np.zeros_like(targets)
        if last is not None:
            table = last.gaussian.effects.table[: schur.size]
            start[:, columns] = table[:, : size + 1]
            if last.gaussian.effects.n_probes == n_probes > 0:
                start[:, :n_probes] = table[:, -2 * n_probes : -n_probes]
        tolerances = np.full(targets.shape[1], tolerance)
        if n_probes > MOST_STEP_PROBES:  # a fit's own must be exact enough for it to settle
            tolerances[:n_probes] = _PROBE_SOLVE
        found, residual, self.exact = schur.solve(targets, start, tolerances)
        self._schur = schur
        self._origin = before[:, 0]
        self._to_z = to_z = np.linalg.inv(before[:, 1:])
        self._lines = found[:, columns], whitened[:, columns]
        b = found[:, :n_probes]
        self._probes = b, b - schur.locally(targets[:, :n_probes])

        # With the residual's term, the error in this is the square of the solution's.
        explained = found[:, columns].T @ (targets + residual)[:, columns]
        explained += whitened[:, columns].T @ whitened[:, columns]
        half = sums.dense[:, :n_stored]
        quadratic = stored.T @ (half + half.T) @ stored - (explained + explained.T) / 2
        quadratic += anchored.T @ pulls
        precision = to_z.T @ quadratic[1:, 1:] @ to_z
        slope = (sums.dense[:, n_stored] @ stored[:, 1:] - quadratic[1:, 0]) @ to_z
        linear = slope + precision @ self._origin
        self._eliminated = Eliminated(anchors, precision, linear, n_stored)
        self.reduced = self._eliminated.reduced

    def solution(self, mean: Floats, root: Floats) -> TieredSolution:
        """Where gamma has this posterior."""
        joint = self._eliminated.joint(mean, root)
        size = len(joint)
        in_z = self._to_z @ np.column_stack([joint[:, 0] - self._origin, joint[:, 1:]])
        move = np.vstack([np.eye(1, size + 1), in_z])
        earlier, last = self._lines
        lines = np.hstack([padded(earlier @ move), *self._probes])
        own = np.zeros((len(last), lines.shape[1]))
        own[:, : size + 1] = last @ move
        table = self._schur.completed(lines, own)
        effects = Effects(self._schur, table, size + 1, self._probes[0].shape[1])
        return TieredSolution.of(self._rows, mean, root, effects)._replace(joint=joint)


class TierSteps:
    """The tiers' share in the Newton steps of a fit: each is `reduced`, and then `finish`.

    `solution` was found at `parameters`, and `step` is the next from there. The next sums should
    have `n_probes`. Each effect's own variance may be well known only with `probes_needed`.
    """

    def __init__(
        self, rows: TieredRows, priors: TierPriors, guess: tuple[Parameters, int] | None
    ) -> None:
        """A `guess` has an earlier fit's parameters, and its count of probes."""
        parameters, n_probes = guess or ({}, 0)
        self.rows = rows
        self.priors = priors
        self._has_guess = guess is not None
        self._tolerance = _ROUGH_SOLVE if priors.spec.rough else FINE_SOLVE
        self.parameters = priors.start(parameters)
        self.step = Step(self.parameters, False, {}, {})
        self.solution: TieredSolution | None = None
        self._fewest_probes = FEWEST_PROBES * (len(rows.design.spans) > 1)
        self.probes_needed = 0
        self._n_unprobed = _UNPROBED_STEPS if guess is None else 0
        self.n_probes = max(n_probes, self._fewest_probes) if guess and self._fewest_probes else 0

    def reduced(self, sums: TierSums) -> Reduced:
        self.parameters = self.step.parameters
        self.priors.add(sums, self.priors.at(self.parameters))
        tolerance = self._tolerance
        if self.solution is None:  # a guess may need no second step, if its first is exact enough
            tolerance = tolerance / _FIRST_MARGIN if self._has_guess else _ROUGH_SOLVE
        self._reduction = Reduction(self.rows, sums, self.priors.anchors, self.solution, tolerance)
        return self._reduction.reduced

    def finish(self, mean: Floats, root: Floats, learns: bool = True) -> bool:
        """With gamma's posterior. Returns whether the tiers need no further step."""
        is_exact = self._reduction.exact
        is_first = self.solution is None
        self.solution = self._reduction.solution(mean, root)
        if is_first:
            in_first_sds = np.linalg.norm(self.solution.joint) / _FIRST_SD
            is_exact &= self._has_guess and 1 + in_first_sds**2 < _FIRST_MARGIN
        del self._reduction
        effects = self.solution.gaussian.effects
        if learns:
            self.step = self.priors.step(effects, self.parameters)
        self.priors.average_unseen(effects)
        self._n_unprobed -= 1
        wanted = self._probes_for(effects)
        self.n_probes = wanted if self._n_unprobed <= 0 else 0
        return is_exact and self.step.settled and wanted == effects.n_probes

    def _probes_for(self, effects: Effects) -> int:
        """A power of two that never falls."""
        if not effects.n_probes:
            return self._fewest_probes
        self.probes_needed = self._needed(effects)
        wanted = min(self.probes_needed, MOST_STEP_PROBES)
        return max(effects.n_probes, 2 ** math.ceil(math.log2(wanted)))

    def _needed(self, effects: Effects) -> int:
        places = {each.place for each in self.priors.runs("group")}
        has_groups = [place in places for place in range(len(effects.schur.spans))]
        most = min(_MOST_PROBES, _MOST_PROBED / len(effects.table) / 2)
        wanted = max(min(effects.probes_needed(has_groups), most), 1)
        return FEWEST_PROBES * math.ceil(wanted / FEWEST_PROBES)
