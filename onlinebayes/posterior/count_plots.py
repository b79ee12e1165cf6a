"""The figure of a count model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior import plots, tables
from onlinebayes.posterior.curves import smooth_rows


def count_figure(
    basis: Basis,
    moments: Callable[[Floats, str], tuple[Floats, Floats]],
    summary: Any,
    kappa: Grid,
    first: Sequence[Callable[[Any], None]] = (),
) -> Any:
    """`moments(coded rows, term)` gives a term's mean and sd at each row.

    Each of `first` draws a panel of its own, ahead of the others.
    """
    slopes = summary.loc[[name for name in basis.names if name != "Intercept"]]
    smooths = basis.formula.smooths[: plots.MOST_PANELS - 2]
    figure, axes = plots.panels(len(first) + len(smooths) + bool(len(slopes)) + 1)
    for draw in first:
        draw(axes.pop(0))
    for place, (smooth, axis) in enumerate(zip(smooths, axes, strict=False)):
        x, variable, grids = smooth_rows(basis, place)
        found = {
            label: tables.table(tables.normal_rows(*moments(rows, smooth.name), 0.95))
            for label, rows in grids.items()
        }
        plots.curve(axis, x, found, smooth.name, variable)
        axis.set_ylabel("effect on the log mean")
    if len(slopes):
        title = "Coefficients" if len(slopes) <= 15 else f"First 15 of {len(slopes)} coefficients"
        plots.forest(axes[-2], slopes[:15], title)
    axes[-1].vlines(np.exp(kappa.logs), 0, kappa.probabilities)
    axes[-1].set(title="Posterior of kappa", xlabel="kappa", ylabel="probability", ylim=(0, None))
    if np.ptp(kappa.logs) > 3:
        axes[-1].set_xscale("log")
    return figure
