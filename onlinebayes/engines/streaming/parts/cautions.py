"""Where the rows leave a part of the law to its prior, and why."""

from collections.abc import Iterator

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.part_layouts import PartLayouts, PartRows
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.families.compound.family import INFLATED, NO_EXTRA_ZEROS
from onlinebayes.families.compound.taylor import ZERO
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.part_predictors import points

# With no extra zeros their log share has no lower end, and a normal law gives it about this sd.
_DOUBTFUL_SHARE = 0.25
_FREE_LOGIT = 4.0  # a variance that spans chances from 2% to 98%
_MOST_NAMED = 5


def weak_parts(
    spec: PartSpec,
    basis: Basis,
    layouts: PartLayouts,
    joint: Gaussian,
    rows: Floats,
    weights: Floats,
) -> Iterator[str]:
    """`basis` is the mean's, `joint` is of the parts in `layouts`, and the `rows` are the live."""
    zeros = spec.compound.zeros
    censored = spec.censored(rows) > 0
    is_zero = spec.response(rows) == 0
    if zeros == INFLATED:
        yield from _weak_inflation(layouts, joint, rows, weights)
    if zeros != NO_EXTRA_ZEROS and is_zero.all():
        yield "Every count is zero, so the mean's coefficients rest on their prior."
    elif zeros != NO_EXTRA_ZEROS and (
        levels := _levels_with_only(basis, rows, is_zero, groups=False)
    ):
        yield (
            f"There are only zeros for {levels}. The rows cannot say how low the mean is there, so "
            "those coefficients rest on their prior."
        )
    if censored.all():
        yield "Every row is censored, so only the prior bounds the mean from above."
    elif censored.any() and (levels := _levels_with_only(basis, rows, censored, groups=True)):
        yield (
            f"Every row is censored for {levels}. Only the prior and the other levels bound the "
            "mean there from above."
        )


def _weak_inflation(
    layouts: PartLayouts, joint: Gaussian, rows: Floats, weights: Floats
) -> Iterator[str]:
    design = layouts.expand(rows, (0.0, 0.0, 0.0))
    means, covs = points(design, joint.dense, joint.marginal_groups())
    if _sd_of_log_share(design, means[:, ZERO], joint, weights) > _DOUBTFUL_SHARE:
        yield (
            "The rows give little sign of extra zeros, so the lower ends of the zero() intervals "
            "rest on their prior. Try the model without zero_inflation=, or with fewer terms there."
        )
    elif np.average(covs[:, ZERO, ZERO], weights=weights) > _FREE_LOGIT:
        yield (
            "zero_inflation= has too many terms for these rows. They pick out single zeros and "
            "leave the others to the counts, which lowers the mean and kappa. Use fewer, or a "
            "narrower prior= on them."
        )


def _sd_of_log_share(design: PartRows, logits: Floats, joint: Gaussian, weights: Floats) -> float:
    """Of the share of rows that are extra zeros, from the coefficients' covariance."""
    own = slice(design.entry_starts[ZERO], None)
    chances = np.exp(-np.logaddexp(0, -logits))
    pulls = weights * chances * (1 - chances) / (weights @ chances + 1e-300)
    terms = pulls[:, None] * design.values[:, own]
    slope = np.bincount(design.columns[:, own].ravel(), terms.ravel(), len(joint.mean))
    return float(np.sqrt(np.abs(slope @ joint.cov @ slope)))


def _levels_with_only(basis: Basis, rows: Floats, marked: Bools, groups: bool) -> str:
    """The levels of the mean's factors, and maybe its groups, whose live rows are all marked."""
    layout = basis.layout
    named = []
    for slot in layout.counts if groups else layout.term_factors:
        codes = rows[:, slot].astype(np.intp)
        only = np.bincount(codes, marked) == np.bincount(codes).clip(1)
        name = layout.factor_names[slot]
        named += [f"{name} = {basis.label(slot, code)}" for code in np.flatnonzero(only).tolist()]
    more = f" and {len(named) - _MOST_NAMED:,} more" * (len(named) > _MOST_NAMED)
    return ", ".join(named[:_MOST_NAMED]) + more
