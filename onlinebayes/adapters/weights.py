"""A row's weight. It fills the model's column of weights, or if there is none, repeats the row."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np

from onlinebayes.design.batches import aligned, index_of
from onlinebayes.errors import DataError

MOST_COPIES = 1000  # of one row. River's ensembles ask for about 6.


def weighted_row(x: Mapping[Any, Any], w: Any, column: str | None) -> tuple[Mapping[Any, Any], int]:
    """The row with its weight, and how many times to learn it."""
    if w is None:
        return x, 1
    if not isinstance(w, Real):
        raise DataError(f"w= should be a number, not {w!r:.80}.")
    if column is None:
        return x, 1 if w == 1 else int(_copies(np.array([float(w)]))[0])
    own = x.get(column, 1.0)
    return {**x, column: own * w if isinstance(own, Real) else own}, 1


def weighted_table(
    frame: nw.DataFrame[Any], targets: dict[str, np.ndarray], w: Any, column: str | None
) -> tuple[nw.DataFrame[Any], dict[str, np.ndarray]]:
    """As `weighted_row`, with the rows repeated. `w` is one number, or one for each row."""
    if w is None:
        return frame, targets
    w = aligned(w, index_of(frame.to_native()), "w", "X")
    try:
        weights = np.broadcast_to(np.asarray(w, float), len(frame))
    except (TypeError, ValueError):
        raise DataError(f"w= should be a number, or one for each of {len(frame):,} rows.") from None
    if column is None:
        rows = np.repeat(np.arange(len(frame)), _copies(weights))
        return frame[rows], {name: values[rows] for name, values in targets.items()}
    if column in frame.columns:
        weights = weights * frame[column].cast(nw.Float64).to_numpy()
    added = nw.new_series(column, weights.copy(), backend=frame.implementation)
    return frame.with_columns(added), targets


def _copies(weights: np.ndarray) -> np.ndarray:
    usable = (weights >= 0) & (weights <= MOST_COPIES) & (weights == np.rint(weights))
    if not usable.all():
        raise DataError(
            f"w={weights[usable.argmin()]:g} cannot be used. Here a weight is so many copies of "
            f"the row, a whole number from 0 to {MOST_COPIES:,}. For other weights, build "
            'NegativeBinomialRegressor(weights="w") or QuantileRegressor(sampling_weights="w").'
        )
    return weights.astype(np.intp)
