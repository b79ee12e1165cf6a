"""The pieces that every model's figures are made of. Users' text is drawn as text."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from onlinebayes.errors import require
from onlinebayes.numerics.arrays import Floats

MOST_PANELS = 24  # a taller figure is slow to draw, and nobody scrolls through it
_MOST_POINTS = 1000  # of a trace: more than a panel has pixels
_RUG_HEIGHT = 0.03  # of the panel's
_TITLE_WIDTH = 30  # characters that fit above a panel
_MOST_IN_A_LEGEND = 10  # matplotlib's colours then repeat


def plain(name: Any) -> str:
    """A label in which `$` starts no mathematics. The parts of a tuple are joined."""
    parts = name if isinstance(name, tuple) else (name,)
    return ": ".join(map(str, parts)).replace("$", r"\$")


def panels(count: int, columns: int = 3, size: tuple[float, float] = (3.8, 2.7)) -> tuple[Any, Any]:
    """A figure and a list of `count` axes, filled by rows. `size` is one panel's, in inches."""
    pyplot = require("matplotlib.pyplot", "plot")
    columns = max(1, min(columns, count))
    rows = max(1, math.ceil(count / columns))
    figure = pyplot.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def band(axis: Any, x: Any, table: Any, label: Any = None, **style: Any) -> None:
    """A line through `table["mean"]`, shaded from `table["lower"]` to `table["upper"]`."""
    (line,) = axis.plot(x, np.asarray(table["mean"]), **style)
    lower = np.asarray(table["lower"])
    upper = np.asarray(table["upper"])
    axis.fill_between(x, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)
    if label is not None:
        line.set_label(f" {plain(label)}")  # matplotlib hides a label that starts with "_"


def curve(axis: Any, x: Any, tables: dict[Any, Any], title: Any, variable: Any) -> None:
    """A term's curves with their bands: one for each table, under its key if there are several."""
    for label, table in tables.items():
        band(axis, x, table, label)
    axis.set(title=textwrap.fill(plain(title), _TITLE_WIDTH), xlabel=plain(variable))
    if np.asarray(x).dtype.kind == "M":
        date_ticks(axis)
    if 1 < len(tables) <= _MOST_IN_A_LEGEND:
        axis.legend(frameon=False, fontsize="small")


def rug(axis: Any, x: Any) -> None:
    """A tick for each row, along the foot of the panel."""
    foot = axis.get_xaxis_transform()
    axis.vlines(x, 0, _RUG_HEIGHT, transform=foot, color="0.3", linewidth=0.5, alpha=0.5)


def date_ticks(axis: Any) -> None:
    """Few enough, and short enough, not to overlap in a panel."""
    dates = require("matplotlib.dates", "plot")
    locator = dates.AutoDateLocator(minticks=3, maxticks=6)
    axis.xaxis.set_major_locator(locator)
    axis.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def forest(axis: Any, table: Any, title: Any = "") -> None:
    """Each row of a summary table as a point and its interval, the first on top."""
    heights = np.arange(len(table))
    axis.axvline(0, color="0.7", linewidth=0.8)
    axis.hlines(heights, table["lower"], table["upper"])
    axis.plot(np.asarray(table["mean"]), heights, "o", markersize=4)
    axis.set_yticks(heights, [plain(name) for name in table.index])
    axis.set(title=plain(title), ylim=(len(table) - 0.5, -0.5))


def trace(axis: Any, draws: Floats, name: Any) -> None:
    """One parameter's draws `(chains, draws)`, a line for each chain."""
    shown = np.arange(0, draws.shape[1], math.ceil(draws.shape[1] / _MOST_POINTS))
    axis.plot(shown, draws[:, shown].T, linewidth=0.5, alpha=0.7)
    axis.set(title=plain(name), xlabel="draw")


def traces(draws: Floats, names: Sequence[Any]) -> Any:
    """A figure of the traces of draws `(chains, draws, names)`, the first `MOST_PANELS` of them."""
    figure, axes = panels(min(len(names), MOST_PANELS), size=(3.8, 2.0))
    for index, axis in enumerate(axes):
        trace(axis, draws[:, :, index], names[index])
    if len(names) > len(axes):
        figure.suptitle(f"The first {len(axes)} of {len(names)} parameters")
    return figure
