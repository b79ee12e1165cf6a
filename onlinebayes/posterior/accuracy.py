"""The accuracy of an approximate law against draws from the exact one: 100 (1 − ½∫|q − p|)."""

import functools
from collections.abc import Callable, Iterable, Iterator
from statistics import NormalDist
from typing import Any

import numpy as np

from onlinebayes.design.term_names import term_name
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.diagnostics import diagnose
from onlinebayes.posterior.parameters import GaussianParameters
from onlinebayes.posterior.posterior import Posterior

Cdf = Callable[[Floats], Any]
COLUMNS = ["accuracy", "shift", "sd_ratio", "ess"]

_BINS = 200  # each then holds 50 of the usual 10,000 effective draws
_FEWEST_TERMS, _MOST_TERMS = 3, 40  # the first three catch a shift, a scale and a skew
_ROWS_AT_ONCE = 32  # bounds the memory of their draws


def accuracy_score(draws: Floats, ess: float, cdf: Callable[[Floats], Floats]) -> float:
    """From draws of p, their effective number, and the distribution function of q.

    The draws cut the line into bins of equal mass under p, whose mass under q is known exactly.
    A histogram of the difference would be mostly noise, so the difference is expanded in
    polynomials of the bins' normal scores, of which as many are kept as stand above the noise.
    With 20,000 effective draws, a perfect q scores about 99.5.
    """
    ordered = np.sort(draws)
    edges = ordered[np.arange(1, _BINS) * len(ordered) // _BINS]
    gaps = np.diff(cdf(edges) - np.searchsorted(ordered, edges) / len(ordered), prepend=0, append=0)
    terms = gaps @ _polynomials()
    noise = 1 / (_BINS * min(ess, len(ordered)))  # the variance of each term
    gains = np.cumsum(terms**2 - 3 * noise)
    kept = _FEWEST_TERMS + int(gains[_FEWEST_TERMS - 1 :].argmax())
    if gaps @ gaps - terms[:kept] @ terms[:kept] < 2 * _BINS * noise:  # or else it is too sharp
        gaps = _polynomials()[:, :kept] @ terms[:kept]
    return float(100 * max(1 - np.abs(gaps).sum() / 2, 0.0))


@functools.cache
def _polynomials() -> Floats:
    """Orthonormal over the bins, from degree one."""
    scores = np.array([NormalDist().inv_cdf((j + 0.5) / _BINS) for j in range(_BINS)])
    powers = np.polynomial.chebyshev.chebvander(scores / scores[-1], _MOST_TERMS)
    return np.linalg.qr(powers)[0][:, 1:]


def scores(blocks: Iterable[Floats], laws: list[Cdf], means: Floats, sds: Floats) -> Floats:
    """`COLUMNS` for each law. `blocks` are draws `(chains, draws, quantities)`, a few at a time."""
    found = np.empty((len(laws), 4))
    row = 0
    for block in blocks:
        for draws, ess in zip(block.T, diagnose(block).ess, strict=True):
            found[row] = 100.0, 0.0, 1.0, ess  # a quantity that neither model lets vary
            if sd := draws.std():
                score = accuracy_score(draws.ravel(), ess, laws[row])
                found[row, :3] = score, (means[row] - draws.mean()) / sd, sds[row] / sd
            row += 1
    return found


def predictor_draws(exact: Posterior, batch: Any, term: str | None) -> Iterator[Floats]:
    """Blocks for `scores`, of a sampled posterior's linear predictor or of one term in it."""
    basis = exact.bases[0]
    name = term and term_name(basis.formula, term)
    rows = exact.read(batch, {0: name})
    at_rows: Any = exact.coefficients[0].predictor(basis, name).at(rows)
    chains = len(exact.law.draws(exact.seed))
    for run in runs(len(rows), _ROWS_AT_ONCE):
        values = at_rows.part(run).draws(np.random.default_rng(0))
        yield values.T.reshape(chains, -1, len(values))


def parameter_cdfs(law: GaussianParameters) -> dict[str, Cdf]:
    """By name, for all but a parameter that is fixed."""
    normals = list(map(normal_cdf, law.mean, np.linalg.norm(law.root, axis=1)))
    for places, draws in law.shaped():
        for place, own in zip(places, draws, strict=True):
            normals[place] = _sampled_cdf(own)
    grids = [functools.partial(_grid_cdf, g) if len(g.logs) > 1 else None for g in law.grids]
    sampled = map(_sampled_cdf, law.joint.T)
    pairs = zip(law.parameters, [*normals, *grids, *sampled], strict=True)
    return {parameter.name: cdf for parameter, cdf in pairs if cdf}


def _sampled_cdf(draws: Floats) -> Cdf:
    """Its normal score is linear between a few quantiles, so that the draws' noise is smoothed."""
    from scipy.special import ndtr, ndtri

    count = 3 + round(len(np.unique(draws)) ** (1 / 3))
    knots = ndtri(0.5 / len(draws)) * np.linspace(1, -1, count)
    quantiles = np.quantile(draws, ndtr(knots))
    return lambda x: ndtr(np.interp(x, quantiles, knots))


def normal_cdf(mean: float, sd: float) -> Cdf:
    from scipy.special import ndtr

    return lambda x: ndtr((x - mean) / max(sd, 1e-300))


def _grid_cdf(grid: Grid, x: Floats) -> Floats:
    """Each atom stands for the stretch of a smooth density about it."""
    from scipy.interpolate import PchipInterpolator

    padded = np.pad(grid.logs, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    below = np.append(0, np.cumsum(grid.probabilities))
    return PchipInterpolator(edges, below)(np.log(x).clip(edges[0], edges[-1]))
