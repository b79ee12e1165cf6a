"""One row at a time through the river adapters: cost a row, pauses, snapshots and keyed models.

    python -m benchmarks.streaming [rows] [long] [keyed] [calls]

With no argument it runs them all, in about ten minutes.
"""

from benchmarks import harness  # isort: skip

import gc
import itertools
import os
import pickle
import sys
import time
import warnings

import numpy as np
import pandas as pd
from river import linear_model, optim

from benchmarks.harness import Result
from onlinebayes.adapters.river import (
    NegativeBinomialRegressor,
    QuantileRegressor,
    SURRegressor,
    TailProbabilityScorer,
)

CHUNK = 10_000
LINEAR = " + ".join(f"x{j}" for j in range(3, 9))
ADDITIVE = f"s(x0) + s(x1) + s(x2) + {LINEAR} + C(x9)"
MODELS = {
    "Counts": (NegativeBinomialRegressor, "count"),
    "Counts, three smooths and a factor": (lambda: NegativeBinomialRegressor(ADDITIVE), "count"),
    "Quantiles": (lambda: QuantileRegressor(seed=0), "real"),
    "Mixture SUR, m = 2": (lambda: SURRegressor(seed=0), "pair"),
}


def chunk(target, seed, count=CHUNK, width=10):
    """Rows of `x` and `y`. The last feature takes five values."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, width))
    X[:, -1] = rng.integers(-2, 3, count)
    eta = 1 + 0.1 * X.sum(axis=1) + 0.3 * np.sin(2 * X[:, 0])
    errors = rng.standard_t(5, (2, count)) + 3 * (rng.random(count) < 0.3)
    y = {
        "count": lambda: rng.negative_binomial(4, 4 / (4 + np.exp(eta))).tolist(),
        "real": lambda: (eta + errors[0]).tolist(),
        "skewed": lambda: np.exp(X[:, 0] + eta + rng.normal(size=count)).tolist(),
        "pair": lambda: [{"u": u, "v": v} for u, v in (eta + errors).T.tolist()],
    }[target]()
    names = [f"x{j}" for j in range(width)]
    return [
        (dict(zip(names, row, strict=True)), each) for row, each in zip(X.tolist(), y, strict=True)
    ]


def microseconds(model, rows):
    """For one `predict_one` and one `learn_one`."""
    start = time.process_time()
    for x, y in rows:
        model.predict_one(x)
        model.learn_one(x, y)
    return 1e6 * (time.process_time() - start) / len(rows)


def race(ours, theirs, target, n_rows):
    """Each side's cost a row in each chunk. They take turns, and so meet the same machine."""
    microseconds(ours.clone(), chunk(target, 0, 5000))  # compile
    costs = []
    for seed in range(n_rows // CHUNK):
        rows = chunk(target, seed)
        counts = rows if target == "count" else chunk("count", seed)
        costs.append((microseconds(ours, rows), microseconds(theirs, counts)))
    return np.array(costs)


def rows():
    bayesian = linear_model.BayesianLinearRegression()
    poisson = linear_model.LinearRegression(
        optim.SGD(1e-3), optim.losses.Poisson(), intercept_lr=1e-3
    )
    for (name, (build, target)), goal in zip(MODELS.items(), (2, 1, 1 / 2, 1 / 20), strict=True):
        costs = race(build(), bayesian.clone(), target, 100_000).mean(axis=0)
        yield Result(name, *costs, goal, "Bayesian linear", "µs")
        if name == "Counts":
            costs = race(build(), poisson, target, 100_000).mean(axis=0)
            yield Result(name, *costs, 1, "Poisson SGD", "µs")
    for name, model in {
        "Counts, half-life": NegativeBinomialRegressor(half_life=5000),
        "Counts, two drifts": NegativeBinomialRegressor(". + drift() + drift(half_life=10)"),
        "Quantiles, window of 5,000": QuantileRegressor(window=5000, seed=0),
    }.items():
        costs = race(model, bayesian.clone(), MODELS[name.partition(",")[0]][1], 100_000)
        yield Result(name, *costs.mean(axis=0), None, "Bayesian linear", "µs")
    costs = race(QuantileRegressor(quantile=0.9, seed=0), bayesian.clone(), "skewed", 100_000)
    yield Result("Quantiles, skewed", *costs.mean(axis=0), 2, "Bayesian linear", "µs")


def long():
    """Each call is timed, which adds about a microsecond to a row."""
    print("\n| Model | Rows | µs a row so far | Slowest call so far | Snapshot | Restore | Size |")
    print("|---|---|---|---|---|---|---|")
    for name, (build, target) in MODELS.items():
        microseconds(build(), chunk(target, 0, 5000))
        model, total, slowest = build(), 0.0, 0.0
        for seed in range(100):
            stamps, clock = [], time.thread_time
            for x, y in chunk(target, seed):
                stamps.append(clock())
                model.predict_one(x)
                model.learn_one(x, y)
            steps = np.diff([*stamps, clock()])
            total, slowest = total + steps.sum(), max(slowest, steps.max())
            if (n := CHUNK * (seed + 1)) in (10**4, 10**5, 10**6):
                saving, saved = harness.timed(lambda model=model: pickle.dumps(model), 5)
                loading, _ = harness.timed(lambda saved=saved: pickle.loads(saved), 5)
                times = " | ".join(f"{1e3 * each:,.1f} ms" for each in (slowest, saving, loading))
                size = f"{len(saved) / 1e3:,.0f} kB"
                print(f"| {name} | {n:,} | {1e6 * total / n:.1f} | {times} | {size} |", flush=True)


def resident_bytes():
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def keyed(n_models=10_000):
    microseconds(NegativeBinomialRegressor(), chunk("count", 0, 100, 5))
    gc.collect()
    before, models, costs = resident_bytes(), [], []
    for key in range(n_models):
        models.append(NegativeBinomialRegressor())
        costs.append(microseconds(models[-1], chunk("count", key, 100, 5)))
    gc.collect()
    each = (resident_bytes() - before) / n_models
    yield Result(f"Resident memory of each of {n_models:,}", each / 1e3, 50, 1, "the limit,", "kB")
    yield Result("Pickled", len(pickle.dumps(models[-1])) / 1e3, unit="kB")
    yield Result("A row, over a model's first 100", np.mean(costs), unit="µs")


def calls():
    rows = chunk("count", 0, 100_000)
    X, y = pd.DataFrame([x for x, _ in rows]), pd.Series([y for _, y in rows])
    ours, theirs = NegativeBinomialRegressor(), linear_model.BayesianLinearRegression()

    def cost(call, model, count):
        return 1e6 * harness.timed(lambda: call(model), 3)[0] / count

    def in_batches(model, size):
        model = model.clone()
        for start in range(0, len(X), size):
            model.learn_many(X[start : start + size], y[start : start + size])

    for model in (ours, theirs):
        model.learn_many(X, y)
    few, scorer = rows[:2000], TailProbabilityScorer(ours)
    for name, call, count in [
        ("`learn_many`, batches of 1,000", lambda model: in_batches(model, 1000), len(X)),
        ("`predict_many`", lambda model: model.predict_many(X), len(X)),
        ("`predict_dist_one`", lambda model: [model.predict_dist_one(x) for x, _ in few], len(few)),
    ]:
        yield Result(
            name, cost(call, ours, count), cost(call, theirs, count), None, "Bayesian linear", "µs"
        )
    for name, call in [
        ("An interval", lambda model: [model.predict_one(x, with_interval=True) for x, _ in few]),
        ("An anomaly score", lambda _: list(itertools.starmap(scorer.score_one, few))),
    ]:
        yield Result(name, cost(call, ours, len(few)), unit="µs")


def main(wanted):
    warnings.simplefilter("ignore")
    if "keyed" in wanted:
        harness.report("Keyed count models, 5 features and 100 rows", keyed())
    if "rows" in wanted:
        harness.report("One predict_one and one learn_one, over 100,000 rows", rows())
    if "calls" in wanted:
        harness.report("Other calls on the count adapter, for each row", calls())
    if "long" in wanted:
        long()


if __name__ == "__main__":
    main(sys.argv[1:] or ["keyed", "rows", "calls", "long"])
