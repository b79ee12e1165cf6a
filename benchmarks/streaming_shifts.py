"""Lasting shifts injected into the hourly bike rentals, and whether one outage hides the next.

python -m benchmarks.streaming_shifts
"""

from benchmarks.harness import DATA, skip  # isort: skip

import copy
import warnings

import numpy as np
import pandas as pd

from benchmarks.streaming_anomalies import TERMS
from onlinebayes.adapters.river import (
    NegativeBinomialRegressor,
    ShiftDetector,
    TailProbabilityScorer,
)

STARTS = range(1000, 8500, 247)  # which fall at every hour of the day
HOURS = 48
WET_HOURS = 4  # of rain or snow, that make a day a storm
HOLIDAYS = [17, 52, 105, 150, 185, 248, 283, 315, *range(327, 332), *range(357, 366)]


def ordinary_days(bike):
    wet = bike.weather.str.contains("rain|snow").groupby(bike.day).sum()
    return wet.index[wet < WET_HOURS].difference(HOLIDAYS)


def delay(detector, rows, counts):
    """The hours until an alarm of a fall is on."""
    for hours, (x, y) in enumerate(zip(rows, counts.tolist(), strict=True), 1):
        detector.learn_one(x, y)
        if detector.shift == "fall":
            return hours
    return np.inf


def shifts(bike, starts=STARTS):
    """The delays for halved counts, and the days of the alarms in the counts as they are."""
    counts, rows = bike["count"].to_numpy(), bike.drop(columns="count").to_dict("records")
    halved = np.random.default_rng(0).binomial(counts, 0.5)
    detector, delays, days = ShiftDetector(NegativeBinomialRegressor(TERMS)), [], []
    for place, (x, y) in enumerate(zip(rows, counts.tolist(), strict=True)):
        if place in starts and not detector.shift:
            span = slice(place, place + HOURS)
            delays.append(delay(copy.deepcopy(detector), rows[span], halved[span]))
        detector.learn_one(x, y)
        days += [x["day"]] * detector.drift_detected
    return np.array(delays), np.array(days)


def later_outages(bike, first_hours, patience=200):
    """The share flagged of three days with a fifth left, after an outage with none."""
    counts, rows = bike["count"].to_numpy()[:4500], bike.drop(columns="count").to_dict("records")
    later = np.isin(np.arange(len(counts)), np.add.outer([3000, 3700, 4400], np.arange(24)))
    counts = np.random.default_rng(0).binomial(counts, np.where(later, 0.2, 1))
    counts[2500 : 2500 + first_hours] = 0
    scorer, flagged = TailProbabilityScorer(NegativeBinomialRegressor(TERMS), 0.01, patience), []
    for x, y in zip(rows, counts.tolist(), strict=False):
        flagged.append(scorer.classify(scorer.score_one(x, y)))
        scorer.learn_one(x, y)
    return np.array(flagged)[later].mean()


def main():
    if not DATA.exists():
        return skip("../shared/data")
    bike = pd.read_csv(DATA / "bike_hourly.csv")
    delays, days = shifts(bike)
    ordinary = ordinary_days(bike)
    print(f"{len(delays)} halvings: median {np.median(delays):.0f} hours, all {np.sort(delays)}")
    print(f"{len(days)} alarms, {np.isin(days, ordinary).sum()} in {len(ordinary)} ordinary days")
    for patience in 0, 200:
        shares = ", ".join(f"{later_outages(bike, n, patience):.0%}" for n in (0, 48, 168))
        print(f"patience={patience}: after outages of 0, 48 and 168 hours, {shares} flagged")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
