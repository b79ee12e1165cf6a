"""Bounded quantile fits against the batch fit: python -m benchmarks.quantiles_bounded [rows]

`python -m benchmarks.quantiles_bounded 1e8 cluster` fits on two Dask workers and kills one.
"""

from benchmarks import harness  # noqa: F401  # isort: skip

import sys
import threading
import time

import numpy as np
import pandas as pd
from scipy import stats

import onlinebayes as ob

FORMULA, TAU, HELD, BATCH, DRAWS = "y ~ a + b + c + d + e", 0.9, 32_000, 50_000, 2000
PARTITION = 1_000_000
Z = stats.norm.ppf(TAU)
TRUTH = np.array([Z, 1, 1, 0.5 * Z, 0, 0])


def table(seed, rows=PARTITION):
    rng = np.random.default_rng(seed)
    found = pd.DataFrame(rng.standard_normal((rows, 5)), columns=list("abcde"))
    found["c"] = rng.random(rows)
    return found.assign(y=found.a + found.b + (1 + 0.5 * found.c) * rng.standard_normal(rows))


def model(**options):
    return ob.QuantileRegression(FORMULA, quantiles=TAU, seed=0, **options)


def streamed(rows):
    fit = model(max_rows=HELD)
    for start in range(0, len(rows), BATCH):
        fit.update(rows[start : start + BATCH])
    return fit


def merged(rows):
    return ob.merge([streamed(rows[start::8]) for start in range(8)])


def on_dask(rows):
    import dask.dataframe as dd

    from onlinebayes.adapters.dask import update

    parts = dd.from_pandas(rows.reset_index(drop=True), npartitions=10)
    return update(model(max_rows=HELD), parts, scheduler="synchronous")


def report(name, fit, rows, batch):
    start = time.process_time()
    found = fit(rows)
    spent = (time.process_time() - start) / len(rows)
    size = len(found.to_bytes())
    summary = found.sample(DRAWS).summary()
    gaps, ratios = (summary["mean"] - batch["mean"]) / batch["sd"], summary["sd"] / batch["sd"]
    cells = f"{np.sqrt((gaps**2).mean()):.3f} | {ratios.min():.2f} to {ratios.max():.2f}"
    print(f"| {name} | {cells} | {1e6 * spent:.2f} | {size / 1e6:.1f} |", flush=True)


def against_batch(n):
    rows = table(0, n)
    batch = model().update(rows).sample(DRAWS).summary()
    print("| Fit | Rms gap, in sds | Sds over the batch's | µs a row | MB |\n|---|---|---|---|---|")
    report("Streamed in random order", streamed, rows, batch)
    report("Streamed in order of a covariate", streamed, rows.sort_values("a"), batch)
    report("Eight shards, merged", merged, rows, batch)
    report("Dask, in order of the response", on_dask, rows.sort_values("y"), batch)
    rows.loc[n // 2 :, "y"] += 1
    batch = model().update(rows).sample(DRAWS).summary()
    report("Streamed, with a shift midway", streamed, rows, batch)


def on_a_cluster(n):
    import dask.dataframe as dd
    from distributed import Client

    from onlinebayes.adapters.dask import update

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        victim = client.cluster.workers[0].process.process
        killer = threading.Timer(10, victim.kill)
        killer.start()
        start = time.perf_counter()
        fit = update(model(max_rows=HELD), dd.from_map(table, range(n // PARTITION)))
        killer.cancel()
        print(f"{fit.n_rows:,} rows in {time.perf_counter() - start:.0f} s.", end=" ")
        print("A worker was killed." if not victim.is_alive() else "It ended before the kill.")
    summary = fit.summary()
    print("Errors, in sds:", ((summary["mean"] - TRUTH) / summary["sd"]).round(2).tolist())


if __name__ == "__main__":
    run = on_a_cluster if "cluster" in sys.argv else against_batch
    run(int(float(sys.argv[1])) if sys.argv[1:] else 10**7)
