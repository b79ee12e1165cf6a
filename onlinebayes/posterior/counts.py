"""Forecasts of counts, from any law of the log mean."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.design.coded_columns import CodedColumns
from onlinebayes.families.counts.law import CountLaw, NegativeBinomialLaw
from onlinebayes.families.family import LARGEST_ETA
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.numerics.grids import ATOMS, Grid
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.posterior import panels
from onlinebayes.posterior.forecaster import Forecaster, Panel
from onlinebayes.posterior.long_batches import suits_runs, take_in_runs
from onlinebayes.posterior.predictor import AtRows, Moments, Predictor
from onlinebayes.records import saved

if TYPE_CHECKING:
    import pandas as pd

    from onlinebayes.posterior.posterior import Posterior

# Under a lognormal's long tail a doubtful forecast would be absurd, so it is tempered.
WIDEST_LAW = 6.25
"""A predictive law takes no more variance than this, the prior's own, from the log mean."""

_SHARED_LIFT = 1.0  # the most variance from the coefficients that raises a point forecast
_OWN_LIFT = 4.0  # and from the row's own group or drifts, which is real spread and not doubt
_SURE = 0.1  # a forecast with less variance than this may lie well above any count seen
_LAW_REACH = math.log(10)  # a doubtful law's centre stays within ten times the largest count
_POINT_REACH = math.log(2)  # and a doubtful point forecast within twice
_LEAST_RAISED = 3.0  # a law that drops variance is raised to this far below the largest log count
_PLAIN_AXIS = math.log(20)  # over a wider range of kappa, its small atoms would pile up
_LEAST_LISTED = 1e-9  # an atom of kappa with less probability is left out of its table


@inline
def temper(m: float, v: float, own: float, top: float) -> tuple[float, float]:
    """The log mean to use for a forecast's law, and the point forecast.

    Eta has mean `m` and variance `v + own`, and `top` is the largest log count seen. A law that
    must drop some variance keeps its upper end, so that doubt is not read as a zero.
    """
    centre, log_point = _temper_logs(m, v, own, top)
    return centre, math.exp(log_point)


@inline
def largest_point(variance: float, top: float) -> float:
    """The most that a point forecast may be, where eta has this variance."""
    return math.exp(_ceiling(variance, top) + _POINT_REACH)


@inline
def _ceiling(variance: float, top: float) -> float:
    return min(top + _SURE / (variance + 1e-9), LARGEST_ETA)


@inline
def _temper_logs(m: float, v: float, own: float, top: float) -> tuple[float, float]:
    ceiling = _ceiling(v + own, top)
    lifted = m + (min(v, _SHARED_LIFT) + min(own, _OWN_LIFT)) / 2
    same_upper_end = m + 2 * (math.sqrt(v + own) - math.sqrt(WIDEST_LAW))
    centre = max(m, min(same_upper_end, top - _LEAST_RAISED))
    return min(centre, ceiling + _LAW_REACH), min(lifted, ceiling + _POINT_REACH)


@kernel
def _temper_rows(
    m: Floats, v: Floats, own: Floats, top: Floats, centres: Floats, log_points: Floats
) -> None:
    for i in range(len(m)):
        centres[i], log_points[i] = _temper_logs(m[i], max(v[i] - own[i], 0.0), own[i], top[i])


class Tempered(NamedTuple):
    """The law of eta and its variance; the log mean of the count's law; and the point forecast."""

    at_rows: AtRows
    variance: Floats
    centre: Floats
    point: Floats


