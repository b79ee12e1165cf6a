"""`drift()` as a user meets it."""

import datetime

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import onlinebayes as ob
from onlinebayes.engines.streaming.drift import limits, past
from tests.reference.drift_process import TERMS, counts, drifting, panel, reverting

ROWS = drifting(5000)


def new(formula=TERMS, **options):
    return ob.NegativeBinomialRegression(formula, seed=0, **options)


def one_by_one(model, rows):
    for row in rows.to_dict("records"):
        model.update(row)
    return model


def gap(first, second):
    """The largest difference of means, in the second table's sds."""
    return np.abs((first["mean"].to_numpy() - second["mean"]) / second["sd"]).max()


@pytest.mark.parametrize("options", [{}, {"time": "t", "half_life": 800}])
def test_promise_1_batch_cuts_do_not_change_the_summary(options):
    rows, formula = ROWS.assign(g=np.where(ROWS.t < 3000, "a", "b")), f"{TERMS} + g + drift(by=g)"
    whole, cut = new(formula, **options).update(rows), new(formula, **options)
    for start, stop in [(0, 1), (1, 700), (700, 4096), (4096, 4100), (4100, 5000)]:
        cut.update(rows[start:stop])
    for other in (cut, one_by_one(new(formula, **options), rows)):
        pd.testing.assert_frame_equal(other.summary(), whole.summary(), check_exact=True)
        np.testing.assert_allclose(other.predict(rows[-50:]), whole.predict(rows[-50:]), rtol=0.05)


def test_promise_2_a_new_group_starts_wide_and_is_learned():
    rows = panel(30, 60)
    model = new("y ~ drift(by=g)", time="t").update(rows)
    table = model.linear_predictor({"g": [0, 99], "t": [60, 60]})
    assert table["mean"][1] == pytest.approx(model.summary()["mean"]["Intercept"])
    assert table["sd"][1] > 3 * table["sd"][0]
    for t in range(60, 70):
        model.update({"y": 100, "g": 99, "t": t})
    assert model.predict({"g": 99, "t": 70})[0] == pytest.approx(100, rel=0.15)


@pytest.mark.filterwarnings("ignore:Column .* has had no row with")
def test_promise_2_an_unseen_level_of_a_factor_widens_the_forecast():
    rows = ROWS[:600].assign(g=list("abc") * 200)
    law = new(f"{TERMS} + g").update(rows).predictive({"x": [0, 0], "g": ["a", "new"]})
    assert law.std()[1] > law.std()[0]
    np.testing.assert_allclose(law.rvs(20_000).mean(axis=0), law.mean(), rtol=0.03)


