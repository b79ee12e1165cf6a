"""The linear predictor under a Gaussian posterior whose large terms are held sparsely."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.layout import Layout
from onlinebayes.design.tier_contrasts import Contrasts, Entries, row_entries, summed
from onlinebayes.design.tiers import TierDesign, run_of
from onlinebayes.design.unseen import unseen_factors, widen
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.keyed import keyed_normals
from onlinebayes.numerics.runs import runs
from onlinebayes.numerics.tiered.combinations import combined_draws, combined_moments
from onlinebayes.numerics.tiered.effects import Effects
from onlinebayes.numerics.tiered.pattern import read_blocks
from onlinebayes.numerics.tiered.sparse import padded
from onlinebayes.posterior.normal import LEVEL_SCALE, stored_group_effects
from onlinebayes.posterior.predictor import Moments
from onlinebayes.posterior.tables import normal_rows
from onlinebayes.posterior.tier_rows import ROWS_AT_ONCE, Located, Tables, Workspace, fill_moments
from onlinebayes.records import saved

NOTHING_LEARNED = np.empty((0, 2))


@saved("tiered_gaussian")
@dataclass(frozen=True, eq=False)
class TieredGaussian:
    """`dense` has each stored coefficient's mean, and its gains on the noises that all share."""

    design: TierDesign
    dense: Floats
    effects: Effects

    def arguments(self, learned: Floats, n_lines: int = 1) -> tuple[TierDesign, Tables, Workspace]:
        """For the kernels of `tier_rows`, where a row has so many predictors."""
        schur = self.effects.schur
        table = self.effects.table
        tables = Tables(padded(self.dense), table, schur.cross, schur.roots, schur.passed, learned)
        work = Workspace.of(self.design, self.dense.shape[1], table.shape[1], n_lines)
        return self.design, tables, work

    def moments(self, layout: Layout, rows: Floats, learned: Floats = NOTHING_LEARNED) -> Moments:
        cross = self.effects.schur.cross
        located = (
            (run, Located.of(self.design, cross, rows[run], *layout.expand(rows[run])[:2]))
            for run in runs(len(rows), ROWS_AT_ONCE)
        )
        mean, variance, own = self.moments_of(located, len(rows), learned)
        return Moments(mean + layout.offset(rows), variance, own)

    def moments_of(
        self,
        located: Iterable[tuple[slice, Located]],
        count: int,
        learned: Floats = NOTHING_LEARNED,
    ) -> Floats:
        """Of so many rows, in runs. They are as `Moments`, with no offsets."""
        out = np.empty((3, count))
        arguments = self.arguments(learned)
        for run, at in located:
            fill_moments(*arguments, at, out, run.start)
        return out

    def of_part(self, columns: slice) -> "TieredGaussian":
        """For the predictor that has these stored columns."""
        return replace(self, design=self.design.of_part(columns), dense=self.dense[columns])

    def shared_only(self) -> Floats:
        """A `learned` under which only the noises that all share are left."""
        learned = np.zeros((len(self.effects.table) + self.dense.shape[1] - 1, 2))
        learned[len(self.effects.table) :, 1] = 1
        return learned

    def with_few_probes(self, most: int) -> "TieredGaussian":
        return replace(self, effects=self.effects.with_few_probes(most))

    def moved(self, transfer: Floats) -> "TieredGaussian":
        """In other stored columns."""
        design = self.design._replace(loadings=transfer @ self.design.loadings)
        return replace(self, design=design, dense=transfer @ self.dense)


class TieredPredictor(NamedTuple):
    """Of the whole predictor; or of one `term`, which gives its entries at some rows.

    `learned` is as in `tier_rows.Tables`, and `inflation` multiplies every variance.
    """

    layout: Layout
    gaussian: TieredGaussian
    term: Callable[[Floats], Iterable[Entries]] | None = None
    learned: Floats = NOTHING_LEARNED
    inflation: float = 1.0

    def at(self, rows: Floats) -> "TieredAtRows":
        own = self._replace(learned=self.learned.copy())
        if not unseen_factors(self.layout, rows):
            return TieredAtRows(own, rows, np.empty((len(rows), 0)))
        dense = self.gaussian.dense
        wide = widen(self.layout, rows, dense @ dense.T, LEVEL_SCALE)
        own = own._replace(layout=wide.layout, gaussian=self.gaussian.moved(wide.transfer))
        return TieredAtRows(own, wide.rows, wide.layout.multiply(wide.rows, wide.root))

    def steady(self) -> "TieredPredictor":
        return self


