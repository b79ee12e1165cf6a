"""The priors of the tiers' effects, and the steps by which their sds are learned."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.components import VarianceComponents
from onlinebayes.design.tiers import Run, Tier, known_cells
from onlinebayes.engines.streaming import priors
from onlinebayes.engines.streaming.crossed.likelihood import TieredLikelihood
from onlinebayes.engines.streaming.crossed.sums import TierSums
from onlinebayes.engines.streaming.thinning import SEED
from onlinebayes.engines.variances.groups import FIRST_LOG_SD
from onlinebayes.engines.variances.marginal import block_smoothing
from onlinebayes.engines.variances.steps import scoring_step
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.damping import Damping
from onlinebayes.numerics.elimination import level_factors
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.tiered.effects import Effects
from onlinebayes.numerics.tiered.pattern import CELLS, WIDTH, by_cell, read_blocks, write_blocks

Parameters = dict[str, Floats]
"""By a run's name: a group term's log sds and correlations; or a smooth's log sd in each cell; or
the log sds between a plain run's known cells, which its other cells then have."""


class Step(NamedTuple):
    """A group term has its `information`, and a smooth the `laws` of its sds, by the run's name."""

    parameters: Parameters
    settled: bool
    information: dict[str, Floats]
    laws: dict[str, list[Grid]]


