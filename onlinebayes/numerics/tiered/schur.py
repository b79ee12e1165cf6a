"""The effects' precision with its last tier integrated out, which leaves the Schur complement S.

That tier's cells are independent given the others, so this is exact. S is never formed: it is
solved by conjugate gradients, with its own diagonal blocks for a preconditioner. Where tiers are
nested, those blocks are all that it has.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.elimination import Indefinite, level_factors
from onlinebayes.numerics.jit import kernel
from onlinebayes.numerics.tiered.pattern import (
    CELLS,
    FIRST,
    LOADING,
    WIDTH,
    by_cell,
    read_blocks,
    write_blocks,
)
from onlinebayes.numerics.tiered.sparse import SparseRows, padded
from onlinebayes.records import saved

_MOST_STEPS = 1000  # cells that meet only their neighbours, as in a chain, need hundreds


@saved("schur_complement")
@dataclass(frozen=True, eq=False)
class Schur:
    """`blocks` are the precision's, with their diagonals halved.

    `roots` has a triangle R for each cell, where R'R is its *local* covariance: the inverse of its
    block of S, or in the last tier of the precision. The rows of `cross` in the last tier have
    been multiplied by their R. For a cell there, `passed` is the covariance that they take up from
    the other tiers' local ones.
    """

    spans: Ints
    blocks: SparseRows
    cross: SparseRows
    roots: SparseRows
    passed: Floats

    @staticmethod
    def of(spans: Ints, blocks: SparseRows, cross: SparseRows) -> "Schur":
        """It takes over both parts of the precision, and changes them."""
        last = spans[-1]
        roots = blocks.zeroed()
        write_blocks(roots, last, _inverse_factors(read_blocks(blocks, last)))
        remaining = blocks._replace(values=blocks.values.copy())
        _eliminate(last, roots, cross, remaining)
        for span in spans[:-1]:
            write_blocks(roots, span, _inverse_factors(read_blocks(remaining, span)))
        passed = np.zeros((last[CELLS], last[WIDTH], last[WIDTH]))
        _pass_on(last, roots, cross, passed)
        blocks.values[blocks.starts[1:] - 1] /= 2
        return Schur(spans, blocks, cross, roots, passed)

    @property
    def size(self) -> int:
        """Of S."""
        return int(self.spans[-1, FIRST])

    @property
    def gains(self) -> SparseRows:
        """The last tier's rows of `cross`."""
        return self.cross.rows(slice(self.size, None))

    @property
    def last_roots(self) -> SparseRows:
        return self.roots.rows(slice(self.size, None))

    @functools.cached_property
    def is_crossed(self) -> Bools:
        """Which effects have met any of another tier."""
        found = np.diff(self.cross.starts) > 0
        found[self.cross.columns] = True
        return found

    def stretched(self, factors: Floats) -> "Schur":
        """Of the effects times these factors."""

        def scaled(part: SparseRows, by_row: Floats, by_column: Floats) -> SparseRows:
            scales = np.repeat(by_row, np.diff(part.starts)) * by_column[part.columns]
            return part._replace(values=part.values * scales)

        inverses = 1 / factors
        unwhitened = np.where(np.arange(len(factors)) < self.size, inverses, 1.0)
        return replace(
            self,
            blocks=scaled(self.blocks, inverses, inverses),
            cross=scaled(self.cross, unwhitened, inverses),
            roots=scaled(self.roots, np.ones(len(factors)), factors),
        )

    def times(self, matrix: Floats) -> Floats:
        found = -self.gains.transposed_times(self.gains.times(matrix), self.size)
        for half in (self.blocks, self.cross)[: len(self.spans) - 1]:
            own = half.rows(slice(0, self.size))
            found += own.times(matrix) + own.transposed_times(matrix, self.size)
        return found

    def locally(self, matrix: Floats) -> Floats:
        """The local covariances of all but the last tier, times a matrix."""
        roots = self.roots.rows(slice(0, self.size))
        return roots.transposed_times(roots.times(matrix), self.size)

    def reduced(self, targets: Floats) -> tuple[Floats, Floats]:
        """Right-hand sides for all effects, as those for S and the last tier's whitened ones."""
        whitened = self.last_roots.times(targets)
        return targets[: self.size] - self.gains.transposed_times(whitened, self.size), whitened

    def completed(self, solution: Floats, whitened: Floats) -> Floats:
        """The inverse of `reduced`: a solution for S, followed by that for the last tier."""
        own = whitened - self.gains.times(solution)
        found = self.last_roots.transposed_times(own, self.size + len(own))
        found[: self.size] = solution
        return found

    def solve(
        self, targets: Floats, start: Floats, tolerance: Floats
    ) -> tuple[Floats, Floats, bool]:
        """The solution, its residual, and whether each column's squared error is within tolerance.

        Raising a whole tier while lowering another is held back by the priors alone. Such moves
        would be found last, so they are solved for apart.
        """
        if not self.size:
            return start, targets, True
        moves = self._whole_tier_moves()
        coarse = np.linalg.pinv(moves.T @ self.times(moves), hermitian=True)
        solution = start.copy()
        residual = targets - self.times(solution) if start.any() else targets.copy()
        direction = np.zeros_like(targets)
        before = np.ones(targets.shape[1])
        for _ in range(_MOST_STEPS):
            step = self.locally(residual) + moves @ (coarse @ (moves.T @ residual))
            error = np.einsum("ij,ij->j", residual, step)
            if not (error > tolerance).any():
                return solution, residual, True
            direction *= error / before
            direction += step
            before = error.clip(1e-300)
            moved = self.times(direction)
            curvature = np.einsum("ij,ij->j", direction, moved)
            if (curvature[error > tolerance] <= 0).any():
                raise Indefinite
            length = error / curvature.clip(1e-300)
            solution += length * direction
            residual -= length * moved
        return solution, residual, False

    def _whole_tier_moves(self) -> Floats:
        moves = np.zeros((self.size, self.spans[-1, LOADING]))
        for span in self.spans[:-1]:
            own = by_cell(moves, span)[:, :, span[LOADING] : span[LOADING] + span[WIDTH]]
            own += np.eye(span[WIDTH])
        return padded(moves * self.is_crossed[: self.size, None])


