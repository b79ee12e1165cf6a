"""Smooths evaluated along their variable, for figures."""

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.numerics.arrays import Floats

_MOST_CURVES = 20
_FIRST_MONDAY = 4  # days after the start of 1970


def smooth_rows(basis: Basis, place: int) -> tuple[np.ndarray, str, dict[str | None, Floats]]:
    """Points along one smooth in the user's terms, their label, and coded rows there by level."""
    smooth, layout, encoder = basis.formula.smooths[place], basis.layout, basis.encoder
    slot, knots = layout.curves[place].slot, layout.curves[place].spline.knots
    low, high = max(knots[0], layout.low[slot]), min(knots[-1], layout.high[slot])
    low, high = (0, smooth.period) if smooth.period else (low, high)
    x: np.ndarray = np.linspace(low, high, 200)
    rows, label = np.zeros((len(x), encoder.width)), smooth.x.name
    rows[:, slot] = x
    if smooth.x.arithmetic is None and encoder.holds[smooth.x.columns[0]] == "dates":
        if smooth.period is None:
            x = (x * 86_400e3).astype("M8[ms]")
        elif smooth.period == 7:
            rows[:, slot], label = x + _FIRST_MONDAY, f"{label}, days from Monday"
        else:
            x, label = (24 * x, f"{label}, hours") if smooth.period <= 2 else (x, f"{label}, days")
    grids: dict[str | None, Floats] = {}
    if smooth.by is not None:
        by = encoder.slot(smooth.by)
        for code in encoder.levels[by].order(layout.counts[by])[:_MOST_CURVES]:
            rows[:, by] = code
            grids[basis.label(by, code)] = rows.copy()
    return x, label, grids or {None: rows}
