"""A review of the rows at hand: which are wild for their own covariates, and the gate for the next.

Rows that wait are judged again, and so are any learned ones that the engine can still take back.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.matching import matched
from onlinebayes.engines.screening.fence import LEAST_WILD_COUNT, SUSPECT_SCORE, highs, open_fence
from onlinebayes.engines.screening.gate import Forecast, Gate, Watch
from onlinebayes.engines.screening.influence import MOST_LEVERAGE, Strictness, Verdict, examine
from onlinebayes.engines.screening.least_squares import Columns
from onlinebayes.engines.screening.noise import GENEROUS_SDS, CountNoise, log_ratios
from onlinebayes.engines.screening.pilots import CountTrials, Equation, RealTrials, Summed
from onlinebayes.engines.screening.ranges import ENOUGH_ALIKE
from onlinebayes.engines.screening.rules import GAP, Rules
from onlinebayes.numerics.arrays import Floats, Ints

_MOST_REAL_GAP = 50.0  # counts have the lighter tails of their law, and `GAP` serves them
_SAMPLED = 8192  # rows, and so many for each column, serve for a first look at many more
_SAMPLED_A_COLUMN = 32
_MASKING_RATIO = 4.0  # a log ratio: the others in a small level that one wild count has pulled
_CLOSE_MARGIN = 1.0  # a verdict nearer than this may turn on any new record
_SETTLED_MARGIN = 2.0  # and a doubling of the rows will not turn one this far
_LATEST_CHECKED = 128  # rows whose leverage is looked at, besides those of rare levels


class Evidence(NamedTuple):
    """The rows at hand, of the `n_rows` that count, and each response's layout.

    An engine adds its own `forecast` of counts, or each response's sums if it keeps no rows.
    """

    layouts: Sequence[Layout]
    rows: Floats
    n_rows: int
    forecast: Forecast | None = None
    sums: Sequence[Summed] | None = None

    def with_rows(self, learned: Floats) -> "Evidence":
        """With these at hand too, if they are not already."""
        is_new = ~matched(self.rows, learned)[1]
        return self._replace(rows=np.concatenate([self.rows, learned[is_new]]))


class Findings(NamedTuple):
    """By place among the rows at hand: each wild row's slot, and the rows to keep an eye on."""

    wild: dict[int, int]
    watched: list[int]


def review(rules: Rules, evidence: Evidence, n_waiting: int, gate: Gate) -> Findings:
    """The last `n_waiting` rows at hand are set aside. `gate` is a new one, to be filled in."""
    rows = evidence.rows
    if rules.counts and not n_waiting and _are_small(rules, rows):
        _stop_large_counts(rules, evidence, gate)
        return Findings({}, [])
    if evidence.forecast is not None:
        verdicts = _by_forecast(rules, evidence, n_waiting, gate)
    else:
        verdicts = _by_pilots(rules, evidence, n_waiting, gate)
    wild = {place: slot for slot, each in verdicts for place in each.wild}
    if rules.weight is not None:
        wild = {p: slot for p, slot in wild.items() if rows[p, rules.weight] < ENOUGH_ALIKE}
    margin = min([_SETTLED_MARGIN, *(each.margin for _, each in verdicts)])
    if margin < _SETTLED_MARGIN:
        soon = math.ceil(evidence.n_rows * (margin / _SETTLED_MARGIN) ** 2)
        gate.until = min(gate.until, gate.n_checked + soon)
    watched: set[int] = set()
    for _, each in verdicts if evidence.sums else ():
        watched |= {*each.notable, *_unconfirmed(evidence, each)}
    return Findings(wild, sorted(watched - wild.keys()))


def _are_small(rules: Rules, rows: Floats) -> bool:
    return bool(rows[:, rules.encoder.response_slot()].max(initial=0) < LEAST_WILD_COUNT)


def _stop_large_counts(rules: Rules, evidence: Evidence, gate: Gate) -> None:
    """The first large count will bring a review."""
    if evidence.forecast is not None:
        gate.spread = 0.0
    else:
        gate.bounds = open_fence(rules.encoder.width)
        highs(gate.bounds)[rules.encoder.response_slot()] = LEAST_WILD_COUNT - 1


