"""From a converged sparse fit to the named parameters of one part of its law."""

import functools
from collections.abc import Iterator

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.design.cautions import not_identified
from onlinebayes.design.part_layouts import spans
from onlinebayes.design.priors import Law, marginal_priors
from onlinebayes.design.tier_contrasts import Contrasts
from onlinebayes.engines.shifts import Order
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.crossed.fit import TieredFit
from onlinebayes.engines.streaming.crossed.identification import unidentified
from onlinebayes.engines.streaming.crossed.named import contrast_priors, with_contrasts
from onlinebayes.engines.streaming.crossed.plain_fit import PlainFit
from onlinebayes.engines.streaming.crossed.priors import PlacedRun
from onlinebayes.engines.streaming.crossed.solver import TieredSolution
from onlinebayes.engines.streaming.crossed.widening import Widths, widened
from onlinebayes.engines.streaming.priors import SD_PRIOR
from onlinebayes.engines.variances.blocks import lone_blocks
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.widening import Widened
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.assessment.tier_cells import Cells
from onlinebayes.posterior.assessment.working import WorkingFit
from onlinebayes.posterior.counts import Counts
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.parameters import GaussianParameters
from onlinebayes.posterior.tiered import TieredCoefficients


def approximations(fit: TieredFit, top: float) -> list["TieredApproximation"]:
    """One for each part."""
    parts = [TieredApproximation(fit, j, top) for j in range(len(fit.rows.bases))]
    gammas = spans([each.basis.size for each in parts])
    blocks = [each.block_sds(own.start) for each, own in zip(parts, gammas, strict=True)]
    widths = widened(fit, [each for own in blocks for each in own])
    of_parts = spans(list(map(len, blocks)))
    for each, gamma, own in zip(parts, gammas, of_parts, strict=True):
        each.take(widths._replace(blocks=widths.blocks[own]), gamma)
    return parts


class TieredApproximation(Approximation):
    def __init__(self, fit: TieredFit, part: int, top: float) -> None:
        super().__init__(*fit.part(part), fit.converged, top, widens=True)
        self.fit = fit
        self._part = part

    def take(self, widths: Widths, gamma: slice) -> None:
        """Those of all the parts, but with its own blocks alone. Its coefficients are `gamma`."""
        self.widened_solution = widths.solution
        self.widths = Widened(self.restate(widths.solution, gamma), widths.blocks, [])
        self._group_sds = {each.run.term: widths.sds[each.key] for each in self._runs("group")}
        self.response = Counts(widths.dispersion or self.solution.hyper.dispersion, self.top)

    def restate(self, solution: TieredSolution, gamma: slice) -> GaussianCoefficients:
        """Take its coefficients from this solution of all the parts, and return the stored ones."""
        mean, root, joint, _ = solution
        gaussian = joint.of_part(self.fit.rows.layouts.columns[self._part])
        centres = self.fit.priors.curve_centres(self._part)
        self._tiered = TieredCoefficients(gaussian, mean[gamma], root[gamma], centres)
        return GaussianCoefficients(self.solution.posterior, mean[gamma], root[gamma])

    def coefficients(self) -> TieredCoefficients:
        return self._tiered

    @property
    def _is_plain_and_static(self) -> bool:
        return isinstance(self.fit, PlainFit)

    def _runs(self, *kinds: str) -> list[PlacedRun]:
        return self.fit.priors.runs(*kinds, part=self._part)

    @functools.cached_property
    def law(self) -> GaussianParameters:
        if not self._runs("plain"):
            return super().law
        return with_contrasts(super().law, self._contrasts, self._tiered.gaussian.effects)

    @property
    def _contrasts(self) -> Contrasts:
        return Contrasts(self.basis, self._tiered.gaussian.design, self._tiered.centres)

    def _other_sds(self) -> list[GroupSds]:
        return list(self._group_sds.values())

    def _sds(self) -> dict[str, Grid]:
        found: dict[str, dict[str, Grid]] = {block.term: {} for block in self.basis.blocks}
        for block, law in zip(lone_blocks(self.basis), super()._sds().values(), strict=True):
            found[block.term][block.name] = law
        found |= {each.run.term: self._smooth_sds(each) for each in self._runs("smooth")}
        for term, sds in self._group_sds.items():
            found[term] = {} if sds.law is None else {sds.prior.names[0]: sds.law}
        order = {term: place for place, term in enumerate(self.basis.terms)}
        terms = sorted(found, key=lambda term: order.get(term, -1))
        return {name: law for term in terms for name, law in found[term].items()}

    def _smooth_sds(self, smooth: PlacedRun) -> dict[str, Grid]:
        """Of its whole term, in the order of summaries."""
        fit = self.fit
        runs = [each for each in self._runs("smooth") if each.run.term == smooth.run.term]
        laws: dict[str, Grid] = {}
        for each in runs:
            laws |= zip(fit.priors.sd_names(each), fit.tiers.step.laws[each.key], strict=True)
        labels = [label for label, _ in self.basis.cells(Block(smooth.tier.factors))]
        return {(name := each.run.sd_name(label)): laws[name] for label in labels for each in runs}

    def working_fit(self, output: int = 0) -> WorkingFit:
        fit = self.fit
        penalised = self._runs("group", "smooth")
        laws = fit.priors.at(fit.tiers.parameters)
        cells = {}
        for term, (_, tier, place, _, known) in {each.run.term: each for each in penalised}.items():
            means, covariances = (e[known] for e in fit.solution.gaussian.effects.marginals(place))
            cells[term] = Cells.of(tier, term, means, covariances, laws[place][1][known])
        return super().working_fit()._replace(cells=cells)

    def priors(self) -> dict[str, Law | str]:
        found = super().priors()
        named = self.solver.spec.prior
        for each in self.law.parameters:
            if each.kind == "sd" and each.name not in found:
                found[each.name] = named.get(each.name, SD_PRIOR)
        return found

    def _coefficient_priors(self) -> dict[str, Law]:
        stored = marginal_priors(self.basis, *self.solver.fixed_prior)
        if not self._runs("plain"):
            return stored
        means = [each for each, _ in self.fit.priors.at(self.fit.tiers.parameters)]
        return contrast_priors(stored, self._contrasts, np.concatenate(means, axis=None))

    def has_shifted(self, order: Order) -> bool:
        return order.means_time and order.has_step(self.fit.scores())

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        if names := list(dict.fromkeys(unidentified(self.fit.rows, self._part))):
            yield not_identified(names)
