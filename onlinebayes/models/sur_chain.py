"""The half of `SUR` that the chain driver sees: options, priors, samplers and named parameters."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.contrasts import spell
from onlinebayes.design.layout import Layout
from onlinebayes.design.priors import Law, check_names, marginal_priors
from onlinebayes.engines.chains.driver import Request
from onlinebayes.engines.chains.ensemble import Data
from onlinebayes.engines.chains.fit import Fit
from onlinebayes.engines.sur import doubts, priors
from onlinebayes.engines.sur.constraints import named_coefficients, read_constraints
from onlinebayes.engines.sur.samplers import (
    MixtureSampler,
    NormalSampler,
    StudentSampler,
    SURState,
)
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.engines.sur.statistics import CrossProducts, check_width
from onlinebayes.errors import FormulaError, OptionError, warn
from onlinebayes.models import options as check
from onlinebayes.models.chain import ChainModel
from onlinebayes.models.sur_mle import Formulas, equation_index, name_equations
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import tables

if TYPE_CHECKING:
    import pandas as pd


class SURChainModel(ChainModel):
    """`equations` lists the equations' names, in the order of every output's columns."""

    _output_name = "equation"

    def __init__(
        self,
        formulas: Formulas,
        *,
        errors: str = "dp-mixture",
        constraints: Any = None,
        nu: float | None = None,
        hyperprior: Mapping[str, Any] | None = None,
        chains: int = 4,
        time: str | None = None,
        window: Any = None,
        refresh: float = 0.05,
        prior: Mapping[Any, Law] | None = None,
        seed: int | None = None,
        missing: str = "raise",
    ) -> None:
        named = name_equations(formulas)
        self._outputs = self.equations = list(named)
        self.errors = check.one_of("errors", errors, *reversed(priors.HYPERPRIORS))
        if nu is not None and errors != "student-t":
            raise OptionError('nu= is the degrees of freedom of errors="student-t".')
        self._nu = None if nu is None else check.positive("nu", nu)
        self._hyperprior = priors.check_hyperprior(hyperprior, errors, len(named))
        self._constraints = _plain_constraints(constraints)
        options = {"errors": errors, "constraints": self._constraints, "nu": self._nu}
        super().__init__(
            named if isinstance(formulas, Mapping) else list(named.values()),
            list(named.values()),
            {**options, "hyperprior": self._hyperprior},
            chains=chains,
            time=time,
            window=window,
            refresh=refresh,
            prior=prior,
            seed=seed,
            missing=missing,
            keeps_rows=errors != "normal",
        )
        if any(group.slopes for each in self._encoder.formulas for group in each.groups):
            raise FormulaError("SUR takes (1 | g), but no slopes that vary by group.")
        self._checked_layouts: Any = None

    def prior_summary(self) -> "pd.DataFrame":
        """The priors in force for the present rows, before any constraints act on them."""
        with self._lock, one_blas_thread():
            sampler: Any = self._present()[1]
            stack, laws, given = sampler.stack, dict[Any, Any](), []
            for j, (equation, basis) in enumerate(zip(self.equations, stack.bases, strict=True)):
                own = self._own_prior(j)
                found = marginal_priors(basis, *priors.equation_prior(stack, j, own))
                found |= {b.name: priors.sd_prior(stack, j, b.name, own) for b in basis.blocks}
                laws |= {(equation, name): own.get(name, law) for name, law in found.items()}
                given += [name in own for name in found]
            for name, (law, keys) in priors.describe(sampler.prior, self._nu, self.errors).items():
                laws["(errors)", name] = law
                given.append(not keys or any(key in self._hyperprior for key in keys))
        return tables.prior_table(laws, given).set_axis(equation_index(list(laws)))

    def _own_prior(self, equation: int) -> dict[str, Law]:
        """A name alone holds for every equation, unless the equation is given one of its own."""
        prefix = f"{self.equations[equation]}:"
        shared = {name: law for name, law in self._prior.items() if isinstance(name, str)}
        spelled = {spell(name): law for name, law in self._prior.items()}
        return shared | {
            n[len(prefix) :]: law for n, law in spelled.items() if n.startswith(prefix)
        }

    def _check_prior(self, bases: list[Basis]) -> None:
        for name in self._prior:
            tries = [(name, basis) for basis in bases]
            for equation, basis in zip(self.equations, bases, strict=True):
                if spell(name).startswith(f"{equation}:"):
                    tries.append((spell(name)[len(equation) + 1 :], basis))
            if not any(_could_have(basis, each) for each, basis in tries):
                pairs = zip(self.equations, bases, strict=True)
                known = ", ".join(f"{e}:{each}" for e, basis in pairs for each in basis.names)
                raise OptionError(f"prior= names {name!r}, which is none of: {known:.600}.")

    def _absorb(self, state: Any, rows: Floats) -> Any:
        new = super()._absorb(state, rows)
        if new.stream.layouts is not self._checked_layouts:
            check_width(new.stream.layouts)
            self._checked_layouts = new.stream.layouts
        if state is None and self._could_be_refused():
            with one_blas_thread():
                self._sampler(self._describe(new))
        return new

    def _could_be_refused(self) -> bool:
        """Whether to try the options on the first rows. A constraint's level may be yet to come."""
        intercepts = all(each.intercept for each in self._encoder.formulas)
        doubtful = self._prior or self._constraints or not intercepts
        return bool(doubtful) and "[" not in "".join(map(str, self._constraints))

    def _accumulate(
        self, statistics: Any, layouts: Sequence[Layout], rows: Floats
    ) -> CrossProducts:
        check_width(layouts)
        return (statistics or CrossProducts.start(self._encoder, layouts, rows)).added(
            layouts, rows
        )

    def _grams(self, statistics: Any, layouts: Sequence[Layout]) -> list[Floats]:
        return statistics.completed(layouts).grams

    def _sampler(self, data: Data) -> NormalSampler:
        if data.statistics is None:
            sums = CrossProducts.start(self._encoder, data.layouts, data.rows)
            stack = Stack(data.bases, sums.completed(data.layouts, data.rows))
        else:
            stack = Stack(data.bases, data.statistics.completed(data.layouts))
        limits = read_constraints(self._constraints, stack, self.equations)
        own = [self._own_prior(j) for j in range(len(self.equations))]
        terms = priors.coefficient_terms(stack, own, limits.rows)
        if self.errors == "normal":
            variances = priors.error_variances(stack)
            prior = priors.covariance_prior(stack, variances, self._hyperprior, False)
            return NormalSampler(stack, terms, prior, variances)
        rows, variances = stack.rows(data.rows), priors.error_variances(stack, data.rows)
        if self.errors == "student-t":
            prior = priors.covariance_prior(stack, variances, self._hyperprior, self._nu is None)
            return StudentSampler(stack, terms, prior, variances, rows, self._nu)
        self._require_free_intercepts(data.bases, limits.on_intercepts)
        mixture = priors.mixture_prior(stack, variances, self._hyperprior)
        return MixtureSampler(stack, terms, mixture, variances, rows)

    def _require_free_intercepts(self, bases: list[Basis], constrained: bool) -> None:
        reason = "A mixture's errors have a free mean, which is reported as the intercept"
        advice = 'or use errors="student-t" or "normal".'
        for basis in bases:
            if not basis.constant.any():
                raise FormulaError(f"{reason}. Give {basis.formula.text!r} one, {advice}")
        if constrained:
            raise OptionError(f"{reason}. Constrain only slopes and contrasts, {advice}")

    def _order(self, fit: Fit) -> tuple[list[tuple[str, str]], list[int]]:
        """The coefficients' names, then the sds', and the order that groups them by equation."""
        names = named_coefficients(fit.sampler.stack, self.equations)[0]
        names += [(self.equations[j], name) for j, name in fit.sampler.sd_names]
        return names, sorted(range(len(names)), key=lambda k: self.equations.index(names[k][0]))

    def _names(self, fit: Fit) -> "pd.MultiIndex":
        names, order = self._order(fit)
        return equation_index([names[place] for place in order])

    def _parameters(self, fit: Fit, draws: Floats) -> Floats:
        stack, (names, order) = fit.sampler.stack, self._order(fit)
        named = draws[..., : stack.n_dense] @ named_coefficients(stack, self.equations)[1].T
        for name, value in read_constraints(
            self._constraints, stack, self.equations
        ).pinned.items():
            named[..., names.index(name)] = value
        if not fit.sampler.sd_names:
            return named
        sds = draws[..., stack.size : fit.sampler.covariance.start]
        return np.concatenate([named, sds], axis=-1)[..., order]

    def _coefficients(self, bases: list[Basis], state: SURState, draws: Floats) -> list[Floats]:
        return [draws[..., places] for places in state.places]

    def _run(self, request: Request, save: Any = None) -> None:
        super()._run(request, save)
        if self._has_draws():  # said here too, for those who only forecast
            with one_blas_thread():
                self._warn_of_misfit(self._judged())

    def _warn_of_misfit(self, fit: Fit) -> None:
        gammas = self._coefficients(fit.data.bases, fit.state, _rough_mean(fit))
        stack, constrained = fit.sampler.stack, bool(self._constraints)
        if doubt := doubts.worse_than_least_squares(stack, gammas, self.equations, constrained):
            warn(doubt)

    def _doubts(self, fit: Fit) -> None:
        self._warn_of_misfit(fit)
        stack, mean = fit.sampler.stack, _rough_mean(fit)
        gammas = self._coefficients(fit.data.bases, fit.state, mean)
        found = [
            doubts.exact_dependence(stack, self.equations),
            doubts.small_bases(stack, gammas, mean[stack.size :], self.equations),
        ]
        if fit.records is not None:
            found.append(
                doubts.collapsed_on_ties(stack, fit.data.rows, fit.records, self.equations)
            )
            if any("Intercept" in self._own_prior(j) for j in range(len(gammas))):
                found.append(
                    "For a mixture, the prior on Intercept is for the centre about which clusters "
                    "are drawn. The errors' mean, reported as Intercept, can lie far from it."
                )
        for doubt in filter(None, found):
            warn(doubt)


def _rough_mean(fit: Fit) -> Floats:
    return fit.raw[:, :: fit.raw.shape[1] // 500 + 1].mean(axis=(0, 1))


def _could_have(basis: Basis, name: Any) -> bool:
    try:
        check_names([name], basis)
    except OptionError:
        return False
    return True


def _plain_constraints(given: Any) -> list[Any]:
    """As a list that a file can hold."""
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    try:
        return [
            item if isinstance(item, str) else {spell(k): float(w) for k, w in item.items()}
            for item in items
        ]
    except (AttributeError, TypeError, ValueError):
        raise OptionError(
            "constraints= takes texts such as 'a:x = b:x', or dicts of weights that sum to zero."
        ) from None
