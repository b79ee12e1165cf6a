"""The posterior of a model with many rows, from a few weighted ones and with its sds held.

The log-likelihood of all the rows is known to second order, from their sites. What the sites miss
is a sum of *remainders*, which a weighted sample of the rows supplies. Its weights are calibrated
at recent draws, so that it is most exact where the chains are: the sites' total must be that of all
the rows, and the remainders' total that of a larger sample.

Far from the fit a likelihood levels off and its sites do not. So sites see the deviates clipped.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import PartRows
from onlinebayes.engines.streaming.parts.sampling import flat
from onlinebayes.engines.streaming.parts.sampling.focus import focus
from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.engines.streaming.parts.sampling.rows import MOST_COST, Rows
from onlinebayes.engines.streaming.parts.sums import Sites, site_sums, slopes_at
from onlinebayes.engines.streaming.parts.thinning import risks
from onlinebayes.engines.streaming.thinning import inclusion_chances
from onlinebayes.families.compound.family import Form
from onlinebayes.families.compound.sites import row_sites
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.particles import CHAINS, Evaluation
from onlinebayes.numerics.ridges import Ridge
from onlinebayes.posterior.part_predictors import Points, diagonals, points

MOST_ROWS = 16_384
"""Of the larger sample."""

_ROWS_A_DEVIATE = 64
_SAMPLED_ROWS = 256, 1000  # the fewest and the most
_PILOTS = 2 * CHAINS  # draws at which the weights are calibrated
_FIRST_WIDTH = 1.5  # of the first pilots, over the fit's own
_REACH = 4.0  # of a deviate, as sites see it
_TOLERANCE = 0.03  # of a total at each pilot: so small an error is not worth changing weights for
_LEAST_SHARE = 0.1  # of its weight, that a row keeps
_ROUNDS = 3  # of a calibration: each makes up for the last one's bounds
_PILOT_COST = 2.5  # over that of the log-likelihood alone
_NO_MOVE = 1e-6  # of the largest
_DEVIATE_COST = 0.3  # for each pair of them, as `Rows.cost`


class Axes(NamedTuple):
    """How far gamma, theta and the groups' effects move for each deviate, along the last axis."""

    gamma: Floats
    theta: Floats
    effects: Floats

    def at(self, deviates: Floats) -> tuple[Floats, Floats]:
        """The moves of theta and of the effects."""
        return self.theta @ deviates, np.tensordot(self.effects, deviates, 1)

    def points(self, rows: Rows) -> Points:
        """Of the rows, if the deviates are standard normal."""
        dense = np.vstack([self.theta @ self.theta.T, np.zeros(len(self.theta))])
        moments = self.effects @ self.theta.T, self.effects @ self.effects.mT
        groups = np.concatenate([*moments, 0 * self.effects[:, :, :1]], axis=2)
        return points(rows.design, dense, groups)

    def holding(self, readings: Floats) -> "Axes":
        """In the directions that move none of these of gamma."""
        from scipy.linalg import null_space

        moves = readings @ self.gamma
        return self._along(null_space(moves, _NO_MOVE)) if moves.any() else self

    def _along(self, directions: Floats) -> "Axes":
        return Axes._make(each @ directions for each in self)

    def focused(
        self, form: Form, design: PartRows, variances: Floats, curvatures: Floats
    ) -> "Axes":
        """In the `focus` of these rows."""
        moves = np.vstack([self.theta, self.effects.reshape(-1, self.theta.shape[1])])
        matrices = flat.matrices(flat.with_groups_flat(design, len(self.theta)), len(moves))
        return self._along(focus(form, matrices, moves, variances, curvatures))


