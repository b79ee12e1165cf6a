"""Iterate the live rows' sites, kappa and the sds to a joint fixed point, given frozen sites."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming import gaussian, priors
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.engines.streaming.sites import WIDEST, fill_sites
from onlinebayes.engines.streaming.statistics import PLAIN, SLACK, PlainSums, Statistics, accumulate
from onlinebayes.engines.variances import marginal as smoothing
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.records import saved

Points = tuple[Floats, Floats]


@saved("tuning")
@dataclass(frozen=True, eq=False)
class Tuning:
    """Kappa's atoms, each penalised block's log sd by name, and the parameters of `groups`."""

    kappa: Grid
    log_sds: dict[str, float] = field(default_factory=dict)
    group: Floats | None = None

    @staticmethod
    def start(spec: Spec) -> "Tuning":
        return Tuning(spec.family.first_grid())

    def lanes(self, spec: Spec, sums: Statistics) -> Floats:
        """How to mix the lanes of these sums, for the mean of the log dispersion."""
        return spec.family.node_weights(np.array([self.kappa.centre]), sums.centre)[0]

    def centre(self, frozen: Statistics | None) -> int:
        """Where the nodes should stand. They stay until kappa is a whole step away."""
        log_kappa = self.kappa.centre
        if frozen is not None and abs(log_kappa - frozen.centre) <= 1:
            return frozen.centre
        return round(log_kappa)


class Problem(NamedTuple):
    """Frozen sites, and live rows whose sites follow the posterior."""

    spec: Spec
    layout: Layout
    frozen: Statistics | None
    rows: Floats
    weights: Floats

    def points(self, posterior: Gaussian) -> Points:
        m, v = posterior.points(self.layout, self.rows)
        return m, np.minimum(v, WIDEST, out=v)

    def sites(self, tuning: Tuning, points: Points) -> tuple[Floats, Floats]:
        """Each row's slope and curvature, before its weight."""
        g, w = np.empty((2, len(self.rows)))
        y, kappa = self.spec.response(self.rows), math.exp(tuning.kappa.centre)
        fill_sites(self.spec.family, y, kappa, *points, g, w)
        return g, w

    def frozen_at(self, centre: int) -> Statistics | None:
        if self.frozen is None or self.frozen.centre == centre:
            return self.frozen
        mean = np.average(self.spec.response(self.rows), weights=self.weights)
        stand_ins = self.spec.family.moved_nodes(self.frozen.centre, centre, float(mean))
        return self.frozen.from_lanes(centre, *stand_ins)

    def total(self, tuning: Tuning, points: Points) -> tuple[Statistics, Statistics | None]:
        """All the sites, and the frozen ones alone, at the nodes that suit `tuning`."""
        centre = tuning.centre(self.frozen)
        total = accumulate(self.spec, self.layout, self.rows, self.weights, points, centre)
        if (frozen := self.frozen_at(centre)) is not None:
            total.include(frozen)
        return total, frozen

    def remainder(self, before: Points, after: Points) -> Floats:
        """The error in each row's slope, per unit of curvature, from expanding at `before`."""
        moved = after[0] - before[0]
        if self.spec.polya:
            return 10 * np.abs(moved)
        return (moved * moved + np.abs(after[1] - before[1])) / 2


class Solution(NamedTuple):
    """The posterior for given sites. Gamma has mean `mean` and covariance `root @ root.T`."""

    posterior: Gaussian
    tuning: Tuning
    mean: Floats
    root: Floats
    blocks: list[smoothing.Smoothing]
    group_information: Floats
    settled: bool


