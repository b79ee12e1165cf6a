"""Dask on a local cluster, and merging: seconds on the clock, memory, and bytes moved.

    python -m benchmarks.shards [rows]

The table has 50 million rows by default, in Parquet files of a million: about 2 GB of temporary
files. Scaling needs two idle cores.
"""

from benchmarks import harness  # isort: skip

import resource
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import onlinebayes as ob
from benchmarks.harness import Result, timed
from onlinebayes.adapters import dask as adapter

ROWS_A_FILE = 1_000_000
COUNTS = "y ~ s(x1, range=(0, 1)) + s(x2, range=(0, 1)) + x3 + region"
MODELS = {
    "Counts": lambda: ob.NegativeBinomialRegression(COUNTS),
    "Normal SUR": lambda: ob.SUR(["u ~ x1 + x2 + region", "v ~ x2 + x3"], errors="normal"),
}


def table(n, part=0, parts=1):
    """One of so many parts of a table that is sorted by x3."""
    rng = np.random.default_rng([n, part])
    x1, x2, shock = rng.random((3, n))
    x3, region = (part + np.arange(n) / n) / parts, rng.integers(5, size=n)
    eta = np.cos(4 * np.pi * x1) + x2**2 + x3 + 0.1 * region
    columns = {"x1": x1, "x2": x2, "x3": x3, "y": rng.poisson(rng.gamma(3.8, np.exp(eta) / 3.8))}
    columns |= {"u": x1 + shock + rng.random(n), "v": x3 - shock}
    names = pd.array(["north", "east", "south", "west", "centre"], "str")
    return pd.DataFrame(columns | {"region": names.take(region)})


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def bytes_sent(dask_worker):
    return dask_worker.transfer_outgoing_bytes_total


def on_cluster(folder, workers):
    """Each model's seconds, megabytes sent by workers and passes; and a worker's peak memory."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        found = {}
        for name, make in MODELS.items():
            for _ in range(2):  # so that every worker has loaded its kernels
                adapter.update(make(), dd.from_pandas(table(40_000), npartitions=8))
            sent, start = sum(client.run(bytes_sent).values()), time.perf_counter()
            with mock.patch.object(adapter, "_graph", wraps=adapter._graph) as graphs:
                adapter.update(make(), dd.read_parquet(folder))
            seconds, passes = time.perf_counter() - start, graphs.call_count
            found[name] = seconds, (sum(client.run(bytes_sent).values()) - sent) / 1e6, passes
        return found, max(client.run(peak_megabytes).values())


def clusters(n_rows):
    with tempfile.TemporaryDirectory() as name:
        parts = max(n_rows // ROWS_A_FILE, 2)
        for part in range(parts):
            table(n_rows // parts, part, parts).to_parquet(Path(name, f"{part:04}.parquet"))
        stored = sum(path.stat().st_size for path in Path(name).iterdir()) / 1e6
        (one, peak_of_one), (two, peak_of_two) = (on_cluster(name, count) for count in (1, 2))
    for model in MODELS:
        case = f"{model}, {n_rows:,} rows, two workers; passes: {two[model][2]}"
        yield Result(case, two[model][0], one[model][0], 1.7, "one worker")
        yield Result(f"{model}: sent by workers", two[model][1], stored, None, "the files", "MB")
    yield Result("Peak memory of a worker", max(peak_of_one, peak_of_two), 1000, 1, "limit", "MB")
    yield Result(
        "Peak memory of the client and scheduler", peak_megabytes(), 1000, 1, "limit", "MB"
    )


def merging(count=8, size=125_000):
    parts = [table(size, part, count) for part in range(count)]
    whole = pd.concat(parts)
    for name, make in MODELS.items():
        models = [make().update(part) for part in parts]
        ours = timed(lambda models=models: ob.merge(models), 3)[0]
        theirs = timed(lambda make=make: make().update(whole), 3)[0]
        case = f"{name}: merge {count} shards of {size:,} rows"
        yield Result(case, 1e3 * ours, 1e3 * theirs, None, "one update", "ms")


if __name__ == "__main__":
    harness.report("Dask", clusters(int(float(sys.argv[1])) if sys.argv[1:] else 50_000_000))
    harness.report("Merge", merging())
