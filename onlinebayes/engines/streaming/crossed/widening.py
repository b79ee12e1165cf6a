"""A sparse fit with the widths of the true posterior.

Its covariance given the hyperparameters is averaged over their law, with what skewness adds.
The spread of its mean over their law is added to that, as further shared noises.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.crossed.coupling import mean_laws, with_coupling
from onlinebayes.engines.streaming.crossed.curve_sds import MixedCurves, mixed_curves
from onlinebayes.engines.streaming.crossed.fit import Points, TieredFit
from onlinebayes.engines.streaming.crossed.part_fit import PartsFit
from onlinebayes.engines.streaming.crossed.plain_fit import PlainFit
from onlinebayes.engines.streaming.crossed.priors import CellPriors
from onlinebayes.engines.streaming.crossed.responses import Responses, with_refits
from onlinebayes.engines.streaming.crossed.sds import mixed_covariances, sds_of
from onlinebayes.engines.streaming.crossed.skewness import Skewness
from onlinebayes.engines.streaming.crossed.solver import MOST_STEP_PROBES, TieredSolution
from onlinebayes.engines.streaming.parts.coupling import MeanAlone, Stretch
from onlinebayes.engines.variances import widening as dense
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.mixing import BlockSd
from onlinebayes.engines.variances.noise import Noise
from onlinebayes.engines.variances.refitting import part_way
from onlinebayes.engines.variances.stored_slopes import StoredSds
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianCoefficients

_CENTRING_STEPS = 2  # the second moves no mean by a hundredth of an sd


class Widths(NamedTuple):
    """With the laws of the dispersion, of the stored `blocks`' sds, and by key the tiers'."""

    solution: TieredSolution
    dispersion: Grid | None
    blocks: list[Grid | GroupSds]
    sds: dict[str, GroupSds]


def widened(fit: TieredFit, blocks: Sequence[BlockSd | StoredSds]) -> Widths:
    terms = fit.priors.runs("group")
    sds = {term.key: sds_of(fit, term) for term in terms}
    skewness = Skewness(fit)
    is_doubtful = skewness.is_typical or any(e.spread >= dense.SURE_SD for e in sds.values())
    held = found = Responses(sds, blocks)
    with contextlib.suppress(Indefinite):
        if isinstance(fit, PlainFit):
            found = with_coupling(held, fit, skewness.is_typical, is_doubtful)
        elif is_doubtful:
            found = with_refits(held, fit)
    alone = MeanAlone(fit.found) if isinstance(fit, PartsFit) else None
    if alone and alone.is_coupled(len(fit.solution.gaussian.effects.table)):
        with contextlib.suppress(Indefinite):
            of_mean = mean_laws(held, fit, alone)
            found = of_mean._replace(sds=found.sds | of_mean.sds, gains=found.gains)
    sds = found.sds

    mixed = {term.key: mixed_covariances(fit, term, sds[term.key]) for term in terms}
    laws = fit.priors.at(fit.tiers.parameters, mixed)
    solution = fit.solution
    n_probes = solution.gaussian.effects.n_probes
    curves = [mixed_curves(fit, each) for each in fit.priors.runs("smooth")]
    if is_doubtful or curves or fit.tiers.probes_needed > n_probes:
        solution = _given_means(fit, laws, curves, max(fit.tiers.probes_needed, n_probes))
    if skewness.is_felt:
        effects = skewness.stretched(solution.gaussian.effects)
        solution = solution._replace(gaussian=replace(solution.gaussian, effects=effects))

    mean, root = solution.mean, solution.root
    gamma = Gaussian(np.vstack([root @ root.T, mean]), np.zeros((1, 0, len(mean) + 1)))
    noise = Noise(GaussianCoefficients(gamma, mean, root), np.eye(len(mean)))
    skewed = skewness.in_gamma(solution) if skewness.is_felt and len(mean) else None
    wide, block_laws, _, shift = dense.widened(noise, found.blocks, [], skewed, found.further)
    in_noises = shift + np.zeros(len(mean))
    moves = root @ in_noises, solution.gaussian.effects.table[:, 1 : len(mean) + 1] @ in_noises
    solution = _with_noises(fit, solution, wide.root, found.gains)
    if is_doubtful or skewness.is_felt:
        with contextlib.suppress(Indefinite):
            solution = _centred(fit, solution, laws)
    if np.any(shift):
        solution = _moved(fit, solution, *moves)
    if curves and isinstance(fit, PlainFit):
        with contextlib.suppress(Indefinite):
            solution = _moved(fit, solution, *_moves_of(fit, curves))
    if found.shift is not None:
        solution = _moved(fit, solution, *np.split(found.shift, [len(mean)]))
    if alone and found.dispersion:
        stretch = alone.towards(found.dispersion, solution.mean, solution.root)
        return Widths(_stretched(fit, solution, stretch), None, block_laws, sds)
    return Widths(solution, found.dispersion, block_laws, sds)


def _stretched(fit: TieredFit, solution: TieredSolution, stretch: Stretch) -> TieredSolution:
    """By one further noise, so it never narrows."""
    shift = stretch.shift * stretch.direction
    gain = np.sqrt(max(stretch.variance, 0.0)) * stretch.direction
    effects = solution.gaussian.effects
    own = effects.table[:, 1 : effects.n_shared]
    root = np.column_stack([solution.root, solution.root @ gain])
    effects = effects.with_gains(np.column_stack([own, own @ gain]))
    wide = TieredSolution.of(fit.rows, solution.mean, root, effects)
    return _moved(fit, wide, solution.root @ shift, own @ shift)


def _given_means(
    fit: TieredFit, laws: CellPriors, curves: Sequence[MixedCurves], n_probes: int
) -> TieredSolution:
    """With the fit's own means, and its variances under these priors less what curves lose."""
    before = fit.solution
    lost = [(each.smooth, each.lost) for each in curves]
    for tried in (lost, ()) if lost else ((),):
        with contextlib.suppress(Indefinite):  # cells that share much can lose more than they have
            return _with_means(fit.repeated(fit.points, laws, before, n_probes, lost=tried), before)
    return before


