"""From a converged sparse fit to its named parameters."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.design.cautions import not_identified
from onlinebayes.design.priors import Law, marginal_priors
from onlinebayes.design.tier_contrasts import Contrasts
from onlinebayes.design.tiers import Tier
from onlinebayes.engines.streaming import priors
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.crossed import widening
from onlinebayes.engines.streaming.crossed.fit import TieredFit
from onlinebayes.engines.streaming.crossed.identification import unidentified
from onlinebayes.engines.streaming.crossed.named import contrast_priors, with_contrasts
from onlinebayes.engines.streaming.crossed.widening import laws_of
from onlinebayes.engines.variances.blocks import lone_blocks
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.engines.variances.noise import Noise
from onlinebayes.engines.variances.widening import Widened, widened
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.tiered.pattern import by_cell
from onlinebayes.posterior.assessment.working import Cells, WorkingFit
from onlinebayes.posterior.counts import Counts
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.parameters import GaussianParameters
from onlinebayes.posterior.tiered import TieredCoefficients, TieredGaussian


class TieredApproximation(Approximation):
    def __init__(self, fit: TieredFit, top: float) -> None:
        self._fit = fit
        likelihood = fit.likelihood
        self._laws = laws_of(fit)
        self._wide = widening.widened(fit, self._laws)
        dense = self._wide.dense
        super().__init__(likelihood.solver, dense, fit.converged, top, likelihood.live, widens=True)

    @functools.cached_property
    def response(self) -> Counts:
        return Counts(self._laws.dispersion, self.top)

    def coefficients(self) -> TieredCoefficients:
        return self._tiered

    @functools.cached_property
    def widths(self) -> Widened:
        """Of gamma, for its own sds too."""
        dense = self._wide.dense
        fit = GaussianCoefficients(dense.posterior, dense.mean, dense.root)
        return widened(Noise(fit, self.basis.transform), self.block_sds(), [], None)

    @functools.cached_property
    def _tiered(self) -> TieredCoefficients:
        """The effects follow gamma as they did before that was widened."""
        design, effects = self._wide.gaussian.design, self._wide.gaussian.effects
        gamma = self.widths.coefficients
        if self.basis.blocks:
            effects = replace(effects, table=effects.table.copy())
            gains = effects.table[:, 1 : effects.n_shared]
            gains[:] = gains @ np.linalg.solve(self._wide.dense.root, gamma.root)
        dense = self.basis.transform @ np.column_stack([gamma.mean, gamma.root])
        gaussian = TieredGaussian(design, dense, effects)
        return TieredCoefficients(gaussian, gamma.mean, gamma.root, self._centres())

    def _centres(self) -> Floats:
        likelihood = self._fit.likelihood
        centres = np.zeros(len(self._fit.solution.gaussian.effects.table))
        for tier, span in zip(self.basis.tiers, likelihood.design.spans, strict=True):
            if any(run.kind == "smooth" for run in tier.runs):
                sums = by_cell(likelihood.counts.border, span)[:, :, 0]
                by_cell(centres, span)[:] = sums / (sums @ tier.constant)[:, None].clip(1e-300)
        return centres

    @functools.cached_property
    def law(self) -> GaussianParameters:
        law = super().law
        if any(tier.pieces for tier in self.basis.tiers):
            law = with_contrasts(law, self._contrasts, self._tiered.gaussian.effects)
        return law

    def _other_sds(self) -> list[GroupSds]:
        fit = self._fit
        terms = ((each, each.names[0]) for each in fit.priors.components.values() if each.width > 1)
        return [
            GroupSds(GroupPrior.of(term), fit.parameters[name], fit.step.information[name], None)
            for term, name in terms
        ]

    @property
    def _contrasts(self) -> Contrasts:
        return Contrasts(self.basis, self._fit.likelihood.design, self._tiered.centres)

    def _sds(self) -> dict[str, Grid]:
        found: dict[str, dict[str, Grid]] = {block.term: {} for block in self.basis.blocks}
        for block, law in zip(lone_blocks(self.basis), super()._sds().values(), strict=True):
            found[block.term][block.name] = law
        for tier in self.basis.tiers:
            for run in tier.runs:
                if run.kind == "smooth":
                    found[run.term] = self._smooth_sds(tier, run.term)
                elif run.name in self._laws.lone:
                    found[run.term] = {run.name: self._laws.lone[run.name]}
        order = {term: place for place, term in enumerate(self.basis.terms)}
        terms = sorted(found, key=lambda term: order.get(term, -1))
        return {name: law for term in terms for name, law in found[term].items()}

    def _smooth_sds(self, tier: Tier, term: str) -> dict[str, Grid]:
        """In the order of summaries."""
        fit = self._fit
        runs = [each for each in tier.runs if each.term == term]
        laws = {
            name: law
            for run in runs
            for name, law in zip(
                fit.priors.sd_names(tier, run), fit.step.laws[run.name], strict=True
            )
        }
        labels = [label for label, _ in self.basis.cells(Block(tier.factors))]
        return {(name := run.sd_name(label)): laws[name] for label in labels for run in runs}

    def working_fit(self, output: int = 0) -> WorkingFit:
        fit = self._fit
        cells = {}
        for place, tier in enumerate(self.basis.tiers):
            known = fit.priors.known[place]
            means, covariances = (
                each[known] for each in fit.solution.gaussian.effects.marginals(place)
            )
            precisions = fit.priors.at(fit.parameters)[place][1][known]
            for term in dict.fromkeys(run.term for run in tier.runs if run.kind != "plain"):
                own = np.r_[*(run.effects for run in tier.runs if run.term == term)]
                lines = tier.own[[each.term == term and bool(each.lines) for each in tier.pieces]]
                to_lines = np.pad(lines, ((0, 0), (0, means.shape[1] - len(tier.own))))
                chosen = np.vstack([to_lines, np.eye(means.shape[1])[own]])
                moments = means @ chosen.T, chosen @ covariances @ chosen.T
                cells[term] = Cells(*moments, precisions[:, own[:, None], own])
        return super().working_fit()._replace(cells=cells)

    def priors(self) -> dict[str, Law | str]:
        found = super().priors()
        named = self.solver.spec.prior
        for each in self.law.parameters:
            if each.kind == "sd" and each.name not in found:
                found[each.name] = named.get(each.name, priors.SD_PRIOR)
        return found

    def _coefficient_priors(self) -> dict[str, Law]:
        stored = marginal_priors(self.basis, *self.solver.fixed_prior)
        if not any(tier.pieces for tier in self.basis.tiers):
            return stored
        means = [each for each, _ in self._fit.priors.at(self._fit.parameters)]
        return contrast_priors(stored, self._contrasts, np.concatenate(means, axis=None))

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        if names := list(dict.fromkeys(unidentified(self._fit.likelihood))):
            yield not_identified(names)
