"""Ordinary shapes that are hard for dense algebra, each beside its peer.

python -m benchmarks.shapes [names of cases, or words that their titles must all have]

With `list`, it prints the names. A target under 1x is a posterior within so much of a peer's point
estimate.
"""

from benchmarks import harness  # isort: skip

import resource
import sys
import warnings
from functools import partial

from benchmarks import shape_cases as cases
from benchmarks import shape_peers as peers
from benchmarks.harness import Result, least_seconds, run_r, timed
from benchmarks.shape_data import Shape, simulate

CROSSED = Shape("counts", 100_000, groups=(1500, 5000))
QUANTILE_LEVELS = Shape("quantiles", 20_000, levels=(200,))
QUANTILE_GROUPS = Shape("quantiles", 40_000, groups=(2000,))
QUANTILE_COLUMNS = Shape("quantiles", 20_000, columns=500)
FITS = {
    "factor": (Shape("counts", 100_000, levels=(1000,)), peers.glum, 3),
    "two-factors": (Shape("counts", 100_000, levels=(800, 800)), peers.fenegbin, 3),
    "crossed-gpboost": (CROSSED, peers.gpboost, 30),
    "crossed-fenegbin": (CROSSED, peers.fenegbin, 4),
    "100-columns": (Shape("counts", 100_000, columns=100), peers.glum, 2),
    "500-columns": (Shape("counts", 50_000, columns=500), peers.glum, 2),
    "two-smooths": (Shape("counts", 500_000, levels=(6,), smooths=2, batch=10_000), peers.bam, 100),
    "quantile-factor": (QUANTILE_LEVELS, peers.rq, 1 / 3),
    "quantile-factors": (Shape("quantiles", 8000, levels=(120, 200)), peers.rq, 1 / 3),
    "quantile-groups": (QUANTILE_GROUPS, peers.rq_sparse, 1 / 3),
    "quantile-columns": (QUANTILE_COLUMNS, peers.rq, 5),
    **{
        f"student-t-{m}": (Shape("student-t", 10_000, 2, equations=m), peers.linearmodels, 1 / 4)
        for m in (2, 8)
    },
}
MIXTURES = {f"mixture-{m}": Shape("dp-mixture", 10_000, 2, equations=m) for m in (2, 8)}
FORECASTS = {
    "predict-columns": Shape("counts", 1_000_000, columns=5),
    "predict-groups": Shape("counts", 1_000_000, groups=(500,)),
    "predict-smooths": Shape("counts", 1_000_000, levels=(6,), smooths=2),
}
LARGEST = {
    "largest-factor": Shape("counts", 1_000_000, levels=(100_000,)),
    "most-rows": Shape("counts", 10_000_000, groups=(50_000, 20_000)),
    "most-effects": Shape("counts", 3_000_000, groups=(800_000, 200_000)),
    "quantile-long-factor": Shape("quantiles", 600_000, levels=(1000,)),
    "quantile-large-factors": Shape("quantiles", 100_000, levels=(800, 800)),
    "quantile-crossed": Shape("quantiles", 100_000, groups=(1500, 5000)),
    "quantile-mixed": Shape("quantiles", 100_000, levels=(500,), groups=(300, 5000)),
}
CONQUER_EACH = """
parts <- split(data, rep(1:1000, each=200))
result <- cpu(for (part in parts) conquer(as.matrix(part[1:3]), part$y0, 0.9, ci="asymptotic"))
"""


def fit(shape, peer, target):
    own = cases.fitting(shape)
    return Result("", own, peers.seconds(peer, shape, simulate(shape)), target, peer.__name__)


def against_release(target, case, *arguments):
    return Result("", case(*arguments), peers.released(case, *arguments), target, "released")


def with_no_peer(case, *arguments):
    return Result("", case(*arguments))


def alone(shape):
    """Run it by itself, since the memory is the process's peak."""
    peers.ours(shape, simulate(shape._replace(rows=10_000)))
    rows = simulate(shape)
    seconds = timed(lambda: peers.ours(shape, rows))[0]
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB", file=sys.stderr)
    return Result("", seconds)


