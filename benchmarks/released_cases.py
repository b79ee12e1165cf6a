"""The worker of `released.py`: it reads a case's name, and prints that case's CPU seconds.

It uses public calls alone, so that it runs on any release. A case is set up once, and returns the
function to time. If that returns a number, the time is divided by it.
"""

import functools
import pickle
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd

import onlinebayes as ob

CASES = {}
SYSTEM = ["y ~ x0 + x1", "w ~ x2 + x3"]
TEN = " + ".join(f"x{j}" for j in range(10))
COUNTS = {
    "plain": TEN,
    "smooths": "s(x0) + s(x1) + kind",
    "groups": "x0 + x1 + (1 | site)",
    "slopes": "x0 + (1 + x0 | site)",
    "drift": "x0 + x1 + drift() + drift(by=kind, half_life=50)",
}
CHAINS = {
    "quantiles": lambda **more: ob.QuantileRegression(f"y ~ {TEN}", **more),
    "additive quantiles": lambda **more: ob.QuantileRegression("y ~ s(x0) + s(x1)", **more),
    "grouped quantiles": lambda **more: ob.QuantileRegression("y ~ x0 + (1 | site)", **more),
    "exact counts": lambda **more: ob.NegativeBinomialMCMC("count ~ s(x0) + x1", **more),
    "exact groups": lambda **more: ob.NegativeBinomialMCMC("count ~ x0 + (1 | site)", **more),
    "normal SUR": lambda **more: ob.SUR(SYSTEM, errors="normal", **more),
    "grouped SUR": lambda **more: ob.SUR(
        ["y ~ s(x0) + (1 | site)", SYSTEM[1]], errors="normal", **more
    ),
    "Student-t SUR": lambda **more: ob.SUR(SYSTEM, errors="student-t", **more),
    "mixture SUR": lambda **more: ob.SUR(SYSTEM, **more),
}


@functools.cache
def table(n):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((n, 10))).add_prefix("x")
    rows["kind"] = rng.choice(list("abcdef"), n)
    rows["site"] = rng.integers(max(n // 20, 200), size=n)
    eta = np.sin(6 * rows.x0) + rows.x1 + 0.5 * np.cos(rows.site)
    noise = rng.standard_t(5, (2, n))
    count = rng.poisson(rng.gamma(4, np.exp(eta) / 4))
    return rows.assign(count=count, y=eta + noise[0], w=rows.x2 + noise.sum(axis=0))


def counts(kind):
    return ob.NegativeBinomialRegression(f"count ~ {COUNTS[kind]}", seed=0)


def fit(kind, n, size):
    batches = [table(n)[start : start + size] for start in range(0, n, size)]
    return lambda: functools.reduce(type(counts(kind)).update, batches, counts(kind)).summary()


def loop(build, n):
    rows = table(n).to_dict("records")

    def run():
        model = build().update(rows[:100])
        for row in rows[100:]:
            model.predict(row)
            model.update(row)

    return run


def river(name, terms, n):
    from onlinebayes.adapters import river as adapters

    features = table(n).filter(like="x").to_dict("records")
    pairs = list(zip(features, table(n)["count"].tolist(), strict=True))

    def run():
        estimator = getattr(adapters, name)(terms, seed=0)
        for x, y in pairs:
            estimator.predict_one(x)
            estimator.learn_one(x, y)

    return run


def sample(kind, n):
    def run():
        models = [CHAINS[kind](seed=seed).update(table(n)) for seed in range(2)]
        return float(sum(each.sample(500).summary()["ess"].mean() for each in models)) / 1000

    return run


def converge(rows, columns, tau):
    formula = "y ~ " + " + ".join(f"x{j}" for j in range(columns))

    def run():
        models = [ob.QuantileRegression(formula, quantiles=tau, seed=seed) for seed in range(3)]
        return float(sum(each.update(table(rows)).summary()["ess"].min() for each in models)) / 1000

    return run


def read(build, n, call, repeats):
    model = build().update(table(2000))
    model.summary()
    rows = table(n)
    return lambda: [READS[call](model, rows) for _ in range(repeats)]


READS = {
    "summary": lambda model, rows: model.summary(),
    "predict": lambda model, rows: model.predict(rows),
    "interval": lambda model, rows: model.predictive(rows).interval(0.9),
    "rvs": lambda model, rows: model.predictive(rows).rvs(100),
    "linear_predictor": lambda model, rows: model.linear_predictor(rows),
    "snapshot": lambda model, rows: model.to_bytes(),
    "snapshot and load": lambda model, rows: pickle.loads(pickle.dumps(model)),
}


def first_call():
    """With its kernels cached. The child's time is the case's."""
    code = (
        "import onlinebayes as ob, time;"
        "rows = {'x': [1.0, 2.0, 4.0, 3.0], 'y': [1, 2, 4, 3]};"
        "ob.NegativeBinomialRegression('y ~ x').update(rows).summary();"
        "print(time.process_time())"
    )
    return lambda: subprocess.check_output([sys.executable, "-P", "-c", code])


for kind in COUNTS:
    large = 30_000 if kind == "drift" else 200_000
    build = functools.partial(counts, kind)
    CASES[f"counts, {kind}: 500 rows"] = fit, kind, 500, 500
    CASES[f"counts, {kind}: {large:,} rows"] = fit, kind, large, large
    CASES[f"counts, {kind}: by 1,000"] = fit, kind, large // 4, 1000
    CASES[f"counts, {kind}: row dicts"] = loop, build, 10_000
for kind in CHAINS:
    CASES[f"{kind}: 1,000 effective draws"] = sample, kind, 1000
for rows, columns in [(1000, 4), (10_000, 9), (100_000, 9)]:
    for tau in (0.5, 0.95):
        name = f"quantiles to convergence, {rows:,} rows, τ = {tau}: 1,000 effective draws"
        CASES[name] = converge, rows, columns, tau
for kind in ("quantiles", "normal SUR", "mixture SUR"):
    CASES[f"{kind}: row dicts"] = loop, functools.partial(CHAINS[kind], seed=0), 1500
CASES["river, counts"] = river, "NegativeBinomialRegressor", None, 20_000
CASES["river, a young model"] = river, "NegativeBinomialRegressor", None, 100
CASES["river, smooths"] = river, "NegativeBinomialRegressor", "s(x0) + s(x1)", 10_000
CASES["river, quantiles"] = river, "QuantileRegressor", None, 3000
for kind in ("smooths", "groups", "drift", "quantiles", "exact counts", "mixture SUR"):
    build = functools.partial(counts, kind)
    if kind in CHAINS:
        build = functools.partial(CHAINS[kind], seed=0)
    for call in READS:
        if kind != "quantiles" or call not in ("interval", "rvs"):
            CASES[f"reading {kind}: {call}"] = read, build, 1000, call, 5
    CASES[f"reading {kind}: predict 200,000 rows"] = read, build, 200_000, "predict", 1
CASES["first call"] = (first_call,)


@functools.lru_cache(1)
def prepared(name):
    setup, *arguments = CASES[name]
    run = setup(*arguments)
    run()  # compiles
    return run


def seconds(name):
    run = prepared(name)
    start = time.process_time()
    found = run()
    spent = time.process_time() - start
    if isinstance(found, bytes):
        return float(found)
    return spent / found if isinstance(found, float) else spent


warnings.simplefilter("ignore")
for line in sys.stdin:
    print(seconds(line.strip()) if line.strip() else ";".join(CASES), flush=True)
