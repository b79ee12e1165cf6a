"""The priors of the tiers' effects, and the steps by which their sds are learned."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import Component, VarianceComponents
from onlinebayes.design.named_contrasts import NamedContrasts
from onlinebayes.design.part_layouts import spans
from onlinebayes.design.priors import Law
from onlinebayes.design.tier_contrasts import Contrasts
from onlinebayes.design.tiers import Run, Tier, known_cells
from onlinebayes.engines.streaming import priors
from onlinebayes.engines.streaming.crossed.anchors import Anchors
from onlinebayes.engines.streaming.crossed.rows import TieredRows
from onlinebayes.engines.streaming.crossed.sums import TierSums
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.thinning import SEED
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.engines.variances.marginal import block_smoothing
from onlinebayes.engines.variances.steps import scoring_step
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.damping import Damping
from onlinebayes.numerics.elimination import level_factors
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.restrictions import Restrictions
from onlinebayes.numerics.tiered.effects import Effects
from onlinebayes.numerics.tiered.pattern import (
    CELLS,
    WIDTH,
    by_cell,
    count_effects,
    read_blocks,
    write_blocks,
)

_STEADYING_CELLS = 16  # of a plain tier: what is left of a traded constant moves an sd by 2%
_NONE = np.empty(0, np.int64)

Parameters = dict[str, Floats]
"""By a run's key: a group term's log sds and correlations; or a smooth's log sd in each cell; or
the log sds between a plain run's known cells, which its other cells then have."""

CellPriors = list[tuple[Floats, Floats]]
"""For each tier, its cells' means and precisions."""


class Step(NamedTuple):
    """A group term has its `information`, and a smooth the `laws` of its sds, by the run's key."""

    parameters: Parameters
    settled: bool
    information: dict[str, Floats]
    laws: dict[str, list[Grid]]


class PlacedRun(NamedTuple):
    """A run of the tier at this `place`, in one `part` of the law. Its `known` cells have rows."""

    run: Run
    tier: Tier
    place: int
    part: int
    known: Ints

    @property
    def key(self) -> str:
        return f"{self.part} {self.run.name}"

    def marginals(self, effects: Effects) -> tuple[Floats, Floats]:
        """Its means and covariances in the known cells."""
        means, covariances = effects.marginals(self.place)
        own = self.run.effects
        return means[self.known, own], covariances[self.known, own, own]


