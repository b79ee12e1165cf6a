"""The quantile model's own options, and data that are hard for it."""

import warnings

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.design.components import encode
from onlinebayes.engines.quantile.approximation import approximate
from onlinebayes.engines.quantile.responses import grid_width
from onlinebayes.engines.quantile.sampler import QuantileSampler
from onlinebayes.engines.quantile.schedule import Effort
from onlinebayes.engines.quantile.target import Groups, QuantilePrior, QuantileTarget
from tests.reference.quantile_gibbs import plain_gibbs
from tests.reference.quantile_studies import classical_fit

pytestmark = pytest.mark.filterwarnings("error::onlinebayes.FitWarning")
X, ERRORS = np.random.default_rng(0).standard_normal((2, 600))
DESIGN = np.column_stack([np.ones(600), X])


def fitted(y, formula="y ~ x", columns=(), **options):
    return ob.QuantileRegression(formula, seed=0, **options).update(
        {"x": X, "y": y} | dict(columns)
    )


def assert_close(table, other, sds=0.1):
    assert (np.abs(table["mean"] - other["mean"]) < sds * other["sd"]).all()
    np.testing.assert_allclose(table["sd"], other["sd"], rtol=sds)


def test_a_list_keeps_its_order_is_rounded_and_never_crosses():
    model = fitted(X + np.abs(X + 3) * ERRORS, quantiles=[0.9, 0.1 + 0.2, 0.5])
    forecasts = model.predict({"x": np.linspace(-30, 30, 61)})
    lines = model.linear_predictor({"x": [-30.0]})["mean"]
    assert model.quantiles == [0.9, 0.3, 0.5] and list(model.summary().loc[0.3].index) == [
        "Intercept",
        "x",
    ]
    assert lines[0.9].item() < lines[0.3].item(), "the lines themselves cross out there"
    assert (np.diff(forecasts[:, [1, 2, 0]], axis=1) >= 0).all()
    np.testing.assert_allclose(model.predict({"x": -30.0}), forecasts[:1])


def test_only_a_list_gives_forecasts_a_second_axis():
    assert fitted(ERRORS, quantiles=0.5).predict({"x": X}).shape == (600,)
    assert fitted(ERRORS, quantiles=np.array([0.5])).predict({"x": X}).shape == (600, 1)


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"quantiles": bad}
            for bad in (0, 1, 50, np.nan, "0.5", [], [0.5, 0.5], [0.1, None], None)
        ),
        {"quantiles": np.linspace(0.01, 0.99, 1000)},
        {"scale": 0},
        {"adjust": "yes"},
        {"jitter": "on"},
        {"jitter": -1},
        {"cluster": "g", "adjust": False},
        {"sampling_weights": [1, 2]},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(ob.OptionError, match=next(iter(options))):
        ob.QuantileRegression("y ~ x", **options)


def test_the_papers_own_model_matches_its_plain_sampler():
    y, laws = np.round(3 * (X + ERRORS)), {"Intercept": ob.Normal(1, 0.2), "x": ob.Normal(2, 0.1)}
    model = fitted(y, quantiles=0.25, scale=1, adjust=False, prior=laws)
    precision = np.diag([25.0, 100.0])
    prior = QuantilePrior(precision, precision @ [1, 2], np.ones(2), encode([]), 1.0, 0, 0)
    plain = plain_gibbs(np.random.default_rng(1), DESIGN, y, 0.25, prior, [], 10_000)[100:, :2]
    assert_close(model.summary(), {"mean": plain.mean(axis=0), "sd": plain.std(axis=0)})
    assert model.scales()[0.25] == 1


def test_a_prior_may_serve_one_quantile():
    laws = {"x": ob.Normal(5, 1e-3), (0.9, "x"): ob.Normal(-5, 1e-3), "0.5:x": ob.Normal(0, 1e-3)}
    model = fitted(X + ERRORS, quantiles=[0.1, 0.5, 0.9], prior=laws)
    slopes = model.summary().xs("x", level=1)
    np.testing.assert_allclose(slopes["mean"], [5, 0, -5], atol=0.01)
    np.testing.assert_allclose(slopes["sd"], 1e-3, rtol=0.05)
    with pytest.raises(ob.OptionError, match=r"0\.7:x"):
        fitted(X, prior={(0.7, "x"): ob.Normal(0, 1)})
    with pytest.raises(ob.OptionError, match=r"coefficient .* should be"):
        fitted(X, prior={"x": ob.HalfCauchy(1)})


@pytest.mark.parametrize("scale", [0.01, 1])
def test_the_adjustment_mends_a_fixed_scale(scale):
    assert_close(fitted(X + ERRORS, scale=scale).summary(), fitted(X + ERRORS).summary(), sds=0.35)


def test_a_printed_summary_has_every_column_on_a_narrow_screen():
    table = fitted(X + ERRORS).summary()
    with pd.option_context("display.max_columns", 2, "display.width", 40):
        assert str(table).splitlines()[2].split() == list(table.columns)


