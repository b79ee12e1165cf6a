"""What `Restrictions` do to a Gaussian over the coefficients that was found without them."""

from collections.abc import Callable

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.restrictions import Restrictions


class RestrictedLaw:
    """`solve` multiplies by that Gaussian's covariance.

    The restrictions count as observations of some combinations with standard normal errors.
    Arrays have a row for each draw.
    """

    def __init__(self, restrictions: Restrictions, solve: Callable[[Floats], Floats]) -> None:
        values, vectors = np.linalg.eigh(restrictions.precision)
        self._weights = restrictions.weights
        self._root = vectors * np.sqrt(values.clip(0))
        self._moves = np.array([solve(each.toarray()) for each in restrictions.weights])
        self._covariance = np.eye(len(values)) + self._root.T @ self._observed(self._moves)
        self._gains = np.linalg.solve(self._covariance, self._root.T)

    def _observed(self, draws: Floats) -> Floats:
        used = np.unique(self._weights.indices)
        return np.asarray(draws[..., used] @ self._weights[:, used].toarray().T @ self._root)

    def restrict(self, deviations: Floats, errors: Floats | float = 0.0) -> None:
        """In place: from that Gaussian's deviations from its mean, to the restricted one's."""
        deviations -= (self._observed(deviations) + errors) @ self._gains @ self._moves

    def release(self, deviations: Floats, rng: np.random.Generator) -> Floats:
        """The reverse. It returns the `errors` with which `restrict` would undo it."""
        noise = rng.standard_normal((len(deviations), len(self._root)))
        seen = (noise - noise.mean(axis=0)) @ np.linalg.cholesky(self._covariance).T
        deviations += seen @ self._gains @ self._moves
        return seen - self._observed(deviations)
