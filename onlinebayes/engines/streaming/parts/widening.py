"""The joint Gaussian of all parts, with the widths of the true posterior."""

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.variances.noise import Noise
from onlinebayes.engines.variances.refitting import Rows
from onlinebayes.engines.variances.widening import Widened, skewed_places, widened
from onlinebayes.families.compound.taylor import MEAN, ZERO
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.part_predictors import marginal


def widen_parts(found: PartFit, parts: list[Approximation]) -> Gaussian:
    """The joint Gaussian. Each of the `parts` is given its share."""
    solver = found.solver
    solution = found.solution
    layouts = solver.layouts
    blocks = [each.block_sds(own.start) for each, own in zip(parts, solver.gammas, strict=True)]
    groups = [each.group_sds(own.start) for each, own in zip(parts, layouts.effects, strict=True)]
    fit = GaussianCoefficients(solution.posterior, solution.mean, solution.root)
    joint, block_laws, group_sds = widened(
        Noise(fit, solver.transform),
        [each for own in blocks for each in own],
        [each for own in groups for each in own],
        _skewed_rows(found),
    )
    for j, part in enumerate(parts):
        gaussian = marginal(joint.gaussian, layouts.columns[j], layouts.effects[j])
        own = solver.gammas[j]
        part.widths = Widened(
            GaussianCoefficients(gaussian, joint.mean[own], joint.root[own]),
            [block_laws.pop(0) for _ in blocks[j]],
            [group_sds.pop(0) for _ in groups[j]],
        )
    return joint.gaussian


def _skewed_rows(found: PartFit) -> Rows | None:
    """The logit of an extra zero is too skewed for a series, and is left out."""
    live = found.likelihood
    design = live.design
    means, covariances = found.points
    shape = N_PARTS, live.layouts.size
    skews = covariances[:, MEAN, MEAN]
    places, are_typical = skewed_places(skews, live.weights, design.members, shape)
    if not len(places):
        return None
    y, censored = (each[places] for each in live.observed)
    weights = live.weights[places, None]

    def sites(means: Floats, covariances: Floats) -> tuple[Floats, Floats]:
        slopes, curvatures = live.spec.family.matrix_sites(y, censored, means, covariances)
        return weights * slopes, weights[:, None] * curvatures

    of_entries, of_effects = (
        np.repeat(np.arange(N_PARTS), np.diff(starts))
        for starts in (design.entry_starts, design.effect_starts)
    )
    columns = np.zeros((len(places), *shape))
    cells = np.arange(len(places))[:, None], of_entries, design.columns[places]
    np.add.at(columns, cells, design.values[places])
    loadings = design.loadings[places, None] * (of_effects == np.arange(N_PARTS)[:, None])
    groups = design.members[places]
    return Rows(means[places], columns, loadings, groups, sites, are_typical, n_skewed=ZERO)
