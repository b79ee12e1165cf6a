"""Between the objects of `@saved` classes and the fields of their records."""

import dataclasses
import functools
from typing import Any

from onlinebayes.checkpoint.field_types import check_fields
from onlinebayes.checkpoint.schema import RECORDS
from onlinebayes.records import CLASSES, KINDS


@functools.cache
def field_names(cls: Any) -> tuple[str, ...]:
    """In the schema's order. Fields with `init=False` are not saved, so they suit caches."""
    if dataclasses.is_dataclass(cls):
        own = {field.name for field in dataclasses.fields(cls) if field.init}
    else:
        own = set(cls._fields)
    declared = RECORDS.get(KINDS[cls], {})
    if own != declared.keys():
        raise TypeError(
            f"{cls} and the record {KINDS[cls]!r} in checkpoint/schema/ differ in "
            f"{sorted(own ^ declared.keys())}."
        )
    return tuple(declared)


def build_object(kind: str, fields: dict[str, Any]) -> Any:
    return CLASSES[kind](**fields)


def build_checked_object(kind: str, fields: dict[str, Any]) -> Any:
    """The same, if the record is as the schema declares."""
    check_fields(kind, fields)
    return build_object(kind, fields)
