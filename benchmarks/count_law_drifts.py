"""Laws with several predictors beside a drift, where a static model stands in for the sampler.

Name `widths` or `coverage` to run only that.
"""

import contextlib
import sys
import warnings
from unittest import mock

import numpy as np
import pandas as pd

import onlinebayes as ob
from onlinebayes.engines.streaming.drift import compound_sampling, compound_whole, past
from onlinebayes.engines.streaming.parts.sampling import run
from tests.reference.compound_counts import simulate
from tests.reference.drift_process import reverting

# Options, and the form.
HURDLE = {"hurdle": "~ a"}, (1, 2)
INFLATED = {"zero_inflation": "~ a"}, (1, 1)
NB1 = {"variance": "linear"}, (2, 0)

# The law; the true log mean, log kappa and logit; the drift's sd and half-life; days, rows a day.
FORGETTING = {
    "A hurdle, 130 events": (HURDLE, (0.5, 2, 1.3), (0.9, 10), (600, 1)),
    "A hurdle, 190 events in 100 days": (HURDLE, (0.3, 0.5, 1.5), (0.4, 10), (100, 10)),
    "Extra zeros, 500 rows": (INFLATED, (0.3, 2, -0.7), (0.9, 5), (500, 1)),
    "No extra zeros, 400 rows": (INFLATED, (1.5, 3, -9), (0.7, 5), (400, 1)),
    "NB1, 100 events": (NB1, (-1.5, 1, 0), (1.0, 8), (400, 1)),
}
MANY_LEVELS = {
    "Extra zeros, 7,000 levels": (INFLATED, (-0.3, 1, -0.7), (0.7, 10), (7000, 1)),
    "NB1, 7,000 levels": (NB1, (-3, 1, 0), (1.0, 20), (7000, 1)),
}
FROZEN = {
    "A hurdle, 600 events in 30,000 rows": (HURDLE, (-0.3, 0, 4), (0.4, 20), (300, 100)),
    "Extra zeros, 30,000 rows": (INFLATED, (-1, -0.5, -0.5), (0.4, 20), (300, 100)),
    "No extra zeros, 30,000 rows": (INFLATED, (0.5, 1, -9), (0.4, 20), (300, 100)),
}


def fitted(case, seed, times_longer=1, **more):
    (options, form), truth, (sd, half_life), (n_times, each) = case
    rng = np.random.default_rng(seed)
    day = np.arange(times_longer * n_times).repeat(each)
    a, b = rng.normal(size=(2, len(day)))
    levels = reverting(rng, day[-1] + 1, sd, half_life)[day]
    predictors = np.array(truth)[:, None] + [0.4 * a - 0.3 * b + levels, 0 * a, 0.5 * a]
    rows = pd.DataFrame({"y": simulate(rng, form, *predictors), "a": a, "b": b, "day": day})
    formula = f"y ~ a + b + drift(half_life={half_life})"
    return ob.NegativeBinomialRegression(formula, time="day", **options, **more).update(rows)


@contextlib.contextmanager
def sampled_whole():
    """With every row live and every level sampled, for up to ten times as long."""
    with (
        mock.patch.object(past, "_LEAST_LAG", 20_000),
        mock.patch.object(compound_whole, "_MOST_LEVELS", 20_000),
        mock.patch.multiple(compound_sampling, MOST_COST=np.inf, _PATIENCE=1),
        mock.patch.object(run, "_MOST_WORK", 6e9),
    ):
        yield


def draws(model):
    """Kappa's long tail is drawn in, as 1 / sqrt(kappa)."""
    found = model.draws()
    return found.assign(kappa=found["kappa"] ** -0.5).filter(regex="^(?!sd)")


def widths():
    print("| Case | Intervals' widths | Largest shift |\n|---|---|---|")
    for name, case in (FORGETTING | MANY_LEVELS | FROZEN).items():
        ours = draws(fitted(case, 0, half_life=1e9 if name in FORGETTING else None))
        with sampled_whole():
            theirs = draws(fitted(case, 0))
        own, true = (each.quantile(0.975) - each.quantile(0.025) for each in (ours, theirs))
        shifts = (ours.mean() - theirs.mean()).abs() / theirs.std()
        ratios = own / true
        print(f"| {name} | {ratios.min():.2f}, {ratios.max():.2f} | {shifts.max():.2f} |")


def coverage():
    """On streams three times as long. Those that forget have the weight of the shorter ones."""
    studies = ("Forgetting", FORGETTING, 6), ("Frozen rows", MANY_LEVELS | FROZEN, 16)
    for name, cases, replicates in studies:
        covered = []
        for place, case in enumerate(cases.values()):
            _, (mean, log_kappa, logit), _, (n_times, _) = case
            truth = pd.Series({"Intercept": mean, "a": 0.4, "b": -0.3, "kappa": np.exp(log_kappa)})
            if logit > -9:  # so few extra zeros are left to the prior
                truth["zero(Intercept)"], truth["zero(a)"] = logit, 0.5
            half_life = np.log(2) * n_times if cases is FORGETTING else None
            for seed in range(replicates):
                summary = fitted(case, 100 * place + seed, 3, half_life=half_life).summary()
                own = truth.filter(summary.index)
                covered += list(own.between(*summary.loc[own.index, ["lower", "upper"]].T.values))
        print(f"{name}: {np.mean(covered):.3f} of {len(covered)} intervals cover the truth")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ob.FitWarning)
    for study in widths, coverage:
        if study.__name__ in sys.argv or len(sys.argv) == 1:
            study()
