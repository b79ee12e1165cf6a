"""An incomplete Cholesky factor of a sparse matrix over the effects in tiers.

Each tier but the finest has a finer *partner* integrated out, and its cells are then taken as
independent. That is exact for nested tiers. Of crossed ones it leaves out only what two cells share
through a third.
"""

from typing import Any, NamedTuple

import numpy as np

from onlinebayes.engines.quantile.target import TierPlaces
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.elimination import level_factors

_SWEEPS = 2  # of a solve: the second mends what the first leaves out where a few cells are large
_INFLATION = 1e-13  # of a diagonal: about what rounding takes when a partner is integrated out


class _Tier(NamedTuple):
    """Its effects are `at` these places, and the matrix has these `rows` there.

    The `partner`'s effects fall by `gains` times its own. `root` is the inverse of `factor`.
    """

    at: Ints
    rows: Any
    factor: Any
    root: Any
    partner: "_Tier | None"
    gains: Any


class TierFactor:
    """Arrays have a row for each effect, and a column for each draw."""

    def __init__(self, matrix: Any, tiers: TierPlaces, dense: int) -> None:
        self.matrix = matrix
        found: dict[int, _Tier] = {}
        for place, other in tiers.partners:
            width = tiers.places[place].shape[1]
            at = tiers.places[place].ravel() - dense
            rows = matrix[at]
            blocks = _blocks(rows[:, at], width)
            partner = gains = None
            if other is not None:
                partner = found[other]
                own = _blocks(partner.rows[:, partner.at], tiers.places[other].shape[1])
                root = _sparse(level_factors(own)[1])
                whitened = root @ partner.rows[:, at]
                gains = (root.T @ whitened).tocsr()
                blocks *= 1 + _INFLATION * np.eye(width)
                blocks -= _cell_grams(whitened, width)
            factor, root = map(_sparse, level_factors(blocks))
            found[place] = _Tier(at, rows, factor, root, partner, gains)
        self._tiers = list(found.values())

    def whiten(self, gradient: Floats) -> Floats:
        """Standard normals, from a gradient whose covariance is the matrix."""
        found = np.empty(gradient.shape)
        for tier in self._tiers:
            own = gradient[tier.at]
            if tier.partner:
                own -= tier.gains.T @ gradient[tier.partner.at]
            found[tier.at] = tier.root @ own
        return found

    def colour(self, noise: Floats) -> Floats:
        """The inverse of `whiten`."""
        found = np.empty(noise.shape)
        for tier in self._tiers:
            own = tier.factor @ noise[tier.at]
            if tier.partner:
                own += tier.gains.T @ found[tier.partner.at]
            found[tier.at] = own
        return found

    def solve(self, gradient: Floats) -> Floats:
        """By Gauss and Seidel's method. It finds little of a direction that only priors hold."""
        finest, *others = self._tiers
        found = np.zeros(gradient.shape)
        found[finest.at] = finest.root.T @ (finest.root @ gradient[finest.at])
        is_exact = True  # in the finest tier
        for tier in others * _SWEEPS:
            partner = tier.partner
            assert partner is not None
            residual = gradient[tier.at] - tier.rows @ found
            is_exact &= partner is finest
            if not is_exact:
                residual -= tier.gains.T @ (gradient[partner.at] - partner.rows @ found)
            step = tier.root.T @ (tier.root @ residual)
            found[tier.at] += step
            found[partner.at] -= tier.gains @ step
        if not is_exact:
            residual = gradient[finest.at] - finest.rows @ found
            found[finest.at] += finest.root.T @ (finest.root @ residual)
        return found


def _blocks(matrix: Any, width: int) -> Floats:
    """Of a sparse matrix that has none off its diagonal."""
    found = np.zeros((matrix.shape[0], width))
    entries = matrix.tocoo()
    found[entries.row, entries.col % width] = entries.data
    return found.reshape(-1, width, width)


def _sparse(blocks: Floats) -> Any:
    from scipy.sparse import bsr_array

    starts = np.arange(len(blocks) + 1)
    return bsr_array((blocks, starts[:-1], starts)).tocsr()


def _cell_grams(matrix: Any, width: int) -> Floats:
    """The diagonal blocks of its Gram matrix. The others may be too many to form."""
    from scipy.sparse import csr_array

    matrix.sort_indices()
    entries = matrix.tocoo()
    is_first = np.diff(entries.row, prepend=-1) | np.diff(entries.col // width, prepend=-1)
    starts = np.append(np.flatnonzero(is_first), len(is_first))
    apart = csr_array((entries.data, entries.col, starts), (len(starts) - 1, matrix.shape[1]))
    return _blocks(apart.T @ apart, width)
