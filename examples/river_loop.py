"""Counts in a river loop: forecasts with intervals, a pipeline, and alarms during an outage."""

import datetime

import numpy as np
from river import compose, evaluate, metrics, preprocessing

from onlinebayes.adapters.river import (
    NegativeBinomialRegressor,
    QuantileRegressor,
    TailProbabilityScorer,
)

START = datetime.datetime(2025, 1, 6)
TERMS = "s(when, period='1d', k=12) + weather + drift()"


def orders(hours=24 * 7 * 20):
    """Hourly orders with a daily cycle, fewer in the rain, and a level that wanders."""
    rng, level = np.random.default_rng(0), 4.0
    for hour in range(hours):
        level += rng.normal(0, 0.01)
        weather = "rain" if rng.random() < 0.2 else "dry"
        mean = np.exp(level + np.sin(hour * np.pi / 12) - 0.5 * (weather == "rain"))
        x = {"when": START + datetime.timedelta(hours=hour), "weather": weather}
        yield x, int(rng.negative_binomial(30, 30 / (30 + mean)))


def calendar(x):
    return {"hour": f"h{x['when'].hour}", "weather": x["weather"]}


one_hot = compose.FuncTransformer(calendar) | preprocessing.OneHotEncoder()
counts = NegativeBinomialRegressor(TERMS, time="when", confidence_level=0.9)
for name, model in {
    "Counts, smooth and drifting": counts,
    "Counts, on every feature": one_hot | NegativeBinomialRegressor(half_life=500),
    "Median, in a window": compose.FuncTransformer(calendar)
    | QuantileRegressor(window=700, seed=0),
}.items():
    print(f"{name:30}", evaluate.progressive_val_score(orders(), model, metrics.MAE()))

x = {"when": START + datetime.timedelta(weeks=20, hours=6), "weather": "rain"}
print("\nA rainy morning:", counts.predict_dist_one(x), counts.predict_one(x, with_interval=True))

scorer, outage, alarms = TailProbabilityScorer(counts.clone()), range(3000, 3012), []
for hour, (x, y) in enumerate(orders()):
    y = y // 5 if hour in outage else y
    if scorer.classify(scorer.score_one(x, y)):
        alarms.append(hour)
    scorer.learn_one(x, y)
caught = sum(hour in outage for hour in alarms)
print(f"Flagged {caught} of 12 outage hours, and {len(alarms) - caught} of {hour - 11:,} others.")
