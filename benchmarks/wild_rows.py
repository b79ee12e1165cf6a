"""How often honest rows are set aside, and whether normal SUR's batch and stream agree on rows.

python -m benchmarks.wild_rows
"""

import warnings

import numpy as np
import pandas as pd

import onlinebayes as ob

ROWS = 2000
STREAMS = 100
BATCH = 200

ERRORS = {
    "normal": lambda rng: rng.normal(size=ROWS),
    "t(3)": lambda rng: rng.standard_t(3, ROWS),
    "t(2)": lambda rng: rng.standard_t(2, ROWS),
    "lognormal(1.5)": lambda rng: rng.lognormal(0, 1.5, ROWS),
    "Cauchy": lambda rng: rng.standard_cauchy(ROWS),
}
MIXINGS = {
    "kappa 5": lambda rng: rng.gamma(5, 1 / 5, ROWS),
    "kappa 0.1": lambda rng: rng.gamma(0.1, 10, ROWS),
    "lognormal(1)": lambda rng: rng.lognormal(0, 1, ROWS),
    "lognormal(1.5)": lambda rng: rng.lognormal(0, 1.5, ROWS),
}
REAL_MODELS = {
    "normal SUR": lambda: ob.SUR(["y ~ x"], errors="normal"),
    "quantiles": lambda: ob.QuantileRegression("y ~ x"),
}


def honest(build, response):
    """The streams in which a row waited at any time, and those in which one waits at the end."""
    ever = at_end = 0
    for seed in range(STREAMS):
        rng = np.random.default_rng(seed)
        x = rng.random(ROWS)
        y = response(rng, x)
        model = build()
        waits = []
        for start in range(0, ROWS, BATCH):
            model.update({"x": x[start : start + BATCH], "y": y[start : start + BATCH]})
            waits.append(bool(model.engine.screen.waiting))
        ever += any(waits)
        at_end += waits[-1]
    return ever, at_end


def main():
    found = {}
    for name, errors in ERRORS.items():
        for kind, build in REAL_MODELS.items():
            found[kind, name] = honest(build, lambda rng, x, errors=errors: 3 * x + errors(rng))
    for name, mixing in MIXINGS.items():
        found["counts", name] = honest(
            lambda: ob.NegativeBinomialRegression("y ~ x"),
            lambda rng, x, mixing=mixing: rng.poisson(np.exp(3 + 2 * x) * mixing(rng)),
        )
    print(f"Of {STREAMS} streams, those with a row set aside")
    print(pd.DataFrame(found, ["ever", "at the end"]).T.sort_index())


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
