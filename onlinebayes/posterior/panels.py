"""The panels of `plot()` that any model may have, and the figure that holds them."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import plots, tables
from onlinebayes.posterior.forecaster import Panel
from onlinebayes.posterior.predictor import Predictor
from onlinebayes.posterior.surfaces import contour_panels

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

Paths = Mapping[str | None, tuple[np.ndarray, Floats]]
"""A drift's times and levels, for each of its groups."""

_MOST_PATHS = 8  # more lines than this cannot be told apart
_MOST_COEFFICIENTS = 15  # more labels than this do not fit a panel's height


def figure(panels: Sequence[Panel]) -> Any:
    result, axes = plots.panels(min(len(panels), plots.MOST_PANELS))
    for axis, draw in zip(axes, panels, strict=False):
        draw(axis)
    if len(panels) > len(axes):
        result.suptitle(f"The first {len(axes)} of {len(panels)} panels")
    return result


def smooths(posterior: "Posterior", level: float, effect: str = "") -> list[Panel]:
    """One for each term that is drawn along one axis, with a curve for each level of its `by`.

    Where several outputs share the formula, each level has a panel, with a curve for each output.
    """
    found: list[Panel] = []
    for formula, basis in enumerate(posterior.bases):
        outputs = posterior.outputs_of(formula)
        for smooth in basis.formula.terms:
            grid = smooth.grid(basis)
            if grid is None:
                continue
            if len(grid.points) > 1:
                found += contour_panels(posterior, formula, smooth, grid, level, effect)
                continue
            (x,), (variable,), grids = grid
            terms = {label: each.predictor(basis, smooth.name) for label, each in outputs.items()}
            draw = functools.partial(_curves, x, variable, effect, level)
            if len(outputs) == 1:
                ((label, term),) = terms.items()
                title = smooth.name if len(posterior.bases) == 1 else (label, smooth.name)
                curves = {group: (term, rows) for group, rows in grids.items()}
                found.append(functools.partial(draw, title, curves))
                continue
            for group, rows in grids.items():
                title = smooth.name if group is None else f"{smooth.name}[{group}]"
                by_output = {label: (term, rows) for label, term in terms.items()}
                found.append(functools.partial(draw, title, by_output))
    return found


def _curves(
    x: Any,
    variable: str,
    effect: str,
    level: float,
    title: Any,
    curves: Mapping[Any, tuple[Predictor, Floats]],
    axis: Any,
) -> None:
    bands = {
        label: tables.table(term.at(rows).summarise(level))
        for label, (term, rows) in curves.items()
    }
    plots.curve(axis, x, bands, title, variable)
    axis.set_ylabel(effect)


def forest(posterior: "Posterior", summary: Any) -> list[Panel]:
    """The coefficients other than the intercept, if there are any."""
    slopes = [p.kind == "coefficient" and p.name != "Intercept" for p in posterior.parameters]
    count = sum(slopes)
    title = "Coefficients"
    if count > _MOST_COEFFICIENTS:
        title = f"First {_MOST_COEFFICIENTS} of {count} coefficients"
    shown = summary[slopes][:_MOST_COEFFICIENTS]
    return [functools.partial(plots.forest, table=shown, title=title)] if count else []


def drifts(posterior: "Posterior") -> list[Panel]:
    """Each drift's path over the rows that are still live."""
    clock = posterior.encoder.extras.get("time")
    label = clock.variable.name if clock else "row"
    paths = posterior.paths() if posterior.paths else {}
    return [functools.partial(_paths, name, each, label) for name, each in paths.items()]


def _paths(name: str, paths: Paths, clock: str, axis: Any) -> None:
    for label, (times, levels) in list(paths.items())[:_MOST_PATHS]:
        axis.plot(times, levels, linewidth=0.7, label=f" {plots.plain(label)}")
    shown = f"\nfirst {_MOST_PATHS} of {len(paths):,} groups" * (len(paths) > _MOST_PATHS)
    axis.set(xlabel=plots.plain(clock), ylabel="effect on the log mean")
    axis.set_title(plots.plain(name) + shown)
    if any(times.dtype.kind == "M" for times, _ in paths.values()):
        plots.date_ticks(axis)
    if len(paths) > 1:
        axis.legend(frameon=False, fontsize="x-small", ncols=2)
