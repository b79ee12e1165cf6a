"""The true posterior, if all doubtful rows are held: coefficients, effects and sds together.

At any sds, the coefficients and effects are a linear function of deviates that would be nearly
standard normal if the rows' sites were true. So an sd can move far while the deviates stay put.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.part_layouts import PartRows, diagonal, spans
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.parts.sampling.cells import (
    HeldPrior,
    Shape,
    Tier,
    normal_quadratic,
)
from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.engines.streaming.parts.sampling.rest import Rest, read_weights, rows_read
from onlinebayes.engines.streaming.parts.sampling.ridges import ridges
from onlinebayes.engines.streaming.parts.sampling.rows import Rows
from onlinebayes.engines.streaming.parts.sampling.terms import Penalised, Term, with_spans
from onlinebayes.families.compound.family import Compound
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.particles import CHAINS, Evaluation

_COEFFICIENT_COST = 0.1  # for each pair of them, as `Rows.cost`
_EFFECT_COST = 12.0
_ENTRY_COST = 0.5  # of a sparse matrix


class Frame(NamedTuple):
    """Gamma's bases and its prior, its fitted mean and root, and the likelihood in flat columns."""

    compound: Compound
    bases: Sequence[Basis]
    prior: FixedPrior
    mean: Floats
    root: Floats
    rows: Rows
    rest: Rest | None = None

    @staticmethod
    def of(found: PartFit, design: PartRows, n_effects: int) -> "Frame":
        """With the live rows' flat `design`."""
        live, solver, solution, *_ = found
        read = read_weights(found)
        has_rest = live.frozen is not None or (read < live.weights).any()
        return Frame(
            live.spec.compound,
            solver.bases,
            FixedPrior(solver.priors, solver.bases),
            solution.mean,
            solution.root,
            rows_read(found, design, read),
            Rest.of(found, design, read, live.layouts.size + n_effects) if has_rest else None,
        )


class Effects(NamedTuple):
    """All that lies outside gamma. The draws give the covariance of each `run` of so many, if any.

    A *level* is a move of a whole tier. Each has one of the orthonormal `directions` among the
    effects' deviates.
    """

    tiers: Sequence[Tier]
    run: int
    directions: Floats
    held: HeldPrior | None = None


class _Given(NamedTuple):
    """What the sds fix, for each chain. `values` are the log density's terms that are theirs."""

    values: Floats
    stored: list[tuple[Term, Floats]]
    shifts: Floats
    stretches: Floats
    shapes: list[Shape]


