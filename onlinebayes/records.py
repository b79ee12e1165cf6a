"""The classes that a saved file may name. Loading builds these and no others."""

from typing import TypeVar

Record = TypeVar("Record", bound=type)

CLASSES: dict[str, type] = {}


def saved(cls: Record) -> Record:
    """Register a dataclass or NamedTuple. Its name and its fields are part of the file format."""
    known = CLASSES.setdefault(cls.__name__, cls)
    if known.__module__ != cls.__module__:
        raise TypeError(f"{known.__module__} already saves a class named {cls.__name__}.")
    CLASSES[cls.__name__] = cls
    return cls
