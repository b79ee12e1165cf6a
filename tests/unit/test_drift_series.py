"""What a panel reports of its series: their sds, and their present levels."""

import numpy as np
import pytest

import onlinebayes as ob
from onlinebayes.engines.streaming.drift.past import Past
from tests.reference import drift_process
from tests.reference.drift_process import SERIES_SCALES, SERIES_TERMS, stationary_panel

SCALES = [0.05, 40.0, 0.3, 2.0]
TRUTH = np.array([*SCALES, 0.6, 8.0])


def panel(n_series, n_days):
    return stationary_panel(np.random.default_rng(0), n_series, n_days, SCALES)


def new(formula=SERIES_TERMS, time="t", **options):
    return ob.NegativeBinomialRegression(formula, time=time, seed=0, **options)


def intervals(model, names=SERIES_SCALES):
    return model.summary(level=0.99).loc[names, ["lower", "upper"]].to_numpy().T


@pytest.mark.parametrize("effects", ["1", "1 + x"])
def test_a_short_panel_cannot_tell_a_slow_part_from_an_intercept(effects):
    rows = panel(200, 10).assign(x=np.random.default_rng(1).normal(size=2000))
    lower, upper = intervals(new(f"y ~ ({effects} | item) + drift(by=item)").update(rows))
    assert (lower < TRUTH).all() and (upper > TRUTH).all()
    assert lower[SERIES_SCALES.index("sd(1|item)")] < 0.4


def test_series_that_miss_most_days_may_still_have_a_fast_part_of_two():
    rows = panel(200, 150)
    lower, upper = intervals(new().update(rows.sample(frac=0.2, random_state=0)))
    assert (lower < TRUTH).all() and (upper > TRUTH).all()


def test_a_sample_of_series_counts_rows_as_a_clock_does():
    rows = panel(50, 150)
    by_rows = new(time=None).update(rows)
    assert len(by_rows.engine.state.past.sample.rows) > 4000
    by_clock = new().update(rows.assign(t=rows.index))
    np.testing.assert_allclose(intervals(by_rows), intervals(by_clock), rtol=0.05)


def test_present_levels_need_no_fit_of_the_sample(monkeypatch):
    model = new().update(panel(50, 50))
    with monkeypatch.context() as patch:
        patch.delattr(Past, "sample_fit")
        levels = model.group_effects("drift(by=item)")
    assert levels.equals(model.posterior().group_effects("drift(by=item)"))


@pytest.mark.parametrize(
    "formula", [SERIES_TERMS, "y ~ drift(by=item)", "y ~ drift(by=item, half_life=inf)"]
)
def test_forgetting_leaves_a_new_series_forecast_as_the_others_are(formula):
    rows = drift_process.panel(30, 100).rename(columns={"g": "item"})
    forgetful, plain = (new(formula, half_life=each).update(rows) for each in (5, None))
    unseen = {"t": 100, "item": 999}
    assert forgetful.predict(unseen) == pytest.approx(plain.predict(unseen), rel=0.1)
    found, wanted = (each.summary().loc["Intercept"] for each in (forgetful, plain))
    assert found["mean"] == pytest.approx(wanted["mean"], rel=0.1)
    assert found["sd"] < 1.5 * wanted["sd"]  # a walk's present level says less than its first
