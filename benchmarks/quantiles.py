"""Speed of QuantileRegression: python -m benchmarks.quantiles [chains] [million]"""

from benchmarks.harness import Result, report, run_pymc, run_r, timed  # isort: skip

import sys

import numpy as np
import pandas as pd

import onlinebayes as ob

# The same working likelihood. A smooth is a 26-coefficient P-spline in its mixed-model form, tried
# both centred and non-centred; the better one counts. Only sampling is timed, tuning included.
NUTPIE = """
import arviz, nutpie, pymc as pm
from scipy.interpolate import BSpline
y, x = data.pop("y").to_numpy(), data.to_numpy()

def wiggles(column):
    knots = (np.arange(30) - 3) / 23
    splines = BSpline.design_matrix(column, knots, 3).toarray()
    z = splines @ np.linalg.pinv(np.diff(np.eye(26), 2, axis=0))
    line = np.column_stack([np.ones(len(z)), column])
    left, values, _ = np.linalg.svd(z - line @ np.linalg.lstsq(line, z)[0], full_matrices=False)
    return left * values / np.sqrt(values @ values / len(z))

def rate(centred):
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=x.shape[1] + 1)
        mean, names = beta[0] + pm.math.dot(x - x.mean(axis=0), beta[1:]), ["beta"]
        for j, column in enumerate(x.T if args["smooth"] else []):
            sd = pm.HalfCauchy(f"sd{j}", 1)
            u = pm.Normal(f"u{j}", 0, sd if centred else 1, shape=24) * (1 if centred else sd)
            mean, names = mean + pm.math.dot(wiggles(column), u), [*names, f"sd{j}"]
        scale, residuals = pm.HalfNormal("scale", 5), y - mean
        loss = (residuals * (args["tau"] - (residuals < 0))).sum()
        pm.Potential("likelihood", -len(y) * pm.math.log(scale) - loss / scale)
    compiled = nutpie.compile_pymc_model(model)
    start = time.process_time()
    trace = nutpie.sample(
        compiled, draws=1000, tune=400, chains=args["chains"], cores=1, seed=1, progress_bar=False
    )
    seconds = time.process_time() - start
    return float(arviz.ess(trace, var_names=names).to_array().min()) / seconds

result = max(map(rate, [True, False] if args["smooth"] else [True]))
"""
PFN = """
result <- median(replicate(3, cpu(suppressWarnings(rq(y ~ ., data = data, method = "pfn")))))
"""


def linear(rows, coefficients):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, coefficients - 1))
    table = pd.DataFrame(x).add_prefix("x")
    formula = "y ~ " + " + ".join(table)
    return formula, table.assign(y=x @ rng.standard_normal(x.shape[1]) + rng.standard_normal(rows))


def additive(rows):
    rng = np.random.default_rng(0)
    x, z = rng.random((2, rows))
    y = np.sin(6 * x) + 4 * (z - 0.5) ** 2 + 0.3 * rng.standard_normal(rows)
    return "y ~ s(x) + s(z)", pd.DataFrame({"x": x, "z": z, "y": y})


def fit(formula, table, tau=0.5):
    """CPU seconds from a data frame to a converged summary, and that summary's least ESS."""
    seconds, summary = timed(
        lambda: ob.QuantileRegression(formula, quantiles=tau, seed=1).update(table).summary(), 3
    )
    return seconds, summary["ess"].min()


def chains():
    cases = [(1000, 5, 0.5, 10), (10_000, 50, 0.5, 3)]
    cases[1:1] = [(rows, 10, tau, 30) for rows in (10_000, 100_000) for tau in (0.5, 0.95)]
    named = [(f"n = {n:,}, p = {p}", linear(n, p), tau, target) for n, p, tau, target in cases]
    for name, (formula, table), tau, target in [
        *named,
        ("n = 10,000, two smooths", additive(10_000), 0.5, 5),
    ]:
        seconds, ess = fit(formula, table, tau)
        smooth = "s(" in formula
        peer = run_pymc(
            NUTPIE, table, tau=tau, smooth=smooth, chains=1 if smooth or table.size > 2e5 else 2
        )
        yield Result(f"{name}, τ = {tau}", ess / seconds, peer, target, "nutpie", "ESS/s")


def million():
    formula, table = linear(1_000_000, 10)
    peer = run_r(PFN, table, ["quantreg"])
    yield Result("n = 1,000,000, p = 10", fit(formula, table)[0], peer, 1, 'rq(method="pfn")')


def main(names):
    fit(*additive(500))  # compiles
    for study in (chains, million):
        if study.__name__ in names or not names:
            report(study.__name__, study())


if __name__ == "__main__":
    main(sys.argv[1:])
