"""Anderson's acceleration, for fits near the edge of a model.

There a wider predictor lowers its mean and so widens again, and plain steps creep or see-saw.
"""

from collections import deque

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.part_predictors import diagonals

_DEPTH = 5  # of the steps that are remembered
_RIDGE = 1e-6  # of their squared lengths, for steps that are nearly parallel
_SAFE_CHANGE = 0.5  # the mix moves no predictor by more, and no variance by a larger share

State = tuple[Floats, ...]
"""The rows' `Points`, and then any other arrays that move with them."""


class Mixer:
    def __init__(self) -> None:
        self._past: deque[tuple[State, Floats]] = deque(maxlen=_DEPTH)

    def forget(self) -> None:
        self._past.clear()

    def mixed(self, stepped: State, residual: Floats) -> State:
        """The mix of this step's end and earlier ones' whose residual would be least."""
        residual = residual.ravel()
        past = list(self._past)
        self._past.append((stepped, residual))
        if not past:
            return stepped
        changes = np.array([earlier - residual for _, earlier in past])
        gram = changes @ changes.T
        gram += np.diag(_RIDGE * gram.diagonal() + 1e-300)
        shares = np.linalg.solve(gram, -changes @ residual)
        moves = [-shares.sum() * own for own in stepped]
        for share, (state, _) in zip(shares, past, strict=True):
            for j, earlier in enumerate(state):
                moves[j] += share * earlier
        widening = np.abs(diagonals(moves[1])) / (diagonals(stepped[1]) + 1e-300)
        length = _SAFE_CHANGE / max(np.abs(moves[0]).max(), widening.max(), _SAFE_CHANGE)
        return tuple(own + length * move for own, move in zip(stepped, moves, strict=True))
