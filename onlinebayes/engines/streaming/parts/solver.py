"""From sums of matrix sites to the joint Gaussian of all parts, with a step of the sds."""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.part_layouts import PartLayouts, diagonal, spans
from onlinebayes.engines.streaming.parts import curvature
from onlinebayes.engines.streaming.parts.priors import PartPrior
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS
from onlinebayes.engines.variances.blocks import BlockFits, BlockPriors
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.engines.variances.steps import scoring_step
from onlinebayes.families.compound.taylor import LOG_KAPPA
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.damping import Damping
from onlinebayes.numerics.elimination import Reduced
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.records import saved

_GROUP_STEPS = 2  # of their sds for each pass over the rows, which costs far more

# The site of a zero that may be an extra one has a slope and hardly any curvature, so it promises
# an endless gain from a larger sd. Sites are believed only up to a log sd that is so much larger.
_REACH = 1.5


@saved("part_sds")
class Sds(NamedTuple):
    """One part's: the parameters of `BlockPriors` by name, and those of `GroupPrior`."""

    log_sds: dict[str, float]
    group: Floats | None = None


class Centre(NamedTuple):
    """Where the sites expand: theta, the groups' effects, and a shared log kappa's variance."""

    theta: Floats
    effects: Floats
    kappa_variance: Floats


class PartSolution(NamedTuple):
    """All parts' gamma has mean `mean` and covariance `root @ root.T`. Lists are by part."""

    posterior: Gaussian
    sds: tuple[Sds, ...]
    mean: Floats
    root: Floats
    blocks: list[BlockFits]
    group_information: list[Floats]
    settled: bool


