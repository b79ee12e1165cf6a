"""The rows of formulas with tiers, as collapsed Gibbs sampling takes them.

The *coefficients* are each formula's in turn, as `design.sampled_tiers` lays them out.

A plain factor's prior is on its levels' means, with what the slopes add to those. So the slopes'
loadings are taken about their means in its cells, and while a sampler runs, the cells' effects are
*centred*: they hold the rest.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import fixed
from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.named_contrasts import NamedContrasts
from onlinebayes.design.priors import Law
from onlinebayes.design.sampled_names import named_weights, plain_prior
from onlinebayes.design.sampled_tiers import count_drawn, sampled_tiers
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.collapsed.anchors import AnchoredGibbs
from onlinebayes.numerics.collapsed.sums import TierRows, add_effects
from onlinebayes.numerics.collapsed.sweep import CollapsedGibbs
from onlinebayes.numerics.collapsed.tiers import Prior, Tier, nestings
from onlinebayes.numerics.components import Components
from onlinebayes.numerics.restrictions import Restrictions
from onlinebayes.numerics.runs import runs

MOST_LOADINGS = 10**8  # over all rows: they take 0.8 GB, and each running chain up to as much
MOST_BORDERS = 2 * 10**7  # effects times a row's loadings, which each running chain solves for
_BACKFITS = 12  # of the slopes' means in several tiers: what is left hardly moves a prior
_VALUES_AT_ONCE = 2**18  # of the draws: these stay in the processor's cache


class _CellMeans(NamedTuple):
    """The `means` of the loadings of some `slopes`, in the cells whose effects have `places`.

    `constant` is the effects that add one to a cell's rows.
    """

    places: Ints
    constant: Floats
    slopes: slice
    means: Floats


class CollapsedRows:
    """The first of the `tiers` is the dense one. Terms on the same factors share a tier."""

    def __init__(self, bases: Sequence[Basis], rows: Floats) -> None:
        _check_size(bases, len(rows))
        self._bases = bases
        self._coded = rows
        self.starts = [0, *itertools.accumulate(map(count_drawn, bases))]
        self.size = self.starts[-1]
        self.shape = len(rows), len(bases)
        self._cell_means: list[_CellMeans] = []
        by_factors: dict[tuple[int, ...], list[Tier]] = defaultdict(list)
        for output, basis in enumerate(bases):
            for factors, places, cells, loadings in self._parts(basis, self.starts[output], rows):
                own = TierRows(cells, loadings, np.full(places.shape[1], output))
                by_factors[factors].append(Tier(places + self.starts[output], own))
        self.tiers = list(map(_joined, by_factors.values()))
        self.nestings = nestings(self.tiers)

    def _parts(
        self, basis: Basis, start: int, rows: Floats
    ) -> Iterator[tuple[tuple[int, ...], Ints, Ints, Floats]]:
        """The factors, places, cells and loadings of one formula's terms."""
        layout = basis.layout
        dense = layout.multiply(rows, basis.fitted_transform[:, : count_dense(basis)])
        self._centre_slopes(basis, start, rows, dense)
        yield (), np.arange(dense.shape[1])[None], np.zeros(len(rows), np.int64), dense
        for own in sampled_tiers(basis):
            loadings = layout.multiply(rows, own.tier.loadings)
            yield own.tier.factors, own.places, own.cells(rows), loadings
        for position, grouping in enumerate(layout.groupings):
            if not layout.is_tier((grouping.factor,)):
                effects = GroupEffects(basis, position)
                levels, values = effects.entries(rows)
                places = np.arange(effects.start, effects.stop).reshape(len(values), -1)
                yield (grouping.factor,), places.T, levels, values.T

    def _centre_slopes(self, basis: Basis, start: int, rows: Floats, dense: Floats) -> None:
        stored = (p for p in basis.all_pieces if not basis.layout.is_tier(p.block.factors))
        first = sum(len(fixed.cells(piece, basis.orders)) for piece in stored if not piece.degree)
        slopes = slice(start + first, start + basis.n_fixed)
        loadings = dense[:, first : basis.n_fixed]
        plain = [own for own in sampled_tiers(basis)[::-1] if own.tier.constant.any()]
        cells = [own.cells(rows) for own in plain]
        totals = [np.zeros((len(own.places), loadings.shape[1])) for own in plain]
        for _ in range(_BACKFITS if len(plain) > 1 else 1):
            for own, own_cells, total in zip(plain, cells, totals, strict=True):
                means = own.means(own_cells, loadings)
                loadings -= means[own_cells]
                total += means
        for own, total in zip(plain, totals, strict=True):
            self._cell_means.append(
                _CellMeans(own.places + start, own.tier.constant, slopes, total)
            )

    def centre(self, draws: Floats, sign: int = 1) -> None:
        """In place, for `(draws, coefficients)`. A `sign` of -1 undoes it."""
        for places, constant, slopes, means in self._cell_means:
            for run in runs(len(draws), _VALUES_AT_ONCE // len(places) + 1):
                added = sign * draws[run, slopes] @ means.T
                for effect in np.flatnonzero(constant):
                    first = places[0, effect]
                    draws[run, first : first + len(places)] += constant[effect] * added

    def named(self, output: int, places: Ints) -> Any:
        """Sparse weights on the centred coefficients, for some of a formula's `all_names`."""
        from scipy.sparse import csr_array

        own = named_weights(self._bases[output], self._coded, places)
        shape = len(places), self.size
        weights = csr_array((own.data, own.indices + self.starts[output], own.indptr), shape)
        for effects, constant, slopes, means in self._cell_means:
            on_cells = sum(
                each * weights[:, at] for each, at in zip(constant, effects.T, strict=True)
            )
            lost = csr_array(on_cells @ means)
            weights -= csr_array((lost.data, lost.indices + slopes.start, lost.indptr), shape)
        return weights

    def restrictions(
        self, output: int, prior: Mapping[str, Law], width: float, centre: float
    ) -> Restrictions | None:
        """For a formula's `prior`, in place of a default with this `width` and `centre`."""
        basis = self._bases[output]
        if (laws := NamedContrasts.of(basis, prior)) is None:
            return None
        means, sds = np.zeros((2, self.size))
        own = slice(self.starts[output], self.starts[output + 1])
        precisions, linear = plain_prior(basis, width, centre)
        means[own], sds[own] = linear * width**2, width * (precisions > 0)
        means[own][: basis.n_fixed] = centre * basis.constant
        sds[own][: basis.n_fixed] = width
        weights = self.named(output, laws.places)
        return laws.restrictions(weights, weights, means, sds)

    def fitted(self, centred: Floats) -> Floats:
        """What these coefficients add to each row's outputs."""
        found = np.zeros(self.shape)
        for tier in self.tiers:
            add_effects(tier.rows, centred[tier.places], found)
        return found

    def gibbs(
        self,
        precisions: Floats,
        linear: Floats,
        fixed_priors: Sequence[tuple[Floats, Floats]],
        components: Components,
        restrictions: Restrictions | None = None,
        constraints: Any = None,
    ) -> CollapsedGibbs:
        """As in `Prior` and `AnchoredGibbs`. Each formula has a result of `fixed_prior`."""
        precisions = precisions.copy()
        linear = linear.copy()
        for start, count, width, _ in components.spans:
            own = precisions[start : start + count * width]
            own[own == 0] = 1.0
        (places,) = self.tiers[0].places
        dense = np.zeros((len(places),) * 2)
        for start, (own_precision, own_linear) in zip(self.starts, fixed_priors, strict=False):
            first = np.searchsorted(places, start)
            own_places = slice(first, first + len(own_linear))
            dense[own_places, own_places] = own_precision
            linear[places[own_places]] += own_linear
        prior = Prior(precisions, linear, components, dense)
        if restrictions is None and constraints is None:
            return CollapsedGibbs(self.tiers, self.nestings, prior)
        involved = [
            each.indices
            for each in (restrictions and restrictions.weights, constraints)
            if each is not None
        ]
        n_anchors = len(np.setdiff1d(np.concatenate(involved), places))
        _check_size(self._bases, self.shape[0], n_anchors)
        return AnchoredGibbs(self.tiers, self.nestings, prior, restrictions, constraints)


def count_dense(basis: Basis) -> int:
    """The first coefficients of gamma, which belong to no group term."""
    return min((each.start for each in basis.blocks if each.kind == "group"), default=basis.size)


def _joined(parts: Sequence[Tier]) -> Tier:
    places = np.hstack([each.places for each in parts])
    loadings = np.hstack([each.rows.loadings for each in parts])
    outputs = np.concatenate([each.rows.outputs for each in parts])
    rows = TierRows(parts[0].rows.cells, np.ascontiguousarray(loadings), outputs)
    return Tier(np.ascontiguousarray(places), rows)


def _count_loadings(bases: Sequence[Basis]) -> int:
    """The dense coefficients, and the effects in tiers that one row has."""
    widths = (tier.loadings.shape[1] for basis in bases for tier in basis.tiers)
    return sum(map(count_dense, bases)) + sum(widths)


def _check_size(bases: Sequence[Basis], n_rows: int, n_anchors: int = 0) -> None:
    columns = _count_loadings(bases) + n_anchors
    if n_rows * columns > MOST_LOADINGS:
        raise DataError(
            f"{n_rows:,} rows by {columns:,} columns is past the limit of "
            f"{MOST_LOADINGS:,} beside large terms. Use window=, or fewer numbers and smooths."
        )
    check_borders(bases, n_anchors)


def check_borders(bases: Sequence[Basis], n_anchors: int = 0) -> None:
    columns = _count_loadings(bases) + n_anchors
    effects = sum(map(count_drawn, bases))
    if effects * columns > MOST_BORDERS:
        raise DataError(
            f"{effects:,} effects by {columns:,} columns is past the limit of "
            f"{MOST_BORDERS:,}. Use fewer numbers, smooths or equations."
        )
