"""Any batch as a pandas table, for results that are labelled by its columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from onlinebayes.design.batches import is_column, open_batch

if TYPE_CHECKING:
    import pandas as pd


def as_pandas(batch: Any, needed: Sequence[str] = ()) -> "pd.DataFrame":
    """It must have the `needed` columns. A pandas table is returned as it is."""
    import narwhals as nw
    import pandas as pd

    if isinstance(batch, Iterator):
        batch = list(batch)
    table = open_batch(batch, needed)
    for name in needed:
        table.column(name)
    if isinstance(batch, pd.DataFrame):
        return batch
    if isinstance(batch, pd.Series | Mapping):
        batch = dict(batch)
        return pd.DataFrame(batch if any(map(is_column, batch.values())) else [batch])
    if isinstance(batch, list | tuple):
        return pd.DataFrame(list(batch))
    if hasattr(batch, "to_pydict"):  # Arrow's, whose record batches narwhals does not take
        return pd.DataFrame(batch.to_pydict())
    return pd.DataFrame(nw.from_native(batch, eager_only=True).to_dict(as_series=False))
