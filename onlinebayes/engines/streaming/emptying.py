"""What frozen sums still say of a level or a group once all its rows have been retracted.

Those rows were frozen about earlier fits and subtracted about the present one, so a remainder is
left. It is small where it stands. But it would be all that is known of the level, whose effect is
now free to move far. So in the sums, that effect is tied to keep the rows' predictors as they are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.matching import check_subtraction, exact_columns, never_learned
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT
from onlinebayes.numerics.arrays import Bools, Floats

SAME_WEIGHT = 1e-9
"""Relative: weights that have aged by different steps differ by rounding."""


def emptied_columns(layouts: Sequence[Layout], had: Floats, lost: Floats) -> Bools:
    """From plain cross-products. No level may lose more than it had."""
    left = had - lost
    check_subtraction(had, left, np.concatenate([exact_columns(each) for each in layouts]))
    return (left.diagonal() <= SAME_WEIGHT * had.diagonal()) & (lost.diagonal() > 0)


def emptied_groups(had: Floats, lost: Floats, n_retracted: int) -> Bools:
    """Likewise, from each group's weight."""
    if (lost > had * (1 + SAME_WEIGHT) + LEAST_WEIGHT * n_retracted).any():
        raise never_learned()
    return lost > had * (1 - SAME_WEIGHT)


def in_emptied_levels(layout: Layout, rows: Floats, emptied: Bools) -> Bools:
    """Which rows are in one of the `emptied` columns that stand for levels."""
    chosen = emptied * 1.0
    for block, columns in layout.columns.items():
        chosen[columns] *= not (block.numerics or block.curves)
    return layout.multiply(rows, chosen[:, None])[:, 0] > 0


class Emptied(NamedTuple):
    """Some stored `columns` and eliminated `groups`, and which of the `live` rows are in them.

    `gram` and `group_sums` are the retracted rows' plain sums, laid out as one lane of sites.
    """

    live: Bools
    columns: Bools
    groups: Bools
    gram: Floats
    group_sums: Floats

    def cleared(
        self, dense: Floats, groups: Floats, theta: Floats, effects: Floats
    ) -> tuple[Floats, Floats]:
        """One lane of sites, with nothing left of these. The fit has `theta` and `effects`."""
        p = len(theta)
        precision = dense[:, :p] + dense[:, :p].T
        cross = groups[:, :, :p]
        own = groups[:, :, p:-1]
        slopes = dense[:, p] - precision @ theta - np.tensordot(effects, cross)
        own_slopes = groups[:, :, -1] - cross @ theta - np.vecdot(own, effects[:, None])

        plain = self.group_sums[self.groups]
        ties = np.linalg.pinv(plain[:, :, p:-1], SAME_WEIGHT, hermitian=True) @ plain[:, :, :p]
        half = ties.reshape(-1, p).T @ (own[self.groups] @ ties / 2 - cross[self.groups]).reshape(
            -1, p
        )
        precision += half + half.T
        slopes -= np.tensordot(own_slopes[self.groups], ties)

        move = np.eye(p)
        plain = self.gram[self.columns]
        move[self.columns] -= np.linalg.lstsq(plain[:, self.columns], plain, SAME_WEIGHT)[0]
        move[:, self.columns] = 0
        precision = move.T @ precision @ move
        cross = cross @ move * ~self.groups[:, None, None]

        linear = slopes @ move + precision @ theta + np.tensordot(effects, cross)
        own_linear = own_slopes + cross @ theta + np.vecdot(own, effects[:, None])
        groups = np.concatenate([cross, own, own_linear[:, :, None]], axis=2)
        groups[self.groups] = 0
        return np.column_stack([precision / 2, linear]), groups
