"""One quantile's posterior, as plain arrays.

The working likelihood of a residual r is τ(1−τ)/σ · exp(−ρ(r)/σ), with the check loss
ρ(r) = r (τ − 1[r < 0]). Since w ρ(r) = ρ(w r), weighted rows arrive already multiplied by their
weights, and no kernel knows of weights.

A *position* is one point of the posterior, and also the record of one draw: the dense
coefficients, the sparse group effects, the variance components' parameters, then σ. It holds sds
where the parameters have their logarithms.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.components import Component, encode
from onlinebayes.engines.quantile.sparse_design import Design
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.block_diagonal import BlockDiagonal, Blocks
from onlinebayes.numerics.components import Components
from onlinebayes.numerics.restrictions import Restrictions

FEWEST_ROWS = 2000  # of a bounded model: more than a smooth keeps while it places its knots
MANY_ROWS_A_COEFFICIENT = 200  # the fit's own error then adds under 1% to a forecast's loss
_VAGUE = 10.0  # times a learned sd: its penalty is then a hundredth


class QuantilePrior(NamedTuple):
    precision: Floats  # of the dense coefficients; zero within the penalised blocks
    linear: Floats  # precision @ mean
    stretches: Floats  # a dense coefficient's prior sd over its block's; one outside the blocks
    components: Components
    fixed_scale: float  # σ, or zero if it is learned
    shape: float  # a learned σ is inverse-gamma(shape, rate)
    rate: float
    width: float = 1.0  # the sd of a plain effect in a tier


class Groups(NamedTuple):
    """Penalised blocks too wide to hold densely. A row has one entry in each."""

    effects: Ints  # (blocks, rows): which group effect the row touches
    values: Floats  # (blocks, rows): what multiplies it
    bounds: Ints  # block b owns effects bounds[b] to bounds[b + 1]

    @classmethod
    def none(cls, rows: int) -> "Groups":
        return cls(np.empty((0, rows), np.int64), np.empty((0, rows)), np.zeros(1, np.int64))

    @classmethod
    def of(cls, members: Ints) -> "Groups":
        """One block of indicators."""
        return cls(members[None], np.ones((1, len(members))), np.array([0, members.max() + 1]))


class Nest(NamedTuple):
    """Among the effects: a tier's cells, and groups that have `parents` among those."""

    outer: Ints
    inner: Ints
    parents: Ints


class TierPlaces(NamedTuple):
    """Where plain terms or curves are among the `Groups`, which then have only outer `bounds`."""

    places: list[Ints]  # for each tier, each cell's coefficients
    plain: Ints  # those coefficients that belong to no variance component
    is_margin: Bools  # for each of a row's entries: whether finer plain effects can make up for it
    nests: list[Nest]
    partners: list[tuple[int, int | None]]  # from the finest on: a tier, and one as in `TierFactor`
    restrictions: Restrictions | None = None  # a part of the prior


class QuantileTarget(NamedTuple):
    """`components` are those that the prior holds encoded.

    The loss of rows that are gone falls by `tilt` for a unit of each coefficient. A row counts as
    one, or else as `row_sizes`, by which it has been multiplied.
    """

    design: Design
    groups: Groups
    response: Floats
    tau: float
    prior: QuantilePrior
    components: Sequence[Component]
    tilt: Floats | None = None
    row_sizes: Floats | None = None
    tiers: TierPlaces | None = None


def count_coefficients(target: QuantileTarget) -> int:
    return target.design.shape[1] + int(target.groups.bounds[-1])


def count_plain(target: QuantileTarget) -> int:
    """The coefficients that belong to no variance component."""
    return count_coefficients(target) - sum(each.count * each.width for each in target.components)


def count_rows(target: QuantileTarget) -> float:
    return len(target.response) if target.row_sizes is None else float(target.row_sizes.sum())


def has_many_rows(target: QuantileTarget) -> bool:
    """Whether it has frozen rows, or enough that a bounded model of them might have."""
    fewest = max(FEWEST_ROWS, MANY_ROWS_A_COEFFICIENT * count_coefficients(target))
    return target.tilt is not None or len(target.response) > fewest


def is_large_and_linear(target: QuantileTarget) -> bool:
    return has_many_rows(target) and not (target.components or target.tiers)


