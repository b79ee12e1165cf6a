"""From a converged variational fit to its named parameters."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np

from onlinebayes.design.basis import Penalised
from onlinebayes.design.components import VarianceComponents
from onlinebayes.design.priors import Law, Normal, marginal_priors
from onlinebayes.engines.shifts import Order
from onlinebayes.engines.streaming import priors
from onlinebayes.engines.streaming.absorbing import named_law
from onlinebayes.engines.streaming.coupling import Laws, ridge_of, widened_along, with_coupling
from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.sampling_error import has_shifted
from onlinebayes.engines.streaming.skewed_rows import skewed_rows
from onlinebayes.engines.streaming.solver import Solution, Solver
from onlinebayes.engines.variances.blocks import lone_blocks
from onlinebayes.engines.variances.coupling.ridge import Ridge
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.engines.variances.marginal import Smoothing
from onlinebayes.engines.variances.mixing import BlockSd
from onlinebayes.engines.variances.noise import Noise
from onlinebayes.engines.variances.refitting import Rows
from onlinebayes.engines.variances.stored_slopes import StoredSds
from onlinebayes.engines.variances.widening import Widened, widened
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.assessment.working import WorkingFit
from onlinebayes.posterior.counts import Counts
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.panels import Paths
from onlinebayes.posterior.parameters import CHAINS, DRAWS, GaussianParameters, Parameter
from onlinebayes.posterior.predictor import Coefficients

_SATURATED = 0.92  # of a smooth's coefficients in effective use: past it, a larger k fits better


class Approximation:
    """`top` is the largest log(y + 1) less its offset. `live` has the rows that the fit holds.

    If it `widens`, it allows for skewness and for unknown sds. The paper's algorithm never does.
    """

    def __init__(
        self,
        solver: Solver,
        solution: Solution,
        converged: bool,
        top: float,
        live: Likelihood | None = None,
        widens: bool = False,
    ) -> None:
        self.widens = widens and not solver.spec.family.lower_bound
        self.live = live
        self.solver = solver
        self.solution = solution
        self.converged = converged
        self.basis = solver.basis
        self.top = top

    @functools.cached_property
    def response(self) -> Counts:
        return Counts((self._ridge or self._laws).dispersion, self.top)

    def coefficients(self) -> Coefficients:
        return self._gaussian()

    def paths(self) -> dict[str, Paths]:
        """Of each drift."""
        return {}

    @functools.cached_property
    def law(self) -> GaussianParameters:
        basis = self.basis
        sds = self._sds()
        dispersions = dict.fromkeys(self.solver.spec.family.describe_prior(), self._kappa())
        parameters = [Parameter(name, "coefficient") for name in basis.all_names]
        parameters += [Parameter(name, "dispersion") for name in dispersions]
        parameters += [Parameter(name, "sd") for name in sds]
        for term in self._joint_sds():
            width = len(term.prior.laws)
            parameters += [Parameter(name, "sd") for name in term.prior.names[:width]]
            parameters += [Parameter(name, "correlation") for name in term.prior.names[width:]]
        fit = self._widened
        mean, root, own = named_law(basis, fit.mean, fit.root, fit.gaussian.groups[:-1])
        grids = *dispersions.values(), *sds.values()
        joint = self.joint_draws(CHAINS * DRAWS)
        scores = self._ridge.scores if self._ridge else None
        return GaussianParameters(tuple(parameters), mean, root, grids, joint, own, scores)

    def _kappa(self) -> Grid:
        """As it is reported."""
        return self.response.kappa

    def joint_draws(self, size: int) -> Floats:
        """Of the `_joint_sds`. Each term's are in an order of their own, as if independent."""
        draws = [np.roll(each.draws(size), j, axis=0) for j, each in enumerate(self._joint_sds())]
        return np.hstack([np.empty((size, 0)), *draws])

    def _joint_sds(self) -> list[GroupSds]:
        """Of the group terms whose sds have no lone law, in the formula's order."""
        _, blocks, groups, _ = self.widths
        found = {
            each.prior.names[0]: each
            for each in (*blocks, *groups, *self._other_sds())
            if isinstance(each, GroupSds) and each.law is None
        }
        names = (group.sd_names[0] for group in self.basis.formula.groups)
        return [found[name] for name in names if name in found]

    def _other_sds(self) -> list[GroupSds]:
        """Of any group terms with several effects that are neither stored nor eliminated."""
        return []

    def priors(self) -> dict[str, Law | str]:
        spec = self.solver.spec
        laws: dict[str, Law | str] = {**self._coefficient_priors()}
        laws |= spec.family.describe_prior()
        laws |= VarianceComponents(self.basis, spec.prior, priors.SD_PRIOR.scale).priors()
        laws |= {name: law for name, law in spec.prior.items() if name in laws}
        return {each.name: laws[each.name] for each in self.law.parameters if each.name in laws}

    def has_shifted(self, order: Order) -> bool:
        """Only of a model that neither drifts nor forgets."""
        assert self.live is not None
        return has_shifted(self.live, self.solution, order)

    def cautions(self) -> Iterator[str]:
        """Of smooths that use nearly all their coefficients and could use more."""
        curves = self.basis.layout.curves
        saturated = {
            block.term: self.basis.larger_k(block.term)
            for block, each in self._smoothings()
            if block.kind == "smooth"
            and block not in self.basis.shocks
            and each.freedom > _SATURATED * (block.stop - block.start)
            and curves[block.position].is_limited_by_k
        }
        for term, k in saturated.items():
            yield f"{term} uses nearly all its coefficients. Try k={k} for a closer fit."

    def working_fit(self, output: int = 0) -> WorkingFit:
        """The solution itself, at the sds that it settled on. There is only one `output`."""
        solution = self.solution
        groups = self.solver.group_prior
        sds = np.exp([solution.hyper.log_sds[block.name] for block in self.basis.blocks])
        if groups.component is None:
            return WorkingFit(solution.mean, solution.root, sds, np.empty((0, 0, 0)), np.eye(0))
        assert solution.hyper.group is not None
        lines = self._standardised(groups, solution.hyper.group, solution.posterior)
        return WorkingFit(solution.mean, solution.root, sds, *lines)

    def _standardised(
        self, prior: GroupPrior, parameters: Floats, posterior: Gaussian
    ) -> tuple[Floats, Floats]:
        """A group term's lines and prior covariance, as a `WorkingFit` has them."""
        assert prior.component is not None
        size = self.basis.layout.size
        to_standard = np.linalg.inv(prior.to_stored)
        stored = to_standard @ posterior.groups[:-1]
        parts = stored[..., :size] @ self.basis.transform, stored[..., size:-1] @ to_standard.T
        lines = np.concatenate([*parts, stored[..., -1:]], axis=2)
        return lines, prior.component.covariance(parameters)

    def _coefficient_priors(self) -> dict[str, Law]:
        precision, linear = self.solver.fixed_prior
        if (lines := self.solver.level_prior) is None:
            return marginal_priors(self.basis, precision, linear)
        gamma = elimination.solve(precision, linear)
        means, root, own = named_law(self.basis, *gamma, lines[:, None])
        assert own is not None
        sds = np.linalg.norm(np.hstack([root, own.weights]), axis=1)
        return dict(zip(self.basis.all_names, map(Normal, means, sds), strict=True))

    def _gaussian(self) -> GaussianCoefficients:
        return self._widened

    @functools.cached_property
    def _widened(self) -> GaussianCoefficients:
        return self.widths.coefficients

    @functools.cached_property
    def widths(self) -> Widened:
        _, blocks, groups, further = self._laws
        if not self.widens:
            return Widened(self._noise.fit, [each.law for each in blocks], list(groups))
        if self._ridge:
            return widened_along(self._ridge, self._laws, self._noise)
        return widened(self._noise, blocks, groups, self._skewed, further)

    @functools.cached_property
    def _skewed(self) -> Rows | None:
        return self._skewed_rows()

    def _skewed_rows(self) -> Rows | None:
        return self.live and skewed_rows(self._derivatives)

    def block_sds(self, first: int = 0) -> list[BlockSd | StoredSds]:
        """As the fit has them, for a gamma in which this one starts at `first`."""
        log_sds = self.solution.hyper.log_sds
        lone = [
            BlockSd(
                slice(first + block.start, first + block.stop),
                log_sds[block.name],
                each.law,
                block.kind == "group",
                block.kind == "group" or self._is_plain_and_static,
            )
            for block, each in self._smoothings()
        ]
        sloped = (each for each in self.solution.blocks if isinstance(each, StoredSds))
        return [*lone, *(each.shifted(first) for each in sloped)]

    @property
    def _is_plain_and_static(self) -> bool:
        """Other fits add their own corrections to the curves at the fitted sds."""
        return self.live is not None

    def _smoothings(self) -> Iterator[tuple[Penalised, Smoothing]]:
        lone = (each for each in self.solution.blocks if isinstance(each, Smoothing))
        return zip(lone_blocks(self.basis), lone, strict=True)

    def group_sds(self, first: int = 0) -> list[GroupSds]:
        """Likewise those of the eliminated groups, if they have any."""
        prior = self.solver.group_prior
        parameters = self.solution.hyper.group
        if not prior.names or parameters is None:
            return []
        information = self.solution.group_information
        sizes, directions = np.linalg.eigh(information)
        if sizes[0] < 0:  # as rounding may leave it beside a huge sd
            information = (directions * np.abs(sizes)) @ directions.T
        return [GroupSds(prior, parameters, information, self._lone_law, first)]

    @functools.cached_property
    def _laws(self) -> Laws:
        """Of the dispersion and of the sds, before the fit is widened for them."""
        laws = Laws(self.solution.hyper.dispersion, self.block_sds(), self.group_sds())
        if self.live is not None and self.widens and self.converged:
            with contextlib.suppress(elimination.Indefinite):
                return with_coupling(laws, self.basis, self._noise, self._derivatives, self._skewed)
        return laws

    @functools.cached_property
    def _ridge(self) -> Ridge | None:
        if self.live is not None and self.widens:
            with contextlib.suppress(elimination.Indefinite):
                return ridge_of(self._laws, self.basis, self._noise, self._derivatives)
        return None

    @functools.cached_property
    def _noise(self) -> Noise:
        solution = self.solution
        fit = GaussianCoefficients(solution.posterior, solution.mean, solution.root)
        return Noise(fit, self.basis.transform)

    @functools.cached_property
    def _derivatives(self) -> Derivatives:
        assert self.live is not None
        solution = self.solution
        return Derivatives(self.live, solution.hyper, self.live.points(solution.posterior))

    @functools.cached_property
    def _lone_law(self) -> Grid | None:
        """Of the eliminated groups' sd, where each has one effect."""
        groups = self.solver.group_prior
        solution = self.solution
        if len(groups.names) != 1:
            return None
        assert solution.hyper.group is not None
        mean_field = self.solver.spec.family.lower_bound
        return groups.lone_law(solution.hyper.group, solution.posterior, mean_field)

    def _sds(self) -> dict[str, Grid]:
        """The law of each sd that has one of its own."""
        basis = self.basis
        _, laws, groups, _ = self.widths
        grids = (each for each in laws if isinstance(each, Grid))
        found = {block.name: law for block, law in zip(lone_blocks(basis), grids, strict=True)}
        if groups and groups[0].law is not None:
            found[groups[0].prior.names[0]] = groups[0].law
            for group in basis.formula.groups[basis.layout.eliminated + 1 :]:
                if (name := f"sd{group.name}") in found:
                    found[name] = found.pop(name)  # in the formula's order
        return found
