"""The score of a count law, against its definition summed over every count."""

import numpy as np
import pytest

from onlinebayes.families.counts.law import NegativeBinomialLaw


def law_of(mean, variance, kappa):
    mean, variance = np.broadcast_arrays(np.atleast_1d(mean), variance)
    return NegativeBinomialLaw(mean, variance, [kappa], [1.0], None, stream=None)


@pytest.mark.parametrize("kappa", [0.5, 4.0, 1e5])
@pytest.mark.parametrize(("mean", "variance"), [(0.02, 0.1), (3, 0.0), (8, 0.7), (400, 0.001)])
def test_the_score_is_its_definition(mean, variance, kappa):
    law = law_of(np.log(mean), variance, kappa)
    counts = np.arange(20_000.0)
    cdf = law.cdf(counts)
    seen = np.array([0, 1, round(mean), round(3 * mean), 15_000])
    expected = [np.sum((cdf - (counts >= y)) ** 2) for y in seen]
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
