"""The equations' coefficients as one vector θ, and the data in its terms."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis, Penalised
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.layout import CHUNK
from onlinebayes.design.penalties import add_to_diagonal
from onlinebayes.design.sampled_tiers import count_drawn
from onlinebayes.engines.sur.inputs import Products, StackedRows
from onlinebayes.engines.sur.statistics import CrossProducts, net_responses
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints

MOST_VALUES = 500_000_000  # of the dense design: 4 GB
_ROUNDING = 1e-13  # of a response's sum of squares: what residuals' sums can lose
_PILOT_PENALTY = 1e-3  # of a row
_RIDGE = 1e-11  # of the rows: it lets collinear columns be solved, and is otherwise unfelt
_CONSTANT = 1e-14  # of its mean: a response with a smaller spread has none but rounding
_LEAST_FREEDOM = 1.5  # residual degrees of freedom, below which a residual sd says nothing
_SAME_SUMS = 1e-8  # relative: the same rows, summed in another order
_LEAST_MISFIT = 1e3 * _ROUNDING  # well clear of it


class Pilot(NamedTuple):
    """One equation by least squares, alone, with its penalised terms nearly free."""

    mean: float
    spread: float  # of the response: about its mean, or about zero if there is no intercept
    noise: float  # the residual sd, or `spread` if the rows are too few to tell
    gamma: Floats


class Stack:
    """Equation j's gamma is `(θ + centre)[places[j]]`.

    `centre` is the pilots' unpenalised part. Kernels see responses less that fit, so that a large
    mean or a high R² costs them no precision. Of the factors in group terms, the one with most
    levels is the kernels' grouping factor, and the others count as dense. If any equation has
    tiers there is no such factor, and their effects follow the dense coefficients.
    """

    def __init__(self, bases: Sequence[Basis], sums: CrossProducts) -> None:
        self.bases = list(bases)
        self.sums = sums
        self.count = float(sums.matrix[0, 0])
        self.has_tiers = any(basis.tiers for basis in bases)
        blocks = [(j, block) for j, basis in enumerate(bases) for block in basis.blocks]
        sizes = {self._factor(*each): each[1].stop - each[1].start for each in blocks}
        sizes.pop(-1, None)
        self.factor = max(sizes, key=sizes.__getitem__, default=-2)
        self.n_levels = sizes.get(self.factor, 0)
        self.grouped = [each for each in blocks if self._factor(*each) == self.factor]
        self.blocks = [each for each in blocks if self._factor(*each) != self.factor]
        self.n_dense = sum(basis.size for basis in bases) - self.n_levels * len(self.grouped)
        self.size = sum(map(count_drawn, bases))
        self.places = self._find_places()
        self.equations = np.empty(self.size, np.int64)
        self.centre, self.constants = np.zeros(self.size), np.zeros((len(bases), self.size))
        self.pilots = [self._pilot(j) for j in range(len(bases))]
        for j, (basis, places) in enumerate(zip(bases, self.places, strict=True)):
            fixed = places[: basis.n_fixed]
            self.equations[places] = j
            self.centre[fixed] = self.pilots[j].gamma[: basis.n_fixed]
            self.constants[j, fixed] = basis.constant

    def _factor(self, equation: int, block: Penalised) -> int:
        groupings = self.bases[equation].layout.groupings
        is_grouped = block.kind == "group" and not self.has_tiers
        return groupings[block.position].factor if is_grouped else -1

    def _find_places(self) -> list[Ints]:
        places = [np.full(basis.size, -1) for basis in self.bases]
        for slot, (j, block) in enumerate(self.grouped):
            levels = np.arange(self.n_levels)
            places[j][block.start : block.stop] = self.n_dense + slot + levels * len(self.grouped)
        taken = 0
        for own in places:
            dense = np.flatnonzero(own < 0)
            own[dense], taken = taken + np.arange(len(dense)), taken + len(dense)
        for j, basis in enumerate(self.bases):
            in_tiers = taken + np.arange(count_drawn(basis) - basis.size)
            places[j] = np.append(places[j], in_tiers)
            taken += len(in_tiers)
        return places

    def _pilot(self, equation: int) -> Pilot:
        basis = self.bases[equation]
        sums = self.sums
        count = self.count
        span = sums.spans[equation]
        last = equation - len(self.bases)
        gram, cross = sums.matrix[span, span], sums.matrix[span, last]
        mean = sums.origin[equation] + cross[0] / count
        shift = cross[0] / count if basis.constant.any() else -sums.origin[equation]
        squares = max(sums.matrix[last, last] - 2 * shift * cross[0] + count * shift**2, 0.0)
        spread = math.sqrt(squares / count)
        spread = spread if spread > _CONSTANT * abs(mean) else abs(mean) or 1.0
        penalty = np.empty(basis.size)
        penalty[: basis.n_fixed] = _RIDGE * count
        penalty[basis.n_fixed :] = _PILOT_PENALTY
        normal = basis.transform.T @ gram @ basis.transform
        add_to_diagonal(normal, penalty)
        inverse = np.linalg.inv(normal)
        linear = basis.transform.T @ (cross - shift * gram[0])
        gamma = inverse @ linear
        left = max(squares - gamma @ (linear + penalty * gamma), _ROUNDING * squares)
        free = count - basis.size + inverse.diagonal() @ penalty
        noise = min(math.sqrt(left / free), spread) if free > _LEAST_FREEDOM and left else spread
        gamma[: basis.n_fixed] += mean * basis.constant
        return Pilot(mean, spread, noise, gamma)

    def _transforms(self, equation: int) -> tuple[Ints, Floats, Floats]:
        """An equation's dense places, and the stored coefficients for those and for `centre`."""
        places = self.places[equation][: self.bases[equation].size]
        transform = self.bases[equation].transform
        dense = places < self.n_dense
        return places[dense], transform[:, dense], transform @ self.centre[places]

    @functools.cached_property
    def products(self) -> Products:
        """The cross-products, for the kernels."""
        matrix = self.sums.matrix
        size = len(self.bases)
        columns = np.zeros((len(matrix), self.n_dense + size))
        for j, span in enumerate(self.sums.spans):
            places, transform, centre = self._transforms(j)
            columns[span, places] = transform
            columns[span, j - size] = -centre
            columns[span.start, j - size] += self.sums.origin[j]
            columns[j - size, j - size] = 1.0
        half = matrix @ columns
        dense = columns.T @ half
        dense[-size:, -size:] += _ROUNDING * np.diag(matrix.diagonal()[-size:])
        if not self.grouped:
            return Products(self.count, dense, np.empty((0, 0, len(dense))))
        firsts, mixing = self._level_columns()
        stored = np.arange(self.n_levels)[:, None] + firsts
        own = mixing.T @ matrix[stored[:, :, None], stored[:, None, :]] @ mixing
        return Products(self.count, dense, np.concatenate([own, mixing.T @ half[stored]], 2))

    def _level_columns(self) -> tuple[Ints, Floats]:
        """The first level's stored columns, and the matrix that makes its q columns from them."""
        mixing = np.zeros((len(self.sums.matrix), len(self.grouped)))
        for slot, (j, block) in enumerate(self.grouped):
            mixing[self.sums.spans[j], slot] = self.bases[j].transform[:, block.start]
        firsts = np.flatnonzero(mixing.any(axis=1))
        return firsts, mixing[firsts]

    def rows(self, coded: Floats) -> StackedRows:
        """Coded rows, for the kernels."""
        if self.n_dense * len(coded) > MOST_VALUES:
            raise DataError(
                f"{len(coded):,} rows of {self.n_dense:,} coefficients are more than the "
                f'{MOST_VALUES:,} values allowed. Use window=, fewer terms, or errors="normal".'
            )
        layouts = [basis.layout for basis in self.bases]
        responses = net_responses(layouts, self.sums.slots, coded)
        dense = np.empty((self.n_dense, len(coded)))
        for j, layout in enumerate(layouts):
            places, transform, centre = self._transforms(j)
            both = np.column_stack([transform, centre])
            for start in range(0, len(coded), CHUNK):
                values = layout.multiply(coded[start : start + CHUNK], both).T
                dense[places, start : start + CHUNK] = values[:-1]
                responses[j, start : start + CHUNK] -= values[-1]
        levels = (coded[:, self.factor] if self.grouped else np.empty(0)).astype(np.int32)
        terms = dict.fromkeys((j, block.position) for j, block in self.grouped)
        loadings = [GroupEffects(self.bases[j], place).entries(coded)[1] for j, place in terms]
        return StackedRows(responses, dense, levels, np.vstack([dense[:0], *loadings]))

    def sums_up(self, coded: Floats) -> bool:
        """Whether these rows have the count and the responses' sums of squares that were fitted."""
        sums = self.sums
        squares = ((net_responses(sums.layouts, sums.slots, coded).T - sums.origin) ** 2).sum(
            axis=0
        )
        fitted = sums.matrix.diagonal()[-len(squares) :]
        return len(coded) == self.count and np.allclose(squares, fitted, rtol=_SAME_SUMS, atol=0)

    def misfit(self, equation: int, gamma: Floats) -> tuple[float, float]:
        """An equation's residual sum of squares, and that once its fixed part is refitted alone."""
        basis = self.bases[equation]
        span = self.sums.spans[equation]
        matrix = self.sums.matrix
        last = equation - len(self.bases)
        stored = basis.transform @ gamma
        stored[0] -= self.sums.origin[equation]
        pull = matrix[span, last] - matrix[span, span] @ stored
        squares = matrix[last, last] - stored @ (matrix[span, last] + pull)
        fixed = basis.transform[:, : basis.n_fixed]
        normal = fixed.T @ matrix[span, span] @ fixed + _RIDGE * self.count * np.eye(basis.n_fixed)
        gain = pull @ fixed @ np.linalg.solve(normal, pull @ fixed)
        floor = _LEAST_MISFIT * matrix[last, last] or self.count * self.pilots[equation].noise ** 2
        return max(squares, floor), max(squares - gain, floor)  # the floor hides rounding
