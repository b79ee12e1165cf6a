"""Plain values: what a file holds, apart from any class.

They are None, booleans, numbers, text, bytes, arrays, random generators, Python's containers, and
records.
"""

from collections.abc import Callable, Mapping
from typing import Any

Build = Callable[[str, dict[str, Any]], Any]
"""Makes something of a record's kind and fields."""


class Record(dict[str, Any]):
    """Values by name, and the `kind` under which the schema declares them."""

    def __init__(self, kind: str, fields: Mapping[str, Any]) -> None:
        super().__init__(fields)
        self.kind = kind


def map_records(value: Any, build: Build) -> Any:
    """A copy in which `build` has replaced each record, innermost first. Arrays are shared."""
    if isinstance(value, dict):
        items = {key: map_records(item, build) for key, item in value.items()}
        return build(value.kind, items) if isinstance(value, Record) else items
    if isinstance(value, list | tuple):
        return type(value)(map_records(item, build) for item in value)
    return value
