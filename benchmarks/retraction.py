"""Random wrong rows are learned and then retracted, against a fit that never saw them.

python -m benchmarks.retraction [counts | quantiles]
"""

from benchmarks import harness  # noqa: F401  # isort: skip

import sys
import warnings

import numpy as np
import pandas as pd

import onlinebayes as ob
from tests.reference.hourly import feed

TERMS = ["x + z", "s(x)", "x + g", "x + (1 | h)"]
LAWS = [{}, {}, {"kappa": np.inf}, {"time": "t", "half_life": 20_000}]
OF_COVARIATES = [("x", *each) for each in [(10, 0), (1000, 0), (0, -999), (1, 3), (-1, 1), (0, 0)]]
OF_COUNTS = [("y", *each) for each in [(3, 0), (10, 0), (1000, 0), (0, 0), (1, 50), (0, 9999)]]
OF_EXPOSURES = [("e", 1000, 0), ("e", 0.001, 0)]
OF_NUMBERS = [("y", *each) for each in [(1, 1), (1, 2), (1, -2), (1, 100), (3, 0), (0, 0)]]


def chosen(rng, options):
    return options[rng.integers(len(options))]


def table(rng, terms, n):
    """And a signal that suits the terms."""
    x, z = rng.random((2, n))
    h = rng.integers(0, 20, n)
    rows = pd.DataFrame({"x": x, "z": z, "h": h, "e": 1.0, "t": np.arange(n)})
    rows["g"] = np.array(list("abcd"))[h % 4]
    bends = ("s(" in terms) * np.sin(6 * x) + ("h" in terms) * rng.normal(size=20)[h]
    return rows, 2 * x - 1 + 0.4 * bends


def spoiled(rng, rows, faults):
    """A twentieth of the rows, or a tenth of that, have one column scaled and shifted."""
    place, lots = rows.t / len(rows), rng.random(len(rows))
    runs = [place < 0.05, place.between(0.4, 0.45), place >= 0.95, place % 0.2 >= 0.19]
    others = [lots < 0.05, lots < 0.005, rows.h == 3, (rows.x > 0.8) & (lots < 0.25)]
    is_wrong = chosen(rng, runs + others)
    column, scale, shift = chosen(rng, faults)
    rows.loc[is_wrong, column] = scale * rows[column][is_wrong] + shift
    return rows[is_wrong], rows[~is_wrong]


def compared(model, twin, rows):
    """At 50 rows: the largest gap, the model's coverage and its width, in the twin's sds."""
    ours, theirs = (
        each.linear_predictor(rows.sample(50, random_state=0)) for each in (model, twin)
    )
    gaps = abs(ours["mean"] - theirs["mean"])
    holds = gaps < 1.96 * ours["sd"]
    return (gaps / theirs["sd"]).max(), holds.mean(), (ours["sd"] / theirs["sd"]).median()


def count_case(rng, n):
    terms, law = chosen(rng, TERMS), chosen(rng, LAWS)
    rows, signal = table(rng, terms, n)
    kappa = 1e6 if "kappa" in law else chosen(rng, [2, 10, 1e6])
    rows["y"] = rng.poisson(rng.gamma(kappa, chosen(rng, [1, 8, 100]) * np.exp(signal) / kappa))
    wrong, right = spoiled(rng, rows, OF_COUNTS + OF_COVARIATES + OF_EXPOSURES)
    model = ob.NegativeBinomialRegression(f"y ~ {terms} + offset(log(e))", **law)
    feed(model, rows, chosen(rng, [500, 2000, n])).retract(wrong)
    return compared(model, model.blank().update(right), right)


def quantile_case(rng, n):
    terms = chosen(rng, ["s(x)", "s(x)", "x + z", "x + g"])
    rows, signal = table(rng, terms, n)
    noises = rng.normal(size=n), rng.lognormal(size=n), rng.standard_t(3, n) * (0.3 + rows.x)
    rows["y"] = 5 + signal + chosen(rng, noises)
    wrong, right = spoiled(rng, rows, OF_NUMBERS + OF_COVARIATES[-3:])
    options = {"quantiles": chosen(rng, [0.1, 0.5, 0.9]), "seed": 0}
    model = ob.QuantileRegression(f"y ~ {terms}", max_rows=4000, **options)
    feed(model, rows, 2000).retract(wrong)
    return compared(model, ob.QuantileRegression(f"y ~ {terms}", **options).update(right), right)


def study(case, count, n):
    found = []
    for seed in range(count):
        try:
            found.append(case(np.random.default_rng(seed), n))
        except ob.DataError as error:
            if "retract" not in str(error):
                raise
    gaps, coverages, widths = np.transpose(found)
    print(
        f"| {count} | {n:,} | {count - len(found)} | {(gaps > 0.5).sum()} "
        f"| {np.median(gaps):.2f} / {gaps.max():.2f} "
        f"| {coverages.mean():.1%} / {coverages.min():.0%} "
        f"| {np.median(widths):.2f} / {widths.max():.2f} |",
        flush=True,
    )


STUDIES = {
    "counts": [(count_case, 300, 40_000), (count_case, 40, 600_000)],
    "quantiles": [(quantile_case, 60, 50_000)],
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", ob.FitWarning)
    print("| Cases | Rows | Refused | Over 0.5 sd | Gap, median / greatest ", end="")
    print("| Coverage, mean / least | Width, median / greatest |\n" + "|---" * 7 + "|")
    for name in sys.argv[1:] or STUDIES:
        for arguments in STUDIES[name]:
            study(*arguments)