class Whole:
    """A `Target` whose deviates are gamma's, any levels', and the effects'.

    Its coefficients are gamma and the levels' deviates. Each of those stands in for one direction
    of the effects' own, which is then idle and standard normal. A term in a tier need only have
    a `Term`'s `part`, `tier`, `fitted`, `prior` and `reported`.
    """

    def __init__(self, frame: Frame, terms: Sequence[Any], effects: Effects) -> None:
        compound, bases, self.prior, mean, self._root, rows, self._rest = frame
        self._terms = with_spans(terms)
        self._label = compound.label
        self._effects = effects
        self._places = spans([len(each.lines) for each in effects.tiers])
        self._transform = diagonal([each.fitted_transform for each in bases])
        self._mean = mean[:, None]
        self._penalised = Penalised(terms, mean, self._root)
        columns = rows.design.columns.astype(np.uint16)
        self._rows = rows._replace(design=rows.design._replace(columns=columns))

        n_effects, n_levels = effects.directions.shape
        size = len(mean)
        self.n_shared = size + n_levels
        axes = np.pad(self._root, ((0, 0), (0, n_levels)))
        self.ridges = ridges(compound.parts, bases, mean, axes)
        reported = np.append(self.prior.places, np.arange(size, self.n_shared))
        self.reported = np.eye(self.n_shared)[reported]
        self.n_deviates = self.n_shared + n_effects
        self.cost = self._rows.cost + _EFFECT_COST * n_effects
        self.cost += _ENTRY_COST * self._rest.precision.nnz if self._rest else 0
        self.cost += _COEFFICIENT_COST * size * (3 * size + n_effects)

    def first_hyperparameters(self) -> tuple[Floats, Floats]:
        rough: list[Floats] = [np.empty((2, 0))]
        for term, _ in self._terms:
            if term.tier is None:
                variances = np.square(self._root[term.places]).sum(axis=-1)
                shares = 1 - variances * np.exp(-2 * term.fitted[: term.component.width])
                rough.append(term.rough_moments(shares.clip(0)))
            else:
                rough.append(self._effects.tiers[term.tier].rough_moments(term))
        centres, spreads = np.hstack(rough)
        return centres, spreads

    def sds(self, hyperparameters: Floats) -> dict[str, Floats]:
        """Draws of the sds and correlations, by their names in a summary."""
        return {
            self._label(term.part, name): own
            for term, span in self._terms
            for name, own in term.reported(hyperparameters[span]).items()
        }

    def adapt(self, deviates: Floats) -> float:
        """It is exact."""
        return 0.0

    def given(self, hyperparameters: Floats) -> Callable[[Floats], Evaluation]:
        kept = self._penalised.kept(hyperparameters)
        values = np.log(kept).sum(axis=0) / 2
        tiers = self._effects.tiers
        stored = []
        priors: list[list[tuple[Any, Any]]] = [[] for _ in tiers]
        for term, span in self._terms:
            prior, own = term.prior(hyperparameters[span])
            values += own
            if term.tier is None:
                stored.append((term, np.ascontiguousarray(prior.T)))
            else:
                priors[term.tier].append((term, prior))
        shapes = [tier.shape(own) for tier, own in zip(tiers, priors, strict=True)]
        values += sum(each.log_volume for each in shapes)
        moves = (kept - 1) * self._penalised.means, np.sqrt(kept) - 1
        given = _Given(values, stored, *moves, shapes)
        return functools.partial(self._evaluation, given)

    def _evaluation(self, given: _Given, deviates: Floats) -> Evaluation:
        size, n_shared = len(self._mean), self.n_shared
        shared, levels, own = deviates[:size], deviates[size:n_shared], deviates[n_shared:]
        penalised = self._penalised
        tiers, run, directions, _ = self._effects
        by_tier = list(zip(tiers, (each.roots for each in given.shapes), self._places, strict=True))
        moves = given.shifts + given.stretches * (penalised.loadings @ shared)
        gamma = self._mean + self._root @ shared + penalised.regression @ moves
        idle = directions.T @ own
        own = own + directions @ (levels - idle)
        effects = np.empty(own.shape)
        for tier, roots, at in by_tier:
            effects[at] = tier.effects(roots, own[at], gamma, effects[: at.start])

        values, in_gamma, in_effects = self._log_density(given, gamma, effects)
        values -= np.einsum("ic,ic->c", idle, idle) / 2
        in_own = np.empty(own.shape)
        for tier, roots, at in by_tier[::-1]:
            in_own[at] = tier.gradients(roots, in_effects[at], in_gamma, in_effects[: at.start])
        in_levels = directions.T @ in_own
        in_own -= directions @ (in_levels + idle)
        in_moves = given.stretches * (penalised.regression.T @ in_gamma)
        in_shared = self._root.T @ in_gamma + penalised.loadings.T @ in_moves
        gradients = np.vstack([in_shared, in_levels, in_own])
        coefficients = np.vstack([gamma, levels]), np.vstack([in_gamma, in_levels])
        by_run = effects.reshape(-1, run, CHAINS) if run else np.empty((0, 0, CHAINS))
        return Evaluation(values, gradients, *coefficients, by_run)

    def _log_density(
        self, given: _Given, gamma: Floats, effects: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """With its slopes in each of those."""
        columns = np.vstack([self._transform @ gamma, effects])
        values, in_columns, _ = self._rows.summed(columns, np.empty((0, 0, CHAINS)))
        if self._rest:
            more, slopes = self._rest(columns)
            values += more
            in_columns += slopes
        in_theta, in_effects = (
            in_columns[: len(self._transform)],
            in_columns[len(self._transform) :],
        )
        prior_values, in_gamma = self.prior(gamma)
        values += prior_values + given.values
        in_gamma += self._transform.T @ in_theta
        for term, precision in given.stored:
            more, slopes = normal_quadratic(gamma[term.places], precision)
            values += more
            in_gamma[term.places] += slopes
        for tier, shape, at in zip(self._effects.tiers, given.shapes, self._places, strict=True):
            more, slopes = tier.log_prior(shape, effects[at])
            values += more
            in_effects[at] += slopes
        if (held := self._effects.held) is None:
            return values, in_gamma, in_effects
        more, more_in_gamma, more_in_effects = held(gamma, effects)
        return values + more, in_gamma + more_in_gamma, in_effects + more_in_effects
