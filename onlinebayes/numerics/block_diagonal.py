"""Matrices that are diagonal but for a small block at each level of one last term."""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import level_factors

NO_BLOCKS = np.empty((0, 0, 0))


class BlockDiagonal(NamedTuple):
    """`leading` is the diagonal part. After it, effect j of level g is at j G + g."""

    leading: Floats
    blocks: Floats = NO_BLOCKS  # (G, d, d)

    @property
    def size(self) -> int:
        return len(self.leading) + self.blocks.shape[0] * self.blocks.shape[1]

    @property
    def transposed(self) -> "BlockDiagonal":
        return BlockDiagonal(self.leading, self.blocks.swapaxes(1, 2))

    def diagonal(self) -> Floats:
        return np.concatenate([self.leading, self.blocks.diagonal(axis1=1, axis2=2).T.ravel()])

    def split(self, size: int) -> tuple["BlockDiagonal", "BlockDiagonal"]:
        """The first `size` rows and columns, and the rest. The blocks must all fall on one side."""
        if size > len(self.leading):
            return self, BlockDiagonal(self.leading[:0])
        return BlockDiagonal(self.leading[:size]), BlockDiagonal(self.leading[size:], self.blocks)

    def plus(self, other: "BlockDiagonal") -> "BlockDiagonal":
        return BlockDiagonal(self.leading + other.leading, self.blocks + other.blocks)

    def __matmul__(self, other: "BlockDiagonal") -> "BlockDiagonal":
        return BlockDiagonal(self.leading * other.leading, self.blocks @ other.blocks)

    def times(self, vectors: Floats) -> Floats:
        """The matrix times each vector along the last axis."""
        if not self.blocks.size:
            return vectors * self.leading
        (count, width, _) = self.blocks.shape
        first = len(self.leading)
        product = np.zeros_like(vectors)
        product[..., :first] = vectors[..., :first] * self.leading
        for j, k in np.ndindex(width, width):
            source = vectors[..., first + k * count :][..., :count]
            product[..., first + j * count :][..., :count] += self.blocks[:, j, k] * source
        return product

    def added_to(self, matrix: Floats) -> Floats:
        """The sum with a dense matrix, which is not changed."""
        total = matrix.copy()
        first = len(self.leading)
        total.reshape(-1)[:: len(total) + 1][:first] += self.leading
        if self.blocks.size:
            places = np.arange(first, len(total)).reshape(-1, len(self.blocks)).T
            total[places[:, :, None], places[:, None, :]] += self.blocks
        return total

    def factors(self) -> tuple["BlockDiagonal", "BlockDiagonal", "BlockDiagonal"]:
        """The lower-triangular L with L L' equal to the matrix; L⁻¹; and the matrix's inverse."""
        sds = np.sqrt(self.leading)
        factors, roots = level_factors(self.blocks)
        inverse = BlockDiagonal(1 / self.leading, np.einsum("gki,gkj->gij", roots, roots))
        return BlockDiagonal(sds, factors), BlockDiagonal(1 / sds, roots), inverse
