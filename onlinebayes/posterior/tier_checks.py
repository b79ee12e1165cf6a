"""Whether a file's tiered posterior has the shapes and the places that kernels rely on."""

import itertools

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.tiers import count_cells, places_of
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import expect, expect_finite, expect_within
from onlinebayes.numerics.lanes import LANES
from onlinebayes.numerics.tiered import pattern
from onlinebayes.numerics.tiered.schur import Schur
from onlinebayes.numerics.tiered.sparse import SparseRows
from onlinebayes.posterior.tiered import TieredGaussian

_LARGEST = 1e45  # past any sum over the largest counts and weights, yet six may be multiplied


def expect_moderate(values: Floats) -> None:
    """Effects are standardised, so nothing of theirs has the data's own units."""
    expect_within("posterior's moments", values, -_LARGEST, _LARGEST)


def check_tiered(gaussian: TieredGaussian, layout: Layout) -> None:
    spans, strides, unseen, loadings, is_spread, _ = gaussian.design
    effects = gaussian.effects
    places = gaussian.design.places
    tiers = list(map(gaussian.design.factors, places))
    expect(tuple(sorted(tiers)) == layout.sparse, "tiers")
    own_strides, own_unseen = places_of(layout, tiers)
    expect(np.array_equal(strides[places], own_strides), "tiers' cells")
    expect((unseen == own_unseen)[own_unseen > 0].all(), "tiers' cells")
    widths = spans[:, pattern.WIDTH]
    expect_within("tiers' effects", widths, 1, len(is_spread))
    cells = spans[:, pattern.CELLS].copy()  # another part checks those of its tiers
    expect_within("tiers' cells", cells, 1, len(effects.table))
    cells[places] = [count_cells(layout, each) for each in tiers]
    right = pattern.spans_of(cells.tolist(), widths)
    expect(np.array_equal(spans, right) and np.array_equal(effects.schur.spans, right), "tiers")
    expect(loadings.shape == (layout.size, widths.sum()), "tiers' loadings")
    for own in map(gaussian.design.own_effects, places):
        expect(len(own) > 0 and own[-1] - own[0] == len(own) - 1, "tiers' effects")
    expect(effects.n_probes % LANES == 0 and effects.n_shared > 0, "probes")
    n_columns = effects.n_shared + -effects.n_shared % LANES + 2 * effects.n_probes
    expect(effects.table.shape[1] == n_columns, "probes")
    expect(gaussian.dense.shape == (layout.size, effects.n_shared), "posterior's columns")
    expect(len(effects.table) == pattern.count_effects(spans), "tiers' effects")
    expect_finite("posterior's moments", loadings, gaussian.dense)
    expect_within("tiers' loadings", is_spread, 0, 1)
    expect_moderate(effects.table)
    _check_schur(effects.schur)


def check_shared(parts: list[TieredGaussian]) -> None:
    """The parts of a law have the same effects and noises, and each effect is of one part."""
    first = parts[0]
    for each in parts:
        expect(all(map(np.array_equal, each.design[::2], first.design[::2])), "tiers")
        expect(each.effects.n_shared == first.effects.n_shared, "posterior's columns")
    n_owners = np.sum([each.design.owners == 0 for each in parts], axis=0)
    expect((n_owners == 1).all(), "tiers")
    strides = np.max([each.design.strides for each in parts], axis=0)
    for design in (each.design for each in parts):
        expect(np.array_equal(design.strides[design.places], strides[design.places]), "tiers")


def _check_schur(schur: Schur) -> None:
    spans = schur.spans
    size = pattern.count_effects(spans)
    cells, width = spans[-1, [pattern.CELLS, pattern.WIDTH]]
    expect(schur.passed.shape == (cells, width, width), "tiers' effects")
    expect_moderate(schur.passed)
    blocks = pattern.empty_blocks(spans)
    for part in (schur.blocks, schur.roots):
        _check_pattern(part, blocks)
    starts, columns, _ = schur.cross
    expect(len(starts) == size + 1 and starts[0] == 0 and starts[-1] == len(columns), "crossings")
    expect_within("crossings", np.diff(starts), 0, size)
    expect_within("crossings", columns, 0, size - 1)
    met = schur.cross._replace(values=np.ones(len(columns), bool)).for_scipy(size)
    pairs = itertools.combinations(range(len(spans)), 2)
    _check_pattern(
        schur.cross, pattern.empty_cross(spans, (pattern.cells_in(met, spans, *p) for p in pairs))
    )


def _check_pattern(found: SparseRows, right: SparseRows) -> None:
    expect(all(map(np.array_equal, found[:2], right[:2])), "crossings")
    expect_moderate(found.values)