def quantile_forecasts(shape):
    own = cases.forecasting(shape, shape.rows)
    return Result("", own, peers.seconds(peers.rq_forecasts, shape, simulate(shape)), 1, "rq")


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


def one_row(n_before):
    """A forecast and an update for each of 20,000 rows, after a batch of `n_before`."""
    shape = Shape("counts", n_before + 20_000, levels=(300,))
    rows = simulate(shape)
    records = rows[n_before:].to_dict("records")

    def ours():
        model = peers.our_model(shape).update(rows[:n_before])

        def run():
            for row in records:
                model.predict(row)
                model.update(row)

        return timed(run)[0]

    def theirs():
        peer = river_poisson()
        for row in records:
            features = {"x0": row["x0"], row["f0"]: 1.0}
            peer.predict_one(features)
            peer.learn_one(features, row["y0"])

    turns = [(ours(), timed(theirs)[0]) for _ in range(7)]
    own, other = (1e6 * min(each) / len(records) for each in zip(*turns, strict=True))
    return Result("", own, other, 1 / 2 if n_before else None, "river", "µs")


def small_batches(size):
    shape = Shape("counts", 2000 * size, columns=5, batch=size)
    rows = simulate(shape)
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    pairs = [(batch[shape.slopes()], batch["y0"]) for batch in batches]

    def ours():
        model = peers.our_model(shape)
        for batch in batches:
            model.update(batch)
        model.predict(batches[0])  # so that no refit is left for later

    def theirs():
        peer = river_poisson()
        for pair in pairs:
            peer.learn_many(*pair)

    ours()  # compiles
    return Result("", least_seconds(ours), least_seconds(theirs), 1, "river")


def every_case():
    """Each one's name, its title, and the call that measures it."""
    for name, (shape, peer, target) in FITS.items():
        yield name, str(shape), partial(fit, shape, peer, target)
    for name, shape in {"factor": QUANTILE_LEVELS, "groups": QUANTILE_GROUPS}.items():
        yield f"quantile-{name}-predict", f"predict: {shape}", partial(quantile_forecasts, shape)
    yield "small-quantile-models", "1,000 quantile models of 200 rows", small_models
    for name, shape in MIXTURES.items():
        yield name, str(shape), partial(against_release, 5, cases.fitting, shape)
    yield "one-row", "one count row, with a 300-level factor", partial(one_row, 10_000)
    yield "first-rows", "the same from an empty model, over 20,000 rows", partial(one_row, 0)
    for n in 10, 100:
        yield f"batches-of-{n}", f"2,000 count batches of {n} rows", partial(small_batches, n)
    for name, shape in FORECASTS.items():
        call = partial(against_release, 3, cases.forecasting, shape, 10_000)
        yield name, f"predict: {shape}", call
    for n in 200, 2000:
        call = partial(against_release, 10, cases.sur_intervals, n)
        yield f"sur-intervals-{n}", f"SUR intervals, 1e5 rows, fitted to {n:,}", call
    for n in 400, 4000, 16_000:
        call = partial(with_no_peer, cases.new_levels, n)
        yield f"new-levels-{n}", f"{n:,} count batches, each of a new level", call
    call = partial(with_no_peer, cases.curves_by_level, 500)
    yield "curves-by-level", "counts, rows 100,000, s(x, by=g) with 500 levels", call
    for name, shape in LARGEST.items():
        yield name, f"{shape}, alone", partial(alone, shape)


def main(words):
    warnings.simplefilter("ignore")
    chosen = [each for each in every_case() if each[0] in words]
    chosen = chosen or [each for each in every_case() if all(word in each[1] for word in words)]
    if not chosen:
        sys.exit("\n".join(f"{name:25} {title}" for name, title, _ in every_case()))
    harness.report("Shapes", (call()._replace(case=title) for _, title, call in chosen))


if __name__ == "__main__":
    main(sys.argv[1:])