def _inverse_factors(triangles: Floats) -> Floats:
    return level_factors(triangles + np.tril(triangles, -1).mT)[1]


@kernel
def _eliminate(last: Ints, roots: SparseRows, cross: SparseRows, blocks: SparseRows) -> None:
    """Multiply the last tier's cross entries by its roots, and take their squares off `blocks`."""
    starts, columns, values = cross
    for i in range(len(starts) - 2, last[FIRST] - 1, -1):
        own = roots.starts[i]
        n_before = roots.starts[i + 1] - own - 1
        count = starts[i + 1] - starts[i]
        for place in range(starts[i], starts[i + 1]):
            value = 0.0
            for j in range(n_before + 1):
                value += roots.values[own + j] * values[place - (n_before - j) * count]
            values[place] = value
            first = blocks.starts[columns[place]]
            stop = blocks.starts[columns[place] + 1]
            for at in range(first, stop):
                blocks.values[at] -= value * values[place + 1 + at - stop]


@kernel
def _pass_on(last: Ints, roots: SparseRows, cross: SparseRows, passed: Floats) -> None:
    starts, columns, values = cross
    width = last[WIDTH]
    whitened = np.empty(width)
    for cell in range(len(passed)):
        i = last[FIRST] + cell * width
        count = starts[i + 1] - starts[i]
        for place in range(starts[i], starts[i + 1]):
            first = roots.starts[columns[place]]
            stop = roots.starts[columns[place] + 1]
            for j in range(width):
                total = 0.0
                for at in range(first, stop):
                    total += roots.values[at] * values[place + j * count + 1 + at - stop]
                whitened[j] = total
                for k in range(j + 1):
                    passed[cell, j, k] += total * whitened[k]
                    passed[cell, k, j] = passed[cell, j, k]