class Quadratic(NamedTuple):
    """In the deviates: a slope at zero, and a curvature that is positive at a peak."""

    slope: Floats
    curvature: Floats

    @staticmethod
    def of_sums(
        dense: Floats, groups: Floats, centre: tuple[Floats, Floats], axes: Axes
    ) -> "Quadratic":
        """Of `site_sums`, where theta and the effects are at `centre` for deviates of zero."""
        p = len(dense)
        effects = axes.effects[: len(groups)]
        slopes, in_groups = slopes_at(dense, groups, *centre)
        pulls = groups[:, :, :p] @ axes.theta + groups[:, :, p:-1] @ effects / 2
        half = axes.theta.T @ dense[:, :p] @ axes.theta + over_groups(effects, pulls)
        return Quadratic(slopes @ axes.theta + over_groups(in_groups, effects), half + half.T)

    @staticmethod
    def of_rows(rows: Rows, sites: Sites, axes: Axes) -> "Quadratic":
        """Of their sites, which are about their offsets."""
        theta = np.zeros(len(axes.theta))
        effects = np.zeros(axes.effects.shape[:2])
        design = rows.design
        sums = site_sums(design, rows.weights, design.offsets, sites, len(theta), len(effects))
        return Quadratic.of_sums(*sums, (theta, effects), axes)

    @staticmethod
    def of_penalty(precision: Floats, prior: FixedPrior, mean: Floats, axes: Axes) -> "Quadratic":
        """Of a normal prior with this precision, but for the coefficients that have that one."""
        precision = precision.copy()
        precision[np.ix_(prior.places, prior.places)] = 0
        pulls = precision @ axes.gamma
        return Quadratic(-mean @ pulls, axes.gamma.T @ pulls)

    def plus(self, other: "Quadratic", times: float = 1.0) -> "Quadratic":
        return Quadratic._make(a + times * b for a, b in zip(self, other, strict=True))

    def __call__(self, deviates: Floats) -> tuple[Floats, Floats]:
        """Its values and gradients."""
        pulls = self.curvature @ deviates
        values = self.slope @ deviates - np.einsum("ic,ic->c", deviates, pulls) / 2
        return values, self.slope[:, None] - pulls


def over_groups(first: Floats, second: Floats) -> Floats:
    """Products summed over the groups and their effects, which are the first two axes."""
    return np.tensordot(first, second, ((0, 1), (0, 1)))


