"""Drifts for the whole, for groups and for series together, beside group terms."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.checkpoint.migrations.drift import with_old_drifts
from onlinebayes.engines.streaming.drift import past, sweep
from onlinebayes.engines.streaming.drift.fit import FINE
from onlinebayes.engines.streaming.drift.scoring import scores_of
from onlinebayes.posterior import tiers
from tests.contract.saved_models import FOLDER
from tests.reference.drift_process import drifting, stores

FORMULA = "y ~ x + (1 + x | item) + drift() + drift(by=store) + drift(by=item)"


def new(formula=FORMULA, **options):
    return ob.NegativeBinomialRegression(formula, time="t", seed=0, **options)


@pytest.mark.parametrize("n_items", [4, 30], ids=["linked", "tiers"])
def test_scores_are_the_slopes_of_the_plain_filters_evidence(n_items):
    rows = stores(2, n_items, 20)
    engine = new().update(rows.assign(t=np.where(rows.index % 50, rows.t, rows.t + 0.3))).engine
    present, fit = engine.state.view(engine.spec)
    window = present.window(engine.spec, len(present.rows)).under(fit.groups, fit.estimate.groups)
    logs, mean = fit.estimate.logs, fit.estimate.mean

    def evidence(at):
        found = window.filter(fit.scales.table(at, window.levels), at, mean).found
        return found[sweep.EVIDENCE]

    filtered = window.filter(fit.scales.table(logs, window.levels), logs, mean, scored=True)
    scores = scores_of(
        window, fit.scales, filtered, np.empty(0), mean, np.zeros((len(mean), 1))
    ).own
    counts = window.given[sweep.Y]
    scores[0] += 2 * sweep.saturated_scores(engine.spec.family, counts, np.exp(-2 * logs[0]))
    slopes = [(evidence(logs + h) - evidence(logs - h)) / 0.02 for h in 0.01 * np.eye(len(logs))]
    np.testing.assert_allclose(scores, slopes, atol=0.003, rtol=0.01)


@pytest.mark.parametrize("terms", ["drift(by=item)", "drift()"], ids=["blocks", "linked"])
def test_a_groups_prior_can_be_exchanged_after_its_rows(terms):
    """Huge counts are as good as normal, so that filtering and exchanging commute."""
    rows = stores(1, 8, 30, base=14.0, kappa=2000.0)
    engine = new(f"y ~ x + (1 + x | item) + {terms}", kappa=2000).update(rows).engine
    present = engine.state.past.with_rows(engine.spec, engine.state.buffer.held)
    fit = present.fit(engine.spec, None, FINE)
    logs, mean, wanted = fit.estimate.logs, fit.estimate.mean, fit.estimate.groups

    def filtered(parameters):
        window = present.window(engine.spec, len(rows)).under(fit.groups, parameters)
        found = window.filter(fit.scales.table(logs, window.levels), logs, mean)
        return found.given_theta(), window.summed(found, np.zeros(len(rows)))

    direct, sums = filtered(wanted)
    other, other_sums = filtered(wanted + np.array([-1.0, 0.7, 0.8]))
    exchanged, precision, linear = fit.groups.exchanged(wanted, other)
    np.testing.assert_allclose(exchanged.about(mean).lines, direct.about(mean).lines, atol=0.01)
    np.testing.assert_allclose(
        other_sums.precision + precision, sums.precision, rtol=0.01, atol=0.1
    )
    solved = np.linalg.solve(other_sums.precision + precision, other_sums.linear + linear)
    np.testing.assert_allclose(solved, np.linalg.solve(sums.precision, sums.linear), atol=0.005)


def test_tiers_forecast_as_the_exact_filter_does(monkeypatch):
    rows = stores(3, 10, 61)
    known, ahead = rows[rows.t < 60], rows[rows.t == 60]
    apart = new().update(known).linear_predictor(ahead)
    monkeypatch.setattr(tiers, "MOST_LINKED", 1000)
    exact = new().update(known).linear_predictor(ahead)
    assert np.sqrt(np.mean(((apart["mean"] - exact["mean"]) / exact["sd"]) ** 2)) < 0.2
    np.testing.assert_allclose(apart["sd"], exact["sd"], rtol=0.1)


def test_spreads_of_a_large_panel_are_learned_and_forecasts_cover():
    rows = stores(5, 80, 160)
    known, ahead = rows[rows.t < 150], rows[rows.t >= 150]
    model = new().update(known)
    means = model.summary()["mean"]
    truth = {"x": 0.3, "kappa": 8, "sd(1|item)": 0.6, "sd(x|item)": 0.2, "sd(drift(by=item))": 0.05}
    truth |= {"sd(drift()[fast])": 0.15, "sd(drift(by=store)[fast])": 0.1}
    np.testing.assert_allclose(means[list(truth)], list(truth.values()), rtol=0.2)
    table = model.linear_predictor(ahead, level=0.9)
    assert 0.85 < ahead.eta.between(table["lower"], table["upper"]).mean() < 0.97


def test_a_slope_that_is_idle_at_first_still_learns_its_spread(monkeypatch):
    monkeypatch.setattr(past, "_ROWS_A_LEVEL", 1)
    rows = stores(1, 100, 120, idle_until=60)
    table = new("y ~ x + (1 + x | item) + drift() + drift(by=item)").update(rows).summary()
    assert table["lower"]["sd(x|item)"] < 0.2 < table["upper"]["sd(x|item)"] < 0.27


def test_promise_1_and_5_hold_as_blocks_part():
    rows = stores(2, 40, 70)
    rows = rows[rows.item < 2 + 2 * rows.t]
    whole, cut = new().update(rows), new()
    for start, stop in [(0, 3), (3, 9), (9, 10), (10, 40), (40, 2100), (2100, len(rows))]:
        cut = ob.from_bytes(cut.update(rows[start:stop]).to_bytes())
    assert cut.summary().equals(whole.summary())
    shared = ob.from_bytes(whole.posterior().to_bytes())
    np.testing.assert_allclose(shared.predict(rows[-80:]), cut.predict(rows[-80:]), rtol=0.05)


def test_single_rows_of_new_groups_are_learned_as_blocks_part():
    rows = stores(2, 15, 40)
    model = new().update(rows[(rows.item < 4) & (rows.t < 39)])
    last = rows[rows.t == 39]
    for row in last.to_dict("records"):
        model.update(row)
    converged = model.posterior().predict(last)
    assert np.median(np.abs(np.log(model.predict(last) / converged))) < 0.1


def test_a_weekly_profile_for_each_series():
    rows = stores(1, 200, 140, weekly=0.3).assign(weekday=lambda table: table.t % 7)
    model = new("y ~ x + (1 + x | item) + (1 | item:weekday) + drift() + drift(by=item)")
    means = model.update(rows).summary()["mean"]
    assert means["sd(1|item:weekday)"] == pytest.approx(0.3, rel=0.1)


def test_promise_8_past_days_effects_do_not_pile_up():
    rng = np.random.default_rng(0)
    t = np.arange(4096).repeat(4)
    y = rng.poisson(np.exp(3 + rng.normal(0, 0.3, 4096)[t]))
    rows = pd.DataFrame({"y": y, "t": t, "item": list("abcd") * 4096})
    model = new("y ~ drift(by=item) + (1 | t)")
    sizes = [len(model.update(part).to_bytes()) for part in (rows[:8192], rows[8192:])]
    assert sizes[1] < 1.3 * sizes[0]
    assert model.summary()["mean"]["sd(1|t)"] == pytest.approx(0.3, rel=0.05)
    now, later = model.linear_predictor({"t": [4095, 4096]}, term="(1 | t)")["sd"]
    assert now < 0.15
    assert later == pytest.approx(0.3, rel=0.05)


def test_group_effects_are_present_levels():
    rows = stores(2, 30, 80)
    model = new().update(rows)
    last = rows[rows.t == 79].assign(x=0.0)
    parts = [
        model.linear_predictor(last, term=t)["mean"] for t in ("(1 + x | item)", "drift(by=item)")
    ]
    table = model.group_effects("item")
    np.testing.assert_allclose(table.loc["1", "mean"], parts[0])
    np.testing.assert_allclose(model.group_effects("drift(by=item)")["mean"], sum(parts))
    slopes = model.linear_predictor(last.assign(x=1.0), term="(1 + x | item)")["mean"] - parts[0]
    np.testing.assert_allclose(table.loc["x", "mean"], slopes)
    assert model.group_effects().equals(table)
    assert len(model.group_effects("store")) == 2
    with pytest.raises(ob.OptionError, match="store, item"):
        new("y ~ drift(by=store) + drift(by=item)").update(rows).group_effects()


@pytest.mark.parametrize("walk", [0.0, 0.05])
def test_the_mean_of_a_learned_drift_does_not_grow(walk):
    model = new("y ~ x + drift()").update(drifting(600, walk=walk, fast=0.2))
    ahead = {"x": [0.0] * 4, "t": [600, 700, 2000, 10**6]}
    for means in (model.predict(ahead), model.predictive(ahead).mean()):
        assert means.max() < 1.5 * max(means[0], np.exp(model.summary()["mean"]["Intercept"]))
    drawn = model.predictive(ahead).rvs(40_000).mean(axis=0)
    np.testing.assert_allclose(drawn, model.predictive(ahead).mean(), rtol=0.06)


def test_a_released_drift_is_a_walk_with_its_old_name():
    model = ob.load(FOLDER / "1" / "drift-frozen.npz")
    assert [name for name in model.summary().index if "drift" in name] == [
        "sd(drift())",
        "sd(drift(half_life=5))",
    ]
    assert len(model.linear_predictor({"x": 0.0}, term="drift()")) == 1
    marked = with_old_drifts("y ~ `drift(a)` + my.drift + drift() + drift(by=g)")
    assert marked == "y ~ `drift(a)` + my.drift + drift(version=1) + drift(version=1, by=g)"


def test_the_calls_after_a_fit_take_filtered_groups():
    rows = stores(2, 20, 20)
    model = new(f"{FORMULA} + (1 | t)").update(rows)
    tests = model.term_summary()["p_value"]
    assert tests["x"] < 1e-6
    assert tests["(1 + x|item)"] < 1e-6
    assert set(model.prior_summary().index) == set(model.summary().index)
    assert np.isfinite(model.loo(rows)["elpd_loo"])
    last = rows[-40:]
    draws, table = model.linear_predictor_draws(last), model.linear_predictor(last)
    np.testing.assert_allclose(draws.std(axis=0), table["sd"], rtol=0.1)
    unseen = model.linear_predictor(last, groups=False)
    assert (unseen["sd"] > 0.4).all()
