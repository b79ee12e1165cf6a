"""The samplers for equations with tiers.

Given the rows' weights or labels, the errors are normal, and a collapsed Gibbs sweep moves every
coefficient. Given those, the errors' law moves as it does in the dense samplers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from onlinebayes.design.components import encode, recorded
from onlinebayes.design.priors import Law
from onlinebayes.design.sampled_names import plain_prior
from onlinebayes.engines.chains.tiered import CollapsedRows
from onlinebayes.engines.sur import priors
from onlinebayes.engines.sur.components import StackedComponents
from onlinebayes.engines.sur.constraints import Constraints
from onlinebayes.engines.sur.inputs import StackedRows, StackedTerms, SURChain
from onlinebayes.engines.sur.mixture import draw_clusters, run_mixture
from onlinebayes.engines.sur.mixture_sampler import JUMPS, MixtureSampler
from onlinebayes.engines.sur.samplers import NormalSampler, Records, SURState
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.engines.sur.statistics import net_responses
from onlinebayes.engines.sur.student import draw_error_law
from onlinebayes.engines.sur.student_sampler import first_nu
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.collapsed.sums import Sites
from onlinebayes.numerics.collapsed.sweep import Point, Surrogate
from onlinebayes.numerics.components import Components, Needs
from onlinebayes.numerics.restrictions import Restrictions

_PILOT_SWEEPS = 16  # each takes the errors' variances most of the way to their posterior
_LEAST_VARIANCE = 1e-13  # of a response's: that of a perfect fit's residuals
_SCATTER = 0.3  # of the chains' first log sds, so that R-hat can tell if they meet


class TieredSystem:
    """The equations' coefficients and sds, and a pilot draw of them under independent errors.

    The rows' shifts are measured from the pilot, which leaves the `residuals`. `order` has each
    coefficient's place in θ.
    """

    def __init__(
        self,
        stack: Stack,
        rows: Floats,
        laws: Sequence[Mapping[str, Law]],
        constraints: Constraints,
        components: StackedComponents,
    ) -> None:
        self.stack = stack
        self.components = components
        self.rows = CollapsedRows(stack.bases, rows)
        self.order = np.concatenate(stack.places)
        self.fixed_priors = [priors.equation_prior(stack, j, own) for j, own in enumerate(laws)]
        self.pilot = stack.centre[self.order]
        defaults = [(priors.WIDTH * each.spread, each.mean) for each in stack.pilots]
        plain = [plain_prior(basis, *own) for basis, own in zip(stack.bases, defaults, strict=True)]
        self.restrictions = Restrictions.joined(
            [self.rows.restrictions(j, laws[j], *own) for j, own in enumerate(defaults)]
        )
        fixed = self._constrain(constraints) if len(constraints.rows) else None
        others = self.fixed_priors, self._encoded(), self.restrictions, fixed
        precisions, linear = np.hstack(plain)
        self.gibbs = self.rows.gibbs(precisions, linear, *others)

        self._one_label = np.ones(len(rows)), np.zeros(len(rows), np.int32)
        responses = net_responses(stack.sums.layouts, stack.sums.slots, rows).T
        self.residuals = np.ascontiguousarray(responses - self.rows.fitted(self.pilot))
        ones = np.ones((1, len(laws), len(laws)))
        self._unweighted = self.gibbs.surrogate(Sites(self.residuals, *self._one_label, ones))
        self.parameters = components.mode.copy()
        self.variances = self._fit_pilot()

    def _encoded(self) -> Components:
        firsts = {name: place for place, name in enumerate(self.components.names)}
        placed = [
            replace(each, start=self.rows.starts[j] + each.start, first=firsts[j, each.names[0]])
            for j, own in enumerate(self.components.by_equation)
            for each in own.components
        ]
        return encode(sorted(placed, key=lambda each: each.first))

    def _constrain(self, constraints: Constraints) -> Any:
        """Move the pilot onto them. Returns them as sparse rows on the centred coefficients."""
        from scipy.sparse import csr_array, vstack

        firsts = np.cumsum([0, *(len(each.all_names) for each in self.stack.bases)])
        by_equation = np.split(constraints.named, np.searchsorted(constraints.named, firsts[1:-1]))
        weights = [self.rows.named(j, own - firsts[j]) for j, own in enumerate(by_equation)]
        matrix = csr_array(constraints.rows[:, :-1]) @ vstack(weights, format="csr")
        used = np.unique(matrix.indices)
        gaps = constraints.rows[:, -1] - matrix @ self.pilot
        self.pilot[used] += np.linalg.pinv(matrix[:, used].toarray()) @ gaps
        return matrix

    def _fit_pilot(self) -> Floats:
        """It is a function of the rows alone. Returns the errors' variances."""
        rng = np.random.default_rng(0)
        point = Point(self.pilot, self.parameters, np.zeros(self.residuals.shape))
        variances = np.array([each.noise for each in self.stack.pilots]) ** 2
        least = _LEAST_VARIANCE * np.array([each.spread for each in self.stack.pilots]) ** 2
        most = variances.copy()
        for _ in range(_PILOT_SWEEPS):
            surrogate = self.normal(np.diag(1 / variances))
            self.gibbs.sweep(rng, surrogate, point)
            variances = np.mean((self.residuals - point.shifts) ** 2, axis=0)
            variances = np.minimum(np.maximum(variances, least), most)
        self.residuals -= point.shifts
        widths = self.gibbs.surrogate(surrogate.sites, self.parameters).widths
        self._unweighted = self._unweighted._replace(widths=widths)
        return variances

    def normal(self, precision: Floats) -> Surrogate:
        """The likelihood, where all the rows' errors have this precision."""
        sites = Sites(self.residuals @ precision, *self._one_label, precision[None])
        return self.gibbs.rescaled(self._unweighted, sites)

    def weighted(self, weights: Floats, precision: Floats) -> Surrogate:
        """The same, with a multiple of it for each row."""
        slopes = weights[:, None] * (self.residuals @ precision)
        return self._of_sites(Sites(slopes, weights, self._one_label[1], precision[None]))

    def clustered(self, labels: Ints, means: Floats, precisions: Floats) -> Surrogate:
        """The same, with a mean and a precision for each label."""
        slopes = self.residuals - means[labels]
        for label, precision in enumerate(precisions):
            members = labels == label
            slopes[members] = slopes[members] @ precision
        return self._of_sites(Sites(slopes, self._one_label[0], labels, precisions))

    def _of_sites(self, sites: Sites) -> Surrogate:
        return self.gibbs.surrogate(sites)._replace(widths=self._unweighted.widths)

    def point(self, chain: SURChain) -> Point:
        coefficients = (chain.coefficients + self.stack.centre)[self.order]
        self.rows.centre(coefficients[None])
        parameters = np.log(chain.sds, out=chain.sds.copy(), where=self.components.is_sd)
        return Point(coefficients, parameters, self.rows.fitted(coefficients - self.pilot))

    def as_theta(self, centred: Floats) -> Floats:
        """From `(draws, coefficients)`, which it spoils."""
        self.rows.centre(centred, -1)
        theta = np.empty(centred.shape)
        theta[:, self.order] = centred
        return theta - self.stack.centre


