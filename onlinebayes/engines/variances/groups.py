"""The covariance of the eliminated group effects, as the streaming engine stores them."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import Component, VarianceComponents
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.priors import Law
from onlinebayes.design.roles import n_effects
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS, SD_PRIOR, WIDTH
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.variances.marginal import TRUSTED_GROUP_SD, block_smoothing
from onlinebayes.engines.variances.steps import scoring_step
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.gaussian import Gaussian

FIRST_LOG_SD = -0.7  # an sd of a half, which is usual on the scale of a log mean
TIER_LEVELS = 128  # from so many, `design.tiering` may hold a term sparsely
MOST_JOINT = 300  # groups whose joint covariance is formed, for the law of their sd


class GroupPrior(NamedTuple):
    """`to_stored` and `to_reported` take standardised effects to those two forms.

    An absorbed factor has no `component`: its levels have the fixed width of any coefficient.
    """

    component: Component | None
    to_stored: Floats
    to_reported: Floats

    @staticmethod
    def build(spec: Spec, basis: Basis) -> "GroupPrior":
        if basis.layout.eliminated < 0:
            root = WIDTH * np.eye(n_effects(basis.layout))
            return GroupPrior(None, root, root)
        component = VarianceComponents(basis, spec.prior, SD_PRIOR.scale).eliminated
        effects = GroupEffects(basis)
        to_stored = effects.unstandardise(basis.layout.origin)
        return GroupPrior(component, to_stored, effects.unstandardise())

    @staticmethod
    def of(component: Component) -> "GroupPrior":
        """For effects that are held as standardised ones."""
        return GroupPrior(component, np.eye(component.width), component.to_reported)

    @property
    def names(self) -> list[str]:
        return self.component.names if self.component else []

    @property
    def laws(self) -> list[Law]:
        return self.component.laws if self.component else []

    def start(self) -> Floats:
        return np.where(np.arange(len(self.names)) < len(self.laws), FIRST_LOG_SD, 0.0)

    def covariance(self, parameters: Floats) -> Floats:
        """Of one group's stored effects, for parameters with any leading axes."""
        if self.component is None:
            return self.to_stored @ self.to_stored.T
        return self.component.covariance(parameters, self.to_stored)

    def report(self, parameters: Floats) -> Floats:
        """The values that `names` names, in the data's own units."""
        return self.component.report(parameters) if self.component else parameters

    def score(self, parameters: Floats, posterior: Gaussian) -> tuple[Floats, Floats]:
        """The parameters after a step of Fisher scoring, and the information."""
        assert self.component is not None
        marginal = posterior.marginal_groups()[:-1, :, len(posterior.mean) :]
        step, information = scoring_step(
            self.component, parameters, marginal[:, :, -1], marginal[:, :, :-1], self.to_stored
        )
        return (parameters + step).clip(*LOG_SD_BOUNDS), information

    def lone_law(self, parameters: Floats, posterior: Gaussian, mean_field: bool) -> Grid:
        """The law of the sd in the data's units, where a group has one effect."""
        size = len(posterior.mean)
        marginal = posterior.marginal_groups()[:-1, 0]
        variances = marginal[:, -2]
        means = marginal[:, -1]
        if len(means) <= MOST_JOINT:
            conditional = posterior.groups[: len(means), 0]
            joint = np.diag(conditional[:, size]) - marginal[:, :size] @ conditional[:, :size].T
            variances, vectors = np.linalg.eigh(joint)
            means = means @ vectors
        unit = 1 / self.to_stored[0, 0]
        law = block_smoothing(
            variances * unit**2,
            means * unit,
            parameters[0],
            self.laws[0],
            mean_field,
            unit,
            TRUSTED_GROUP_SD,
        ).law
        return Grid(law.logs - np.log(unit), law.probabilities)


def terms_at_mode(basis: Basis) -> list[str]:
    """The group terms on the eliminated grouping's factor, or on one large enough for a tier.

    Sds are fitted at their mode in those places. Stored ones must be too, or one model would give
    two fits: as `(1 | g) + (0 + x | g)` and `(1 + x || g)`, or before and after it turns sparse.
    """
    layout = basis.layout
    factors = {slot for slot, count in layout.counts.items() if count >= TIER_LEVELS}
    if layout.eliminated >= 0:
        factors.add(layout.groupings[layout.eliminated].factor)
    pairs = zip(basis.formula.groups, layout.groupings, strict=True)
    return [term.name for term, grouping in pairs if grouping.factor in factors]