def prior_mode(target: QuantileTarget) -> Floats:
    """The variance components' likeliest parameters a priori."""
    return np.concatenate([np.empty(0), *(each.prior_mode() for each in target.components)])


def vague_parameters(target: QuantileTarget, learned: Floats) -> Floats:
    """Under which the variance components shrink next to nothing, however great their sds are."""
    found = prior_mode(target)
    for each in target.components:
        log_sds = slice(each.first, each.first + each.width)
        found[log_sds] = np.maximum(found[log_sds], learned[log_sds] + math.log(_VAGUE))
    return found


def penalties(target: QuantileTarget, parameters: Floats) -> BlockDiagonal:
    """The prior precision that the variance components give the coefficients."""
    lone = np.zeros(count_coefficients(target))
    if not (target.components or target.tiers):
        return BlockDiagonal(lone)
    blocks = []
    for each in target.components:
        own = parameters[each.parameters]
        lone[each.coefficients] = np.exp(-2 * own[: each.width]).repeat(each.count)
        if each.correlated:
            root = np.linalg.inv(each.root(own))
            precisions = np.broadcast_to(root.T @ root, (each.count, *root.shape))
            blocks.append(Blocks(each.places, precisions))
    stretches = target.prior.stretches
    lone[: len(stretches)] /= stretches**2
    if target.tiers is None:
        return BlockDiagonal(lone, tuple(blocks))
    lone[target.tiers.plain] = target.prior.width**-2
    return BlockDiagonal(lone, tuple(blocks)).in_blocks(target.tiers.places)


def linear_predictor(target: QuantileTarget, coefficients: Floats) -> Floats:
    dense = target.design.shape[1]
    groups = target.groups
    predictor = target.design @ coefficients[:dense]
    for effects, values in zip(groups.effects, groups.values, strict=True):
        predictor += values * coefficients[dense + effects]
    return predictor


def take_rows(target: QuantileTarget, rows: Ints) -> QuantileTarget:
    effects, values, bounds = target.groups
    return QuantileTarget(
        target.design.take(rows, axis=0),
        Groups(effects.take(rows, axis=1), values.take(rows, axis=1), bounds),
        target.response.take(rows),
        target.tau,
        target.prior,
        target.components,
        tiers=target.tiers,
    )


def sum_rows(target: QuantileTarget, multipliers: Floats) -> Floats:
    """Σ multiplier × design row, over all the coefficients."""
    groups = target.groups
    total = multipliers @ target.design
    if not len(groups.effects):
        return total
    terms = (groups.values * multipliers).ravel()
    return np.concatenate([total, np.bincount(groups.effects.ravel(), terms, groups.bounds[-1])])


def weigh(target: QuantileTarget, weights: Floats | None) -> QuantileTarget:
    if weights is None:
        return target
    effects, values, bounds = target.groups
    return target._replace(
        design=target.design * weights[:, None],
        groups=Groups(effects, values * weights, bounds),
        response=target.response * weights,
    )


def plane(
    design: Floats, response: Floats, tau: float, like: QuantileTarget, precisions: Floats
) -> QuantileTarget:
    """A few columns, whose coefficients have these `precisions` about zero a priori."""
    prior = like.prior._replace(
        precision=np.diag(precisions),
        linear=np.zeros(len(precisions)),
        stretches=np.ones(len(precisions)),
        components=encode([]),
    )
    return QuantileTarget(design, Groups.none(len(response)), response, tau, prior, [])


def with_scale(target: QuantileTarget, scale: float) -> QuantileTarget:
    return target._replace(prior=target.prior._replace(fixed_scale=scale))


def for_sampling(target: QuantileTarget, scale: float) -> QuantileTarget:
    """Kernels know of no tilt. At a fixed scale, that of dense coefficients is a prior's."""
    if target.tilt is None and target.row_sizes is None:
        return target
    tilt = np.zeros(count_coefficients(target)) if target.tilt is None else target.tilt / scale
    dense = target.design.shape[1]
    prior = target.prior._replace(fixed_scale=scale, linear=target.prior.linear + tilt[:dense])
    return target._replace(
        prior=prior, tilt=np.concatenate([np.zeros(dense), scale * tilt[dense:]])
    )


def check_loss(residuals: Floats, tau: float) -> float:
    return float(residuals @ (tau - (residuals < 0.0)))
