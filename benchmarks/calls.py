"""Every public call of every model, through every interface: CPU milliseconds, to find gaps.

Name models to time only those. The other benchmarks set each model beside its peers.
"""

from benchmarks import harness  # isort: skip

import sys
import tempfile
import warnings
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import onlinebayes as ob
from onlinebayes.adapters import dask as on_dask
from onlinebayes.adapters import river

SIZES = (100, 10_000, 1_000_000)
WIDTHS = (3, 30)
MOST_DICTS = 10_000
MODELS = {  # the constructor, its river adapter, and the most rows to run to convergence
    "counts": (
        lambda terms: ob.NegativeBinomialRegression(f"count ~ {terms}"),
        lambda terms: river.NegativeBinomialRegressor(terms),
        np.inf,
    ),
    "quantile": (
        lambda terms: ob.QuantileRegression(f"y ~ {terms}"),
        lambda terms: river.QuantileRegressor(terms),
        np.inf,
    ),
    "sur-normal": (lambda terms: ob.SUR([f"y ~ {terms}", "w ~ x0"], errors="normal"), None, np.inf),
    "sur-t": (lambda terms: ob.SUR([f"y ~ {terms}", "w ~ x0"], errors="student-t"), None, 10_000),
    "sur-mixture": (lambda terms: ob.SUR([f"y ~ {terms}", "w ~ x0"]), None, 10_000),
    "exact-counts": (lambda terms: ob.NegativeBinomialMCMC(f"count ~ {terms}"), None, 10_000),
}


def table(n, width):
    rng = np.random.default_rng([n, width])
    x, g, noise = rng.gamma(3, size=(n, width)), rng.integers(5, size=n), rng.standard_t(6, (2, n))
    eta = (x - 3) @ rng.normal(0, 0.3 / width**0.5, width) + 0.2 * g
    rows = pd.DataFrame(x).add_prefix("x").assign(g=np.array(list("pqrst"))[g])
    count = rng.poisson(rng.gamma(4, np.exp(1 + eta) / 4))
    return rows.assign(count=count, y=eta + noise[0], w=x[:, 0] + noise.sum(axis=0))


def forms(rows):
    yield "pandas", rows
    yield "Polars", pl.from_pandas(rows)
    yield "Arrow", pa.Table.from_pandas(rows)
    yield "columns", {name: rows[name].to_numpy() for name in rows}
    if len(rows) <= MOST_DICTS:
        yield "row dicts", rows.to_dict("records")


def calls(name, rows, width, folder):
    """Pairs of a label and a function, to be called in this order."""
    build, adapt, most = MODELS[name]
    terms = " + ".join(["g", *(f"x{j}" for j in range(width))])
    for form, batch in forms(rows):
        yield f"update, {form}", lambda batch=batch: build(terms).update(batch)
    singles = rows[:MOST_DICTS].to_dict("records")
    if len(rows) <= MOST_DICTS:
        yield "update, one dict at a time", lambda: list(map(build(terms).update, singles))
    if adapt:
        response = rows["count" if name == "counts" else "y"]
        features = rows.drop(columns=["count", "y", "w"])
        yield "river learn_many", lambda: adapt(terms).learn_many(features, response)
    if name in ("counts", "sur-normal"):
        parts = dd.from_pandas(rows, npartitions=4)
        yield "update, Dask", lambda: on_dask.update(build(terms), parts)
    model = build(terms).update(rows)
    if len(rows) <= most:
        yield from readings(name, model, rows, singles[0])
    yield "save", lambda: model.save(folder / "model.npz")
    yield "load", lambda: ob.load(folder / "model.npz")


def readings(name, model, rows, single):
    yield "first summary", model.summary
    yield "summary after 10 more rows", lambda: model.update(rows[:10]).summary()
    for form, batch in forms(rows):
        yield f"predict, {form}", lambda batch=batch: model.predict(batch)
    yield "predict, 1,000 single dicts", lambda: [model.predict(single) for _ in range(1000)]
    yield "linear_predictor", lambda: model.linear_predictor(rows)
    if name != "quantile":
        yield "predictive.interval", lambda: model.predictive(rows).interval(0.9)
        yield "predictive.rvs(10)", lambda: model.predictive(rows).rvs(10)
    yield "draws", model.draws
    yield "cov", model.cov
    yield "to_arviz", model.to_arviz


def main(*names):
    warnings.simplefilter("ignore")
    dask.config.set(scheduler="synchronous")
    with tempfile.TemporaryDirectory() as folder:
        for name in names or MODELS:
            for _, call in calls(name, table(5000, 2), 2, Path(folder)):
                call()  # compiles
            found = {}
            for width in WIDTHS:
                for n in SIZES:
                    for label, call in calls(name, table(n, width), width, Path(folder)):
                        milliseconds = f"{1e3 * harness.timed(call)[0]:,.1f}"
                        found.setdefault(label, {})[f"{n:,} x {width + 1}"] = milliseconds
            columns = list(found["save"])
            print(f"\n## {name}, in ms\n\n| Call | {' | '.join(columns)} |\n{'|---' * 7}|")
            for label, times in found.items():
                print(f"| {label} | {' | '.join(times.get(c, '') for c in columns)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
