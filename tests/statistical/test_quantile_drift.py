"""Quantiles that move."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import onlinebayes as ob
from tests.reference import quantile_studies as studies

ROWS = 4000


def stream(kind, seed=0):
    """With each row's true 0.9 quantile."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 3, ROWS)
    wander = signal.lfilter([0.06], [1, -0.997], rng.standard_normal(ROWS))
    level = 3 * wander * (kind == "level")
    scale = np.exp(wander * (kind in ("scale", "spread")))
    centre = 0 if kind == "spread" else 4 * x
    y, truth = (level + scale * (centre + e) for e in (rng.normal(size=ROWS), stats.norm.ppf(0.9)))
    return pd.DataFrame({"x": x, "y": y, "truth": truth})


def loss(formula, table, **options):
    model = ob.QuantileRegression(formula, quantiles=0.9, seed=0, **options).update(table[:5])
    model.predict(table[:1])
    model.update(table[5:1500])
    errors = []
    for row in table[1500:].to_dict("records"):
        errors.append(row["y"] - model.predict(row)[0])
        model.update(row)
    return studies.pinball(np.array(errors), 0.9)


@pytest.mark.parametrize("kind", ["level", "scale", "spread"])
def test_a_drift_closes_most_of_the_gap_to_the_truth(kind):
    table = stream(kind)
    best = studies.pinball((table.y - table.truth)[1500:].to_numpy(), 0.9)
    assert loss("y ~ x + drift()", table) - best < 0.5 * (loss("y ~ x", table) - best)


def test_a_drift_costs_little_where_nothing_moves():
    table = stream("none")
    assert loss("y ~ x + drift()", table) < 1.01 * loss("y ~ x", table)


@pytest.mark.parametrize("time", [None, "planned"])
def test_flight_delays(data, time):
    flights = data("flight_delays.csv.gz").astype({"planned": "M8[s]", "known": "M8[s]"})
    assert studies.delayed_pinball(flights, f"{studies.FLIGHT_TERMS} + drift()", time=time) < 10.9


def test_promise_5_files_and_cuts_change_no_forecast():
    table = stream("scale")
    model = ob.QuantileRegression("y ~ x + drift()", quantiles=[0.5, 0.9], seed=0)
    before = model.update(table[:3000]).predict(table[:3])
    level, scale = model.drift().to_numpy().T
    steady = model.linear_predictor(table[:3])["mean"].to_numpy().reshape(2, 3).T
    np.testing.assert_allclose(before, level + scale * steady, rtol=1e-6)
    np.testing.assert_allclose(
        ob.from_bytes(model.posterior().to_bytes()).predict(table[:3]), before
    )
    twin = ob.from_bytes(model.to_bytes()).update(table[3000:3100])
    for row in table[3000:3100].to_dict("records"):
        model.update(row).predict(row)
    for each in twin, ob.from_bytes(model.to_bytes()):
        np.testing.assert_array_equal(each.predict(table[:3]), model.predict(table[:3]))
    assert not np.allclose(model.predict(table[:3]), before)


def timed(table, **options):
    model = ob.QuantileRegression("y ~ x + drift()", quantiles=0.9, time="t", seed=0, **options)
    return model.update(table)


def hourly(kind="level"):
    return stream(kind).assign(t=pd.date_range("2024-01-01", periods=ROWS, freq="h"))


def test_evenly_spaced_times_are_as_good_as_rows_in_any_order_and_unit():
    table = hourly()
    following = {"x": 2.0, "t": table.t.iloc[-1] + pd.Timedelta("1h")}
    by_rows = ob.QuantileRegression("y ~ x + drift()", quantiles=0.9, seed=0).update(table)
    expected = by_rows.predict(following)
    shuffled = timed(table.sample(frac=1, random_state=0))
    assert shuffled.predict(following) == pytest.approx(expected, abs=0.03)
    in_seconds = timed(table.assign(t=3600.0 * np.arange(ROWS)))
    assert in_seconds.predict({"x": 2.0, "t": 3600.0 * ROWS}) == pytest.approx(expected, abs=0.03)
    sds = [each.summary()["sd"].to_numpy() for each in (shuffled, by_rows)]
    np.testing.assert_allclose(*sds, rtol=0.1)


