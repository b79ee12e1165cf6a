"""What rows say of the scales, as a quadratic that can be carried to other values."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import diagonal
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved

NO_COEFFICIENTS = np.empty(0)

_WILD_SCORE = 8.0  # a row with a larger one is an outlier


@saved("drift_scale_evidence")
class ScaleEvidence(NamedTuple):
    """A log-likelihood of the log scales, by its gradient and its information at `logs`.

    If the law has other predictors, it is also of their `coefficients`, which come last.
    """

    logs: Floats
    gradient: Floats
    information: Floats
    coefficients: Floats = NO_COEFFICIENTS

    @staticmethod
    def of_scores(
        logs: Floats,
        scores: Floats,
        shares: Floats,
        repeats: Floats | float = 1.0,
        units: Floats | None = None,
    ) -> "ScaleEvidence":
        """With the outer product of the rows' scores as information. A row may stand for several
        `repeats`. An outlier's curvature grows only as fast as its score, so it counts for no more.
        """
        scored = np.flatnonzero(scores.any(axis=1))
        own = scores[scored]
        sizes = np.abs(own) if units is None else np.abs(own) / units[scored, None]
        repeats = np.maximum(np.maximum(repeats, 1), sizes.max(axis=0, initial=0) / _WILD_SCORE)
        gradient = np.zeros(len(scores))
        gradient[scored] = own @ shares
        own *= np.sqrt(shares / repeats)
        information = np.zeros((len(scores), len(scores)))
        information[scored[:, None], scored] = own @ own.T
        return ScaleEvidence(logs, gradient, information)

    def without(self, places: list[int]) -> "ScaleEvidence":
        """It then says nothing of the scales at these places."""
        kept = np.ones(len(self.gradient))
        kept[places] = 0
        information = self.information * kept * kept[:, None]
        return self._replace(gradient=self.gradient * kept, information=information)

    def moved(self, logs: Floats, coefficients: Floats = NO_COEFFICIENTS) -> "ScaleEvidence":
        """Downward it is quadratic in the variances, as a score is linear in them. Upward it is
        quadratic in the logs, so that a quiet past cannot forbid a restless future."""
        stretch, shift = self._move(logs)
        if len(coefficients):
            shift = np.concatenate([shift, coefficients - self.coefficients])
            stretch = np.concatenate([stretch, np.ones(len(coefficients))])
        gradient = stretch * (self.gradient - self.information @ shift)
        information = self.information * stretch * stretch[:, None]
        return ScaleEvidence(logs, gradient, information, coefficients)

    def rise(self, logs: Floats) -> float:
        """In the log-likelihood of the scales alone, as `moved` has it."""
        shift = self._move(logs)[1]
        return float((self.gradient - self.information @ shift / 2) @ shift)

    def _move(self, logs: Floats) -> tuple[Floats, Floats]:
        """The slope of each coordinate of the quadratic in its log scale, and its change."""
        change = logs - self.logs
        stretch = np.exp(2 * np.minimum(change, 0))
        return stretch, (stretch - 1) / 2 + np.maximum(change, 0)

    def scaled(self, factor: float) -> "ScaleEvidence":
        return self._replace(gradient=factor * self.gradient, information=factor * self.information)

    def transferred(self, back: Floats, forward: Floats) -> "ScaleEvidence":
        """For coefficients in new columns, where the old are `back @ new`."""
        move = diagonal([np.eye(len(self.logs)), back])
        information = move.T @ self.information @ move
        return ScaleEvidence(
            self.logs, self.gradient @ move, information, forward @ self.coefficients
        )

    def after(self, earlier: "ScaleEvidence | None") -> "ScaleEvidence":
        """With that of earlier rows, which may be of the scales alone."""
        if earlier is None:
            return self
        coefficients = self.coefficients[: len(earlier.coefficients)]
        _, more_gradient, more_information, _ = earlier.moved(self.logs, coefficients)
        return self.plus(more_gradient, more_information)

    def less(self, bias: Floats) -> "ScaleEvidence":
        """With this taken from the scales' gradient."""
        return self.plus(-bias, np.zeros((len(bias), len(bias))))

    def plus(self, more_gradient: Floats, more_information: Floats) -> "ScaleEvidence":
        """With these for as many of its first parameters."""
        own = slice(len(more_gradient))
        gradient = self.gradient.copy()
        gradient[own] += more_gradient
        information = self.information.copy()
        information[own, own] += more_information
        return self._replace(gradient=gradient, information=information)
