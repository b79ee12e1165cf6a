"""What a SUR fit should say aloud. Each check returns a message, or nothing."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from onlinebayes.engines.sur.dependence import dependent_to_rounding
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.families.joint.components import Components
from onlinebayes.numerics.arrays import Bools, Floats, Ints

_WORSE = 1.2  # times least squares' residual sd
_FULL = 0.9  # of a smooth's penalised coefficients, used
_SIGNIFICANT = 1e-3  # the chance of so large a misfit, below which it is reported
_COLLINEAR = 1e-10  # a mean square of standardised regressors that only rounding makes
_EXACT = 1e-11  # the same, for a combination of standardised residuals
_INVOLVED = 1e-4  # a smaller weight in such a combination is rounding too
_MOST_TIE_ROWS, _TIE_THINNING = 4096, 10  # of rows and of draws: enough to find a heavy tie
_FEWEST_TIED, _TIED_SHARE = 10, 0.05  # a smaller tie attracts no cluster
_SPIKE_GAPS, _SPIKE_SDS = 0.2, 0.02  # a cluster narrower than either is a spike
_SPIKE_WEIGHT = 0.04  # lighter spikes hardly move the slopes


def worse_than_least_squares(
    stack: Stack, gammas: Sequence[Floats], names: list[str], constrained: bool
) -> str:
    """SUR borrows from the other equations' errors, which misleads if those follow a regressor."""
    found = {}
    for j, (basis, gamma) in enumerate(zip(stack.bases, gammas, strict=True)):
        squares, least = stack.misfit(j, gamma)
        free = stack.count - basis.n_fixed
        if squares > _WORSE**2 * least and free > 0 and basis.n_fixed:
            from scipy.special import fdtrc

            if (
                fdtrc(basis.n_fixed, free, (squares / least - 1) * free / basis.n_fixed)
                < _SIGNIFICANT
            ):
                found[names[j]] = np.sqrt(squares / least)
    if not found:
        return ""
    return (
        f"The residual sd is up to {max(found.values()):.2f} times that of least squares, in "
        f"{', '.join(found):.200}, so forecasts may be worse than separate fits'. "
        + "The constraints may not hold. "
        * constrained
        + "The equations may share an error that is correlated with their regressors: add the "
        "shared part, such as the regressors' mean across equations, to every equation. A tight "
        "prior=, or wild rows that mislead least squares, can also cause this."
    )


def exact_dependence(stack: Stack, names: list[str], rows: Floats) -> str:
    """Where no `rows` are kept, the first and the extremes show how responses are rounded."""
    if not len(rows):
        layout = stack.bases[0].layout
        rows = np.array([layout.origin, layout.low, layout.high])
    observed = rows[:, stack.sums.slots]
    involved = np.ones(len(names), bool)
    while involved.any():
        narrowed = _fitted_exactly(stack, involved, observed)
        if (narrowed == involved).all():
            return (
                f"The regressors fit {'a combination of ' * int(involved.sum() > 1)}"
                f"{', '.join(np.array(names)[involved]):.300} exactly, or up to rounding. So the "
                "likelihood is unbounded, the error covariance is singular, and its prior or the "
                "rounding sets the intervals. If a response is used twice, or shares sum to one, "
                "drop an equation. One row that dwarfs the rest looks the same."
            )
        involved = narrowed
    return ""


def _fitted_exactly(stack: Stack, equations: Bools, observed: Floats) -> Bools:
    """Those of the equations that are in a combination which their fixed terms, pooled, fit."""
    products = stack.products.dense
    chosen = np.flatnonzero(equations)
    columns = np.concatenate([stack.places[j][: stack.bases[j].n_fixed] for j in chosen])
    values, vectors = np.linalg.eigh(products[np.ix_(columns, columns)])
    kept = values > _COLLINEAR * stack.count
    responses = stack.n_dense + chosen
    found = np.zeros(len(equations), bool)
    if stack.count >= kept.sum() + len(chosen) + 2:
        fitted = products[np.ix_(responses, columns)] @ vectors[:, kept] / np.sqrt(values[kept])
        spreads = np.array([stack.pilots[j].spread for j in chosen]) * np.sqrt(stack.count)
        left = products[np.ix_(responses, responses)] - fitted @ fitted.T
        values, vectors = np.linalg.eigh(left / np.outer(spreads, spreads))
        found[chosen] = np.linalg.norm(vectors[:, values < _EXACT], axis=1) > _INVOLVED
        if not found.any():
            freedom = stack.count - kept.sum()
            found[chosen] = dependent_to_rounding(left / freedom, observed[:, chosen], freedom)
    return found


def saturated_smooths(
    stack: Stack,
    noises: Callable[[int], float],
    sds: Mapping[tuple[int, str], float],
    names: list[str],
) -> str:
    """Smooths whose effective degrees of freedom come close to their number of coefficients.

    `noises` gives an equation's residual variance.
    """
    found = []
    for j, block in stack.blocks:
        basis = stack.bases[j]
        own = stack.places[j][block.start : block.stop]
        if block.kind == "smooth" and basis.layout.curves[block.position].is_limited_by_k:
            sizes = np.linalg.eigvalsh(stack.products.dense[np.ix_(own, own)])
            strengths = sizes * sds[j, block.name] ** 2 / noises(j)
            if np.mean(strengths / (1 + strengths)) > _FULL:
                found.append(f"{block.term} in {names[j]}")
    if not found:
        return ""
    shown = ", ".join(dict.fromkeys(found))
    return f"{shown:.300} uses nearly all its coefficients, so it may miss detail. Try a larger k=."


def collapsed_on_ties(
    stack: Stack, rows: Floats, records: tuple[Ints, Floats], names: list[str]
) -> str:
    """A mixture can give each value of a coarse response a spike, and then needs no slopes."""
    found = []
    for j, values in enumerate(rows[:: len(rows) // _MOST_TIE_ROWS + 1, stack.sums.slots].T):
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) > 1 and counts.max() > max(_FEWEST_TIED, _TIED_SHARE * len(values)):
            law = Components.recorded(
                records, np.arange(0, len(records[0]), _TIE_THINNING), len(names)
            )
            gap = np.median(np.diff(distinct)) if counts.max() < 0.5 * len(values) else values.std()
            spikes = law.scales[:, j, j] < max(_SPIKE_GAPS * gap, _SPIKE_SDS * values.std()) ** 2
            if law.by_draw(spikes).mean() > _SPIKE_WEIGHT:
                found.append(names[j])
    if not found:
        return ""
    return (
        f"The mixture has put spikes on the tied values of {', '.join(found):.200}, which pulls "
        'slopes to zero with false certainty. Use errors="normal", or add uniform noise as wide as '
        "the response's rounding."
    )
