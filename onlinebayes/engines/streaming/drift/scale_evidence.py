"""What rows say of the scales, as a quadratic that can be carried to other values."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import diagonal
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved

NO_COEFFICIENTS = np.empty(0)


@saved("drift_scale_evidence")
class ScaleEvidence(NamedTuple):
    """A log-likelihood of the log scales, by its gradient and its information at `logs`.

    If the law has other predictors, it is also of their `coefficients`, which come last.
    """

    logs: Floats
    gradient: Floats
    information: Floats
    coefficients: Floats = NO_COEFFICIENTS

    def moved(self, logs: Floats, coefficients: Floats = NO_COEFFICIENTS) -> "ScaleEvidence":
        """Downward it is quadratic in the variances, as a score is linear in them. Upward it is
        quadratic in the logs, so that a quiet past cannot forbid a restless future."""
        change = logs - self.logs
        stretch = np.exp(2 * np.minimum(change, 0))
        shift = (stretch - 1) / 2 + np.maximum(change, 0)
        if len(coefficients):
            shift = np.concatenate([shift, coefficients - self.coefficients])
            stretch = np.concatenate([stretch, np.ones(len(coefficients))])
        gradient = stretch * (self.gradient - self.information @ shift)
        information = self.information * stretch * stretch[:, None]
        return ScaleEvidence(logs, gradient, information, coefficients)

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
        """With that of earlier rows."""
        if earlier is None:
            return self
        _, gradient, information, _ = earlier.moved(self.logs, self.coefficients)
        return self._replace(
            gradient=self.gradient + gradient, information=self.information + information
        )
