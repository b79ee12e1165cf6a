"""Drifts that many rows share at each time, so that the live rows span few times."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.engines.streaming.drift import past, runs, series_sample
from tests.reference.drift_process import counts, panel, reverting, stores

SHARED = "y ~ drift() + drift(by=store)"
PANEL = "y ~ x + (1 + x | item) + drift() + drift(by=store) + drift(by=item)"


def new(formula, **options):
    return ob.NegativeBinomialRegression(formula, time="t", seed=0, **options)


def shocked(n_stores, n_rows, n_times):
    """The rows, and the sds that the whole's and the stores' fast levels came to have."""
    rng = np.random.default_rng(0)
    whole = reverting(rng, (n_times, 1), 0.15, 1)
    own = reverting(rng, (n_times, n_stores), 0.1, 2)
    eta = (2 + whole + own).repeat(n_rows, axis=1).ravel()
    t, place = np.divmod(np.arange(len(eta)), n_stores * n_rows)
    rows = pd.DataFrame({"y": counts(rng, eta, 8.0), "t": t, "store": place // n_rows, "eta": eta})
    return rows, [whole.std(), own.std()]


@pytest.mark.parametrize(("n_stores", "n_rows"), [(5, 300), (16, 60), (45, 40), (150, 10)])
def test_shared_shocks_keep_their_sds_however_many_rows_a_time_has(n_stores, n_rows):
    rows, sds = shocked(n_stores, n_rows, 100)
    table = new(SHARED).update(rows).summary()
    found = table["mean"][["sd(drift()[fast])", "sd(drift(by=store)[fast])"]]
    np.testing.assert_allclose(found, sds, rtol=0.15)
    half_life = table.loc["half_life(drift()[fast])"]
    assert half_life["lower"] < 1 < half_life["upper"]


@pytest.mark.parametrize(("n_rows", "base", "kappa"), [(4, 3, 30.0), (1, 6, 200.0)])
def test_a_parent_of_two_groups_keeps_its_sd(n_rows, base, kappa):
    rng = np.random.default_rng(0)
    own = reverting(rng, (60, 40), 0.15, 2)
    below = reverting(rng, (60, 80), 0.15, 1.5)
    eta = (base + own.repeat(2, axis=1) + below).repeat(n_rows, axis=1).ravel()
    t, part = np.divmod(np.arange(len(eta)) // n_rows, 80)
    rows = pd.DataFrame({"y": counts(rng, eta, kappa), "t": t, "store": part // 2, "part": part})
    means = new("y ~ drift(by=store) + drift(by=part)").update(rows).summary()["mean"]
    found = means[["sd(drift(by=store)[fast])", "sd(drift(by=part)[fast])"]]
    np.testing.assert_allclose(found, [own.std(), below.std()], rtol=0.15)  # with an sd of 0.05
    assert means["half_life(drift(by=part))"] > 20  # the rows say nothing against the prior's 100


def moved_before(n_items, n_days):
    rng = np.random.default_rng(0)
    eta = 2.5 + 0.6 * rng.normal(size=n_items) + reverting(rng, (n_days, n_items), 0.27, 40)
    t, item = np.divmod(np.arange(eta.size), n_items)
    return pd.DataFrame({"y": counts(rng, eta.ravel(), 8.0), "t": t, "item": item})


def test_series_that_moved_before_their_first_rows_keep_their_slow_sd():
    means = new("y ~ drift(by=item)").update(moved_before(300, 200)).summary()["mean"]
    assert means["sd(drift(by=item))"] == pytest.approx(0.05, rel=0.1)
    assert means["half_life(drift(by=item))"] == pytest.approx(40, rel=0.5)


@pytest.mark.parametrize("stores_closed", [[0], [0, 1, 2]])
def test_closed_days_leave_the_forecasts_as_they_were(stores_closed):
    rows, _ = shocked(3, 30, 70)
    is_closed = rows.t.isin([20, 40, 41, 59]) & rows.store.isin(stores_closed)
    forecasts = []
    for known in (rows[~is_closed], rows.assign(y=rows.y * ~is_closed)):
        model = new(SHARED).update(known[known.t < 58])
        model.update(known[known.t == 58]).update(known[known.t == 59])
        forecasts.append(model.predict(rows[rows.t >= 60]))
    np.testing.assert_allclose(*forecasts, rtol=0.05)


def test_closures_that_a_term_foretells_or_that_last_are_learned():
    rows, _ = shocked(3, 30, 70)
    rows["sunday"] = rows.t % 7 == 0
    is_closed = rows.sunday | ((rows.store == 0) & (rows.t > 45))
    rows["y"] *= ~is_closed
    forecasts = new(f"{SHARED} + sunday").update(rows[rows.t < 63]).predict(rows)
    assert forecasts[(rows.t == 63) & (rows.store > 0)].max() < 0.5
    assert forecasts[(rows.t == 64) & (rows.store == 0)].max() < 1


def test_grand_totals_are_as_wide_as_the_shocks_make_them():
    rows = stores(5, 80, 151)
    model = new(PANEL).update(rows[rows.t < 150])
    total = model.totals(rows[rows.t == 150], draws=4000).iloc[0]
    means = rows.groupby("t").eta.mean()
    variance = means.var() * (1 - means.autocorr() ** 2) + 0.45 / 400
    assert total["sd"] / total["mean"] == pytest.approx(variance**0.5, rel=0.1)


def test_runs_filter_as_single_rows_do(monkeypatch):
    rows, _ = shocked(3, 12, 40)
    rows["x"] = np.random.default_rng(1).integers(2, size=len(rows))
    formula = f"{SHARED} + x + (0 + x | store)"
    in_runs = new(formula).update(rows).summary()
    monkeypatch.setattr(runs, "run_bounds", lambda encoder, shared, rows: np.arange(len(rows) + 1))
    pd.testing.assert_frame_equal(
        in_runs, new(formula).update(rows).summary(), rtol=0.01, atol=1e-4
    )


def test_cells_follow_new_columns_and_dead_groups_and_do_not_pile_up():
    rows, sds = shocked(4, 8, 900)
    rows["store"] += 4 * (rows.t // 300)
    rows["kind"] = np.where(rows.t < 400, "a", np.where(rows.index % 2, "a", "b"))
    model = new(f"{SHARED} + kind", half_life=30)
    for _, part in rows.groupby(rows.t // 100):
        model = ob.from_bytes(model.update(part).to_bytes())
    assert len(model.group_effects("store")) < 12
    assert len(model.engine.state.past.sums.cells.rows) <= 4 * 256
    assert model.summary()["mean"]["sd(drift()[fast])"] == pytest.approx(sds[0], rel=0.25)


def test_short_strides_learn_a_walk_and_keep_promise_1(monkeypatch):
    """The limits are scaled down, so that 1,000 series are filtered as 30,000 would be."""
    limits = {"_LEAST_LAG": 64, "_MOST_LAG": 6000, "_LEAST_SHORT_STRIDE": 2000, "_MANY_ROWS": 2000}
    for name, value in limits.items():
        monkeypatch.setattr(past, name, value)
    monkeypatch.setattr(series_sample, "_MOST_ROWS", 4000)
    rows = panel(1000, 200)
    rows = rows[(rows.g < 980) | (rows.t > 150)]
    formula = "y ~ drift() + drift(by=g)"
    whole = new(formula).update(rows)
    assert len(whole.engine.state.past.rows) == 64
    fit = whole.engine.approximation().fit  # of all series, which forecasts use
    laws = fit.scales.grids(fit.evidence)
    assert laws["sd(drift(by=g))"].moments()[0] == pytest.approx(0.05, rel=0.05)
    assert fit.estimate.hyper.dispersion.moments()[0] == pytest.approx(10, rel=0.03)
    assert laws["sd(drift(by=g)[fast])"].moments()[0] < 0.1
    cut = ob.from_bytes(new(formula).update(rows[:120_001]).to_bytes()).update(rows[120_001:])
    assert cut.summary().equals(whole.summary())


def test_intervals_of_a_wide_panels_sds_hold_though_its_first_days_froze(monkeypatch):
    monkeypatch.setattr(past, "_MOST_LAG", 1000)
    monkeypatch.setattr(series_sample, "_MOST_ROWS", 30_000)
    model = new("y ~ (1 | item) + drift(by=item)").update(moved_before(400, 150))
    assert 20_000 < len(model.engine.state.past.sample.rows) <= 30_000
    table = model.summary(level=0.99)
    truth = {"sd(drift(by=item))": 0.05, "half_life(drift(by=item))": 40, "sd(1|item)": 0.6}
    for name, value in {**truth, "kappa": 8}.items():
        assert table["lower"][name] < value < table["upper"][name]
    assert table["lower"]["sd(drift(by=item)[fast])"] < 0.01
