"""Our CPU seconds on cases of `shapes`. They use public calls alone, so they run on any release."""

from benchmarks.harness import least_seconds  # isort: skip

import onlinebayes as ob
from benchmarks import shape_peers as peers
from benchmarks.shape_data import Shape, simulate

_FEW_ROWS = 300  # enough for a chain to compile what it needs


def fitting(shape):
    rows = simulate(shape)
    peers.ours(shape, rows[:_FEW_ROWS] if shape.model == "dp-mixture" else rows)  # compiles
    return least_seconds(lambda: peers.ours(shape, rows))


def forecasting(shape, n_fitted):
    rows = simulate(shape)
    model = peers.our_model(shape).update(rows[:n_fitted])
    model.summary()
    model.predict(rows)
    return least_seconds(lambda: model.predict(rows))


def sur_intervals(n_fitted):
    shape = Shape("student-t", 100_000, columns=2, equations=2)
    rows = simulate(shape)
    model = peers.our_model(shape).update(rows[:n_fitted]).sample()
    model.predictive(rows[:_FEW_ROWS]).interval(0.9)
    return least_seconds(lambda: model.predictive(rows).interval(0.9))


def new_levels(count):
    """Each batch has the 20 rows of one new level."""
    shape = Shape("counts", 20 * count, levels=(count,))
    rows = simulate(shape).sort_values("f0").astype({"f0": str})
    batches = [batch for _, batch in rows.groupby("f0", sort=False)]

    def run():
        model = peers.our_model(shape)
        for batch in batches:
            model.update(batch)
        model.summary()

    run()
    return least_seconds(run)


def curves_by_level(count):
    rows = simulate(Shape("counts", 200 * count, levels=(count,), smooths=1))

    def run():
        ob.NegativeBinomialRegression("y0 ~ f0 + s(z0, by=f0)", seed=0).update(rows).summary()

    run()
    return least_seconds(run)