def test_the_summary_says_when_jitter_acted():
    rounded = np.round(2 * (X + ERRORS)) / 2
    table = fitted(rounded).summary()
    assert table.attrs["jitter"] == 0.5 and "jittered by ±0.25" in str(table)
    assert fitted(X + ERRORS).summary().attrs["jitter"] == 0
    assert fitted(rounded, adjust=False).summary().attrs["jitter"] == 0
    assert fitted(X + ERRORS, jitter=0.1).summary().attrs["jitter"] == 0.1


@pytest.mark.parametrize(
    ("values", "width"),
    [
        ([0, 1, 3], 1),
        ([0.1 + 0.2, 0.3, 0.4, 0.7], 0.1),
        ([0, 1, 2.7], 0),
        ([4], 0),
        (range(900), 0),
    ],
)
def test_only_a_coarse_grid_is_found(values, width):
    assert grid_width(np.sort(np.repeat(values, 10) * 1.0)) == pytest.approx(width)


def test_a_glitch_neither_makes_a_grid_nor_hides_one():
    assert grid_width(np.r_[np.full(500, 5.0), 1e9]) == 0
    assert grid_width(np.r_[np.repeat([0.0, 1, 2], 100), 1e30]) == 1


def test_promise_9_heavy_ties_give_the_tied_value_and_a_warning():
    model = fitted(np.maximum(ERRORS, 0), quantiles=[0.25, 0.9])
    with pytest.warns(
        ob.FitWarning, match=r"share one value of the response at quantile 0\.25,? so"
    ):
        table = model.summary()
    assert (table.loc[0.25, "mean"].abs() < 0.005).all() and model.converged


@pytest.mark.parametrize("x", [X, np.arange(600) % 4], ids=["continuous", "whole"])
@pytest.mark.parametrize("slope", [0, 2])
def test_promise_9_a_perfect_fit_is_found_and_said(x, slope):
    with pytest.warns(ob.FitWarning, match="fits the response exactly"):
        table = fitted(3 + slope * x, columns={"x": x}, quantiles=0.8).summary()
    np.testing.assert_allclose(table["mean"], [3, slope], atol=1e-9)


def test_promise_9_an_extreme_quantile_bounds_the_rows_and_warns():
    model = fitted(X + ERRORS, quantiles=0.001)
    with pytest.warns(ob.FitWarning, match="Too few of the 600 rows"):
        assert np.isfinite(model.summary().to_numpy()).all()
    assert model.converged and (model.predict({"x": X}) > X + ERRORS).sum() <= 2
    assert model.predict({"x": 0.0})[0] > ERRORS.min() - 1


def test_promise_9_collinear_columns_keep_their_sum():
    model = fitted(X + ERRORS, "y ~ x + twice", {"twice": 2 * X})
    with pytest.warns(ob.FitWarning, match="cannot identify x, twice"):
        model.summary()
    assert_close(
        model.contrast("0.5:x + 2 * 0.5:twice").iloc[0], fitted(X + ERRORS).summary().iloc[1]
    )


def test_promise_9_more_columns_than_rows_stay_uncertain():
    wide = {f"x{j}": column for j, column in enumerate(X.reshape(60, 10)[:30])}
    model = ob.QuantileRegression("y ~ " + " + ".join(wide), seed=0).update(
        wide | {"y": ERRORS[:10]}
    )
    with pytest.warns(ob.FitWarning, match="cannot identify"):
        table = model.summary()
    assert model.converged and (table["lower"] < 0).all() and (table["upper"] > 0).all()


def test_promise_9_a_cramped_smooth_and_few_clusters_warn():
    with pytest.warns(ob.FitWarning, match="Try k=16"):
        fitted(np.sin(3 * X) + 0.05 * ERRORS, "y ~ s(x, k=8)").summary()
    for count in (1, 3):
        with pytest.warns(ob.FitWarning, match=f"only {count} cluster"):
            fitted(ERRORS, columns={"g": np.arange(600) % count}, cluster="g").summary()


@pytest.mark.parametrize("wild", [1e6, 1e30])
def test_a_wild_response_counts_as_any_large_one(wild):
    tables = [
        fitted(np.r_[first, (X + ERRORS)[1:]], quantiles=0.8, screen=False).summary()
        for first in (wild, 9)
    ]
    assert_close(*tables)


def test_promise_9_a_glitch_in_a_constant_leaves_the_constant():
    with pytest.warns(ob.FitWarning):
        table = fitted(np.r_[1e9, np.full(599, 5.0)], quantiles=0.9).summary()
    np.testing.assert_allclose(table["mean"], [5, 0], atol=0.01)


def test_a_level_of_one_row_has_the_likelihoods_own_tail():
    model = fitted(
        ERRORS,
        "y ~ 0 + C(first)",
        {"first": np.arange(600) == 0},
        quantiles=0.8,
        scale=0.02,
        adjust=False,
    )
    above = model.sample(2000).draws().iloc[:, 1] - ERRORS[0]
    assert model.converged and (above > 0).mean() == pytest.approx(0.8, abs=0.03)
    assert above.mean() == pytest.approx(0.02 * (1 / 0.2 - 1 / 0.8), rel=0.1)


