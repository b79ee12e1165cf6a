"""Where the rows leave a part of the law to its prior, and why."""

from collections.abc import Iterator

import numpy as np

from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.families.compound.family import INFLATED, NO_EXTRA_ZEROS
from onlinebayes.families.compound.taylor import ZERO

# With no extra zeros their log share has no lower end, and a normal law gives it about this sd.
_DOUBTFUL_SHARE = 0.25
_MOST_NAMED = 5


def weak_parts(found: PartFit) -> Iterator[str]:
    live = found.likelihood
    zeros = live.spec.compound.zeros
    y, censored = live.observed
    if zeros == INFLATED and _sd_of_log_share(found) > _DOUBTFUL_SHARE:
        yield (
            "The rows give little sign of extra zeros. So the zero() coefficients rest on their "
            "prior, and their intervals are too narrow. Try the model without zero_inflation=."
        )
    if zeros != NO_EXTRA_ZEROS and (levels := _levels_with_only(found, y == 0, groups=False)):
        yield (
            f"There are only zeros for {levels}. The rows cannot say how low the mean is there, so "
            "those coefficients rest on their prior."
        )
    if censored.all():
        yield "Every row is censored, so only the prior bounds the mean from above."
    elif censored.any() and (levels := _levels_with_only(found, censored > 0, groups=True)):
        yield (
            f"Every row is censored for {levels}. Only the prior and the other levels bound the "
            "mean there from above."
        )


def _sd_of_log_share(found: PartFit) -> float:
    """Of the share of rows that are extra zeros, from the coefficients' covariance."""
    live = found.likelihood
    design = live.design
    own = slice(live.design.entry_starts[ZERO], None)
    chances = np.exp(-np.logaddexp(0, -found.points[0][:, ZERO]))
    pulls = live.weights * chances * (1 - chances) / (live.weights @ chances + 1e-300)
    terms = pulls[:, None] * design.values[:, own]
    slope = np.bincount(design.columns[:, own].ravel(), terms.ravel(), live.layouts.size)
    return float(np.sqrt(np.abs(slope @ found.solution.posterior.cov @ slope)))


def _levels_with_only(found: PartFit, marked: np.ndarray, groups: bool) -> str:
    """The levels of the mean's factors, and maybe its groups, whose live rows are all marked."""
    live = found.likelihood
    basis = found.solver.bases[0]
    layout = basis.layout
    named = []
    for slot in layout.counts if groups else layout.term_factors:
        codes = live.rows[:, slot].astype(np.intp)
        only = np.bincount(codes, marked) == np.bincount(codes).clip(1)
        name = layout.factor_names[slot]
        named += [f"{name} = {basis.label(slot, code)}" for code in np.flatnonzero(only).tolist()]
    more = f" and {len(named) - _MOST_NAMED:,} more" * (len(named) > _MOST_NAMED)
    return ", ".join(named[:_MOST_NAMED]) + more
