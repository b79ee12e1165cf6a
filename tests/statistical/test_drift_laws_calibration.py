"""Laws with several linear predictors beside `drift()`, against the truth and the static fit."""

import math

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.compound_counts import FORMS, OPTIONS, TRUTH, simulate, table
from tests.reference.drift_process import counts, reverting

Model = ob.NegativeBinomialRegression


@pytest.mark.parametrize("name", OPTIONS)
def test_with_no_drift_the_fit_is_the_static_one(name):
    """The drift is held small, or it would take some of kappa's noise."""
    rows = table(OPTIONS[name], 12_000)
    prior = {"sd(drift(half_life=50))": ob.LogNormal(math.log(0.003), 0.01)}
    drifting = Model("y ~ a + b + drift(half_life=50)", prior=prior, **OPTIONS[name])
    static = Model("y ~ a + b", **OPTIONS[name]).update(rows).summary()
    found = drifting.update(rows).summary().loc[static.index]
    np.testing.assert_array_less(abs(found["mean"] - static["mean"]) / static["sd"], 0.5)
    np.testing.assert_allclose(found["sd"], static["sd"], rtol=0.15)


@pytest.mark.parametrize(
    ("option", "terms"),
    [("hurdle", "a + (a | g)"), ("zero_inflation", "s(a) + (1 | g)"), ("kappa", "s(a) + (1 | g)")],
)
def test_the_other_parts_smooths_and_groups_are_those_of_the_static_fit(option, terms):
    """They come in pieces, which bring new groups and a wider range."""
    rng, n = np.random.default_rng(0), 4000
    rows = pd.DataFrame({"a": np.linspace(1, 2, n) * rng.uniform(-1, 1, n)})
    rows["g"] = rng.integers(np.linspace(8, 16, n))
    own = np.sin(2 * rows.a.to_numpy()) + rng.normal(0, 0.6, 16)[rows.g]
    form = 1, ["kappa", "zero_inflation", "hurdle"].index(option)
    rows["y"] = simulate(rng, form, 2 + 0.3 * rows.a, 1 + own * (option == "kappa"), own - 1)
    prior = {"sd(drift(half_life=50))": ob.LogNormal(math.log(0.003), 0.01)}
    drifting = Model("y ~ a + drift(half_life=50)", prior=prior, **{option: f"~ {terms}"})
    for start in range(0, n, 1000):
        drifting = ob.from_bytes(drifting.update(rows[start : start + 1000]).to_bytes())
    static = Model("y ~ a", **{option: f"~ {terms}"}).update(rows)
    expected = static.summary()
    found = drifting.summary().loc[expected.index]
    np.testing.assert_array_less(abs(found["mean"] - expected["mean"]), 0.5 * expected["sd"])
    part = "log_kappa" if option == "kappa" else "zero"
    at = pd.concat([rows[-200:], rows[:1].assign(g=99)])
    found, expected = (each.linear_predictor(at, part=part) for each in (drifting, static))
    assert (abs(found["mean"] - expected["mean"]) / expected["sd"]).mean() < 0.2
    np.testing.assert_allclose((found["sd"] / expected["sd"]).quantile([0.1, 0.9]), 1, 0.1)
    assert drifting.predict(rows[-200:]).sum() == pytest.approx(
        static.predict(rows[-200:]).sum(), 0.02
    )


@pytest.mark.parametrize("form", [each for each in FORMS if each not in ((0, 0), (1, 0))], ids=str)
def test_intervals_hold_the_truth_about_a_moving_level(form):
    rng, n = np.random.default_rng(0), 6000
    a, b = rng.normal(size=(2, n))
    eta = 1 + 0.4 * a - 0.3 * b + reverting(rng, n, 0.4, 5)
    y = simulate(rng, form, eta, np.full(n, 0.8), -1 + 0.5 * a)
    options = [{"kappa": math.inf}, {}, {"variance": "linear"}][form[0]]
    options |= [{}, {"zero_inflation": "~ a"}, {"hurdle": "~ a"}][form[1]]
    model = Model("y ~ a + b + drift(half_life=5)", **options).update({"y": y, "a": a, "b": b})
    found = model.summary()
    truth = pd.Series(TRUTH | {"sd(drift(half_life=5))": 0.4})[found.index]
    np.testing.assert_array_less(abs(found["mean"] - truth) / found["sd"], 3)


@pytest.mark.parametrize(
    ("base", "kappa", "options"),
    [(2.5, 8.0, {}), (2.5, 8.0, {"variance": "linear"}), (7.0, 1e12, {"kappa": math.inf})],
)
def test_a_shop_that_sells_out_follows_real_demand(base, kappa, options):
    """It stocks the forecast's 0.7 quantile, and sees only its sales."""
    rng, n_days, n_items = np.random.default_rng(0), 100, 16
    eta = base + 0.5 * rng.normal(size=n_items) + reverting(rng, (n_days, n_items), 0.5, 30)
    demand = counts(rng, eta.ravel(), kappa).reshape(eta.shape)

    def forecast_over_demand(**more):
        model = Model("sold ~ drift(by=item)", time="day", **options, **more)
        found = []
        for day, wanted in enumerate(demand):
            rows = {"item": np.arange(n_items), "day": np.full(n_items, day)}
            stock = model.predictive(rows).ppf(0.7) if day > 5 else wanted + 1
            found.append([model.predict(rows).sum(), wanted.sum(), (wanted <= stock).mean()])
            model.update(rows | {"sold": np.minimum(wanted, stock), "out": wanted >= stock})
        forecast, total, served = np.mean(found[n_days // 2 :], axis=0)
        return forecast / total, served

    ratio, served = forecast_over_demand(censored="out")
    assert ratio == pytest.approx(1, abs=0.04)
    assert 0.67 < served < 0.77
    assert forecast_over_demand()[0] < 0.92  # what it would believe, were sales demand


@pytest.mark.parametrize("level", [300.0, 1e6, 1e10])
def test_the_noise_of_large_nb1_counts_is_not_taken_for_a_drift(level):
    y = counts(np.random.default_rng(0), np.full(3000, math.log(level)), 10.0)
    found = Model("y ~ drift()", variance="linear").update({"y": y}).summary()["mean"]
    assert found["kappa"] == pytest.approx(10 / level, rel=0.15)
    assert found["sd(drift()[fast])"] < 0.1