def test_a_rare_level_that_is_truly_far_is_not_taken_for_wild():
    far = np.arange(600) < 20
    table = fitted(X + ERRORS + 1e7 * far, "y ~ x + far", {"far": far}).summary()
    assert_close(table.iloc[:2], fitted(X + ERRORS, "y ~ x + far", {"far": far}).summary().iloc[:2])
    assert table.loc[(0.5, "far"), "mean"] == pytest.approx(1e7, abs=1)


def test_weights_move_the_fit_as_in_the_classical_one_whatever_their_total():
    weights, y = np.exp(ERRORS / 2) * (np.arange(600) >= 50), X + ERRORS
    table, rescaled = (
        fitted(y, columns={"w": total * weights}, sampling_weights="w").summary()
        for total in (1, 1e6)
    )
    classical = classical_fit(DESIGN * weights[:, None], y * weights, 0.5)
    assert (np.abs(table["mean"] - classical) < 0.5 * table["sd"]).all()
    assert_close(rescaled, table)


def test_promise_4_bad_weights_are_refused():
    with pytest.raises(ob.DataError, match=r"'w'.*negative"):
        fitted(ERRORS, columns={"w": X}, sampling_weights="w")
    with pytest.raises(ob.DataError, match="weight of zero"):
        fitted(ERRORS, columns={"w": 0 * X}, sampling_weights="w").summary()


def test_thousands_of_groups_are_learned_and_an_unseen_one_is_average():
    rng = np.random.default_rng(1)
    g, effects = np.arange(9000) % 3000, rng.normal(0, 2, 3000)
    model = ob.QuantileRegression("y ~ (1 | g)", chains=1, seed=0)
    with warnings.catch_warnings(action="ignore"):
        model.update({"g": g, "y": effects[g] + rng.standard_normal(9000)}).sample(50)
        bands = model.linear_predictor({"g": [0, -1]})
    assert np.corrcoef(model.predict({"g": g[:3000]}), effects)[0, 1] > 0.9
    assert abs(model.predict({"g": -1})[0]) < 0.15
    assert bands["sd"].iloc[0] < 1.2 < 1.5 < bands["sd"].iloc[1]


def test_forecasts_between_samplings_follow_the_stream():
    model, y = ob.QuantileRegression("y ~ x", quantiles=0.8, seed=0), X + ERRORS
    for row in ({"x": x, "y": value} for x, value in zip(X, y, strict=True)):
        model.update(row).predict(row)
    lagging, table = model.predict({"x": [-1, 1]}), model.linear_predictor({"x": [-1, 1]})
    assert (np.abs(lagging - table["mean"]) < table["sd"]).all()


def test_an_additive_model_forecasts_a_real_stream_through_every_refresh(data):
    """Early on its columns are collinear, its levels rare and its smooths unsettled."""
    formula = "log(count) ~ s(hour, by=workingday) + s(temp) + s(humidity) + windspeed + weather"
    model, errors = ob.QuantileRegression(formula, window=1344, seed=0), []
    rows = data("bike_hourly.csv")[:1500].to_dict("records")
    model.update(rows[0])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Column .* has had no row with")
        for row in rows[1:]:
            errors.append(np.log(row["count"]) - model.predict(row)[0])
            model.update(row)
    assert np.abs(errors).max() < 6 and np.abs(errors[500:]).mean() < 0.4


def test_chains_that_stand_still_fall_back_on_gibbs_steps():
    prior = QuantilePrior(np.eye(2), np.zeros(2), np.ones(2), encode([]), 0.0, 0.5, 0.1)
    target = QuantileTarget(DESIGN, Groups.none(600), X + ERRORS, 0.5, prior, [])
    rng = np.random.default_rng(0)
    good = approximate(target)
    sampler = QuantileSampler([target], [good._replace(mean=good.mean + 5)])
    state, draws = sampler.adapt(sampler.start([rng]), 1, np.zeros((1, 20, 3))), np.empty((2000, 3))
    sampler.prepare(state)
    sampler.run(state, 0, rng, draws)
    assert state.efforts[0] == Effort.CAUTIOUS
    np.testing.assert_allclose(draws[200:, :2].mean(axis=0), good.mean, atol=0.01)


def test_promise_10_too_many_coupled_coefficients_are_refused():
    model = fitted(
        ERRORS, "y ~ C(g)", {"g": np.arange(600) % 100}, quantiles=np.arange(1, 100) / 100
    )
    with pytest.raises(ob.DataError, match="limit of 8,000"):
        model.sample()


def test_there_is_no_predictive_law():
    with pytest.raises(ob.OptionError, match=r"quantiles=\[0.05, 0.95\]"):
        fitted(ERRORS).predictive({"x": X})
