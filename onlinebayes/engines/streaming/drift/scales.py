"""The scales that the rows' one-step evidence teaches: 1 / sqrt(dispersion), then the drifts'.

They are held as logarithms. The sd of a walk or a slow part is for one unit of time, and the others
are stationary. With `by` there may be one more: the sd at which each group's level starts. A
learned half-life has the scale 1 / sqrt(half-life), whose square is in proportion to its rate.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinebayes.design.formula import Formula
from onlinebayes.design.parts import needs_start, parts_of, slope_slots
from onlinebayes.design.priors import HalfCauchy, Law, LogNormal
from onlinebayes.design.terms import Drift
from onlinebayes.engines.streaming.drift.scale_evidence import ScaleEvidence
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.grids import Grid, locate
from onlinebayes.posterior import levels as columns
from onlinebayes.posterior.levels import Levels

# Of the prior for an sd, which for a walk or a slow part is from one of its rows to the next. Until
# the rows say otherwise a fit stands near these, so they are modest: such a slow part wanders by
# about 20%, and ragweed's seasons are not taken for a lasting move.
_PRIOR_SCALES = {"walk": 0.1, "slow": 0.02, "fast": 0.3}

# The most that a learned drift's sds may be, over their share of the counts' own spread. Only runs
# of zeros ask for more, and the mean of so wide a lognormal would be far above any count.
_LARGEST_SDS = {"slow": 0.3, "fast": 1.0}
_LEAST_SPREAD = 0.5  # even steady counts may have an outage to follow
_SPREAD_DOUBT = 0.4  # on a log scale: an sd's interval may reach so far past its bound

_FREE_START = 25.0  # the first variance of a walk that stands in for the intercept

# How far a log sd may go from its default prior's scale. From a much smaller sd, no later change
# could draw it up again. A fast part may go further, as the slow one beside it follows any change.
_BELOW = 8.0
_ABOVE = 4.0
_LARGE_COUNT = 1e5  # up to here the least step is lost in a count's noise; beyond, it shrinks

# The least, the prior's median and the most of a learned half-life, in a level's usual steps. Until
# the rows say otherwise, a move is either gone in days or lasts for a season. A fast part that
# could last longer would pass for a share of the slow one.
_HALF_LIVES = {"fast": (0.05, 2.0, 4.0), "slow": (4.0, 100.0, 1e6)}
_HALF_LIFE_SPREAD = 1.5  # of its log

# A slow part was moving before its first row, so it starts with its stationary variance. That share
# fades about this half-life, in steps: where a walk starts is left to the intercepts.
_WALKING_HALF_LIFE = 200.0
_WIDEST_SLOW_START = 1.0  # a variance: the intercepts serve better for more

_SHOCK_RATE = 1e300  # reverts wholly across any gap, and stays finite

_MANY = 32  # groups, whose scores for a variance that they share add up to a normal one
_PRIOR_NUDGE = 1e-3  # in a log scale, for its prior's derivatives
_FLATTEST = 1e-6  # of a scale's likelihood, so that its law ends
_LEAST_CURVATURE = 0.5  # a heavy tail has none, and a step must still be finite


def dispersion_of(logs: Floats) -> float:
    return math.exp(-2 * logs[0])


def variances_after(table: Floats, age: float) -> Floats:
    """Of each part's level a priori, so long after its first row."""
    rates, variances = table[..., columns.RATE], table[..., columns.VARIANCE]
    is_lasting = (rates == 0) | (table[..., columns.PACE] == columns.SLOW)
    decays = np.maximum(2 * age * (rates * is_lasting), np.finfo(float).tiny)
    gained = is_lasting * variances * age * -np.expm1(-decays) / decays
    return table[..., columns.START] * np.exp(-decays) + gained


class Scale(NamedTuple):
    """A drift's parameter. It is the scale to the `power`, and sets a `column` of the table."""

    name: str
    part: int
    column: int

    @property
    def power(self) -> int:
        return -2 if self.column == columns.RATE else 1