def test_a_forecast_reverts_with_its_horizon():
    table = hourly()
    table.loc[ROWS - 100 :, "y"] += 10
    model = timed(table)
    rows = pd.DataFrame({"x": 2.0, "t": table.t.iloc[-1] + pd.to_timedelta([0, 30, 9000], "D")})
    steady = model.linear_predictor(rows)["mean"].iloc[0]
    level, scale = model.drift().iloc[0]
    for each in model, ob.from_bytes(model.to_bytes()), ob.from_bytes(model.posterior().to_bytes()):
        now, later, far = each.predict(rows)
        assert now == pytest.approx(level + scale * steady) and now > later > far
        assert far == pytest.approx(steady) and now > steady + 3
    with pytest.raises(ob.DataError, match="'t'"):
        model.predict({"x": 2.0})


@pytest.mark.parametrize("options", [{}, {"max_rows": "auto"}, {"window": "150d"}])
def test_late_rows_and_a_lone_leap_leave_the_present_alone(options):
    table = hourly()
    model = timed(table, **options)
    before = model.predict(table[-1:])
    late = table[:3000].assign(y=table.y + 20, t=table.t - pd.Timedelta("2000D"))[:20]
    with warnings.catch_warnings(action="ignore", category=ob.FitWarning):
        model.update(table[-1:].assign(t=pd.Timestamp("2090-01-01")))
        model.update(late)
    assert len(model.set_aside) == 1
    assert model.predict(table[-1:]) == pytest.approx(before, abs=0.02)


def test_promise_5_rows_out_of_order_move_a_drift_alike_by_any_route():
    table = hourly("scale")
    model = timed(table[:3000])
    model.predict(table[:1])
    twin = ob.from_bytes(model.to_bytes())
    jumbled = table[3000:3100].sample(frac=1, random_state=0)
    for row in jumbled.to_dict("records"):
        model.update(row).predict(row)
        twin.update(row)
    expected = ob.from_bytes(twin.to_bytes()).predict(table[3100:3103])
    np.testing.assert_array_equal(model.predict(table[3100:3103]), expected)


def test_time_helps_where_rows_come_in_bursts():
    rng = np.random.default_rng(0)
    t = np.cumsum(np.where(np.arange(ROWS) % 40, 0.01, 50.0))
    x = rng.random(ROWS)
    table = pd.DataFrame({"t": t, "x": x, "y": x + rng.normal(0, 1, 100).repeat(40)})
    table["y"] += rng.standard_normal(ROWS)
    assert loss("y ~ x + drift()", table, time="t") < loss("y ~ x + drift()", table)


def test_an_automatic_bound_counts_rows_whatever_the_times():
    x = np.random.default_rng(0).random(40_000)
    model = timed({"x": x, "y": x[::-1], "t": np.linspace(0, 1, 40_000)}, max_rows="auto")
    assert ob.from_bytes(model.to_bytes()).engine.state.stream.rows.held == 32_000


def test_the_intercepts_interval_allows_for_the_drift():
    fits = [ob.QuantileRegression(f"y ~ x{more}", seed=0) for more in ("", " + drift()")]
    steady, drifting = (
        each.update(stream("level")).linear_predictor({"x": 2})["sd"].item() for each in fits
    )
    assert drifting > 4 * steady


def test_what_a_drift_cannot_do_is_refused():
    with pytest.raises(ob.FormulaError, match="one plain drift"):
        ob.QuantileRegression("y ~ x + drift(by=g)")
    with pytest.raises(ob.OptionError, match="window="):
        ob.QuantileRegression("y ~ x + drift()", max_rows=5000)
    model = ob.QuantileRegression("y ~ x + drift()", seed=0).update(stream("level")[:300])
    for call in model.loo, model.check, lambda: model.linear_predictor({"x": 1}, term="drift()"):
        with pytest.raises(ob.OptionError, match="drift"):
            call()
    with pytest.raises(ob.OptionError, match="keeps its rows"):
        ob.merge([model, model])
