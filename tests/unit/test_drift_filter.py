"""The drift filter against quadrature and against a Gaussian process."""

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import onlinebayes as ob
from onlinebayes.families.negative_binomial import NegativeBinomial
from tests.reference.drift_process import counts, covariance


@numba.njit
def row_evidence(family, y, kappa, weight, m, v, at):
    return family.evidence(y, kappa, weight, m, v, at, False)[0]


@pytest.mark.parametrize(
    ("y", "kappa", "m", "v"),
    [(0, 5, -2, 0.3), (1, 1e6, -1, 0.3), (3, 0.5, 2, 0.5), (1000, 1000, 0, 1), (40, 10, 3, 0.05)],
)
def test_one_row_matches_quadrature(y, kappa, m, v):
    eta = np.linspace(-12, 12, 200_001)
    likelihood = stats.nbinom.logpmf(y, kappa, kappa / (kappa + np.exp(eta)))
    joint = np.exp(likelihood + stats.norm.logpdf(eta, m, v**0.5))
    mean = np.average(eta, weights=joint)
    variance = np.average((eta - mean) ** 2, weights=joint)
    perfect = stats.nbinom.logpmf(y, kappa, kappa / (kappa + y))
    evidence, slope, w, *_ = row_evidence(NegativeBinomial(), *map(float, (y, kappa, 1, m, v, m)))
    assert evidence + perfect == pytest.approx(np.log(np.trapezoid(joint, eta)), abs=0.005)
    assert m + v * slope == pytest.approx(mean, abs=0.02 * variance**0.5)
    assert v / (1 + v * w) == pytest.approx(variance, rel=0.02)


@pytest.mark.parametrize("shared", [False, True], ids=["blocks", "linked"])
@pytest.mark.parametrize("by_rows", [False, True], ids=["batch", "rows"])
def test_nearly_normal_counts_match_a_gaussian_process(shared, by_rows):
    """With known spreads, huge counts and a large kappa, log y is a Gaussian process."""
    rng, n, kappa = np.random.default_rng(0), 2300, 400.0
    t, g = np.cumsum(rng.exponential(size=n)), rng.integers(3, size=n)
    t, g = np.r_[t, t[-1] + [0.5, 3, 3, 40, 40, 41]], np.r_[g, 0, 0, 1, 1, 7, 7]
    x, known = (
        rng.normal(size=n + 6),
        {"drift(by=g, half_life=inf)": 0.01, "drift(by=g, half_life=8)": 0.1},
    )
    cov = covariance(t, g, 0.01, start=0.3) + covariance(t, g, 0.1, 8)
    if shared:
        known["drift(half_life=inf)"], cov = 0.02, cov + covariance(t, 0 * g, 0.02)
    eta = 15 + 0.5 * x + np.linalg.cholesky(cov + 1e-10 * np.eye(n + 6)) @ rng.normal(size=n + 6)
    rows = pd.DataFrame({"y": counts(rng, eta, kappa), "x": x, "g": g, "t": t})
    sds = known | {"drift(by=g, half_life=inf)[start]": 0.3}
    prior = {f"sd({name})": ob.LogNormal(np.log(sd), 1e-4) for name, sd in sds.items()}
    prior |= {"Intercept": ob.Normal(15, 1), "x": ob.Normal(0, 1)}
    formula = f"y ~ x + {' + '.join(known)}"
    model = ob.NegativeBinomialRegression(formula, time="t", kappa=kappa, prior=prior, seed=0)
    model.update(rows[: n - 200 * by_rows])
    for row in rows[n - 200 * by_rows : n].to_dict("records"):
        model.update(row)

    cov += 1 + np.outer(x, x)
    residuals = np.log(rows.y[:n]) - 15 + 0.5 / kappa
    inverse = np.linalg.inv(cov[:n, :n] + np.eye(n) / kappa)
    mean = 15 + cov[n:, :n] @ inverse @ residuals
    joint = cov[n:, n:] - cov[n:, :n] @ inverse @ cov[:n, n:]
    sd, slope_sd = np.sqrt(joint.diagonal()), np.sqrt(1 - x[:n] @ inverse @ x[:n])
    slope, table = model.summary().loc["x"], model.linear_predictor(rows[n:])
    assert slope["mean"] == pytest.approx(x[:n] @ inverse @ residuals, abs=0.1 * slope_sd)
    assert slope["sd"] == pytest.approx(slope_sd, rel=0.02)
    assert np.abs((table["mean"] - mean) / sd).max() < 0.05
    np.testing.assert_allclose(table["sd"], sd, rtol=0.02)
    assert np.abs((np.log(model.predict(rows[n:])) - mean - sd**2 / 2) / sd).max() < 0.05
    drawn = np.cov(np.log(model.predictive(rows[n:]).rvs(80_000)).T) - np.eye(6) / kappa
    assert np.abs((drawn - joint) / np.outer(sd, sd)).max() < 0.06
