"""What `count_laws` gives, for a law with several linear predictors."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.families.compound.family import Form
from onlinebayes.families.compound.law import CompoundLaw, expected_counts
from onlinebayes.families.compound.sites import row_sites
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.assessment.working import Sites
from onlinebayes.posterior.counts import WIDEST_LAW
from onlinebayes.posterior.effects.draws import VALUES_AT_ONCE, Draws, predictor_draws
from onlinebayes.posterior.normal import covariance_root
from onlinebayes.posterior.part_predictors import diagonals

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

_NO_DRAWS = DrawStream(0)  # every draw from these laws is given its own generator
_LEAST_CURVATURE = 0.1  # the share that rows keep where the part as a whole curves upward
_MOST_LEVERAGE = 0.999  # a row that alone informs a predictor has one, but for the prior


def independent_law(
    form: Form, means: Floats, covs: Floats, stream: DrawStream = _NO_DRAWS
) -> CompoundLaw:
    """Of rows whose predictors are independent of one another's."""
    means = np.ascontiguousarray(means)
    covs = _within_widest(covs)

    def simulate(rng: np.random.Generator, size: int) -> Floats:
        if not covs.any():
            return np.broadcast_to(means, (size, *means.shape))
        noise = rng.standard_normal((size, *means.shape))
        return means + np.einsum("ikn,sin->sik", covariance_root(covs), noise)

    return CompoundLaw(form, means, covs, simulate, stream=stream)


def given_draws(posterior: "Posterior", rows: Floats, chosen: Ints) -> Iterator[Any]:
    draws = _joint_draws(posterior, rows)
    certain = np.zeros((len(rows), N_PARTS, N_PARTS))
    for run in runs(len(chosen), VALUES_AT_ONCE // (N_PARTS * len(rows))):
        for predictors in draws(chosen[run]):
            yield independent_law(_form(posterior), predictors, certain)


def forecast_draws(posterior: "Posterior", rows: Floats) -> Draws:
    draws = _joint_draws(posterior, rows)
    return lambda chosen: expected_counts(_form(posterior), draws(chosen)).T


def sites(posterior: Any, output: int, seen: Observations) -> Sites:
    """Of one of the law's parts, given the others.

    Some rows curve upward. They count as flat, and the others give up as much of their curvature.
    """
    family = posterior.response.family
    part = family.parts[output]
    means, _, slopes, curvatures = _sites(posterior, seen)
    own = curvatures[:, part, part]
    weights = own.clip(0)
    weights *= max(own.sum() / max(weights.sum(), 1e-300), _LEAST_CURVATURE)
    basis = posterior.part(family.names[output]).bases[0]
    return Sites.of_rows(basis, seen.rows, means[:, part], slopes[:, part], weights)


def left_out(posterior: "Posterior", seen: Observations) -> tuple[Any, Any, Floats, Floats]:
    """The fields of `LeftOut`. N(m, V) becomes N(m − V'g, V'), where V' = (I − VW)⁻¹ V."""
    means, covs, slopes, curvatures = _sites(posterior, seen)
    shares = covs @ curvatures
    leverages = np.linalg.eigvals(shares).real.max(axis=1)
    shares *= (_MOST_LEVERAGE / np.maximum(leverages, _MOST_LEVERAGE))[:, None, None]
    widened = _within_widest(np.linalg.solve(np.eye(N_PARTS) - shares, covs))
    cavity = means - np.einsum("ikn,in->ik", widened, slopes), widened
    without, within = (independent_law(_form(posterior), *each) for each in (cavity, (means, covs)))
    return without, within, leverages.clip(None, _MOST_LEVERAGE), np.zeros(seen.size)


def _form(posterior: Any) -> Form:
    return posterior.response.family.form


def _within_widest(covs: Floats) -> Floats:
    narrowing = np.sqrt(WIDEST_LAW / np.maximum(diagonals(covs), WIDEST_LAW))
    return covs * narrowing[:, None] * narrowing[:, :, None]


def _sites(posterior: Any, seen: Observations) -> tuple[Floats, Floats, Floats, Floats]:
    means, covs, _ = posterior.response.at(posterior.forecaster, seen.rows).moments()
    observed = np.ascontiguousarray(seen.y), 1.0 * seen.censored
    return means, covs, *row_sites(_form(posterior), *observed, means, covs)


def _joint_draws(posterior: Any, rows: Floats) -> Callable[[Ints], Floats]:
    """From the numbers of some draws to `(draws, rows, 3)`."""
    family = posterior.response.family
    parts = {
        part: predictor_draws(posterior.part(name), 0, rows, part=part)
        for part, name in zip(family.parts, family.names, strict=True)
    }

    def draws(chosen: Ints) -> Floats:
        found = np.zeros((len(chosen), len(rows), N_PARTS)) + family.constants
        for part, own in parts.items():
            found[:, :, part] = own(chosen).T
        return found

    return draws
