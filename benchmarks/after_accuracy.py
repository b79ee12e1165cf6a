"""How wide count intervals are, beside the exact sampler's."""

import math
import warnings

import numpy as np
import pandas as pd

import onlinebayes as ob

LONG_RUN = 2000  # draws in each chain: enough for an sd to 2%


def counts(rng, n, mean, kappa, n_groups=0, sd=0.5):
    """`x` and any groups matter. `noise`, `arm` and `idle` do not."""
    x = rng.normal(size=n)
    group = np.arange(n) % max(n_groups, 1)
    eta = math.log(mean) + 0.4 * x + bool(n_groups) * rng.normal(0, sd, n_groups + 1)[group]
    rate = np.exp(eta) * (1 if kappa == math.inf else rng.gamma(kappa, 1 / kappa, n))
    nulls = {
        "noise": rng.random(n),
        "arm": rng.choice(list("abcd"), n),
        "idle": rng.integers(15, size=n),
    }
    return pd.DataFrame({"y": rng.poisson(rate), "x": x, "group": group, **nulls})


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
    more = np.random.default_rng([seed, 1])
    levels = "y ~ x + C(group)"
    named = {"prior": {"C(group)[T.7]": ob.Normal(0, 0.1)}}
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
        "2,000 groups of 2, mean 1": (groups, counts(more, 4000, 1, 3, 2000), {}),
        "300 levels of 3, one with a prior": (levels, counts(more, 900, 10, 3, 300), named),
        "2,000 groups of 3, mean 0.2": (groups, counts(more, 6000, 0.14, 1, 2000, sd=1), {}),
        "500 groups of 4, with slopes": (slopes, counts(more, 2000, 2, 3, 500), {}),
        "100 groups of 3, kappa = 0.05": (groups, counts(more, 300, 1000, 0.05, 100), {}),
        "NB1, 25 events, a smooth and 10 groups": (both, rare, {"variance": "linear"}),
        "NB1, 200 groups of 2": (groups, pairs, {"variance": "linear"}),
        "Extra zeros, 5 groups": (groups, inflated, {"zero_inflation": "~ 1"}),
        "A hurdle, 5 groups in both parts": (both, inflated, {"hurdle": "~ (1 | group)"}),
    }


def width_ratios(formula, rows, options):
    """The variational sds over the exact sampler's. Kappa's is that of its logarithm.

    The laws of the sds and correlations have heavy tails, so their `intervals` are compared.
    Neither model screens, so that both have the same rows.
    """
    found = []
    for build in (ob.NegativeBinomialRegression, ob.NegativeBinomialMCMC):
        with warnings.catch_warnings(action="ignore", category=ob.FitWarning):
            model = build(formula, seed=0, screen=False, **options).update(rows)
            model = model.sample(LONG_RUN) if hasattr(model, "sample") else model
            table = model.summary()
            sds = table["sd"][["Intercept", "x"]]
            sds["log kappa"] = np.log(model.draws()["kappa"]).std()
            intervals = (table["upper"] - table["lower"]).filter(regex=r"^(sd|cor)\(")
            found.append((sds, model.linear_predictor(rows)["sd"], intervals))
    named, by_row, intervals = (ours / exact for ours, exact in zip(*found, strict=True))
    by_row = by_row.agg(["min", "median", "max"]).add_prefix("rows, ")
    return pd.concat([named, by_row, intervals.agg(["min", "max"]).add_prefix("intervals, ")])


def coverage(shape, others="", n_sets=200, n_crossing=100):
    """Of the 95% intervals, over data sets of this `shape`. `crossing` has no effects."""
    n_rows, mean, kappa, _ = shape
    truth = pd.Series({"Intercept": math.log(mean), "x": 0.4, "kappa": kappa, "sd(1|group)": 0.5})
    holds = []
    for rng in np.random.default_rng(0).spawn(n_sets):
        rows = counts(rng, *shape).assign(crossing=rng.integers(n_crossing, size=n_rows))
        with warnings.catch_warnings(action="ignore", category=ob.FitWarning):
            model = ob.NegativeBinomialRegression(f"y ~ x + (1 | group){others}").update(rows)
            table = model.summary().loc[truth.index]
        holds.append(truth.between(table["lower"], table["upper"]))
    return pd.DataFrame(holds).mean()


def hard_coverages():
    scattered = 300, 1000, 0.05, 100
    single = 1000, 5, 3, 1000
    return {
        "100 groups of 3, kappa = 0.05": coverage(scattered),
        "The same, crossed with 100": coverage(scattered, " + (1 | crossing)"),
        "1,000 groups of 1": coverage(single, n_sets=1000),
        "Those, crossed with 200": coverage(single, " + (1 | crossing)", n_crossing=200),
    }


def main():
    found = {name: width_ratios(*case) for name, case in width_cases().items()}
    print(pd.DataFrame(found).T.round(2).to_string())
    print(pd.DataFrame(hard_coverages()).T.round(3).to_string())


if __name__ == "__main__":
    main()
