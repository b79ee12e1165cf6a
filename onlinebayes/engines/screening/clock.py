"""The clock moves far only when the stream confirms the move."""

import numpy as np

from onlinebayes.engines.screening.rules import Clock
from onlinebayes.numerics.arrays import Floats, Ints

# A leap is confirmed by so many rows within a short run of arrivals; or, as a batch may be in any
# order, by a share of one batch that mistyping would hardly reach.
CONFIRMING_ROWS = 3
CONFIRMING_RUN = 6
_CONFIRMING_SHARE = 0.01
_FEWEST_IN_SHARE = 8  # so that a few typos in a small batch confirm nothing

_USUAL_STEPS = 8  # random arrivals leave a longer gap once in a hundred million rows
_USUAL_QUANTILE = 0.9  # of the gaps between times, so that a stream in bursts has a long step
_STEPS_REMEMBERED = 256  # enough for that quantile, and quick to sort
_SHARE_OF_MEMORY = 0.25  # a shorter leap costs little of a window or a half-life
_DRIFT_DAYS = 1.0  # a night with no rows is no leap
_DRIFT_SHARE = 0.1  # of the recent rows' span, where times are plain numbers


def longest_step(clock: Clock, times: Floats, last: Floats, dated: bool) -> float:
    """By which one row may move the clock, in a stream with these sorted times.

    `last` are the latest to come, in their order. If each leaps, the stream has slowed down.
    """
    times = times[: 1 - CONFIRMING_ROWS]  # the last few may be mistakes
    gaps = np.diff(times)
    gaps = gaps[gaps > 0][-_STEPS_REMEMBERED:]
    usual = np.sort(gaps)[int(_USUAL_QUANTILE * (len(gaps) - 1))] if len(gaps) else 0.0
    if len(last) > CONFIRMING_ROWS:
        usual = max(usual, np.diff(last[-1 - CONFIRMING_ROWS :]).min())
    harmless = [] if clock.memory is None else [_SHARE_OF_MEMORY * clock.memory]
    if clock.drifts:
        harmless.append(_DRIFT_DAYS if dated else _DRIFT_SHARE * np.minimum(gaps, usual).sum())
    return float(max(_USUAL_STEPS * usual, min(harmless)))


def confirmed_time(times: Floats, positions: Ints, n_new: int, now: float, step: float) -> float:
    """The latest time to believe. The rows are in order of arrival, and `n_new` came together.

    `now` is the clock before them, or minus infinity.
    """
    ahead = np.sort(times[times > now])
    ladder = np.concatenate([[now], ahead])
    latest = ladder[-1]
    for place in np.flatnonzero(np.diff(ladder) > step)[::-1]:
        is_first = place == 0 and now == -np.inf
        if is_first or _is_confirmed(times > ladder[place], positions, n_new):
            break
        latest = ladder[place]
    return float(latest)


def _is_confirmed(beyond: np.ndarray, positions: Ints, n_new: int) -> bool:
    arrivals = np.sort(positions[beyond])
    runs = arrivals[CONFIRMING_ROWS - 1 :] - arrivals[: 1 - CONFIRMING_ROWS]
    in_batch = beyond[len(beyond) - n_new :].sum()
    is_share = in_batch >= max(_CONFIRMING_SHARE * n_new, _FEWEST_IN_SHARE)
    return bool(is_share or (runs < CONFIRMING_RUN).any())
