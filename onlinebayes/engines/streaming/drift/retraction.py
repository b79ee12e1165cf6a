"""Taking live rows back from a drifting model.

Rows are frozen at the scales of a fit that has also seen the later ones, which stay live. Wrong
ones among those would live on in what the frozen rows say of the scales. So where some look wrong,
the past keeps what it was before that freezing, and a retraction does the freezing again.
"""

from dataclasses import replace

import numpy as np

from onlinebayes.engines.matching import matched
from onlinebayes.engines.streaming.drift import sweep
from onlinebayes.engines.streaming.drift.fit import ROUGH, DriftFit
from onlinebayes.engines.streaming.drift.past import Past
from onlinebayes.engines.streaming.journal import keeper
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats

# By how much the log evidence of so many successive rows must fall short of the usual. Honest
# counts do so about once in 50,000 rows.
_SHORTFALLS = {1: 8.5, 8: 16.0}
_HARMLESS_MOVE = 0.05  # of a log scale, since the freezing before


def frozen(spec: Spec, present: Past, found: DriftFit, again: bool = False) -> Past:
    """As `Past.frozen`, with what it takes to undo that if there may be need."""
    past = replace(present, unfrozen=None).frozen(spec, found)
    n_frozen = len(present.rows) - len(past.rows)
    if not (n_frozen and (again or _has_moved(present, found)) and _look_wrong(found, n_frozen)):
        return past
    rows = present.rows[:n_frozen].copy()
    if rows.size + found.levels.lines.size > keeper.MOST_CELLS:  # a few rows hardly move so many
        return past
    return replace(
        past, unfrozen=replace(present, rows=rows, estimate=found.estimate, unfrozen=None)
    )


def _has_moved(present: Past, found: DriftFit) -> bool:
    logs = found.estimate.logs
    before = present.estimate
    if before is None or len(before.logs) != len(logs):
        return True
    return bool(np.abs(logs - before.logs).max(initial=0) > _HARMLESS_MOVE)


def _look_wrong(found: DriftFit, first: int) -> bool:
    """Whether any of the live rows from `first` on do."""
    evidence = found.filtered.found[sweep.EVIDENCE]
    totals = np.cumsum(evidence.mean() - evidence[max(first - max(_SHORTFALLS), 0) :])
    return any((totals[n:] - totals[:-n] > most).any() for n, most in _SHORTFALLS.items())


def without(spec: Spec, past: Past, recent: Floats, rows: Floats) -> tuple[Past, Floats]:
    """The past and the `recent` rows that follow it, less some rows."""
    gone, found = matched(np.concatenate([past.rows, recent]), rows)
    if not found.all() or gone.all():
        raise DataError(
            f"With drift(), only some of the latest {len(gone):,} rows can be retracted, and "
            f"{(~found).sum():,} of these rows are not among them."
        )
    older, newer = np.split(~gone, [len(past.rows)])
    live = past.rows[older]
    if past.unfrozen is None or older.all():
        return replace(past, rows=live), recent[newer]
    present = replace(past.unfrozen, rows=np.concatenate([past.unfrozen.rows, live]))
    return frozen(spec, present, present.fit(spec, None, ROUGH), again=True), recent[newer]


def without_values(past: Past, slot: int) -> Past:
    """As if a covariate had its first value in all the frozen rows, of which few had another."""
    assert past.levels is not None and past.sums is not None
    is_kept = np.ones(past.layout.size)
    for block, columns in past.layout.columns.items():
        is_kept[columns] = slot not in block.numerics
    move = np.diag(is_kept)
    if sample := past.sample:
        sample = replace(sample, rows=sample.rows.copy())
        sample.rows[:, slot] = past.layout.origin[slot]
    levels = past.levels.about(np.zeros(len(move)), move)
    sums = past.sums.transferred(move)
    return replace(past, levels=levels, sums=sums, sample=sample, unfrozen=None)
