"""Coefficients in one layout as those of the same function in another."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints

if TYPE_CHECKING:
    from onlinebayes.design.layout import Layout


def transfer_matrix(target: Layout, source: Layout, codes: Mapping[int, Ints] | None) -> Floats:
    """See `Layout.transfer`.

    A block is a product, so it moves by the Kronecker product of what moves each of its factors
    and splines. A shift in the origin of its numbers spills it into its margins.
    """
    if not codes and target.same_columns(source) and target.columns == source.columns:
        return np.eye(target.size)
    matrix = np.zeros((target.size, source.size))
    origin = np.zeros(len(source.origin))  # a number that the target's rows lack was zero in them
    origin[: len(target.origin)] = target.origin[: len(origin)]
    shift = origin - source.origin
    for block, columns in source.columns.items():
        if any(slot not in target.counts for slot in block.factors):
            continue
        move: Floats = np.ones((1, 1))
        for slot in block.factors:
            levels = codes[slot] if codes and slot in codes else np.arange(target.counts[slot])
            move = _kron(move, _level_transfer(levels, source.counts[slot]))
        for place in block.curves:
            move = _kron(move, target.curves[place].transfer(source.curves[place]))
        for margin in block.margins():
            if margin in target.columns:
                shifts = [shift[slot] for slot in block.numbers_beyond(margin)]
                matrix[target.columns[margin], columns] += math.prod(shifts) * move
    return matrix


def _kron(first: Floats, second: Floats) -> Floats:
    """As `np.kron`, whose generality costs more than the product of small matrices."""
    shape = len(first) * len(second), first.shape[1] * second.shape[1]
    return (first[:, None, :, None] * second[None, :, None, :]).reshape(shape)


def _level_transfer(codes: Ints, n_known: int) -> Floats:
    """Each level takes the known one with its code, or else the average of them all."""
    same = codes[:, None] == np.arange(n_known)
    return np.where(same.any(axis=1)[:, None], same, 1 / n_known)
