"""The rows that have come since a stream last froze any, and the rule that calls for a refit."""

import functools
import math
import operator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.engines.screening.fence import crosses, highs, open_fence
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline
from onlinebayes.records import saved

# `surprise` is a cumulative sum of squared standardised residuals, each about 1 if all is well.
_ALLOWANCE = 2.0  # what each row may have without raising it
_MOST_RESIDUAL = 12.0  # so that one outlier cannot raise the alarm
_ALARM = 40.0

# An alarm waits for a share of the rows seen, so that a stream of surprises is still cheap.
_PATIENT_SHARE = 1 / 16
_LEAST_PATIENCE = 32


@saved("progress")
@dataclass(eq=False, init=False)
class Progress:
    """Numbers that kernels change in place. They take `record`, whose one entry has these fields.

    Times are those of the time column, or else positions in the stream.
    """

    dispersion: float  # the one that rank-one updates use
    n_before: int  # rows that came before the buffer's
    n_held: int  # rows in the buffer
    n_fitted: int  # of those, how many the last refit had
    n_deferred: int  # and how many are not learned yet, as they have a new level
    patience: int  # the unfitted rows before which an alarm brings no refit
    surprise: float
    refit_time: float
    now: float
    forgetting: float  # half-lives in a unit of time
    top: float  # the largest log(y + 1) less its offset

    def __init__(self, **numbers: float) -> None:
        self.record = np.array([_in_order(numbers)], _RECORD)

    @property
    def alarmed(self) -> bool:
        return self.surprise > _ALARM


def _entry(place: int, name: str) -> property:
    return property(
        lambda self: self.record.item()[place],
        lambda self, value: self.record.__setitem__(name, value),
    )


_RECORD = np.dtype((np.record, [(each.name, each.type) for each in fields(Progress)]), align=True)
_in_order = operator.itemgetter(*(each.name for each in fields(Progress)))
for _place, _field in enumerate(fields(Progress)):
    setattr(Progress, _field.name, _entry(_place, _field.name))


@saved("row_buffer")
@dataclass(frozen=True, eq=False)
class Buffer:
    """`rows` has room for all that may come before a refit. It and `progress` change in place.

    A coded row with any entry that is not below its slot's `limits` has a level with no place yet.
    """

    rows: Floats
    limits: Floats
    progress: Progress

    @staticmethod
    def after_refit(
        spec: Spec,
        fitted: Floats,
        room: int,
        limits: dict[int, float],
        *,
        n_rows: int,
        dispersion: float,
        now: float,
        top: float,
        most_patience: int,
    ) -> "Buffer":
        """It starts with the `fitted` rows, which are the last of `n_rows`."""
        rows = np.zeros((room, spec.encoder.width))
        rows[: len(fitted)] = fitted
        progress = Progress(
            dispersion=dispersion,
            n_before=n_rows - len(fitted),
            n_held=len(fitted),
            n_fitted=len(fitted),
            n_deferred=0,
            patience=min(max(int(_PATIENT_SHARE * n_rows), _LEAST_PATIENCE), most_patience),
            surprise=0.0,
            refit_time=now,
            now=now,
            forgetting=1 / (spec.half_life or math.inf),
            top=top,
        )
        all_limits = np.full(spec.encoder.width, np.inf)
        all_limits[list(limits)] = list(limits.values())
        return Buffer(rows, all_limits, progress)

    @property
    def held(self) -> Floats:
        return self.rows[: self.progress.n_held]

    @property
    def n_rows(self) -> int:
        """In the whole stream."""
        _, n_before, n_held, *_ = self.progress.record.item()  # read once, as callers are many
        return n_before + n_held

    def knows(self, row: Floats) -> bool:
        """Whether each of a coded row's levels has its place."""
        return bool((row < self.limits).all())

    def arguments(self) -> tuple[np.ndarray, Floats, Floats]:
        """For a kernel that learns rows."""
        return self.progress.record, self.fence, self.rows

    @functools.cached_property
    def fence(self) -> Floats:
        """The limits, as kernels check them. They must not change after this is read."""
        return self._with_limits(open_fence(len(self.limits)))

    def within(self, fence: Floats) -> "Buffer":
        """The same rows and progress, for kernels that must also decline a row past this fence."""
        view = Buffer(self.rows, self.limits, self.progress)
        vars(view)["fence"] = self._with_limits(fence.copy())
        return view

    def _with_limits(self, fence: Floats) -> Floats:
        np.minimum(highs(fence), np.nextafter(self.limits, -np.inf), out=highs(fence))
        return fence

    def branched(self, **changes: Any) -> "Buffer":
        """With its own limits and progress. It shares `rows`, where it only ever appends."""
        return Buffer(self.rows, self.limits.copy(), replace(self.progress, **changes))

    def resized(self, room: int) -> "Buffer":
        """With room for so many rows, those held among them. It shares the limits and progress."""
        rows = np.zeros((room, len(self.limits)))
        held = self.held
        rows[: len(held)] = held
        return Buffer(rows, self.limits, self.progress)

    def widened(self, width: int) -> "Buffer":
        """With more numeric slots, and no room: the next row brings a thorough refit."""
        more = 0, width - len(self.limits)
        rows = np.pad(self.held, ((0, 0), more))
        limits = np.pad(self.limits, more, constant_values=np.inf)
        return Buffer(rows, limits, replace(self.progress, surprise=math.inf))


@inline
def time_of(roles: Ints, progress: Any, row: Floats, ahead: float) -> float:
    """Of a row that is to come after `ahead` others."""
    if roles[coded.TIME] >= 0:
        return row[roles[coded.TIME]]
    return progress.n_before + progress.n_held + ahead


@inline
def frequency_of(roles: Ints, row: Floats) -> float:
    return row[roles[coded.WEIGHT]] if roles[coded.WEIGHT] >= 0 else 1.0


@inline
def refit_is_due(
    roles: Ints, progress: Any, fence: Floats, room: int, rows: Floats, most_half_lives: float
) -> bool:
    """When there is no room, after a run of large residuals, past the fence, or with time."""
    due = progress.n_held + len(rows) > room
    due |= progress.surprise > _ALARM and progress.n_held - progress.n_fitted >= progress.patience
    for i in range(0 if due else len(rows)):
        elapsed = time_of(roles, progress, rows[i], float(i)) - progress.refit_time
        due |= elapsed * progress.forgetting > most_half_lives
    return due or crosses(fence, rows, progress.now)


@inline
def note_residual(progress: Any, squared_residual: float, y: float, offset: float) -> None:
    change = min(squared_residual, _MOST_RESIDUAL) - _ALLOWANCE
    progress.surprise = max(progress.surprise + change, 0.0)
    progress.top = max(progress.top, math.log(y + 1) - offset)


@inline
def append(progress: Any, held: Floats, row: Floats, time: float) -> None:
    for slot in range(len(row)):
        held[progress.n_held, slot] = row[slot]
    progress.n_held += 1
    progress.now = max(progress.now, time)
