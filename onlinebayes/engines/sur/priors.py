"""The priors of a SUR model. Defaults follow the data's scale, so that units do not matter."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from onlinebayes.design.priors import Law, fixed_prior
from onlinebayes.engines.sur.components import StackedComponents
from onlinebayes.engines.sur.inputs import CovariancePrior, MixturePrior, StackedTerms
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.engines.sur.statistics import net_responses
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.components import Needs

WIDTH = 10.0  # of the coefficients' default prior, in sds of the response
HYPERPRIORS = {
    "normal": ("df", "scale"),
    "student-t": ("df", "scale", "nu"),
    "dp-mixture": ("alpha", "tau", "s", "q", "Q"),
}
_GAMMAS = {"nu": (2.0, 0.1), "alpha": (2.0, 2.0), "tau": (1.5, 0.5)}  # shapes and rates
_FLOOR = 0.1  # of the covariance's prior scale: the least pivot of Ψ
_FEWEST_ROBUST, _MOST_ROBUST = 10, 1024  # rows, for a median absolute deviation
_MOST_DEVIATIONS = 3  # twice a normal law's sd, so that only wild rows meet this cap


def check_hyperprior(given: Any, errors: str, size: int) -> dict[str, Any]:
    """`hyperprior=` as plain numbers and lists."""
    allowed = HYPERPRIORS[errors]
    if not isinstance(given, Mapping | None) or any(key not in allowed for key in given or ()):
        raise OptionError(
            f"With errors={errors!r}, hyperprior= is a dict with some of the keys "
            f"{', '.join(allowed)}, not {given!r:.200}."
        )
    return {key: _checked(key, value, size) for key, value in (given or {}).items()}


def _checked(key: str, value: Any, size: int) -> Any:
    if key in ("df", "s", "q"):
        least = size + 1 if key == "s" else size - 1
        if isinstance(value, Real) and least < float(value) < math.inf:
            return float(value)
        reason = ", or the errors would have no variance" * (key == "s")
        raise OptionError(f"hyperprior[{key!r}] should be a number above {least}{reason}.")
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        array = np.array(math.nan)
    if key in _GAMMAS:
        if array.shape == (2,) and ((array > 0) & (array < math.inf)).all():
            return array.tolist()
        raise OptionError(f"hyperprior[{key!r}] should be a gamma law's (shape, rate).")
    square = array.shape == (size, size) and np.isfinite(array).all()
    if square and np.allclose(array, array.T, atol=0) and np.linalg.eigvalsh(array)[0] > 0:
        return array.tolist()
    raise OptionError(f"hyperprior[{key!r}] should be a positive definite {size} by {size} matrix.")


def coefficient_terms(
    stack: Stack,
    priors: Sequence[Mapping[str, Law]],
    constraints: Floats,
    components: StackedComponents,
) -> StackedTerms:
    """`priors` holds each equation's laws by name."""
    precision = np.zeros((stack.n_dense,) * 2)
    linear = np.zeros(stack.n_dense)
    for j, (basis, places) in enumerate(zip(stack.bases, stack.places, strict=True)):
        fixed = places[: basis.n_fixed]
        precision[np.ix_(fixed, fixed)], linear[fixed] = equation_prior(stack, j, priors[j])
    return StackedTerms(
        stack.equations[: stack.n_dense + len(stack.grouped)],
        precision,
        linear - precision @ stack.centre[: stack.n_dense],
        constraints if len(constraints) else None,  # None compiles no projection
        components.encoded,
        Needs.of(components.encoded),
    )


def equation_prior(stack: Stack, equation: int, prior: Mapping[str, Law]) -> tuple[Floats, Floats]:
    """The precision and linear term of an equation's unpenalised gamma."""
    pilot = stack.pilots[equation]
    return fixed_prior(stack.bases[equation], prior, WIDTH * pilot.spread, pilot.mean)


def error_variances(stack: Stack, rows: Floats | None = None) -> Floats:
    """Least squares' residual variances. Given the coded rows, wild ones cannot inflate them."""
    noise = np.array([pilot.noise for pilot in stack.pilots])
    if rows is not None and len(rows) >= _FEWEST_ROBUST:
        thinned = rows[:: len(rows) // _MOST_ROBUST + 1]
        some = net_responses(stack.sums.layouts, stack.sums.slots, thinned)
        deviations = np.abs(some - np.median(some, axis=1, keepdims=True))
        robust = _MOST_DEVIATIONS * np.median(deviations, axis=1)
        noise = np.where(robust > 0, np.minimum(noise, robust), noise)
    return noise**2


def _weight(stack: Stack) -> float:
    """How many rows the prior scale is worth: one while rows are few, and then ever less."""
    return min(1.0, sum(basis.n_fixed + 1 for basis in stack.bases) / stack.count)


def covariance_prior(
    stack: Stack, variances: Floats, given: Mapping[str, Any], learn_nu: bool
) -> CovariancePrior:
    scale = np.array(given.get("scale", _weight(stack) * np.diag(variances)))
    shape, rate = given.get("nu", _GAMMAS["nu"])
    return CovariancePrior(given.get("df", len(scale) + 1.0), scale, shape * learn_nu, rate)


def mixture_prior(stack: Stack, variances: Floats, given: Mapping[str, Any]) -> MixturePrior:
    """S₀ ~ Wishart(q, Q/q), so that Ψ = sS₀ has the rate q Q⁻¹/s.

    The floors keep tied or exactly dependent responses from shrinking Ψ without end.
    """
    s = given.get("s", 2 * len(variances) + 2.0)
    q = given.get("q", float(len(variances)))
    inverse = np.linalg.inv(given["Q"]) if "Q" in given else np.diag(1 / variances)
    floors = _FLOOR * _weight(stack) * variances * ("Q" not in given)
    gammas = (*given.get("alpha", _GAMMAS["alpha"]), *given.get("tau", _GAMMAS["tau"]))
    return MixturePrior(s, q, q / s * inverse, floors, *gammas)


def describe(
    prior: CovariancePrior | MixturePrior, nu: float | None, errors: str
) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Each law of the errors' prior, and the keys of `hyperprior=` that set it."""

    def diagonal(matrix: Floats) -> str:
        return f"diagonal {', '.join(f'{value:.4g}' for value in matrix.diagonal())}"

    if isinstance(prior, MixturePrior):
        mean = diagonal(prior.scale_df / prior.df * np.linalg.inv(prior.scale_rate))
        return {
            "alpha": (f"Gamma({prior.alpha_shape:g}, rate {prior.alpha_rate:g})", ("alpha",)),
            "1/tau": (f"Gamma({prior.tau_shape:g}, rate {prior.tau_rate:g})", ("tau",)),
            "V": (f"InverseWishart({prior.df:g}, {prior.df:g} S0)", ("s",)),
            "S0": (f"Wishart({prior.scale_df:g}, mean with {mean})", ("q", "Q")),
        }
    laws: dict[str, tuple[str, tuple[str, ...]]] = {
        "covariance": (f"InverseWishart({prior.df:g}, {diagonal(prior.scale)})", ("df", "scale"))
    }
    if errors == "student-t":
        learned = f"Gamma({prior.nu_shape:g}, rate {prior.nu_rate:g})", ("nu",)
        laws["nu"] = learned if nu is None else (f"fixed at {nu:g}", ())
    return laws
