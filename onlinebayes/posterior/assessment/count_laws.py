"""The laws of fitted counts that comparisons and checks need, besides the predictive one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.families.counts.law import CountLaw, NegativeBinomialLaw
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.assessment import compound_laws
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.counts import WIDEST_LAW
from onlinebayes.posterior.effects.draws import VALUES_AT_ONCE, predictor_draws, spaced_draws

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

_NO_DRAWS = DrawStream(0)  # every draw from these laws is given its own generator
_MOST_LEVERAGE = 1 - 1e-6  # a row that alone informs its own mean has one, but for rounding
_NARROW = 0.05  # a variance up to which three Hermite points find a row's site
_FEW_POINTS, _MANY_POINTS = 3, 11


class LeftOut(NamedTuple):
    """Each row's law without it, and with it.

    `leverages` are the rows' shares in the precision of their own log means. `optimism` is what
    a row's log score under `law` still gains from its own effect on the other parameters.
    """

    law: Any
    within: Any
    leverages: Floats
    optimism: Floats


def independent_law(mean: Floats, variance: Floats | float, kappa: Grid) -> CountLaw:
    """Of rows whose log means are independent normals."""
    variance = np.minimum(np.broadcast_to(variance, mean.shape), WIDEST_LAW)
    kappas = np.exp(kappa.logs)

    def simulate(rng: np.random.Generator, size: int) -> tuple[Floats, Floats]:
        noise = np.sqrt(variance) * rng.standard_normal((size, len(mean)))
        return mean + noise, rng.choice(kappas, size, p=kappa.probabilities)

    return NegativeBinomialLaw(
        mean, variance, kappas, kappa.probabilities, simulate, stream=_NO_DRAWS
    )


def given_draws(posterior: "Posterior", rows: Floats, chosen: Ints) -> Iterator[Any]:
    """The rows' law given each of some draws of all the parameters."""
    if isinstance(posterior.response, CompoundCounts):
        yield from compound_laws.given_draws(posterior, rows, chosen)
        return
    log_means = predictor_draws(posterior, 0, rows)
    log_kappas = _log_kappas(posterior)
    for run in runs(len(chosen), VALUES_AT_ONCE // len(rows)):
        for draw, log_mean in zip(chosen[run], log_means(chosen[run]).T, strict=True):
            yield independent_law(log_mean, 0.0, _atom(log_kappas[draw]))


def sites(posterior: "Posterior", seen: Observations) -> tuple[Floats, Floats, Floats, Floats]:
    """Each row's log mean as N(m, v); and for its site's precision w and slope g, wv and vg.

    Stein's lemma gives those from the log-likelihood alone.
    """
    kappa = posterior.response.kappa  # type: ignore[attr-defined]
    mean, variance, _ = posterior.forecaster.predictors[0].at(seen.rows).moments()
    variance = np.minimum(variance, WIDEST_LAW)
    leverages, pulls = np.zeros((2, seen.size))
    for own, count in ((variance <= _NARROW, _FEW_POINTS), (variance > _NARROW, _MANY_POINTS)):
        points, shares = np.polynomial.hermite_e.hermegauss(count)
        part = seen.take(own)
        sd = np.sqrt(variance[own])
        for point, share in zip(points, shares / shares.sum(), strict=True):
            law = independent_law(mean[own] + sd * point, 0.0, _atom(kappa.centre))
            logs = share * part.log_likelihoods(law)
            leverages[own] += logs * (1 - point**2)
            pulls[own] += logs * sd * point
    return mean, variance, leverages, pulls


def left_out(posterior: "Posterior", seen: Observations) -> LeftOut:
    """By the cavity: each row's Gaussian site is divided out of the law of its log mean.

    N(m, v) becomes N(m - v' g, v'), where v' = v / (1 - wv).
    """
    if isinstance(posterior.response, CompoundCounts):
        return LeftOut(*compound_laws.left_out(posterior, seen))
    kappa = posterior.response.kappa  # type: ignore[attr-defined]
    mean, variance, leverages, pulls = sites(posterior, seen)
    leverages = leverages.clip(None, _MOST_LEVERAGE)
    widening = np.minimum(1 / (1 - leverages), WIDEST_LAW / variance.clip(1e-300))
    cavity = mean - widening * pulls, widening * variance
    low, high = (
        seen.log_likelihoods(independent_law(*cavity, _atom(kappa.centre + side * kappa.spread)))
        for side in (-1, 1)
    )
    optimism = 2 * (np.logaddexp(low, high) - np.log(2)) - low - high
    within = independent_law(mean, variance, kappa)
    return LeftOut(independent_law(*cavity, kappa), within, leverages, optimism)


def _atom(log_kappa: float) -> Grid:
    return Grid(np.array([log_kappa]), np.ones(1), discrete=True)


def _log_kappas(posterior: "Posterior") -> Floats:
    """One for each row of `draws()`."""
    for place, parameter in enumerate(posterior.parameters):
        if parameter.kind == "dispersion":
            return np.log(posterior.law.draws(posterior.seed)[..., place]).ravel()
    kappa = posterior.response.kappa  # type: ignore[attr-defined]
    return np.full(len(spaced_draws(posterior)), kappa.centre)
