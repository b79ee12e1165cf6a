"""The mean of the scales' scores, which is not zero where blocks drop their covariances.

Rows show the sum of a group's level and its parent's far better than either. Blocks forget that,
so they expect larger surprises than come, and the parent's sd would be learned too small. The bias
is found by filtering a few sets of normal rows that are drawn from the model itself.
"""

from collections.abc import Callable, Sequence

import numpy as np

from onlinebayes.engines.streaming.drift import nudged, sweep
from onlinebayes.engines.streaming.drift.scales import Scales
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.posterior.drifting import level_deviations
from onlinebayes.posterior.levels import Levels
from onlinebayes.posterior.paths import add_paths
from onlinebayes.posterior.tiers import PART

_DRAWS = 8, 40  # the fewest and the most, whose noise adds 6% and 1% to a standard error
_DRAWN_VALUES = 400_000  # between those bounds, so that they take some 50 ms
_MANY_GROUPS = 48  # to a parent, whose sd is then under 3% too small
_REHEARSED_TIMES = 4  # a fast part has forgotten most of what came before them
_LEAST_CURVATURE = 1e-6  # for a row that has none, or that curves upward


def children(levels: Levels, scales: Scales) -> list[int]:
    """The drifts' parts that have few groups to each group of a passing part in another tier."""
    counts = levels.counts
    return [
        child
        for child in {each.part for each in scales.drifts}
        for parent in scales.passing
        if counts[parent] <= counts[child] < _MANY_GROUPS * counts[parent]
        and child not in levels.tier_of(parent).parts
    ]


def mean_scores(
    tables_at: Callable[[Floats], Floats],
    n_shared: int,
    start: Levels,
    observed: nudged.Observed,
    places: Sequence[int],
    n_scales: int,
    seed: int,
) -> Floats:
    """`(scales, rows)`: of what `nudged.score` finds at these `places`, for rows like those.

    `tables_at` takes moves in the log scales. Any response must be to the dispersion.
    """
    n_early, lead = _rehearsal(start, observed)
    n_draws = int(np.clip(_DRAWN_VALUES // len(observed.times), *_DRAWS))
    start = start.about(np.zeros(start.n_columns), np.zeros((start.n_columns, n_draws)))
    start.clocks[:] -= lead
    for tier in start.tiers:
        start.blocks(tier)[:, :, -1] = 0
    drawn = _normal_rows(observed, n_early, lead)

    rng = np.random.default_rng(seed)
    draws = rng.standard_normal((len(drawn.rows), n_draws))
    draws /= np.sqrt(drawn.swept[sweep.SITE_CURVATURE, :, None])
    present = level_deviations(rng, start, np.zeros((n_draws, n_draws)))
    table = tables_at(np.zeros((1, n_scales)))[0]
    in_order = table[table[:, PART].argsort()]  # so that no choice of runs changes the draws
    add_paths(rng, in_order, present, start.clocks, drawn.rows, drawn.times, draws)
    drawn = drawn._replace(probes=draws / np.sqrt(n_draws))

    found = np.zeros((1, n_scales, len(draws)))
    nudges = np.full(n_scales, nudged.NUDGE)
    for some, moves in nudged.passes(places, nudges):
        state = tables_at(moves), n_shared, start, None
        nudged.score(*state, drawn, nudged.dispersion_changes(moves), some, nudges, found)
    return found[0, :, n_early:]


def _rehearsal(start: Levels, observed: nudged.Observed) -> tuple[int, float]:
    """So many of the first rows are also filtered this much earlier. Frozen levels are drawn
    apart, and that gives their errors the covariances that real ones have."""
    times = observed.times[: observed.runs[-1]]
    changes = np.flatnonzero(np.diff(times)) + 1
    if start.clocks.max() == -np.inf or not len(changes):
        return 0, 0.0
    count = changes[:_REHEARSED_TIMES][-1]
    return int(count), times[count] - times[0]


def _normal_rows(observed: nudged.Observed, n_early: int, lead: float) -> nudged.Observed:
    """With the same curvatures, after the rehearsal. Their values are to be given as probes."""
    picks: Ints = np.concatenate([np.arange(n_early), np.arange(len(observed.times))])
    times = observed.times[picks]
    times[:n_early] -= lead
    runs = np.concatenate([observed.runs[observed.runs < n_early], n_early + observed.runs])
    shocks = np.zeros(len(runs))
    swept = np.zeros((sweep.LEVELS, len(picks)))
    swept[sweep.SITE_CURVATURE] = observed.swept[sweep.SITE_CURVATURE, picks].clip(_LEAST_CURVATURE)
    curvatures = observed.swept[sweep.CURVATURE, picks, None].clip(_LEAST_CURVATURE)
    responses = observed.responses.take(picks, axis=0)
    responses[:, :, 0] = -responses[:, :, 2] / (2 * curvatures)  # of a normal law's constant
    responses[:, :, 1] = 0
    rows = observed.rows.take(picks, axis=0)
    no_probes = np.empty((len(picks), 0))
    static = np.zeros(len(picks))
    return nudged.Observed(rows, times, runs, shocks, static, no_probes, swept, responses, np.inf)
