"""Forecasts: the linear predictors, and the law of a response given those."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.posterior.means import Means
from onlinebayes.posterior.predictor import Coefficients, Part, Predictor

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

Panel = Callable[[Any], None]
"""Draws on one pair of axes."""


class Response(Protocol):
    """The posterior of the likelihood's own parameters, and how forecasts follow from it."""

    def predict(self, forecaster: "Forecaster", batch: Any) -> Floats: ...

    def predictive(self, forecaster: "Forecaster", batch: Any) -> Any: ...

    def panels(self, posterior: "Posterior", summary: Any, level: float) -> list[Panel]:
        """Those of `plot()`."""


@dataclass(eq=False)
class Forecaster:
    """It may lag the rows that `encoder` has read.

    There is a predictor for each output: several on one formula, or one on each formula.
    """

    encoder: Encoder
    predictors: Sequence[Predictor]
    response: Any
    stream: DrawStream
    bases: Sequence[Basis] = ()
    coefficients: Sequence[Coefficients] = ()
    other_parts: Sequence[Predictor] = ()  # of a count's law, beside its log mean

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        bases: Sequence[Basis],
        coefficients: Sequence[Coefficients],
        response: Response,
        stream: DrawStream,
        other_parts: Iterable[Part] = (),
    ) -> "Forecaster":
        predictors = [
            each.predictor(bases[output % len(bases)]) for output, each in enumerate(coefficients)
        ]
        others = [each.coefficients.predictor(each.basis) for each in other_parts]
        return cls(encoder, predictors, response, stream, bases, coefficients, others)

    @functools.cached_property
    def means(self) -> Means:
        """For sampled predictors."""
        return Means(self.encoder, self.predictors, len(self.bases))  # type: ignore[arg-type]


def read_responses(encoder: Encoder, batch: Any, equations: Sequence[int]) -> tuple[Floats, Floats]:
    """Coded rows, and some equations' responses in them."""
    responses = [encoder.responses[j] for j in equations]
    features = [each for formula in encoder.formulas for each in formula.features]
    rows = encoder.read_features(batch, features + responses if responses else None)
    return rows, rows[:, [encoder.response_slot(j) for j in equations]]
