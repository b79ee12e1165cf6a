"""Streams that run for long: level shifts, and ever-new groups.

python -m benchmarks.long_streams [shifts | groups]
"""

from benchmarks import harness  # noqa: F401  # isort: skip

import sys
import time
import warnings

import numpy as np

import onlinebayes as ob
from tests.reference.count_streams import streamed
from tests.reference.hostile_streams import agreement, hostile_stream


def shifts():
    print("| Streams | Rows | Coverage, mean / least | Gap, median / greatest | Width, median |")
    print("|---|---|---|---|---|")
    for count, n, calm in (18, 60_000, False), (6, 300_000, False), (6, 60_000, True):
        found = []
        for seed in range(100, 100 + count):
            formula, rows, _ = hostile_stream(seed, n, calm)
            batch = ob.NegativeBinomialRegression(formula).update(rows)
            found.append(agreement(streamed(formula, rows, 500), batch, rows))
        coverage, gap, width = np.transpose(found)
        print(
            f"| {count} {'calm' if calm else 'hostile'} | {n:,} "
            f"| {coverage.mean():.3f} / {coverage.min():.2f} "
            f"| {np.median(gap):.2f} / {gap.max():.2f} | {np.median(width):.2f} |",
            flush=True,
        )


def groups(n_rows=10_000_000, size=10_000):
    """Each group has 20 rows, and never comes again."""
    rng = np.random.default_rng(0)
    model = ob.NegativeBinomialRegression("y ~ x + (1 | g)", half_life=5000)
    print("| Rows so far | Groups so far | Groups kept | File, MB | µs a row |")
    print("|---|---|---|---|---|")
    spent = 0.0
    for start in range(0, n_rows, size):
        g, x = (start + np.arange(size)) // 20, rng.random(size)
        y = rng.poisson(np.exp(1 + x + rng.normal(0, 0.5, size // 20).repeat(20)))
        began = time.process_time()
        model.update({"y": y, "x": x, "g": g})
        spent += time.process_time() - began
        if not model.n_rows % (n_rows // 5):
            print(
                f"| {model.n_rows:,} | {g[-1] + 1:,} | {len(model.group_effects()):,} "
                f"| {len(model.to_bytes()) / 1e6:.2f} | {5e6 * spent / n_rows:.2f} |",
                flush=True,
            )
            spent = 0.0


if __name__ == "__main__":
    warnings.simplefilter("ignore", ob.FitWarning)
    for name in sys.argv[1:] or ("shifts", "groups"):
        {"shifts": shifts, "groups": groups}[name]()