def _by_forecast(
    rules: Rules, evidence: Evidence, n_waiting: int, gate: Gate
) -> list[tuple[int, Verdict]]:
    """A pilot is fitted, on top of the engine's forecasts, only if those leave some doubt."""
    assert evidence.forecast is not None
    slot = rules.encoder.response_slot()
    y = evidence.rows[:, slot]
    fitted, variances = evidence.forecast(evidence.rows)
    noise = CountNoise.learned(y, fitted, variances, rules.falls)
    gate.spread = math.sqrt(noise.dispersion)
    may_be_masked = (log_ratios(y, fitted) < -_MASKING_RATIO - GENEROUS_SDS * variances).any()
    has_suspect = noise.rough_scores(y, fitted, variances).max(initial=0) > SUSPECT_SCORE
    if not (n_waiting or may_be_masked or has_suspect):
        return []
    equation = Equation(Columns.of(evidence.layouts[0]), slot, evidence.rows, fitted, variances)
    strictness = strictness_of(rules, evidence)
    verdict = examine(CountTrials(equation, rules.falls), strictness)
    if verdict.pilot is not None and isinstance(verdict.pilot.noise, CountNoise):
        widening = _suspect(verdict, strictness) / SUSPECT_SCORE
        gate.spread = widening * math.sqrt(verdict.pilot.noise.dispersion)
    return [(slot, verdict)]


def _by_pilots(
    rules: Rules, evidence: Evidence, n_waiting: int, gate: Gate
) -> list[tuple[int, Verdict]]:
    """Of very many rows, a sample is enough if its gate lets all of them by."""
    rows = evidence.rows
    layout = max(evidence.layouts, key=lambda each: each.size)
    n_groups = layout.counts[layout.grouping.factor] if layout.grouping else 0
    stride = len(rows) // (_SAMPLED + _SAMPLED_A_COLUMN * (layout.size + n_groups))
    strictness = strictness_of(rules, evidence)
    is_sampled = stride > 1 and not n_waiting and evidence.sums is None
    for sample in [rows[::stride].copy(), rows] if is_sampled else [rows]:
        verdicts = [
            (each.equation.slot, examine(each, strictness))
            for each in _trials(rules, evidence._replace(rows=sample), n_waiting)
        ]
        gate.watches = tuple(
            Watch(slot, each.pilot, _suspect(each, strictness), each.least_notable)
            for slot, each in verdicts
        )
        gate.bound(rules, evidence.layouts[0])
        if sample is not rows and gate.passes(rows):
            return []
    return verdicts


def _trials(rules: Rules, evidence: Evidence, n_waiting: int) -> Iterator[RealTrials | CountTrials]:
    rows = evidence.rows
    for place, layout in enumerate(evidence.layouts):
        summed = evidence.sums[place]._replace(n_unsummed=n_waiting) if evidence.sums else None
        slot = rules.encoder.response_slot(place)
        zeros = np.broadcast_to(0.0, len(rows))
        offsets = layout.offset(rows) if layout.offsets else zeros
        equation = Equation(Columns.of(layout), slot, rows, offsets, zeros, summed)
        yield CountTrials(equation, rules.falls) if rules.counts else RealTrials(equation)


def strictness_of(rules: Rules, evidence: Evidence) -> Strictness:
    factor = rules.gaps[rules.encoder.response_slot()] / GAP
    return Strictness(GAP if rules.counts else _MOST_REAL_GAP, factor, evidence.n_rows)


def _suspect(verdict: Verdict, strictness: Strictness) -> float:
    """The score from which a new row may be wild, or may show that one which waits is not."""
    if verdict.wild or verdict.margin < _CLOSE_MARGIN:
        return verdict.largest
    return strictness.impossible(verdict.largest) / 2


def _unconfirmed(evidence: Evidence, verdict: Verdict) -> Ints:
    """The places of rows that too few others can vouch for yet."""
    rows = evidence.rows
    is_open = np.zeros(len(rows), bool)
    is_open[:_LATEST_CHECKED] = is_open[-_LATEST_CHECKED:] = True  # those watched so far come first
    for slot in evidence.layouts[0].counts:
        codes = rows[:, slot].astype(np.intp)
        is_open |= (np.bincount(codes) < 1 / MOST_LEVERAGE)[codes]
    places = np.flatnonzero(is_open)
    if verdict.pilot is None:
        return places
    return places[verdict.pilot.fit.variances(rows[places]) > MOST_LEVERAGE]
