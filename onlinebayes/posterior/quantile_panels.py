"""A smooth's quantile curves, drawn at their own heights over the rows."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.terms import Term
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import plots, tables
from onlinebayes.posterior.forecaster import Panel

if TYPE_CHECKING:
    from onlinebayes.posterior.panels import Axis
    from onlinebayes.posterior.posterior import Posterior


def curves(
    posterior: "Posterior", smooth: Term, along: "Axis", title: str, rows: Floats, level: float
) -> Panel:
    """`rows` are the grid of one level. Every other term is held at its mean over the data."""
    return functools.partial(_draw, posterior, smooth, along, title, rows, level)


def _draw(
    posterior: "Posterior",
    smooth: Term,
    along: "Axis",
    title: str,
    grid: Floats,
    level: float,
    axis: Any,
) -> None:
    basis = posterior.bases[0]
    own = basis.term_transform(smooth.name)
    others = basis.gram[0] / basis.gram[0, 0] @ (basis.transform - own)
    design = basis.layout.multiply(grid, own) + others
    gammas = [each.draws[:, : basis.size] for each in posterior.coefficients]  # type: ignore[attr-defined]
    bands = {
        label: tables.table(tables.draw_rows(design @ gamma.T, level))
        for label, gamma in zip(posterior.labels, gammas, strict=True)
    }
    if len(rows := along.rows_like(grid)):
        # The responses lose what the other terms add at the most central quantile.
        central = int(np.abs(np.array(posterior.labels) - 0.5).argmin())
        gamma = gammas[central].mean(axis=0)
        fitted = posterior.forecaster.predictors[central].at(rows).moments().mean
        residuals = rows[:, posterior.encoder.response_slot()] - fitted
        heights = residuals + (basis.layout.multiply(rows, own) + others) @ gamma
        axis.scatter(along.shown_at(rows), heights, s=5, color="0.45", linewidths=0, zorder=0)
    plots.curve(axis, along.points, bands, title, along.label)
    axis.set_ylabel(plots.plain(posterior.encoder.responses[0].name))
