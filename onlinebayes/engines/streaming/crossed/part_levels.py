"""A sparse fit's effects, as the targets of `parts.sampling` take them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import PartRows
from onlinebayes.engines.streaming.crossed.part_fit import PartsFit
from onlinebayes.engines.streaming.parts.sampling import flat
from onlinebayes.engines.streaming.parts.sampling.cells import Cells, HeldPrior
from onlinebayes.engines.streaming.parts.sampling.terms import Term
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.tiered.pattern import CELLS, FIRST, WIDTH, by_cell, read_blocks
from onlinebayes.numerics.tiered.sparse import padded

_LEVEL_SOLVE = 1e-6  # in squared sds: far below the least variance
_LEAST_VARIANCE = 1e-3  # of a level, in units of its rows' own: with less, the prior holds it


class Levels(NamedTuple):
    """Moves of whole tiers, which given gamma are standard normal under the fit.

    The effects follow them by `moves`. They are `readings.T` times the effects' local noises.
    """

    moves: Floats
    readings: Floats


class FittedEffects:
    """Their `means`, and their `gains` on gamma's noises. `is_known` says which have had rows."""

    def __init__(self, fit: PartsFit) -> None:
        self._fit = fit
        self._spans = fit.rows.design.spans
        self._effects = effects = fit.solution.gaussian.effects
        self._priors = fit.priors.at(fit.tiers.parameters)
        self.is_known = self.of_kinds("plain", "group", "smooth", known=True)
        lines = effects.table[:, : 1 + len(fit.solution.mean)] * self.is_known[:, None]
        self.means, self.gains = lines[:, 0], lines[:, 1:]

    def of_kinds(self, *kinds: str, known: bool = False) -> Bools:
        """Which effects are of such runs, in all cells or in the `known` ones."""
        found = np.zeros(len(self._effects.table), bool)
        for each in self._fit.priors.runs(*kinds):
            cells = each.known if known else slice(None)
            by_cell(found, self._spans[each.place])[cells, each.run.effects] = True
        return found

    def design(self, chosen: Ints | slice = slice(None)) -> PartRows:
        """Flat, of some of the fit's rows."""
        layouts, design = self._fit.rows.layouts, self._fit.rows.design
        rows = self._fit.rows.rows[chosen]
        by_part = zip(layouts.layouts, layouts.columns, strict=True)
        loadings = np.sum([each.multiply(rows, design.loadings[own]) for each, own in by_part], 0)
        columns = [
            span[FIRST] + design.cells(rows, tier)[:, None] * span[WIDTH] + np.arange(span[WIDTH])
            for tier, span in enumerate(self._spans)
        ]
        owners = np.searchsorted([own.start for own in layouts.columns], design.owners)
        stored = layouts.expand(rows, self._fit.live.spec.compound.constants)
        parts = np.take(layouts.parts, owners)
        return flat.flattened(stored, parts, layouts.size + np.hstack(columns), loadings)

    def terms(self) -> Iterator[Term]:
        fit = self._fit
        for each in fit.priors.runs("group"):
            count = int(self._spans[each.place, CELLS])
            places = np.arange(each.run.effects.start, each.run.effects.stop)
            part = fit.rows.layouts.parts[each.part]
            fitted = fit.tiers.parameters[each.key]
            yield Term(part, fit.priors.component(each), count, fitted, places, each.place)

    def prior(self) -> Any:
        """The sparse precision of all the effects."""
        return flat.block_diagonal([precisions for _, precisions in self._priors])

    def held(self) -> HeldPrior:
        """The prior of all but group terms. A plain cell's is on its mean, slopes and all."""
        fit = self._fit
        means = np.zeros((len(self.means), len(fit.solution.mean) + 1))
        means[:, -1] = np.concatenate([own for own, _ in self._priors], axis=None) * self.is_known
        for each, slope_means in fit.priors.largest_plain:
            gains = slope_means @ fit.rows.bases[each.part].fitted_transform
            own = by_cell(means, self._spans[each.place])[:, :, fit.found.solver.gammas[each.part]]
            own[each.known] -= each.tier.constant[:, None] * gains[:, None]
        return HeldPrior(self.prior().diagonal() * ~self.of_kinds("group"), means)

    def tiers(self) -> Iterator[Cells]:
        """The last is given the others, as in the Schur complement."""
        solution = self._fit.solution
        schur = self._effects.schur
        gains = np.linalg.solve(solution.root.T, self.gains.T).T
        means = np.column_stack([gains, self.means - gains @ solution.mean])
        roots, whitened = self._effects.for_scipy
        following = roots[1] @ whitened
        means[schur.size :] += following @ means[: schur.size]
        is_sampled = self.of_kinds("group")
        for span, (_, prior) in zip(self._spans, self._priors, strict=True):
            factors = np.linalg.inv(read_blocks(schur.roots, span))
            precisions = factors @ factors.mT
            is_last = span[FIRST] == schur.size > 0
            cross = flat.block_diagonal([precisions]) @ following if is_last else None
            sampled = prior * by_cell(is_sampled, span)[:, None]
            yield Cells.of(precisions, sampled, by_cell(means, span), cross)

    def levels(self) -> Levels:
        """One for each of a cell's plain or group effects, as far as the rows hold it in each."""
        schur = self._effects.schur
        has_level = self.of_kinds("plain", "group")
        weights = []
        for span, (_, prior) in zip(self._spans, self._priors, strict=True):
            half = read_blocks(schur.blocks, span)
            curvatures = half + half.mT - prior
            for j in np.flatnonzero(by_cell(has_level, span)[0]):
                weights.append(np.zeros(len(has_level)))
                size = np.sqrt(np.abs(curvatures[:, j, j]).sum() + 1e-300)
                by_cell(weights[-1], span)[:] = curvatures[:, j] / size
        stacked = padded(np.reshape(weights, (-1, len(has_level))).T)
        targets, whitened = schur.reduced(stacked)
        tolerances = np.full(stacked.shape[1], _LEVEL_SOLVE)
        moves = schur.completed(schur.solve(targets, 0 * targets, tolerances)[0], whitened)
        readings = np.vstack([schur.roots.rows(slice(0, schur.size)).times(targets), whitened])
        values, vectors = np.linalg.eigh(stacked.T @ moves)
        is_felt = values > _LEAST_VARIANCE
        root = vectors[:, is_felt] / np.sqrt(values[is_felt])
        return Levels(moves @ root, readings @ root)
