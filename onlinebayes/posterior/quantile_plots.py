"""The figure of a quantile model: its curves, and each coefficient against the quantile."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onlinebayes.design.basis import Basis
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import plots, tables
from onlinebayes.posterior.count_plots import smooth_rows
from onlinebayes.posterior.predictor import Predictor


class Curves(NamedTuple):
    """One smooth along `x`, with a table of `mean`, `lower` and `upper` for each quantile."""

    title: str
    variable: str
    x: Any
    tables: Mapping[float, Any]


def smooths(basis: Basis, gammas: Mapping[float, Floats], level: float) -> list[Curves]:
    """Each smooth, level by level, from each quantile's draws of gamma."""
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
