"""Whether a count model has the zeros, the spread and the largest counts of its rows."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.assessment.count_laws import given_draws, left_out
from onlinebayes.posterior.assessment.discrepancies import Discrepancy, Verdict, compare_totals
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.effects.draws import VALUES_AT_ONCE, spaced_draws

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

_TAIL = 0.01  # `tails` counts the rows in this upper share of their own law
_CHECKED_VALUES = 400_000  # rows times draws: about a second's work
_CHECKED_DRAWS = (50, 400)  # the variance over them is then good to 20%, and to 7%
_MOST_ROWS = 20_000  # among more, a sample of about so many is checked
_LARGEST_BELOW_ONE = 1 - 1e-12


def check_fitted(
    posterior: "Posterior", seen: Observations, rng: np.random.Generator
) -> dict[str, Verdict]:
    sample = seen
    if seen.size > _MOST_ROWS:
        (law,) = given_draws(posterior, seen.rows, spaced_draws(posterior, 1))
        squares = (seen.y - law.mean()) ** 2 / law.var().clip(1e-300)
        sample = seen.thinned(_MOST_ROWS, rng, 1 + squares)
    without, within, *_ = left_out(posterior, sample)
    typical = _Typical(within.mean(), within.var(), without.ppf(1 - _TAIL))
    laws = given_draws(posterior, sample.rows, spaced_draws(posterior, _draws(sample)))
    discrepancies = (
        _Measures(law, typical).compared(_uncensored(law, sample, rng), law.rvs(random_state=rng))
        for law in laws
    )
    n_free = sum(each.kind == "coefficient" for each in posterior.parameters)
    return _scaled(compare_totals(discrepancies, sample, fitted=True, n_free=n_free), sample, seen)


def check_forecasts(law: Any, seen: Observations, rng: np.random.Generator) -> dict[str, Verdict]:
    """`law` was made without these rows."""
    measures = _Measures(law, _Typical(law.mean(), law.var(), law.ppf(1 - _TAIL)))
    y = _uncensored(law, seen, rng)
    draws = _draws(seen)
    parts = runs(draws, VALUES_AT_ONCE // seen.size)
    replicates = (each for run in parts for each in law.rvs(run.stop - run.start, rng))
    discrepancies = (measures.compared(y, each) for each in replicates)
    return _scaled(compare_totals(discrepancies, seen, fitted=False), seen, seen)


class _Typical(NamedTuple):
    """Each count's predictive moments, and the `edge` of its tail in a fit without it."""

    mean: Floats
    variance: Floats
    edge: Floats


class _Measures:
    """Of counts under one law."""

    def __init__(self, law: Any, typical: _Typical) -> None:
        self._mean = law.mean()
        self._variance = law.var().clip(1e-300)
        self._zero = law.pmf(0)
        self._edge = typical.edge
        self._beyond = law.sf(typical.edge)
        self._typical_square = self._squares(typical.mean) + typical.variance / self._variance

    def compared(self, y: Floats, replicate: Floats) -> dict[str, Discrepancy]:
        zeros = 1.0 * (y == 0)
        beyond = 1.0 * (y > self._edge)
        squares = self._squares(y), np.ones(len(y)), self._squares(replicate)
        return {
            "zeros": Discrepancy(zeros, self._zero, 1.0 * (replicate == 0), zeros),
            "dispersion": Discrepancy(*squares, self._typical_square),
            "tails": Discrepancy(beyond, self._beyond, 1.0 * (replicate > self._edge), beyond),
        }

    def _squares(self, y: Floats) -> Floats:
        """Of Pearson's residuals."""
        return (y - self._mean) ** 2 / self._variance


def _draws(seen: Observations) -> int:
    return int(np.clip(_CHECKED_VALUES // seen.size, *_CHECKED_DRAWS))


def _uncensored(law: Any, seen: Observations, rng: np.random.Generator) -> Floats:
    """With each censored count drawn from its law, given that it is at least the one seen."""
    if not seen.censored.any():
        return seen.y
    levels = 1 - law.sf(seen.y - 1) * rng.random(seen.size)
    drawn = law.ppf(np.where(seen.censored, levels.clip(None, _LARGEST_BELOW_ONE), 0.0))
    return np.where(seen.censored, np.maximum(drawn, seen.y), seen.y)


def _scaled(
    found: dict[str, Verdict], sample: Observations, seen: Observations
) -> dict[str, Verdict]:
    """The dispersion as a ratio. Where a sample was checked, the zeros are still those of all."""
    observed, expected, p_value = found["dispersion"]
    found["dispersion"] = Verdict(observed / expected, 1.0, p_value)
    if sample is not seen:
        observed, expected, p_value = found["zeros"]
        zeros = seen.weights @ (seen.y == 0)
        found["zeros"] = Verdict(zeros, max(expected + zeros - observed, 0.0), p_value)
    return found
