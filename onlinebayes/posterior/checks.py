"""Checks of the laws that both a model's file and a posterior's hold."""

import math

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.parts import part_slots, slope_slots
from onlinebayes.design.roles import n_effects
from onlinebayes.families.joint.components import DF, MEAN, OWNER, WEIGHT
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.checks import (
    LARGEST_LOG,
    expect,
    expect_covariance,
    expect_finite,
    expect_positive,
    expect_within,
)
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.gaussian import Gaussian, overflowed
from onlinebayes.posterior.levels import LOADINGS, RATE, SLOPES, WIDTH, Levels


def check_grid(grid: Grid, largest_log: float = LARGEST_LOG) -> None:
    expect_within("grids' atoms", grid.logs, -largest_log, largest_log)
    expect_within("grids' probabilities", grid.probabilities, 0, 1 + 1e-9)
    expect(math.isclose(grid.probabilities.sum(), 1, rel_tol=1e-9), "grids' probabilities")
    expect(grid.discrete or len(grid.logs) >= 3, "grids' atoms")


def check_gaussian(gaussian: Gaussian, layout: Layout, running: bool = False) -> None:
    check_moments(gaussian, layout.size, n_effects(layout), running)


def check_moments(gaussian: Gaussian, size: int, width: int, running: bool = False) -> None:
    """A `running` one is updated by single rows, and a wild row may have made it overflow."""
    groups, effects, _ = gaussian.groups.shape
    expect(len(gaussian.mean) == size, "posterior's columns")
    expect(effects == width and groups > 0, "posterior's groups")
    expect(effects or groups == 1, "posterior's groups")
    if not (running and overflowed(gaussian.dense)):
        expect_finite("posterior's moments", gaussian.mean, gaussian.groups)
        expect_covariance("posterior's moments", gaussian.cov)


def check_drift_levels(levels: Levels, layout: Layout, encoder: Encoder) -> None:
    slots = part_slots(encoder)
    expect(levels.slots == slots, "drift terms")
    for slot, count in zip(slots, levels.counts, strict=True):
        least, most = (1, 1) if slot < 0 else (layout.counts[slot], len(encoder.levels[slot]))
        expect(least <= count <= most, "drifts' levels")
    expect(len(set(zip(slots, levels.counts, strict=True))) == len(set(slots)), "drifts' levels")
    linked = tuple(sorted(set(levels.linked) & set(slots)))
    expect(levels.linked == linked and len(linked) != 1, "drifts' levels")
    expect(levels.loadings.shape == (len(slots), WIDTH - LOADINGS), "drifts' loadings")
    expect_finite("drifts' loadings", levels.loadings)
    expect(levels.n_columns == layout.size, "drifts' levels")
    expect(len(levels.lines) == levels.tiers[-1].cells(layout.size).stop, "drifts' levels")
    expect(len(levels.clocks) == sum(levels.counts), "drifts' times")
    expect((levels.clocks < np.inf).all(), "drifts' times")


def check_drift_table(table: Floats, levels: Levels, encoder: Encoder) -> None:
    expect(table.shape[1] == WIDTH, "drift terms")
    expect(np.array_equal(table[:, :RATE], levels.places()), "drifts' levels")
    expect_within("drifts' rates and variances", table[:, RATE:SLOPES], 0, np.finfo(float).max)
    expect(np.array_equal(table[:, SLOPES:LOADINGS], slope_slots(encoder)), "drifts' loadings")
    expect(np.array_equal(table[:, LOADINGS:], levels.loadings), "drifts' loadings")


def check_error_variances(triangles: Floats, n_equations: int) -> None:
    """The last axis starts with the lower triangle of the errors' covariance."""
    diagonal = np.arange(1, n_equations + 1).cumsum() - 1
    expect_positive("errors' variances", triangles[..., diagonal])


def check_clusters(counts: Ints, components: Floats, n_equations: int, n_rows: int) -> None:
    """Each draw of a mixture has some clusters, and one component for all those with no row."""
    expect_within("counts of clusters", counts, 2, len(components))
    width = MEAN + n_equations + n_equations * (n_equations + 1) // 2
    expect(components.shape == (counts.sum(), width), "draws of clusters")
    expect_within("clusters' weights", components[:, WEIGHT], 0, 1 + 1e-9)
    expect_within("clusters' degrees of freedom", components[:, DF], 2, np.inf)
    expect_within("clusters' rows", components[:, OWNER], -1, n_rows - 1)
    expect_finite("draws of clusters", components[:, MEAN:])
