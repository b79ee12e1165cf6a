"""Forecasts of quantiles."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.posterior import panels, plots
from onlinebayes.posterior.forecaster import Forecaster, Panel
from onlinebayes.posterior.new_groups import NewGroups, add_shifts
from onlinebayes.posterior.quantile_drift import QuantileDrift
from onlinebayes.records import saved

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

NO_LAW = (
    "A quantile model has no predictive law, since its likelihood is only a working one. "
    "For a 90% interval, fit quantiles=[0.05, 0.95] and call predict()."
)


@saved("quantile_response")
@dataclass(frozen=True, eq=False)
class Quantiles:
    """The `taus` are in the order of the forecasts' columns. A single one may come with no list.

    `scales` are the posterior means of the working likelihood's scale. `new_groups` has an entry
    for each quantile, if the formula has groups.
    """

    taus: list[float]
    listed: bool
    scales: Floats
    new_groups: list[NewGroups]
    drift: QuantileDrift | None

    @functools.cached_property
    def _amend(self) -> Callable[[Floats, Floats], None] | None:
        return self._add_rest if self.new_groups or self.drift is not None else None

    def _add_rest(self, rows: Floats, means: Floats) -> None:
        """What a forecast has beyond the linear predictor."""
        if self.new_groups:
            add_shifts(self.new_groups, rows, means)
        if self.drift is not None:
            self.drift.apply(rows, means)

    @functools.cached_property
    def _ranks(self) -> Ints | None:
        return None if self.taus == sorted(self.taus) else np.argsort(np.argsort(self.taus))

    def predict(self, forecaster: Forecaster, batch: Any) -> Floats:
        """Sorted across the quantiles, so that they never cross."""
        means = forecaster.means.at(batch, self._amend)
        if not self.listed:
            return means[:, 0]
        means.sort()
        return means if self._ranks is None else means[:, self._ranks]

    def uncrossed(self, forecasts: list[float]) -> list[float]:
        """The same sorting, for one row's plain floats."""
        forecasts.sort()
        return forecasts if self._ranks is None else [forecasts[rank] for rank in self._ranks]

    def predictive(self, forecaster: Forecaster, batch: Any) -> NoReturn:
        raise OptionError(NO_LAW)

    def panels(self, posterior: "Posterior", summary: Any, level: float) -> list[Panel]:
        """The curves; and each other parameter against the quantile, or else the slopes."""
        curves = panels.smooths(posterior, level)
        is_alone = len(posterior.labels) == 1
        if is_alone and (slopes := panels.forest(posterior, summary.droplevel(0))):
            return curves + slopes
        smooth_sds = {block.name for block in posterior.bases[0].blocks if block.kind == "smooth"}
        names = [name for name in summary.index.unique(1) if name not in smooth_sds]
        against_quantile = [functools.partial(_process, summary, name) for name in names]
        return curves + against_quantile


def _process(summary: Any, name: str, axis: Any) -> None:
    table = summary.xs(name, level=1).sort_index()
    plots.band(axis, table.index, table, marker="o", markersize=3)
    if len(table) == 1:
        axis.vlines(table.index, table["lower"], table["upper"])
    if table["lower"].min() < 0 < table["upper"].max():
        axis.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    axis.set(title=plots.plain(name), xlabel="quantile", xlim=(0, 1))
