"""The figure of a quantile model: its curves, and each coefficient against the quantile."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.terms import Smooth
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import plots, tables
from onlinebayes.posterior.predictor import Predictor

_POINTS = 150


class Curves(NamedTuple):
    """One smooth along `x`, with a table of `mean`, `lower` and `upper` for each quantile."""

    title: str
    variable: str
    x: Any
    tables: Mapping[float, Any]


def smooths(
    basis: Basis, rows: Floats, gammas: Mapping[float, Floats], level: float
) -> list[Curves]:
    """Each smooth, level by level, over the range of the coded rows, from draws of gamma."""
    found: list[Curves] = []
    for smooth in basis.formula.smooths:
        transform = basis.term_transform(smooth.name)
        stored = {tau: Predictor(basis.layout, g @ transform.T, 0.0) for tau, g in gammas.items()}
        for title, grid in _grids(basis, smooth, rows)[: plots.MOST_PANELS]:
            bands = {tau: tables.table(each.summarise(grid, level)) for tau, each in stored.items()}
            found.append(Curves(title, smooth.x.name, _axis_values(basis, smooth, grid), bands))
    return found


def _grids(basis: Basis, smooth: Smooth, rows: Floats) -> list[tuple[str, Floats]]:
    slot, parts = basis.encoder.slot(smooth.x), {smooth.name: rows}
    if smooth.by is not None:
        by = basis.encoder.slot(smooth.by)
        codes = np.unique(rows[:, by]).astype(int)
        parts = {f"{smooth.name}[{basis.label(by, c)}]": rows[rows[:, by] == c] for c in codes}
    grids = []
    for title in sorted(parts):
        x, grid = parts[title][:, slot], np.tile(parts[title][0], (_POINTS, 1))
        low, high = (x.min(), x.max()) if smooth.period is None else (0.0, smooth.period)
        grid[:, slot] = np.linspace(low, high, _POINTS)
        grids.append((title, grid))
    return grids


def _axis_values(basis: Basis, smooth: Smooth, grid: Floats) -> Any:
    x, variable = grid[:, basis.encoder.slot(smooth.x)], smooth.x
    is_date = variable.arithmetic is None and basis.encoder.holds[variable.columns[0]] == "dates"
    return (x * 86_400e3).astype("datetime64[ms]") if is_date and smooth.period is None else x


def figure(summary: Any, smooths: list[Curves]) -> Any:
    """From a summary whose outer index level is the quantile."""
    names = list(summary.index.unique(1))
    total = len(smooths) + len(names)
    result, axes = plots.panels(min(total, plots.MOST_PANELS))
    for axis, each in zip(axes, smooths, strict=False):
        plots.curve(axis, each.x, dict(each.tables), each.title, each.variable)
    for axis, name in zip(axes[len(smooths) :], names, strict=False):
        _coefficient(axis, summary.xs(name, level=1).sort_index(), name)
    if total > len(axes):
        result.suptitle(f"The first {len(axes)} of {total} terms")
    return result


def _coefficient(axis: Any, table: Any, name: str) -> None:
    plots.band(axis, table.index, table, marker="o", markersize=3)
    if len(table) == 1:
        axis.vlines(table.index, table["lower"], table["upper"])
    if table["lower"].min() < 0 < table["upper"].max():
        axis.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    axis.set(title=plots.plain(name), xlabel="quantile", xlim=(0, 1))