class Solver:
    """Everything that the plain sums fix: the basis and the priors."""

    def __init__(self, spec: Spec, layout: Layout, sums: PlainSums) -> None:
        self.spec, self.basis = spec, Basis(layout, sums.gram, spec.encoder)
        self.fixed_prior = priors.coefficient_prior(
            self.basis, spec.prior, sums.response, sums.offset
        )
        self.group_prior = GroupPrior.build(spec, self.basis)
        self._pace = 1.0
        self._last_step: Floats | None = None

    def solve(self, sites: tuple[Floats, Floats], tuning: Tuning) -> Solution:
        """The sds take one step first. `sites` are as from `Statistics.at`."""
        blocks, transform = self.basis.blocks, self.basis.transform
        log_sds = np.array([tuning.log_sds.get(block.name, 0.0) for block in blocks])
        group = self.group_prior.start() if tuning.group is None else tuning.group
        reduced = gaussian.reduce(*sites, self.group_prior.covariance(group), transform)
        mean, root = self._gamma(reduced, log_sds)
        information: Floats = np.eye(len(group))
        found, settled, before = [], True, np.concatenate([group, log_sds])
        if len(group):
            moved, information = self.group_prior.score(group, self._stored(mean, root, reduced))
            step = moved - group
            settled = float(step @ information @ step) < self.spec.tolerance**2
            group = group + self._pace * step
            reduced = gaussian.reduce(*sites, self.group_prior.covariance(group), transform)
            mean, root = self._gamma(reduced, log_sds)
        if blocks:
            found = smoothing.sweep(blocks, mean, root, log_sds, self.spec.prior, self.spec.polya)
            for place, each in enumerate(found):
                settled &= abs(each.log_sd - log_sds[place]) < self.spec.tolerance * each.law.spread
                log_sds[place] += self._pace * (each.log_sd - log_sds[place])
            mean, root = self._gamma(reduced, log_sds)
        self._watch(np.concatenate([group, log_sds]) - before)
        named = dict(zip((block.name for block in blocks), log_sds.tolist(), strict=True))
        tuning, posterior = Tuning(tuning.kappa, named, group), self._stored(mean, root, reduced)
        return Solution(posterior, tuning, mean, root, found, information, bool(settled))

    def _watch(self, step: Floats) -> None:
        """Slow down when a step mostly undoes the last: with few events the sds can see-saw."""
        last, self._last_step = self._last_step, step
        if last is not None and step @ last < -0.7 * (last @ last):
            self._pace, self._last_step = max(self._pace / 2, 1 / 16), None

    def _gamma(self, reduced: gaussian.Reduced, log_sds: Floats) -> tuple[Floats, Floats]:
        precision, linear, fixed = (
            reduced.precision.copy(),
            reduced.linear.copy(),
            self.basis.n_fixed,
        )
        precision[:fixed, :fixed] += self.fixed_prior[0]
        linear[:fixed] += self.fixed_prior[1]
        diagonal = precision.reshape(-1)[:: len(linear) + 1]
        for block, log_sd in zip(self.basis.blocks, log_sds, strict=True):
            diagonal[block.start : block.stop] += math.exp(-2 * log_sd)
        return gaussian.solve(precision, linear)

    def _stored(self, mean: Floats, root: Floats, reduced: gaussian.Reduced) -> Gaussian:
        transform, p = self.basis.transform, self.basis.layout.size
        dense, stored_root = np.empty((p + 1, p)), transform @ root
        dense[:p], dense[p] = stored_root @ stored_root.T, transform @ mean
        return Gaussian(dense, reduced.groups)