class TierPriors:
    def __init__(self, likelihood: TieredLikelihood) -> None:
        self._spec = spec = likelihood.spec
        self._basis = basis = likelihood.basis
        self._tiers = basis.tiers
        self._spans = likelihood.design.spans
        self._largest_plain = likelihood.plain_tiers[-1:]
        sums = likelihood.plain
        self.known = [known_cells(basis.layout, tier.factors) for tier in self._tiers]
        components = VarianceComponents(basis, spec.prior, priors.SD_PRIOR.scale).sparse
        self.components = {each.term: each for each in components}
        self._centre = priors.centre(basis, sums.response, sums.offset)
        self._damping = Damping()

    def start(self, guess: Parameters) -> Parameters:
        """The guess, for the present terms and cells."""
        found = {}
        for tier, span in zip(self._tiers, self._spans, strict=True):
            for run in tier.runs:
                if run.kind == "group":
                    component = self.components[run.term]
                    first = FIRST_LOG_SD * (np.arange(len(component.names)) < component.width)
                elif run.kind == "smooth":
                    first = np.resize(guess.get(run.name, 0.0), span[CELLS])
                else:
                    first = np.full(run.effects.stop, np.log(priors.WIDTH))
                own = guess.get(run.name, first)
                found[run.name] = own if own.shape == first.shape else first
        return found

    def runs(self, kind: str) -> list[tuple[int, Run]]:
        """Each with its tier's place."""
        return [
            (j, run) for j, tier in enumerate(self._tiers) for run in tier.runs if run.kind == kind
        ]

    def at(self, parameters: Parameters) -> list[tuple[Floats, Floats]]:
        """For each tier, its cells' means and precisions."""
        return [self._of_tier(place, parameters) for place in range(len(self._tiers))]

    def _of_tier(self, place: int, parameters: Parameters) -> tuple[Floats, Floats]:
        tier = self._tiers[place]
        cells, width = self._spans[place, [CELLS, WIDTH]]
        means = np.zeros((cells, width))
        precisions = np.zeros((cells, width, width))
        for run in tier.runs:
            own = parameters[run.name]
            diagonal = np.arange(width)[run.effects]
            if run.kind == "group":
                covariance = self.components[run.term].covariance(own)
                precisions[:, run.effects, run.effects] = np.linalg.inv(covariance)
            elif run.kind == "smooth":
                precisions[:, diagonal, diagonal] = np.exp(-2 * own)[:, None]
            else:
                means[:, diagonal] = self._plain_mean(tier)
                precisions[:, diagonal, diagonal] = np.exp(-2 * own)
                precisions[self.known[place][:, None], diagonal, diagonal] = priors.WIDTH**-2
        return means, precisions

    def add(self, sums: TierSums, laws: Sequence[tuple[Floats, Floats]]) -> None:
        """Each tier's means and precisions. The probes' noise is fixed, so that fits settle."""
        size = len(sums.dense)
        rng = np.random.default_rng(SEED)
        for span, (means, precisions) in zip(self._spans, laws, strict=True):
            write_blocks(sums.blocks, span, read_blocks(sums.blocks, span) + precisions)
            border = by_cell(sums.border, span)
            border[:, :, size] += np.einsum("gij,gj->gi", precisions, means)
            noise = border[:, :, size + 1 :]
            signs = 2.0 * rng.integers(2, size=noise.shape, dtype=bool) - 1
            noise += np.einsum("gij,gjk->gik", level_factors(precisions)[0], signs)
        for place in self._largest_plain:  # its prior is on each cell's mean, slopes and all
            known = self.known[place]
            gains = self._slope_means / priors.WIDTH**2
            constant = self._tiers[place].constant
            by_cell(sums.border, self._spans[place])[known, :, :size] += (
                constant[:, None] * gains[:, None]
            )
            sums.dense[:, :size] += gains.T @ self._slope_means / 2
            sums.dense[:, size] += laws[place][0][known] @ constant @ gains

    @functools.cached_property
    def _slope_means(self) -> Floats:
        return self._basis.slope_means()

    def _plain_mean(self, tier: Tier) -> Floats:
        """A tier that stands in for the intercept is centred as that would be."""
        is_intercept = [not (piece.degree or piece.reduced) for piece in tier.pieces]
        return np.linalg.solve(tier.own, self._centre * np.array(is_intercept))

    def step(self, effects: Effects, parameters: Parameters) -> Step:
        """From the effects' posterior at these parameters."""
        found = Step({}, True, {}, {})
        targets = {}
        distance = 0.0  # in posterior sds
        for place, tier in enumerate(self._tiers):
            known = self.known[place]
            all_means, all_covariances = effects.marginals(place)
            for run in tier.runs:
                own = parameters[run.name]
                means = all_means[known, run.effects]
                covariances = all_covariances[known, run.effects, run.effects]
                if run.kind == "group":
                    component = self.components[run.term]
                    move, information = scoring_step(component, own, means, covariances)
                    targets[run.name] = (own + move).clip(*priors.LOG_SD_BOUNDS)
                    found.information[run.name] = information
                    distance = max(distance, math.sqrt(move @ information @ move))
                elif run.kind == "smooth":
                    laws = self._smooth_laws(tier, run, own[known], means, covariances)
                    centres, spreads = np.array([(each.centre, each.spread) for each in laws]).T
                    targets[run.name] = np.full(len(own), np.median(centres))
                    targets[run.name][known] = centres
                    found.laws[run.name] = laws
                    distance = max(distance, np.abs((centres - own[known]) / spreads).max())
                else:
                    doubt = np.diagonal(effects.local(place)[known].mean(axis=0))[run.effects]
                    found.parameters[run.name] = np.log(means.var(axis=0) + doubt) / 2
        moves = {
            name: self._damping.share * (each - parameters[name]) for name, each in targets.items()
        }
        self._damping.note(np.concatenate([np.empty(0), *moves.values()]))
        found.parameters.update({name: parameters[name] + move for name, move in moves.items()})
        return found._replace(settled=bool(distance < self._spec.tolerance))

    def average_unseen(self, effects: Effects) -> None:
        """In place: a plain term's level with no rows is the average one, and moves with that."""
        for tier, span, known in zip(self._tiers, self._spans, self.known, strict=True):
            plain = by_cell(effects.table, span)[:, : len(tier.pieces)]
            is_unseen = np.ones(len(plain), bool)
            is_unseen[known] = False
            plain[is_unseen] = plain[known].mean(axis=0)

    def sd_names(self, tier: Tier, run: Run) -> list[str]:
        """Of a smooth, in each known cell."""
        basis = self._basis
        labels = [[basis.label(s, c) for c in range(basis.layout.counts[s])] for s in tier.factors]
        return [run.sd_name(":".join(each)) for each in itertools.product(*labels)]

    def _smooth_laws(
        self, tier: Tier, run: Run, log_sds: Floats, means: Floats, covariances: Floats
    ) -> list[Grid]:
        variances, vectors = np.linalg.eigh(covariances)
        along = np.einsum("gi,gij->gj", means, vectors)
        laws = [self._spec.prior.get(name, priors.SD_PRIOR) for name in self.sd_names(tier, run)]
        cells = zip(variances, along, log_sds, laws, strict=True)
        return [block_smoothing(*cell, mean_field=False).law for cell in cells]
