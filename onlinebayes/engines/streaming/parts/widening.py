"""The joint Gaussian of all parts, widened for the sds that its fit took as known."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.coupling import linearised, spread_of
from onlinebayes.engines.streaming.parts.coupling import MeanAlone, Stretch
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.variances.coupling.terms import stored_terms
from onlinebayes.engines.variances.noise import Centre, Noise, Spread
from onlinebayes.engines.variances.widening import Further, Widened, fewest_coupled, widened
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.part_predictors import marginal


def noise_of(found: PartFit) -> Noise:
    solution = found.solution
    fit = GaussianCoefficients(solution.posterior, solution.mean, solution.root)
    return Noise(fit, found.solver.transform)


def widen_parts(
    noise: Noise,
    parts: Sequence[Approximation],
    gammas: Sequence[slice],
    effects: Sequence[slice],
    alone: MeanAlone | None = None,
) -> GaussianCoefficients:
    """The joint law. Each of the `parts`, which stand at these places, is given its sds' laws.

    If the first is the mean, and stands `alone`, its groups and kappa allow for one another.
    """
    blocks = [each.block_sds(own.start) for each, own in zip(parts, gammas, strict=True)]
    groups = [each.group_sds(own.start) for each, own in zip(parts, effects, strict=True)]
    kappa = further = None
    if alone and alone.is_coupled(noise.effects.size):
        basis, live = parts[0].basis, alone.rows.live
        stored = stored_terms(basis, live.spec.prior, live.rows, blocks[0], fewest_coupled(True))
        fit, eliminated = linearised(basis, live.rows, noise, groups[0])
        with contextlib.suppress(Indefinite):
            found = alone.coupled(fit, [*stored.values(), *eliminated])
            kappa = found.dispersion
            replaced = Spread(np.outer(alone.noise, alone.noise))
            further = Further(spread_of(found, noise, bool(eliminated)).plus(replaced, -1))
            blocks[0] = found.in_blocks(blocks[0], stored)
            groups[0] = [each.sds for each in found.terms[len(stored) :]]
    joint, block_laws, group_sds, _ = widened(
        noise,
        [each for own in blocks for each in own],
        [each for own in groups for each in own],
        None,
        further,
    )
    if alone and kappa:
        joint = _stretched(replace(noise, fit=joint), alone.towards(kappa, joint.mean, joint.root))
    for j, part in enumerate(parts):
        laws = [block_laws.pop(0) for _ in blocks[j]], [group_sds.pop(0) for _ in groups[j]]
        part.widths = Widened(joint, *laws)
    return joint


def _stretched(noise: Noise, stretch: Stretch) -> GaussianCoefficients:
    direction, shift, variance = stretch
    spread = noise.spread.plus(Spread(np.outer(direction, direction)), variance)
    return noise.with_law(spread, Centre(shift * direction, np.zeros(noise.effects.shape)))


def shares_of(
    joint: GaussianCoefficients, layouts: PartLayouts, gammas: Sequence[slice]
) -> list[GaussianCoefficients]:
    """Each part's coefficients, whose root still has the columns of the joint one."""
    places = zip(layouts.columns, layouts.effects, gammas, strict=True)
    return [
        GaussianCoefficients(
            marginal(joint.gaussian, columns, effects), joint.mean[own], joint.root[own]
        )
        for columns, effects, own in places
    ]
