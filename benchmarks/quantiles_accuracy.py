"""Accuracy of QuantileRegression: python -m benchmarks.quantiles_accuracy"""

from benchmarks.harness import DATA, run_r  # isort: skip


import numpy as np
import pandas as pd
from scipy import stats

import onlinebayes as ob
from tests.reference import quantile_studies as studies
from tests.reference.quantile_studies import TAUS

REPLICATES = 400
SPLITS = 20
SPLINE = """
result <- lapply(seq_len(nrow(args$folds)), function(split) {
  folds <- args$folds[split, ]
  forecasts <- matrix(0, nrow(data), length(args$taus))
  for (fold in unique(folds)) {
    fit <- suppressWarnings(rq(accel ~ ns(times, df = 10), args$taus, data[folds != fold, ]))
    forecasts[folds == fold, ] <- predict(fit, data[folds == fold, ])
  }
  forecasts
})
"""
BOOTSTRAP = """
set.seed(1)
result <- sd(replicate(400, {
  rows <- data[sample(nrow(data), replace = TRUE), ]
  design <- model.matrix(~ experience + I(experience^2) + education, rows)
  slope <- function(tau) rq.fit.fnb(design, log(rows$wage), tau)$coefficients[4]
  slope(0.9) - slope(0.1)
}))
"""


def coverage():
    designs = studies.STUDIES + studies.LEVERAGE_STUDIES
    rates = {study.__name__: studies.coverage(study, REPLICATES) for study in designs}
    print((100 * pd.DataFrame(rates).T).round(1).to_string())
    print("Bands for a known curve:", (100 * studies.band_coverage(100)).round(1), flush=True)


def small_groups():
    normal = stats.norm()
    for name, law, each, options in [
        ("Normal, 2 rows", normal, 2, {}),
        ("Normal, 2 rows, an sd of 3", normal, 2, {"sd": 3.0}),
        ("Normal, 5 rows", normal, 5, {}),
        ("Normal, 5 rows, an sd of 0.3", normal, 5, {"sd": 0.3}),
        ("Exponential, 5 rows", stats.expon(), 5, {}),
        ("t, 5 rows", stats.t(3), 5, {}),
        ("Normal, 5 rows, weights of log sd 1.5", normal, 5, {"weights": 1.5}),
    ]:
        covered = studies.small_groups_coverage(law, 200, each, REPLICATES // 2, **options)
        print(name, (100 * covered).round(1), flush=True)


def ties():
    taus = [0.5, 0.8, 0.9, 0.97]
    for name in studies.TIED_RESPONSES:
        for sd in 0.0, 1.0:
            found = [studies.tied_forecasts(name, taus, sd, slope=0.5, seed=s) for s in range(5)]
            print(f"{name}, groups' sd {sd:g}", np.mean(found, axis=0).round(3), sep="\n")


def tails(table):
    covered, sds = studies.tail_study(table.income.to_numpy(), 600, seed=1)
    low, high = np.quantile(sds, [0.025, 0.975], axis=0)
    print("At 0.05 on Engel's incomes:", covered.mean(axis=0), "covered; sds span", high / low)


def mcycle(table):
    ours = [studies.held_out_pinball(table, studies.mcycle_forecast, s) for s in range(SPLITS)]
    print("Five-fold pinball loss on mcycle:", np.mean(ours, axis=0).round(2))
    folds = [studies.five_folds(len(table), split).tolist() for split in range(SPLITS)]
    if forecasts := run_r(SPLINE, table, ["quantreg", "splines"], folds=folds, taus=TAUS):
        theirs = [studies.pinball(table[["accel"]].to_numpy() - each, TAUS) for each in forecasts]
        print("  rq on a 10-df spline:", np.mean(theirs, axis=0).round(2))
        print("  splits in which ours is no worse:", np.less_equal(ours, theirs).sum(axis=0))


def contrast(table):
    formula = "log(wage) ~ experience + I(experience**2) + education"
    model = ob.QuantileRegression(formula, quantiles=[0.1, 0.9], seed=0).update(table)
    ours = model.contrast("0.9:education - 0.1:education")["sd"].item()
    print(
        f"Sd of a contrast on cps1988: {ours:.5f}; bootstrap:",
        run_r(BOOTSTRAP, table, ["quantreg"]),
    )


if __name__ == "__main__":
    coverage()
    small_groups()
    ties()
    if DATA.exists():
        tails(pd.read_csv(DATA / "engel.csv"))
        mcycle(pd.read_csv(DATA / "mcycle.csv"))
        contrast(pd.read_csv(DATA / "cps1988.csv"))
