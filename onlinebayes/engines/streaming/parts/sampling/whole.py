"""The true posterior, if all doubtful rows are held: coefficients, effects and sds together.

At any sds, the coefficients and effects are a linear function of deviates that would be nearly
standard normal if the rows' sites were true. So an sd can move far while the deviates stay put.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import PartRows, diagonal, spans
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.parts.sampling.cells import Cells, HeldPrior
from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.engines.streaming.parts.sampling.rest import Rest, read_weights, rows_read
from onlinebayes.engines.streaming.parts.sampling.ridges import ridges
from onlinebayes.engines.streaming.parts.sampling.terms import Penalised, Term, with_spans
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.particles import CHAINS, Evaluation

_FIRST_SPREAD = 0.7  # of a log sd, at most. Informed levels narrow it, as if each told half.
_COEFFICIENT_COST = 0.1  # for each pair of them, as `Rows.cost`
_EFFECT_COST = 12.0
_ENTRY_COST = 0.5  # of a sparse matrix


class Effects(NamedTuple):
    """All that lies outside gamma. The draws give the covariance of each `run` of so many.

    A *level* is a move of a whole tier. Each has one of the orthonormal `directions` among the
    effects' deviates.
    """

    tiers: list[Cells]
    run: int
    directions: Floats
    held: HeldPrior | None = None


class _Given(NamedTuple):
    """What the sds fix, for each chain. `values` are the log density's terms that are theirs."""

    values: Floats
    stored: list[tuple[Term, Floats]]
    shifts: Floats
    stretches: Floats
    tier_precisions: list[Floats]
    tier_roots: list[Floats]


