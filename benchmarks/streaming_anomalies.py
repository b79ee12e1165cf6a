"""Outages injected into the hourly bike rentals: the share flagged, and the false alarms.

python -m benchmarks.streaming_anomalies
"""

from benchmarks.harness import DATA, skip  # isort: skip

import warnings

import numpy as np
import pandas as pd

from onlinebayes.adapters.river import NegativeBinomialRegressor, TailProbabilityScorer

TERMS = (
    "s(hour, by=workingday) + s(temp) + s(humidity) + windspeed + weather"
    " + drift() + drift(half_life=6)"
)
OUTAGES = {  # the first rows, the length in hours, and the share of rentals that remains
    "None": ([], 0, 1.0),
    "Eleven of 12 hours, 5% left": (range(1000, 8500, 700), 12, 0.05),
    "Three of 24 hours, 10% left": ([2500, 4500, 7000], 24, 0.1),
    "Three of 24 hours, half left": ([2500, 4500, 7000], 24, 0.5),
    "One of a week, none left": ([5000], 168, 0.0),
}


def alarms(rows, counts, rate):
    """The scorer's, and those that the model's own tail probability would give."""
    scorer, found = TailProbabilityScorer(NegativeBinomialRegressor(TERMS), rate), []
    for x, y in zip(rows, counts.tolist(), strict=True):
        found.append(
            (scorer.classify(scorer.score_one(x, y)), scorer.tail_probability(x, y) <= rate)
        )
        scorer.learn_one(x, y)
    return np.array(found)


def main():
    if not DATA.exists():
        return skip("../shared/data")
    bike = pd.read_csv(DATA / "bike_hourly.csv")
    counts, rows = bike.pop("count").to_numpy(), bike.to_dict("records")
    print(
        "| Outages | Stated rate | Outage hours flagged | Other hours flagged | By the raw tail |"
    )
    print("|---|---|---|---|---|")
    for rate in (0.01, 0.05):
        for name, (starts, length, left) in OUTAGES.items():
            out = np.isin(np.arange(len(rows)), np.add.outer(starts, np.arange(length)))
            thinned = np.random.default_rng(0).binomial(counts, np.where(out, left, 1.0))
            found = alarms(rows, thinned, rate)
            caught = f"{found[out, 0].mean():.0%}" if out.any() else ""
            others = " | ".join(f"{share:.1%}" for share in found[~out].mean(axis=0))
            print(f"| {name} | {rate:.0%} | {caught} | {others} |", flush=True)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
