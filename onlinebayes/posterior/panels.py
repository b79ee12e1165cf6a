"""The panels of `plot()` that any model may have, and the figure that holds them."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.terms import Term
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import plots, quantile_panels, tables
from onlinebayes.posterior.forecaster import Panel
from onlinebayes.posterior.predictor import Predictor
from onlinebayes.posterior.surfaces import contour_panels

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

Paths = Mapping[str | None, tuple[np.ndarray, Floats]]
"""A drift's times and levels, for each of its groups."""

_PANELS_AN_EQUATION = 2  # its errors, and a smooth
_MOST_PATHS = 8  # more lines than this cannot be told apart
_MOST_COEFFICIENTS = 15  # more labels than this do not fit a panel's height


class Axis(NamedTuple):
    """A smooth's one variable: its `points` as they are shown, and as they are `coded` in a slot.

    `rows` are a sample of the data, whose levels of the `factors` say which curve each belongs to.
    """

    label: str
    points: np.ndarray
    coded: Floats
    slot: int
    period: float | None
    factors: list[int]
    rows: Floats

    @staticmethod
    def of(posterior: "Posterior", basis: Basis, smooth: Term) -> "Axis":
        grid = smooth.grid(basis)
        assert grid is not None
        encoder = basis.encoder
        slot = encoder.slot(smooth.axes[0].x)
        factors = [
            own for each in smooth.variables if (own := encoder.slot(each)) in encoder.levels
        ]
        coded = next(iter(grid.rows.values()))[:, slot]
        rows = (
            np.empty((0, encoder.width)) if posterior.shown_rows is None else posterior.shown_rows
        )
        period = smooth.axes[0].period
        return Axis(grid.labels[0], grid.points[0], coded, slot, period, factors, rows)

    def rows_like(self, grid: Floats) -> Floats:
        """Those with the levels of one curve's grid."""
        return self.rows[(self.rows[:, self.factors] == grid[0, self.factors]).all(axis=1)]

    def shown_at(self, rows: Floats) -> np.ndarray:
        x = rows[:, self.slot]
        if self.period is not None:
            x = self.coded[0] + (x - self.coded[0]) % self.period
        return np.interp(x, self.coded, self.points.astype(float)).astype(self.points.dtype)


def figure(panels: Sequence[Panel], n_formulas: int = 1) -> Any:
    """A system has room for more, so that each equation is shown."""
    most = plots.MOST_PANELS + _PANELS_AN_EQUATION * (n_formulas - 1)
    result, axes = plots.panels(min(len(panels), most))
    for axis, draw in zip(axes, panels, strict=False):
        draw(axis)
    if len(panels) > len(axes):
        result.suptitle(f"The first {len(axes)} of {len(panels)} panels")
    return result


def smooths(posterior: "Posterior", level: float, effect: str = "", part: str = "") -> list[Panel]:
    """One for each term that is drawn along one axis, with a curve for each level of its `by`.

    With quantiles each level has a panel, with a curve for each quantile. `part` names any of a
    count law's but the mean.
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
            along = Axis.of(posterior, basis, smooth)
            if posterior.outer == "quantile":
                for group, rows in grid.rows.items():
                    name = smooth.name if group is None else f"{smooth.name}[{group}]"
                    found.append(
                        quantile_panels.curves(posterior, smooth, along, name, rows, level)
                    )
                continue
            ((label, coefficients),) = outputs.items()
            term = coefficients.predictor(basis, smooth.name)
            title = smooth.name if len(posterior.bases) == 1 else (label, smooth.name)
            title = f"{part}({title})" if part else title
            found.append(functools.partial(_curves, along, effect, level, title, term, grid.rows))
    return found


def _curves(
    along: Axis,
    effect: str,
    level: float,
    title: Any,
    term: Predictor,
    grids: Mapping[Any, Floats],
    axis: Any,
) -> None:
    bands = {label: tables.table(term.at(rows).summarise(level)) for label, rows in grids.items()}
    plots.curve(axis, along.points, bands, title, along.label)
    plots.rug(axis, along.shown_at(along.rows))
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
        is_last = np.append(times[1:] != times[:-1], True)  # of the rows that share a time
        axis.plot(times[is_last], levels[is_last], linewidth=0.7, label=f" {plots.plain(label)}")
    shown = f"\nfirst {_MOST_PATHS} of {len(paths):,} groups" * (len(paths) > _MOST_PATHS)
    axis.set(xlabel=plots.plain(clock), ylabel="effect on the log mean")
    axis.set_title(plots.plain(name) + shown)
    if any(times.dtype.kind == "M" for times, _ in paths.values()):
        plots.date_ticks(axis)
    if len(paths) > 1:
        axis.legend(frameon=False, fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1))
