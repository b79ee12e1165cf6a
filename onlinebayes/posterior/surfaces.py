"""The panels of `plot()` for terms with two axes."""

import functools
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.terms import Term
from onlinebayes.design.terms.protocol import PlotGrid
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import plots, tables
from onlinebayes.posterior.forecaster import Panel
from onlinebayes.posterior.predictor import Predictor

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

_CONTOURS = 12  # about as many shades as the eye tells apart
_TITLE_WIDTH = 30  # characters that fit above a panel


def contour_panels(
    posterior: "Posterior", formula: int, term: Term, grid: PlotGrid, level: float, effect: str
) -> list[Panel]:
    """One for each output of the formula, and each level of the term's `by`."""
    basis: Basis = posterior.bases[formula]
    found: list[Panel] = []
    for output, coefficients in posterior.outputs_of(formula).items():
        predictor = coefficients.predictor(basis, term.name)
        for group, rows in grid.rows.items():
            name = term.name if group is None else f"{term.name}[{group}]"
            title = name if len(posterior.labels) == 1 else (output, name)
            found.append(functools.partial(_contours, predictor, rows, grid, level, title, effect))
    return found


def _contours(
    predictor: Predictor,
    rows: Floats,
    grid: PlotGrid,
    level: float,
    title: Any,
    effect: str,
    axis: Any,
) -> None:
    """Filled contours of the mean, red above zero, dotted where the interval holds zero."""
    x, y = grid.points
    table = tables.table(predictor.at(rows).summarise(level))
    mean, lower, upper = (
        table[column].to_numpy().reshape(len(x), len(y)).T for column in ("mean", "lower", "upper")
    )
    margin = np.maximum(lower, -upper)  # how far the interval is from zero
    # Corners far from any row are uncertain and wild, so they do not set the scale.
    known = np.abs(mean[margin > 0] if (margin > 0).any() else mean)
    reach = known.max() or 1.0
    filled = axis.contourf(
        x, y, mean, _levels(reach), cmap="RdBu_r", extend="both", vmin=-reach, vmax=reach
    )
    if margin.min() < 0:
        dots = axis.contourf(x, y, margin, [margin.min(), 0], colors="none", hatches=["..."])
        dots.set(edgecolor="0.6", linewidth=0)
    axis.figure.colorbar(filled, ax=axis, label=effect)
    x_label, y_label = map(plots.plain, grid.labels)
    axis.set(title=textwrap.fill(plots.plain(title), _TITLE_WIDTH), xlabel=x_label, ylabel=y_label)
    if x.dtype.kind == "M":
        plots.date_ticks(axis)


def _levels(reach: float) -> Floats:
    """Round values, even about zero."""
    from matplotlib.ticker import MaxNLocator

    return np.asarray(MaxNLocator(_CONTOURS, symmetric=True).tick_values(-reach, reach))
