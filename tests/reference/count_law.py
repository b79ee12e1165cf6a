"""The predictive law of a count by brute force: SciPy's laws on a very fine grid of log means."""

import numpy as np
from scipy import special, stats


def _given(function, k, eta, kappa):
    mean = np.exp(eta)
    if function == "pmf":  # the density of a beta variate, which SciPy computes without loss
        p, q = mean / (kappa + mean), kappa / (kappa + mean)
        density = np.where(p < q, stats.beta.pdf(p, k + 1, kappa), stats.beta.pdf(q, kappa, k + 1))
        return density * q / (kappa + k)
    near, far = special.betainc, special.betaincc
    if function == "cdf":
        near, far = far, near
    small = mean < kappa
    out = np.empty(len(eta))
    out[small] = near(k + 1, kappa, mean[small] / (kappa + mean[small]))
    out[~small] = far(kappa, k + 1, kappa / (kappa + mean[~small]))
    return out


def brute_force(function, k, m, v, kappa):
    """`function` is "pmf", "cdf" or "sf". Panels follow both the normal and the count's edge."""
    if v == 0:
        return _given(function, k, np.array([m]), kappa)[0]
    sd, width = np.sqrt(v), min(np.sqrt(1 / (k + 1) + 1 / kappa), 0.5)
    steps = np.linspace(-24, 24, 49)
    edges = np.unique([*(m + sd * steps), *(np.log(k + 1) + width * steps)])
    edges = edges[np.abs(edges - m) <= 24.001 * sd]
    nodes, weights = np.polynomial.legendre.leggauss(12)
    half = np.diff(edges)[:, None] / 2
    eta = (edges[:-1, None] + half * (1 + nodes)).ravel()
    return (half * weights).ravel() @ (stats.norm.pdf(eta, m, sd) * _given(function, k, eta, kappa))
