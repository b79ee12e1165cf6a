"""Surfaces against mgcv: python -m benchmarks.surfaces [ROWS]"""

from benchmarks import harness  # noqa: I001  (first, as it sets the number of threads)

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd

import onlinebayes as ob
from benchmarks.harness import Result

TREES = "trees ~ s(elev) + s(grad) + s(x, y, k = 100)"
GAM = """
fit <- function() gam(as.formula(args$text), family = nb(), data = data, method = "REML")
invisible(fit())
result <- median(replicate(3, cpu(fit())))
"""
BAM = """
seconds <- cpu(fit <- bam(as.formula(args$text), family = nb(), data = data, discrete = TRUE))
result <- list(seconds = seconds, error = sqrt(mean((fit$linear.predictors - data$truth)^2)))
"""


def fitted(text: str, rows: pd.DataFrame) -> ob.NegativeBinomialRegression:
    model = ob.NegativeBinomialRegression(text).update(rows)
    model.summary()
    return model


def trees() -> Iterator[Result]:
    if not (harness.DATA / "bei.csv").exists():
        return
    rows = pd.read_csv(harness.DATA / "bei.csv")
    scores = []
    for _, held_out in rows.groupby((rows.index + 1) % 5):
        law = fitted(TREES, rows.drop(held_out.index)).predictive(held_out)
        scores.extend(law.logpmf(held_out.trees.to_numpy()))
    print(f"Held-out log score on bei.csv: {np.mean(scores):.3f}", file=sys.stderr)
    ours = harness.timed(lambda: fitted(TREES, rows), repeats=3)[0]
    theirs = harness.run_r(GAM, rows, ["mgcv"], text=TREES)
    yield Result("bei.csv, `s(x, y, k=100)`", ours, theirs, 5, "`gam`")


def simulated(n_rows: int) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((n_rows, 2)), columns=["x", "z"])
    rows["truth"] = 1 + np.sin(6 * rows.x) * np.cos(5 * rows.z) + rows.x * rows.z
    rows["y"] = rng.negative_binomial(4, 4 / (4 + np.exp(rows.truth)))
    for surface in ("te(x, z, k=8)", "s(x, z, k=100)"):
        text = f"y ~ {surface}"
        fitted(text, rows[:20_000])
        ours, model = harness.timed(lambda text=text: fitted(text, rows))
        error = np.sqrt(np.mean((np.log(model.predict(rows)) - rows.truth) ** 2))
        theirs = harness.run_r(BAM, rows, ["mgcv"], text=text) or {}
        case = f"{n_rows:,} rows, `{surface}`"
        yield Result(case, ours, theirs.get("seconds"), 50, "`bam`")
        yield Result(f"{case}: error in the log mean", error, theirs.get("error"), unit="rms")


if __name__ == "__main__":
    size = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    harness.report("Surfaces", (each for part in (trees(), simulated(size)) for each in part))
