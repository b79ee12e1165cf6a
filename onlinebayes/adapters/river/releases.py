"""What river's supported releases keep in different places, or lack."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import narwhals as nw

from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    from river import base

    SupervisedAnomalyDetector = base.SupervisedAnomalyDetector[float]
else:
    try:
        from river.base import SupervisedAnomalyDetector
    except ImportError:  # before 0.26
        from river.anomaly.base import SupervisedAnomalyDetector

__all__ = ["SupervisedAnomalyDetector", "frame_like", "series_like"]


def series_like(like: nw.DataFrame[Any], values: Floats) -> Any:
    """A series with no name, from the same library as `like` and with its index."""
    no_name: Any = None
    return _indexed_like(like, nw.new_series(no_name, values, backend=like.implementation))


def frame_like(like: nw.DataFrame[Any], values: Floats, names: Sequence[Any]) -> Any:
    """A table from the same library as `like`, with its index. Only pandas takes any label."""
    labels = names if like.implementation.is_pandas_like() else map(str, names)
    columns = dict(zip(labels, values.T, strict=True))
    return _indexed_like(like, nw.from_dict(columns, backend=like.implementation))


def _indexed_like(like: nw.DataFrame[Any], result: Any) -> Any:
    native = result.to_native()
    if (index := nw.maybe_get_index(like)) is not None:
        native.index = index
    return native
