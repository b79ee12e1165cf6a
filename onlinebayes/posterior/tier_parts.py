"""The joint law of a row's several linear predictors, where some of their terms are in tiers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.expansion import ACTION, COLUMNS, OPEN, expand
from onlinebayes.design.part_layouts import N_PARTS, PartLayouts
from onlinebayes.design.tiers import TierDesign
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import leaf, leaf_kernel
from onlinebayes.numerics.tiered.pattern import FIRST, LOADING, WIDTH
from onlinebayes.posterior.tier_rows import Located, Tables, Workspace, locate, probed, row_moments
from onlinebayes.posterior.tiered import NOTHING_LEARNED, TieredAtRows, TieredGaussian


class Reading(NamedTuple):
    """For each of a row's predictors, the plan of its columns among all, and that plan's numbers.

    One with no formula has an empty plan. `at` has a row for each predictor.
    """

    plans: tuple[Ints, ...]
    numbers: tuple[Floats, ...]
    design: TierDesign
    tables: Tables
    work: Workspace
    at: Located

    @staticmethod
    def of(layouts: PartLayouts, gaussian: TieredGaussian, learned: Floats) -> "Reading":
        plans: list[Any] = [layouts.layouts[0].plan[0][:0].copy()] * N_PARTS
        numbers: list[Any] = [np.empty(0)] * N_PARTS
        for part, layout, own in zip(layouts.parts, layouts.layouts, layouts.columns, strict=True):
            plans[part], numbers[part] = (each.copy() for each in layout.plan)
            plans[part][:, COLUMNS] += own.start * (plans[part][:, ACTION] == OPEN)
        shape = N_PARTS, max(each.n_entries for each in layouts.layouts)
        at = Located.empty(gaussian.design, np.zeros(shape, np.uint16), np.zeros(shape))
        return Reading(tuple(plans), tuple(numbers), *gaussian.arguments(learned, N_PARTS), at)


@leaf
def part_moments(
    reading: Reading, row: Floats, by_part: tuple[Floats, ...], i: int, means: Floats, covs: Floats
) -> float:
    """Add to `means`, and fill `covs`, for a row that is row i in each predictor's own codes.

    Returns the part of the log mean's variance that is real spread.
    """
    plans, numbers, design, tables, work, at = reading
    own = 0.0
    for k in range(N_PARTS):
        if not len(plans[k]):
            continue
        expand(plans[k], numbers[k], by_part[k][i : i + 1], at.columns[k:], at.values[k:])
        locate(design, tables.cross, row, at, k)
        mean, covs[k, k], spread = row_moments(design, tables, at, k, work, k, False)
        means[k] += mean
        own = spread if k == MEAN else own
        for n in range(k):
            if len(plans[n]):
                covs[k, n] = covs[n, k] = _covariance(design.spans[-1], tables, work, k, n)
    return own


@leaf
def _covariance(last: Ints, tables: Tables, work: Workspace, k: int, n: int) -> float:
    """Of two predictors, as `row_moments` has the variance of one. `last` is that tier's span."""
    one, other = work.totals[k], work.totals[n]
    total = (probed(tables, one, other) + probed(tables, other, one)) / 2
    for j, place in enumerate(work.places):
        left = tables.learned[place, 1] if len(tables.learned) else 1.0
        total += left * work.noises[k, j] * work.noises[n, j]
    start = last[LOADING]
    for j in range(start):
        total -= work.through[k, j] * work.through[n, j]
    passed = tables.passed[(work.places[start] - last[FIRST]) // last[WIDTH]]
    for i in range(last[WIDTH]):
        for j in range(last[WIDTH]):
            total += work.noises[k, start + i] * passed[i, j] * work.noises[n, start + j]
    return total


@leaf_kernel
def _fill_moments(
    reading: Reading,
    rows: Floats,
    by_part: tuple[Floats, ...],
    means: Floats,
    covs: Floats,
    own: Floats,
) -> None:
    for i in range(len(rows)):
        own[i] = part_moments(reading, rows[i], by_part, i, means[i], covs[i])


def joint_moments(
    layouts: PartLayouts,
    gaussian: TieredGaussian,
    constants: Sequence[float],
    rows: Floats,
    recoded: Sequence[Floats] = (),
    learned: Floats = NOTHING_LEARNED,
) -> tuple[Floats, Floats, Floats]:
    """As `PartsAtRows.moments`. `recoded` has the rows in each layout's codes, if those differ."""
    rows = np.require(rows, requirements=["C", "W"])
    by_part = [rows] * N_PARTS
    for part, own_rows in zip(layouts.parts, recoded, strict=False):
        by_part[part] = np.require(own_rows, requirements=["C", "W"])
    means = np.tile(np.array(constants, float), (len(rows), 1))
    means[:, MEAN] += layouts.layouts[0].offset(rows)
    found = means, np.zeros((len(rows), N_PARTS, N_PARTS)), np.empty(len(rows))
    _fill_moments(Reading.of(layouts, gaussian, learned), rows, tuple(by_part), *found)
    return found


class TieredPartsAtRows(NamedTuple):
    """`each` makes one of the `parts`, at these `rows`. They share their effects and noises."""

    each: Sequence[TieredAtRows]
    parts: tuple[int, ...]
    constants: Sequence[float]
    rows: Floats

    def moments(self) -> tuple[Floats, Floats, Floats]:
        predictors = [own.predictor for own in self.each]
        _, first, _, learned, inflation = predictors[0]
        designs = [own.gaussian.design for own in predictors]
        design = first.design._replace(
            strides=np.max([own.strides for own in designs], axis=0),
            loadings=np.vstack([own.loadings for own in designs]),
        )
        dense = np.vstack([own.gaussian.dense for own in predictors])
        joint = replace(first, design=design, dense=dense)
        layouts = PartLayouts(tuple(own.layout for own in predictors), self.parts)
        recoded = [own.rows for own in self.each]
        means, covs, own = joint_moments(
            layouts, joint, self.constants, self.rows, recoded, learned
        )
        covs *= inflation
        for part, each in zip(self.parts, self.each, strict=True):
            covs[:, part, part] += np.vecdot(each.unseen, each.unseen)
        return means, covs, own

    def deviations(self, rng: np.random.Generator, size: int) -> Floats:
        noise = self.each[0].noise(rng, size)
        found = np.zeros((size, len(self.rows), N_PARTS))
        for part, each in zip(self.parts, self.each, strict=True):
            found[:, :, part] = each.deviations_from(*noise, part)
        return found
