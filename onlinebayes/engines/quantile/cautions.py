"""What a user should be told about a quantile fit, beyond its convergence."""

import itertools
from collections.abc import Iterator

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.engines.quantile.assembly import Assembly
from onlinebayes.engines.quantile.target import count_plain, count_rows, penalties
from onlinebayes.engines.shifts import SHIFT_WARNING, Order, Scores

_FEWEST_CLUSTERS = 10  # with fewer, the sandwich is too noisy
_FULL = 0.85  # of a smooth's coefficients in use
_EXACT = 1e-8  # of the response's spread: a mean residual that only rounding makes
# With fewer rows beyond a quantile, simulated 95% intervals cover under 90%:
_FEWEST_BEYOND, _FEWEST_BEYOND_EXTREME, _EXTREME = 5, 10, 0.025
_FEWEST_BEYOND_A_COEFFICIENT = 0.5  # at 0.6 a plain factor's levels cover 93%, at 0.2 under 80%


def cautions(assembly: Assembly, basis: Basis, order: Order | None) -> Iterator[str]:
    """A model that drifts or forgets gives no `order`."""
    rows = round(count_rows(assembly.targets[0]))
    approximations = {
        target.tau: approximation
        for target, approximation in zip(assembly.targets, assembly.approximations, strict=True)
    }
    n_plain = count_plain(assembly.targets[0])
    if thin := [tau for tau in approximations if _is_thin(rows, min(tau, 1 - tau), n_plain)]:
        yield (
            f"Too few of the {rows:,} rows can lie beyond quantile "
            f"{_listed(thin)}, so its estimate and intervals are unreliable. Add rows, ask for "
            "a quantile nearer the median, or write a factor of many levels as (1 | g)."
        )
    losses = [np.abs(approximation.residuals).mean() for approximation in approximations.values()]
    if max(losses) < _EXACT * assembly.extent.spread and rows > basis.n_fixed:
        yield (
            "The formula fits the response exactly, so the intervals have no width. Check that the "
            "response varies, and that no term is a copy of it."
        )
    elif tied := list(itertools.compress(approximations, assembly.rests_on_ties)):
        yield (
            f"Many rows share one value of the response at quantile {_listed(tied)}, so the fit "
            "sticks to that value and its intervals are unreliable. Give jitter= the width to "
            "which the response was rounded, or ask for a quantile away from the tie."
        )
    if unknown := list(itertools.compress(approximations, assembly.lacks_group_sds)):
        yield (
            f"So many rows share one value of the response that the groups' sds cannot be told at "
            f"quantile {_listed(unknown)}. They are given as NaN; forecasts do not need them."
        )
    if "cluster" in basis.encoder.extras:
        clusters = assembly.survey.clusters
        if (count := 1 if clusters is None else clusters.max() + 1) < _FEWEST_CLUSTERS:
            yield (
                f"Clustered intervals are unreliable with only {count} "
                f"cluster{'s' * int(count > 1)}. Add clusters, or cluster at a finer level."
            )
    has_step = order and order.means_time and any(map(order.has_step, _scores(assembly)))
    if has_step or _has_shifted(assembly):
        yield SHIFT_WARNING
    yield from dict.fromkeys(_saturated_smooths(assembly, basis))


def _has_shifted(assembly: Assembly) -> bool:
    """Whether so many frozen rows have changed sign that their sample doubles a score's variance.

    Under unequal weights, as with a half-life, the counts of rows do not tell.
    """
    if (live := assembly.survey.live) is None or not assembly.survey.is_equal:
        return False
    residuals = np.array([fit.estimate[1].residuals for fit in assembly.fits])
    variances = np.average(live.misplaced(residuals)[: len(residuals)], 1, live.counts)
    taus = np.array([target.tau for target in assembly.targets])
    is_clear = ~np.array(assembly.rests_on_ties)  # on a tie, rounding decides the rows' signs
    return bool((variances > taus * (1.0 - taus))[is_clear].any())


def _scores(assembly: Assembly) -> Iterator[Scores]:
    """Of each quantile, in the log odds that a row lies below it."""
    ones = np.ones(len(assembly.rows))
    survey = assembly.survey
    weights = ones if survey.weights is None else survey.weights
    for fit in assembly.fits:
        tau = fit.target.tau
        slopes = weights * ((fit.estimate[1].residuals < 0) - tau)
        yield Scores(assembly.rows, ones * survey.counts, slopes, weights * tau * (1 - tau))


def _is_thin(rows: int, tail: float, n_plain: int) -> bool:
    fewest = _FEWEST_BEYOND if tail > _EXTREME else _FEWEST_BEYOND_EXTREME
    if n_plain < rows:  # with more, they are said to be unidentified
        return rows * tail < max(fewest, _FEWEST_BEYOND_A_COEFFICIENT * n_plain)
    return rows * tail < fewest


def _listed(taus: list[float]) -> str:
    return ", ".join(map(str, taus))


def _saturated_smooths(assembly: Assembly, basis: Basis) -> Iterator[str]:
    for block in basis.blocks:
        if block.kind != "smooth" or not basis.layout.curves[block.position].is_limited_by_k:
            continue
        own = slice(block.start, block.stop)
        shrinkage = min(
            (
                approximation.curvature.variances()
                * penalties(target, approximation.parameters).diagonal()
            )[own].mean()
            for target, approximation in zip(assembly.targets, assembly.approximations, strict=True)
        )
        if 1.0 - shrinkage > _FULL:
            yield (
                f"{block.term} uses nearly all its freedom, so it may miss detail. "
                f"Try k={basis.larger_k(block.term)}."
            )
