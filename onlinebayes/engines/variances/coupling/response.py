"""How a fit answers small changes in its objective, with the sites held or free to follow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.variances.coupling.levels import Levels
from onlinebayes.engines.variances.coupling.linearised import Linearised, Moves
from onlinebayes.numerics.arrays import Floats


class Forces(NamedTuple):
    """Each line is one change in the objective, as that shows in its derivatives.

    Those are the `pulls` on the coordinates, the rows' `curvatures`, and the `precisions` of each
    term's levels.
    """

    pulls: Floats
    curvatures: Floats
    precisions: list[Floats]


class Response:
    """With the sites held, the means' `coordinates` make `moves`, and covariances have `changes`.

    The objective's maximum then has a second derivative in each pair of forces, which comes
    `through_means` and `through_variances`. The part of a row's variance that is no level's own is
    taken to change as one.
    """

    def __init__(
        self, fit: Linearised, levels: Sequence[Levels], rows: Derivatives, forces: Forces
    ) -> None:
        self._fit = fit
        self._levels = levels
        self._rows = rows
        self._forces = forces
        self._rest = (rows.variances - sum(each.variances for each in levels)).clip(0)
        self.moves = fit.moves(forces.pulls)
        self.coordinates = fit.coordinates(self.moves)
        self.through_means = forces.pulls @ self.coordinates.T
        self.changes, self._variances = self._varied(forces.curvatures)
        count = len(forces.pulls)
        self.through_variances = -forces.curvatures @ self._variances.T / 2
        for precisions, own in zip(forces.precisions, self.changes, strict=True):
            self.through_variances -= precisions.reshape(count, -1) @ own.reshape(count, -1).T / 2

    def together(self, line: int) -> float:
        """What a line's pulls gain by moving the plain coefficients as one, and not one by one."""
        gains = self._fit.gains
        axes = np.linalg.qr(gains[: self._fit.basis.n_fixed].T)[0]
        moves = self._forces.pulls[line, :, None] * (gains @ axes)
        return max(float((moves.sum(axis=0) ** 2).sum() - np.vdot(moves, moves)), 0.0)

    def freed(self) -> tuple[Moves, Floats]:
        """The moves once the sites follow, and what that adds to the second derivatives.

        One round of following serves: a second changes no width by over 2%.
        """
        fit, rows = self._fit, self._rows
        means = fit.at_rows(self.coordinates)
        bends = rows.thirds * means + rows.fourths / 2 * self._variances
        variances = self._varied(self._forces.curvatures + bends)[1]
        slopes = -rows.thirds / 2 * variances
        moves = fit.moves(self._forces.pulls + fit.pulls(slopes))
        bends = rows.thirds * fit.at_rows(fit.coordinates(moves)) + rows.fourths / 2 * variances
        added = means @ slopes.T - self._variances @ bends.T / 2
        return moves, (added + added.T) / 2

    def _varied(self, curvatures: Floats) -> tuple[list[Floats], Floats]:
        """The changes in the levels' covariances and the rows' variances, from these."""
        pairs = zip(self._levels, self._forces.precisions, strict=True)
        changes = [each.changes(curvatures, own) for each, own in pairs]
        freedom = max(self._rest @ np.abs(self._rows.curvatures), 1e-300)
        variances = np.outer(curvatures @ self._rest / -freedom, self._rest)
        for each, own in zip(self._levels, changes, strict=True):
            variances += each.at_rows(own)
        return changes, variances
