"""The half of a chain engine that answers: from the chains' draws to a posterior and forecasts."""

import functools
import math
import signal
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinebayes.checkpoint import atomic
from onlinebayes.design.basis import Basis
from onlinebayes.design.cautions import not_identified
from onlinebayes.design.contrasts import spell
from onlinebayes.design.sampled_names import curve_centres, unidentified
from onlinebayes.engines.chains import ensemble as ensembles
from onlinebayes.engines.chains.digest import Digest, Moments, Reader, WholeRun
from onlinebayes.engines.chains.driver import TARGET_ESS, TARGET_R_HAT, Request, has_converged
from onlinebayes.engines.chains.ensemble import Ensemble
from onlinebayes.engines.chains.run import Run
from onlinebayes.engines.chains.runner import ChainRunner
from onlinebayes.engines.chains.sample import Sample
from onlinebayes.engines.chains.signals import held_signals
from onlinebayes.errors import warn
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.diagnostics import Diagnostics
from onlinebayes.posterior.forecaster import Forecaster, Response
from onlinebayes.posterior.parameters import SampledParameters
from onlinebayes.posterior.posterior import Posterior
from onlinebayes.posterior.predictor import Part
from onlinebayes.posterior.sampled import SampledCoefficients

_FEWEST_ROWS_FOR_A_RUN = 10  # a first forecast from fewer rows is not worth running to convergence
_LEAST_GROWTH, _MARGIN = 1.3, 1.1  # in draws, as an ess is noisy and each check costs time


@dataclass
class _Drawn:
    """The draws on every row, and what is worked out from them once."""

    sampler: Any
    sweeps: int
    thin: int
    sample: Sample
    raw: SampledParameters
    whole: WholeRun | None
    posterior: Posterior | None = None


