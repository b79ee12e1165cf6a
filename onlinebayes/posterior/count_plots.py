"""The figure of a count model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior import plots, tables

_MOST_CURVES = 20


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
        x, grids = smooth_rows(basis, place)
        found = {
            label: tables.table(tables.normal_rows(*moments(rows, smooth.name), 0.95))
            for label, rows in grids.items()
        }
        plots.curve(axis, x, found, smooth.name, smooth.x.name)
        axis.set_ylabel("effect on the log mean")
    if len(slopes):
        title = "Coefficients" if len(slopes) <= 15 else f"First 15 of {len(slopes)} coefficients"
        plots.forest(axes[-2], slopes[:15], title)
    axes[-1].vlines(np.exp(kappa.logs), 0, kappa.probabilities)
    axes[-1].set(title="Posterior of kappa", xlabel="kappa", ylabel="probability", ylim=(0, None))
    if np.ptp(kappa.logs) > 3:
        axes[-1].set_xscale("log")
    return figure


def smooth_rows(basis: Basis, place: int) -> tuple[np.ndarray, dict[str | None, Floats]]:
    """Points along one smooth, as the user would write them, and coded rows there by level."""
    smooth, layout, encoder = basis.formula.smooths[place], basis.layout, basis.encoder
    slot, knots = layout.curves[place].slot, layout.curves[place].spline.knots
    low, high = max(knots[0], layout.low[slot]), min(knots[-1], layout.high[slot])
    x = np.linspace(0, smooth.period, 200) if smooth.period else np.linspace(low, high, 200)
    rows = np.zeros((len(x), encoder.width))
    rows[:, slot] = x
    if smooth.x.arithmetic is None and encoder.holds[smooth.x.columns[0]] == "dates":
        x = x if smooth.period else (x * 86_400e3).astype("M8[ms]")
    if smooth.by is None:
        return x, {None: rows}
    by, grids = encoder.slot(smooth.by), {}
    for code in encoder.levels[by].order(layout.counts[by])[:_MOST_CURVES]:
        rows[:, by] = code
        grids[basis.label(by, code)] = rows.copy()
    return x, grids  # type: ignore[return-value]
