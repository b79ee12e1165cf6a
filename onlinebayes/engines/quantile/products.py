"""Sums over the rows of a dense design X, and of the group effects' sparse design Z."""

from typing import Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.engines.quantile.sparse_design import Design, SparseDesign, sparse_rows
from onlinebayes.engines.quantile.target import Groups
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.block_diagonal import BlockDiagonal, Blocks
from onlinebayes.numerics.jit import kernel
from onlinebayes.numerics.linalg import dot
from onlinebayes.numerics.runs import runs

_CHUNK = 1024  # rows at a time, so that products stay in cache
_MANY_COLUMNS = 64  # from here, BLAS's triangular products are quicker than a kernel's whole ones
_BLAS_SPEED = 4  # how many times sooner it makes a product than a pass over sparse rows does
_LEAST_FORM = 1e-16  # of its first term: rounding may have taken a quadratic form below zero
_FEW_COLUMNS = 4  # with no more, a pass over the rows for each pair is quicker than BLAS


def design_gram(basis: Basis, count: int | None = None) -> Floats:
    """The cross-products of its coefficients' columns, or of the first `count`, over its rows."""
    transform = basis.transform[:, :count]
    return transform.T @ basis.gram @ transform


def weighted_gram(design: Design, weights: Floats) -> Floats:
    """Σ weight × x x'."""
    if isinstance(design, SparseDesign):
        return design.transform.T @ design.cross(design.stored, weights)
    if design.shape[1] < _MANY_COLUMNS:
        return dense_gram(design, weights)
    gram = np.zeros((design.shape[1],) * 2)
    for run in runs(len(design), _CHUNK):
        part = design[run] * np.sqrt(weights[run, None])
        gram += part.T @ part
    return gram


@kernel
def dense_gram(design: Floats, weights: Floats) -> Floats:
    """`weighted_gram` of an array."""
    rows, size = design.shape
    gram = np.zeros((size, size))
    if size <= _FEW_COLUMNS:
        for j in range(size):
            for k in range(j + 1):
                total = 0.0
                for i in range(rows):
                    total += weights[i] * design[i, j] * design[i, k]
                gram[j, k] = gram[k, j] = total
        return gram
    chunk = np.empty((min(rows, _CHUNK), size))
    for start in range(0, rows, _CHUNK):
        count = min(_CHUNK, rows - start)
        for i in range(count):
            root = np.sqrt(weights[start + i])
            for j in range(size):
                chunk[i, j] = root * design[start + i, j]
        part = np.dot(chunk[:count].T, chunk[:count])
        for i in range(size):
            for j in range(size):
                gram[i, j] += part[i, j]
    return gram


def squared_norms(design: Design, root: Floats) -> Floats:
    """|root @ x|² for each row x, and a lower-triangular root."""
    if isinstance(design, SparseDesign):
        whitened = design.transform @ root.T
        if len(whitened) ** 2 > _BLAS_SPEED * design.index.size:
            return _sparse_norms(design.index, design.value, whitened)
        return _quadratic_forms(design.index, design.value, whitened @ whitened.T)
    if design.shape[1] < _MANY_COLUMNS:
        return _dense_norms(design, root)
    from scipy.linalg.blas import dtrmm

    norms = np.empty(len(design))
    for run in runs(len(design), _CHUNK):
        whitened = dtrmm(1.0, root.T, design[run].T, trans_a=True)
        np.einsum("ij,ij->j", whitened, whitened, out=norms[run])
    return norms


@kernel
def _quadratic_forms(index: Ints, value: Floats, matrix: Floats) -> Floats:
    forms = np.empty(len(index))
    for i in range(len(index)):
        total = 0.0
        for j in range(index.shape[1]):
            for k in range(index.shape[1]):
                total += value[i, j] * value[i, k] * matrix[index[i, j], index[i, k]]
        forms[i] = max(total, _LEAST_FORM * value[i, 0] ** 2 * matrix[0, 0])
    return forms


