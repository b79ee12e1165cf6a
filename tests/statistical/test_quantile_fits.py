"""Quantile fits against R's, against the bootstrap, and against known truths."""

import numpy as np
import pytest
from scipy import stats
from scipy.interpolate import CubicSpline

import onlinebayes as ob
from tests.reference import quantile_studies as studies
from tests.reference.quantile_studies import TAUS

REPLICATES = 250


@pytest.mark.parametrize(("name", "gap"), [("engel", 1.0), ("cps1988", 0.5)])
def test_linear_fits_match_quantreg(data, reference, name, gap):
    fits = [fit for fit in reference.values() if fit["id"].startswith(f"{name}_q")]
    formula, taus = fits[0]["formulas"][0].replace("^", "**"), [f["extras"]["tau"] for f in fits]
    model = ob.QuantileRegression(formula, quantiles=taus, seed=0).update(data(f"{name}.csv"))
    table = model.summary()
    means, errors = (np.ravel([[*fit[part].values()] for fit in fits]) for part in ("coef", "se"))
    assert len(fits) == 5 and model.converged
    assert (np.abs(table["mean"] - means) < gap * errors).all()
    assert (np.abs(np.log(table["sd"] / errors)) < np.log(1.6)).all()


@pytest.mark.parametrize("study", studies.STUDIES)
def test_intervals_cover(study):
    """The mean lies in 92–98%, and no single rate lies beyond that by more than chance allows.

    `benchmarks/quantiles_accuracy.py` has the replicates to place each rate itself.
    """
    rates = studies.coverage(study, REPLICATES)
    assert 0.92 <= rates.mean() <= 0.98
    assert rates.min() >= stats.binom.ppf(0.02, REPLICATES, 0.92) / REPLICATES
    assert rates.max() <= stats.binom.ppf(0.98, REPLICATES, 0.98) / REPLICATES


@pytest.mark.parametrize(
    ("study", "option"),
    [
        (studies.unequal_spread, {"adjust": False}),
        (studies.small_integers, {"jitter": False}),
        (studies.sampling_weights, {"sampling_weights": None}),
        (studies.clusters, {"cluster": None}),
    ],
)
def test_intervals_do_not_cover_without_their_remedy(study, option):
    assert studies.coverage(study, 60, **option).min() < 0.85


def test_bands_cover_a_known_curve():
    assert (studies.band_coverage(30) >= 0.9).all()


def test_draws_at_two_quantiles_are_coupled_as_the_estimates_are():
    x, errors = np.random.default_rng(0).standard_normal((2, 5000))
    model = ob.QuantileRegression("y ~ x", quantiles=[0.5, 0.75], seed=0)
    draws = model.update({"x": x, "y": x + errors}).draws()
    expected = (0.5 - 0.5 * 0.75) / np.sqrt(0.5 * 0.5 * 0.75 * 0.25)
    assert draws[0.5, "x"].corr(draws[0.75, "x"]) == pytest.approx(expected, abs=0.04)


def test_a_smooth_forecasts_mcycle_as_well_as_a_ten_degree_spline(data):
    """Summed over the quantiles. At the median alone it is about 1% worse; see the benchmark."""

    def spline_forecast(train, test):
        knots = np.quantile(train.times, np.linspace(0, 1, 11))
        basis = CubicSpline(knots, np.eye(11), bc_type="natural")
        fits = [studies.classical_fit(basis(train.times), train.accel.to_numpy(), t) for t in TAUS]
        inside = test.times.clip(knots[0], knots[-1]).to_numpy()
        beyond = (test.times.to_numpy() - inside)[:, None]
        return (basis(inside) + beyond * basis(inside, 1)) @ np.transpose(fits)

    table = data("mcycle.csv")
    ours, theirs = (
        np.mean([studies.held_out_pinball(table, forecast, seed) for seed in range(8)], axis=0)
        for forecast in (studies.mcycle_forecast, spline_forecast)
    )
    assert ours.sum() <= theirs.sum()


@pytest.mark.parametrize("groups", [40, 200], ids=["dense", "sparse"])
def test_group_sds_are_recovered_and_none_is_invented(groups):
    rng = np.random.default_rng(0)
    g, h = rng.integers(groups, size=15 * groups), rng.integers(25, size=15 * groups)
    x, effects = rng.normal(50, 10, len(g)), rng.standard_normal((2, groups))
    errors = rng.standard_normal(len(g))
    errors -= (np.bincount(h, errors) / np.bincount(h))[h]  # or chance would give h an sd
    y = x + effects[0, g] + 0.1 * effects[1, g] * (x - 50) + errors
    model = ob.QuantileRegression("y ~ x + (1 + center(x) || g) + (1 | h)", quantiles=0.8, seed=0)
    with pytest.warns(ob.FitWarning, match="not converged"):
        table = model.update({"x": x, "y": y, "g": g, "h": h}).sample(100).summary().loc[0.8]
    truth = {"x": 1, "sd(1|g)": effects[0].std(), "sd(x|g)": 0.1 * effects[1].std(), "sd(1|h)": 0}
    for name, value in truth.items():
        assert abs(table.loc[name, "mean"] - value) < 3 * table.loc[name, "sd"], name
