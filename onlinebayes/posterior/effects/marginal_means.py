"""Estimated marginal means: the linear predictor, averaged over an even grid of the factors."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.batches import Table
from onlinebayes.design.columns import Column
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.prepared import InNewGroup
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior import tables
from onlinebayes.posterior.drifting import DriftCoefficients
from onlinebayes.posterior.effects import averages, scenarios
from onlinebayes.posterior.effects.draws import VALUES_AT_ONCE, affordable_draws, predictor_draws

if TYPE_CHECKING:
    import pandas as pd

    from onlinebayes.posterior.posterior import Posterior

_MOST_CELLS = 100_000  # each is a row to forecast at every draw


def marginal_means(
    posterior: "Posterior", batch: Any, by: Any, compare: bool, exp: bool, level: float
) -> "pd.DataFrame":
    names = list(by) if isinstance(by, list | tuple) else [by]
    grid = _reference_grid(posterior.encoder, averages.open_rows(posterior, batch), names)
    sets = scenarios.sets(grid, names)
    if compare and len(sets.labels) < 2:
        raise OptionError("compare= needs two or more values of by= in the batch.")
    rows = posterior.encoder.read_features(InNewGroup(grid))
    index = averages.index_of(sets.labels[compare:], sets.names)
    found = {}
    for output, label in enumerate(posterior.labels):
        draws = _means(posterior, output, rows, sets)
        summaries = tables.draw_rows(draws[1:] - draws[0] if compare else draws, level)
        found[label] = tables.table(tables.exponentiated(summaries) if exp else summaries, index)
    return posterior.stacked(found)


def _reference_grid(encoder: Encoder, table: Table, by: list[str]) -> Table:
    """Every combination of the factors' levels and of `by`. Other numbers are at their means."""
    for name in by:
        scenarios.require_feature(encoder, name, "by=")
    fixed = [each for formula in encoder.formulas for own in formula.products for each in own]
    groupings = {group.factor.key for formula in encoder.formulas for group in formula.groups}
    groupings -= {each.key for each in fixed}
    variables = [each for each in scenarios.features(encoder) if each.key not in groupings]
    factors = [each for each in variables if encoder.resolve(each).kind == "factor"]
    crossed = dict.fromkeys([*by, *(name for each in factors for name in each.columns)])
    examples = [np.unique(scenarios.sets(table, name).members, True)[1] for name in crossed]
    if (cells := math.prod(map(len, examples))) > _MOST_CELLS:
        raise OptionError(
            f"The levels of {list(crossed)} make {cells:,} combinations, and the limit is "
            f"{_MOST_CELLS:,}. Pass rows with fewer levels, or use average_prediction()."
        )
    columns = {}
    for name, places in zip(crossed, np.meshgrid(*examples, indexing="ij"), strict=True):
        columns[name] = table.column(name).take(places.ravel())
    for name in {name for each in variables for name in each.columns} - crossed.keys():
        column = table.column(name)
        if encoder.holds[name] == "numbers":
            columns[name] = Column("numbers", np.full(cells, np.nanmean(column.numbers())))
        else:  # the middle date
            columns[name] = column.take(np.full(cells, column.values.argsort()[table.length // 2]))
    return Table(cells, list(columns), columns.__getitem__)


def _means(posterior: "Posterior", output: int, rows: Floats, sets: scenarios.Sets) -> Floats:
    """Draws `(sets, draws)` of the offset and every term but the groups and the drifts."""
    if isinstance(first := posterior.coefficients[0], DriftCoefficients):
        posterior = replace(posterior, coefficients=[first.static])
    basis = posterior.bases[output % len(posterior.bases)]
    left_out = {term.name for term in (*basis.formula.groups, *basis.formula.drifts)}
    chosen = affordable_draws(posterior, rows)
    found = np.zeros((len(sets.labels), len(chosen)))
    np.add.at(found, sets.members, basis.layout.offset(rows)[:, None])
    for term in (each for each in basis.terms if each not in left_out):
        draws = predictor_draws(posterior, output, rows, term)
        for run in runs(len(chosen), VALUES_AT_ONCE // len(rows)):
            np.add.at(found[:, run], sets.members, draws(chosen[run]))
    return found / np.bincount(sets.members)[:, None]
