"""The predictive law of counts, against brute-force integration and SciPy's conventions."""

import numpy as np
import pytest
from scipy import stats

from onlinebayes.errors import OptionError
from onlinebayes.families.counts.law import NegativeBinomialLaw
from onlinebayes.numerics.draw_stream import DrawStream
from tests.reference.count_law import brute_force


def atoms(kappa, spread, count=40):
    z = np.linspace(-4.5, 4.5, count)
    weights = np.exp(-0.5 * z**2) * (1 + 0.2 * z)
    return kappa * np.exp(spread * z), weights / weights.sum()


def law(mean, variance, kappas=(3.0,), probabilities=(1.0,), seed=0):
    """Every row shares one normal deviate, so the rows are dependent."""
    mean, variance = np.broadcast_arrays(np.atleast_1d(mean), variance)

    def simulate(rng, size):
        eta = mean + np.sqrt(variance) * rng.standard_normal((size, 1))
        return eta, rng.choice(kappas, size, p=probabilities)

    return NegativeBinomialLaw(
        mean, variance, kappas, probabilities, simulate, stream=DrawStream(seed)
    )


@pytest.mark.parametrize("mean", [1e-4, 0.7, 40.0, 1e9])
@pytest.mark.parametrize("kappa", [1e-3, 0.6, 8.0, 5e8])
@pytest.mark.parametrize("variance", [0.0, 1e-9, 0.01, 0.3, 6.0])
def test_probabilities_match_brute_force_in_the_centre_and_far_tails(mean, kappa, variance):
    ours = law(np.log(mean), variance, [kappa])
    for k in {*ours.ppf([1e-30, 0.4]), *ours.isf([0.01, 1e-30])}:
        for name in ("pmf", "cdf", "sf"):
            expected = brute_force(name, k, np.log(mean), variance, kappa)
            assert getattr(ours, name)(k)[0] == pytest.approx(expected, rel=1e-7, abs=1e-100)


@pytest.mark.parametrize("spread", [1e-9, 0.01, 0.1, 0.4, 3.0])
@pytest.mark.parametrize("mean", [0.05, 5.0, 3000.0])
def test_fewer_atoms_give_the_mixture_of_all(spread, mean):
    kappas, weights = atoms(4.0, spread)
    ours = law(np.log(mean), 0.002, kappas, weights)
    levels = [0.5, 0.05, 1e-3, 1e-6, 1e-12, 1e-40]
    counts = np.concatenate([ours.ppf(levels), ours.isf(levels)])
    for name in ("pmf", "cdf", "sf"):
        each = [getattr(law(np.log(mean), 0.002, [kappa]), name)(counts) for kappa in kappas]
        np.testing.assert_allclose(getattr(ours, name)(counts), weights @ each, rtol=1e-5)


def test_quantiles_invert_the_tails_exactly():
    rng = np.random.default_rng(0)
    for kappa in (2e-3, 0.5, 20.0, 1e8):
        means, variances = rng.uniform(-9, 20, 150), np.exp(rng.uniform(-15, 1.8, 150))
        ours = law(means, variances, *atoms(kappa, 0.05))
        for q in (1e-20, 0.03, 0.5, 0.999):
            k, above = ours.ppf(q), ours.isf(q)
            assert (ours.cdf(k - 1) < q).all() and (ours.cdf(k) >= q).all()
            below = np.minimum(above - 1, above * (1 - 1e-12))  # floats cannot resolve more
            assert (ours.sf(below) > q).all() and (ours.sf(above) <= q).all()
        k = ours.ppf(0.8)
        inside = ours.cdf(k) < 1
        np.testing.assert_array_equal(ours.ppf(ours.cdf(k))[inside], k[inside])


@pytest.mark.parametrize("kappa", [0.02, 3.0, 1e7])
@pytest.mark.parametrize("widest", [0.0, 1e-3, 2.0])
def test_quantiles_of_many_rows_equal_those_found_row_by_row(kappa, widest):
    rng, rows = np.random.default_rng(1), 12_000
    ours = law(rng.uniform(-2, 6, rows), widest * rng.random(rows), *atoms(kappa, 0.01))
    for q in (0.05, 0.975):
        np.testing.assert_array_equal(ours.ppf(q), ours.ppf(np.full(rows, q)))


def test_without_uncertainty_it_is_scipys_law_with_its_broadcasting():
    mean = np.array([0.2, 4.0, 90.0])
    ours, theirs = law(np.log(mean), 0.0), stats.nbinom(3.0, 3.0 / (3.0 + mean))
    counts = np.array([-np.inf, -1, 0, 2.5, 7, 400, np.nan])[:, None]
    levels = np.array([0, 0.1, 0.9, 1])[:, None]
    for name, argument in [
        *[(name, counts[1:]) for name in ("pmf", "logpmf")],
        *[(name, [*counts, [np.inf]]) for name in ("cdf", "sf")],
        *[(name, levels) for name in ("ppf", "isf")],
        ("cdf", [1, 2, 3]),
        ("interval", 0.9),
    ]:
        expected = getattr(theirs, name)(argument)
        np.testing.assert_allclose(getattr(ours, name)(argument), expected, rtol=1e-9)
    for name in ("mean", "var", "std", "median"):
        np.testing.assert_allclose(getattr(ours, name)(), getattr(theirs, name)())
    assert law(0.0, 0.1).pmf(np.arange(5)).shape == (5,)
    assert law([], 0.1).interval(0.9)[0].shape == (0,)


def test_absurd_counts_keep_a_finite_log_probability():
    assert -1e12 < law(0.0, 0.01, [5e8]).logpmf(1e9)[0] < -1e4
    assert -1e9 < law(np.log(1e9), 1e-6, [5e8]).logpmf(0)[0] < -1e6


def test_moments_and_joint_draws_agree_with_the_probabilities():
    ours = law([0.5, 2.0], 0.2, *atoms(5.0, 0.3), seed=3)
    counts = np.arange(1500.0)
    pmf = ours.pmf(counts[:, None])
    np.testing.assert_allclose(counts @ pmf, ours.mean(), rtol=1e-6)
    np.testing.assert_allclose(counts**2 @ pmf - ours.mean() ** 2, ours.var(), rtol=1e-5)
    draws = ours.rvs(40_000)
    assert np.abs((draws <= 3).mean(axis=0) - ours.cdf(3)).max() < 0.01
    assert np.cov(draws.T)[0, 1] == pytest.approx(ours.mean().prod() * np.expm1(0.2), rel=0.1)
    assert ours.rvs().shape == (2,) and ours.rvs((3, 4)).shape == (3, 4, 2)
    assert (ours.rvs(50) != ours.rvs(50)).any()
    np.testing.assert_array_equal(ours.rvs(50, random_state=1), ours.rvs(50, random_state=1))


def test_arguments_that_make_no_sense_are_refused():
    ours = law([0.0, 1.0], 0.1)
    with pytest.raises(OptionError, match="between 0 and 1"):
        ours.interval(90)
    with pytest.raises(OptionError, match="3 values for 2 rows"):
        ours.cdf([1, 2, 3])
    with pytest.raises(OptionError, match="whole number"):
        ours.rvs(2.5)
