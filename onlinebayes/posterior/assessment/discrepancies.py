"""Tests that compare a total over the rows with what the model expects of it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.observations import Observations

_BIAS_A_COEFFICIENT = 0.5  # in sds of one row, as found with 600 fixed levels of ten rows each
_FEWEST_BEYOND = 3
_REPLICATED = 4  # the place of the replicates' total among `_sums`
_MOST_SKEW = 3.0  # the skewness of a few rare events is itself too noisy to trust further


class Verdict(NamedTuple):
    """A row of `check()`."""

    observed: float
    expected: float
    p_value: float


class Discrepancy(NamedTuple):
    """A value for each row: as observed, as expected, and as in data simulated from the model.

    `typical` moves with the parameters as `observed` does on average, and is free of any noise
    that the response itself adds to that movement.
    """

    observed: Floats
    expected: Floats
    replicated: Floats
    typical: Floats


def compare_totals(
    draws: Iterable[Mapping[str, Discrepancy]], seen: Observations, fitted: bool, n_free: int = 0
) -> dict[str, Verdict]:
    """For `fitted` rows, each draw's discrepancies are given that draw of the parameters.

    A total then has the same variance V as at the true parameters. Its posterior variance B is
    the part that the fit has absorbed, so its posterior mean has the variance V - B. Ignoring B is
    what makes posterior predictive p-values cluster about a half. That holds on average over the
    prior, so the `n_free` coefficients whose priors are vague leave a bias, which is allowed for.

    For other rows they are all under the predictive law, and the replicates' totals add the
    variance that the rows share.
    """
    sums: dict[str, list[Floats]] = {}
    for draw in draws:
        for name, each in draw.items():
            sums.setdefault(name, []).append(_sums(each, seen))
    bias = _BIAS_A_COEFFICIENT * n_free / np.sqrt(seen.weights.sum())
    found = {name: _test(np.array(each), fitted, bias) for name, each in sums.items()}
    if fitted or not np.isin(seen.weights, (0, 1)).all():
        return found
    return {name: _by_rank(found[name], np.array(each)) for name, each in sums.items()}


def _sums(values: Discrepancy, seen: Observations) -> Floats:
    """A row that stands for others adds its sampling error, as Horvitz and Thompson have it."""
    weights = seen.weights
    gaps = values.observed - values.expected
    noise = values.replicated - values.expected
    others = (weights - seen.frequencies).clip(0)
    return np.array(
        [
            weights @ values.observed,
            weights @ values.expected,
            weights @ (noise**2 + others * gaps**2),
            weights @ (noise * noise * noise),
            weights @ noise,
            weights**2 @ noise**2,
            weights @ values.typical,
        ]
    )


def _test(sums: Floats, fitted: bool, bias: float) -> Verdict:
    """`bias` is in sds of the total."""
    from scipy.stats import pearson3

    observed, expected, variances, cubes, replicated, independent, typical = sums.T
    gaps = observed - expected
    variance = variances.mean()
    if not variance > 0:  # no replicate had such an event
        return Verdict(observed.mean(), expected.mean(), _no_replicate(observed, expected))
    skew = np.clip(cubes.mean() / variance**1.5, -_MOST_SKEW, _MOST_SKEW)
    if fitted:
        absorbed = (typical - expected).var(ddof=1)
        error = absorbed * np.sqrt(2 / len(gaps))  # counts where the fit has absorbed nearly all
        variance = max(variance - absorbed, 0.0) + bias**2 * variance
        variance += error + gaps.var() / len(gaps)
    else:
        variance += max(replicated.var() - independent.mean(), 0.0)
    z = gaps.mean() / np.sqrt(variance)
    # The skewed law ends on its short side, where the normal's tail is the safer one.
    laws = pearson3(skew), pearson3(0.0)
    tail = max(min(law.cdf(z), law.sf(z)) for law in laws)
    return Verdict(observed.mean(), expected.mean(), min(2 * float(tail), 1.0))


def _by_rank(verdict: Verdict, sums: Floats) -> Verdict:
    """Where enough replicates lie beyond the rows, their share is better than any fitted law."""
    gap = verdict.observed - verdict.expected
    replicated = sums[:, _REPLICATED]
    ties = np.isclose(replicated, gap)
    beyond = min(np.sum(side & ~ties) for side in (replicated < gap, replicated > gap))
    beyond += ties.sum() / 2
    if beyond < _FEWEST_BEYOND:
        return verdict
    return verdict._replace(p_value=min((2 * beyond + 1) / (len(replicated) + 1), 1.0))


def _no_replicate(observed: Floats, expected: Floats) -> float:
    """Events so rare are Poisson."""
    from scipy.stats import poisson

    return min(2 * float(poisson.sf(np.rint(observed.mean()) - 1, expected.mean())), 1.0)


def normal_test(observed: float, expected: float, variance: float) -> Verdict:
    from scipy.special import chdtrc

    p_value = chdtrc(1, (observed - expected) ** 2 / variance) if variance > 0 else 1.0
    return Verdict(observed, expected, float(p_value))
