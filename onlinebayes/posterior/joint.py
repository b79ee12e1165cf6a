"""Forecasts of several responses whose errors are correlated within a row."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.errors import OptionError
from onlinebayes.families.joint.components import Components, unpack
from onlinebayes.families.joint.law import JointPredictive, Parts, chunks, conditioned, positions
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.posterior import joint_panels, panels
from onlinebayes.posterior.forecaster import Forecaster, Panel, read_responses
from onlinebayes.posterior.parameters import Parameter, SampledParameters
from onlinebayes.posterior.sampled import SampledAtRows
from onlinebayes.records import saved

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

_PREDICTIVE_DRAWS = 500  # enough for a log density to about 0.01
_FEWEST_DRAWS = 16
_CACHED_VALUES = 2**18  # of the rows' locations at once, so that they stay in the processor's cache
_QUANTILE_ERROR = 0.003  # in error sds, from averaging over too few draws


@saved("joint_response")
@dataclass(frozen=True, eq=False)
class Errors:
    """Draws of the errors' law, each with the leading axes `(chains, draws)`.

    `covariances` are lower triangles. `shapes` are the law's other parameters, by name. A mixture
    has `records` too: each draw's number of components, and then a row for each. If these
    draws are only a few of a run's, `whole` has the `parameters` of them all.
    """

    equations: list[str]
    law: str
    covariances: Floats
    shapes: dict[str, Floats]
    records: tuple[Ints, Floats] | None
    whole: SampledParameters | None = None

    def predict(self, forecaster: Forecaster, batch: Any, given: Any = None) -> Floats:
        if given is None:
            return forecaster.means.at(batch)
        return self.predictive(forecaster, batch, given).mean()

    def predictive(self, forecaster: Forecaster, batch: Any, given: Any = None) -> JointPredictive:
        known = [] if given is None else positions(given, self.equations, "given=")
        if len(known) == len(self.equations):
            raise OptionError("given= names every equation, so nothing is left to forecast.")
        rows, values = read_responses(forecaster.encoder, batch, known)

        def over(parts: Parts) -> Parts:
            return functools.partial(conditioned, parts, known, values) if known else parts

        every = few = self.parts(forecaster, rows, _PREDICTIVE_DRAWS)
        if (enough := _enough_draws(forecaster.bases)) < _PREDICTIVE_DRAWS:
            few = self.parts(forecaster, rows, enough)
        in_cache: Any = functools.partial(few, values=_CACHED_VALUES)  # type: ignore[call-arg]
        return JointPredictive(
            over(every),
            len(rows),
            [name for j, name in enumerate(self.equations) if j not in known],
            forecaster.stream,
            means=None if known else forecaster.means.at(batch),
            few=over(in_cache),
            one_law=not known,
        )

    def parts(self, source: "Forecaster | Posterior", rows: Floats, most: int) -> Parts:
        """The law of coded rows' responses, averaged over at most so many draws."""
        chosen, components = self.thinned(most)
        pairs: Any = zip(source.coefficients, source.bases, strict=True)
        at_rows = [each.chosen(chosen).predictor(basis).at(rows) for each, basis in pairs]
        return functools.partial(chunks, _Locations(at_rows), len(rows), components)

    def thinned(self, most: int) -> tuple[Ints, Components]:
        """At most so many draws, evenly spaced, and their laws of the errors."""
        size = len(self.equations)
        covariances = self.covariances.reshape(-1, self.covariances.shape[-1])
        count = min(most, len(covariances))
        chosen = np.linspace(0, len(covariances) - 1, count).round().astype(int)
        if self.records is not None:
            return chosen, Components.recorded(self.records, chosen, size)
        dfs = self.shapes["nu"].ravel()[chosen] if "nu" in self.shapes else np.full(count, np.inf)
        return chosen, Components.single(unpack(covariances[chosen], size), dfs)

    def alone(self, rows: int, stream: DrawStream) -> JointPredictive:
        """The law of so many new rows' errors."""
        chosen, components = self.thinned(_PREDICTIVE_DRAWS)
        zeros = functools.partial(_zeros, len(self.equations), len(chosen))
        parts = functools.partial(chunks, zeros, rows, components)
        return JointPredictive(parts, rows, self.equations, stream)

    @functools.cached_property
    def parameters(self) -> SampledParameters:
        """The rows of `error_summary()`."""
        if self.whole is not None:
            return self.whole
        names = self.equations
        sds, correlations = self.correlations()
        first, second = np.triu_indices(len(names), 1)
        spread = "scale" if self.law == "student-t" else "sd"
        pairs = zip(first, second, strict=True)
        parameters = (
            *(Parameter(f"{spread}({name})", "sd") for name in names),
            *(Parameter(f"cor({names[j]}, {names[k]})", "correlation") for j, k in pairs),
            *(Parameter(name, "shape") for name in self.shapes),
        )
        shapes = [each[..., None] for each in self.shapes.values()]
        values = np.concatenate([sds, correlations[..., first, second], *shapes], axis=-1)
        return SampledParameters(parameters, values)

    def correlations(self) -> tuple[Floats, Floats]:
        """Draws of the sds, and of the correlation matrix."""
        covariances = unpack(self.covariances, len(self.equations))
        sds = np.sqrt(covariances.diagonal(axis1=-2, axis2=-1))
        return sds, (covariances / (sds[..., None] * sds[..., None, :])).clip(-1, 1)

    def panels(self, posterior: "Posterior", summary: Any, level: float) -> list[Panel]:
        return [
            *joint_panels.errors(self, level),
            *panels.smooths(posterior, level),
            *joint_panels.densities(self),
        ]


@dataclass(frozen=True, eq=False)
class _Locations:
    """Draws of a run of rows' linear predictors, `(responses, rows, draws)`."""

    at_rows: Sequence[SampledAtRows]

    def __call__(self, run: slice) -> Floats:
        out = np.empty(
            (len(self.at_rows), run.stop - run.start, len(self.at_rows[0].source.stored))
        )
        for equation, each in enumerate(self.at_rows):
            out[equation] = each.part(run).draws(np.random.default_rng([equation, run.start]))
        return out


def _zeros(responses: int, draws: int, run: slice) -> Floats:
    return np.zeros((responses, run.stop - run.start, draws))


def _enough_draws(bases: Sequence[Basis]) -> int:
    """Draws differ by about sqrt(coefficients / rows) error sds, so many rows need few draws."""
    looseness = max(basis.size / basis.gram[0, 0] for basis in bases)
    return max(int(looseness / _QUANTILE_ERROR**2), _FEWEST_DRAWS)