class Whole:
    """A `Target` on a flat `design`. Its deviates are gamma's, any levels', and the effects'.

    Its coefficients are gamma and the levels' deviates. Each of those stands in for one direction
    of the effects' own, which is then idle and standard normal.
    """

    def __init__(
        self, found: PartFit, design: PartRows, terms: Sequence[Term], effects: Effects
    ) -> None:
        live, solver, solution, *_ = found
        self._terms = with_spans(terms)
        self._label = live.spec.compound.label
        self.prior = FixedPrior(solver.priors, solver.bases)
        self._effects = effects
        self._places = spans([len(each.lines) for each in effects.tiers])
        self._transform = diagonal([each.fitted_transform for each in solver.bases])
        self._mean = solution.mean[:, None]
        self._root = solution.root
        self._penalised = Penalised(terms, solution.mean, solution.root)

        n_effects, n_levels = effects.directions.shape
        size = len(solution.mean)
        read = read_weights(found)
        self._rest = Rest.of(found, design, read, len(self._transform) + n_effects)
        self._rows = rows_read(
            found, design._replace(columns=design.columns.astype(np.uint16)), read
        )

        self.n_shared = size + n_levels
        axes = np.pad(solution.root, ((0, 0), (0, n_levels)))
        self.ridges = ridges(live.layouts.parts, solver.bases, solution.mean, axes)
        reported = np.append(self.prior.places, np.arange(size, self.n_shared))
        self.reported = np.eye(self.n_shared)[reported]
        self.n_deviates = self.n_shared + n_effects
        self.cost = self._rows.cost + _EFFECT_COST * n_effects
        self.cost += _ENTRY_COST * self._rest.precision.nnz
        self.cost += _COEFFICIENT_COST * size * (3 * size + n_effects)

    def first_hyperparameters(self) -> tuple[Floats, Floats]:
        centres = np.concatenate([np.empty(0), *(each.fitted for each, _ in self._terms)])
        spreads = np.empty(len(centres))
        for each, span in self._terms:
            spreads[span] = max(self._informed_levels(each), _FIRST_SPREAD**-2) ** -0.5
        return centres, spreads

    def _informed_levels(self, term: Term) -> float:
        """As many as would tell as much of its least known sd, if each were seen exactly."""
        if term.tier is None:
            variances = np.square(self._root[term.places]).sum(axis=-1)
            shares = (1 - variances * np.exp(-2 * term.fitted[: term.component.width])).clip(0)
        else:
            curvatures = self._effects.tiers[term.tier].curvatures[:, term.places, term.places]
            odds = curvatures * term.component.covariance(term.fitted, term.to_stored).diagonal()
            shares = odds / (1 + odds)
        return float(np.square(shares).sum(axis=0).min())

    def sds(self, hyperparameters: Floats) -> dict[str, Floats]:
        """Draws of the sds and correlations, by their names in a summary."""
        return {
            self._label(term.part, name): own
            for term, span in self._terms
            for name, own in zip(
                term.component.names, term.component.report(hyperparameters[span].T).T, strict=True
            )
        }

    def adapt(self, deviates: Floats) -> float:
        """It is exact."""
        return 0.0

    def given(self, hyperparameters: Floats) -> Callable[[Floats], Evaluation]:
        kept = self._penalised.kept(hyperparameters)
        values = np.log(kept).sum(axis=0) / 2
        tiers = self._effects.tiers
        stored = []
        precisions = [np.zeros((CHAINS, each.width, each.width)) for each in tiers]
        for term, span in self._terms:
            precision, own = term.prior(hyperparameters[span])
            values += own
            if term.tier is None:
                stored.append((term, np.ascontiguousarray(precision.T)))
            else:
                precisions[term.tier][:, term.places[:, None], term.places] = precision
        roots = list(map(Cells.roots, tiers, precisions))
        for each in roots:
            values += np.log(np.einsum("giic->gic", each)).sum(axis=(0, 1))
        moves = (kept - 1) * self._penalised.means, np.sqrt(kept) - 1
        given = _Given(values, stored, *moves, [each.T.copy() for each in precisions], roots)
        return functools.partial(self._evaluation, given)

    def _evaluation(self, given: _Given, deviates: Floats) -> Evaluation:
        shared, levels, own = np.split(deviates, [len(self._mean), self.n_shared])
        penalised = self._penalised
        tiers, run, directions, _ = self._effects
        by_tier = list(zip(tiers, given.tier_roots, self._places, strict=True))
        moves = given.shifts + given.stretches * (penalised.loadings @ shared)
        gamma = self._mean + self._root @ shared + penalised.regression @ moves
        idle = directions.T @ own
        own = own + directions @ (levels - idle)
        effects = np.empty(own.shape)
        for cells, roots, at in by_tier:
            effects[at] = cells.effects(roots, own[at], gamma, effects[: at.start])

        values, in_gamma, in_effects = self._log_density(given, gamma, effects)
        values -= np.einsum("ic,ic->c", idle, idle) / 2
        in_own = np.empty(own.shape)
        for cells, roots, at in by_tier[::-1]:
            in_own[at] = cells.gradients(roots, in_effects[at], in_gamma, in_effects[: at.start])
        in_levels = directions.T @ in_own
        in_own -= directions @ (in_levels + idle)
        in_moves = given.stretches * (penalised.regression.T @ in_gamma)
        in_shared = self._root.T @ in_gamma + penalised.loadings.T @ in_moves
        gradients = np.vstack([in_shared, in_levels, in_own])
        coefficients = np.vstack([gamma, levels]), np.vstack([in_gamma, in_levels])
        return Evaluation(values, gradients, *coefficients, effects.reshape(-1, run, CHAINS))

    def _log_density(
        self, given: _Given, gamma: Floats, effects: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """With its slopes in each of those."""
        columns = np.vstack([self._transform @ gamma, effects])
        values, in_columns, _ = self._rows.summed(columns, np.empty((0, 0, CHAINS)))
        if self._rest.precision.nnz:
            more, slopes = self._rest(columns)
            values += more
            in_columns += slopes
        in_theta, in_effects = np.split(in_columns, [len(self._transform)])
        prior_values, in_gamma = self.prior(gamma)
        values += prior_values + given.values
        in_gamma += self._transform.T @ in_theta
        for term, precision in given.stored:
            more, slopes = _normal(gamma[term.places], precision)
            values += more
            in_gamma[term.places] += slopes
        by_tier = zip(self._effects.tiers, given.tier_precisions, self._places, strict=True)
        for cells, precision, at in by_tier:
            more, slopes = _normal(cells.by_cell(effects[at]), precision)
            values += more
            cells.by_cell(in_effects[at])[:] += slopes
        if (held := self._effects.held) is None:
            return values, in_gamma, in_effects
        more, more_in_gamma, more_in_effects = held(gamma, effects)
        return values + more, in_gamma + more_in_gamma, in_effects + more_in_effects


def _normal(levels: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The quadratic of a normal prior for each of the `levels`, and its slopes."""
    slopes = -np.einsum("ijc,gjc->gic", precision, levels)
    return np.einsum("gic,gic->c", levels, slopes) / 2, slopes
