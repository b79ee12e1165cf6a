"""How a model's design is held: as an array, as a sparse product, and with group effects apart."""

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.engines.quantile.limits import check_entries
from onlinebayes.engines.quantile.sparse_design import Design, SparseDesign
from onlinebayes.engines.quantile.target import Groups, TierPlaces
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

    tiers: TierPlaces | None = None

    def __init__(self, basis: Basis, rows: Floats) -> None:
        effects = GroupEffects(basis)
        self.n_effects = len(effects.names), effects.count
        smooths = [block for block in basis.blocks if block.kind == "smooth"]
        self.n_smooths = len(smooths)
        self.n_shared = smooths[-1].stop if smooths else basis.n_fixed  # those of no group term

        self.groups = joined = Groups.none(len(rows))
        if basis.layout.groupings:
            groups = _group_entries(basis, rows)
            if groups.bounds[-1] <= min(_DENSE_EFFECTS, _DENSE_ENTRIES / len(rows)):
                joined = groups
            else:
                self.groups = groups
        self.size = self.n_shared + int(joined.bounds[-1] + self.groups.bounds[-1])
        self.design = _design(basis, rows, self.n_shared, joined)


def _group_entries(basis: Basis, rows: Floats) -> Groups:
    terms = [GroupEffects(basis, position) for position in range(len(basis.layout.groupings))]
    members = []
    values = []
    sizes = [0]
    for term in sorted(terms, key=lambda each: each.start):
        levels, own = term.entries(rows)
        members += [levels] * len(own)
        values += list(own)
        sizes += [term.count] * len(own)
    bounds = np.cumsum(sizes)
    return Groups(np.array(members) + bounds[:-1, None], np.array(values), bounds)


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
