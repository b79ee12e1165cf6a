"""Coefficients that are not normal, within a law whose others are."""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved


@saved("skew")
class Skew(NamedTuple):
    """Coefficients are `mean + root @ noise`, and along some `directions` the noise is not normal.

    Those are orthonormal columns. Along them it takes one line of `scores`, which have a mean of
    zero and a unit covariance. The coefficients at `places` depend on no other noise.
    """

    places: Ints
    directions: Floats
    scores: Floats

    def draws(self, mean: Floats, root: Floats) -> Floats:
        """`(places, draws)`."""
        return mean[self.places, None] + root[self.places] @ self.directions @ self.scores.T

    def imposed(self, noise: Floats, frame: Floats, seed: list[int]) -> np.ndarray:
        """On normal draws of the noise along the orthonormal columns of `frame`."""
        directions = frame.T @ self.directions
        order = np.random.default_rng([*seed, 2]).permutation(len(noise)) % len(self.scores)
        return noise + (self.scores[order] - noise @ directions) @ directions.T
