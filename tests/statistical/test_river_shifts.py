"""Lasting shifts raise an alarm, and one outage does not hide the next."""

import pickle

import numpy as np
import pytest

pytest.importorskip("river")

from benchmarks.streaming_shifts import later_outages, ordinary_days, shifts
from onlinebayes.adapters.river import (
    NegativeBinomialRegressor,
    ShiftDetector,
    TailProbabilityScorer,
)

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")


def run(monitor, factors, seed=0):
    """Learn hourly counts, each of whose means has a factor. Gives the rows that raised alarms."""
    rng, alarms = np.random.default_rng(seed), []
    for place, factor in enumerate(factors):
        mean = factor * np.exp(5 + np.sin(place * np.pi / 12))
        monitor.learn_one({"hour": place % 24}, rng.poisson(rng.gamma(20, mean / 20)))
        alarms += [place] * getattr(monitor, "drift_detected", False)
    return alarms


def regressor():
    return NegativeBinomialRegressor("s(hour, period=24)")


@pytest.mark.parametrize(("factor", "name", "within"), [(0.5, "fall", 8), (2, "rise", 16)])
def test_a_shift_raises_one_alarm_that_lasts_as_long(factor, name, within):
    detector = ShiftDetector(regressor())
    (alarm,) = run(detector, [1] * 1200 + [factor] * 48)
    assert 1200 < alarm < 1200 + within and detector.shift == name
    detector = pickle.loads(pickle.dumps(detector))
    assert not run(detector, [1] * 24, 1) and detector.shift is None


def test_a_spike_is_no_shift():
    assert not run(ShiftDetector(regressor()), [1] * 500 + [0, 0] + [1] * 99 + [9] + [1] * 99)


@pytest.mark.parametrize("day", [[0.1] * 24, [0.1] * 12 + [1] * 12], ids=["always", "by day"])
def test_a_change_that_outlasts_the_patience_is_learned(day):
    scorer = TailProbabilityScorer(regressor(), patience=50)
    run(scorer, [1] * 480 + day)
    assert scorer.regressor.model.n_rows < 492
    run(scorer, day * 10, 1)
    assert scorer.regressor.model.n_rows > 650


def test_halved_bike_rentals(data):
    bike = data("bike_hourly.csv")
    delays, days = shifts(bike)
    ordinary = ordinary_days(bike)
    assert np.quantile(delays, 0.8) <= 8 and delays.max() <= 24
    assert np.isin(days, ordinary).sum() <= len(ordinary) / 30


def test_a_week_with_no_rentals_does_not_dull_the_scorer(data):
    bike = data("bike_hourly.csv")
    assert later_outages(bike, 168) > 0.9 * later_outages(bike, 0) > 0.6
