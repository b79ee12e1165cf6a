"""Quantile residuals: the normal score of a response's place in its own law."""

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.draw_stream import DrawStream

_TAG = 0x7265736964  # no other generator is seeded with this
_LEAST_TAIL = 1e-300  # a residual of 37, in place of an infinite one


def normal_scores(below: Floats, above: Floats, rng: np.random.Generator) -> Floats:
    """`below` and `above` are the probabilities on each side of the response.

    What is left lies on the response itself, and is split at random (Dunn and Smyth, 1996).
    """
    from scipy.special import ndtri

    between = (1 - below - above).clip(0)
    share = rng.random(below.shape)
    lower = below + share * between
    upper = above + (1 - share) * between
    return np.where(lower < upper, 1, -1) * ndtri(np.minimum(lower, upper).clip(_LEAST_TAIL))


def residual_generator(stream: DrawStream, n_rows: int) -> np.random.Generator:
    """The same at each call, and apart from the stream of `rvs`, which it leaves as it is."""
    return np.random.default_rng([stream.seed[0], _TAG, n_rows])
