"""The simulation table of Jo, Seok and Choi (2016), with held-out log scores added.

Usage: python examples/sur_paper_table.py [replicates]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import onlinebayes as ob

FORMULAS = ["y1 ~ x1 + x2", "y2 ~ x3 + x4"]
SLOPES = np.array([4.5, 3.0, 3.0, -2.5])
METHODS = ["normal", "student-t", "dp-mixture", "mle"]
PAPER = {
    "normal": [1.390, 1.394, 1.267, 1.386],
    "mixture": [1.815, 1.817, 0.560, 1.836],
    "t": [3.616, 3.774, 2.413, 3.751],
}


def simulate(n, law="mixture", seed=0):
    """Two equations, with normal errors, a mixture of three normals, or t errors on 2 df."""
    rng = np.random.default_rng(seed)
    x, errors = rng.random((n, 4)), rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], n)
    if law == "mixture":
        labels = rng.choice(3, n, p=[0.5, 0.2, 0.3])
        errors *= np.sqrt([0.2, 0.8, 0.4])[labels, None]
        errors += np.array([[0, 0], [-3, 3], [2, -2]])[labels]
    else:
        errors *= np.sqrt(2 if law == "normal" else 4 / rng.chisquare(2, (n, 1)))
    y = np.array([1.5, 3.5]) + (x * SLOPES).reshape(n, 2, 2).sum(axis=2) + errors
    return pd.DataFrame(np.hstack([x, y]), columns=["x1", "x2", "x3", "x4", "y1", "y2"])


def residuals(table, rows):
    fits = [table.loc[y, "mean"] for y in ("y1", "y2")]
    lines = [rows.assign(Intercept=1.0)[fit.index] @ fit for fit in fits]
    return rows[["y1", "y2"]].to_numpy() - np.column_stack(lines)


def assess(method, rows, fresh, seed):
    """The paper's RMSE, the slopes' mean squared error, and the log score of fresh rows."""
    if method == "mle":
        table = ob.sur_mle(FORMULAS, rows)
        law = stats.multivariate_normal(cov=table.attrs["residual_covariance"])
        log_score = law.logpdf(residuals(table, fresh)).mean()
    else:
        model = ob.SUR(FORMULAS, errors=method, chains=2, seed=seed).update(rows).sample(500)
        table, log_score = model.summary(), model.score(fresh)["log_score"]
    errors = residuals(table, rows)
    if method == "dp-mixture":
        errors = rows[["y1", "y2"]].to_numpy() - model.fitted_with_own_cluster()
    slopes = table["mean"].drop("Intercept", level=1)
    return np.sqrt(np.mean(errors**2)), np.mean((slopes - SLOPES) ** 2), log_score


def main(replicates=50):
    warnings.filterwarnings("ignore", "The chains have not converged")  # short runs, pooled
    found = np.empty((len(PAPER), replicates, len(METHODS), 3))
    for results, law in zip(found, PAPER, strict=True):
        for seed in range(replicates):
            rows, fresh = simulate(100, law, seed), simulate(500, law, 10_000 + seed)
            results[seed] = [assess(method, rows, fresh, seed) for method in METHODS]
    rmse, squares, log_scores = found.mean(axis=1).transpose(2, 0, 1)
    for title, values in {
        "In-sample RMSE; dp-mixture's fits include each row's own cluster mean": rmse,
        "The same, as the paper prints it": list(PAPER.values()),
        "Root mean squared error of the slopes": np.sqrt(squares),
        "Log score of a held-out row; higher is better": log_scores,
    }.items():
        table = pd.DataFrame(values, list(PAPER), METHODS)
        print(f"\n{title}\n{table.round(3).rename_axis('model', axis=1)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