@dataclass(frozen=True, eq=False)
class TieredAtRows:
    """`unseen` is a root of the covariance that is added by levels with no stored column."""

    predictor: TieredPredictor
    rows: Floats
    unseen: Floats

    def moments(self) -> Moments:
        layout, gaussian, term, learned, inflation = self.predictor
        if term is None:
            mean, variance, own = gaussian.moments(layout, self.rows, learned)
        else:
            mean, variance = self._of_term()
            own = np.zeros(len(mean))
        return Moments(mean, inflation * variance + np.vecdot(self.unseen, self.unseen), own)

    def _of_term(self) -> tuple[Floats, Floats]:
        """A term that is one cell's effects has the marginals, which are the more exact."""
        gaussian = self.predictor.gaussian
        if len(self._entries) != 1 or self._dense.any():
            weights = summed(gaussian.design, self._entries, len(self.rows))
            return combined_moments(gaussian.effects, weights, self._dense)
        ((tier, cells, own),) = self._entries
        means, covariances = (each[cells] for each in gaussian.effects.marginals(tier))
        return np.vecdot(means, own), np.einsum("ij,ijk,ik->i", own, covariances, own)

    def summarise(self, level: float) -> Floats:
        mean, variance, _ = self.moments()
        return normal_rows(mean, np.sqrt(variance), level)

    def deviations(self, rng: np.random.Generator, picks: Floats) -> Floats:
        return self.deviations_from(*self.noise(rng, len(picks)))

    def noise(self, rng: np.random.Generator, size: int) -> tuple[Floats, list[int]]:
        """For so many draws: the shared noises, and a seed for the others."""
        shared = rng.standard_normal((self.predictor.gaussian.dense.shape[1] - 1, size))
        return shared, [int(rng.integers(2**63))]

    def deviations_from(self, shared: Floats, seed: list[int], part: int = 0) -> Floats:
        """Rows since the fit change the draws' spread, and not how they vary together."""
        found = self.numbered(seed, np.arange(shared.shape[1]), shared, part).T
        if not len(self.predictor.learned):
            return found
        fitted = replace(self, predictor=TieredPredictor(*self.predictor[:2])).moments().variance
        return found * np.sqrt(self.moments().variance / fitted.clip(1e-300))

    def numbered(self, seed: list[int], chosen: Ints, shared: Floats, part: int = 0) -> Floats:
        """The draws with these numbers and shared noises, less their mean: `(rows, draws)`.

        Levels that have no place share a cell, but each gets noise of its own. So do the unseen
        stored levels of each `part` of a law.
        """
        gaussian = self.predictor.gaussian
        design = gaussian.design
        found = self.unseen @ keyed_normals(
            [*seed, 0, part], np.arange(self.unseen.shape[1]), chosen
        )
        placed = []
        for tier, cells, weights in self._entries:
            codes = self.rows[:, design.strides[tier] > 0]
            is_new = (codes > design.unseen[design.strides[tier] > 0]).any(axis=1)
            is_new &= cells == design.cells(self.rows, tier)
            placed.append(Entries(tier, cells, weights * ~is_new[:, None]))
            if is_new.any():
                levels = np.unique(codes[is_new], axis=0, return_inverse=True)[1].reshape(-1, 1)
                keys = levels * weights.shape[1] + np.arange(weights.shape[1])
                roots = read_blocks(gaussian.effects.schur.roots, design.spans[tier])[cells[is_new]]
                noise = keyed_normals([*seed, 1, tier], keys, chosen)
                found[is_new] += np.einsum("ijk,ik,ijd->id", roots, weights[is_new], noise)
        weights = summed(design, placed, len(self.rows))
        found += self._dense[:, 1:] @ shared
        return found + combined_draws(gaussian.effects, weights, [*seed, 2], chosen, shared)

    @functools.cached_property
    def _entries(self) -> list[Entries]:
        layout, gaussian, term, *_ = self.predictor
        return list(term(self.rows)) if term else row_entries(layout, gaussian.design, self.rows)

    @functools.cached_property
    def _dense(self) -> Floats:
        return self.predictor.layout.multiply(self.rows, self.predictor.gaussian.dense)


@saved("tiered_coefficients")
@dataclass(frozen=True, eq=False)
class TieredCoefficients:
    """Gamma is `mean` plus `root` times the shared noises. `centres` are as in `Contrasts`."""

    gaussian: TieredGaussian
    mean: Floats
    root: Floats
    centres: Floats

    def predictor(self, basis: Basis, term: str | None = None) -> TieredPredictor:
        if term is None:
            return TieredPredictor(basis.layout, self.gaussian)
        dense = basis.term_transform(term) @ np.column_stack([self.mean, self.root])
        contrasts = Contrasts(basis, self.gaussian.design, self.centres)

        def entries(rows: Floats) -> Iterable[Entries]:
            known = rows.copy()  # a stored factor's level plays no part in a tier's loadings
            for slot in set(unseen_factors(basis.layout, rows)):
                known[:, slot] = np.minimum(rows[:, slot], basis.layout.counts[slot] - 1)
            return contrasts.of_term(term, known)

        return TieredPredictor(basis.layout, replace(self.gaussian, dense=dense), entries)

    def group_effects(self, basis: Basis, position: int, level: float) -> Floats:
        effects = GroupEffects(basis, position)
        if (found := run_of(self.gaussian.design.placed(basis.tiers), effects.term)) is None:
            return stored_group_effects(effects, self.mean, self.root, level)
        place, run = found
        means, covariances = self.gaussian.effects.marginals(place)
        known = slice(effects.count)
        to_zero = effects.unstandardise()
        own_covariances = covariances[known, run.effects, run.effects]
        variances = np.einsum("ij,gjk,ik->gi", to_zero, own_covariances, to_zero)
        return normal_rows(means[known, run.effects] @ to_zero.T, np.sqrt(variances), level)

    def moved(self, old: Basis, new: Basis, gamma_map: Floats) -> "TieredCoefficients":
        gaussian = self.gaussian.moved(new.layout.transfer(old.layout))
        return TieredCoefficients(
            gaussian, gamma_map @ self.mean, gamma_map @ self.root, self.centres
        )