class TieredSampler(NormalSampler):
    """For normal errors. Its draws and its state are laid out as the dense samplers' are."""

    def __init__(self, system: TieredSystem, prior: Any, variances: Floats) -> None:
        no_terms: Any = None
        NormalSampler.__init__(self, system.stack, system.components, no_terms, prior, variances)
        self.system = system

    def prepare(self, state: SURState) -> float:
        return self._sweep_seconds()

    def _sweep_seconds(self) -> float:
        return self.system.gibbs.seconds()

    def _dispersed(self, rng: Generator, number: int) -> SURChain:
        return self._at_pilot(rng, self._unseated(rng))

    def _unseated(self, rng: Generator) -> SURChain:
        """With only the errors' law."""
        whitener = np.diag(self.variances**-0.5)
        none = np.empty(0)
        return SURChain(np.zeros(self.n_equations), none, whitener, none, np.empty(0, np.int32))

    def _at_pilot(self, rng: Generator, chain: SURChain) -> SURChain:
        system = self.system
        parameters = system.parameters + _SCATTER * rng.standard_normal(len(system.parameters))
        theta = system.as_theta(system.pilot[None].copy())[0]
        return chain._replace(coefficients=theta, sds=recorded(parameters, self.components.is_sd))

    def _sweep(
        self, rng: Generator, chain: SURChain, out: Floats, gibbs_share: float = 1.0
    ) -> Records:
        size = self.stack.size
        point = self.system.point(chain)
        components = []
        for record in out:
            law = record[self.covariance.start :]
            components.append(self._step(rng, chain, point, law, gibbs_share))
            record[:size] = point.coefficients
            record[size : self.covariance.start] = recorded(point.parameters, self.components.is_sd)
        out[:, :size] = self.system.as_theta(out[:, :size])
        chain.coefficients[:] = out[-1, :size]
        chain.sds[:] = out[-1, size : self.covariance.start]
        return self._records(out, components)

    def _records(self, out: Floats, components: list[Any]) -> Records:
        return None

    def _errors(self, point: Point) -> Floats:
        """`(equations, rows)`."""
        return np.ascontiguousarray((self.system.residuals - point.shifts).T)

    def _step(
        self, rng: Generator, chain: SURChain, point: Point, law: Floats, gibbs_share: float
    ) -> Any:
        """One sweep, which records the errors' `law`."""
        weights = np.ones(self.n_rows)
        draw_error_law(rng, self._errors(point), self.prior, chain, weights)
        precision = chain.factor.T @ chain.factor
        if len(chain.scalars):
            surrogate = self.system.weighted(weights, precision)
        else:
            surrogate = self.system.normal(precision)
        self.system.gibbs.sweep(rng, surrogate, point)
        root = np.linalg.inv(chain.factor)
        law[:] = np.append((root @ root.T)[np.tril_indices(len(root))], chain.scalars)


