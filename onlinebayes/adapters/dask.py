"""Fit a table that is larger than one machine, on Dask."""

import uuid
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import numpy as np

from onlinebayes.design.batches import Table
from onlinebayes.design.columns import Column
from onlinebayes.design.completion import declared_slopes
from onlinebayes.design.dtypes import from_values
from onlinebayes.distributed import partitions, passes
from onlinebayes.distributed.merging import merger_of
from onlinebayes.errors import DataError, require
from onlinebayes.models.base import Model
from onlinebayes.numerics.forks import forks_allowed

dask = require("dask", "dask", oldest="2025.5")
dd = require("dask.dataframe", "dask")

Fitted = TypeVar("Fitted", bound=Model)
_FAN_IN = 4  # tallies that one task adds up: few enough to hold in memory at once


def update(
    model: Fitted, dask_dataframe: Any, metadata: Mapping[str, Any] | None = None, **compute: Any
) -> Fitted:
    """Absorb every row of a Dask DataFrame, wholly or not at all, and return the model.

    The work runs on the current `distributed` client, or else on local threads.

    Args:
        model: Counts, quantiles with `max_rows`, or SUR with normal errors. It may have rows.
        dask_dataframe: The rows, in partitions of any size and order.
        metadata: JSON values to merge into the model's, as in `model.update`.
        **compute: For Dask's `compute`, such as `scheduler=` and `retries=`.

    >>> table = dd.from_pandas(patients, npartitions=4)
    >>> update(ob.NegativeBinomialRegression("visits ~ age"), table).n_rows
    400
    """
    merger_of(model)
    if not isinstance(dask_dataframe, dd.DataFrame):
        raise DataError(
            f"This takes a Dask DataFrame, not {type(dask_dataframe).__name__}. For a table in "
            "memory, call model.update(table)."
        )

    def run(plan: passes.Pass) -> bytes:
        graph = _graph(dask_dataframe, plan)
        with forks_allowed():  # the model changes only after the last pass
            return graph.compute(**compute)

    outline = _outline(dask_dataframe, declared_slopes(model.engine.encoder), compute)
    passes.update(model, dask_dataframe.npartitions, run, metadata, outline)
    return model


def _outline(table: Any, declared: Collection[str], compute: Mapping[str, Any]) -> Table:
    """Each column's levels, found on request. Plain numbers have none, unless `declared`."""

    def fetch(name: str) -> Column:
        if table[name].dtype.kind in "biufM" and name not in declared:
            return from_values(np.empty(0))
        with forks_allowed():
            return from_values(table[name].drop_duplicates().compute(**compute))

    return Table(table.npartitions, list(table.columns), fetch)


def _graph(table: Any, plan: passes.Pass) -> Any:
    """Reading a partition and summarising it fuse into one task, so that no partition travels."""
    if plan.columns is not None and set(plan.columns) < set(table.columns):
        table = table[[name for name in table.columns if name in plan.columns]]
    message = dask.delayed(plan.message, name=f"onlinebayes-job-{uuid.uuid4().hex}")
    summaries = table.map_partitions(
        _summarise, message, meta=("tally", object), enforce_metadata=False
    )
    tallies = _optimised(summaries).to_delayed(optimize_graph=False)
    combine = dask.delayed(partitions.combine)
    while len(tallies) > _FAN_IN and not plan.in_turn:
        starts = range(0, len(tallies), _FAN_IN)
        tallies = [combine(message, *tallies[start : start + _FAN_IN]) for start in starts]
    total = plan.first
    step = 1 if plan.in_turn else _FAN_IN
    for start in range(0, len(tallies), step):
        total = combine(message, total, *tallies[start : start + step])
    return total


def _optimised(collection: Any) -> Any:
    """Dask's own steps, less the one that pools small files into partitions unknown to the caller.

    The setting that turns it off is global, so other threads would see it too.
    """
    return dd.dask_expr.new_collection(
        collection.expr.simplify().lower_completely().simplify().fuse()
    )


def _summarise(partition: Any, message: bytes, partition_info: Any) -> bytes:
    return partitions.summarise(message, partition_info["number"], partition)
