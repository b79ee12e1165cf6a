"""The engine of seemingly unrelated regressions."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.sampled_names import named_draws, named_priors
from onlinebayes.design.sampled_tiering import Tiering, has_tiers, same_tiers
from onlinebayes.engines.chains.driver import TARGET_ESS, Request
from onlinebayes.engines.chains.engine import ChainEngine
from onlinebayes.engines.chains.ensemble import Data, Ensemble
from onlinebayes.engines.chains.holder import ChainOptions
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.sample import Sample
from onlinebayes.engines.merger import Merger
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.screening.pilots import Summed
from onlinebayes.engines.screening.rules import GAP, ROBUST_GAP
from onlinebayes.engines.sur import cautions, checks, priors, retraction, tiered
from onlinebayes.engines.sur.components import StackedComponents
from onlinebayes.engines.sur.constraints import every_name, named_coefficients, read_constraints
from onlinebayes.engines.sur.merger import CrossProductMerger
from onlinebayes.engines.sur.mixture_sampler import MixtureSampler
from onlinebayes.engines.sur.named_priors import check_keys, own_prior
from onlinebayes.engines.sur.samplers import NormalSampler
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.engines.sur.statistics import MOST_COLUMNS, CrossProducts, check_width
from onlinebayes.engines.sur.student_sampler import StudentSampler
from onlinebayes.errors import DataError, FormulaError, OptionError, warn
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import joint
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.assessment.working import Sites, WorkingFit
from onlinebayes.posterior.parameters import Parameter, SampledParameters
from onlinebayes.posterior.sampled import SampledCoefficients
from onlinebayes.posterior.tables import Prior

_SAMPLERS: dict[str, type[NormalSampler]] = {
    "normal": NormalSampler,
    "student-t": StudentSampler,
    "dp-mixture": MixtureSampler,
}
_ROUGH_DRAWS = 500  # of each chain: enough for a mean that only decides a warning
_SETTLING_SECONDS = 10  # of sampling, that a question about the errors is worth unasked
_MOST_SETTLING_SWEEPS = 50_000  # so that the draws of a small model stay small


class SUREngine(ChainEngine):
    """Its outputs are the equations."""

    outer = "equation"

    def __init__(
        self, recipe: Recipe, encoder: Encoder, options: ChainOptions, equations: list[str]
    ) -> None:
        self.labels = self.equations = equations
        self.errors = recipe.options["errors"]
        self.summarises = self.errors == "normal" and options.window is None
        self.response_gap = GAP if self.errors == "normal" else ROBUST_GAP
        self._nu = recipe.options["nu"]
        self._hyperprior = recipe.options["hyperprior"]
        self._constraints = recipe.options["constraints"]
        self._checked_layouts: Any = None
        super().__init__(recipe, encoder, options)

    def _tiering(self) -> Tiering:
        """Sums bound the memory and can be merged, so they are kept up to the limits."""
        tiering = Tiering(
            most_columns=MOST_COLUMNS, keeps_plain=bool(self._constraints), named=tuple(self.prior)
        )
        return tiering._replace(most_crossed=math.inf) if self.summarises else tiering

    def merger(self) -> Merger:
        return CrossProductMerger(self) if self.summarises else super().merger()

    def priors(self) -> list[Prior]:
        """Before any constraints act on them."""
        sampler = self.present()[1]
        stack = sampler.stack
        found = []
        for j, (equation, basis) in enumerate(zip(self.equations, stack.bases, strict=True)):
            own = own_prior(self.prior, equation)
            plain = priors.WIDTH * stack.pilots[j].spread, stack.pilots[j].mean
            laws = named_priors(basis, *priors.equation_prior(stack, j, own), *plain)
            laws |= sampler.components.by_equation[j].priors()
            found += [Prior((equation, n), own.get(n, law), n in own) for n, law in laws.items()]
        for name, (law, keys) in priors.describe(sampler.prior, self._nu, self.errors).items():
            given = not keys or any(key in self._hyperprior for key in keys)
            found.append(Prior(("(errors)", name), law, given))
        return found

    def settled_errors(self) -> joint.Errors:
        """The errors' law mixes more slowly than the coefficients, so the chains may run on.

        They do if the coefficients have converged. It warns if the errors still have not.
        """

        def errors() -> Any:
            return self.posterior_as_drawn().response

        self.posterior()
        if self.converged():
            seconds = self.options.chains * self.present()[1].prepare(self.state.ensemble.run.state)
            most = min(int(_SETTLING_SECONDS / seconds), _MOST_SETTLING_SWEEPS)
            self.sample_on(lambda: errors().parameters.diagnostics, TARGET_ESS, most)
            self._warn_unless_converged(errors().parameters)
        return errors()

    def history(self, in_order: bool) -> History:
        if not self.summarises or has_tiers(self.present()[0].layouts):
            return super().history(in_order)
        stack = self.present()[1].stack
        return History(round(stack.count), sums_up=stack.sums_up, working_fit=self._working_fit)

    def _working_fit(self, equation: int) -> WorkingFit:
        """By least squares on the one equation, from the cross-products."""
        posterior: Any = self.posterior_as_drawn()
        sums = self.present()[1].stack.sums
        basis = posterior.bases[equation]
        gram = sums.matrix[sums.spans[equation], sums.spans[equation]]
        linear = sums.matrix[sums.spans[equation], equation - len(self.equations)]
        linear = linear + sums.origin[equation] * gram[0]
        variance = np.mean(posterior.response.correlations()[0][..., equation] ** 2)
        transform = basis.transform / np.sqrt(variance)
        linear = linear @ transform / np.sqrt(variance)
        sites = Sites(transform.T @ gram @ transform, linear, np.empty((0, 0, basis.size + 1)))
        return sites.fit(basis, posterior.coefficients[equation])

    def _check_state(self, state: ChainState, encoder: Encoder) -> None:
        super()._check_state(state, encoder)
        if state.stream.statistics is not None:
            checks.check_sums(state.stream.statistics, state.stream, encoder)

    def _check_chains(self, ensemble: Ensemble, bases: list[Basis]) -> None:
        checks.check_chains(ensemble, bases, self.errors)

    def _check_prior(self, bases: list[Basis]) -> None:
        check_keys(self.prior, self.equations, bases)

    def absorbed(self, state: Any, rows: Floats) -> Any:
        try:
            new = super().absorbed(state, rows)
            if new.stream.layouts is not self._checked_layouts:
                check_width(new.stream.layouts)
                self._checked_layouts = new.stream.layouts
        except DataError as error:
            if state is None or state.stream.statistics is None:
                raise
            raise DataError(
                f"{error} This model has summed its rows. One that keeps them takes far more "
                "levels: give it a window=, however long."
            ) from None
        is_new = state is None or not same_tiers(state.stream.layouts, new.stream.layouts)
        if is_new and self._could_be_refused():
            with one_blas_thread():
                self._sampler(self._describe(new))
        return new

    def without(self, state: ChainState, rows: Floats) -> ChainState:
        constant = self.screen.probation.constant_without(rows)
        stream = retraction.without(self.keeper.settled(state.stream), rows, constant)
        return ChainState(state.n_rows, stream, None, {})

    def _could_be_refused(self) -> bool:
        """Whether to try the options on the first rows. A constraint's level may be yet to come."""
        intercepts = all(each.intercept for each in self.encoder.formulas)
        at_risk = self.prior or self._constraints or not intercepts
        return bool(at_risk) and "[" not in "".join(map(str, self._constraints))

    def accumulate(self, statistics: Any, layouts: Sequence[Layout], rows: Floats) -> CrossProducts:
        check_width(layouts)
        return (statistics or CrossProducts.start(self.encoder, layouts, rows)).added(layouts, rows)

    def _grams(self, statistics: Any, layouts: Sequence[Layout]) -> list[Floats]:
        return statistics.completed(layouts).grams

    def _sums_by_response(self, statistics: Any, layouts: Sequence[Layout]) -> list[Summed]:
        sums = statistics.completed(layouts)
        kept = [np.r_[span, j - len(layouts)] for j, span in enumerate(sums.spans)]
        return list(map(Summed, (sums.matrix[np.ix_(each, each)] for each in kept), sums.origin))

    def _sampler(self, data: Data) -> NormalSampler:
        if data.statistics is None:
            sums = CrossProducts.start(self.encoder, data.layouts, data.rows)
            stack = Stack(data.bases, sums.completed(data.layouts, data.rows))
        else:
            stack = Stack(data.bases, data.statistics.completed(data.layouts))
        limits = read_constraints(self._constraints, stack, self.equations)
        own = [own_prior(self.prior, each) for each in self.equations]
        components = StackedComponents(stack, own)
        if self.errors == "dp-mixture":
            self._require_free_intercepts(data.bases, limits.on_intercepts)
        if stack.has_tiers:
            system = tiered.TieredSystem(stack, data.rows, own, limits, components)
            return self._tiered_sampler(system, data.rows)
        terms = priors.coefficient_terms(stack, own, limits.rows, components)
        if self.errors == "normal":
            variances = priors.error_variances(stack)
            prior = priors.covariance_prior(stack, variances, self._hyperprior, False)
            return NormalSampler(stack, components, terms, prior, variances)
        rows = stack.rows(data.rows)
        variances = priors.error_variances(stack, data.rows)
        if self.errors == "student-t":
            prior = priors.covariance_prior(stack, variances, self._hyperprior, self._nu is None)
            return StudentSampler(stack, components, terms, prior, variances, rows, nu=self._nu)
        mixture = priors.mixture_prior(stack, variances, self._hyperprior)
        return MixtureSampler(stack, components, terms, mixture, variances, rows)

    def _tiered_sampler(self, system: tiered.TieredSystem, rows: Floats) -> NormalSampler:
        stack = system.stack
        robust = priors.error_variances(stack, None if self.errors == "normal" else rows)
        variances = np.minimum(system.variances, robust)
        if self.errors == "dp-mixture":
            mixture = priors.mixture_prior(stack, variances, self._hyperprior)
            return tiered.TieredMixtureSampler(system, mixture, variances)
        learns_nu = self.errors == "student-t" and self._nu is None
        prior = priors.covariance_prior(stack, variances, self._hyperprior, learns_nu)
        if self.errors == "normal":
            return tiered.TieredSampler(system, prior, variances)
        return tiered.TieredStudentSampler(system, prior, variances, nu=self._nu)

    def _require_free_intercepts(self, bases: list[Basis], constrained: bool) -> None:
        reason = "A mixture's errors have a free mean, which is reported as the intercept"
        advice = 'or use errors="student-t" or "normal".'
        for basis in bases:
            if not basis.constant.any():
                raise FormulaError(f"{reason}. Give {basis.formula.text!r} one, {advice}")
        if constrained:
            raise OptionError(f"{reason}. Constrain only slopes and contrasts, {advice}")

    def _parameters(self, sample: Sample, sampler: NormalSampler) -> SampledParameters:
        """Each equation's coefficients, and then its variance components."""
        stack = sampler.stack
        names, values = self._named(sample, stack)
        pinned = read_constraints(self._constraints, stack, self.equations).pinned
        for name, value in pinned.items():
            values[..., names.index(name)] = value
        parameters = [Parameter(name, "coefficient", equation) for equation, name in names]
        if not sampler.sd_names:
            return SampledParameters(tuple(parameters), values)
        for (j, own), is_sd in zip(sampler.sd_names, sampler.components.is_sd, strict=True):
            parameters.append(Parameter(own, "sd" if is_sd else "correlation", self.equations[j]))
        sds = sampler.components.report(sample.draws[..., stack.size : sampler.covariance.start])
        order = np.argsort([self.labels.index(each.output) for each in parameters], stable=True)
        values = np.concatenate([values, sds], axis=-1)[..., order]
        return SampledParameters(tuple(parameters[place] for place in order), values)

    def _named(self, sample: Sample, stack: Stack) -> tuple[list[tuple[str, str]], Floats]:
        if not stack.has_tiers:
            names, report = named_coefficients(stack, self.equations)
            return names, sample.draws[..., : stack.n_dense] @ report.T
        rows = self.present()[0].rows
        pairs = zip(stack.bases, stack.places, strict=True)
        parts = [named_draws(basis, rows, sample.draws.take(own, axis=-1)) for basis, own in pairs]
        return every_name(stack, self.equations), np.concatenate(parts, axis=-1)

    def _coefficients(self, sample: Sample) -> list[SampledCoefficients]:
        return [
            SampledCoefficients(sample.flat[:, places], self._level_scale(sample.bases[j], j))
            for j, places in enumerate(sample.state.places)
        ]

    def _coefficient_entries(self, state: Any) -> Sequence[Ints]:
        return list(state.places)

    def _law_entries(self, state: Any) -> slice:
        return slice(len(state.centre) + len(state.sd_names), None)

    def _response(self, sample: Sample) -> joint.Errors:
        whole = None if sample.law is None else self._errors(sample.law, None).parameters
        kept = self._errors(sample.draws[..., self._law_entries(sample.state)], sample.records)
        return kept if whole is None else replace(kept, whole=whole)

    def _errors(self, law: Floats, records: Any) -> joint.Errors:
        size = len(self.equations)
        covariances = law[..., : size * (size + 1) // 2]
        shapes = _SAMPLERS[self.errors].law_parameters(law)
        return joint.Errors(self.equations, self.errors, covariances, shapes, records)

    def _run(self, request: Request, saver: Any = None) -> None:
        super()._run(request, saver)
        if self.has_draws():  # said here too, for those who only forecast
            with one_blas_thread():
                if caution := self._misfit(self.drawn().sample, self.present()[1].stack):
                    warn(caution)

    def _misfit(self, sample: Sample, stack: Stack) -> str:
        if stack.has_tiers:  # the cross-products leave those out
            return ""
        mean = _rough_mean(sample)
        gammas = [mean[places] for places in stack.places]
        constrained = bool(self._constraints)
        return cautions.worse_than_least_squares(stack, gammas, self.equations, constrained)

    def _cautions(self, sample: Sample, sampler: NormalSampler) -> Iterable[str]:
        stack = sampler.stack
        mean = _rough_mean(sample)

        def noises(j: int) -> float:
            if stack.has_tiers:
                return float(sampler.variances[j])
            return stack.misfit(j, mean[stack.places[j]])[0] / stack.count

        sds = dict(zip(sampler.sd_names, mean[stack.size :], strict=False))
        rows = self.present()[0].rows
        found = [
            self._misfit(sample, stack),
            cautions.exact_dependence(stack, self.equations, rows),
            cautions.saturated_smooths(stack, noises, sds, self.equations),
        ]
        if sample.records is not None:
            found.append(cautions.collapsed_on_ties(stack, rows, sample.records, self.equations))
            if any("Intercept" in own_prior(self.prior, each) for each in self.equations):
                found.append(
                    "For a mixture, the prior on Intercept is for the centre about which clusters "
                    "are drawn. The errors' mean, reported as Intercept, can lie far from it."
                )
        return filter(None, found)


def _rough_mean(sample: Sample) -> Floats:
    some = sample.draws[:, :: sample.draws.shape[1] // _ROUGH_DRAWS + 1]
    return np.einsum("cdw->w", some) / some[..., 0].size  # quicker than `mean`, for a few columns
