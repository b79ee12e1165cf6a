"""Joint draws of a linear predictor. Draw number d is the same one in every call and every term."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.keyed import keyed_normals
from onlinebayes.posterior.normal import (
    LEVEL_SCALE,
    GaussianCoefficients,
    covariance_root,
    group_loadings,
)
from onlinebayes.posterior.parameters import CHAINS, DRAWS, GaussianParameters, SampledParameters
from onlinebayes.posterior.sampled import SampledCoefficients, SampledPredictor
from onlinebayes.posterior.tiered import TieredCoefficients

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

VALUES_AT_ONCE = 2**22
"""Rows times draws: 32 MB."""

_MOST_VALUES = 10**8  # rows times draws: a second or two
_FEWEST_DRAWS = 200  # they give an sd to 5%

_KEYS_A_PART = 2**40  # more than any model has effects

Draws = Callable[[Ints], Floats]
"""From the numbers of some draws to their values at fixed rows, `(rows, draws)`."""


def shape_of_draws(posterior: "Posterior") -> tuple[int, int]:
    """The chains of `draws()`, and the draws in each."""
    if isinstance(posterior.law, SampledParameters):
        chains, draws, _ = posterior.law.values.shape
        return chains, draws
    return CHAINS, DRAWS


def spaced_draws(posterior: "Posterior", most: int | None = None) -> Ints:
    """The numbers of all the draws, or of at most so many that are evenly spaced."""
    chains, draws = shape_of_draws(posterior)
    total = chains * draws
    return np.linspace(0, total - 1, min(most or total, total)).round().astype(np.intp)


def affordable_draws(posterior: "Posterior", rows: Floats) -> Ints:
    """The numbers of all the draws, or of fewer where the rows are many."""
    return spaced_draws(posterior, max(_MOST_VALUES // len(rows), _FEWEST_DRAWS))


def predictor_draws(
    posterior: "Posterior", output: int, rows: Floats, term: str | None = None, part: int = 0
) -> Draws:
    """Of one output's linear predictor at coded rows, or of one term in it.

    The groups of each `part` of a law get random numbers of their own.
    """
    basis = posterior.bases[output % len(posterior.bases)]
    coefficients = posterior.coefficients[output]
    if isinstance(coefficients, GaussianCoefficients):
        return _gaussian_draws(posterior, coefficients, basis, rows, term, part)

    if isinstance(coefficients, TieredCoefficients):
        tiered = coefficients.predictor(basis, term).at(rows)
        centres = tiered.moments().mean[:, None]
        shared = _gamma_noise(posterior)[:, : coefficients.root.shape[1]]
        seed = posterior.seed
        return lambda chosen: centres + tiered.numbered(seed, chosen, shared[chosen].T, part)

    def generator(chosen: Ints) -> np.random.Generator:
        return np.random.default_rng([*posterior.seed, output + part, chosen[0]])

    if isinstance(coefficients, SampledCoefficients):
        sampled = coefficients.predictor(basis, term).at(rows)
        return lambda chosen: sampled.draws(generator(chosen), chosen)

    # A drift's path is simulated through the rows' times, so its draws are joint within one call.
    drifting = coefficients.predictor(basis, term).at(rows)
    mean = drifting.moments().mean[:, None]
    return lambda chosen: mean + drifting.deviations(generator(chosen), np.zeros(len(chosen))).T


def _gaussian_draws(
    posterior: "Posterior",
    coefficients: GaussianCoefficients,
    basis: Basis,
    rows: Floats,
    term: str | None,
    part: int,
) -> Draws:
    layout = basis.layout
    gamma = coefficients.mean + _gamma_noise(posterior) @ coefficients.root.T
    transform = basis.transform if term is None else basis.term_transform(term)
    stored = SampledPredictor(layout, gamma @ transform.T, None, LEVEL_SCALE, None, term is None)
    dense = stored.at(rows)
    unused = np.random.default_rng(0)  # only eliminated effects would draw from it
    grouping = layout.grouping
    factor = basis.absorbed
    own, shared = factor.shares(term) if factor else (term in (None, basis.eliminated_term), 0)
    if grouping is None or not (own or shared):
        return lambda chosen: dense.draws(unused, chosen)

    reference = factor.order[0] if factor else 0  # it is listed after the rows' own levels
    levels = np.append(rows[:, grouping.factor], reference).astype(np.intp)
    codes, places = np.unique(levels, return_inverse=True)
    groups = coefficients.gaussian.groups
    lines = groups[np.minimum(codes, len(groups) - 1)]
    gains = lines[:, :, : layout.size]
    roots = covariance_root(lines[:, :, layout.size : -1])
    keys = codes[:, None] * roots.shape[1] + np.arange(roots.shape[1]) + part * _KEYS_A_PART
    _, loadings = group_loadings(layout, rows)

    def draws(chosen: Ints) -> Floats:
        effects = roots @ keyed_normals(posterior.seed, keys, chosen) + lines[:, :, -1:]
        effects -= np.tensordot(gains, basis.transform @ gamma[chosen].T, 1)
        values = dense.draws(unused, chosen)
        for effect, loading in enumerate(loadings.T):
            values += own * loading[:, None] * effects[places[:-1], effect]
        return values + shared * effects[places[-1], 0] if shared else values

    return draws


def _gamma_noise(posterior: "Posterior") -> Floats:
    law = posterior.law
    assert isinstance(law, GaussianParameters)
    return law.noise(posterior.seed)