def drift_scales(formula: Formula) -> list[Scale]:
    """Each term's sd, then each start's, and then what else a learned drift has."""
    sds = []
    starts = []
    learned = []
    for j, (term, by, kind) in enumerate(parts_of(formula)):
        if not isinstance(term, Drift):
            continue
        if kind in ("walk", "slow", "reverting"):
            name = f"sd{term.name}" if term.is_shock else f"sd({term.name})"
            sds.append(Scale(name, j, columns.VARIANCE))
        if kind in ("walk", "start") and by is not None and needs_start(formula, term):
            starts.append(Scale(f"sd({term.name}[start])", j, columns.START))
        if kind == "slow":
            learned.append(Scale(f"half_life({term.name})", j, columns.RATE))
        if kind == "fast":
            learned.append(Scale(f"sd({term.name}[fast])", j, columns.VARIANCE))
            learned.append(Scale(f"half_life({term.name}[fast])", j, columns.RATE))
    return sds + starts + learned


def _fixed_table(spec: Spec, levels: Levels) -> Floats:
    """All of the table that is not learned."""
    formula = spec.encoder.formulas[0]
    table = np.zeros((len(levels.slots), columns.WIDTH))
    table[:, : columns.RATE] = levels.places()
    table[:, columns.SLOPES : columns.LOADINGS] = slope_slots(spec.encoder)
    for line, (term, by, kind) in zip(table, parts_of(formula), strict=True):
        if not isinstance(term, Drift):
            line[columns.START] = 1.0
            continue
        if term.half_life is None:
            line[columns.PACE] = {"slow": columns.SLOW, "fast": columns.FAST}.get(
                kind, columns.GIVEN
            )
        else:
            line[columns.RATE] = _SHOCK_RATE if term.is_shock else math.log(2) / term.half_life
        if kind in ("walk", "start") and by is None and needs_start(formula, term):
            line[columns.START] = _FREE_START
    return table


class Yardsticks(NamedTuple):
    """`steps` is each part's usual time from one row of a level to its next. Where those
    times vary, they are often as little as `short_steps`. A part's levels have rows at so many
    `visits` in all, and it is `shared` if a visit usually has several. Their counts add up to
    `events` on average, and all rows' to `n_events`. The `largest` count says how small a move the
    rows could show. `spread` is the sd of a log rate that would vary as much as the counts do. If a
    lone series cycles, its autocorrelation is negative after the `turn`, in steps."""

    steps: Floats
    short_steps: Floats
    visits: Floats
    shared: Bools
    events: Floats
    n_events: float
    largest: float
    spread: float
    turn: float


