"""Extra zeros, hurdles and censoring: speed against R, coverage, and a shop that sells out.

Name `speed`, `peers`, `streams`, `coverage` or `shop` to run only those. `peers` is `speed` with
R's times.
"""

from benchmarks.harness import DATA, Result, report, run_r, timed  # isort: skip

import functools
import sys
import warnings
from unittest import mock

import numpy as np
import pandas as pd

import onlinebayes as ob
from onlinebayes.engines.streaming.parts import thinning
from tests.reference.compound_counts import OPTIONS, TRUTH, gap, table

Model = ob.NegativeBinomialRegression
OWLS = "calls ~ food * sex + arrival + offset(log(brood)) + (1 | nest)"
GLMMTMB = """
library(glmmTMB)
fit <- function() glmmTMB(as.formula(args$formula), data, nbinom2, as.formula(args$zeros))
result <- min(replicate(args$repeats, cpu(fit())))
"""
PSCL = """
result <- cpu(getExportedValue("pscl", args$call)(as.formula(args$formula), data, dist = "negbin"))
"""


def statsmodels_seconds(option, columns, rows):
    from statsmodels.discrete import count_model, truncated_model

    design = rows[columns].assign(one=1.0).to_numpy()
    if option == "hurdle":
        model = truncated_model.HurdleCountModel(rows.y.to_numpy(), design, dist="negbin")
    else:
        model = count_model.ZeroInflatedNegativeBinomialP(rows.y.to_numpy(), design, design)
    return timed(lambda: model.fit(maxiter=500, disp=0).bse)[0]


def fit_seconds(formula, rows, repeats=1, **options):
    Model(formula, **options).update(rows[:20_000]).summary()
    return timed(lambda: Model(formula, **options).update(rows).summary(), repeats)[0]


def speed(peers):
    def in_r(script, rows, package, **args):
        return run_r(script, rows, [package], **args) if peers else None

    if DATA.exists():
        owls = pd.read_csv(DATA / "owls.csv")
        theirs = in_r(GLMMTMB, owls, "glmmTMB", formula=OWLS, zeros="~ food", repeats=3)
        ours = fit_seconds(OWLS, owls, 5, zero_inflation="~ food")
        yield Result("Zero-inflated owls, with groups", ours, theirs, 10, "glmmTMB")

    formula = "y ~ a + b + (1 | g)"
    rows = table(OPTIONS["inflated"], 200_000, groups=5000, sd=0.4)
    theirs = in_r(GLMMTMB, rows, "glmmTMB", formula=formula, zeros="~ a + b", repeats=1)
    ours = fit_seconds(formula, rows, 3, **OPTIONS["inflated"])
    yield Result("Zero-inflated, 200,000 rows in 5,000 groups", ours, theirs, 200, "glmmTMB")

    noise = dict(zip("cdefhij", np.random.default_rng(1).normal(size=(7, 10**6)), strict=True))
    terms = " + ".join(["a", "b", *noise])
    formula = f"y ~ {terms}"
    rows = table(OPTIONS["inflated"], 10**6).assign(**noise)
    for option, call in ("zero_inflation", "zeroinfl"), ("hurdle", "hurdle"):
        timers = {
            "pscl": functools.partial(in_r, PSCL, package="pscl", call=call, formula=formula),
            "statsmodels": functools.partial(statsmodels_seconds, option, ["a", "b", *noise]),
        }
        peer = min(timers, key=lambda name: timers[name](rows[:100_000]) or np.inf) if peers else ""
        theirs = timers[peer](rows) if peers else None
        ours = fit_seconds(formula, rows, 3, **{option: f"~ {terms}"})
        yield Result(f"{option}, 1e6 rows, 10 columns in each part", ours, theirs, 30, peer)

    plain = row_seconds({})
    for name in "inflated", "hurdle", "censored":
        ours = row_seconds(OPTIONS[name])
        yield Result(f"One row, {name}", 1e6 * ours, 1e6 * plain, 1 / 3, "the plain model", "µs")


def row_seconds(options):
    """To predict and learn, refits included."""
    rows = table(options, 50_000)
    model = Model("y ~ a + b", **options).update(rows[:20_000])
    records = rows[20_000:].to_dict("records")
    model.update(records[0]).predict(records[0])

    def run():
        for row in records:
            model.predict(row)
            model.update(row)

    return timed(run)[0] / len(records)


def streams(n=100_000, size=1000):
    """The largest gap from a fit that keeps every row, in its sds."""
    formula = "y ~ s(a) + b + (1 | g)"
    print("\n| Law | Random order | Sorted by a covariate |\n|---|---|---|")
    for name, options in OPTIONS.items():
        rows = table(options, n, groups=100, sd=0.4)
        with mock.patch.object(thinning, "_LEAST_ROWS", n):
            batch = Model(formula, **options).update(rows).posterior()
        gaps = []
        for order in rows, rows.sort_values("a"):
            model = Model(formula, **options)
            for start in range(0, n, size):
                model.update(order[start : start + size])
            gaps.append(gap(model, batch))
        print(f"| {name} | {gaps[0]:.3f} | {gaps[1]:.3f} |", flush=True)


def coverage(replicates=6):
    """Of 95% intervals after 50,000 rows in ten batches, over all laws and parameters."""
    covered = []
    for place, options in enumerate(OPTIONS.values()):
        for seed in range(replicates):
            rows = table(options, 50_000, 1000 * place + seed)
            model = Model("y ~ a + b", **options)
            for start in range(0, len(rows), 5000):
                model.update(rows[start : start + 5000])
            summary = model.summary()
            truth = pd.Series(TRUTH)[summary.index]
            covered += list(truth.between(summary["lower"], summary["upper"]))
    print(f"\nIntervals that cover the truth: {np.mean(covered):.3f} of {len(covered)}")


def shop():
    """The 60 best sellers are stocked at the forecast's 0.8 quantile, and only sales are seen."""
    warnings.filterwarnings("ignore", "Column 'weekday'")  # the first week brings each day anew
    rows = pd.read_csv(DATA / "grocery.csv.gz", parse_dates=["day"])
    best = rows.groupby("item").sold.sum().nlargest(60).index
    days = [each for _, each in rows[rows.item.isin(best)].groupby("day")]
    formula = "sold ~ weekday + mailer + front + display + (1 | item)"
    print("\n| Model | Forecasts over demand | Days with enough stock |\n|---|---|---|")
    censored = {"censored": "out", "time": "day"}
    for terms, options in [
        ("", {}),
        ("", {"censored": "out"}),
        ("", censored | {"half_life": "60d"}),
        (" + drift() + drift(by=item)", {"time": "day"}),
        (" + drift() + drift(by=item)", censored),
    ]:
        model = Model(formula + terms, **options)
        found = []
        for day in days:
            stock = model.predictive(day).ppf(0.8)
            found.append([model.predict(day).sum(), day.sold.sum(), (day.sold <= stock).mean()])
            model.update(day.assign(sold=np.minimum(day.sold, stock), out=day.sold >= stock))
        forecast, demand, served = np.mean(found[len(days) // 2 :], axis=0)
        print(f"| {options}{terms} | {forecast / demand:.3f} | {served:.3f} |", flush=True)


if __name__ == "__main__":
    names = sys.argv[1:] or ["peers", "streams", "coverage", "shop"]
    if "speed" in names or "peers" in names:
        report("Count laws", speed("peers" in names))
    if "streams" in names:
        streams()
    if "coverage" in names:
        coverage()
    if "shop" in names and DATA.exists():
        shop()