@kernel
def _sparse_norms(index: Ints, value: Floats, whitened: Floats) -> Floats:
    norms = np.empty(len(index))
    row = np.empty(whitened.shape[1])
    for i in range(len(index)):
        for k in range(len(row)):
            row[k] = 0.0
        for j in range(index.shape[1]):
            source = whitened[index[i, j]]
            entry = value[i, j]
            for k in range(len(row)):
                row[k] += entry * source[k]
        norms[i] = dot(row, row)
    return norms


@kernel
def _dense_norms(design: Floats, root: Floats) -> Floats:
    norms = np.empty(len(design))
    for start in range(0, len(design), _CHUNK):
        whitened = np.dot(design[start : start + _CHUNK], root.T)
        for i in range(len(whitened)):
            norms[start + i] = dot(whitened[i], whitened[i])
    return norms


def group_design(groups: Groups) -> Any:
    """Z, as SciPy's sparse matrix."""
    return sparse_rows(groups.effects.T, groups.values.T, groups.bounds[-1])


def sum_by_group(groups: Groups, weights: Floats, design: Design) -> Floats:
    """Z' diag(weights) X."""
    if isinstance(design, SparseDesign):
        return design.cross(group_design(groups), weights)
    return _dense_sums(groups, weights, design)


@kernel
def _dense_sums(groups: Groups, weights: Floats, columns: Floats) -> Floats:
    totals = np.zeros((groups.bounds[-1], columns.shape[1]))
    for block in range(len(groups.effects)):
        for i in range(len(columns)):
            effect = groups.effects[block, i]
            weight = weights[i] * groups.values[block, i]
            for j in range(columns.shape[1]):
                totals[effect, j] += weight * columns[i, j]
    return totals


def spread_over_rows(groups: Groups, columns: Floats) -> Floats:
    """Z columns."""
    return np.einsum("bi,bij->ij", groups.values, columns.take(groups.effects, axis=0), order="C")


def entries_within(groups: Groups, places: Ints) -> tuple[Ints, Floats]:
    """Each row's level in a term whose effects have these `places`, and their values in the row."""
    count, width = places.shape
    levels, positions = np.full((2, groups.bounds[-1]), -1)
    levels[places.T] = np.arange(count)
    positions[places] = np.arange(width)
    own = np.argsort(positions[groups.effects[:, :1]].max(axis=1, initial=-1))[-width:]
    return levels[groups.effects[own[0]]], groups.values[own]


def level_grams(groups: Groups, weights: Floats, places: Ints) -> Floats:
    """Z' diag(weights) Z within each level of a term whose effects have these `places`."""
    levels, values = entries_within(groups, places)
    return _level_grams(levels, values, weights, len(places))


@kernel
def _level_grams(levels: Ints, values: Floats, weights: Floats, count: int) -> Floats:
    grams = np.zeros((count, len(values), len(values)))
    row = np.empty(len(values))
    for i in range(len(levels)):
        for j in range(len(row)):
            row[j] = values[j, i]
        for j in range(len(row)):
            for k in range(len(row)):
                grams[levels[i], j, k] += weights[i] * (row[j] * row[k])
    return grams


def group_gram(groups: Groups, weights: Floats, pattern: BlockDiagonal) -> BlockDiagonal:
    """Z' diag(weights) Z, wherever the `pattern` has entries."""
    effects, values, bounds = groups
    squares = np.bincount(effects.ravel(), (weights * values**2).ravel(), bounds[-1])
    blocks = (Blocks(places, level_grams(groups, weights, places)) for places, _ in pattern.blocks)
    return BlockDiagonal(squares.astype(float), tuple(blocks))


def group_variances(groups: Groups, covariance: BlockDiagonal) -> Floats:
    """Of what effects with this covariance add to each row."""
    variances = (groups.values**2 * covariance.outside_blocks()[groups.effects]).sum(axis=0)
    for places, blocks in covariance.blocks:
        _add_level_forms(*entries_within(groups, places), np.ascontiguousarray(blocks), variances)
    return variances


@kernel
def _add_level_forms(levels: Ints, values: Floats, blocks: Floats, out: Floats) -> None:
    row = np.empty(len(values))
    for i in range(len(levels)):
        for j in range(len(row)):
            row[j] = values[j, i]
        for j in range(len(row)):
            out[i] += row[j] * dot(blocks[levels[i], j], row)
