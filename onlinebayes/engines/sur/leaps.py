"""Independence Metropolis moves, or *leaps*, for Student-t errors on many rows.

A leap proposes all the parameters at once from the Laplace approximation, and is accepted by the
exact density. That takes one light pass over the rows, and no random number for any row. A few
proposals come from a t law, whose heavy tails bring back a chain that is far from the mode.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.sur.inputs import CovariancePrior, StackedRows, StackedTerms, SURChain
from onlinebayes.engines.sur.matrices import covariance_of, pack
from onlinebayes.engines.sur.student_density import log_density, unpack_whitener
from onlinebayes.engines.sur.student_mode import Laplace, StudentPosterior
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.numerics.linalg import copy_vector, dot
from onlinebayes.numerics.runs import runs

_HEAVY_SHARE = 0.05  # of proposals, most of which are wasted
_HEAVY_DF = 4.0  # of those proposals' t law
_FEWEST_ROWS = 500  # with fewer, Gibbs sweeps take less time than finding the mode
_ROWS_A_PARAMETER = 15  # with fewer, the posterior is too far from normal to try
_MOST_LEVERAGE = 0.1  # a coefficient that rests on a few rows has their heavy tails
_ROWS_AT_ONCE = 4096  # to bound the memory of their products
_FIRST_NU = 5.0  # where the search starts: heavy tails, with a variance
_TRIALS = 40  # proposals, from which the rate of acceptance is known to about 0.05
_LEAST_ACCEPTANCE = 0.4  # below it, chains now and then stick for long
_REPEATED_SHARE = 0.08  # of draws, that may equal the last


class Leaps(NamedTuple):
    proposal: Laplace
    per_draw: int


def plan_leaps(
    rows: StackedRows,
    terms: StackedTerms,
    prior: CovariancePrior,
    variances: Floats,
    nu: float | None,
) -> Leaps | None:
    """None where Gibbs sweeps serve better. It follows from the rows alone, so it is not saved."""
    dense, count = rows.dense.shape
    triangle = np.diag(variances**-0.5)[np.tril_indices(len(variances))]
    start = np.concatenate([np.zeros(dense), triangle, [math.log(nu or _FIRST_NU)]])
    if terms.needs.spans or count < max(_FEWEST_ROWS, _ROWS_A_PARAMETER * len(start)):
        return None
    if _largest_leverage(rows, terms) > _MOST_LEVERAGE:
        return None
    posterior = StudentPosterior(rows, terms, prior)
    with np.errstate(all="ignore"):  # a wild row may overflow, and then no mode is found
        proposal = posterior.laplace(start)
        acceptance = _acceptance(posterior, proposal) if proposal else 0.0
    if proposal is None or not acceptance >= _LEAST_ACCEPTANCE:
        return None
    per_draw = math.ceil(math.log(_REPEATED_SHARE) / math.log1p(-acceptance))
    return Leaps(Laplace(*map(np.ascontiguousarray, proposal)), per_draw)


def _largest_leverage(rows: StackedRows, terms: StackedTerms) -> float:
    """Of any row in any equation, under least squares."""
    largest = 0.0
    for equation in np.unique(terms.equations):
        columns = rows.dense[terms.equations == equation]
        inverse = np.linalg.pinv(columns @ columns.T, hermitian=True)
        for run in runs(columns.shape[1], _ROWS_AT_ONCE):
            some = columns[:, run]
            largest = max(largest, np.einsum("ai,ai->i", inverse @ some, some).max())
    return largest


def _acceptance(posterior: StudentPosterior, proposal: Laplace) -> float:
    """The share of leaps that a settled chain would take, by importance sampling."""
    normals = np.random.default_rng(0).standard_normal((_TRIALS, len(proposal.whitener)))
    points = proposal.centre + normals @ proposal.root.T
    logs = np.array([*map(posterior.log_density, points)]) + 0.5 * (normals**2).sum(axis=1)
    weights = np.exp(logs - logs.max())
    return (1 - _HEAVY_SHARE) * np.minimum.outer(weights, weights).mean() / weights.mean()


@kernel
def run_leaps(
    rng: np.random.Generator,
    rows: StackedRows,
    terms: StackedTerms,
    prior: CovariancePrior,
    leaps: Leaps,
    chain: SURChain,
    out: Floats,
) -> None:
    """One draw for each row of `out`, which records θ, the triangle of Ω, and ν."""
    size, count = rows.responses.shape
    dense = len(rows.dense)
    proposal = leaps.proposal
    whitener = np.zeros((size, size))
    covariance = np.zeros((size, size))
    work = np.zeros((size + 2, count))
    point = np.zeros(len(proposal.centre))
    deviates = np.zeros(len(proposal.whitener))
    _standardise(proposal, chain, point, deviates)
    _place(proposal, deviates, point)  # a chain's start may be outside the constraints
    _take(point, prior, chain)
    weight = log_density(rows, terms, prior, point, whitener, work) - _log_proposal(deviates)
    for draw in range(len(out)):
        for _ in range(leaps.per_draw):
            _propose(rng, deviates)
            _place(proposal, deviates, point)
            new = log_density(rows, terms, prior, point, whitener, work) - _log_proposal(deviates)
            if new + rng.standard_exponential() > weight:
                weight = new
                _take(point, prior, chain)
        copy_vector(chain.coefficients, out[draw])
        covariance_of(chain.factor, covariance)
        pack(covariance, out[draw][dense:])
        out[draw, -1] = chain.scalars[0]


@leaf
def _standardise(proposal: Laplace, chain: SURChain, scratch: Floats, deviates: Floats) -> None:
    copy_vector(chain.coefficients, scratch)
    pack(chain.factor, scratch[len(chain.coefficients) :])
    scratch[-1] = math.log(chain.scalars[0])
    for a in range(len(scratch)):
        scratch[a] -= proposal.centre[a]
    for a in range(len(deviates)):
        deviates[a] = dot(proposal.whitener[a], scratch)


@leaf
def _place(proposal: Laplace, deviates: Floats, point: Floats) -> None:
    for a in range(len(point)):
        point[a] = proposal.centre[a] + dot(proposal.root[a], deviates)


@leaf
def _take(point: Floats, prior: CovariancePrior, chain: SURChain) -> None:
    copy_vector(point[: len(chain.coefficients)], chain.coefficients)
    unpack_whitener(point, chain.factor)
    if prior.nu_shape > 0.0:
        chain.scalars[0] = math.exp(point[-1])


@leaf
def _propose(rng: np.random.Generator, deviates: Floats) -> None:
    spread = 1.0
    if rng.random() < _HEAVY_SHARE:
        spread = math.sqrt(0.5 * _HEAVY_DF / rng.standard_gamma(0.5 * _HEAVY_DF))
    for a in range(len(deviates)):
        deviates[a] = spread * rng.standard_normal()


@leaf
def _log_proposal(deviates: Floats) -> float:
    """The log density of `_propose`, but for a power of 2π."""
    squares = dot(deviates, deviates)
    shape = 0.5 * _HEAVY_DF
    half = 0.5 * len(deviates)
    normal = math.log(1.0 - _HEAVY_SHARE) - 0.5 * squares
    heavy = math.log(_HEAVY_SHARE) + math.lgamma(shape + half) - math.lgamma(shape)
    heavy -= half * math.log(shape) + (shape + half) * math.log1p(squares / _HEAVY_DF)
    return max(normal, heavy) + math.log1p(math.exp(-abs(normal - heavy)))
