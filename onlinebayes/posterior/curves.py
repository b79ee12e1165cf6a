"""Smooths evaluated along their variable, for figures."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import tables
from onlinebayes.posterior.predictor import Predictor

_MOST_CURVES = 20


class Curves(NamedTuple):
    """One smooth along `x`, with a table of `mean`, `lower` and `upper` for each output."""

    title: str
    variable: str
    x: Any
    tables: Mapping[float, Any]


def smooths(basis: Basis, gammas: Mapping[float, Floats], level: float) -> list[Curves]:
    """Each smooth, level by level, from each output's draws of gamma."""
    found = []
    for place, smooth in enumerate(basis.formula.smooths):
        transform = basis.term_transform(smooth.name)
        stored = {tau: Predictor(basis.layout, g @ transform.T, 0.0) for tau, g in gammas.items()}
        x, grids = smooth_rows(basis, place)
        for label, grid in grids.items():
            bands = {tau: tables.table(each.summarise(grid, level)) for tau, each in stored.items()}
            title = smooth.name if label is None else f"{smooth.name}[{label}]"
            found.append(Curves(title, smooth.x.name, x, bands))
    return found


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
