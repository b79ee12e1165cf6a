"""The rows that a whole posterior reads at every draw, and the sites that stand for the rest."""

from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS, PartRows
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.parts.sampling import flat
from onlinebayes.engines.streaming.parts.sampling.normality import doubts
from onlinebayes.engines.streaming.parts.sampling.rows import Rows
from onlinebayes.engines.streaming.parts.sums import PartSums
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.part_predictors import diagonals

FEW_ROWS = 1000
"""So many are all read."""


def read_weights(found: PartFit) -> Floats:
    """Each live row's own, without any for which it stands; or zero where its site will do.

    That is where it tells nothing of any doubtful predictor, as a hurdle's zeros of the mean.
    """
    live = found.likelihood
    weights = live.weights.copy()
    weights[: len(live.anchors.gained)] *= 1 - live.anchors.gained
    if len(weights) > FEW_ROWS:
        are_doubtful = doubts(live.spec.compound.form, diagonals(found.points[1])) > 1
        weights *= (are_doubtful & (diagonals(found.sites[1]) != 0)).any(axis=1)
    return weights


def rows_read(found: PartFit, design: PartRows, weights: Floats) -> Rows:
    live = found.likelihood
    rows = Rows.of(live.spec.compound.form, design, *live.observed, weights)
    return rows.taken(np.flatnonzero(rows.weights))


class Rest(NamedTuple):
    """Sites as a quadratic in flat columns, with a sparse `precision`."""

    precision: Any
    linear: Floats

    @staticmethod
    def of(found: PartFit, design: PartRows, read: Floats, n_columns: int) -> "Rest":
        """All of the fit's, less the weights that are `read` of the rows of its flat `design`."""
        from scipy.sparse import csr_array

        live = found.likelihood
        rest = Rest(csr_array((n_columns, n_columns)), np.zeros(n_columns))
        if live.frozen is not None:
            rest = Rest._of_sums(live.frozen, n_columns)
        left = np.flatnonzero(live.weights > read)
        weights = (live.weights - read)[left]
        slopes, curvatures = (each[left] for each in found.sites)
        linear = slopes + np.vecdot(curvatures, (found.expansion[0] - design.offsets)[left, None])
        matrices = [each[left] for each in flat.matrices(design, n_columns)]
        for k in range(N_PARTS):
            weighted = matrices[k].T * weights
            pulls = sum(
                x * own[:, None] for x, own in zip(matrices, curvatures[:, k].T, strict=True)
            )
            rest = Rest(rest.precision + weighted @ pulls, rest.linear + weighted @ linear[:, k])
        return rest

    @staticmethod
    def _of_sums(sums: PartSums, n_columns: int) -> "Rest":
        from scipy.sparse import block_array

        p = len(sums.dense)
        half = sums.dense[:, :p]
        border = sums.groups[:, :, :p].reshape(-1, p)
        blocks = flat.block_diagonal([sums.groups[:, :, p:-1]])
        precision = block_array([[half + half.T, border.T], [border, blocks]], format="csr")
        precision.resize((n_columns, n_columns))
        linear = np.append(sums.dense[:, p], sums.groups[:, :, -1])
        return Rest(precision, np.pad(linear, (0, n_columns - len(linear))))

    def __call__(self, columns: Floats) -> tuple[Floats, Floats]:
        """Its values and slopes."""
        pulls = self.precision @ columns
        values = self.linear @ columns - np.einsum("ic,ic->c", columns, pulls) / 2
        return values, self.linear[:, None] - pulls