class TierPriors:
    """Each part of the law has its `named` priors, and the `centres` of its predictor a priori."""

    def __init__(
        self,
        spec: Spec,
        rows: TieredRows,
        named: Sequence[Mapping[str, Law]],
        centres: Sequence[float],
    ) -> None:
        self.spec = spec
        self.tolerance = spec.tolerance
        self._rows = rows
        self._spans = rows.design.spans
        self._named = named
        self._centres = centres
        self._runs = [
            PlacedRun(run, tier, tier.place, part, known_cells(basis.layout, tier.factors))
            for part, basis in enumerate(rows.bases)
            for tier in rows.tiers[part]
            for run in tier.runs
        ]
        self._components = [
            {
                each.term: each
                for each in VarianceComponents(basis, own, priors.SD_PRIOR.scale).sparse
            }
            for basis, own in zip(rows.bases, named, strict=True)
        ]
        self._damping = Damping()

    def runs(self, *kinds: str, part: int | None = None) -> list[PlacedRun]:
        return [e for e in self._runs if e.run.kind in kinds and part in (None, e.part)]

    def component(self, term: PlacedRun) -> Component:
        return self._components[term.part][term.run.term]

    def start(self, guess: Parameters) -> Parameters:
        """The guess, for the present terms and cells."""
        found = {}
        for each in self._runs:
            if each.run.kind == "group":
                first = GroupPrior.of(self.component(each)).start()
            elif each.run.kind == "smooth":
                first = np.resize(guess.get(each.key, 0.0), self._spans[each.place, CELLS])
            else:
                first = np.full(len(each.tier.pieces), np.log(priors.WIDTH))
            own = guess.get(each.key, first)
            found[each.key] = own if own.shape == first.shape else first
        return found

    def at(self, parameters: Parameters, covariances: Mapping[str, Floats] = {}) -> CellPriors:
        """A group term may be given one of the `covariances` instead, by its key."""
        sizes = self._spans[:, [CELLS, WIDTH]]
        found = [(np.zeros((n, width)), np.zeros((n, width, width))) for n, width in sizes]
        for each in self._runs:
            means, precisions = found[each.place]
            own = parameters[each.key]
            effects = each.run.effects
            diagonal = np.arange(effects.start, effects.stop)
            if each.run.kind == "group":
                covariance = covariances.get(each.key, self.component(each).covariance(own))
                precisions[:, effects, effects] = np.linalg.inv(covariance)
            elif each.run.kind == "smooth":
                precisions[:, diagonal, diagonal] = np.exp(-2 * own)[:, None]
            else:
                means += self._centres[each.part] * each.tier.as_intercept
                precisions[:, diagonal, diagonal] = np.exp(-2 * own)
                precisions[each.known[:, None], diagonal, diagonal] = priors.WIDTH**-2
        return found

    def add(self, sums: TierSums, laws: CellPriors) -> None:
        """The probes' noise is fixed, so that fits settle."""
        rng = np.random.default_rng(SEED)
        for span, (means, precisions) in zip(self._spans, laws, strict=True):
            write_blocks(sums.blocks, span, read_blocks(sums.blocks, span) + precisions)
            by_cell(sums.border, span)[:, :, -1] += np.einsum("gij,gj->gi", precisions, means)
            noise = by_cell(sums.noise, span)
            signs = 2.0 * rng.integers(2, size=noise.shape, dtype=bool) - 1
            noise += np.einsum("gij,gjk->gik", level_factors(precisions)[0], signs)
        self.anchors.add(sums)
        for each, slope_means in self.largest_plain:
            own = self._rows.layouts.columns[each.part]
            gains = slope_means / priors.WIDTH**2
            constant = each.tier.constant
            border = by_cell(sums.border, self._spans[each.place])
            border[each.known, :, own] += constant[:, None] * gains[:, None]
            sums.dense[own, own] += gains.T @ slope_means / 2
            sums.dense[own, -1] += laws[each.place][0][each.known] @ constant @ gains

    @functools.cached_property
    def largest_plain(self) -> list[tuple[PlacedRun, Floats]]:
        """Of each part, with the `slope_means`. Its prior is on a cell's mean, slopes and all."""
        last = {each.part: each for each in self.runs("plain") if each.tier.constant.any()}
        return [(each, self._rows.bases[part].slope_means()) for part, each in last.items()]

    @functools.cached_property
    def anchors(self) -> Anchors:
        """For the named priors that depend on the tiers."""
        gammas = spans([each.size for each in self._rows.bases])
        restrictions = [
            self._restrictions(part, own, gammas[-1].stop) for part, own in enumerate(gammas)
        ]
        joined = Restrictions.joined(restrictions)
        return Anchors.of(joined, gammas[-1].stop, self._busiest_effects() if joined else _NONE)

    def _busiest_effects(self) -> Ints:
        """Two plain tiers can trade a constant, which shows in contrasts with an anchored cell.

        Probes would measure it roughly. Further anchors make most of it a shared noise.
        """
        found = [_NONE]
        for each in self.runs("plain"):
            if len(self.runs("plain", part=each.part)) > 1:
                span = self._spans[each.place]
                sizes = np.abs(self._plain_sums(each)).sum(axis=1)
                cells = np.argsort(-sizes, kind="stable")[:_STEADYING_CELLS]
                places = by_cell(np.arange(count_effects(self._spans)), span)
                found.append(places[cells, each.run.effects].ravel())
        return np.concatenate(found)

    def _plain_sums(self, run: PlacedRun) -> Floats:
        """Of the loadings of its tier, in each cell."""
        constant = self._rows.layouts.columns[run.part].start
        return by_cell(self._rows.plain_border, self._spans[run.place])[:, :, constant]

    def _restrictions(self, part: int, gamma: slice, size: int) -> Restrictions | None:
        """On all the parts' `size` entries of gamma, and then on the effects."""
        from scipy.sparse import csr_array, hstack

        basis = self._rows.bases[part]
        if (laws := NamedContrasts.of(basis, self._named[part])) is None:
            return None
        contrasts = Contrasts(basis, self._rows.designs[part], self.curve_centres(part))
        on_effects = contrasts.named()[laws.places]
        on_effects.eliminate_zeros()
        fixed = slice(gamma.start, gamma.start + basis.n_fixed)
        dense = np.zeros((len(laws.places), size))
        dense[:, fixed] = laws.dense
        weights = hstack([csr_array(dense), on_effects], format="csr")

        means, sds = np.zeros((2, weights.shape[1]))
        means[fixed], sds[fixed] = self._centres[part] * basis.constant, priors.WIDTH
        for each in self.runs("plain", part=part):
            span = self._spans[each.place]
            by_cell(means[size:], span)[:] += self._centres[part] * each.tier.as_intercept
            by_cell(sds[size:], span)[:, each.run.effects] = priors.WIDTH
        for each, slope_means in (own for own in self.largest_plain if own[0].part == part):
            places = by_cell(np.arange(on_effects.shape[1]), self._spans[each.place])[each.known]
            pairs = zip(each.tier.constant, places.T, strict=True)
            on_cells = sum(weight * on_effects[:, at] for weight, at in pairs)
            dense[:, gamma] -= on_cells @ slope_means @ basis.fitted_transform
        return laws.restrictions(
            weights, hstack([csr_array(dense), on_effects], format="csr"), means, sds
        )

    def curve_centres(self, part: int) -> Floats:
        """The `centres` of `Contrasts`."""
        centres = np.zeros(count_effects(self._spans))
        for each in self.runs("smooth", part=part):
            span = self._spans[each.place]
            sums = self._plain_sums(each)
            by_cell(centres, span)[:] = sums / (sums @ each.tier.constant)[:, None].clip(1e-300)
        return centres

    def step(self, effects: Effects, parameters: Parameters) -> Step:
        """From the effects' posterior at these parameters."""
        found = Step({}, True, {}, {})
        targets = {}
        distance = 0.0  # in posterior sds
        for each in self._runs:
            key = each.key
            own = parameters[key]
            if each.run.kind == "group":
                move, information = scoring_step(
                    self.component(each), own, *each.marginals(effects)
                )
                targets[key] = (own + move).clip(*priors.LOG_SD_BOUNDS)
                found.information[key] = information
                distance = max(distance, math.sqrt(move @ information @ move))
            elif each.run.kind == "smooth":
                laws = self._smooth_laws(each, own[each.known], *each.marginals(effects))
                centres, spreads = np.array([(law.centre, law.spread) for law in laws]).T
                targets[key] = np.full(len(own), np.median(centres))
                targets[key][each.known] = centres
                found.laws[key] = laws
                distance = max(distance, np.abs((centres - own[each.known]) / spreads).max())
            else:
                means = by_cell(effects.table[:, 0], self._spans[each.place])[each.known]
                doubt = np.diagonal(effects.local(each.place)[each.known].mean(axis=0))
                found.parameters[key] = np.log(means.var(axis=0) + doubt)[each.run.effects] / 2
        moves = {key: self._damping.share * (to - parameters[key]) for key, to in targets.items()}
        self._damping.note(np.concatenate([np.empty(0), *moves.values()]))
        found.parameters.update({key: parameters[key] + move for key, move in moves.items()})
        return found._replace(settled=bool(distance < self.tolerance))

    def average_unseen(self, effects: Effects) -> None:
        """In place: a plain term's level with no rows is the average one, and moves with that."""
        for each in self.runs("plain"):
            plain = by_cell(effects.table, self._spans[each.place])[:, each.run.effects]
            is_unseen = np.ones(len(plain), bool)
            is_unseen[each.known] = False
            plain[is_unseen] = plain[each.known].mean(axis=0)

    def sd_names(self, smooth: PlacedRun) -> list[str]:
        """In each known cell."""
        labels = [_labels(self._rows.bases[smooth.part], slot) for slot in smooth.tier.factors]
        return [smooth.run.sd_name(":".join(each)) for each in itertools.product(*labels)]

    def _smooth_laws(
        self, smooth: PlacedRun, log_sds: Floats, means: Floats, covariances: Floats
    ) -> list[Grid]:
        variances, vectors = np.linalg.eigh(covariances)
        along = np.einsum("gi,gij->gj", means, vectors)
        named = self._named[smooth.part]
        laws = [named.get(name, priors.SD_PRIOR) for name in self.sd_names(smooth)]
        cells = zip(variances, along, log_sds, laws, strict=True)
        return [block_smoothing(*cell, mean_field=False).law for cell in cells]


def _labels(basis: Basis, slot: int) -> list[str]:
    return [basis.label(slot, code) for code in range(basis.layout.counts[slot])]