@saved("count_response")
@dataclass(frozen=True, eq=False)
class Counts:
    """`top` is the largest log(y + 1) seen, less its offset.

    A sampled posterior also has the `log_kappas` that go with its draws of the coefficients.
    """

    kappa: Grid
    top: float
    log_kappas: Floats | None = None

    @staticmethod
    def sampled(log_kappas: Floats, top: float) -> "Counts":
        """The draws become atoms, which are the means of even bins."""
        edges = np.linspace(log_kappas.min(), log_kappas.max(), ATOMS)[1:]
        bins = np.digitize(log_kappas, edges)
        sizes = np.bincount(bins)
        logs = np.bincount(bins, log_kappas)[sizes > 0] / sizes[sizes > 0]
        return Counts(Grid(logs, sizes[sizes > 0] / len(bins), discrete=True), top, log_kappas)

    def predict(self, forecaster: Forecaster, batch: Any) -> Floats:
        return self.points(forecaster.predictors[0], forecaster.encoder.read_long_features(batch))

    def points(self, predictor: Predictor, rows: Floats | CodedColumns) -> Floats:
        if not isinstance(rows, CodedColumns):
            return self.tempered(predictor, rows).point
        if not suits_runs(predictor, rows):
            return self.points(predictor, rows.rows())
        found = np.empty(rows.length)

        def take(run: slice, coded: Floats, moments: Moments) -> None:
            self._temper(moments, predictor.layout.offset(coded), np.empty(len(coded)), found[run])

        take_in_runs(predictor, rows, take)
        return found

    def predictive(self, forecaster: Forecaster, batch: Any, reverting: bool = True) -> CountLaw:
        predictor = forecaster.predictors[0]
        rows = forecaster.encoder.read_features(batch)
        return self.law(predictor if reverting else predictor.steady(), rows, forecaster.stream)

    def law(self, predictor: Predictor, rows: Floats, stream: DrawStream) -> CountLaw:
        found = self.tempered(predictor, rows)
        return self._law(found.centre, found.variance, found.at_rows, stream)

    def shared_law(self, centre: float, variance: float, n: int, stream: DrawStream) -> CountLaw:
        """Of n rows that have one and the same log mean, already tempered."""
        return self._law(np.full(n, centre), np.full(n, variance), None, stream)

    def kappas(self, rng: np.random.Generator, picks: Floats) -> Floats:
        """One for each draw of the log mean; see `AtRows.deviations`."""
        if self.log_kappas is not None:
            return np.exp(self.log_kappas[(picks * len(self.log_kappas)).astype(np.intp)])
        return np.exp(rng.choice(self.kappa.logs, len(picks), p=self.kappa.probabilities))

    def panels(self, posterior: "Posterior", summary: Any, level: float) -> list[Panel]:
        dispersions = [each for each in posterior.parameters if each.kind == "dispersion"]
        return [
            *panels.drifts(posterior),
            *panels.smooths(posterior, level, "effect on the log mean"),
            *panels.forest(posterior, summary),
            *(functools.partial(_kappa_panel, self.kappa) for _ in dispersions),
        ]

    def atoms(self, given: Floats | None) -> "pd.Series":
        """Of kappa, with their probabilities. Atoms that were `given` keep their exact values."""
        import pandas as pd

        atoms = np.exp(self.kappa.logs) if given is None else given
        felt = self.kappa.probabilities > _LEAST_LISTED
        shares = self.kappa.probabilities[felt] / self.kappa.probabilities[felt].sum()
        return pd.Series(shares, pd.Index(atoms[felt], name="kappa"), name="probability")

    def tempered(self, predictor: Predictor, rows: Floats) -> Tempered:
        at_rows = predictor.at(rows)
        moments = at_rows.moments()
        centre, point = np.empty((2, len(rows)))
        self._temper(moments, predictor.layout.offset(rows), centre, point)
        return Tempered(at_rows, moments.variance, centre, point)

    def _temper(self, moments: Moments, offsets: Floats, centres: Floats, points: Floats) -> None:
        _temper_rows(*moments, self.top + offsets, centres, points)
        np.exp(points, out=points)

    def _law(
        self, centre: Floats, variance: Floats, at_rows: AtRows | None, stream: DrawStream
    ) -> CountLaw:
        simulate = _Simulation(self, centre, variance, at_rows)
        atoms = np.exp(self.kappa.logs), self.kappa.probabilities
        return NegativeBinomialLaw(
            centre, np.minimum(variance, WIDEST_LAW), *atoms, simulate, stream=stream
        )


BEFORE_ANY_ROW = Counts(Grid(np.zeros(1), np.ones(1), discrete=True), 0.0)
"""With a wide log mean about zero, it gives the law of a model that has no rows."""


@dataclass(frozen=True, eq=False)
class _Simulation:
    """Joint draws of the tempered log means, and of kappa. With no `at_rows`, rows move as one."""

    counts: Counts
    centre: Floats
    variance: Floats
    at_rows: AtRows | None

    def __call__(self, rng: np.random.Generator, size: int) -> tuple[Floats, Floats]:
        picks = rng.random(size)
        deviations: Floats
        if self.at_rows is None:
            deviations = np.sqrt(self.variance) * rng.standard_normal((size, 1))
        else:
            deviations = self.at_rows.deviations(rng, picks)
        deviations *= np.sqrt(WIDEST_LAW / np.maximum(self.variance, WIDEST_LAW))
        deviations += self.centre
        return deviations, self.counts.kappas(rng, picks)


def _kappa_panel(kappa: Grid, axis: Any) -> None:
    axis.vlines(np.exp(kappa.logs), 0, kappa.probabilities)
    axis.set(title="Posterior of kappa", xlabel="kappa", ylabel="probability", ylim=(0, None))
    if np.ptp(kappa.logs) > _PLAIN_AXIS:
        axis.set_xscale("log")
