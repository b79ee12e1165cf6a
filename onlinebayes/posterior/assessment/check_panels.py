"""The panels of `plot_check()`."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.times import as_dates
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import plots
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.forecaster import Panel

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

_MOST_BARS = 30  # of a rootogram: past it, a bar has several counts
_SHOWN_SHARE = 0.99  # of the rows lie under its bars
_BINS = 10  # of the PIT, and of the residuals' means along a covariate
_MOST_NAMED_LEVELS = 12  # more names would overlap on an axis
_MOST_DOTS = 2000  # more would hide each other


def rootogram(law: Any, seen: Observations, axis: Any) -> None:
    """Tukey's: the observed bars hang from the expected curve, and should end at zero."""
    top = np.quantile(seen.y, _SHOWN_SHARE, method="inverted_cdf", weights=seen.weights)
    width = int(top // _MOST_BARS) + 1
    ends = np.arange(-1, top + width, width)
    below = np.array([law.cdf(end) for end in ends])
    expected = np.sqrt(np.diff(below @ seen.weights).clip(0))
    reached = (seen.y <= ends[:, None]).astype(float)
    if seen.censored.any():  # such a count is spread over the values that it may have had
        least = law.cdf(seen.y - 1)
        spread = (below - least) / (1 - least).clip(1e-300)
        reached = np.where(seen.censored, spread.clip(0, 1), reached)
    observed = np.sqrt(np.diff(reached @ seen.weights).clip(0))
    centres = ends[1:] - (width - 1) / 2
    axis.bar(centres, observed, 0.9 * width, expected - observed, color="0.8", label="observed")
    axis.plot(centres, expected, "o-", markersize=3, color="C3", label="expected")
    axis.axhline(0, color="0.3", linewidth=0.8)
    axis.set(title="Rootogram", xlabel="count", ylabel="square root of rows")
    axis.legend(frameon=False, fontsize="small")


def of_residuals(posterior: "Posterior", seen: Observations, residuals: Floats) -> list[Panel]:
    """For each formula: the PIT, and the residuals against order and against each variable."""
    encoder = posterior.encoder
    found: list[Panel] = []
    for formula, basis in enumerate(posterior.bases):
        own = residuals.reshape(seen.size, -1)[:, formula]
        prefix = f"{posterior.labels[formula]}: " * (len(posterior.bases) > 1)
        found.append(functools.partial(_pit, prefix, own, seen))
        order = np.cumsum(seen.weights / seen.frequencies.clip(1e-300))
        found.append(functools.partial(_against, prefix, "order", order, None, own, seen))
        bases = [basis, *(part.basis for part in posterior.other_parts.values())]
        variables = {encoder.slot(v): v for each in bases for v in each.formula.features}
        for slot, variable in variables.items():
            x: np.ndarray = seen.rows[:, slot]
            names = None
            if slot in encoder.levels:
                codes, x = np.unique(x.astype(np.intp), return_inverse=True)
                labels = encoder.levels[slot].labels
                names = [labels[code] if code < len(labels) else "new" for code in codes]
            elif not variable.arithmetic and encoder.holds[variable.columns[0]] == "dates":
                x = as_dates(x)
            found.append(functools.partial(_against, prefix, variable.name, x, names, own, seen))
    return found


def _pit(prefix: str, residuals: Floats, seen: Observations, axis: Any) -> None:
    from scipy.special import ndtr

    size = seen.weights.sum() ** 2 / (seen.weights**2 / seen.frequencies.clip(1e-300)).sum()
    reach = 2 * np.sqrt((_BINS - 1) / size)
    axis.hist(
        ndtr(residuals),
        _BINS,
        range=(0, 1),
        density=True,
        weights=seen.weights,
        color="0.8",
        edgecolor="white",
    )
    axis.axhspan(max(1 - reach, 0), 1 + reach, color="C3", alpha=0.15, linewidth=0)
    axis.axhline(1, color="C3", linewidth=1)
    axis.set(title=plots.plain(f"{prefix}PIT"), xlabel="probability below the response")


def _against(
    prefix: str,
    name: str,
    x: np.ndarray,
    levels: list[Any] | None,
    residuals: Floats,
    seen: Observations,
    axis: Any,
) -> None:
    """The rows as dots, and their means in bins with two standard errors."""
    rng = np.random.default_rng(0)
    weights = seen.weights
    numbers = x.astype(float)
    shown = rng.random(len(x)) < _MOST_DOTS * weights / weights.sum()
    dots = x[shown] if levels is None else x[shown] + rng.uniform(-0.25, 0.25, shown.sum())
    axis.plot(dots, residuals[shown], ".", markersize=2.5, color="0.65")
    edges = np.unique(numbers)
    if levels is None and len(edges) > _BINS:
        edges = np.unique(np.quantile(numbers, np.arange(_BINS) / _BINS, method="lower"))
    bins = np.searchsorted(edges, numbers, "right") - 1
    sizes = np.bincount(bins, weights).clip(1e-300)
    centres = np.bincount(bins, weights * np.nan_to_num(numbers, neginf=np.nan)) / sizes
    means = np.bincount(bins, weights * residuals) / sizes
    errors = np.sqrt(np.bincount(bins, weights**2 / seen.frequencies.clip(1e-300))) / sizes
    if x.dtype.kind == "M":
        centres = centres.astype(x.dtype)
        plots.date_ticks(axis)
    axis.errorbar(centres, means, 2 * errors, fmt="o", markersize=3, color="C3", linewidth=1)
    axis.axhline(0, color="0.3", linewidth=0.8)
    if levels is not None and len(levels) <= _MOST_NAMED_LEVELS:
        axis.set_xticks(range(len(levels)), map(plots.plain, levels), rotation=30, ha="right")
    elif levels is not None:
        axis.set_xticks([])
    axis.set(title=plots.plain(f"{prefix}by {name}"), xlabel=plots.plain(name), ylabel="residual")