def learn_kappa(
    spec: Spec, total: Statistics, frozen: Statistics | None, posterior: Gaussian, near: Grid
) -> Grid:
    """q(kappa): the prior times the exponent of the expected log-likelihood.

    The histograms know it where the sites expand. Frozen sites add how it has changed since.
    """
    family = spec.family
    if family.atoms is not None and len(family.atoms) == 1:
        return near
    change = -total.scalars[SLACK]
    if frozen is not None:
        change = change + gaussian.expected_sites(posterior, frozen)
    change -= change[PLAIN // 2]

    def log_density(logs: Floats) -> Floats:
        found = family.expected_log_likelihood(total.histograms, logs) + family.log_prior(logs)
        if change.any():
            found += family.node_weights(logs, total.centre) @ change
        if frozen is None or spec.polya:
            return found
        return _nearest_mode(found, int(np.abs(logs - near.centre).argmin()))

    return family.grid(log_density, near)


def _nearest_mode(values: Floats, start: int) -> Floats:
    """Only the hill that is reached by climbing from `start`.

    Frozen sums are differences between rows and their sample. At a kappa that suited those rows
    very badly the difference is huge and of either sign, and can fake a mode there.
    """
    top = start
    for direction in (1, -1):
        while 0 <= top + direction < len(values) and values[top + direction] > values[top]:
            top += direction
    left, right = np.minimum.accumulate(values[top::-1]), np.minimum.accumulate(values[top:])
    return np.concatenate([left[:0:-1], right])


class Fit(NamedTuple):
    """`points` are the live rows' under the solution."""

    solver: Solver
    solution: Solution
    points: Points
    converged: bool


def fit(
    problem: Problem,
    posterior: Gaussian | None,
    tuning: Tuning,
    most_steps: int | None = None,
    points: Points | None = None,
) -> Fit:
    """Newton steps from `posterior`, or from the counts themselves."""
    spec, weights = problem.spec, problem.weights
    if points is None:
        points = _first_points(problem) if posterior is None else problem.points(posterior)
    solver = None
    for _ in range(most_steps or (2000 if spec.polya else 100)):
        total, frozen = problem.total(tuning, points)
        solver = solver or Solver(spec, problem.layout, total.plain_sums())
        settled = False
        if posterior is not None:
            kappa = learn_kappa(spec, total, frozen, posterior, tuning.kappa)
            settled = (
                abs(kappa.centre - tuning.kappa.centre) <= spec.tolerance * kappa.spread + 1e-6
            )
            tuning = replace(tuning, kappa=kappa)
        solution = solver.solve(total.at(tuning.lanes(spec, total)), tuning)
        tuning, target = solution.tuning, problem.points(solution.posterior)
        g, w = problem.sites(tuning, points)
        weighted = weights * w
        error = weighted @ problem.remainder(points, target) ** 2
        allowed = (0.2 if spec.rough else 1e-4) * math.sqrt(1 + weighted @ target[1])
        if settled and solution.settled and error < allowed:
            return Fit(solver, solution, target, True)
        length = _step_length(problem, tuning, points, target[0] - points[0], g, w)
        points = _step(points, target, length)
        posterior = solution.posterior if length > 0.8 else None
    assert solver is not None
    return Fit(solver, solution, target, False)


def _first_points(problem: Problem) -> Points:
    y = problem.spec.response(problem.rows)
    return problem.spec.family.initial_eta(y), np.zeros(len(y))


def _step_length(
    problem: Problem, tuning: Tuning, points: Points, move: Floats, g: Floats, w: Floats
) -> float:
    """A share of the Newton step that cannot lower the objective.

    The third derivative of a row's log-likelihood is no larger than the second, so a step that
    moves no row by more than one is safe. A longer one is, if the objective still rises at its end.
    """
    largest, length = np.abs(move).max(), 1.0
    if problem.spec.polya or largest <= 1:  # the Polya-Gamma step maximises a lower bound
        return length
    weighted = problem.weights * move
    rest = weighted @ (w * move - g)  # the slope of the prior and frozen sites at the full step
    while length * largest > 1:
        slopes, _ = problem.sites(tuning, (points[0] + length * move, points[1]))
        if weighted @ slopes + rest >= 0:
            break
        length *= 0.9 if length == 1 else 0.5
    return length


def _step(points: Points, target: Points, length: float) -> Points:
    """A large variance raises the curvature that then lowers it, so it moves only part way."""
    (m, v), (new_m, new_v) = points, target
    return m + length * (new_m - m), v + (new_v - v) * length / (1 + np.minimum(v, new_v) / 2)
