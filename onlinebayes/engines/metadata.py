"""The user's own notes, which are kept and saved with a model's rows."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from onlinebayes.errors import DataError


def as_json(metadata: Any) -> dict[str, Any]:
    """A copy, as it would come back from a file."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise TypeError(f"{value!r:.80} is not JSON")

    if not isinstance(metadata, Mapping):
        raise DataError(f"metadata should be a dict, not {type(metadata).__name__}.")
    if not metadata:
        return {}
    try:
        return json.loads(json.dumps(dict(metadata), default=plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise DataError(f"metadata may hold only JSON values: {error}.") from error
