"""From sums of sites to the Gaussian posterior, with a step of the sds on the way."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming import absorbing, priors
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.sums import PlainSums
from onlinebayes.engines.variances.blocks import BlockFits, BlockPriors
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.damping import Damping
from onlinebayes.numerics.elimination import Reduced
from onlinebayes.posterior.gaussian import Gaussian


class Solution(NamedTuple):
    """The posterior for given sites. Gamma has mean `mean` and covariance `root @ root.T`.

    `settled` says that the sds' step was within tolerance.
    """

    posterior: Gaussian
    hyper: Hyperparameters
    mean: Floats
    root: Floats
    blocks: BlockFits
    group_information: Floats
    settled: bool


class Solver:
    """Everything that the plain sums fix: the basis and the priors."""

    def __init__(
        self, spec: Spec, layout: Layout, sums: PlainSums, basis: Basis | None = None
    ) -> None:
        self.spec = spec
        level_sums = sums.groups if layout.absorbed >= 0 else None
        self.basis = basis or spec.bases.of(layout, sums.gram, spec.encoder, level_sums)
        self.level_prior = absorbing.prior_lines(self.basis) if layout.absorbed >= 0 else None
        self.fixed_prior = priors.coefficient_prior(
            self.basis, spec.prior, sums.response, sums.offset
        )
        self.group_prior = GroupPrior.build(spec, self.basis)
        self._blocks = BlockPriors(self.basis, spec.prior, spec.family.lower_bound)
        self._damping = Damping()  # with few events the sds can see-saw

    def solve(self, sites: tuple[Floats, Floats], hyper: Hyperparameters) -> Solution:
        """`sites` are as from `SiteSums.at`. It raises `Indefinite` if there is no maximum."""
        if self.level_prior is not None:
            sites = absorbing.with_prior_gains(*sites, self.level_prior)
        return self.solve_reduced(functools.partial(self._reduce, *sites), hyper)

    def solve_reduced(
        self, reduce: Callable[[Floats], Reduced], hyper: Hyperparameters
    ) -> Solution:
        """`reduce` integrates out the eliminated effects, given the parameters of their prior."""
        tolerance = self.spec.tolerance
        log_sds = self._blocks.start(hyper.log_sds)
        group = self.group_prior.start() if hyper.group is None else hyper.group
        before = np.concatenate([group, log_sds])
        reduced = reduce(group)
        mean, root = self._gamma(reduced, log_sds)
        settled = True

        information: Floats = np.eye(len(group))
        if len(group):
            moved, information = self.group_prior.score(group, self._stored(mean, root, reduced))
            step = moved - group
            settled = float(step @ information @ step) < tolerance**2
            group = group + self._damping.share * step
            reduced = reduce(group)
            mean, root = self._gamma(reduced, log_sds)

        blocks: BlockFits = []
        if len(log_sds):
            share = self._damping.share
            blocks, has_settled = self._blocks.step(mean, root, log_sds, share, tolerance)
            settled &= has_settled
            mean, root = self._gamma(reduced, log_sds)

        self._damping.note(np.concatenate([group, log_sds]) - before)
        hyper = Hyperparameters(hyper.dispersion, self._blocks.named(log_sds), group)
        posterior = self._stored(mean, root, reduced)
        if self.level_prior is not None:
            posterior = absorbing.with_unseen_level(posterior)
        return Solution(posterior, hyper, mean, root, blocks, information, bool(settled))

    def given(self, reduced: Reduced, hyper: Hyperparameters) -> tuple[Floats, Floats]:
        """Gamma's mean and root, with no step of the sds."""
        return self._gamma(reduced, self._blocks.start(hyper.log_sds))

    def _reduce(self, dense: Floats, groups: Floats, group: Floats) -> Reduced:
        """The sites as a quadratic in gamma, with the group effects integrated out."""
        half = dense[:, :-1]
        transform = self.basis.fitted_transform
        covariance = self.group_prior.covariance(group)
        precision, linear, levels = elimination.reduce(
            half + half.T, dense[:, -1], groups, covariance
        )
        return Reduced(transform.T @ precision @ transform, transform.T @ linear, levels)

    def _gamma(self, reduced: Reduced, log_sds: Floats) -> tuple[Floats, Floats]:
        """Its mean, and a root of its covariance."""
        precision = reduced.precision.copy()
        linear = reduced.linear.copy()
        fixed = slice(self.basis.n_fixed)
        precision[fixed, fixed] += self.fixed_prior[0]
        linear[fixed] += self.fixed_prior[1]
        self._blocks.add(precision, log_sds)
        return elimination.solve(precision, linear)

    def _stored(self, mean: Floats, root: Floats, reduced: Reduced) -> Gaussian:
        transform = self.basis.transform
        p = self.basis.layout.size
        stored_root = transform @ root
        dense = np.empty((p + 1, p))
        dense[:p] = stored_root @ stored_root.T
        dense[p] = transform @ mean
        return Gaussian(dense, reduced.levels)
