"""The classes that stand for the kinds of record in a file. Loading builds these and no others."""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

CLASSES: dict[str, type] = {}
KINDS: dict[type, str] = {}


def saved(kind: str) -> Callable[[Class], Class]:
    """Bind a dataclass or NamedTuple to a kind of record in `checkpoint/schema/`.

    Files name the kind and never the class, which may therefore be renamed or moved.
    """

    def bind(cls: Class) -> Class:
        known = CLASSES.get(kind, cls)
        if (known.__module__, known.__name__) != (cls.__module__, cls.__name__):
            raise TypeError(f"{known.__module__}.{known.__name__} is already saved as {kind!r}.")
        CLASSES[kind] = cls
        KINDS[cls] = kind
        return cls

    return bind
