"""What a user should be told about a quantile fit, beyond its convergence."""

from collections.abc import Iterator

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.engines.quantile.approximation import Approximation
from onlinebayes.engines.quantile.assembly import Assembly
from onlinebayes.engines.quantile.problem import penalties

_FEWEST_CLUSTERS = 10
_FULL = 0.85  # of a smooth's coefficients in use


def doubts(assembly: Assembly, basis: Basis) -> Iterator[str]:
    rows = len(assembly.values)
    fits = {problem.tau: fit for problem, fit in zip(assembly.problems, assembly.fits, strict=True)}
    if thin := [tau for tau in fits if _is_thin(rows, min(tau, 1 - tau))]:
        yield (
            f"Too few of the {rows:,} rows can lie beyond quantile "
            f"{_listed(thin)}, so its estimate and intervals are unreliable. Add rows, or ask for "
            "a quantile nearer the median."
        )
    losses = [np.abs(fit.residuals).mean() for fit in fits.values()]
    if max(losses) < 1e-8 * assembly.extent.spread and rows > basis.n_fixed:
        yield (
            "The formula fits the response exactly, so the intervals have no width. Check that the "
            "response varies, and that no term is a copy of it."
        )
    elif tied := [tau for tau, fit in fits.items() if _rests_on_a_tie(assembly, fit)]:
        yield (
            f"Many rows share one value of the response at quantile {_listed(tied)}, so the fit "
            "sticks to that value and its intervals are unreliable. Give jitter= the width to "
            "which the response was rounded, or ask for a quantile away from the tie."
        )
    if "cluster" in basis.encoder.extras:
        clusters = assembly.survey.clusters
        if (count := 1 if clusters is None else clusters.max() + 1) < _FEWEST_CLUSTERS:
            yield (
                f"Clustered intervals are unreliable with only {count} "
                f"cluster{'s' * int(count > 1)}. Add clusters, or cluster at a finer level."
            )
    yield from dict.fromkeys(_cramped_smooths(assembly, basis))


def _is_thin(rows: int, tail: float) -> bool:
    """With fewer rows beyond the quantile, simulated 95% intervals cover under 90%."""
    return rows * tail < (5 if tail > 0.025 else 10)


def _listed(taus: list[float]) -> str:
    return ", ".join(map(str, taus))


def _rests_on_a_tie(assembly: Assembly, fit: Approximation) -> bool:
    near = assembly.values[np.abs(fit.residuals) < 2.0 * fit.spreads]
    commonest = np.unique(near, return_counts=True)[1].max(initial=0)
    return not assembly.jitter and commonest >= max(10, len(near) / 2, len(assembly.values) / 50)


def _cramped_smooths(assembly: Assembly, basis: Basis) -> Iterator[str]:
    for block in basis.blocks:
        if block.kind != "smooth" or basis.layout.curves[block.position].on_every_value:
            continue
        own = slice(block.start, block.stop)
        shrinkage = min(
            (fit.curvature.variances() * penalties(problem, fit.parameters).diagonal())[own].mean()
            for problem, fit in zip(assembly.problems, assembly.fits, strict=True)
        )
        if 1.0 - shrinkage > _FULL:
            k = basis.layout.curves[block.position].k
            yield (
                f"{block.term} uses nearly all its freedom, so it may miss detail. "
                f"Try k={2 * k} in place of {k}."
            )
