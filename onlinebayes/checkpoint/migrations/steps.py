"""What migrations are made of."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from onlinebayes.checkpoint.plain import Record

Tree = Mapping[str, Any]

Step = Callable[[Record, Tree], Any]
"""From an old record to the plain value that replaces it.

The records inside the first argument have been migrated already. The second is the whole file as
it was written, with its `"formula"` and `"options"`, and must be left as it is.
"""


def becomes(
    kind: str,
    *,
    renamed: Mapping[str, str] | None = None,
    added: Mapping[str, Any] | None = None,
    dropped: Collection[str] = (),
) -> Step:
    """The step to a record of this kind.

    `renamed` maps old names of fields to new ones. `added` has the values of new fields, or for
    each a `Step` that works it out. `dropped` names the fields that are no longer kept.
    """

    def step(record: Record, old_tree: Tree) -> Record:
        kept = {name: value for name, value in record.items() if name not in dropped}
        fields = {(renamed or {}).get(name, name): value for name, value in kept.items()}
        for name, value in (added or {}).items():
            fields[name] = value(record, old_tree) if callable(value) else value
        return Record(kind, fields)

    return step
