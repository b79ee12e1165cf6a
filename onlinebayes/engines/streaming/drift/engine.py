"""The engine of a count model with `drift()` terms."""

import functools
from typing import NoReturn, cast

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.parts import places_of
from onlinebayes.design.priors import Law
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.design.times import as_dates
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.dead_levels import LIVE_HALF_LIVES
from onlinebayes.engines.streaming.drift import dead_levels, new_slopes, running, stream
from onlinebayes.engines.streaming.drift.checks import check_stream
from onlinebayes.engines.streaming.drift.fit import DriftFit
from onlinebayes.engines.streaming.drift.groups import FilteredGroup
from onlinebayes.engines.streaming.drift.series_laws import SeriesLaws, series_laws
from onlinebayes.engines.streaming.drift.series_sample import series_part
from onlinebayes.engines.streaming.drift.stream import DriftStream
from onlinebayes.engines.streaming.drift.sweep import LEVELS, TIME
from onlinebayes.engines.streaming.drift.widths import Widths, skewed_rows, widths
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.engines.streaming.engine import RowCalls, StreamingEngine
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.refitting import Rows
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.jit import bound
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.assessment.working import WorkingFit
from onlinebayes.posterior.counts import Counts
from onlinebayes.posterior.drifting import DriftCoefficients, Drifting, DriftPredictor
from onlinebayes.posterior.gaussian import Gaussian, overflowed
from onlinebayes.posterior.levels import members
from onlinebayes.posterior.normal import GaussianCoefficients, GaussianPredictor
from onlinebayes.posterior.panels import Paths
from onlinebayes.posterior.predictor import Predictor


class DriftEngine(StreamingEngine):
    """Its state is a `DriftStream`."""

    def __init__(self, recipe: Recipe, spec: Spec) -> None:
        super().__init__(recipe, spec)
        self.remembers = LIVE_HALF_LIVES * (spec.half_life or 0.0)

    def merger(self) -> NoReturn:
        raise OptionError(
            "drift() follows the rows in order, so it cannot be fitted in parts. Update one model "
            "with each part in turn, or use time= and half_life= instead."
        )

    def history(self, in_order: bool) -> History:
        state = self.require_rows()
        latest = np.concatenate([state.past.rows, state.buffer.held])
        return History(
            self.n_rows,
            latest,
            replay=self.replay,
            working_fit=self.approximation().working_fit,
        )

    def drifting(self) -> Drifting:
        found = self.approximation()
        return found.basis, cast(DriftCoefficients, found.coefficients())

    def _check_state(self, state: DriftStream, encoder: Encoder) -> None:
        check_stream(state, encoder, self.spec.family)

    def _after(self, state: DriftStream | None, rows: Floats) -> DriftStream:
        return stream.absorb(self.spec, state, rows)

    def has_let_rows_go(self, before: DriftStream | None) -> bool:
        return before is None or self.state.past is not before.past

    def live_levels(self, state: DriftStream) -> dict[int, Bools]:
        return dead_levels.live_levels(self.spec, state)

    def renumbered(self, state: DriftStream, renumbering: Renumbering) -> DriftStream:
        past = dead_levels.renumbered(self.spec, state.past, renumbering)
        return state.after_past(self.spec, past, renumbering.rows(state.buffer.held)[0])

    def with_more_slopes(self, state: DriftStream) -> DriftStream | None:
        past = new_slopes.with_more_slopes(self.spec, state.past)
        held = state.buffer.widened(self.encoder.width).held
        return None if past is None else state.after_past(self.spec, past, held)

    def _fitted(self, state: DriftStream) -> tuple[Layout, Floats]:
        return state.layout, state.buffer.rows[:0]

    def every_row(self) -> Floats | None:
        return None if self.state.past.layout.n_seen else self.state.buffer.held

    def without(self, state: DriftStream, rows: Floats) -> DriftStream:
        return state.without(self.spec, rows)

    def without_frozen_values(self, slot: int) -> DriftStream:
        return self.state.without_frozen_values(self.spec, slot)

    def _bind(self, state: DriftStream, row: Floats) -> RowCalls:
        learn, arguments = state.for_lone_rows(self.spec).learning(self.spec)
        shared = state.arguments(self.spec)
        steady = state.arguments(self.spec, reverting=False)
        record = state.buffer.progress.record
        return RowCalls(
            bound(learn, *arguments, row),
            bound(running.forecast_row, *shared, record, row),
            bound(running.forecast_row, *steady, record, row),
        )

    def _predictor(self, state: DriftStream) -> Predictor:
        if overflowed(state.dense):
            return self._converged_predictor()
        gaussian = Gaussian(state.dense, np.empty((1, 0, state.layout.size + 1)))
        return DriftPredictor(GaussianPredictor(state.layout, gaussian), state.drifts(self.spec))

    def _response(self, state: DriftStream) -> Counts:
        return Counts(state.estimate.hyper.dispersion, state.buffer.progress.top)

    def _converge(self, state: DriftStream) -> Approximation:
        return DriftApproximation(self.spec, state)


