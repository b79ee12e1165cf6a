"""A law with several linear predictors: its form, and one row's log-likelihood.

A row has three: the log mean, log kappa and the logit of a zero. A part that the model lacks is a
constant. One compiled function composes the pieces of every such law, so they share their kernels.
"""

import math
from typing import NamedTuple

from onlinebayes.families.compound import taylor
from onlinebayes.families.compound.censoring import at_least
from onlinebayes.families.compound.dispersed import POISSON_SHAPE, count
from onlinebayes.families.compound.hurdle import truncated
from onlinebayes.families.compound.linear_variance import with_linear_variance
from onlinebayes.families.compound.taylor import Taylor
from onlinebayes.families.compound.zero_inflation import from_zero_part, inflated
from onlinebayes.families.family import bounded
from onlinebayes.numerics.jit import inline, leaf
from onlinebayes.records import saved

POISSON, QUADRATIC, LINEAR = range(3)
NO_EXTRA_ZEROS, INFLATED, HURDLE = range(3)

Form = tuple[int, int]
"""The variance and the zeros, as kernels take them."""


@saved("compound_family")
class Compound(NamedTuple):
    """`parts` are the places of those that have terms, in the order of the model's formulas.

    `log_kappa` serves if its part is not among them. If that part is only an intercept which the
    user did not write, `shared_kappa` is true: it then has kappa's own name and prior.
    """

    variance: int
    zeros: int
    parts: tuple[int, ...]
    log_kappa: float = 0.0
    shared_kappa: bool = False

    @property
    def form(self) -> Form:
        return self.variance, self.zeros

    @property
    def constants(self) -> tuple[float, float, float]:
        """What each linear predictor is before any term."""
        return 0.0, self.log_kappa, 0.0

    @property
    def names(self) -> list[str]:
        return [taylor.PARTS[part] for part in self.parts]

    @property
    def written(self) -> list[int]:
        """The places of the formulas that the user wrote: all but that of a shared kappa."""
        return [j for j in range(len(self.parts)) if not (self.shared_kappa and j == 1)]

    def about(self, part: int, caution: str) -> str:
        return caution if part == taylor.MEAN else f"In the {taylor.PARTS[part]} part: {caution}"

    def label(self, part: int, name: str) -> str:
        """How `summary()` and `prior=` spell one of a part's own parameters."""
        return name if part == taylor.MEAN else f"{taylor.PARTS[part]}({name})"

    def owner(self, label: str) -> tuple[int, str]:
        """The inverse of `label`. Any name that no other part claims is the mean's."""
        for part in self.parts[1 + self.shared_kappa :]:
            opening = f"{taylor.PARTS[part]}("
            if isinstance(label, str) and label.startswith(opening) and label.endswith(")"):
                return part, label[len(opening) : -1]
        return taylor.MEAN, label


@inline
def shape_of(form: Form, eta: float, log_kappa: float) -> float:
    """The negative binomial's, at a log mean that is `bounded`."""
    if form[0] == POISSON:
        return POISSON_SHAPE
    return math.exp(bounded(log_kappa) + (eta if form[0] == LINEAR else 0.0))


@leaf
def of_counting(
    form: Form, y: float, censored: bool, eta: float, log_kappa: float, valued: bool
) -> Taylor:
    """The half of `log_likelihood` that is free of the zeros' part."""
    if not y and (censored or form[1] == HURDLE):
        return taylor.constant(0.0)
    eta = bounded(eta)
    shape = shape_of(form, eta, log_kappa)
    found = at_least(y, eta, shape) if censored else count(y, eta, shape, valued)
    if form[1] == HURDLE:
        found = truncated(found, count(0.0 * y, eta, shape, valued), valued)
    return with_linear_variance(found) if form[0] == LINEAR else found


@leaf
def with_zeros(
    form: Form, y: float, censored: bool, counting: Taylor, logit: float, valued: bool
) -> Taylor:
    """The other half."""
    if form[1] == NO_EXTRA_ZEROS or (censored and not y):
        return counting
    if form[1] == INFLATED:
        return inflated(y, counting, logit, valued)
    return taylor.plus(counting, 1.0, from_zero_part(not y, logit, valued))


@inline
def log_likelihood(
    form: Form, y: float, censored: bool, at: tuple[float, float, float], valued: bool
) -> Taylor:
    """Of one row, `at` its three predictors. The value is right only if `valued`."""
    counting = of_counting(form, y, censored, at[0], at[1], valued)
    return with_zeros(form, y, censored, counting, at[2], valued)