class PartSolver:
    """Everything that the plain sums fix: each part's basis and priors."""

    def __init__(
        self,
        spec: PartSpec,
        layouts: PartLayouts,
        gram: Floats,
        totals: Floats,
        bases: list[Basis] | None = None,
    ) -> None:
        self.spec = spec
        self.layouts = layouts
        self.bases = bases or [
            Basis(layout, gram[own, own].copy(), spec.encoder, j)
            for j, (layout, own) in enumerate(zip(layouts.layouts, layouts.columns, strict=True))
        ]
        self.priors = [
            PartPrior.of(spec.family, spec.prior, part, basis, totals)
            for part, basis in zip(layouts.parts, self.bases, strict=True)
        ]
        self.groups = [
            GroupPrior.build(replace(spec, prior=own.prior), basis)
            for own, basis in zip(self.priors, self.bases, strict=True)
        ]
        self._blocks = [
            BlockPriors(basis, own.prior, reach=_REACH)
            for own, basis in zip(self.priors, self.bases, strict=True)
        ]
        self.gammas = spans([each.size for each in self.bases])
        self.transform = diagonal([each.transform for each in self.bases])
        self._damping = Damping()

    def centre(self, posterior: Gaussian) -> Centre:
        listed = posterior.with_groups(self.layouts.n_groups).groups[:-1]
        effects = listed[:, :, -1] - listed[:, :, : self.layouts.size] @ posterior.mean
        column = self._kappa_column
        return Centre(posterior.mean, effects, posterior.cov[column, column])

    def log_sds(self, sds: tuple[Sds, ...]) -> list[Floats]:
        """Of each part's penalised blocks."""
        return [priors.start(own.log_sds) for own, priors in zip(sds, self._blocks, strict=True)]

    def named(self, log_sds: list[Floats]) -> list[dict[str, float]]:
        return list(map(BlockPriors.named, self._blocks, log_sds))

    def solve(
        self, sums: tuple[Floats, Floats], sds: tuple[Sds, ...], centre: Centre, learns: bool = True
    ) -> PartSolution:
        """`sums` are as from `site_sums`. It raises `Indefinite` if they have overflowed.

        The sds take their step only if it `learns`.
        """
        log_sds = self.log_sds(sds)
        groups = [
            prior.start() if own.group is None else own.group
            for own, prior in zip(sds, self.groups, strict=True)
        ]
        before = np.concatenate([*groups, *log_sds])
        given = functools.partial(self._given_sds, sums, centre, groups, log_sds)
        posterior, mean, root = given()
        information: list[Floats] = [np.eye(len(each)) for each in groups]
        settled = learns
        for _ in range(_GROUP_STEPS if learns and self.layouts.n_effects else 0):
            has_settled = self._step_groups(posterior, groups, information)
            settled &= has_settled
            posterior, mean, root = given()
            if has_settled or self._damping.share < 1:
                break
        blocks: list[BlockFits] = [[] for _ in sds]
        if learns and any(map(len, log_sds)):
            blocks, has_settled = self.step_blocks(
                mean, root, log_sds, self._damping.share, self.spec.tolerance
            )
            settled &= has_settled
            posterior, mean, root = given()
        self._damping.note(np.concatenate([*groups, *log_sds]) - before)
        sds = tuple(map(Sds, self.named(log_sds), groups))
        return PartSolution(posterior, sds, mean, root, blocks, information, bool(settled))

    def step_blocks(
        self, mean: Floats, root: Floats, log_sds: list[Floats], share: float, tolerance: float
    ) -> tuple[list[BlockFits], bool]:
        """As `BlockPriors.step`, for every part."""
        steps = [
            priors.step(mean[own], root[own], parameters, share, tolerance)
            for priors, own, parameters in zip(self._blocks, self.gammas, log_sds, strict=True)
        ]
        return [fits for fits, _ in steps], all(settled for _, settled in steps)

    def _step_groups(
        self, posterior: Gaussian, groups: list[Floats], information: list[Floats]
    ) -> bool:
        """Fisher scoring, which replaces the lists' entries. Returns whether it has settled."""
        marginal = posterior.marginal_groups()[:-1, :, self.layouts.size :]
        settled = True
        for j, (prior, own) in enumerate(zip(self.groups, self.layouts.effects, strict=True)):
            if prior.component is not None:
                moments = marginal[:, own, -1], marginal[:, own, own]
                step, information[j] = scoring_step(
                    prior.component, groups[j], *moments, prior.to_stored
                )
                step = (groups[j] + step).clip(*LOG_SD_BOUNDS) - groups[j]
                settled &= step @ information[j] @ step < self.spec.tolerance**2
                groups[j] = groups[j] + self._damping.share * step
        return settled

    @property
    def _kappa_column(self) -> int:
        """That of a shared kappa."""
        if not self.spec.compound.shared_kappa:
            return 0
        return self.layouts.columns[self.layouts.parts.index(LOG_KAPPA)].start

    def prior(self, log_sds: list[Floats], centre: Centre) -> tuple[Floats, Floats]:
        """Gamma's precision and linear term."""
        size = self.transform.shape[1]
        precision = np.zeros((size, size))
        linear = np.zeros(size)
        log_kappa = centre.theta[self._kappa_column], max(float(centre.kappa_variance), 0.0)
        for j, own in enumerate(self.gammas):
            fixed = slice(own.start, own.start + self.bases[j].n_fixed)
            precision[fixed, fixed], linear[fixed] = self.priors[j].near(*log_kappa)
            self._blocks[j].add(precision, log_sds[j], own.start)
        return precision, linear

    def _given_sds(
        self,
        sums: tuple[Floats, Floats],
        centre: Centre,
        groups: list[Floats],
        log_sds: list[Floats],
    ) -> tuple[Gaussian, Floats, Floats]:
        """The posterior, and gamma's mean and root."""
        reduced = self._reduce(sums, groups, centre)
        mean, root = self.gamma(reduced, centre, log_sds)
        stored_root = self.transform @ root
        dense = np.vstack([stored_root @ stored_root.T, self.transform @ mean])
        return Gaussian(dense, reduced.levels), mean, root

    def _reduce(self, sums: tuple[Floats, Floats], groups: list[Floats], centre: Centre) -> Reduced:
        """The sites as a quadratic in gamma, with the group effects integrated out."""
        covariance = diagonal(list(map(GroupPrior.covariance, self.groups, groups)))
        lifted = curvature.lifted_groups(sums[1], covariance, centre.effects)
        half = sums[0][:, :-1]
        precision, linear, levels = elimination.reduce(
            half + half.T, sums[0][:, -1], lifted, covariance
        )
        transform = self.transform
        reduced = Reduced(transform.T @ precision @ transform, transform.T @ linear, levels)
        for basis, columns, own in zip(self.bases, self.layouts.columns, self.gammas, strict=True):
            if basis.shocks:
                # Sites are taken without them, so other parts must not answer to their step, but
                # for its level: on a ridge, those move with the intercept.
                shocks = basis.left_out
                within = precision[columns, columns]
                between = precision[columns].copy()
                between[:, columns] = 0
                level = _level(basis, within) @ shocks
                products = level.T @ between @ transform
                products[:, own] = shocks.T @ within @ (basis.transform + shocks / 2)
                reduced.precision[own] += products
                reduced.precision[:, own] += products.T
                held = (shocks - level).T @ between @ centre.theta
                reduced.linear[own] += shocks.T @ linear[columns] - held
        return reduced

    def gamma(
        self, reduced: Reduced, centre: Centre, log_sds: list[Floats]
    ) -> tuple[Floats, Floats]:
        """Its mean, and a root of its covariance."""
        transform = self.transform
        precision, linear, _ = reduced
        if not np.isfinite(precision).all():
            raise elimination.Indefinite
        prior_precision, prior_linear = self.prior(log_sds, centre)
        if (lift := curvature.core_lift(precision, prior_precision)) is not None:
            scales = np.linalg.norm(transform, axis=1).clip(1e-300)
            gamma = np.linalg.lstsq(transform / scales[:, None], centre.theta / scales)[0]
            precision = precision + lift
            linear = linear + lift @ gamma
        return elimination.solve(precision + prior_precision, linear + prior_linear)


def _level(basis: Basis, precision: Floats) -> Floats:
    """The projection of stored coefficients on a constant, as rows of this precision weigh it."""
    constant = basis.transform[:, : basis.n_fixed] @ basis.constant
    pulls = precision @ constant
    return np.outer(constant, pulls / (pulls @ constant or 1.0))
