"""Each family against SciPy, from small counts to the largest."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import stats

from onlinebayes.families.negative_binomial import NegativeBinomial
from onlinebayes.families.poisson import Poisson
from onlinebayes.numerics.jit import kernel

FAMILIES = pytest.mark.parametrize(
    ("family", "kappa"),
    [(NegativeBinomial(), 0.3), (NegativeBinomial(), 40.0), (Poisson(), math.inf)],
    ids=["wide", "narrow", "poisson"],
)


def scipy_law(mean, kappa):
    return stats.poisson(mean) if kappa == math.inf else stats.nbinom(kappa, kappa / (kappa + mean))


@kernel
def log_density(family, tally, eta, dispersion):
    y = tally[0, 0]
    ratio = family.log_ratio(y, math.log(max(y, 1.0)), eta, dispersion)
    return ratio, family.log_saturated(tally, dispersion)


@kernel
def add_rows(family, sums, y, m, v):
    for i in range(len(y)):
        family.add_to_sums(sums, y[i], m[i], v, 1.0)


@FAMILIES
@pytest.mark.parametrize("y", [0, 1, 7, 300])
def test_the_density_and_its_derivatives_are_scipys(family, kappa, y):
    eta, step = 1.5, 0.01
    values = scipy_law(np.exp(eta + step * np.arange(-3, 4)), kappa).logpmf(y)
    perfect = scipy_law(y, kappa).logpmf(y)
    ratio, saturated = log_density(family, np.array([[y], [1.0]]), eta, kappa)
    assert ratio == pytest.approx(values[3] - perfect)
    assert saturated == pytest.approx(perfect - stats.poisson.logpmf(y, y), abs=1e-9)
    polynomial = np.polynomial.Polynomial.fit(step * np.arange(-3, 4), values, 6)
    first, second, third, fourth = (polynomial.deriv(order)(0.0) for order in (1, 2, 3, 4))
    found = family.derivatives(y, math.exp(eta), kappa)
    np.testing.assert_allclose(found, [first, -second, third / second, fourth / second], rtol=2e-3)
    assert family.variance(3.0, kappa) == pytest.approx(scipy_law(3.0, kappa).var())


def exact_log_ratio(y, eta, kappa):
    with localcontext(prec=60):
        y, mean = Decimal(y), Decimal(eta).exp()
        if kappa == math.inf:
            return float(y * (mean / y).ln() - mean + y)
        kappa = Decimal(kappa)
        return float(y * (mean / y).ln() - (y + kappa) * ((mean + kappa) / (y + kappa)).ln())


@pytest.mark.parametrize("kappa", [0.5, 1e8, math.inf])
@pytest.mark.parametrize("y", [1e7, 1e15])
def test_the_density_of_a_huge_count_keeps_its_digits(y, kappa):
    family = Poisson() if kappa == math.inf else NegativeBinomial()
    eta = math.log(y) + 2 * math.sqrt(1 / y + 1 / kappa)
    ratio, _ = log_density(family, np.array([[y], [1.0]]), eta, kappa)
    assert ratio == pytest.approx(exact_log_ratio(y, eta, kappa), abs=1e-5)


@pytest.mark.parametrize("kappa", [2.0, 1e4, 1e8])
@pytest.mark.parametrize(("least", "most"), [(6, 8), (13, 15), (30, 32), (0, 32)])
def test_the_sums_know_the_likelihood_of_huge_counts_near_their_kappa(least, most, kappa):
    rng, family = np.random.default_rng(0), NegativeBinomial()
    eta = rng.uniform(least, most, 200)
    y = np.maximum(rng.poisson(rng.gamma(kappa, np.exp(eta) / kappa)), 1.0)
    sums, logs = family.empty_sums(), math.log(kappa) + np.linspace(-1.5, 1.5, 5)
    add_rows(family, sums, y, eta, 0.0)
    expected = np.zeros(len(logs))
    for place, each in enumerate(np.exp(logs)):
        for count, at in zip(y, eta, strict=True):
            saturated = log_density(family, np.array([[count], [1.0]]), at, each)[1]
            expected[place] += saturated + exact_log_ratio(count, at, each)
    found = family.expected_log_likelihood(sums, logs)
    np.testing.assert_allclose(found - found[2], expected - expected[2], atol=0.05)
