"""Counts with extra zeros, linear variance or censoring: plain twins on SciPy, and tables."""

import math

import numpy as np
import pandas as pd
from scipy import special, stats

from onlinebayes.families.compound import family as codes

FORMS = [(variance, zeros) for variance in range(3) for zeros in range(3)]
TERMS = "~ a + b"
OPTIONS = {
    "inflated": {"zero_inflation": TERMS},
    "inflated-poisson": {"zero_inflation": TERMS, "kappa": math.inf},
    "hurdle": {"hurdle": TERMS},
    "dispersion": {"kappa": TERMS},
    "linear": {"variance": "linear"},
    "censored": {"censored": "out"},
    "all": {"zero_inflation": TERMS, "kappa": TERMS, "variance": "linear", "censored": "out"},
}
TRUTH = {
    "Intercept": 1.0,
    "a": 0.4,
    "b": -0.3,
    "zero(Intercept)": -1.0,
    "zero(a)": 0.5,
    "zero(b)": 0.3,
    "log_kappa(Intercept)": 0.8,
    "log_kappa(a)": 0.3,
    "log_kappa(b)": -0.2,
    "kappa": math.exp(0.8),
}


def count_law(form, eta, log_kappa):
    mean = np.exp(eta)
    if form[0] == codes.POISSON:
        return stats.poisson(mean)
    shape = np.exp(log_kappa) * (mean if form[0] == codes.LINEAR else 1)
    return stats.nbinom(shape, shape / (shape + mean))


def probability(form, y, eta, log_kappa, logit, censored=False):
    """Of y; or if `censored`, of y or more."""
    law = count_law(form, eta, log_kappa)
    zero = special.expit(logit) * (form[1] != codes.NO_EXTRA_ZEROS)
    own = np.where(censored, law.sf(y - 1), law.pmf(y))
    if form[1] == codes.HURDLE:
        own = np.where(y > 0, own / law.sf(0), censored)
    return zero * (y == 0) + (1 - zero) * own


def simulate(rng, form, eta, log_kappa, logit):
    law = count_law(form, eta, log_kappa)
    if form[1] == codes.HURDLE:
        counts = law.isf(law.sf(0) * rng.random(len(eta))).clip(1)
    else:
        counts = law.rvs(random_state=rng)
    is_zero = (rng.random(len(eta)) < special.expit(logit)) & (form[1] != codes.NO_EXTRA_ZEROS)
    return np.where(is_zero, 0.0, counts)


def table(options, n, seed=0, groups=1, sd=0.0):
    """Rows from the law with these options, at `TRUTH`. The groups' effects have this sd."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    g = rng.integers(groups, size=n)
    variance = codes.LINEAR if "variance" in options else codes.QUADRATIC
    zeros = ("zero_inflation" in options) * codes.INFLATED + ("hurdle" in options) * codes.HURDLE
    form = codes.POISSON if options.get("kappa") == math.inf else variance, zeros
    eta = 1 + 0.4 * a - 0.3 * b + sd * rng.normal(size=groups)[g]
    log_kappa = 0.8 + (0.3 * a - 0.2 * b) * (options.get("kappa") == TERMS)
    y = simulate(rng, form, eta, log_kappa, 0.5 * a + 0.3 * b - 1)
    stock = 1 + rng.poisson(np.exp(eta)) if "censored" in options else np.inf
    return pd.DataFrame({"y": np.minimum(y, stock), "a": a, "b": b, "g": g, "out": y >= stock})


def gap(model, batch):
    """The largest distance between two models' means, in the second's sds."""
    ours, theirs = model.summary(), batch.summary()
    assert list(ours.index) == list(theirs.index)
    return ((ours["mean"] - theirs["mean"]) / theirs["sd"]).abs().max()
