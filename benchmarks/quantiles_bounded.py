"""Bounded quantile fits against the batch fit: python -m benchmarks.quantiles_bounded [rows]

`python -m benchmarks.quantiles_bounded 1e8 cluster` fits on two Dask workers and kills one.
`python -m benchmarks.quantiles_bounded 6e5 rare` has a far tail, skewed errors and rare levels.
"""

from benchmarks import harness  # noqa: F401  # isort: skip

import asyncio
import functools
import logging
import resource
import sys
import threading
import time

import numpy as np
import pandas as pd
from scipy import stats

import onlinebayes as ob

FORMULA, TAU, HELD, BATCH, DRAWS = "y ~ a + b + c + d + e", 0.9, 32_000, 50_000, 2000
PARTITION = 1_000_000
FEWEST_PARTITIONS = 8
Z = stats.norm.ppf(TAU)
TRUTH = np.array([Z, 1, 1, 0.5 * Z, 0, 0])


def table(seed, rows):
    rng = np.random.default_rng(seed)
    a, b, d, e, errors = rng.standard_normal((5, rows))
    c = rng.random(rows)
    y = a + b + (1 + 0.5 * c) * errors
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": d, "e": e, "y": y}, copy=False)


def model(formula=FORMULA, quantiles=TAU, **options):
    return ob.QuantileRegression(formula, quantiles=quantiles, seed=0, **options)


def streamed(rows, **options):
    fit = model(max_rows=HELD, **options)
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


def with_rare_levels(n):
    options = {"formula": "y ~ x + z + h", "quantiles": [0.5, 0.9, 0.99]}
    shares = np.array([400, 200, 100, 50, 20, 10, 3, 1])
    fit = functools.partial(streamed, **options)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(0, 1, n)
        h = rng.choice(list("abcdefgh"), n, p=shares / shares.sum())
        z = rng.standard_t(4, n)
        y = (1 + x) * rng.lognormal(0, 0.7, n) + z + (h == "c")
        rows = pd.DataFrame({"x": x, "h": h, "z": z, "y": y})
        batch = model(**options).update(rows).sample(DRAWS).summary()
        report("Streamed in random order", fit, rows, batch)
        report("Streamed in order of a covariate", fit, rows.sort_values("x"), batch)


def partition(seed, rows, middle):
    """The middle one says which worker has it."""
    from distributed import Queue, get_worker

    if seed == middle:
        Queue("readers").put(get_worker().name)
    return table(seed, rows)


def kill_in_second_pass(client):
    from distributed import Queue

    readers = Queue("readers", client)
    readers.get()
    victim = client.cluster.workers[readers.get()].process.process
    asyncio.run_coroutine_threadsafe(killed(victim), client.cluster.loop.asyncio_loop).result()
    print(f"Killed a worker in the second pass; its exit code is {victim.exitcode}.", flush=True)


async def killed(process):
    await process.kill()
    await process.join()


def gaps_to_the_minimiser(mean, count, rows):
    """One Newton step on every row's exact score, with the true densities; and the true sds."""
    score, curvature, gram = np.zeros(6), np.zeros((6, 6)), np.zeros((6, 6))
    for seed in range(count):
        part = table(seed, rows)
        design = np.vstack([np.ones(rows), *(part[name] for name in "abcde")])
        score += design @ (TAU - (part.y.to_numpy() < mean @ design))
        curvature += design * (stats.norm.pdf(Z) / (1 + 0.5 * design[3])) @ design.T
        gram += design @ design.T
    inverse = np.linalg.inv(curvature)
    return inverse @ score, np.sqrt(TAU * (1 - TAU) * np.diag(inverse @ gram @ inverse))


def on_a_cluster(n):
    import dask.dataframe as dd
    from distributed import Client

    from onlinebayes.adapters.dask import update

    count = max(n // PARTITION, FEWEST_PARTITIONS)
    rows = n // count
    parts = dd.from_map(partition, range(count), rows=rows, middle=count // 2, meta=table(0, 0))
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with Client(n_workers=2, threads_per_worker=1, **local) as client:
        threading.Thread(target=kill_in_second_pass, args=[client], daemon=True).start()
        start = time.perf_counter()
        fit = update(model(max_rows=HELD), parts)
        seconds = time.perf_counter() - start
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{fit.n_rows:,} rows in {seconds:.0f} s, to {len(fit.to_bytes()) / 1e6:.1f} MB.")
    print(f"The workers: {workers.ru_utime + workers.ru_stime:.0f} CPU s,", end=" ")
    print(f"and {workers.ru_maxrss / 1e3:.0f} MB at most in one.")
    summary = fit.sample(DRAWS).summary()
    gaps, sds = gaps_to_the_minimiser(summary["mean"].to_numpy(), count, rows)
    print("Gaps to the minimiser, in sds:", (gaps / sds).round(3))
    print("Errors, in sds:", ((summary["mean"].to_numpy() - TRUTH) / sds).round(2))
    print("Sds over the true ones:", (summary["sd"].to_numpy() / sds).round(2))


if __name__ == "__main__":
    run = {"cluster": on_a_cluster, "rare": with_rare_levels}.get(sys.argv[-1], against_batch)
    run(int(float(sys.argv[1])) if sys.argv[1:] else 10**7)
