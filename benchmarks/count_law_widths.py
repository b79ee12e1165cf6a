"""The sds of laws with several predictors, where the rows say little, against the exact sampler's.

Name some cases to run only those. Sds and kappa are compared on the log scale.
"""

from benchmarks.harness import timed  # isort: skip

import math
import sys
import warnings

import numpy as np
import pandas as pd

import onlinebayes as ob
from tests.reference.compound_counts import simulate

DRAWS = 4000
HELD_STILL = {"sd(drift(half_life=50))": ob.LogNormal(math.log(0.003), 0.01)}
POISSON, NB2, NB1 = range(3)
PLAIN, INFLATED, HURDLE = range(3)
ZEROS = {"zero_inflation": "~ a"}

# More terms for the mean, options, the form, rows, and the true log mean, log kappa and logit.
CASES = {
    "A hurdle, 100 events": ("", {"hurdle": "~ a"}, (NB2, HURDLE), 1000, (0, 0, 2.3)),
    "A hurdle, 40 events": ("", {"hurdle": "~ a"}, (NB2, HURDLE), 300, (1, 0, 2)),
    "Half extra zeros, κ = 0.7": ("", ZEROS, (NB2, INFLATED), 1500, (0.3, -0.35, 0)),
    "No extra zeros": ("", ZEROS, (NB2, PLAIN), 500, (1, 0.7, 0)),
    "Poisson, extra zeros": ("", ZEROS | {"kappa": math.inf}, (POISSON, INFLATED), 400, (0, 0, -1)),
    "NB1, 60 events": ("", {"variance": "linear"}, (NB1, PLAIN), 400, (-1.5, 0, 0)),
    "Terms for κ, 100 events": ("", {"kappa": "~ a"}, (NB2, PLAIN), 400, (-1, -0.5, 0)),
    "Extra zeros, 6 groups with slopes": (" + (a | g)", ZEROS, (NB2, INFLATED), 400, (1, 0.7, -1)),
    "A hurdle with smooths": (" + s(b)", {"hurdle": "~ s(a)"}, (NB2, HURDLE), 500, (0.5, 0, 1)),
    "A hurdle with 6 groups": (" + (1 | g)", {"hurdle": "~ a"}, (NB2, HURDLE), 400, (0, 0.2, 0.5)),
    "Extra zeros, a smooth of time": (" + s(day)", ZEROS, (NB2, INFLATED), 600, (0.5, 0, -0.5)),
}


def table(form, n, truth, rng):
    a, b = rng.normal(size=(2, n))
    predictors = np.array(truth)[:, None] + [0.4 * a - 0.3 * b, 0 * a, 0.5 * a]
    y = simulate(rng, form, *predictors)
    g = rng.integers(6, size=n)
    return pd.DataFrame({"y": y, "a": a, "b": b, "g": g, "day": np.arange(n) // 10})


def sds(model):
    draws = model.draws()
    positive = [name for name in draws if name == "kappa" or "sd(" in name]
    return draws.assign(**{name: np.log(draws[name]) for name in positive}).std()


def compare(name, seed):
    terms, options, *law = CASES[name]
    rows = table(*law, np.random.default_rng(seed))
    formula = f"y ~ a + b{terms}"
    exact = ob.NegativeBinomialMCMC(formula, seed=0, **options).update(rows).sample(DRAWS)
    truth = sds(exact)
    cells = [name]
    for drift, prior in ("", None), (" + drift(half_life=50)", HELD_STILL):
        model = ob.NegativeBinomialRegression(formula + drift, prior=prior, **options).update(rows)
        seconds = timed(model.summary)[0]
        ratios = sds(model)[truth.index] / truth
        cells += [f"{ratios.min():.2f}, {ratios.max():.2f}", f"{seconds:.1f} s"]
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ob.FitWarning)
    print("| Case | Ratios | Read | Beside a drift | Read |\n|---|---|---|---|---|")
    for seed, name in enumerate(CASES, 100):
        if name in sys.argv or len(sys.argv) == 1:
            compare(name, seed)