def test_promise_3_the_unit_of_time_does_not_matter():
    def forecasts(rows, half_life):
        model, found = new(f"y ~ x + drift() + drift(half_life={half_life})", time="t"), []
        for row in rows.to_dict("records"):
            found.append(model.predict(row)[0])
            model.update(row)
        return found, model.summary()["mean"]["sd(drift())"]

    rows = ROWS[:300]
    hours, hourly = forecasts(rows, 5)
    seconds, secondly = forecasts(rows.assign(t=1.7e9 + 3600 * rows.t), 18_000)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.t, "h")
    days, daily = forecasts(rows.assign(t=dates), "'5h'")
    np.testing.assert_allclose([seconds, days], [hours, hours], rtol=0.01)
    np.testing.assert_allclose([60 * secondly, daily / 24**0.5], hourly, rtol=0.01)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_promise_4_an_update_that_fails_midway_changes_nothing(monkeypatch, error):
    rows = ROWS.assign(g=ROWS.t // 1000)
    model = one_by_one(new(f"{TERMS} + drift(by=g)").update(rows[:500]), rows[500:510])
    before = model.to_bytes()

    def fail(*_):
        raise error

    monkeypatch.setattr(past, "freeze", fail)
    with pytest.raises(error):
        model.update(rows[510:])
    with pytest.raises(ob.DataError, match="negative"):
        model.update({"y": -1, "x": 0.0, "g": 77})
    assert model.to_bytes() == before


def test_promise_5_saving_and_reading_change_no_bit():
    rows = ROWS[:2200].assign(g=ROWS.t[:2200] % 7 + ROWS.t[:2200] // 2100)
    formula, options = f"{TERMS} + s(t, k=6) + drift(by=g)", {"time": "t", "half_life": 900}
    plain, restless = (new(formula, **options).update(rows[:1900]) for _ in range(2))
    for start in range(1900, 2200, 50):
        one_by_one(plain, rows[start : start + 50])
        restless.linear_predictor(rows[:2])
        restless = one_by_one(ob.from_bytes(restless.to_bytes()), rows[start : start + 50])
    assert restless.to_bytes() == plain.to_bytes()


def test_promise_8_memory_is_bounded():
    rows, model = drifting(10 * 2048), new()
    sizes = [len(model.update(rows[at : at + 4096]).to_bytes()) for at in range(0, len(rows), 4096)]
    assert sizes[-1] < 1.01 * sizes[1] < 120_000


def test_promise_10_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MOST_CELLS", 10_000)
    rows = panel(1200, 2)
    model = new("y ~ drift() + drift(by=g)", time="t")
    with pytest.raises(ob.DataError, match=r"1,200 of them in drift\(by=g\)"):
        model.update(rows)
    assert model.update(rows[:50]).n_rows == 50


def test_forecasts_revert_and_grow_less_certain():
    model = new("y ~ x + drift(half_life=inf) + drift(half_life=5)", time="t").update(ROWS)
    future = pd.DataFrame({"x": 0.0, "t": 4999 + np.array([0, 5, 10, 1000, 4000])})
    fast = model.linear_predictor(future[["t"]], term="drift(half_life=5)")
    np.testing.assert_allclose(fast["mean"] / fast["mean"][0], [1, 0.5, 0.25, 0, 0], atol=1e-9)
    whole = model.linear_predictor(future)
    walk = model.linear_predictor(future, term="drift(half_life=inf)")
    assert whole["sd"].is_monotonic_increasing and np.ptp(walk["mean"]) < 1e-9
    step = np.sqrt((whole["sd"][4] ** 2 - whole["sd"][3] ** 2) / 3000)
    assert step == pytest.approx(model.summary()["mean"]["sd(drift(half_life=inf))"], rel=0.1)
    with pytest.raises(ob.DataError, match="'t'"):
        model.predict({"x": 0.0})


def test_draws_are_sound_beside_a_group_with_one_row():
    rows = panel(3, 10).assign(g=lambda table: table.g.where(table.index < 29, 3))
    model = new("y ~ drift() + drift(by=g)", time="t").update(rows)
    ahead = rows[-6:].assign(t=10)
    law = model.predictive(ahead)
    np.testing.assert_allclose(law.rvs(20_000).mean(axis=0), law.mean(), rtol=0.05)
    assert model.average_prediction(ahead)["mean"].item() == pytest.approx(law.mean().mean(), 0.1)


def test_rows_a_little_late_are_put_in_their_place():
    order = np.argsort(ROWS.t + np.random.default_rng(0).uniform(0, 300, len(ROWS)))
    jumbled = one_by_one(new(time="t"), ROWS.iloc[order])
    assert gap(jumbled.summary(), new(time="t").update(ROWS).summary()) < 0.3


def test_a_batch_is_put_in_time_order():
    shuffled = new(time="t").update(ROWS.sample(frac=1, random_state=0))
    assert gap(shuffled.summary(), new(time="t").update(ROWS).summary()) == 0


def test_a_very_late_row_is_treated_as_old():
    def moved_by(t):
        model = new(time="t", screen=False).update(ROWS)
        present = {"x": 0.0, "t": 5000}
        before = model.linear_predictor(present)["mean"][0], np.log(model.predict(present)[0])
        model.update({"y": 2000, "x": 0.0, "t": t})
        after = model.linear_predictor(present)["mean"][0], np.log(model.predict(present)[0])
        return np.abs(np.subtract(after, before))

    assert (moved_by(10) < 0.15 * moved_by(5000)).all()


def test_an_outage_stays_unusual_without_the_reverting_drifts():
    model, row = new().update(ROWS), {"x": 0.0}
    low = int(model.predict(row)[0] / 8)
    one_by_one(model, pd.DataFrame({"y": [low] * 10, "x": 0.0}))
    assert model.predictive(row).cdf(low) > 5 * model.predictive(row, reverting=False).cdf(low)
    for reverts in (True, False):
        lone, table = (model.predictive(b, reverting=reverts) for b in (row, {"x": [0.0]}))
        assert lone.logpmf(low) == pytest.approx(table.logpmf(low))
        assert lone.rvs(20_000).mean() == pytest.approx(table.rvs(20_000).mean(), rel=0.03)


def test_a_jump_after_a_long_calm_is_followed_soon():
    calm = drifting(30_000, walk=0, fast=0)
    jumped = drifting(200, seed=1, base=4.5, walk=0, fast=0)
    model = one_by_one(new("y ~ x + drift()").update(calm), jumped)
    assert np.log(model.predict({"x": 0.0})[0]) == pytest.approx(4.5, abs=0.2)


def test_forgetting_follows_a_slope_that_changes():
    rows = pd.concat([ROWS[:2500], ROWS[2500:].assign(x=-ROWS.x)])
    assert new(half_life=200).update(rows).summary()["mean"]["x"] == pytest.approx(-0.5, abs=0.06)


def test_a_weight_counts_as_repeats_at_one_time():
    rows = ROWS[:600].assign(w=np.arange(600) % 3 + 1)
    weighted = new("y ~ x + drift()", time="t", weights="w", kappa=10).update(rows)
    repeated = new("y ~ x + drift()", time="t", kappa=10).update(
        rows.loc[rows.index.repeat(rows.w)]
    )
    assert gap(weighted.summary().drop("kappa"), repeated.summary().drop("kappa")) < 0.3


@pytest.mark.parametrize("options", [{}, {"time": "t"}])
@pytest.mark.parametrize(("n", "terms", "most_weight"), [(30, "1", 1), (150, "C(hour)", 3)])
def test_a_few_noisy_rows_forecast_their_mean(n, terms, most_weight, options):
    ratios = []
    for rng in map(np.random.default_rng, range(8)):
        rows = pd.DataFrame(rng.integers(0, [200, 5, 24], (n, 3)), columns=["t", "g", "hour"])
        rows = rows.assign(y=rng.geometric(1 / 3.5, n) - 1, w=1 + np.arange(n) % most_weight)
        model = new(f"y ~ {terms} + drift() + drift(by=g)", weights="w", **options).update(rows)
        ratios.append(np.median(model.predict(rows)) / rows.y.mean())
    assert 0.6 < min(ratios) < max(ratios) < 1.7


def test_a_cycle_costs_little_over_a_whole_turn():
    rng = np.random.default_rng(0)
    eta = lfilter([0.3], [1, -1.9 * np.cos(2 * np.pi / 10), 0.9], rng.normal(size=400))
    rows = pd.DataFrame({"y": rng.poisson(np.exp(4 + eta)), "t": np.arange(400)})
    plain, drifting = (
        ob.backtest(new(f"y ~ {terms}", time="t"), rows, horizon=10, origins=range(200, 390, 7))
        for terms in ("1", "drift()")
    )
    assert drifting.crps.mean() < 1.04 * plain.crps.mean()
    assert drifting.crps[::10].mean() < 0.8 * plain.crps[::10].mean()


def test_groups_that_come_and_go_keep_their_own_pace():
    rng = np.random.default_rng(0)
    g, age = np.divmod(np.arange(6000), 20)
    y = counts(rng, 3 + reverting(rng, (20, 300), 0.3, 2).T.ravel(), 50.0)
    model = new("y ~ drift(by=g)", time="t").update({"y": y, "g": g, "t": 5 * g + age})
    assert model.summary()["mean"]["half_life(drift(by=g)[fast])"] == pytest.approx(2, rel=0.3)


@pytest.mark.parametrize("y", [0, 7, 10**12])
def test_promise_9_constant_counts_give_finite_answers(y):
    model = one_by_one(new(), ROWS[:300].assign(y=y))
    assert np.isfinite(model.summary().to_numpy()).all()
    assert model.predict({"x": 0.0})[0] == pytest.approx(y, rel=0.05, abs=0.05)


def test_promise_9_a_time_in_the_far_future_is_pointed_out():
    rows = ROWS[:300].assign(t=np.where(ROWS.t[:300] == 7, 10**6, ROWS.t[:300]))
    with pytest.warns(UserWarning, match="t = 1000000 is far ahead"):
        new(time="t").update(rows)


def test_priors_and_atoms_are_honoured():
    prior = {"sd(drift())": ob.LogNormal(np.log(0.03), 0.01)}
    model = new(prior=prior, kappa=[1, 10, 100]).update(ROWS)
    assert model.summary()["mean"]["sd(drift())"] == pytest.approx(0.03, rel=0.05)
    assert model.kappa_atoms[10] > 0.99
    assert list(model.draws()) == list(model.prior_summary().index) == list(model.summary().index)
    assert "LogNormal" in str(model.prior_summary().loc["sd(drift())"].iloc[0])
    assert "HalfCauchy(0.02)" in new().update(ROWS[:99]).prior_summary().to_string()
    with pytest.raises(ob.OptionError, match="none of"):
        new(prior={"sd(drift(by=x))": ob.HalfCauchy(1)}).update(ROWS[:9])


@pytest.mark.parametrize("count", [100, 2100])
def test_a_column_may_come_late(count):
    rows = ROWS[: count + 300].assign(z=np.r_[np.zeros(count), np.sin(np.arange(300))])
    model = new().update(rows[:count])
    model.engine.extend([f"{TERMS} + z"])
    assert (
        gap(model.update(rows[count:]).summary(), new(f"{TERMS} + z").update(rows).summary()) < 0.1
    )


def test_choices_that_cannot_work_are_named():
    with pytest.raises(ob.OptionError, match="needs time="):
        new("y ~ drift(half_life='2h')")
    with pytest.raises(ob.OptionError, match="gaussian"):
        new(approximation="polya-gamma")
    with pytest.raises(ob.FormulaError, match="no slopes"):
        new("y ~ drift(version=1) + (1 + x | g)")
    with pytest.raises(ob.DataError, match="dates are needed"):
        new("y ~ drift(half_life='2h')", time="t").update(ROWS[:5])


@pytest.mark.parametrize("half_life", ["100ms", datetime.timedelta(milliseconds=100)])
def test_promise_5_a_duration_is_saved_exactly(half_life):
    model = new("y ~ x", time="t", half_life=half_life)
    assert ob.from_bytes(model.to_bytes()).engine.spec.half_life == model.engine.spec.half_life
    assert model.engine.spec.half_life * 86_400 == pytest.approx(0.1, rel=1e-12)


def test_the_plot_shows_each_drift():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = new("y ~ drift() + drift(by=g)", time="t").update(panel(10, 50)).plot()
    assert [len(axis.lines) for axis in figure.axes[:2]] == [1, 8]
    assert figure.axes[1].get_title() == "drift(by=g)\nfirst 8 of 10 groups"
    pyplot.close(figure)
