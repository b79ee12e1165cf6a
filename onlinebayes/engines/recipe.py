"""How a model was asked for."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Recipe(NamedTuple):
    """A public class's name and its arguments, as plain values. Loading calls it with them."""

    model: str
    formula: Any
    options: Mapping[str, Any]
