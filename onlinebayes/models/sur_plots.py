"""The figure of a SUR fit."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.engines.chains.fit import Fit
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import plots
from onlinebayes.posterior.curves import Curves, smooths

if TYPE_CHECKING:
    from onlinebayes.models.sur import SUR

_MOST_DENSITIES = 3
_MOST_ANNOTATED = 4


def overview(model: "SUR", fit: Fit) -> Any:
    names, ends = model.equations, np.array(model.error_law().interval(0.995))[:, 0]
    panels: list[Callable[[Any], None]] = []
    if len(names) > 1:
        panels += [functools.partial(_correlation, model), functools.partial(_joint, model, ends)]
    if model.errors != "normal":
        panels.append(functools.partial(_shape, model, fit))
    for j in range(min(len(names), _MOST_DENSITIES)):
        panels.append(functools.partial(_density, model, names[j], ends[:, j]))
    draws = fit.raw.reshape(-1, fit.raw.shape[2])
    for name, basis, places in zip(names, fit.data.bases, fit.state.places, strict=True):
        for found in smooths(basis, {0: draws[:, places]}, 0.95):
            panels.append(functools.partial(_smooth, name, found))
    figure, axes = plots.panels(min(len(panels), plots.MOST_PANELS), size=(3.8, 3.2))
    for axis, draw in zip(axes, panels, strict=False):
        draw(axis)
    return figure


def _correlation(model: "SUR", axis: Any) -> None:
    table, labels = model.error_correlation(), [plots.plain(name) for name in model.equations]
    mean, lower, upper = (table[column].to_numpy() for column in ("mean", "lower", "upper"))
    image = axis.imshow(mean, cmap="RdBu_r", vmin=-1, vmax=1)
    size, few = "small" if len(labels) < 15 else "xx-small", len(labels) <= _MOST_ANNOTATED
    axis.set_xticks(range(len(labels)), labels, rotation=0 if few else 90, fontsize=size)
    axis.set_yticks(range(len(labels)), labels, fontsize=size)
    axis.set_title("Error correlation, 95% interval" if few else "Error correlation")
    if not few:
        axis.figure.colorbar(image, ax=axis, shrink=0.8)
        return
    for j, k in zip(*np.nonzero(1 - np.eye(len(labels))), strict=True):
        text = f"{mean[j, k]:.2f}\n{lower[j, k]:.2f}, {upper[j, k]:.2f}"
        colour = "white" if abs(mean[j, k]) > 0.6 else "black"
        axis.text(k, j, text, ha="center", va="center", color=colour, size=13 - 1.5 * len(labels))


def _joint(model: "SUR", ends: Floats, axis: Any) -> None:
    """The first two equations' errors."""
    x, y = np.meshgrid(*np.linspace(ends[0, :2], ends[1, :2], 70).T)
    law = model.error_law(x.size).marginal(model.equations[:2])
    density = law.pdf(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    axis.contourf(
        x, y, np.log(density.clip(1e-300)), np.log(density.max()) + np.arange(-7, 0.5), cmap="Blues"
    )
    axis.locator_params(nbins=5)
    first, second = map(plots.plain, model.equations[:2])
    axis.set(title="Error density, log contours", xlabel=first, ylabel=second)


def _density(model: "SUR", name: str, ends: Floats, axis: Any) -> None:
    errors = np.linspace(ends[0], ends[1], 300)
    axis.plot(errors, model.error_law(len(errors)).marginal(name).pdf(errors))
    axis.set(title=plots.plain(f"Error density of {name}"), xlabel="error", ylim=(0, None))


def _shape(model: "SUR", fit: Fit, axis: Any) -> None:
    if model.errors == "student-t":
        axis.hist(fit.raw[..., -1].ravel(), bins=40, density=True)
        axis.set(title="Degrees of freedom", xlabel="nu")
        return
    counts = model.cluster_counts()
    axis.bar(counts.index, counts.to_numpy())
    axis.locator_params(axis="x", integer=True)
    axis.set(title="Number of clusters", ylabel="probability")


def _smooth(equation: str, found: Curves, axis: Any) -> None:
    plots.curve(axis, found.x, dict(found.tables), (equation, found.title), found.variable)
