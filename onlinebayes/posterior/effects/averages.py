"""Forecasts and their slopes, averaged over rows within each draw of the parameters."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.batches import Table, open_batch
from onlinebayes.errors import DataError, OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior import tables
from onlinebayes.posterior.assessment.kinds import kind_of
from onlinebayes.posterior.assessment.observations import WEIGHT_ROLES
from onlinebayes.posterior.effects import scenarios
from onlinebayes.posterior.effects.draws import VALUES_AT_ONCE, affordable_draws, spaced_draws
from onlinebayes.posterior.reading import grouped

if TYPE_CHECKING:
    import pandas as pd

    from onlinebayes.posterior.posterior import Posterior

_DRAWS_FOR_TAILS = 1000  # with fewer, a normal law's interval is nearer than the draws' own
_STEADY = 0.1  # an average whose sd is less than this share of its size is close to normal
_MOST_ROWS = 10**7  # over all the values that are tried
_COMPARISONS = {"difference": np.subtract, "ratio": np.divide}


def prediction(
    posterior: "Posterior", batch: Any, vary: Any, by: Any, compare: Any, level: float, groups: bool
) -> "pd.DataFrame":
    if compare not in (None, *_COMPARISONS):
        raise OptionError(f'compare= should be "difference" or "ratio", not {compare!r:.80}.')
    table = open_rows(posterior, batch)
    vary = {} if vary is None else vary
    cases = scenarios.varied(posterior.encoder, table, vary)
    if compare and len(cases) < 2:
        raise OptionError("compare= needs two or more values in vary=, as in {'dose': [0, 1]}.")
    sets = scenarios.sets(table, by)
    factors = np.ones((len(cases), table.length))
    draws = _averages(posterior, table, list(cases.values()), factors, sets, groups)
    values = list(cases)
    if compare:
        draws = _COMPARISONS[compare](draws[:, :, 1:], draws[:, :, :1])
        values = values[1:]
    labels = [(*own, *value) for own in sets.labels for value in values]
    return _summarised(posterior, draws, labels, [*sets.names, *vary], level)


def slope(
    posterior: "Posterior", batch: Any, column: str, by: Any, level: float, groups: bool
) -> "pd.DataFrame":
    table = open_rows(posterior, batch)
    lower, upper, steps = scenarios.nudged(posterior.encoder, table, column)
    sets = scenarios.sets(table, by)
    draws = _averages(
        posterior, table, [lower, upper], np.array([-1 / steps, 1 / steps]), sets, groups
    )
    return _summarised(posterior, draws.sum(axis=2), sets.labels, sets.names, level, column)


def open_rows(posterior: "Posterior", batch: Any) -> Table:
    variables = scenarios.features(posterior.encoder)
    table = open_batch(batch, [name for each in variables for name in each.columns])
    if not table.length:
        raise DataError("The batch has no rows to average over.")
    return table


def _averages(
    posterior: "Posterior",
    table: Table,
    cases: Sequence[Table],
    factors: Floats,
    sets: scenarios.Sets,
    groups: bool,
) -> Floats:
    """Of the forecasts times `factors`, shaped `(outputs, sets, cases, draws)`."""
    from scipy.sparse import csr_array

    if len(cases) * table.length > _MOST_ROWS:
        raise OptionError(
            f"{table.length:,} rows at {len(cases):,} values are more than the {_MOST_ROWS:,} "
            "that can be averaged. Pass a sample of the rows."
        )
    rows = np.concatenate(
        [posterior.encoder.read_features(grouped(each, groups)) for each in cases]
    )
    weights = _weights(posterior, table)
    totals = np.bincount(sets.members, weights)
    if not totals.all():
        raise DataError("Some of the averages are over rows that all have a weight of zero.")
    shares = factors * weights / totals[sets.members]
    cells = sets.members * len(cases) + np.arange(len(cases))[:, None]
    averaging = csr_array((shares.ravel(), (cells.ravel(), np.arange(len(rows)))))
    chosen = affordable_draws(posterior, rows)
    tables.check_size(len(chosen) * len(posterior.labels), averaging.shape[0])
    found = np.empty((len(posterior.labels), averaging.shape[0], len(chosen)))
    for output, own in enumerate(found):
        forecasts = kind_of(posterior.response).forecast_draws(posterior, output, rows)
        for run in runs(len(chosen), VALUES_AT_ONCE // len(rows)):
            own[:, run] = averaging @ forecasts(chosen[run])
    return found.reshape(len(found), len(sets.labels), len(cases), -1)


def _weights(posterior: "Posterior", table: Table) -> Floats:
    """The model's own column of weights, if the batch has it."""
    encoder = posterior.encoder
    for role in set(WEIGHT_ROLES) & encoder.extras.keys():
        variable = encoder.extras[role].variable
        if variable.columns[0] in table.names:
            return encoder.read_features(table, [variable])[:, encoder.slot(variable)]
    return np.ones(table.length)


def index_of(labels: list[tuple[Any, ...]], names: list[str], alone: str = "average") -> "pd.Index":
    """`alone` labels a table's only row, if nothing else does."""
    import pandas as pd

    index = pd.MultiIndex.from_tuples(labels, names=names) if names else pd.Index([alone])
    return index.get_level_values(0) if len(names) == 1 else index


def _summarised(
    posterior: "Posterior",
    draws: Floats,
    labels: list[tuple[Any, ...]],
    names: list[str],
    level: float,
    alone: str = "average",
) -> "pd.DataFrame":
    index = index_of(labels, names, alone)
    found = {}
    for label, own in zip(posterior.labels, draws, strict=True):
        rows = tables.draw_rows(own.reshape(len(labels), -1), level)
        if own.shape[-1] < min(_DRAWS_FOR_TAILS, len(spaced_draws(posterior))):
            near_normal = np.abs(rows[:, 1]) < _STEADY * np.abs(rows[:, 0])
            rows[near_normal] = tables.normal_rows(
                rows[near_normal, 0], rows[near_normal, 1], level
            )
        found[label] = tables.table(rows, index)
    return posterior.stacked(found)
