"""Iterate a sparse model's sites, dispersion and sds to a joint fixed point, under a plain law."""

import contextlib

import numpy as np

from onlinebayes.engines.streaming import priors
from onlinebayes.engines.streaming import sites as scalar
from onlinebayes.engines.streaming.crossed.fit import EVERY_ROW, Guess, Points, Sites, TieredFit
from onlinebayes.engines.streaming.crossed.priors import TierPriors
from onlinebayes.engines.streaming.crossed.rows import TieredRows
from onlinebayes.engines.streaming.crossed.sealed import Unsealed
from onlinebayes.engines.streaming.crossed.solver import TierSteps
from onlinebayes.engines.streaming.crossed.sums import TierSums
from onlinebayes.engines.streaming.fit import UNFITTABLE, iterate, with_dispersion
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters, dispersion_law
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.solver import Solution, Solver
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.sums import PlainSums
from onlinebayes.errors import DataError
from onlinebayes.families.family import NODES, Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.elimination import Indefinite, Reduced
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.jit import kernel
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.tiered import TieredGaussian


class PlainFit(TieredFit):
    """`live` has its rows."""

    hyper: Hyperparameters

    @staticmethod
    def of(spec: Spec, rows: TieredRows, guess: Guess | None) -> "PlainFit":
        for start in (guess, None) if guess else (None,):
            with contextlib.suppress(Indefinite):
                return PlainFit(spec, rows, start)
        raise DataError(UNFITTABLE)

    def __init__(self, spec: Spec, rows: TieredRows, guess: Guess | None) -> None:
        (basis,) = rows.bases
        centre = priors.centre(basis, rows.response, rows.offset)
        tier_priors = TierPriors(spec, rows, [spec.prior], [centre])
        super().__init__(TierSteps(rows, tier_priors, guess.for_tiers if guess else None))
        self.live = Likelihood(spec, basis.layout, None, rows.rows, rows.weights)
        self._family = spec.family
        self._offsets = basis.layout.offset(rows.rows) if basis.layout.offsets else 0.0
        sums = PlainSums(rows.gram, rows.response, rows.offset)
        self._solver = Solver(spec, basis.layout, sums, basis)
        points: scalar.Points
        if guess is None:
            hyper = Hyperparameters.start(spec.family)
            points = spec.family.initial_eta(spec.response(rows.rows)), np.zeros(len(rows.rows))
        else:
            hyper = guess.hyper
            (earlier,) = guess.predictors
            if guess.has_same_rows:  # which are then located alike
                points = self._points(earlier.gaussian)
            else:
                points = _bounded(*earlier.at(rows.rows).moments()[:2])
        found = iterate(self.live, self._step, hyper, points, is_near=guess is not None)
        self._dense, (m, v), self.converged = found
        self.hyper = self._dense.hyper
        self.points = m[:, None], v[:, None, None]
        self.dispersion = self.hyper.dispersion

    def _step(
        self, hyper: Hyperparameters, points: scalar.Points, is_near: bool
    ) -> tuple[Solution, scalar.Points]:
        settled = False
        if is_near:
            law = self._dispersion(points, hyper.dispersion)
            hyper, settled = with_dispersion(self.live.spec, hyper, law)
        reduced = self.tiers.reduced(self._sums(hyper, points, self.tiers.n_probes))
        found = self._solver.solve_reduced(lambda _: reduced, hyper)
        settled &= self.tiers.finish(found.mean, found.root) and found.settled
        return found._replace(settled=settled), self._points(self.solution.gaussian)

    def _dispersion(self, points: scalar.Points, near: Grid) -> Grid:
        """Its variational law: the rows are at these points, the frozen at the last solution."""
        family = self._family
        if family.atoms is not None and len(family.atoms) == 1:
            return near
        sealed = self.rows.sealed
        sums = family.empty_sums() + sum(each.frozen.family_sums for each in sealed)
        y = self.live.spec.response(self.rows.rows)
        _add_to_family_sums(family, y, *points, self.rows.weights, sums)
        changes = []
        if sealed and self.tiers.solution is not None:
            gaussian = self.solution.gaussian
            means = np.concatenate([gaussian.dense[:, 0], gaussian.effects.table[:, 0]])
            for each, move in zip(sealed, self.rows.moves, strict=True):
                changes.append((each.frozen.centre, _change(each, move @ means)))
        return dispersion_law(family, sums, changes, near, bool(sealed))

    def _sums(self, hyper: Hyperparameters, points: scalar.Points, n_probes: int) -> TierSums:
        linears, curvatures = self.live.sites(hyper, points)
        linears += curvatures * (points[0] - self._offsets)
        linears *= self.rows.weights
        curvatures *= self.rows.weights
        sealed = (each.frozen for each in self.rows.sealed)
        frozen = [each.at(hyper.lanes(self._family, each)) for each in sealed]
        return self.rows.summed(linears[None], curvatures[None], None, frozen, n_probes)

    def _points(self, gaussian: TieredGaussian) -> scalar.Points:
        m, v, _ = gaussian.moments_of(self.rows.located(), len(self.rows.rows))
        m += self._offsets
        return _bounded(m, v)

    def sites(self, at: Points, chosen: Ints | slice = EVERY_ROW) -> Sites:
        live = self.live._replace(rows=self.rows.rows[chosen])
        found = live.sites(self.hyper, _scalar(at))
        slopes, curvatures = (self.rows.weights[chosen] * each for each in found)
        return slopes[:, None], curvatures[:, None, None]

    def points_of(self, gaussian: TieredGaussian) -> Points:
        m, v = self._points(gaussian)
        return m[:, None], v[:, None, None]

    def part(self, j: int) -> tuple[Solver, Solution]:
        return self._solver, self._dense

    def _summed(self, at: Points, n_probes: int) -> TierSums:
        return self._sums(self.hyper, _scalar(at), n_probes)

    def _gamma(self, reduced: Reduced) -> tuple[Floats, Floats]:
        return self._solver.given(reduced, self.hyper)


def _bounded(m: Floats, v: Floats) -> scalar.Points:
    return m, np.minimum(v, scalar.WIDEST, out=v)


def _scalar(at: Points) -> scalar.Points:
    return np.ascontiguousarray(at[0].ravel()), at[1].ravel().clip(0, scalar.WIDEST)


def _change(sealed: Unsealed, means: Floats) -> Floats:
    """In each lane, how the frozen sites' log-likelihood differs at these old coefficients."""
    size = sealed.own.size
    shape = sealed.frozen.groups.shape
    dense = np.vstack([np.zeros((size, size)), means[:size]])
    groups = np.zeros((shape[0] + 1, *shape[1:3]))
    groups[:-1, :, -1] = means[size:].reshape(shape[:2])
    found = sealed.frozen.expected(Gaussian(dense, groups))
    return found - found[NODES // 2]


@kernel
def _add_to_family_sums(
    family: Family, y: Floats, m: Floats, v: Floats, weights: Floats, sums: Floats
) -> None:
    for i in range(len(y)):
        family.add_to_sums(sums, y[i], m[i], v[i], weights[i])