class DriftApproximation(Approximation):
    """`present` is the past with every later row live, and `fit` is its converged fit."""

    def __init__(self, spec: Spec, state: DriftStream) -> None:
        self.present, self.fit = past, fit = state.view(spec)
        super().__init__(fit.solver, fit.solution, fit.converged, past.top, widens=True)
        converged = DriftStream.after(spec, state.past, state.buffer.held, past, fit)
        self._drifts = converged.drifts(spec)

    def coefficients(self) -> DriftCoefficients:
        return DriftCoefficients(self._gaussian(), self._drifts._replace(levels=self._mixed.levels))

    def priors(self) -> dict[str, Law | str]:
        scales = self.fit.scales
        names = [each.name for each in scales.drifts]
        return super().priors() | dict(zip(names, scales.laws, strict=True))

    def working_fit(self, output: int = 0) -> WorkingFit:
        fit = self.fit
        parameters = fit.estimate.groups
        filtered = {}
        for group, term in zip(self.basis.formula.groups, fit.groups.terms, strict=False):
            effects = term.posterior(parameters, fit.levels, fit.solution.posterior.dense)
            filtered[group.name] = self._standardised(term.prior, parameters[term.span], effects)
        return super().working_fit()._replace(filtered=filtered)

    def paths(self) -> dict[str, Paths]:
        """For each term and group, the live rows' times and the level just after each of them."""
        spec = self.solver.spec
        estimate = self.fit.estimate
        window = self.present.window(spec, len(self.present.rows))
        window = window.under(self.fit.groups, estimate.groups)
        at = estimate.logs, estimate.mean, estimate.coefficients
        levels = window.filter(self.fit.table, *at, paths=True).found[LEVELS:]
        times = window.given[TIME]
        clock = spec.encoder.extras.get("time")
        if clock and spec.encoder.holds[clock.variable.columns[0]] == "dates":
            times = as_dates(times)
        found: dict[str, Paths] = {}
        for term in self.basis.formula.drifts:
            parts = places_of(self.basis.formula, term.name)
            slot = window.levels.slots[parts[0]]
            path = levels[parts].sum(axis=0)
            codes = window.rows[:, slot] if term.by else np.zeros(len(path))
            found[term.name] = {
                self.basis.label(slot, int(codes[own[0]])) if term.by else None: (
                    times[own],
                    path[own],
                )
                for own in members(codes)
            }
        return found

    def _skewed_rows(self) -> Rows | None:
        return skewed_rows(self.fit)

    def _kappa(self) -> Grid:
        if self._series_laws and 0 in self._series_laws.scales:
            return Grid.of_draws(-2 * self._series_laws.scales[0])
        return (self._sample_fit or self.fit).estimate.hyper.dispersion

    def _other_sds(self) -> list[GroupSds]:
        weights = self._mixed.weights
        found = [each._replace(weights=weights.get(j)) for j, each in enumerate(self._filtered_sds)]
        if sample := self._sample_fit:
            for j, term in enumerate(sample.groups.terms):
                if self._is_sampled(term.parts[0]):
                    found[j] = _group_sds(sample, term)
        if (laws := self._series_laws) and laws.term is not None:
            found[laws.term] = laws.with_intercepts(found[laws.term])
        return found

    def _sds(self) -> dict[str, Grid]:
        lone = {each.prior.names[0]: each.law for each in self._other_sds() if each.law}
        found = super()._sds() | lone | self._scale_laws
        logs = self._series_laws.scales if self._series_laws else {}
        for place, each in enumerate(self.fit.scales.drifts, 1):
            if place in logs:
                found[each.name] = Grid.of_draws(each.power * logs[place])
        return found

    def _is_sampled(self, part: int) -> bool:
        sample = self.present.sample
        return sample is not None and self.fit.levels.slots[part] == sample.slot

    @property
    def _sample_fit(self) -> DriftFit | None:
        return self._sample and self._sample[1]

    @functools.cached_property
    def _sample(self) -> tuple[Window, DriftFit] | None:
        with one_blas_thread():
            return self.present.sample_fit(self.solver.spec, self.fit)

    @functools.cached_property
    def _series_laws(self) -> SeriesLaws | None:
        """Of a panel's series, if their whole history is at hand, or a sample of it."""
        spec, past = self.solver.spec, self.present
        part = series_part(spec, self.fit.levels)
        if part is None or (past.n_frozen and not (self._is_sampled(part) and self._sample)):
            return None
        window, fit = self._sample or (past.window(spec, len(past.rows)), self.fit)
        with one_blas_thread():
            return series_laws(window, fit, part)

    @functools.cached_property
    def _filtered_sds(self) -> list[GroupSds]:
        return [_group_sds(self.fit, term) for term in self.fit.groups.terms]

    @functools.cached_property
    def _scale_laws(self) -> dict[str, Grid]:
        return self.fit.scales.grids(self.fit.evidence)

    @functools.cached_property
    def _mixed(self) -> Widths:
        return widths(self.fit, self.widths.coefficients, self._filtered_sds, self._scale_laws)

    @functools.cached_property
    def _widened(self) -> GaussianCoefficients:
        return self._mixed.static


def _group_sds(fit: DriftFit, term: FilteredGroup) -> GroupSds:
    parameters = fit.estimate.groups[term.span]
    law = None
    if len(term.parts) == 1:
        effects = term.posterior(fit.estimate.groups, fit.levels, fit.solution.posterior.dense)
        law = term.prior.lone_law(parameters, effects, False)
    return GroupSds(term.prior, parameters, fit.group_information[term.span, term.span], law)