class TieredStudentSampler(TieredSampler):
    """The extra is ν."""

    extras = 1

    def __init__(self, *arguments: Any, nu: float | None) -> None:
        super().__init__(*arguments)
        self.nu = nu

    def _unseated(self, rng: Generator) -> SURChain:
        return super()._unseated(rng)._replace(scalars=first_nu(rng, self.nu))


class TieredMixtureSampler(TieredSampler, MixtureSampler):
    """The dense sweep moves the mixture, as that of a system with only a shift in each equation."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        system = self.system
        size = self.n_equations
        self._constants = self.stack.constants[:, system.order]
        self._pulls = np.zeros(self._constants.shape)  # the priors' precision times those
        self._linear = np.zeros(size)
        for j, (precision, linear) in enumerate(system.fixed_priors):
            constant = self.stack.bases[j].constant
            self._pulls[j, system.rows.starts[j] :][: len(constant)] = precision @ constant
            self._linear[j] = linear @ constant
        if system.restrictions is not None:
            weights, precision, linear = system.restrictions
            moves = weights @ self._constants.T
            self._pulls += moves.T @ precision @ weights
            self._linear += linear @ moves
        ones = np.ones((size, self.n_rows))
        errors = np.ascontiguousarray(system.residuals.T)
        self.rows = StackedRows(errors, ones, np.empty(0, np.int32), ones[:0])
        none = encode([])
        precision = self._pulls @ self._constants.T
        linear = self._linear - self._pulls @ system.pilot
        self.terms = StackedTerms(np.arange(size), precision, linear, None, none, Needs.of(none))

    def _dispersed(self, rng: Generator, number: int) -> SURChain:
        chain = MixtureSampler._dispersed(self, rng, number)
        seating = np.empty((1, self.width))
        run_mixture(rng, self.rows, self.terms, self.prior, chain, JUMPS, 1.0, seating)
        placed = self._at_pilot(rng, chain)
        placed.coefficients[:] += chain.coefficients @ self.stack.constants
        return placed

    def _step(
        self, rng: Generator, chain: SURChain, point: Point, law: Floats, gibbs_share: float
    ) -> Floats:
        """Returns the mixture's components."""
        size = self.n_equations
        clusters = draw_clusters(rng, self._errors(point), self.prior, chain)
        precisions = clusters[:, :size].mT @ clusters[:, :size]
        surrogate = self.system.clustered(chain.labels, clusters[:, size], precisions)
        self.system.gibbs.sweep(rng, surrogate, point)

        rows = self.rows._replace(responses=self._errors(point))
        terms = self.terms._replace(linear=self._linear - self._pulls @ point.coefficients)
        shifted = chain._replace(coefficients=np.zeros(size), sds=np.empty(0))
        record = np.empty((1, size + len(law)))
        components = run_mixture(rng, rows, terms, self.prior, shifted, JUMPS, gibbs_share, record)
        point.coefficients[:] += shifted.coefficients @ self._constants
        point.shifts[:] += shifted.coefficients
        law[:] = record[0, size:]
        return components[: int(law[-1]) + 1]

    def _records(self, out: Floats, components: list[Any]) -> Records:
        return self._with_mean_errors(out, np.concatenate(components))
