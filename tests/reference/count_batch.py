"""Variational Bayes for counts on a dense matrix, written plainly: the twin of the kernels."""

import numpy as np
from scipy.special import expit
from scipy.stats import nbinom

POINTS, SHARES = np.polynomial.hermite_e.hermegauss(60)
SHARES = SHARES / SHARES.sum()


def sites(y, kappa, m, v, polya=False):
    """The weight w and the linear term z of each row."""
    if polya:
        c = np.sqrt((m - np.log(kappa)) ** 2 + v)
        w = (y + kappa) * np.tanh(c / 2) / (2 * c)
        return w, (y - kappa) / 2 + w * np.log(kappa)
    p = expit(m[:, None] + np.sqrt(v)[:, None] * POINTS - np.log(kappa))
    w = (y + kappa) * ((p * (1 - p)) @ SHARES)
    return w, y - (y + kappa) * (p @ SHARES) + w * m


def expected_log_likelihood(y, kappa, m, v):
    mean = np.exp(m[:, None] + np.sqrt(v)[:, None] * POINTS)
    return np.sum(nbinom.logpmf(y[:, None], kappa, kappa / (kappa + mean)) @ SHARES)


def fit(matrix, y, offset, kappa, prior_precision, prior_linear, polya=False):
    """The mean and the covariance of the coefficients."""
    m, v = np.log(y + 0.5), np.full(len(y), 0.01)
    for _ in range(400):
        w, z = sites(y, kappa, m, v, polya)
        cov = np.linalg.inv(matrix.T * w @ matrix + prior_precision)
        mean = cov @ (matrix.T @ (z - w * offset) + prior_linear)
        m = (m + matrix @ mean + offset) / 2
        v = (v + np.sum(matrix @ cov * matrix, axis=1)) / 2
    return mean, cov
