"""The engine of quantile regression."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.named_contrasts import NamedContrasts
from onlinebayes.design.priors import Normal, check_names, fixed_prior
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.design.sampled_tiering import Tiering
from onlinebayes.design.sampled_tiers import SampledComponents, has_only_groups
from onlinebayes.engines.chains.engine import ChainEngine
from onlinebayes.engines.chains.ensemble import Data, Ensemble
from onlinebayes.engines.chains.holder import ChainOptions
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.sample import Sample
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.merger import Merger
from onlinebayes.engines.quantile import checks
from onlinebayes.engines.quantile.assembly import Assembly, Settings
from onlinebayes.engines.quantile.bounded import bound, retraction, spare
from onlinebayes.engines.quantile.bounded.merger import QuantileMerger
from onlinebayes.engines.quantile.bounded.thinning import Pilot
from onlinebayes.engines.quantile.cautions import cautions
from onlinebayes.engines.quantile.tiered.assembly import TieredAssembly
from onlinebayes.engines.quantile.tracking import drift_of
from onlinebayes.engines.quantile.weighting import own_weights, times_of
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.screening.rules import ROBUST_GAP, Clock
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.checks import expect
from onlinebayes.numerics.runs import runs
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.parameters import Parameter, SampledParameters
from onlinebayes.posterior.quantiles import Quantiles
from onlinebayes.posterior.sampled import SampledCoefficients
from onlinebayes.posterior.tables import Prior

_LEAST_PULL = 1e-3  # of one fresh row's: frozen rows that pull a level less have left it
_MOST_AT_ONCE = 2**20  # rows of a batch that are fitted together when the bound is passed


class QuantileEngine(ChainEngine):
    """Its outputs are the quantiles."""

    outer = "quantile"
    eliminates = True
    spares_from = 1000  # smaller models are often fitted by the thousand
    response_gap = ROBUST_GAP

    def __init__(
        self,
        recipe: Recipe,
        encoder: Encoder,
        options: ChainOptions,
        settings: Settings,
        max_rows: bound.MaxRows | None,
    ) -> None:
        if settings.drifts and max_rows:  # a drift follows the latest rows, so none is frozen
            self.counts_rows = options.window is None
            options = options._replace(window=options.window or bound.AUTO_ROWS)
            max_rows = None
        self.max_rows = max_rows
        self.thins = max_rows is not None
        self.settings = settings
        self._least_bound = bound.AUTO_ROWS if max_rows == "auto" else max_rows or math.inf
        super().__init__(recipe, encoder, options)
        self.labels = settings.taus
        self._listed = isinstance(recipe.options["quantiles"], list)

    def _tiering(self) -> Tiering | None:
        """Frozen rows are summed in stored columns, so a model that thins its rows has no tiers."""
        if self.thins:
            return None
        n_outputs = len(self.settings.taus)
        return Tiering(math.inf, suits_groups=True, n_outputs=n_outputs, named=tuple(self.prior))

    def priors(self) -> list[Prior]:
        """Each quantile's scale has a row too."""
        assembly = self.present()[1]
        found = []
        fixed_scale = ["(scale)"] if self.settings.scale else []
        for k, tau in enumerate(self.settings.taus):
            given = self.settings.priors[k]
            laws = assembly.priors(k)
            found += [
                Prior(
                    (tau, n),
                    given.get(n, law) if isinstance(law, Normal) else law,
                    n in given or n in fixed_scale,
                )
                for n, law in laws.items()
            ]
        return found

    def merger(self) -> Merger:
        if self.options.window or self.settings.drifts:
            return super().merger()
        if not self.thins:
            raise OptionError(
                "This QuantileRegression keeps its rows, so it has no statistics to combine. "
                'Instead, give it max_rows="auto" or a number, and it can be fitted in parts.'
            )
        return QuantileMerger(self)

    def absorbed(self, state: ChainState | None, rows: Floats) -> ChainState:
        if self.thins and len(rows) > _MOST_AT_ONCE:
            for run in runs(len(rows), _MOST_AT_ONCE):
                state = self.absorbed(state, rows[run])
            assert state is not None
            return state
        if self.settings.drifts and (times := times_of(self.encoder, rows)) is not None:
            rows = rows[np.argsort(times, kind="stable")]
        return self.within_bound(super().absorbed(state, rows))

    def history(self, in_order: bool) -> History:
        rows = self.present()[0].rows
        half_life = self.settings.half_life
        past = bound.past_of(self.state.stream, self.encoder)
        weights = own_weights(self.encoder, rows, past, half_life)
        if past.frozen is None:
            return History(len(rows), rows, complete=True, weights=weights, forgets=bool(half_life))
        counts = past.frozen.live.at(past.positions).counts
        weights = counts if weights is None else counts * weights
        size = self.present()[0].snapshot.size
        return History(size, rows, weights=weights, forgets=bool(half_life))

    def within_bound(self, state: ChainState) -> ChainState:
        """Thinned, if it holds too many rows."""
        stream = state.stream
        if stream.rows.held <= self._least_bound or stream.rows.held <= self._most_rows(stream):
            return state
        state = state._replace(stream=self.keeper.settled(stream))
        if state.stream.rows.held <= (most := self._most_rows(state.stream)):
            return state
        with one_blas_thread():
            state, pilot = self._before_thinning(state)
            pilots = spare.with_spare(pilot, state.stream, self.encoder, self.settings)
            stream = bound.thinned(state.stream, self.encoder, self.settings, most, pilots)
        return state._replace(stream=stream)

    def _most_rows(self, stream: Stream) -> int:
        assert self.max_rows is not None
        return bound.most_rows(self.max_rows, stream.layouts[0])

    def _before_thinning(self, state: ChainState) -> tuple[ChainState, Pilot]:
        """A settled state that is ready to lose rows, and the fit about which to freeze them."""
        return state, bound.pilot_of(state.stream, self.encoder, self.settings)

    def without(self, state: ChainState, rows: Floats) -> ChainState:
        stream = self.keeper.settled(state.stream)
        stream = retraction.without(stream, self.encoder, self.settings, rows)
        return ChainState(state.n_rows, stream, None, {})

    def _clock(self) -> Clock | None:
        if (slot := self.encoder.extra_slot("time")) is None:
            return None
        window = self.options.window if self.keeper.timed else None
        return Clock(slot, self.settings.half_life or window, window, self.settings.drifts)

    def live_levels(self, state: ChainState) -> dict[int, Bools]:
        live = super().live_levels(state)
        if (frozen := state.stream.frozen) is not None:
            now = state.stream.latest if self.keeper.timed else state.n_rows
            left = 0.5 ** ((now - frozen.now) / (self.settings.half_life or math.inf))
            for slot, pulls in frozen.pulls():
                live[slot][: len(pulls)] |= left * pulls > _LEAST_PULL
        return live

    def renumbered(self, state: ChainState, renumbering: Renumbering) -> ChainState:
        stream = self.keeper.settled(state.stream)
        if stream.frozen is not None:
            frozen = stream.frozen.moved(stream.layouts[0]).renumbered(renumbering)
            stream = stream._replace(frozen=frozen)
        return super().renumbered(state._replace(stream=stream), renumbering)

    def _row_grams(self, stream: Stream, ensemble: Ensemble | None) -> list[Floats]:
        return [bound.gram_of(stream)] if stream.frozen else super()._row_grams(stream, ensemble)

    def _check_state(self, state: ChainState, encoder: Encoder) -> None:
        super()._check_state(state, encoder)
        if state.stream.frozen is not None:
            checks.check_frozen(state.stream, encoder, len(self.labels))
        if state.ensemble and (steps := state.ensemble.run.state.steps):
            expect(state.ensemble.snapshot.n_rows + steps.n_rows <= state.n_rows, "counts of rows")

    def _uninformed(self, n: int) -> Floats:
        return super()._uninformed(n) if self._listed else np.zeros(n)

    def _sampler(self, data: Data) -> Assembly:
        """Chains that are on these rows already keep the target that they began with."""
        current = self.state.current
        local_scales = current is None or current.run.state.local_scales
        settings = self.settings._replace(local_scales=local_scales)
        past = bound.past_of(self.state.stream, self.encoder)
        assembly = Assembly if has_only_groups(data.bases[0]) else TieredAssembly
        return assembly(data.bases[0], data.rows, settings, past)

    def _judged(self, sample: Sample, sampler: Assembly) -> SampledParameters:
        """Beside small groups the chains draw only a part of each sd, which is never reported."""
        return self._parameters(sample, sampler, summed=True)

    def _parameters(
        self, sample: Sample, sampler: Assembly, summed: bool = False
    ) -> SampledParameters:
        values = sampler.report(positions_of(sample), summed)
        own = [Parameter(name, "coefficient") for name in sample.bases[0].all_names]
        own += map(Parameter, sampler.components.names, sampler.components.kinds)
        parameters = tuple(each._replace(output=tau) for tau in self.labels for each in own)
        return SampledParameters(parameters, values.reshape(*sample.draws.shape[:2], -1))

    def _adjusted(self, sample: Sample, sampler: Assembly) -> Sample:
        if not self.settings.adjusts:
            return sample
        sample = sample._replace(draws=np.array(sample.draws, order="C"))
        sampler.adjust(positions_of(sample))
        return sample

    def _coefficients(self, sample: Sample) -> Sequence[SampledCoefficients]:
        scale = self._level_scale(sample.bases[0], 0)
        entries = self._coefficient_entries(sample.state)
        return [SampledCoefficients(sample.flat[:, own], scale) for own in entries]

    def _coefficient_entries(self, state: Any) -> Sequence[slice]:
        size = state.n_gamma + math.prod(state.n_effects)
        n_quantiles, width = state.positions.shape[1:]
        return [slice(k * width, k * width + size) for k in range(n_quantiles)]

    def _response(self, sample: Sample) -> Quantiles:
        scales = positions_of(sample)[..., -1].mean(axis=0)
        return Quantiles(
            list(self.settings.taus),
            self._listed,
            scales,
            sample.state.new_groups,
            drift_of(sample.state.trackers, self.encoder.extra_slot("time")),
        )

    def _cautions(self, sample: Sample, sampler: Assembly) -> Iterable[str]:
        follows = self.options.window or self.settings.half_life or self.settings.drifts
        return cautions(sampler, sample.bases[0], None if follows else self.order())

    def _notes(self, sampler: Assembly) -> dict[str, Any]:
        heading = f"response jittered by ±{sampler.jitter / 2:g}" if sampler.jitter else None
        return {"heading": heading, "attrs": {"jitter": sampler.jitter}}

    def _check_chains(self, ensemble: Ensemble, bases: list[Basis]) -> None:
        checks.check_chains(ensemble, bases, len(self.labels))

    def _check_prior(self, bases: list[Basis]) -> None:
        basis = bases[0]
        sd_names = SampledComponents(basis).sd_names
        for laws in self.settings.priors:
            check_names(laws, basis, sd_names)
            NamedContrasts.of(basis, laws)
            fixed_prior(basis, laws, 1.0, 0.0)


def positions_of(sample: Sample) -> Floats:
    """A view `(draws, quantiles, position)`."""
    return sample.draws.reshape(-1, *sample.state.positions.shape[1:])
