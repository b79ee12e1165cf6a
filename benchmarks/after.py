"""The CPU seconds of each call after a fit, at a thousand rows and at a million."""

import warnings

import matplotlib
import numpy as np

import onlinebayes as ob
from benchmarks.after_accuracy import counts
from benchmarks.harness import timed

FORMULA = "y ~ x + arm + s(noise, k=10) + (1 | group)"
SIZES = (1000, 1_000_000)
FEW_DRAWS = 100  # of a million rows: 800 MB


def calls(model, rival, rows):
    few = len(rows) == SIZES[0]
    return {
        "update, then summary": lambda: model.blank().update(rows).summary(),
        "score": lambda: model.score(rows),
        "loo": lambda: model.loo(rows),
        "compare, two models": lambda: ob.compare({"a": model, "b": rival}, rows),
        "residuals": lambda: model.residuals(rows),
        "check()": model.check,
        "check(rows)": lambda: model.check(rows),
        "plot_check(rows)": lambda: model.plot_check(rows),
        "term_summary": model.term_summary,
        "linear_predictor_draws": lambda: model.linear_predictor_draws(
            rows, draws=None if few else FEW_DRAWS
        ),
        "simultaneous band": lambda: model.linear_predictor(rows, simultaneous=True),
        "average_prediction": lambda: model.average_prediction(rows),
        "average_slope": lambda: model.average_slope(rows, "x"),
        "marginal_means": lambda: model.marginal_means(rows, "arm"),
        "predict, groups=False": lambda: model.predict(rows, groups=False),
        "to_arviz(rows)": lambda: model.to_arviz(rows[: SIZES[0]]),
    }


def main():
    matplotlib.use("agg")
    warnings.simplefilter("ignore", ob.FitWarning)
    tables = [counts(np.random.default_rng(0), size, 3, 3, 50) for size in SIZES]
    columns = [
        calls(*(ob.NegativeBinomialRegression(f).update(rows) for f in (FORMULA, "y ~ x")), rows)
        for rows in tables
    ]
    print("| Call | 1,000 rows | 1,000,000 rows |\n|---|---|---|")
    for name, call in columns[0].items():
        call()  # so that imports and compiling are left out
        seconds = (f"{timed(each[name])[0]:.2g}" for each in columns)
        print(f"| {name} | {' | '.join(seconds)} |", flush=True)


if __name__ == "__main__":
    main()
