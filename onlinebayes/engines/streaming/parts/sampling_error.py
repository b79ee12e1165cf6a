"""The live sample's error in all parts' slopes, for `streaming.sampling_error` to carry."""

import numpy as np

from onlinebayes.engines.shifts import Order
from onlinebayes.engines.streaming.calibration import group_fits
from onlinebayes.engines.streaming.parts.calibration import factors_of
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.sampling_error import SlopeVariance, epochs_of, shows_shift
from onlinebayes.families.compound.taylor import MEAN


def with_sampling_error(found: PartFit) -> PartFit:
    """The fit itself, with its anchors measured, unless they are strained."""
    found = found.measured()
    if not found.likelihood.anchors.is_strained:
        return found
    solver = found.solver
    centre = solver.centre(found.solution.posterior)
    solution = _slope_variance(found).carried_into(
        found.solution,
        found.likelihood.total(found.points[0], found.likelihood.sites(found.points)),
        lambda sums, last: solver.solve(sums, last.sds, centre),
        solver.transform,
    )
    return found._replace(solution=solution)


def has_shifted(found: PartFit, order: Order) -> bool:
    """Of a fit whose anchors are measured."""
    slopes, curvatures = found.sites
    sites = slopes[:, MEAN], np.abs(curvatures[:, MEAN, MEAN])
    return shows_shift(found.likelihood, found.points[1][:, MEAN, MEAN], *sites, order)


def _slope_variance(found: PartFit) -> SlopeVariance:
    """From each row's slopes less those of its anchored site, less what calibration cancels."""
    live = found.likelihood
    means, covs = found.points
    anchors, levels = np.stack([own.means() for own in live.anchors.each], axis=2)
    frozen = live.sites((anchors, covs))
    errors = found.sites[0] - frozen[0] + np.vecdot(frozen[1], (means - anchors)[:, None])
    weights = live.weights * live.anchors.gained
    epochs = epochs_of(levels[:, MEAN])
    for part in live.layouts.parts if live.anchors.is_calibrated else ():
        factors = factors_of(frozen, part, live.layouts.parts)
        totals = [np.bincount(epochs, weights * errors[:, part] * each) for each in factors]
        errors[:, part] -= group_fits(epochs, weights, factors, np.array(totals, float))
    dense, groups = live.site_sums(weights, means, (errors, errors[:, :, None] * errors[:, None]))
    return SlopeVariance.of(dense[:, :-1] + dense[:, :-1].T, groups, found.solution.posterior)