class _Sample(NamedTuple):
    """Rows whose offsets are their predictors' means, their sites, and their groups' axes."""

    rows: Rows
    sites: Sites
    axes: Axes

    def taken(self, places: Ints, weights: Floats) -> "_Sample":
        rows = self.rows.taken(places)
        listed, members = np.unique(rows.design.members, return_inverse=True)
        rows = rows._replace(design=rows.design._replace(members=members), weights=weights)
        axes = self.axes._replace(effects=self.axes.effects[listed])
        return _Sample(rows, (self.sites[0][places], self.sites[1][places]), axes)

    def at_pilots(self, pilots: Floats) -> tuple[Floats, Floats]:
        """Each row's site and its remainder, less their means over the pilots."""
        runs = np.hsplit(pilots, pilots.shape[1] // CHAINS)
        clipped = (self.axes.at(each.clip(-_REACH, _REACH)) for each in runs)
        sites = np.hstack([self.rows.of_sites(self.sites, *each) for each in clipped])
        values = np.hstack([self.rows.each(*self.axes.at(each)) for each in runs]) - sites
        return _centred(sites), _centred(values)


class Reduced:
    """A `Target` whose coefficients are its deviates. Gamma is `mean + axes.gamma @ deviates`.

    The `rows` have their predictors' means for offsets. The `likelihood` is that of all the rows,
    averaged over the fit, and the `penalty` is the prior of whatever has an sd.
    """

    def __init__(
        self,
        rows: Rows,
        mean: Floats,
        axes: Axes,
        likelihood: Quadratic,
        penalty: Quadratic,
        prior: FixedPrior,
        ridges: list[Ridge],
    ) -> None:
        self.axes = axes
        self.prior = prior
        self.n_shared = self.n_deviates = axes.gamma.shape[1]
        self.ridges = ridges
        self.reported = axes.gamma[prior.places]
        self._mean = mean[:, None]
        self._likelihood = likelihood
        self._penalty = penalty
        rng = np.random.default_rng(0)
        at = axes.points(rows)
        sites = row_sites(rows.form, rows.y, rows.censored, *at)
        count = min(int(len(rows.y) * MOST_COST / rows.cost), MOST_ROWS)
        sample = sample_of(rng, rows.weights, at[1], sites, count)
        self._larger = _Sample(rows, sites, axes).taken(*sample)
        self._lots = rng.random(len(sample[0]))
        self.adapt(_FIRST_WIDTH * rng.standard_normal((self.n_shared, _PILOTS)))

    def first_hyperparameters(self) -> tuple[Floats, Floats]:
        return np.empty(0), np.empty(0)

    def adapt(self, deviates: Floats) -> float:
        pilots = _pilots(deviates)
        sites, remainders = self._larger.at_pilots(pilots)
        weights: Floats = self._larger.rows.weights
        wanted = _centred(self._likelihood(pilots.clip(-_REACH, _REACH))[0])
        weights = _calibrated(weights, weights**2 / weights.mean(), sites, wanted)
        count = int(np.clip(_ROWS_A_DEVIATE * self.n_shared, *_SAMPLED_ROWS))
        chances = _chances(weights * np.sqrt(np.vecdot(remainders, remainders)), count)
        kept = np.flatnonzero(self._lots < chances)
        raised: Floats = weights[kept] / chances[kept]
        variances = raised**2 * (1 - chances[kept])
        raised = _calibrated(raised, variances, remainders[kept], weights @ remainders)
        self._sample = self._larger.taken(kept, raised)
        self._rest = self._likelihood.plus(Quadratic.of_rows(*self._sample), -1)
        self.cost = self._sample.rows.cost
        self.cost += _DEVIATE_COST * (self.n_shared**2 + self._sample.axes.effects.size / 3)
        return _PILOTS * _PILOT_COST * self._larger.rows.cost

    def given(self, hyperparameters: Floats) -> Callable[[Floats], Evaluation]:
        return self._evaluation

    def _evaluation(self, deviates: Floats) -> Evaluation:
        rows, _, axes = self._sample
        values, in_theta, in_effects = rows.summed(*axes.at(deviates))
        prior, in_gamma = self.prior(self._mean + axes.gamma @ deviates)
        penalty, gradients = self._penalty(deviates)
        clipped = deviates.clip(-_REACH, _REACH)
        rest, in_clipped = self._rest(clipped)
        # A steep fall goes on, as it cancels a slope of the sample's that would draw chains off.
        sides = np.sign(deviates - clipped)
        falls = np.minimum(sides * in_clipped + _REACH, 0)
        rest += (falls * np.abs(deviates - clipped)).sum(axis=0)
        gradients += axes.theta.T @ in_theta + over_groups(axes.effects, in_effects)
        gradients += axes.gamma.T @ in_gamma + np.where(sides, sides * falls, in_clipped)
        values += prior + penalty + rest
        return Evaluation(values, gradients, deviates.copy(), gradients, np.empty((0, 0, CHAINS)))


def sample_of(
    rng: np.random.Generator, weights: Floats, covs: Floats, sites: Sites, count: int
) -> tuple[Ints, Floats]:
    """The places and the raised weights of about so many rows, the riskiest first among them."""
    risk = risks(np.abs(weights), diagonals(covs), sites[0], np.abs(diagonals(sites[1])))
    chances = _chances(risk, count)
    kept = np.flatnonzero(rng.random(len(risk)) < chances)
    return kept, weights[kept] / chances[kept]


def _pilots(deviates: Floats) -> Floats:
    """From all distances, with more than their share of the farthest: those decide the sds."""
    order = np.argsort(-np.einsum("ic,ic->c", deviates, deviates))
    ranks = np.arange(_PILOTS) + np.linspace(0, 1, _PILOTS) ** 3 * (len(order) - _PILOTS)
    return deviates[:, order[ranks.astype(np.intp)]]


def _centred(values: Floats) -> Floats:
    values -= values.mean(axis=-1, keepdims=True)
    return values


def _chances(risk: Floats, count: int) -> Floats:
    return np.ones(len(risk)) if len(risk) <= count else inclusion_chances(risk + 1e-300, count)


def _calibrated(weights: Floats, variances: Floats, values: Floats, totals: Floats) -> Floats:
    """Near these weights, for their `variances`, and giving the rows' values these totals."""
    found = weights
    normal = None
    for _ in range(_ROUNDS):
        gaps = totals - found @ values
        if gaps.std() < _TOLERANCE:
            break
        if normal is None:
            scaled = values * np.sqrt(variances)[:, None]
            normal = scaled.T @ scaled
            normal += (len(gaps) * _TOLERANCE**2 + 1e-12 * normal.trace()) * np.eye(len(gaps))
        changes = variances * (values @ np.linalg.solve(normal, gaps))
        found = np.maximum(found + changes, _LEAST_SHARE * weights)
    return found