class Scales:
    """The `yardsticks` scale the default priors. Where a level is not shared by several rows, a
    move that is gone in a short step is left to kappa.

    `drifts` and `laws` are of the scales after the first. The logs start at `first`, and stay from
    `low` to `high`. The `passing` parts revert, other than slowly. `rare` are the places of the
    sd and the half-life of each fast part that seldom sees an event, and has the default priors.
    """

    def __init__(self, spec: Spec, levels: Levels, yardsticks: Yardsticks) -> None:
        steps, short_steps, _, shared, events, _, largest, spread, turn = yardsticks
        self.yardsticks = yardsticks
        self._family = spec.family
        formula = spec.encoder.formulas[0]
        kinds = [part.kind for part in parts_of(formula)]
        self._table = _fixed_table(spec, levels)
        self.drifts = drift_scales(formula)
        self.laws: list[Law] = []
        self._bounded: list[int] = []
        least, most = spec.family.log_bounds
        ranges = [(-most / 2, -0.5, -least / 2)]
        sharpness = math.log(max(largest / _LARGE_COUNT, 1)) / 2
        for name, part, column in self.drifts:
            log_step = math.log(steps[part])
            if column == columns.RATE:
                shortest, median, longest = np.log(_HALF_LIVES[kinds[part]]) + log_step
                if self._family.is_overdispersed and not shared[part]:
                    shortest = max(shortest, math.log(short_steps[part]))
                if kinds[part] == "fast" and levels.slots[part] < 0:
                    # One step's evidence would have a cycle linger, when it is about to swing.
                    longest = min(longest, max(log_step + math.log(turn / 2), shortest))
                default: Law = LogNormal(median, _HALF_LIFE_SPREAD)
                ranges.append((-longest / 2, -median / 2, -shortest / 2))
            else:
                kind = kinds[part] if column == columns.VARIANCE else "start"
                unit = -log_step / 2 if kind in ("walk", "slow") else 0.0
                usual = unit + math.log(_PRIOR_SCALES.get(kind, 1.0))
                default = HalfCauchy(math.exp(usual))
                below = 2 * _BELOW if name in spec.prior or kind == "fast" else _BELOW
                highest = usual + _ABOVE
                if kind in _LARGEST_SDS and name not in spec.prior:
                    own = max(spread / math.sqrt(kinds.count(kind)), _LEAST_SPREAD)
                    highest = unit + math.log(_LARGEST_SDS[kind] * own)
                    self._bounded.append(len(ranges))
                ranges.append((usual - below - sharpness, usual - 1, highest))
            self.laws.append(spec.prior.get(name) or default)
        self.low, first, self.high = np.array(ranges).T
        self.first = first.clip(self.low, self.high)
        self.held: list[int] = []

        self.of_fixed_starts = [
            place for place, each in enumerate(self.drifts, 1) if kinds[each.part] == "start"
        ]

        self._pooled_fast = [
            place
            for place, (_, part, column) in enumerate(self.drifts, 1)
            if (kinds[part], column) == ("fast", columns.VARIANCE) and levels.counts[part] > _MANY
        ]

        self._slow = np.flatnonzero(self._table[:, columns.PACE] == columns.SLOW)
        self._walking_rates = math.log(2) / (_WALKING_HALF_LIFE * steps[self._slow])
        self.passing = [part for part, kind in enumerate(kinds) if kind in ("fast", "reverting")]

        self._rarities = np.zeros(len(ranges))
        self.rare: list[tuple[int, int]] = []
        for place, (_, part, column) in enumerate(self.drifts, 1):
            if kinds[part] == "fast" and column == columns.VARIANCE:
                self._rarities[place] = max(1 - events[part], 0)
                names = {each.name for each in self.drifts if each.part == part}
                if self._rarities[place] and names.isdisjoint(spec.prior):
                    self.rare.append((place, place + 1))

        # Each learned cell of the table is a factor times the square of one scale.
        learned = [(place, *each[1:]) for place, each in enumerate(self.drifts, 1)]
        learned += [
            (place, part, columns.START)
            for place, part, column in learned
            if column == columns.VARIANCE and kinds[part] in ("reverting", "fast")
        ]
        self._setters, parts, in_columns = np.array(learned).T
        self._cells = parts * columns.WIDTH + in_columns
        self._factors = np.where(in_columns == columns.RATE, math.log(2), 1.0)

    def hold(self, logs: dict[int, float]) -> None:
        """Fix the scales at these places."""
        self.held = list(logs)
        for bounds in (self.low, self.first, self.high):
            bounds[self.held] = list(logs.values())

    def table(self, logs: Floats, levels: Levels) -> Floats:
        """How these levels move, as `posterior.levels` lays that out; or one for each of `logs`."""
        table = np.empty((*logs.shape[:-1], *self._table.shape))
        table[...] = self._table
        table[..., columns.LOADINGS :] = levels.loadings
        cells = table.reshape(*logs.shape[:-1], -1)
        cells[..., self._cells] = self._factors * np.exp(2 * logs[..., self._setters])
        rates = table[..., self._slow, columns.RATE]
        stationary = table[..., self._slow, columns.VARIANCE] / (2 * rates)
        share = 1 / (1 + (self._walking_rates / rates) ** 2)
        table[..., self._slow, columns.START] = np.minimum(share * stationary, _WIDEST_SLOW_START)
        return table

    def of_motion(self, parts: Bools) -> list[int]:
        """The places of the scales that say how the chosen parts move."""
        moving = [parts[each.part] and each.column != columns.START for each in self.drifts]
        return [place for place, chosen in enumerate(moving, 1) if chosen]

    @property
    def support(self) -> tuple[Floats, Floats]:
        """The least and the most log scales of a posterior. An sd may lie past a fit's bounds."""
        are_sds = np.array([False, *(each.power > 0 for each in self.drifts)])
        are_bounded = np.isin(np.arange(len(are_sds)), self._bounded)
        return self.low - _BELOW * are_sds, self.high + _SPREAD_DOUBT * are_bounded

    def log_prior(self, place: int, logs: Floats) -> Floats:
        if place:
            return self.laws[place - 1].log_density_of_log(self.drifts[place - 1].power * logs)
        return self._family.log_prior(-2 * logs)

    @functools.cached_property
    def _priors(self) -> list[tuple[Law, float] | None]:
        """Each scale's law, and the power of the scale that has it."""
        first = self._family.prior()
        others = [(law, each.power) for law, each in zip(self.laws, self.drifts, strict=True)]
        return [first and (first[0], -2 * first[1]), *others]

    def _prior_at(self, logs: Floats) -> tuple[Floats, Floats]:
        """The log prior's slopes and curvatures."""
        slopes = []
        curvatures = []
        for prior, at in zip(self._priors, logs.tolist(), strict=True):
            below = _prior_slope(prior, at - _PRIOR_NUDGE)
            above = _prior_slope(prior, at + _PRIOR_NUDGE)
            slopes.append((below + above) / 2)
            curvatures.append(max((below - above) / (2 * _PRIOR_NUDGE), _LEAST_CURVATURE))
        return np.array(slopes), np.array(curvatures)

    def _precision(self, evidence: ScaleEvidence, prior_curvatures: Floats) -> Floats:
        near_zero = 2 * np.maximum(-evidence.gradient, 0)  # a curvature that scores miss
        return evidence.information + np.diag(near_zero + prior_curvatures)

    def step(self, evidence: ScaleEvidence) -> tuple[Floats, Floats]:
        """Newton's step toward the scales that forecasts use, and the precision that it assumed."""
        logs = evidence.logs
        slopes, curvatures = self._prior_at(logs)
        gradient = evidence.gradient + slopes
        precision = self._precision(evidence, curvatures)
        gradient += self._toward_mean(evidence, precision)
        free = np.where(gradient < 0, logs > self.low, logs < self.high)
        return np.linalg.solve(_among(precision, free), gradient * free), precision

    def _toward_mean(self, evidence: ScaleEvidence, precision: Floats) -> Floats | float:
        """A pull from the mode. Where a level seldom sees an event, the likelihood of its log sd is
        flat below and steep above, so a chance burst puts the mode far above the mean. Averaged
        over the posterior, the slope gains half its variance times the third derivative."""
        if not self._rarities.any():
            return 0.0
        third = 4 * np.maximum(evidence.gradient, 0) - 6 * evidence.information.diagonal()
        return self._rarities * np.minimum(third, 0) / (2 * precision.diagonal())

    def _log_marginals(self, evidence: ScaleEvidence) -> Callable[[int, Floats], Floats]:
        """By a scale's place. `evidence` is at the mode. The likelihood is taken as normal in the
        scale itself, which suits one that is well known and one that may be zero. That of many
        groups' fast part is normal in the variance, which it trades with the slow part's."""
        logs, slopes = evidence.logs, evidence.gradient
        _, prior_curvatures = self._prior_at(logs)
        precision = _among(self._precision(evidence, prior_curvatures), self.low < self.high)
        curvatures = 1 / np.linalg.inv(precision).diagonal() - prior_curvatures + slopes
        curvatures = np.maximum(curvatures, np.maximum(np.abs(slopes), _FLATTEST))

        def log_density(place: int, at: Floats) -> Floats:
            excess = np.expm1(at - logs[place])
            slope, curvature = slopes[place], curvatures[place]
            if place in self._pooled_fast:
                excess, curvature = excess + excess**2 / 2, curvature + slope
            return self.log_prior(place, at) + excess * (slope - 0.5 * curvature * excess)

        return log_density

    def dispersion(self, evidence: ScaleEvidence) -> Grid:
        marginal = self._log_marginals(evidence)
        return self._family.grid(lambda logs: marginal(0, -logs / 2))

    def grids(self, evidence: ScaleEvidence) -> dict[str, Grid]:
        """The law of each of the drifts' parameters."""
        marginal = self._log_marginals(evidence)

        def grid(place: int, power: int) -> Grid:
            low, high = sorted(power * each[place] for each in self.support)
            return locate(lambda logs: marginal(place, logs / power), (low, high))

        return {each.name: grid(place, each.power) for place, each in enumerate(self.drifts, 1)}


def _prior_slope(prior: tuple[Law, float] | None, log_scale: float) -> float:
    if prior is None:
        return 0.0
    law, power = prior
    up, down = law.slope_parts(math.exp(power * log_scale))
    return power * (up - down)


def _among(precision: Floats, chosen: Bools) -> Floats:
    """With the scales that are not chosen cut off from the rest."""
    return precision * (chosen & chosen[:, None] | np.eye(len(chosen), dtype=bool))
