"""The joint Gaussian of all parts, widened for the sds that its fit took as known."""

from collections.abc import Sequence

from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.variances.noise import Noise
from onlinebayes.engines.variances.widening import Widened, widened
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.part_predictors import marginal


def noise_of(found: PartFit) -> Noise:
    solution = found.solution
    fit = GaussianCoefficients(solution.posterior, solution.mean, solution.root)
    return Noise(fit, found.solver.transform)


def widen_parts(
    noise: Noise, parts: Sequence[Approximation], gammas: Sequence[slice], effects: Sequence[slice]
) -> GaussianCoefficients:
    """The joint law. Each of the `parts`, which stand at these places, is given its sds' laws."""
    blocks = [each.block_sds(own.start) for each, own in zip(parts, gammas, strict=True)]
    groups = [each.group_sds(own.start) for each, own in zip(parts, effects, strict=True)]
    joint, block_laws, group_sds, _ = widened(
        noise,
        [each for own in blocks for each in own],
        [each for own in groups for each in own],
        None,
    )
    for j, part in enumerate(parts):
        laws = [block_laws.pop(0) for _ in blocks[j]], [group_sds.pop(0) for _ in groups[j]]
        part.widths = Widened(joint, *laws)
    return joint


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
