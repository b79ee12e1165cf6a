"""Totals from joint paths, and forecasts from rolling origins."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.drift_process import stores

ROWS = stores(2, 10, 40).assign(
    day=lambda rows: pd.Timestamp("2025-03-01") + pd.to_timedelta(rows.t, "D")
)
KNOWN, AHEAD = ROWS[ROWS.t < 35], ROWS[ROWS.t >= 35]


def new(formula="y ~ x + drift() + drift(by=item)", time="day", **options):
    return ob.NegativeBinomialRegression(formula, time=time, seed=0, **options)


@pytest.fixture(scope="module")
def model():
    return new().update(KNOWN)


def test_totals_are_sums_of_joint_draws(model):
    ahead = AHEAD.sample(frac=1, random_state=0)
    draws = pd.DataFrame(model.predictive(ahead).rvs(500, 1).T, ahead.index)
    daily = draws.groupby([ahead.store, ahead.day]).sum()
    table = model.totals(ahead, ["store", "day"], quantiles=[0.9], draws=500, random_state=1)
    assert table.index.equals(daily.index)
    np.testing.assert_array_equal(table[0.9], np.sort(daily, axis=1)[:, 449])
    running = model.totals(ahead, "store", through="day", draws=500, random_state=1)
    np.testing.assert_allclose(running["sd"], daily.groupby("store").cumsum().std(axis=1))
    whole = model.posterior().totals(ahead)
    assert whole["mean"]["total"] == pytest.approx(running["mean"].iloc[[4, 9]].sum(), rel=0.03)


def test_a_days_total_is_covered():
    rows = stores(1, 100, 150)
    model, inside = new("y ~ x + (1 + x | item) + drift() + drift(by=item)", "t"), []
    model.update(rows[rows.t < 50])
    for _, day in rows[rows.t >= 50].groupby("t"):
        total = model.totals(day, draws=200).iloc[0]
        inside.append(total[0.05] <= day.y.sum() <= total[0.95])
        model.update(day)
    assert 0.82 < np.mean(inside) < 0.97


@pytest.mark.parametrize("kind", ["polars", "arrow", "columns", "rows"])
def test_any_batch_will_do(model, kind):
    def given(rows):
        if kind == "polars":
            return pytest.importorskip("polars").from_pandas(rows)
        if kind == "arrow":
            return pytest.importorskip("pyarrow").RecordBatch.from_pandas(
                rows, preserve_index=False
            )
        return rows.to_dict("list" if kind == "columns" else "records")

    totals = [
        model.totals(each, "store", draws=50, random_state=0) for each in (AHEAD, given(AHEAD))
    ]
    np.testing.assert_allclose(*totals)
    found = [ob.backtest(new("y ~ x"), each, horizon=3).crps for each in (ROWS, given(ROWS))]
    np.testing.assert_allclose(*found)


def test_bad_totals_are_named(model):
    with pytest.raises(ob.DataError, match="no column 'stor'"):
        model.totals(AHEAD, "stor")
    with pytest.raises(ob.OptionError, match="between 0 and 1"):
        model.totals(AHEAD, quantiles=[95])
    with pytest.raises(ob.OptionError, match="draws at most"):
        model.totals(AHEAD, "item", draws=10**8)
    with pytest.raises(ob.OptionError, match="models of counts"):
        ob.SUR(["eta ~ x", "y ~ x"], errors="normal").update(KNOWN).totals(AHEAD)


def test_a_backtest_is_the_loop_that_a_user_would_write(model, monkeypatch):
    learned, update = [], type(model).update
    monkeypatch.setattr(
        type(model), "update", lambda m, rows: learned.append(len(rows)) or update(m, rows)
    )
    found = ob.backtest(model, ROWS[::-1], horizon="5d", origins=2, quantiles=[0.8])
    assert learned == [600, 100]
    assert model.n_rows == len(KNOWN)
    assert found.origin.unique().tolist() == [
        pd.Timestamp("2025-03-31"),
        pd.Timestamp("2025-04-05"),
    ]
    assert sorted(found.lead.dt.days.unique()) == [0, 1, 2, 3, 4]
    last = found[found.t >= 35].sort_index()
    ordered = KNOWN.sort_values(["t", "item"], ascending=[True, False])
    twin = new().update(ordered[:600]).update(ordered[600:])
    np.testing.assert_allclose(last.forecast, twin.predict(AHEAD))
    scores = twin.score(AHEAD).drop("rmse")
    np.testing.assert_allclose(last[scores.index].mean(), scores)
    assert (last.lower <= last[0.8]).all()


def test_horizons_may_overlap_and_follow_the_calendar():
    rows = ROWS.assign(day=ROWS.day.dt.tz_localize("Europe/Paris"), lead=0)
    found = ob.backtest(new("y ~ x"), rows, horizon="7d", origins=["2025-03-27", "2025-03-25"])
    assert found.groupby("origin").size().tolist() == [140, 140]
    assert "lead_" in found


def test_a_backtest_of_quantiles_has_their_loss():
    model = ob.QuantileRegression("eta ~ x", quantiles=[0.1, 0.9], seed=0)
    found = ob.backtest(model, ROWS, time="t", horizon=10, origins=[30])
    errors = found.eta.to_numpy()[:, None] - found[[0.1, 0.9]].to_numpy()
    losses = np.maximum(errors * [0.1, 0.9], errors * [-0.9, -0.1])
    np.testing.assert_allclose(found.pinball, losses.mean(axis=1))


def test_incomplete_rows_are_left_out_if_the_model_drops_them():
    rows = ROWS.assign(x=ROWS.x.where(ROWS.item != 3))
    assert len(ob.backtest(new("y ~ x", missing="drop"), rows, horizon=2, origins=1)) == 38


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"origins": ["2020-01-01"]}, "no rows before it"),
        ({"origins": ["2030-01-01"]}, "no rows in its horizon"),
        ({"origins": [30]}, "the times are dates"),
        ({"origins": 9}, "too short"),
        ({"time": "t"}, "a number, as the times are"),
    ],
)
def test_bad_backtests_are_named(options, words):
    with pytest.raises(ob.OptionError, match=words):
        ob.backtest(new(), ROWS, horizon="5d", **options)


def test_the_example_orders_enough(capsys):
    runpy.run_path(
        str(Path(__file__).parents[2] / "examples/order_quantities.py"), run_name="__main__"
    )
    printed = capsys.readouterr().out
    static, drifting = map(float, re.findall(r"CRPS ([\d.]+)", printed))
    assert drifting < static
    assert 55 < int(re.search(r"demand in (\d+)%", printed)[1]) < 95
