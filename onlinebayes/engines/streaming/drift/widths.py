"""What theta and the levels gain in spread from few events, and from groups' sds being unknown.

A tier's blocks are laid out as eliminated groups are, so `variances.mixing` serves them too.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.drift.fit import DriftFit
from onlinebayes.engines.streaming.drift.sweep import SKEW
from onlinebayes.engines.streaming.drift.window import row_squares
from onlinebayes.engines.streaming.sites import WIDEST
from onlinebayes.engines.variances import mixing
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.mixing import Candidates
from onlinebayes.engines.variances.noise import Centre, Noise, Spread
from onlinebayes.engines.variances.refitting import Rows
from onlinebayes.engines.variances.widening import MOST_MIXED, SURE_SD, skewed_places
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.levels import Levels
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.tiers import Tier

_START_NODES = np.linspace(-4, 3, 24)  # about a start's log sd: its prior leaves little beyond
_JITTER = 1e-10  # of a block's largest variance, as a level that is known exactly has no precision


class _Unknown(NamedTuple):
    """The levels of these `parts` had this `variance` a priori, and might have had the
    `candidates`. `term` is the place of their group term, if they have one."""

    parts: list[int]
    variance: float
    candidates: Candidates
    term: int | None


class Widths(NamedTuple):
    """`weights` are of each group term's candidates, by its place, where those were weighed."""

    static: GaussianCoefficients
    levels: Levels
    weights: dict[int | None, Floats | None]


def skewed_rows(fit: DriftFit) -> Rows | None:
    """The live rows that few events inform, by their innovations and about theta's mean.

    A row's curvature is taken to go on changing as the sweep found it to, as a rare count's does.
    """
    filtered = fit.filtered
    variances = row_squares(filtered.innovations @ (fit.solver.basis.transform @ fit.solution.root))
    rates = filtered.found[SKEW]
    no_groups = np.zeros(len(rates), np.intp)
    shape = 1, len(filtered.mean)
    places, are_typical = skewed_places(variances * rates**2, fit.shares, no_groups, shape)
    if not len(places):
        return None
    rates = rates[places]
    at_first = np.minimum(variances[places], WIDEST)

    def sites(means: Floats, covariances: Floats) -> tuple[Floats, Floats]:
        widening = np.minimum(covariances.ravel(), WIDEST) - at_first
        curvatures = fit.curvatures[places] * np.exp(rates * (means.ravel() + rates * widening / 2))
        return (-curvatures / rates)[:, None], curvatures[:, None, None]

    zeros = np.zeros((len(places), 1))
    design = filtered.innovations[places, None], np.empty((len(places), 1, 0)), no_groups[places]
    return Rows(zeros, *design, sites, are_typical)


def widths(
    fit: DriftFit,
    static: GaussianCoefficients,
    group_sds: Sequence[GroupSds],
    grids: dict[str, Grid],
) -> Widths:
    """`static` allows for skewness and smooths' sds already. `grids` are the scales' laws."""
    solution = fit.solution
    plain = GaussianCoefficients(solution.posterior, solution.mean, solution.root)
    levels = fit.levels
    transform = fit.solver.basis.transform
    to_noise = np.linalg.solve(plain.root, static.root)
    shared = to_noise @ to_noise.T
    centre = Centre(np.linalg.solve(plain.root, static.mean - plain.mean), np.zeros(1))
    changes: dict[Tier, Spread] = {}
    weights = {}
    for parts, variance, candidates, term in _unknowns(fit, group_sds, grids):
        tier = levels.tier_of(parts[0])
        if levels.blocks(tier).size > MOST_MIXED:
            continue
        own, repeats = levels.span_of(parts)
        in_blocks = np.kron(candidates.covariances, np.eye(repeats))
        noise = Noise(_beside(plain, levels.blocks(tier), variance), transform)
        change, weights[term] = mixing.over_groups(
            noise, own, candidates._replace(covariances=in_blocks)
        )
        shared = shared + change.shared
        changes[tier] = changes.get(tier, noise.spread).plus(change)

    found = Widths(static, levels, weights)
    wider = replace(levels, lines=levels.lines.copy())
    # Where two confounded terms each narrow one direction, their changes cannot be added.
    with contextlib.suppress(Indefinite):
        for tier, spread in changes.items():
            noise = Noise(_beside(plain, levels.blocks(tier), 1.0), transform)
            mixed = noise.with_law(spread._replace(shared=shared), centre)
            wider.blocks(tier)[:] = mixed.gaussian.groups[:-1]
            gaussian = Gaussian(mixed.gaussian.dense, plain.gaussian.groups)
            found = Widths(replace(mixed, gaussian=gaussian), wider, weights)
    return found


def _unknowns(
    fit: DriftFit, group_sds: Sequence[GroupSds], grids: dict[str, Grid]
) -> Iterator[_Unknown]:
    for place, (term, sds) in enumerate(zip(fit.groups.terms, group_sds, strict=True)):
        if sds.spread >= SURE_SD:
            stored = sds.candidates(fit.levels.counts[term.parts[0]])
            to_levels = np.linalg.inv(term.stored_root(fit.estimate.groups))
            covariances = to_levels @ stored.covariances @ to_levels.T
            yield _Unknown(term.parts, 1.0, stored._replace(covariances=covariances), place)
    for place in fit.scales.of_fixed_starts:
        name, part, _ = fit.scales.drifts[place - 1]
        if grids[name].spread >= SURE_SD:
            log_sd = fit.scores.logs[place]
            nodes = log_sd + _START_NODES
            log_priors = fit.scales.laws[place - 1].log_density_of_log(nodes)
            candidates = Candidates(np.exp(2 * nodes)[:, None, None], log_priors, given=False)
            yield _Unknown([part], np.exp(2 * log_sd), candidates, None)


def _beside(fit: GaussianCoefficients, blocks: Floats, variance: float) -> GaussianCoefficients:
    """With these blocks for its groups, and then an unseen one whose levels have this variance."""
    size = blocks.shape[1]
    diagonal = np.eye(size, blocks.shape[2], blocks.shape[2] - size - 1)
    jitter = _JITTER * (blocks * diagonal).max(axis=(1, 2), keepdims=True)
    groups = np.concatenate([blocks + jitter * diagonal, [variance * diagonal]])
    return replace(fit, gaussian=Gaussian(fit.gaussian.dense, groups))
