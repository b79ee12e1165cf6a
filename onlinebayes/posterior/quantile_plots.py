"""The figure of a quantile model: its curves, and each coefficient against the quantile."""

from typing import Any

from onlinebayes.posterior import plots
from onlinebayes.posterior.curves import Curves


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
