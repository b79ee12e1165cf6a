"""What a run keeps of all its sweeps, once its draws are too wide for many to be kept.

That is every entry's mean and variance, those of every named parameter, and the traces of a few.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.chains.draws import DrawBlock, Draws
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.checks import expect
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.diagnostics import Diagnostics, diagnose
from onlinebayes.posterior.parameters import Parameter, SampledParameters, Traces
from onlinebayes.records import saved

_MOST_WAITING = 2**23  # values that wait to be named together, as each call has a fixed cost
_TRACED_OF_A_TERM = 64  # enough to show whether its levels mix
_VALUES_AT_ONCE = 2**18  # these stay in the processor's cache
_LEVEL = re.compile(r"\[.*?\]")


class Reader(NamedTuple):
    """How an engine's draws `(chains, draws, width)` are `named`. The `law` is the errors'."""

    named: Callable[[Floats], SampledParameters]
    law: slice


@saved("running_moments")
class Moments(NamedTuple):
    """Of so many draws: each column's mean, and the sum of its squares about that."""

    n_draws: int
    mean: Floats
    squares: Floats

    @staticmethod
    def of(draws: Floats) -> "Moments":
        flat = draws.reshape(-1, draws.shape[-1])
        mean, squares = np.empty((2, flat.shape[1]))
        for run in runs(len(mean), _VALUES_AT_ONCE // len(flat) + 1):
            mean[run] = flat[:, run].mean(axis=0)
            centred = flat[:, run] - mean[run]
            squares[run] = np.einsum("ij,ij->j", centred, centred)
        return Moments(len(flat), mean, squares)

    def added(self, draws: Floats) -> "Moments":
        new = Moments.of(draws)
        if not self.n_draws:
            return new
        count = self.n_draws + new.n_draws
        gap = new.mean - self.mean
        between = gap**2 * (self.n_draws * new.n_draws / count)
        squares = self.squares + new.squares + between
        return Moments(count, self.mean + gap * (new.n_draws / count), squares)

    def over(self, kept: "Moments") -> tuple[Floats, Floats]:
        """What takes the `kept` draws' means and sds to these: a shift, and a stretch."""
        ours, theirs = (each.squares / max(each.n_draws - 1, 1) for each in (self, kept))
        ratios = np.divide(ours, theirs, out=np.ones(len(ours)), where=theirs > 0)
        return self.mean - kept.mean, np.sqrt(ratios)


_NO_MOMENTS = Moments(0, np.empty(0), np.empty(0))


@saved("digest")
@dataclass(frozen=True, eq=False)
class Digest:
    """`drawn` and `law` are up to date. `named` and its `traced` ones lack the `waiting` sweeps."""

    drawn: Moments
    law: Draws
    named: Moments
    traced: Ints
    traces: Draws
    waiting: tuple[Floats, ...]

    @staticmethod
    def of(draws: Draws, reader: Reader) -> "Digest":
        traced = _traced(reader.named(draws.blocks[0].values).parameters)
        digest = Digest(_NO_MOMENTS, Draws(), _NO_MOMENTS, traced, Draws(), ())
        for block in draws.blocks:
            digest = digest.extended(block.values, reader)
        return digest

    def extended(self, values: Floats, reader: Reader) -> "Digest":
        """With more sweeps."""
        law = _with(self.law, values[..., reader.law])
        waiting = (*self.waiting, values)
        digest = replace(self, drawn=self.drawn.added(values), law=law, waiting=waiting)
        is_due = sum(each.size for each in waiting) >= _MOST_WAITING
        return digest.up_to_date(reader) if is_due else digest

    def up_to_date(self, reader: Reader) -> "Digest":
        if not self.waiting:
            return self
        values = reader.named(np.concatenate(self.waiting, axis=1)).values
        traces = _with(self.traces, values[..., self.traced])
        return replace(self, named=self.named.added(values), traces=traces, waiting=())


class WholeRun:
    """Gives the named parameters of the `kept` draws the precision of an up-to-date digest.

    Their coefficients have the whole run's mean already, and take its sd. If an adjustment has
    changed the kept draws, the whole run is taken to change as they did.
    """

    def __init__(self, digest: Digest, kept: SampledParameters) -> None:
        expect(len(digest.named.mean) == len(kept.parameters), "parameters")
        self._is_coefficient = np.array([each.kind == "coefficient" for each in kept.parameters])
        self._stretch = digest.named.over(Moments.of(kept.values))[1]
        self._traced = digest.traced
        self._is_positive = np.array([kept.parameters[j].is_positive for j in digest.traced])
        traces = digest.traces.first(digest.traces.sweeps).values
        self._traces = self._unbounded(traces)
        self._kept = Moments.of(self._unbounded(kept.values[..., self._traced]))
        self._diagnostics = _for_all(diagnose(traces), digest.traced, len(kept.parameters))

    def law_of(self, kept: SampledParameters) -> SampledParameters:
        """From the same draws, adjusted or not. It takes over their values."""
        values = kept.values
        own = Moments.of(self._unbounded(values[..., self._traced]))
        traces = own.mean + (self._traces - self._kept.mean) * own.over(self._kept)[1]
        np.exp(traces, out=traces, where=self._is_positive)

        mean = values.mean(axis=(0, 1)) * self._is_coefficient
        values -= mean
        values *= np.where(self._is_coefficient, self._stretch, 1.0)
        values += mean
        traced = Traces(self._traced, traces)
        return SampledParameters(kept.parameters, values, self._diagnostics, traced)

    def _unbounded(self, traced: Floats) -> Floats:
        return np.log(traced, out=traced.copy(), where=self._is_positive)


def _with(draws: Draws, values: Floats) -> Draws:
    if not values.size:
        return draws
    return draws.extended(DrawBlock(np.ascontiguousarray(values), ())).bounded()


def _traced(parameters: Sequence[Parameter]) -> Ints:
    """All but those of a term with many levels, of which it takes some evenly."""
    terms: dict[tuple[Hashable, str], list[int]] = defaultdict(list)
    for place, each in enumerate(parameters):
        terms[each.output, _LEVEL.sub("", each.name)].append(place)
    chosen = (own[:: -(-len(own) // _TRACED_OF_A_TERM)] for own in terms.values())
    return np.sort(np.concatenate(list(chosen)))


def _for_all(diagnostics: Diagnostics, traced: Ints, count: int) -> Diagnostics:
    """A parameter that is not traced has those of the nearest earlier one, which is of its term."""
    earlier = np.searchsorted(traced, np.arange(count), side="right") - 1
    return Diagnostics(diagnostics.ess[earlier], diagnostics.r_hat[earlier])