class ChainEngine(ChainRunner):
    """A subclass gives `_sampler`, and says what the entries of that sampler's draws are."""

    _drawn: _Drawn | None = None
    _forecaster: Forecaster

    @abstractmethod
    def _parameters(self, sample: Sample, sampler: Any) -> SampledParameters:
        """The rows of `summary()`."""

    @abstractmethod
    def _coefficients(self, sample: Sample) -> Sequence[SampledCoefficients]:
        """Of each output. Forecasts may lag, or follow a load, so no sampler is at hand."""

    @abstractmethod
    def _response(self, sample: Sample) -> Response:
        """Likewise."""

    def _coefficient_entries(self, state: Any) -> Sequence[slice | Ints]:
        """Of a draw, for each output. An engine whose draws are never very wide need not say."""
        return ()

    def _law_entries(self, state: Any) -> slice:
        """Those of a draw that say what law its errors have, if that has a summary of its own."""
        return slice(0)

    def _other_parts(self, sample: Sample) -> dict[str, Part]:
        """Of a law with several linear predictors, whose formulas come last."""
        return {}

    def _judged(self, sample: Sample, sampler: Any) -> SampledParameters:
        """The draws by which convergence is judged. `_adjusted` must replace any that differ."""
        return self._parameters(sample, sampler)

    def _adjusted(self, sample: Sample, sampler: Any) -> Sample:
        """As outputs should use it. Convergence is judged before, and the mean stays."""
        return sample

    def _cautions(self, sample: Sample, sampler: Any) -> Iterable[str]:
        """Whatever else `summary` should say."""
        return ()

    def _notes(self, sampler: Any) -> dict[str, Any]:
        """The posterior's `heading` and `attrs`, if it has any."""
        return {}

    # Sampling

    def sample(self, request: Request, checkpoint: atomic.PathLike | None = None) -> None:
        with self.lock:
            self.require_rows()
            if checkpoint is None:
                self._run(request)
            elif not self._run_with_file(request, checkpoint):
                return
            if self.has_draws():
                self._warn_unless_converged(self.drawn().raw)
            else:
                warn("The chains paused before their first draw. Call sample() again to go on.")

    def sample_on(self, judge: Callable[[], Diagnostics], ess: float, most: int) -> None:
        """Until `judge` finds so many effective draws, or each chain has made `most`.

        It stops early once draws are being thinned with no digest, as more would not be kept.
        """
        while (drawn := self.drawn()).sweeps < most and (drawn.thin == 1 or drawn.whole):
            found = judge()
            if found.ess.min() >= ess and found.r_hat.max() <= TARGET_R_HAT:
                return
            growth = max(_MARGIN * ess / max(found.ess.min(), 1), _LEAST_GROWTH)
            self._run(Request(min(math.ceil(growth * drawn.sweeps), most)))

    def converged(self) -> bool:
        with self.lock:
            self._make_up_skipped()
            return self.has_draws() and has_converged(self.diagnostics())

    def diagnostics(self) -> Diagnostics:
        return self.drawn().raw.diagnostics

    def drawn(self) -> _Drawn:
        """Where `has_draws`."""
        data, sampler = self.present()
        if (drawn := self._current_draws()) is None:
            self._drawn = None  # so that its memory is free for the next
            run = self.state.ensemble.run
            sample = Sample.of(data.bases, run.state, run.draws.first(run.shown))
            whole = None
            with one_blas_thread():
                if run.digest is None:
                    raw = self._judged(sample, sampler)
                else:
                    sample = self._digested(sample, run.digest)
                    raw = self._parameters(sample, sampler)
                    whole = WholeRun(run.digest.up_to_date(self._reader(run)), raw)
                    raw = whole.law_of(raw)
            drawn = self._drawn = _Drawn(sampler, run.shown, run.draws.thin, sample, raw, whole)
        return drawn

    def _current_draws(self) -> _Drawn | None:
        drawn, ensemble = self._drawn, self.state.current
        if not (drawn and ensemble and self._built and drawn.sampler is self._built[1]):
            return None
        run = ensemble.run
        return drawn if (drawn.sweeps, drawn.thin) == (run.shown, run.draws.thin) else None

    def _reader(self, run: Run) -> Reader:
        data, sampler = self.present()

        def named(draws: Floats) -> SampledParameters:
            return self._parameters(Sample(data.bases, run.state, draws, None), sampler)

        return Reader(named, self._law_entries(run.state))

    def _digested(self, sample: Sample, digest: Digest) -> Sample:
        """Its coefficients are moved, in place, to the whole run's mean."""
        shifts, stretches = digest.drawn.over(Moments.of(sample.draws))
        own = np.zeros(len(shifts))
        for entries in self._coefficient_entries(sample.state):
            own[entries] = shifts[entries]
        sample.draws[:] += own
        law = digest.law.first(digest.law.sweeps).values if digest.law.blocks else None
        return sample._replace(stretches=stretches, law=law)

    def _warn_unless_converged(self, law: SampledParameters) -> None:
        if has_converged(law.diagnostics):
            return
        ess, r_hat = law.diagnostics
        slowest = spell(law.parameters[ess.argmin()].key)
        widest = spell(law.parameters[r_hat.argmax()].key)
        warn(
            f"The chains have not converged after {self.drawn().sweeps:,} draws each: the least "
            f"ess is {ess.min():,.0f}, for {slowest} ({TARGET_ESS:,} is needed), and the greatest "
            f"r_hat {r_hat.max():.3f}, for {widest} ({TARGET_R_HAT} at most). Call sample(), or "
            "sample(total_draws=...) with more draws. If that does not help, look at the traces, "
            "and simplify the model or add a prior=."
        )

    # The posterior

    def posterior(self) -> Posterior:
        """Draws are made now if there are none."""
        self._make_up_skipped()
        if self.has_draws():
            self._warn_unless_converged(self.drawn().raw)
        else:
            self.sample(Request())
        return self.posterior_as_drawn()

    def posterior_as_drawn(self) -> Posterior:
        """Where `has_draws`."""
        drawn = self.drawn()
        if drawn.posterior is not None:
            return drawn.posterior
        sampler, law = drawn.sampler, drawn.raw
        sample = self._adjusted(drawn.sample, sampler)
        if sample is not drawn.sample:
            adjusted = self._parameters(sample, sampler)
            law = drawn.whole.law_of(adjusted) if drawn.whole else law.adjusted(adjusted.values)

        rows = self.present()[0].rows
        coefficients = list(self._coefficients(sample))
        if sample.stretches is not None:
            for output, entries in enumerate(self._coefficient_entries(sample.state)):
                stretches = sample.stretches[entries]
                coefficients[output] = replace(coefficients[output], stretches=stretches)
        of_tiers = []
        for output, basis in enumerate(sample.bases):
            if names := list(dict.fromkeys(unidentified(basis, rows))):
                of_tiers.append(not_identified(names))
            if (centres := curve_centres(basis, rows)) is not None:
                own = slice(output, None, len(sample.bases))
                coefficients[own] = [replace(each, centres=centres) for each in coefficients[own]]
        of_the_draws = functools.cache(lambda: [*of_tiers, *self._cautions(sample, sampler)])

        def cautions() -> Iterable[str]:
            yield from self._design_cautions(sample.bases, law.parameters)
            yield from of_the_draws()

        others = self._other_parts(sample)
        drawn.posterior = Posterior(
            self.encoder,
            sample.bases[: len(sample.bases) - len(others)],
            coefficients,
            law,
            self._response(sample),
            self.n_rows + self.row_offset,
            self.stream,
            self.lock,
            self.labels,
            self.outer,
            cautions,
            other_parts=others,
            **self._notes(sampler),
        )
        return drawn.posterior

    def history(self, in_order: bool) -> History:
        rows = self.present()[0].rows
        return History(len(rows), rows, complete=True)

    def _level_scale(self, basis: Basis, formula: int) -> float:
        """A guess at the sd between a factor's levels: a real response's range is about 4 sds."""
        slot = self.encoder.response_slot(formula)
        return float(basis.layout.high[slot] - basis.layout.low[slot]) / 4

    # Forecasts

    def predict(self, batch: Any) -> Floats:
        with self.lock:
            if self.state is None:
                return self._uninformed(self._length_before_any_row(batch))
            forecaster = self.forecaster()
            return forecaster.response.predict(forecaster, batch)

    def _length_before_any_row(self, batch: Any) -> int:
        warn("The model has no rows yet, so it forecasts a linear predictor of zero.")
        return self._length(batch)

    def _uninformed(self, n: int) -> Floats:
        """Forecasts of n rows whose linear predictor is zero."""
        return np.zeros((n, len(self.labels)))

    def forecaster(self) -> Forecaster:
        """From draws that are refreshed when they lag by more than `refresh`."""
        if self._is_past(self._due):
            with one_blas_thread():
                ensemble = self._refreshed()
                self._forecast_from(self._sample_for_forecasts(ensemble))
                self._due = self._lag(ensemble)
        return self._forecaster

    def _sample_for_forecasts(self, ensemble: Ensemble) -> Sample:
        digest = ensemble.run.digest
        if digest is not None and (drawn := self._current_draws()):
            return drawn.sample
        bases = ensemble.snapshot.bases(self.encoder)
        sample = Sample.of(bases, ensemble.run.state, ensemble.draws())
        return sample if digest is None else self._digested(sample, digest)

    def _forecast_from(self, sample: Sample) -> None:
        parts = self._coefficients(sample), self._response(sample), self.stream
        others = self._other_parts(sample)
        bases = sample.bases[: len(sample.bases) - len(others)]
        self._forecaster = Forecaster.of(self.encoder, bases, *parts, others.values())

    def _refreshed(self) -> Ensemble:
        self.require_rows()
        self._make_up_skipped()
        old = self.state.ensemble
        if not (old.can_forecast if old else self.n_rows < _FEWEST_ROWS_FOR_A_RUN):
            self.sample(Request())
        elif old is None or self._is_past(self._lag(old)) or self._is_renumbered(old):
            new_rows = self.n_rows - (old.snapshot.n_rows if old else 0)
            with held_signals(signal.SIGINT):
                ensemble = ensembles.refreshed(self._carried_on(), self.present()[1], new_rows)
                self.state = self.state._replace(ensemble=ensemble)
        return self.state.ensemble

    def _is_renumbered(self, ensemble: Ensemble) -> bool:
        return self.remembers > 0 and not ensemble.snapshot.shares_codes_with(self.encoder)

    def _lag(self, ensemble: Ensemble) -> tuple[float, float]:
        """The row count and the event time up to which its draws may serve."""
        snapshot = ensemble.snapshot
        (_, window, refresh) = self.options
        latest = snapshot.latest + refresh * window if window and self.keeper.timed else math.inf
        return snapshot.n_rows + refresh * snapshot.size, latest

    def _is_past(self, due: tuple[float, float]) -> bool:
        state = self.state
        return state is None or state.n_rows > due[0] or state.stream.latest > due[1]
