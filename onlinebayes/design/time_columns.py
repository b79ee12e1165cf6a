"""Which variables count the passing of time, and in what unit.

Dates do, and so does a model's `time=`. Other numbers do if their rows say so; see `ties`. Where
the rows are too few to tell, a name may, and only a name tells weeks from days.
"""

import re

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.terms import Smooth
from onlinebayes.design.ties import Ties
from onlinebayes.design.variables import Variable

_MONTH = 365 / 12
_DAYS_IN = {"week": 7.0, "wk": 7.0, "month": _MONTH, "quarter": 3 * _MONTH, "year": 365.0}
_DAYS_IN |= dict.fromkeys(["day", "days", "date", "time", "timestamp", "ts", "t", "period"], 1.0)

# Words that may stand beside a unit. Any other, as in day_of_year or days_in_care, says that the
# values recur.
_NEUTRAL = {"index", "idx", "id", "number", "num", "no", "nr", "n", "int", "ordinal", "step"}
_NEUTRAL |= {"elapsed", "since", "start", "epoch", "unix", "calendar", "sale", "sales", "order"}
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

# The whole range of a weekday, a month or a quarter, which is a place in a cycle.
_CYCLES = {1.0: [(0, 6), (1, 7)], _MONTH: [(0, 11), (1, 12)], 3 * _MONTH: [(1, 4)]}

_SECONDS_A_DAY = 86_400
_EPOCH_SECONDS = 1e8, 1e10  # from 1973 to 2286


def first_ties(encoder: Encoder, equation: int) -> dict[int, Ties]:
    """By slot, for the smooths of counts whose rows may show them to be of time, or its step."""
    if encoder.responses[0].kind == "number" or not encoder.shocks_in_time:
        return {}
    return {
        encoder.slot(term.x): Ties.empty(encoder.response_slot())
        for term in encoder.formulas[equation].smooths
        if isinstance(term, Smooth) and term.x.arithmetic is None
    }


def days_in_unit(encoder: Encoder, variable: Variable, low: float, high: float) -> float | None:
    """For a variable with this range that is declared or named as time, and else None."""
    if variable.arithmetic is not None:
        return None
    (column,) = variable.columns
    if encoder.holds[column] == "dates":
        return 1.0
    words = {word.lower() for word in _WORDS.findall(column)} - _NEUTRAL
    named = max(map(_DAYS_IN.__getitem__, words)) if words and words <= set(_DAYS_IN) else None
    clock = encoder.extras.get("time")
    is_declared = clock is not None and clock.variable.columns == variable.columns
    if not is_declared and (named is None or (low, high) in _CYCLES.get(named, ())):
        return None
    for per_second in (1, 1e3, 1e6, 1e9):
        if _EPOCH_SECONDS[0] <= low / per_second <= _EPOCH_SECONDS[1]:
            return 1 / (_SECONDS_A_DAY * per_second)
    return named or 1.0
