"""A Gaussian factor on a few combinations of the coefficients, which ties some cells together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats


class Restrictions(NamedTuple):
    """The log factor is h'b − b'Λb / 2, where b is the sparse `weights` times the coefficients.

    Λ is the `precision`, and h the `linear` term. It may take a little precision away.
    """

    weights: Any
    precision: Floats
    linear: Floats

    @staticmethod
    def joined(parts: Sequence["Restrictions | None"]) -> "Restrictions | None":
        from scipy.linalg import block_diag
        from scipy.sparse import vstack

        if not (given := [each for each in parts if each is not None]):
            return None
        weights, precisions, linears = zip(*given, strict=True)
        return Restrictions(
            vstack(weights, format="csr"), block_diag(*precisions), np.concatenate(linears)
        )

    def pull(self, coefficients: Floats) -> Floats:
        """The gradient of the log factor."""
        combinations = self.weights @ coefficients
        return np.asarray(self.weights.T @ (self.linear - self.precision @ combinations))

    def bend(self, direction: Floats) -> float:
        """Its curvature along a direction."""
        combinations = self.weights @ direction
        return float(combinations @ self.precision @ combinations)
