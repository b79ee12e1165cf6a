"""The named parameters of a converged fit, and its terms."""

import functools

import numpy as np

from onlinebayes.design.priors import Law, marginal_priors
from onlinebayes.engines.streaming import priors
from onlinebayes.engines.streaming.fit import Fit
from onlinebayes.engines.streaming.forecast import AtRows
from onlinebayes.engines.streaming.gaussian import Gaussian
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid

_SATURATED = 0.92  # of a smooth's coefficients in effective use


class Report:
    """The parameters come in three independent runs.

    The coefficients are jointly normal. Kappa and each lone sd have a grid of their own. The sds
    and correlations of a group term with several effects are normal on their own scale.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, self.spec, self.basis = fit, fit.solver.spec, fit.solver.basis
        self._solution, self._groups = fit.solution, fit.solver.group_prior
        self.posterior, self.kappa = fit.solution.posterior, fit.solution.tuning.kappa

    @functools.cached_property
    def coefficients(self) -> tuple[Floats, Floats]:
        """Their mean, and a root of their covariance."""
        report, fixed = self.basis.report, self.basis.n_fixed
        return report @ self._solution.mean[:fixed], report @ self._solution.root[:fixed]

    @functools.cached_property
    def grids(self) -> dict[str, Grid]:
        blocks = zip(self.basis.blocks, self._solution.blocks, strict=True)
        found = dict.fromkeys(self.spec.family.describe_prior(), self.kappa)
        found |= {block.name: each.law for block, each in blocks}
        if len(self._groups.names) == 1:
            law = self._groups.lone_law(self._group_parameters, self.posterior, self.spec.polya)
            found[self._groups.names[0]] = law
            for group in self.basis.formula.groups[self.basis.layout.eliminated + 1 :]:
                found[f"sd{group.name}"] = found.pop(f"sd{group.name}")  # in the formula's order
        return found

    @property
    def _group_parameters(self) -> Floats:
        assert self._solution.tuning.group is not None
        return self._solution.tuning.group

    @property
    def names(self) -> list[str]:
        several = self._groups.names if len(self._groups.names) > 1 else []
        return [*self.basis.names, *self.grids, *several]

    def covariance_draws(self, rng: np.random.Generator, size: int) -> Floats:
        """`(size, parameters)` of the third run."""
        if len(self._groups.names) <= 1:
            return np.empty((size, 0))
        root = np.linalg.cholesky(np.linalg.inv(self._solution.group_information))
        noise = rng.standard_normal((size, len(root))) @ root.T
        return self._groups.report(self._group_parameters + noise)

    def draws(self, rng: np.random.Generator, size: int) -> Floats:
        mean, root = self.coefficients
        root = np.asarray(np.linalg.qr(root.T, mode="r"))
        coefficients = mean + rng.standard_normal((size, len(root))) @ root
        positive = [grid.quantiles(rng.random(size)) for grid in self.grids.values()]
        return np.column_stack([coefficients, *positive, self.covariance_draws(rng, size)])

    def priors(self) -> dict[str, Law | str]:
        laws: dict[str, Law | str] = {**marginal_priors(self.basis, *self.fit.solver.fixed_prior)}
        laws |= self.spec.family.describe_prior()
        for name in self.names[len(laws) :]:
            laws[name] = priors.SD_PRIOR if name.startswith("sd") else "root entry Normal(0, 1)"
        return laws | {name: law for name, law in self.spec.prior.items() if name in laws}

    def saturated(self) -> dict[str, int]:
        """The smooths that use nearly all their coefficients and could use more, with their k."""
        curves = self.basis.layout.curves
        return {
            block.term: curves[block.position].k
            for block, each in zip(self.basis.blocks, self._solution.blocks, strict=True)
            if block.kind == "smooth"
            and each.freedom > _SATURATED * (block.stop - block.start)
            and not curves[block.position].on_every_value
        }

    def linear_predictor(self, rows: Floats, term: str | None) -> tuple[Floats, Floats]:
        """The mean and the sd for each coded row."""
        layout = self.basis.layout
        posterior = self.posterior if term is None else self._term(term)
        m, v = AtRows.build(self.spec, layout, posterior, rows).moments()
        return m, np.sqrt(v)

    def _term(self, name: str) -> Gaussian:
        """A posterior whose linear predictor is that term alone."""
        layout, transform = self.basis.layout, self.basis.term_transform(name)
        groups, root = np.zeros_like(self.posterior.groups), transform @ self._solution.root
        if (
            layout.grouping is not None
            and name == self.basis.formula.groups[layout.eliminated].name
        ):
            groups[:, :, layout.size :] = self.posterior.marginal_groups()[:, :, layout.size :]
        return Gaussian(np.vstack([root @ root.T, transform @ self._solution.mean]), groups)

    def group_effects(self, position: int) -> tuple[Floats, Floats]:
        """The mean and the sd `(groups, effects)` for one of the formula's group terms."""
        if position != self.basis.layout.eliminated:
            kinds = {(block.kind, block.position): block for block in self.basis.blocks}
            own = slice(kinds["group", position].start, kinds["group", position].stop)
            sd = np.linalg.norm(self._solution.root[own], axis=1)
            return self._solution.mean[own, None], sd[:, None]
        move = self._groups.to_reported @ np.linalg.inv(self._groups.to_stored)
        marginal = self.posterior.marginal_groups()[:-1, :, self.basis.layout.size :]
        variance = np.einsum("ij,gjk,ik->gi", move, marginal[:, :, :-1], move)
        return marginal[:, :, -1] @ move.T, np.sqrt(variance)
