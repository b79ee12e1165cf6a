"""How a model's design is held: as an array, as a sparse product, and with group effects apart."""

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.engines.quantile.limits import check_entries
from onlinebayes.engines.quantile.sparse_design import Design, SparseDesign
from onlinebayes.engines.quantile.target import Groups
from onlinebayes.numerics.arrays import Floats

# Up to these sizes, group effects count among the dense coefficients, whose covariance is formed.
_DENSE_EFFECTS = 128
_DENSE_ENTRIES = 2 * 10**7
# From these sizes, sparse products are quicker than an array's.
_SPARSE_COLUMNS = 24
_SPARSE_COLUMNS_AN_ENTRY = 5
_SPARSE_WORK = 5 * 10**6  # rows × columns²


class Columns:
    """The `design` of the dense coefficients, and the `groups` whose effects are too many."""

    def __init__(self, basis: Basis, rows: Floats) -> None:
        effects = GroupEffects(basis)
        self.n_effects = len(effects.names), effects.count
        smooths = [block for block in basis.blocks if block.kind == "smooth"]
        stored = [block for block in basis.blocks if block.kind == "group"]
        self.n_smooths = len(smooths)
        sizes = [block.stop - block.start for block in basis.blocks]
        sizes += [effects.count] * len(effects.names)
        edges = np.cumsum([basis.n_fixed, *sizes])
        self.size = int(edges[-1])
        self.n_shared = int(edges[len(smooths)])  # the coefficients that are not group effects

        self.groups = joined = Groups.none(len(rows))
        if self.size > self.n_shared:
            levels, values = effects.entries(rows)
            members = [rows[:, basis.layout.groupings[block.position].factor] for block in stored]
            bounds = edges[len(smooths) :] - self.n_shared
            places = np.array(members + [levels] * len(values), np.int64) + bounds[:-1, None]
            groups = Groups(places, np.vstack([np.ones((len(stored), len(rows))), values]), bounds)
            if bounds[-1] <= min(_DENSE_EFFECTS, _DENSE_ENTRIES / len(rows)):
                joined = groups
            else:
                self.groups = groups
        self.design = _design(basis, rows, self.n_shared, joined)


def is_sparse(rows: int, columns: int, entries: int) -> bool:
    """Whether a design with so many entries in a row is held as a sparse product."""
    is_wide = columns >= max(_SPARSE_COLUMNS, _SPARSE_COLUMNS_AN_ENTRY * entries)
    return is_wide and rows * columns**2 >= _SPARSE_WORK


def _design(basis: Basis, rows: Floats, shared: int, groups: Groups) -> Design:
    """The first `shared` columns of gamma, and then those of the `groups`."""
    layout = basis.layout
    transform = basis.transform[:, :shared]
    count = int(groups.bounds[-1])
    if is_sparse(len(rows), shared + count, layout.n_entries + len(groups.effects)):
        check_entries(len(rows), shared - basis.n_fixed + layout.n_entries)  # smooths are dense
        index, value, _ = layout.expand(rows)
        design = SparseDesign(
            index.astype(np.int64), value, np.pad(transform, ((0, 0), (0, count)))
        )
        return design.plus(groups.effects.T, groups.values.T, np.eye(count, shared + count, shared))
    check_entries(len(rows), shared)
    dense = layout.multiply(rows, transform)
    if not count:
        return dense
    wider = np.zeros((len(rows), shared + count))
    wider[:, :shared] = dense
    wider[np.arange(len(rows)), shared + groups.effects] = groups.values
    return wider
