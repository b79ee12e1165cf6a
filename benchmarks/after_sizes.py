"""How often `term_summary()` and `check()` reject a true model.

`python -m benchmarks.after_sizes REPLICATES WORDS` runs the cases whose names have any such word.
"""

import math
import sys
import warnings

import numpy as np
import pandas as pd

import onlinebayes as ob
from benchmarks.after_accuracy import counts

LEVEL = 0.05
REPLICATES = 300
SHORT_RUN = 400  # draws: enough for a Wald statistic of three coefficients
ROWS = 300
NULLS = "s(noise, k=10) + arm + (1 | idle)"
Counts = ob.NegativeBinomialRegression


def table(rng, n):
    """A response of every law. Of the covariates only `x` matters, and `group` to `grouped`."""
    rows = counts(rng, n, 2, 2)
    x = rows.x.to_numpy()
    mean = 5 * np.exp(0.4 * x)
    plenty = rng.poisson(rng.gamma(3, mean / 3))
    again = rng.poisson(rng.gamma(3, mean / 3, (20, n)))
    positive = again[(again > 0).argmax(axis=0), np.arange(n)]
    is_counted = rng.random(n) > 0.3
    walk = np.cumsum(rng.normal(0, 0.03, n))
    group = np.arange(n) % 60
    effects = rng.normal(0, 0.5, 60)[group]
    errors = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], n).T
    heavy = errors / np.sqrt(rng.chisquare(5, n) / 5)
    return rows.assign(
        group=group,
        plenty=plenty,
        sparse=rng.poisson(rng.gamma(1, mean / 10)),
        poisson=rng.poisson(mean / 2),
        grouped=rng.poisson(rng.gamma(5, mean * np.exp(effects) / 5)),
        linear=rng.poisson(rng.gamma(mean / 2, 2)),
        inflated=plenty * is_counted,
        hurdle=positive * is_counted,
        censored=np.minimum(plenty, 10),
        at_limit=plenty >= 10,
        drifting=rng.poisson(rng.gamma(3, mean * np.exp(walk) / 3)),
        real=x + errors[0],
        real2=errors[1] - x,
        heavy=x + heavy[0],
        heavy2=heavy[1] - x,
        clustered=x + 2 * effects + errors[0],
        curved=np.sin(2 * x) + errors[0],
        mixed=x + np.where(is_counted, errors[0], 3 + 2 * errors[0]),
        mixed2=np.where(is_counted, errors[1], 2 * errors[1]) - x,
    )


def case(build, formula, n=ROWS, **options):
    if build is not Counts:
        options["chains"] = 1
    return lambda seed: (build(formula, seed=seed, **options), n)


TERM_CASES = {
    "counts": case(Counts, f"y ~ x + {NULLS}"),
    "exact counts": case(ob.NegativeBinomialMCMC, f"y ~ x + {NULLS}"),
    "drift": case(Counts, f"drifting ~ x + {NULLS} + drift()"),
    "NB1": case(Counts, f"linear ~ x + {NULLS}", variance="linear"),
    "kappa's part": case(Counts, "plenty ~ x", 2 * ROWS, kappa=f"~ {NULLS}"),
    "extra zeros' part": case(Counts, "inflated ~ x", 2 * ROWS, zero_inflation=f"~ {NULLS}"),
    "hurdle's part": case(Counts, "hurdle ~ x", hurdle=f"~ {NULLS}"),
    "exact zeros' part": case(ob.NegativeBinomialMCMC, "inflated ~ x", zero_inflation=f"~ {NULLS}"),
    "normal system": case(ob.SUR, f"real ~ x + {NULLS}", errors="normal"),
    "mixture system": case(ob.SUR, f"heavy ~ x + {NULLS}"),
    "0.5 quantile": case(ob.QuantileRegression, f"heavy ~ x + {NULLS}"),
    "0.75 quantile": case(ob.QuantileRegression, f"heavy ~ x + {NULLS}", quantiles=0.75),
    "0.9 quantile": case(ob.QuantileRegression, f"heavy ~ x + {NULLS}", quantiles=0.9),
}

CHECK_CASES = {
    "counts": case(Counts, "y ~ x"),
    "sparse counts": case(Counts, "sparse ~ x"),
    "counts in 60 groups": case(Counts, "grouped ~ x + (1 | group)"),
    "Poisson": case(Counts, "poisson ~ x", kappa=math.inf),
    "a long stream": case(Counts, "y ~ x", 20_000),
    "NB1": case(Counts, "linear ~ x", variance="linear"),
    "extra zeros": case(Counts, "inflated ~ x", zero_inflation="~ 1"),
    "hurdle": case(Counts, "hurdle ~ x", hurdle="~ 1"),
    "kappa's terms": case(Counts, "plenty ~ x", kappa="~ x"),
    "censored": case(Counts, "censored ~ x", censored="at_limit"),
    "drift": case(Counts, "drifting ~ x + drift(half_life=inf)"),
    "normal system": case(ob.SUR, ["real ~ x", "real2 ~ x"], errors="normal"),
    "system in 60 groups": case(ob.SUR, "clustered ~ x + (1 | group)", errors="normal"),
    "Student system": case(ob.SUR, ["heavy ~ x", "heavy2 ~ x"], errors="student-t"),
    "mixture system": case(ob.SUR, ["mixed ~ x", "mixed2 ~ x"]),
    "mixture on t errors": case(ob.SUR, ["heavy ~ x", "heavy2 ~ x"]),
    "quantiles": case(ob.QuantileRegression, "heavy ~ x", quantiles=[0.5, 0.9]),
    "quantile curve": case(ob.QuantileRegression, "curved ~ s(x, k=10)", quantiles=0.75),
    "quantile in 60 groups": case(ob.QuantileRegression, "clustered ~ x + (1 | group)"),
}


def fitted(model, rows):
    model.update(rows)
    return model.sample(SHORT_RUN) if hasattr(model, "sample") else model


def term_p_values(model, n, rng):
    found = fitted(model, table(rng, n)).term_summary().p_value.to_numpy()
    return pd.Series(found[~np.isnan(found)][-3:], ["factor", "smooth", "groups"])


def check_p_values(model, n, rng):
    """On the fitted rows, or a long stream's live sample of them, and on as many later ones."""
    rows = table(rng, 2 * n)
    fitted(model, rows[:n])
    batches = {"fitted": rows[:n] if n == ROWS else None, "later": rows[n:]}
    return pd.concat({name: model.check(batch).p_value for name, batch in batches.items()})


def sizes(p_values, build, replicates):
    """The share of each of the p-values that is below the level."""
    with warnings.catch_warnings(action="ignore", category=ob.FitWarning):
        found = [p_values(*build(seed), np.random.default_rng(seed)) for seed in range(replicates)]
    return (pd.DataFrame(found) < LEVEL).mean()


def main(replicates=REPLICATES, *words):
    for call, p_values, cases in [
        ("terms", term_p_values, TERM_CASES),
        ("check", check_p_values, CHECK_CASES),
    ]:
        for name, build in cases.items():
            if not words or any(word in f"{call}: {name}" for word in words):
                found = sizes(p_values, build, int(replicates)).round(3)
                print(f"{call}: {name}", found.to_dict(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
