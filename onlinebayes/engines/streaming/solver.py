"""From sums of sites to the Gaussian posterior, with a step of the sds on the way."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming import absorbing, priors
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.sums import PlainSums
from onlinebayes.engines.variances import marginal as smoothing
from onlinebayes.engines.variances.groups import GroupPrior, terms_on_eliminated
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
    blocks: list[smoothing.Smoothing]
    group_information: Floats
    settled: bool


class Solver:
    """Everything that the plain sums fix: the basis and the priors."""

    def __init__(self, spec: Spec, layout: Layout, sums: PlainSums) -> None:
        self.spec = spec
        level_sums = sums.groups if layout.absorbed >= 0 or layout.sparse else None
        self.basis = spec.bases.of(layout, sums.gram, spec.encoder, level_sums)
        self.level_prior = absorbing.prior_lines(self.basis) if layout.absorbed >= 0 else None
        self.fixed_prior = priors.coefficient_prior(
            self.basis, spec.prior, sums.response, sums.offset
        )
        self.group_prior = GroupPrior.build(spec, self.basis)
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
        blocks = self.basis.blocks
        tolerance = self.spec.tolerance
        log_sds = np.array([hyper.log_sds.get(block.name, 0.0) for block in blocks])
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

        smoothings = []
        if blocks:
            mean_field = self.spec.family.lower_bound
            smoothings = smoothing.sweep(
                blocks,
                mean,
                root,
                log_sds,
                self.spec.prior,
                mean_field,
                terms_on_eliminated(self.basis),
            )
            for place, each in enumerate(smoothings):
                change = each.log_sd - log_sds[place]
                settled &= abs(change) < tolerance * each.law.spread
                log_sds[place] += self._damping.share * change
            mean, root = self._gamma(reduced, log_sds)

        self._damping.note(np.concatenate([group, log_sds]) - before)
        named = dict(zip((block.name for block in blocks), log_sds.tolist(), strict=True))
        hyper = Hyperparameters(hyper.dispersion, named, group)
        posterior = self._stored(mean, root, reduced)
        if self.level_prior is not None:
            posterior = absorbing.with_unseen_level(posterior)
        return Solution(posterior, hyper, mean, root, smoothings, information, bool(settled))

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
        diagonal = precision.reshape(-1)[:: len(linear) + 1]
        for block, log_sd in zip(self.basis.blocks, log_sds, strict=True):
            diagonal[block.start : block.stop] += math.exp(-2 * log_sd)
        return elimination.solve(precision, linear)

    def _stored(self, mean: Floats, root: Floats, reduced: Reduced) -> Gaussian:
        transform = self.basis.transform
        p = self.basis.layout.size
        stored_root = transform @ root
        dense = np.empty((p + 1, p))
        dense[:p] = stored_root @ stored_root.T
        dense[p] = transform @ mean
        return Gaussian(dense, reduced.levels)
