"""The accuracy table of Murru and Wand (2025), for their algorithm and for the default one.

Run: python examples/count_paper_table.py [replicates] [mean count]
"""

import sys

import numpy as np
import pandas as pd

import onlinebayes as ob

KAPPA = 3.8
FORMULA = "y ~ s(x1, k=19) + s(x2, k=19)"  # a straight line and 17 penalised coefficients each
QUARTILES = {"x1": [0.25, 0.5, 0.75], "x2": [0.25, 0.5, 0.75]}
PAPERS = {
    "approximation": "polya-gamma",
    "kappa": np.geomspace(KAPPA / 10, KAPPA * 10, 50),
    "prior": {"kappa": ob.LogNormal(np.log(KAPPA), 100)},  # all but even on those atoms
}


def bump(x, mean, sd):
    return np.exp(-0.5 * ((x - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))


def log_mean(x1, x2):
    second = 0.4 * bump(x2, 0.38, 0.08) - 1.02 * x2 + 0.018 * x2**2 + 0.08 * bump(x2, 0.75, 0.03)
    return np.cos(4 * np.pi * x1) + 2 * x1 + second


def simulate(rng, n=500, mean_count=None):
    x1, x2 = rng.random((2, n))
    mean = np.exp(log_mean(x1, x2))
    if mean_count:
        mean *= mean_count / mean.mean()
    y = rng.negative_binomial(KAPPA, KAPPA / (KAPPA + mean))
    return pd.DataFrame({"y": y, "x1": x1, "x2": x2})


def replicate(seed, mean_count=None):
    """Each algorithm's scores, against the exact posterior under its own prior for kappa."""
    rows, found = simulate(np.random.default_rng(seed), mean_count=mean_count), {}
    for name, options in {"paper's": PAPERS, "default": {}}.items():
        model = ob.NegativeBinomialRegression(FORMULA, **options)
        exact = ob.NegativeBinomialMCMC(FORMULA, prior=options.get("prior"), seed=seed).update(rows)
        curve = ob.accuracy(model.update(rows), exact, at=QUARTILES)["accuracy"]
        rest = ob.accuracy(model, exact)["accuracy"][["sd(s(x1))", "sd(s(x2))", "kappa"]]
        found[name] = pd.concat([curve.set_axis(["f(Q1)", "f(Q2)", "f(Q3)"]), rest])
    return pd.DataFrame(found).T


def main(replicates=3, mean_count=None):
    scores = pd.concat([replicate(seed, mean_count) for seed in range(replicates)])
    for name in ("mean", "min"):
        print(f"Accuracy over {replicates} replicates: {name}")
        print(scores.groupby(level=0, sort=False).agg(name).round(1).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *map(float, sys.argv[2:]))