def _moves_of(fit: TieredFit, curves: Sequence[MixedCurves]) -> tuple[Floats, Floats]:
    """Of the means of gamma and of the effects."""
    laws = fit.priors.at(fit.tiers.parameters)
    for smooth, _, means in curves:
        laws[smooth.place][0][smooth.known, smooth.run.effects] = means
    before = fit.solution
    after = fit.repeated(fit.points, laws, before, n_probes=0)
    own = after.gaussian.effects.table[:, 0] - before.gaussian.effects.table[:, 0]
    return after.mean - before.mean, own


def _with_noises(
    fit: TieredFit, solution: TieredSolution, root: Floats, further: Floats | None
) -> TieredSolution:
    """With this root of gamma, which the effects follow as before, and any `further` gains."""
    effects = solution.gaussian.effects
    on_gamma, on_anchors = np.hsplit(effects.table[:, 1 : effects.n_shared], [len(root)])
    if root is solution.root and further is None and not on_anchors.size:
        return solution
    gains = np.hstack([on_gamma @ np.linalg.solve(solution.root, root), on_anchors])
    root = np.pad(root, ((0, 0), (0, on_anchors.shape[1])))
    if further is not None:
        root = np.hstack([root, further[: len(root)]])
        gains = np.hstack([gains, further[len(root) :]])
    return TieredSolution.of(fit.rows, solution.mean, root, effects.with_gains(gains))


def _centred(fit: TieredFit, wide: TieredSolution, laws: CellPriors) -> TieredSolution:
    """Where the rows' slopes balance again: a wider log mean would raise the mean count."""
    covs = fit.points_of(wide.gaussian.with_few_probes(MOST_STEP_PROBES))[1]
    at: Points = fit.points[0], covs
    found = fit.solution
    for step in range(_CENTRING_STEPS):
        if step:
            at = part_way(at, (fit.points_of(found.gaussian)[0], covs))
        found = fit.repeated(at, laws, found, n_probes=0)
    return _with_means(wide, found)


def _moved(fit: TieredFit, solution: TieredSolution, gamma: Floats, own: Floats) -> TieredSolution:
    """With so much added to the means of gamma and of the effects."""
    table = solution.gaussian.effects.table.copy()
    table[:, 0] += own
    effects = replace(solution.gaussian.effects, table=table)
    return TieredSolution.of(fit.rows, solution.mean + gamma, solution.root, effects)


def _with_means(solution: TieredSolution, other: TieredSolution) -> TieredSolution:
    gaussian = solution.gaussian
    table = gaussian.effects.table.copy()
    table[:, 0] = other.gaussian.effects.table[:, 0]
    stored = np.column_stack([other.gaussian.dense[:, 0], gaussian.dense[:, 1:]])
    gaussian = replace(gaussian, dense=stored, effects=replace(gaussian.effects, table=table))
    return TieredSolution(other.mean, solution.root, gaussian)
