"""From a converged sparse fit to its named parameters."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.design.cautions import not_identified
from onlinebayes.design.priors import Law, Normal, marginal_priors
from onlinebayes.design.tier_contrasts import Contrasts
from onlinebayes.design.tiers import Tier
from onlinebayes.engines.streaming import priors
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.crossed import widening
from onlinebayes.engines.streaming.crossed.fit import TieredFit
from onlinebayes.engines.streaming.crossed.identification import unidentified
from onlinebayes.engines.streaming.crossed.widening import laws_of
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.engines.variances.noise import Noise
from onlinebayes.engines.variances.widening import Widened, widened
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.tiered.combinations import combined_moments, own_noises
from onlinebayes.numerics.tiered.pattern import by_cell
from onlinebayes.posterior.assessment.working import Cells, WorkingFit
from onlinebayes.posterior.counts import Counts
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.parameters import GaussianParameters, OwnNoise, Parameter
from onlinebayes.posterior.tiered import TieredCoefficients, TieredGaussian

if TYPE_CHECKING:
    from scipy.sparse import csr_array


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
            law = self._with_contrasts(law)
        for component in self._fit.priors.components.values():
            if component.width > 1:
                kinds = ["sd"] * component.width + ["correlation"] * len(component.names)
                own = map(Parameter, component.names, kinds)  # type: ignore[arg-type]
                name = component.names[0]
                moments = self._fit.parameters[name], self._fit.step.information[name]
                draws = GroupPrior(component, np.eye(0), np.eye(0)).draws(*moments, len(law.joint))
                shuffled = np.random.default_rng(len(law.parameters)).permutation(draws)
                joint = np.hstack([law.joint, shuffled])
                law = replace(law, parameters=(*law.parameters, *own), joint=joint)
        return law

    def _with_contrasts(self, law: GaussianParameters) -> GaussianParameters:
        """Each has its right sd. What it shares with others only through neighbours is left out."""
        effects = self._tiered.gaussian.effects
        weights = self._contrasts.named()
        dense = self._among_all(np.column_stack([law.mean, law.root]))
        mean, variance = combined_moments(effects, weights, dense)
        _, gains, _, e = effects.parts(weights @ effects.table)
        root = np.hstack([gains + dense[:, 1:], e])
        own = _own_noise(own_noises(effects, weights))
        shared = np.vecdot(root, root)
        left = (variance - shared).clip(0) / np.vecdot(own.weights, own.weights).clip(1e-300)
        own.weights[:] *= np.sqrt(left * own.weights.any(axis=1))[:, None]
        total = shared + np.vecdot(own.weights, own.weights)
        scales = np.sqrt(variance / total.clip(1e-300))[:, None]
        return replace(
            law, mean=mean, root=scales * root, own=own._replace(weights=scales * own.weights)
        )

    @property
    def _contrasts(self) -> Contrasts:
        return Contrasts(self.basis, self._fit.likelihood.design, self._tiered.centres)

    def _among_all(self, values: Floats) -> Floats:
        """Rows for `basis.names` as rows for `basis.all_names`, with zeros for the others."""
        is_stored = np.fromiter(map(set(self.basis.names).__contains__, self.basis.all_names), bool)
        found = np.zeros((len(is_stored), values.shape[1]))
        found[is_stored] = values
        return found

    def _sds(self) -> dict[str, Grid]:
        found: dict[str, dict[str, Grid]] = {block.term: {} for block in self.basis.blocks}
        for block, law in zip(self.basis.blocks, super()._sds().values(), strict=True):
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
        moments = np.array([(law.mean, law.sd) for law in stored.values()]).reshape(-1, 2)  # type: ignore[attr-defined]
        means, sds = self._among_all(moments).T
        design = self._fit.likelihood.design
        weights = Contrasts(self.basis, design, 0 * self._tiered.centres).named()
        centres = [each for each, _ in self._fit.priors.at(self._fit.parameters)]
        means = means + weights @ np.concatenate(centres, axis=None)
        sds = np.hypot(sds, priors.WIDTH * np.sqrt(weights.power(2).sum(axis=1)))
        return dict(zip(self.basis.all_names, map(Normal, means, sds), strict=True))

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        if names := list(dict.fromkeys(unidentified(self._fit.likelihood))):
            yield not_identified(names)


def _own_noise(noises: "csr_array") -> OwnNoise:
    """With each row's entries side by side, and zeros after them."""
    lengths = np.diff(noises.indptr)
    is_entry = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    keys = np.zeros(is_entry.shape, np.int64)
    weights = np.zeros(is_entry.shape)
    keys[is_entry] = noises.indices
    weights[is_entry] = noises.data
    return OwnNoise(keys, weights)
