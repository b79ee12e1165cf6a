"""Ordinary shapes that are hard for dense algebra, each beside its peer.

python -m benchmarks.shapes [words that a case's name must have]

A target under 1x is a posterior within so much of a peer's point estimate.
"""

from benchmarks import harness  # isort: skip

import functools
import resource
import sys
import warnings

import onlinebayes as ob
from benchmarks import shape_peers as peers
from benchmarks.harness import Result, run_r, timed
from benchmarks.shape_data import Shape, simulate

CROSSED = Shape("counts", 100_000, groups=(1500, 5000))
FITS = [
    (Shape("counts", 100_000, levels=(1000,)), peers.glum, 3),
    (Shape("counts", 100_000, levels=(800, 800)), peers.fenegbin, 3),
    (CROSSED, peers.gpboost, 30),
    (CROSSED, peers.fenegbin, 4),
    (Shape("counts", 100_000, columns=100), peers.glum, 2),
    (Shape("counts", 50_000, columns=500), peers.glum, 2),
    (Shape("counts", 500_000, levels=(6,), smooths=2, batch=10_000), peers.bam, 100),
    (Shape("quantiles", 20_000, levels=(200,)), peers.rq, 1 / 3),
    (Shape("quantiles", 40_000, groups=(2000,)), peers.rq, 1 / 3),
    (Shape("quantiles", 20_000, columns=500), peers.rq, 5),
    (Shape("student-t", 10_000, columns=2, equations=2), peers.linearmodels, 1 / 4),
    (Shape("student-t", 10_000, columns=2, equations=8), peers.linearmodels, 1 / 4),
    (Shape("dp-mixture", 10_000, columns=2, equations=2), peers.linearmodels, None),
    (Shape("dp-mixture", 10_000, columns=2, equations=8), peers.linearmodels, None),
]
LARGEST = [
    Shape("counts", 10_000_000, groups=(50_000, 20_000)),
    Shape("counts", 3_000_000, groups=(800_000, 200_000)),
]
CONQUER_EACH = """
parts <- split(data, rep(1:1000, each=200))
result <- cpu(for (part in parts) conquer(as.matrix(part[1:3]), part$y0, 0.9, ci="asymptotic"))
"""


def fit(shape, peer, target):
    rows = simulate(shape)
    peers.ours(shape, rows)  # compiles
    own = timed(lambda: peers.ours(shape, rows))[0]
    return Result("", own, peers.seconds(peer, shape, rows), target, peer.__name__)


def alone(shape):
    """With no peer. Run it by itself, since the memory is the process's peak."""
    peers.ours(shape, simulate(shape._replace(rows=10_000)))
    rows = simulate(shape)
    seconds = timed(lambda: peers.ours(shape, rows))[0]
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB", file=sys.stderr)
    return Result("", seconds)


def small_models():
    shape = Shape("quantiles", 200_000, columns=3)
    rows = simulate(shape)
    parts = [rows[start : start + 200] for start in range(0, len(rows), 200)]
    peers.ours(shape, parts[0])
    own = timed(lambda: [peers.ours(shape, part) for part in parts])[0]
    return Result("", own, run_r(CONQUER_EACH, rows, ["conquer"]), 1 / 5, "conquer")


def river_poisson():
    from river import linear_model, optim

    return linear_model.LinearRegression(optim.SGD(1e-3), optim.losses.Poisson(), intercept_lr=1e-3)


def one_row():
    shape = Shape("counts", 30_000, levels=(300,))
    rows = simulate(shape)
    model = ob.NegativeBinomialRegression(shape.formula(), seed=0).update(rows[:9_999])
    first, *records = rows[9_999:].to_dict("records")
    model.predict(first)  # compiles
    model.update(first)
    peer = river_poisson()

    def ours():
        for row in records:
            model.predict(row)
            model.update(row)

    def theirs():
        for row in records:
            features = {"x0": row["x0"], row["f0"]: 1.0}
            peer.predict_one(features)
            peer.learn_one(features, row["y0"])

    own, other = (1e6 * timed(each)[0] / len(records) for each in (ours, theirs))
    return Result("", own, other, 1 / 2, "river", "µs")


def small_batches(size):
    shape = Shape("counts", 2000 * size, columns=5, batch=size)
    rows = simulate(shape)
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    pairs = [(batch[shape.slopes()], batch["y0"]) for batch in batches]
    peers.ours(shape, rows[: 200 * size])
    model = ob.NegativeBinomialRegression(shape.formula(), seed=0)
    peer = river_poisson()
    own = timed(lambda: [model.update(batch) for batch in batches])[0]
    return Result("", own, timed(lambda: [peer.learn_many(*pair) for pair in pairs])[0], 1, "river")


def count_forecasts():
    shape = Shape("counts", 1_000_000, levels=(6,), smooths=2)
    rows = simulate(shape)
    model = ob.NegativeBinomialRegression(shape.formula(), seed=0).update(rows[:10_000])
    return Result("", timed(lambda: model.predict(rows), 3)[0])


def sur_intervals(fitted):
    shape = Shape("student-t", 100_000, columns=2, equations=2)
    rows = simulate(shape)
    model = ob.SUR([*map(shape.formula, range(2))], errors=shape.model, seed=0)
    model.update(rows[:fitted]).sample()
    return Result("", timed(lambda: model.predictive(rows).interval(0.9), 3)[0])


CASES = [
    *((str(each[0]), functools.partial(fit, *each)) for each in FITS),
    *((f"{each}, alone", functools.partial(alone, each)) for each in LARGEST),
    ("1,000 quantile models of 200 rows", small_models),
    ("one count row, with a 300-level factor", one_row),
    *((f"2,000 count batches of {n} rows", functools.partial(small_batches, n)) for n in (10, 100)),
    ("count predict, 1e6 rows", count_forecasts),
    *(
        (f"SUR intervals, 1e5 rows, fitted to {n:,}", functools.partial(sur_intervals, n))
        for n in (200, 2000)
    ),
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    chosen = [(name, case) for name, case in CASES if all(word in name for word in sys.argv[1:])]
    harness.report("Shapes", (case()._replace(case=name) for name, case in chosen))
