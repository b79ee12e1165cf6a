"""The quantile paper's Gibbs sampler, written plainly: dense algebra on every row, every sweep."""

import numpy as np


def plain_gibbs(rng, design, response, tau, prior, components, sweeps):
    """Draws of the coefficients, each block's sd and σ.

    `prior` has the fields of the product's; its precision covers the first columns only. Each of
    `components` has one half-Cauchy sd.
    """
    rows, size = design.shape
    fixed = len(prior.linear)
    blocks = [(each.start, each.start + each.count) for each in components]
    scales = np.array([each.laws[0].scale * each.units[0] for each in components])
    beta, sds = np.linalg.lstsq(design, response)[0], scales.copy()
    stretches, draws = np.r_[prior.stretches, np.ones(size - fixed)], []
    for _ in range(sweeps):
        residuals = response - design @ beta
        loss = residuals @ (tau - (residuals < 0))
        scale = prior.fixed_scale or (prior.rate + loss) / rng.gamma(prior.shape + rows)
        weights = rng.wald(1 / (2 * scale * np.abs(residuals)), 1 / (4 * scale**2))

        precision = design.T * weights @ design
        linear = design.T @ (weights * response + (tau - 0.5) / scale)
        precision[:fixed, :fixed] += prior.precision
        linear[:fixed] += prior.linear
        for (start, stop), sd in zip(blocks, sds, strict=True):
            precision[range(start, stop), range(start, stop)] += (sd * stretches[start:stop]) ** -2
        factor = np.linalg.cholesky(precision)
        beta = np.linalg.solve(precision, linear + factor @ rng.standard_normal(size))

        for j, (start, stop) in enumerate(blocks):
            auxiliary = rng.exponential() / (sds[j] ** -2 + scales[j] ** -2)
            squares = np.sum((beta / stretches)[start:stop] ** 2)
            sds[j] = np.sqrt((auxiliary + squares / 2) / rng.gamma((stop - start + 1) / 2))
        draws.append([*beta, *sds, scale])
    return np.array(draws)
