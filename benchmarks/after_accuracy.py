"""How often the tests after a fit reject a true model, and how wide count intervals are."""

import math
import warnings

import numpy as np
import pandas as pd

import onlinebayes as ob

LEVEL = 0.05
CHECK_REPLICATES = 100
TERM_REPLICATES = 300
CHECK_CASES = [
    (300, 2, 2),
    (300, 0.5, 1),
    (240, 5, 5, 60),
    (300, 2, math.inf),
    (240, 3, 3, 60, True),
    (20_000, 2, 2),
]
LONG_RUN = 2000  # draws in each chain: enough for an sd to 2%
SHORT_RUN = 400  # draws: enough for a Wald statistic of three coefficients


def counts(rng, n, mean, kappa, n_groups=0):
    """`x` and any groups matter. `noise`, `arm` and `idle` do not."""
    x = rng.normal(size=n)
    group = np.arange(n) % max(n_groups, 1)
    eta = math.log(mean) + 0.4 * x + bool(n_groups) * rng.normal(0, 0.5, n_groups + 1)[group]
    rate = np.exp(eta) * (1 if kappa == math.inf else rng.gamma(kappa, 1 / kappa, n))
    nulls = {
        "noise": rng.random(n),
        "arm": rng.choice(list("abcd"), n),
        "idle": rng.integers(15, size=n),
    }
    return pd.DataFrame({"y": rng.poisson(rate), "x": x, "group": group, **nulls})


def check_sizes(replicates, n, mean, kappa, n_groups=0, held_out=False):
    """The share of each of `check()`'s p-values that is below the level."""
    found = []
    for seed in range(replicates):
        rng = np.random.default_rng(seed)
        rows = counts(rng, n * (1 + held_out), mean, kappa, n_groups)
        formula = "y ~ x" + " + (1 | group)" * bool(n_groups)
        model = ob.NegativeBinomialRegression(
            formula, kappa=None if kappa < math.inf else kappa, seed=seed
        )
        with warnings.catch_warnings(action="ignore", category=ob.FitWarning):
            found.append(model.update(rows[:n]).check(rows[n:] if held_out else None).p_value)
    return (pd.DataFrame(found) < LEVEL).mean()


def term_sizes(replicates, build, n, mean, kappa):
    """The share of p-values below the level, for a smooth, a factor and groups that do nothing."""
    found = []
    for seed in range(replicates):
        rng = np.random.default_rng(seed)
        rows = counts(rng, n, mean, kappa)
        rows["real"] = rows.x + rng.standard_t(5, n)
        model = build("x + s(noise, k=10) + arm + (1 | idle)", seed).update(rows)
        with warnings.catch_warnings(action="ignore", category=ob.FitWarning):
            model = model.sample(SHORT_RUN) if hasattr(model, "sample") else model
            found.append(model.term_summary().p_value.to_numpy()[1:])
    return dict(
        zip(["factor", "smooth", "groups"], np.mean(np.array(found) < LEVEL, axis=0), strict=True)
    )


MODELS = {
    "counts": lambda terms, seed: ob.NegativeBinomialRegression(f"y ~ {terms}", seed=seed),
    "exact counts": lambda terms, seed: ob.NegativeBinomialMCMC(
        f"y ~ {terms}", seed=seed, chains=1
    ),
    "quantiles": lambda terms, seed: ob.QuantileRegression(
        f"real ~ {terms}", quantiles=0.75, seed=seed, chains=1
    ),
    "normal system": lambda terms, seed: ob.SUR(
        f"real ~ {terms}", errors="normal", seed=seed, chains=1
    ),
}


def few_events(rng):
    """About 25 of them, along a curve and in ten groups."""
    rows = counts(rng, 500, 1, 2, 10)
    eta = np.sin(6 * rows.noise) + 0.3 * rows.x + rng.normal(0, 0.5, 10)[rows.group]
    return rows.assign(y=rng.poisson(0.035 * np.exp(eta)))


def with_zeros(rng, rows, share=0.25):
    return rows.assign(y=rows.y * (rng.random(len(rows)) > share))


def width_cases(seed=0):
    """Formulas, rows and options for which an sd is poorly known, or the posterior is skewed."""
    rng = np.random.default_rng(seed)
    rare = few_events(rng)
    five = counts(rng, 300, 5, 3, 5)
    pairs = counts(rng, 400, 5, 3, 200)
    inflated = with_zeros(rng, five)
    groups = "y ~ x + (1 | group)"
    slopes = "y ~ x + (1 + x | group)"
    both = "y ~ x + s(noise) + (1 | group)"
    return {
        "25 events, a factor": ("y ~ x + arm", rare, {}),
        "25 events, a smooth": ("y ~ x + s(noise)", rare, {}),
        "25 events, a smooth and 10 groups": (both, rare, {}),
        "25 events, 10 groups with slopes": (slopes, rare, {}),
        "5 groups": (groups, five, {}),
        "5 groups, crossed with 4": (groups + " + (1 | arm)", five, {}),
        "8 groups with slopes": (slopes, counts(rng, 400, 3, 3, 8), {}),
        "60 groups with slopes": (slopes, counts(rng, 480, 3, 3, 60), {}),
        "200 groups of 2": (groups, pairs, {}),
        "NB1, 25 events, a smooth and 10 groups": (both, rare, {"variance": "linear"}),
        "NB1, 200 groups of 2": (groups, pairs, {"variance": "linear"}),
        "Extra zeros, 5 groups": (groups, inflated, {"zero_inflation": "~ 1"}),
        "A hurdle, 5 groups in both parts": (both, inflated, {"hurdle": "~ (1 | group)"}),
    }


def width_ratios(formula, rows, options):
    """The variational sds over the exact sampler's. Kappa's is that of its logarithm."""
    found = []
    for build in (ob.NegativeBinomialRegression, ob.NegativeBinomialMCMC):
        with warnings.catch_warnings(action="ignore", category=ob.FitWarning):
            model = build(formula, seed=0, **options).update(rows)
            model = model.sample(LONG_RUN) if hasattr(model, "sample") else model
            sds = model.summary()["sd"][["Intercept", "x"]]
            sds["log kappa"] = np.log(model.draws()["kappa"]).std()
            found.append((sds, model.linear_predictor(rows)["sd"]))
    (ours, our_rows), (exact, exact_rows) = found
    by_row = (our_rows / exact_rows).agg(["min", "median", "max"])
    return pd.concat([ours / exact, by_row.add_prefix("rows, ")])


def main():
    print("\n## Sizes of check(): rows, mean, kappa, groups, held out\n")
    for case in CHECK_CASES:
        print(case, check_sizes(CHECK_REPLICATES, *case).round(3).to_dict(), flush=True)
    print("\n## Sizes of term_summary()\n")
    for name, build in MODELS.items():
        print(name, pd.Series(term_sizes(TERM_REPLICATES, build, 300, 2, 2)).round(3).to_dict())
    print("\n## Variational sds over exact ones\n")
    print(
        pd.DataFrame({name: width_ratios(*case) for name, case in width_cases().items()}).round(2)
    )


if __name__ == "__main__":
    main()
