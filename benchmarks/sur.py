"""Speed of SUR: python -m benchmarks.sur [mixture] [normal] [classical] [large]"""

from benchmarks.harness import Result, report, run_r, timed  # isort: skip

import resource
import sys
import warnings

import numpy as np
import pandas as pd

import onlinebayes as ob
from examples.sur_paper_table import FORMULAS, simulate

# Sticks cut off at ten, centred regressors and fixed hyperparameters, all in the peer's favour.
JAGS = """
code <- "model {
  for (i in 1:n) {
    z[i] ~ dcat(w[])
    for (j in 1:2) { m[i, j] <- mu[z[i], j] + b[2*j - 1] * x[i, 2*j - 1] + b[2*j] * x[i, 2*j] }
    y[i, 1:2] ~ dmnorm(m[i, ], P[z[i], , ])
  }
  for (k in 1:10) { mu[k, 1:2] ~ dmnorm(centre, I / 25); P[k, 1:2, 1:2] ~ dwish(2 * I, 4) }
  for (k in 1:9) { v[k] ~ dbeta(1, 1) }
  w[1] <- v[1]; rest[1] <- 1 - v[1]
  for (k in 2:9) { w[k] <- v[k] * rest[k - 1]; rest[k] <- rest[k - 1] * (1 - v[k]) }
  w[10] <- rest[9]
  for (j in 1:4) { b[j] ~ dnorm(0, 0.001) }
}"
y <- as.matrix(data[5:6])
given <- list(n = nrow(y), x = as.matrix(data[1:4]) - 0.5, y = y, I = diag(2), centre = colMeans(y))
start <- list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = 1)
model <- jags.model(textConnection(code), given, start, n.adapt = 0, quiet = TRUE)
seconds <- cpu({
  adapt(model, args$draws / 10, progress.bar = "none", end.adaptation = TRUE)
  update(model, args$draws / 10, progress.bar = "none")
  draws <- coda.samples(model, "b", args$draws, progress.bar = "none")
})
result <- min(effectiveSize(draws)) / seconds
"""
DP_GIBBS = """
capture.output(seconds <- cpu(
  rDPGibbs(Prior = list(), Data = list(y = as.matrix(data)), Mcmc = list(R = 500, nprint = 0))))
result <- seconds / 500
"""
SUR_GIBBS = """
system <- lapply(1:args$m, function(j)
  list(y = data[[paste0("y", j)]], X = cbind(1, as.matrix(data[c(2 * j - 1, 2 * j)]))))
capture.output(seconds <- cpu(
  fit <- rsurGibbs(list(regdata = system), Mcmc = list(R = args$draws, nprint = 0))))
slopes <- unclass(fit$betadraw)[-(1:100), -(3 * (1:args$m) - 2)]
result <- min(coda::effectiveSize(slopes)) / seconds
"""
SYSTEMFIT = """
fit <- function() systemfit(lapply(args$formulas, as.formula), "SUR", data = data, maxiter = 500,
                            tol = 1e-8, methodResidCov = "noDfCor")
invisible(fit())
result <- cpu(fit())
"""


def system(n, m):
    """Normal errors with correlation 0.5, and two regressors in each equation."""
    rng = np.random.default_rng(m)
    x, errors = rng.random((n, 2 * m)), rng.normal(size=(n, m)) + rng.normal(size=(n, 1))
    y = 1 + 3 * x[:, ::2] - 2 * x[:, 1::2] + errors
    names = [f"x{k + 1}" for k in range(2 * m)] + [f"y{j + 1}" for j in range(m)]
    formulas = [f"y{j + 1} ~ x{2 * j + 1} + x{2 * j + 2}" for j in range(m)]
    return formulas, pd.DataFrame(np.hstack([x, y]), columns=names)


def rate(formulas, rows, errors):
    """The least slope ESS a second, from the data frame to a converged summary."""
    rates = []
    for seed in range(5):
        model = ob.SUR(formulas, errors=errors, seed=seed)
        seconds, table = timed(lambda model=model: model.update(rows).summary())
        rates.append(table["ess"].drop("Intercept", level=1).min() / seconds)
    return np.median(rates)


def sweep_seconds(rows, draws):
    """Of one chain after its warm-up."""
    model = ob.SUR(FORMULAS, chains=1, seed=0).update(rows).sample(draws)
    return timed(lambda: model.sample(2 * draws))[0] / draws


def mixture():
    for n, draws, target in ((100, 5000, 50), (1000, 2000, 200)):
        peer = run_r(JAGS, simulate(n), ["rjags"], draws=draws)
        ours = rate(FORMULAS, simulate(n), "dp-mixture")
        yield Result(f"n = {n:,}", ours, peer, target, "JAGS", "ESS/s")
    rows = simulate(2000)
    errors = rows[["y1", "y2"]] - ob.SUR(FORMULAS, seed=0).update(rows).predict(rows)
    peer = run_r(DP_GIBBS, errors, ["bayesm"])
    ours = 1e3 * sweep_seconds(rows, 2000)
    yield Result("a sweep, n = 2,000", ours, peer and 1e3 * peer, 30, "rDPGibbs", "ms")


def normal():
    for m, n, draws, target in (
        (2, 100, 50_000, 2),
        (2, 10_000, 10_000, 20),
        (12, 10_000, 2000, 10),
    ):
        formulas, rows = system(n, m)
        peer = run_r(SUR_GIBBS, rows, ["bayesm", "coda"], m=m, draws=draws)
        ours = rate(formulas, rows, "normal")
        yield Result(f"m = {m}, n = {n:,}", ours, peer, target, "rsurGibbs", "ESS/s")


def classical():
    for m, n in ((5, 20), (12, 1000)):
        formulas, rows = system(n, m)
        peer = run_r(SYSTEMFIT, rows, ["systemfit"], formulas=formulas)
        ours = timed(lambda pair=(formulas, rows): ob.sur_mle(*pair), 5)[0]
        yield Result(f"sur_mle, m = {m}, n = {n:,}", ours, peer, 2, "systemfit")


def large():
    for n in (10_000, 100_000, 1_000_000):
        yield Result(
            f"a row of a sweep, n = {n:,}", 1e9 / n * sweep_seconds(simulate(n), 50), unit="ns"
        )
    ob.SUR(FORMULAS, seed=0).update(simulate(1_000_000)).sample(10, max_seconds=10)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    yield Result("peak memory of the process, four chains, n = 1,000,000", peak, unit="MB")


def main(names):
    warnings.filterwarnings("ignore", "The chains")
    for errors in ("normal", "dp-mixture"):  # compiles
        ob.SUR(FORMULAS, errors=errors).update(simulate(100)).summary()
    for study in (large, mixture, normal, classical):
        if study.__name__ in names or not names:
            report(study.__name__, study())


if __name__ == "__main__":
    main(sys.argv[1:])
