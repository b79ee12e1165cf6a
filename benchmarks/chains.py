"""What the chain driver costs: diagnostics, files, checkpoints and pauses."""

from benchmarks import harness  # isort: skip

import io
import signal
import tempfile
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import onlinebayes as ob
from benchmarks.harness import Result, timed
from onlinebayes.checkpoint import atomic
from onlinebayes.checkpoint.format import dumps, loads
from onlinebayes.posterior.diagnostics import diagnose

FEATURES = [f"x{j}" for j in range(10)]
QUANTILE = "y ~ " + " + ".join(FEATURES)
SYSTEM = ["y ~ " + " + ".join(FEATURES[:5]), "w ~ " + " + ".join(FEATURES[5:])]
DEFAULT_INTERVAL = 30


def table(n):
    rng = np.random.default_rng(n)
    x, noise = rng.normal(size=(n, 10)), rng.standard_t(5, (2, n))
    rows = pd.DataFrame(x, columns=FEATURES)
    return rows.assign(y=x[:, :5].sum(1) + noise[0], w=x[:, 5:].sum(1) + noise.mean(0))


def diagnostics():
    from arviz_stats.base import array_stats

    for shape in ((4, 500, 10), (4, 20_000, 10), (4, 1000, 300)):
        draws = np.random.default_rng(0).normal(size=shape)
        ours = timed(lambda d=draws: diagnose(d), 5)[0]
        theirs = timed(lambda d=draws: (array_stats.ess(d, 0, 1), array_stats.rhat(d, 0, 1)), 3)[0]
        case = "R-hat and ESS: {} chains, {:,} draws, {} parameters".format(*shape)
        yield Result(case, 1e3 * ours, 1e3 * theirs, 2, "arviz-stats", "ms")


def files():
    """NumPy's own functions check a CRC, where ours check a SHA-256."""

    def numpy_round_trip(arrays):
        np.savez(stream := io.BytesIO(), *arrays)
        return dict(np.load(io.BytesIO(stream.getvalue())))

    for label, size, repeats in (("10 kB", 32, 101), ("500 MB", 1_562_500, 1)):
        arrays = [np.random.default_rng(seed).random(size) for seed in range(40)]
        ours = timed(lambda a=arrays: loads(dumps(a)), repeats)[0]
        theirs = timed(lambda a=arrays: numpy_round_trip(a), repeats)[0]
        case = f"To bytes and back: 40 arrays, {label}"
        yield Result(case, 1e3 * ours, 1e3 * theirs, None, "np.savez", "ms")


def large_runs():
    yield "quantiles, 1e4 rows", ob.QuantileRegression(QUANTILE).update(table(10**4)).sample()
    yield "quantiles, 1e6 rows", ob.QuantileRegression(QUANTILE).update(table(10**6)).sample()
    full = ob.QuantileRegression(QUANTILE).update(table(1000))
    yield "quantiles, draws at their bound", full.sample(330_000)
    yield "mixture SUR, 1e6 rows", ob.SUR(SYSTEM).update(table(10**6)).sample(max_seconds=0)


def checkpoints():
    """A timed save costs the run its CPU time. Only the last one waits for the disk."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.npz"
        for name, model in large_runs():
            seconds = timed(lambda m=model: atomic.write(path, m.to_bytes()), 3)[0]
            case = f"{name}, {path.stat().st_size / 1e6:,.0f} MB"
            yield Result(f"Timed saves: {case}", 100 * seconds / DEFAULT_INTERVAL, unit="%")
            started = time.perf_counter()
            model.save(path)
            yield Result(f"Last save, by the clock: {case}", time.perf_counter() - started)
            yield Result(f"Wait after Ctrl-C: {name}", interruption_delay(model))


def interruption_delay(model):
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    started = time.perf_counter()
    try:
        timer.start()
        model.sample(10**9)
    except KeyboardInterrupt:
        return time.perf_counter() - started - timer.interval


def main():
    warnings.simplefilter("ignore", ob.FitWarning)
    parts = (diagnostics, files, checkpoints)
    harness.report("The chain driver", (result for part in parts for result in part()))


if __name__ == "__main__":
    main()
