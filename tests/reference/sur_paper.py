"""The Gibbs sweep of Jo, Seok and Choi (2016), written plainly."""

import numpy as np


def _wishart(rng, df, scale, count=()):
    normals = rng.normal(size=(*count, df, len(scale))) @ np.linalg.cholesky(scale).T
    return normals.mT @ normals


def _normal(rng, precision, linear):
    noise = np.linalg.cholesky(precision) @ rng.normal(size=(*linear.shape, 1))
    return np.linalg.solve(precision, linear[..., None] + noise)[..., 0]


def _densities(r, means, precisions):
    gaps = r - means
    distances = np.einsum("...j,...jk,...k", gaps, precisions, gaps)
    return np.sqrt(np.linalg.det(precisions)) * np.exp(-distances / 2)


def paper_chain(rng, X, y, sweeps, *, sd, alpha, tau, s, q, Q, h=3):
    """X is (n, m, p), with no intercepts. β and μ₀ are N(0, sd² I). Rows are [β, K, α, log τ]."""
    (n, m, p), inv = X.shape, np.linalg.inv
    (a0, b0), (a_tau, b_tau) = alpha, tau
    beta, mu0, S0, alpha, tau, out = np.zeros(p), y.mean(axis=0), Q, 1.0, 1.0, []
    labels, means, precisions = np.zeros(n, int), mu0[None], inv(np.cov(y.T))[None]
    for _ in range(sweeps):
        r = y - X @ beta
        spare_precisions = _wishart(rng, s, inv(s * S0), (n, h))
        spare_means = mu0 + _normal(rng, spare_precisions / tau, np.zeros((n, h, m)))
        for i in range(n):  # Neal's Algorithm 8
            counts = np.bincount(labels, minlength=len(means))
            counts[labels[i]] -= 1
            if not counts[labels[i]]:
                spare_means[i, 0], spare_precisions[i, 0] = means[labels[i]], precisions[labels[i]]
            all_means = np.concatenate([means, spare_means[i]])
            all_precisions = np.concatenate([precisions, spare_precisions[i]])
            weights = np.append(counts, [alpha / h] * h)
            weights = (weights * _densities(r[i], all_means, all_precisions)).cumsum()
            labels[i] = weights.searchsorted(rng.random() * weights[-1])
            if labels[i] >= len(means):
                means, precisions = all_means, all_precisions
        used, labels = np.unique(labels, return_inverse=True)
        means, precisions, K = means[used], precisions[used], len(used)

        rate = b0 - np.log(rng.beta(alpha + 1, n))
        odds = (a0 + K - 1) / (n * rate)
        alpha = rng.gamma(a0 + K - (rng.random() > odds / (1 + odds))) / rate

        for k in range(K):
            own = r[labels == k]
            linear = precisions[k] @ (mu0 / tau + own.sum(axis=0))
            means[k] = _normal(rng, (len(own) + 1 / tau) * precisions[k], linear)
            gaps, gap = own - means[k], means[k] - mu0
            scatter = s * S0 + gaps.T @ gaps + np.outer(gap, gap) / tau
            precisions[k] = _wishart(rng, s + len(own) + 1, inv(scatter))

        linear = np.einsum("kij,kj->i", precisions, means) / tau
        mu0 = _normal(rng, np.eye(m) / sd**2 + precisions.sum(axis=0) / tau, linear)
        spread = np.einsum("ki,kij,kj", means - mu0, precisions, means - mu0)
        tau = (b_tau + spread / 2) / rng.gamma(a_tau + m * K / 2)
        S0 = _wishart(rng, q + s * K, inv(q * inv(Q) + s * precisions.sum(axis=0)))

        weighted = X.mT @ precisions[labels]
        linear = np.einsum("ipj,ij->p", weighted, y - means[labels])
        beta = _normal(rng, np.eye(p) / sd**2 + (weighted @ X).sum(axis=0), linear)
        out.append([*beta, K, alpha, np.log(tau)])
    return np.array(out)
