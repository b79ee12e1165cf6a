"""The panels that show the errors of a system of equations."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.posterior import joint_tables, plots
from onlinebayes.posterior.forecaster import Panel

if TYPE_CHECKING:
    from onlinebayes.posterior.joint import Errors

_MOST_ANNOTATED = 3  # with more equations, a cell is too small for its numbers
_MOST_SMALL_LABELS = 14  # more would overlap
_SHOWN_SHARE = 0.995  # of each error's law, between the ends of its axis
_GRID, _LINE = 70, 300  # points along each side of the contours, and along a density
_CONTOURS = np.arange(-7, 0.5)  # log densities, from the peak
_NO_DRAWS = DrawStream(0)


def errors(law: "Errors", level: float) -> list[Panel]:
    ends = np.array(law.alone(1, _NO_DRAWS).interval(_SHOWN_SHARE))[:, 0]
    found: list[Panel] = []
    if len(law.equations) > 1:
        found.append(functools.partial(_correlation, law, level))
        found.append(functools.partial(_contours, law, ends))
    if law.shapes:
        found.append(functools.partial(_degrees if "nu" in law.shapes else _clusters, law))
    return found


def densities(law: "Errors") -> list[Panel]:
    """Of each equation's errors."""
    return [functools.partial(_density, law, name) for name in law.equations]


def _correlation(law: "Errors", level: float, axis: Any) -> None:
    table = joint_tables.correlation_table(law, level)
    mean, lower, upper = (table[column].to_numpy() for column in ("mean", "lower", "upper"))
    labels = [plots.plain(name) for name in law.equations]
    few = len(labels) <= _MOST_ANNOTATED
    size = "small" if len(labels) <= _MOST_SMALL_LABELS else "xx-small"
    image = axis.imshow(mean, cmap="RdBu_r", vmin=-1, vmax=1)
    axis.set_xticks(range(len(labels)), labels, rotation=0 if few else 90, fontsize=size)
    axis.set_yticks(range(len(labels)), labels, fontsize=size)
    axis.set_title("Error correlation" + f", {100 * level:g}% interval" * few)
    if not few:
        axis.figure.colorbar(image, ax=axis, shrink=0.8)
        return
    for j, k in zip(*np.nonzero(1 - np.eye(len(labels))), strict=True):
        text = f"{mean[j, k]:.2f}\n{lower[j, k]:.2f}, {upper[j, k]:.2f}"
        colour = "white" if abs(mean[j, k]) > 0.6 else "black"
        axis.text(k, j, text, ha="center", va="center", color=colour, size=12 - 1.5 * len(labels))


def _contours(law: "Errors", ends: Floats, axis: Any) -> None:
    """Of the first two equations' errors."""
    x, y = np.meshgrid(*np.linspace(ends[0, :2], ends[1, :2], _GRID).T)
    pair = law.alone(x.size, _NO_DRAWS).marginal(law.equations[:2])
    logs = pair.logpdf(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    axis.contourf(x, y, logs, logs.max() + _CONTOURS, cmap="Blues")
    axis.locator_params(nbins=5)
    first, second = map(plots.plain, law.equations[:2])
    axis.set(title="Error density, log contours", xlabel=first, ylabel=second)


def _density(law: "Errors", name: str, axis: Any) -> None:
    ends = np.ravel(law.alone(1, _NO_DRAWS).marginal(name).interval(_SHOWN_SHARE))
    points = np.linspace(ends[0], ends[1], _LINE)
    axis.plot(points, law.alone(len(points), _NO_DRAWS).marginal(name).pdf(points))
    axis.set(title=plots.plain(f"Error density of {name}"), xlabel="error", ylim=(0, None))


def _degrees(law: "Errors", axis: Any) -> None:
    axis.hist(law.shapes["nu"].ravel(), bins=40, density=True)
    axis.set(title="Degrees of freedom", xlabel="nu")


def _clusters(law: "Errors", axis: Any) -> None:
    counts = joint_tables.cluster_counts(law)
    axis.bar(counts.index, counts.to_numpy())
    axis.locator_params(axis="x", integer=True)
    axis.set(title="Number of clusters", ylabel="probability")
