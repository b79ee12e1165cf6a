"""The score of a count law, against its definition summed over every count."""

import numpy as np
import pytest

import onlinebayes as ob
from benchmarks.after_accuracy import counts, with_zeros
from onlinebayes.families.counts.law import NegativeBinomialLaw


def law_of(mean, variance, kappa):
    mean, variance = np.broadcast_arrays(np.atleast_1d(mean), variance)
    return NegativeBinomialLaw(mean, variance, [kappa], [1.0], None, stream=None)


@pytest.mark.parametrize("kappa", [0.5, 4.0, 1e5])
@pytest.mark.parametrize(("mean", "variance"), [(0.02, 0.1), (3, 0.0), (8, 0.7), (400, 0.001)])
def test_the_score_is_its_definition(mean, variance, kappa):
    law = law_of(np.log(mean), variance, kappa)
    every = np.arange(20_000.0)
    cdf = law.cdf(every)
    seen = np.array([0, 1, round(mean), round(3 * mean), 15_000])
    expected = [np.sum((cdf - (every >= y)) ** 2) for y in seen]
    np.testing.assert_allclose(law.crps(seen), expected, rtol=3e-4)


def test_each_row_has_its_own_score():
    means, seen = np.array([-np.inf, 0.0, 5.0, 25.0, 1.0]), np.array([3, 0, 100, 7e10, np.nan])
    alone = [law_of(m, 0.1, 3.0).crps(y).item() for m, y in zip(means, seen, strict=True)]
    np.testing.assert_allclose(law_of(means, 0.1, 3.0).crps(seen), alone)
    assert alone[0] == 3
    assert np.isnan(alone[-1])


def test_between_two_counts_the_score_is_a_line():
    law = law_of(1.0, 0.1, 3.0)
    assert law.crps(2.25) == pytest.approx(0.75 * law.crps(2) + 0.25 * law.crps(3))


@pytest.mark.parametrize(
    "options",
    [{}, {"kappa": np.inf}, {"variance": "linear", "zero_inflation": "~ x"}, {"hurdle": "~ x"}],
)
def test_many_rows_are_scored_as_each_is_alone(options):
    rng = np.random.default_rng(0)
    rows = with_zeros(rng, counts(rng, 600, 6, 3, 30))
    model = ob.NegativeBinomialRegression("y ~ x + (1 | group)", **options).update(rows)
    rows.loc[:2, "y"] = 5000
    rows.loc[3:5, "x"] = [-12, 9, 30]
    alone = model.predictive(rows[:40]).crps(rows.y[:40])
    np.testing.assert_allclose(model.predictive(rows).crps(rows.y)[:40], alone, rtol=3e-4)


@pytest.mark.parametrize("kappa", [0.3, 5.0, 1e6])
def test_many_quantiles_of_many_rows_are_those_of_each_alone(kappa):
    rng = np.random.default_rng(0)
    moments = rng.uniform(-4, 5, 400), np.exp(rng.uniform(-6, 1, 400))
    moments[0][0] = -np.inf
    law = NegativeBinomialLaw(*moments, [kappa, 1.3 * kappa], [0.5, 0.5], None, stream=None)
    levels = np.array([0.5, 1e-6, 0.05, 0.3, 0.999, 0.9, 0.95, 1 - 1e-7, law.cdf(0)[1]])[:, None]
    np.testing.assert_array_equal(law.ppf(levels), law.ppf(levels.repeat(400, axis=1)))
