"""Matrices that are diagonal but for a small block at each level of some terms."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.elimination import level_factors

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Blocks(NamedTuple):
    """Level g has the block `values[g]`, in the rows and columns `places[g]`."""

    places: Ints  # (G, d)
    values: Floats  # (G, d, d)


class BlockDiagonal(NamedTuple):
    """`lone` is the diagonal outside the `blocks`. Within them it is positive, and ignored."""

    lone: Floats
    blocks: tuple[Blocks, ...] = ()

    def _with(self, lone: Floats, values: Iterable[Floats]) -> "BlockDiagonal":
        return BlockDiagonal(lone, tuple(map(Blocks, (b.places for b in self.blocks), values)))

    def _paired(
        self, other: "BlockDiagonal", operation: Callable[[Floats, Floats], Floats]
    ) -> Iterable[Floats]:
        pairs = zip(self.blocks, other.blocks, strict=True)
        return (operation(ours.values, theirs.values) for ours, theirs in pairs)

    @property
    def transposed(self) -> "BlockDiagonal":
        return self._with(self.lone, (each.values.mT for each in self.blocks))

    def diagonal(self) -> Floats:
        found = self.lone.copy()
        for places, values in self.blocks:
            found[places] = values.diagonal(axis1=1, axis2=2)
        return found

    def outside_blocks(self) -> Floats:
        """The diagonal, with zeros within the blocks."""
        found = self.lone.copy()
        for each in self.blocks:
            found[each.places] = 0.0
        return found

    def within(self, places: Ints) -> Floats:
        """The submatrix `(G, d, d)` at each row of `places`, which lie within one term's blocks."""
        for own, values in self.blocks:
            is_same = places[0, :, None] == own[0]
            if is_same.any():
                chosen = is_same.argmax(axis=1)
                return values[:, chosen[:, None], chosen]
        return self.lone[places, None] * np.eye(places.shape[1])

    def in_blocks(self, places: Iterable[Ints]) -> "BlockDiagonal":
        """The same matrix with blocks at these `places`, which between them hold all its own."""
        blocks = []
        for own in (each for each in places if each.shape[1] > 1):
            values = self.lone[own, None] * np.eye(own.shape[1])
            for inner in self.blocks:
                at, _ = np.nonzero(own[0, :, None] == inner.places[0])
                if len(at):
                    values[:, at[:, None], at] = inner.values
            blocks.append(Blocks(own, values))
        return BlockDiagonal(self.lone, tuple(blocks))

    def split(self, size: int) -> tuple["BlockDiagonal", "BlockDiagonal"]:
        """The first `size` rows and columns, and the rest. No term may fall on both sides."""
        first = tuple(each for each in self.blocks if each.places[0, 0] < size)
        rest = tuple(Blocks(at - size, values) for at, values in self.blocks if at[0, 0] >= size)
        return BlockDiagonal(self.lone[:size], first), BlockDiagonal(self.lone[size:], rest)

    def plus(self, other: "BlockDiagonal") -> "BlockDiagonal":
        return self._with(self.lone + other.lone, self._paired(other, np.add))

    def plus_at(self, places: Ints, values: Floats) -> "BlockDiagonal":
        """With more at the `places` of some whole blocks, or of single entries."""
        lone = self.lone.copy()
        lone[places] += values.diagonal(axis1=1, axis2=2)
        sums = (own + values if at[0, 0] == places[0, 0] else own for at, own in self.blocks)
        return self._with(lone, sums)

    def __matmul__(self, other: "BlockDiagonal") -> "BlockDiagonal":
        return self._with(self.lone * other.lone, self._paired(other, np.matmul))

    def times(self, vectors: Floats) -> Floats:
        """The matrix times each vector along the last axis."""
        product = vectors * self.lone
        for places, values in self.blocks:
            by_effect = np.ascontiguousarray(values.transpose(1, 2, 0))
            own = vectors.take(places.T, axis=-1)
            product[..., places.T] = np.einsum("jkg,...kg->...jg", by_effect, own)
        return product

    def added_to(self, matrix: Floats) -> Floats:
        """The sum with a dense matrix, which is not changed."""
        total = matrix.copy()
        total.reshape(-1)[:: len(total) + 1] += self.outside_blocks() if self.blocks else self.lone
        for places, values in self.blocks:
            total[places[:, :, None], places[:, None, :]] += values
        return total

    def for_scipy(self) -> "csr_array":
        from scipy.sparse import csr_array, diags_array

        found = diags_array(self.outside_blocks(), format="csr")
        for places, values in self.blocks:
            rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None, :])
            found += csr_array((values.ravel(), (rows.ravel(), columns.ravel())), found.shape)
        return found

    def factors(self) -> tuple["BlockDiagonal", "BlockDiagonal", "BlockDiagonal"]:
        """The lower-triangular L with L L' equal to the matrix; L⁻¹; and the matrix's inverse."""
        sds = np.sqrt(self.lone)
        found = [level_factors(each.values) for each in self.blocks]
        inverses = (np.einsum("gki,gkj->gij", roots, roots) for _, roots in found)
        return (
            self._with(sds, (factors for factors, _ in found)),
            self._with(1 / sds, (roots for _, roots in found)),
            self._with(1 / self.lone, inverses),
        )
