"""How a checkpoint stands to the model that is about to write it. Both come as saved trees."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from onlinebayes.design.encoder import Vocabulary
from onlinebayes.engines.chains.ensemble import Ensemble
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.errors import CheckpointError, reported_as_invalid, warn
from onlinebayes.records import saved

_MOST_MARKS = 32  # keeps the file's size flat, and a script seldom replays more saves than this

Tree = Mapping[str, Any]
Marks = dict[int, int]
"""The data's hash by row count, at the latest moments when a file was written."""


@saved("chain_state")
class ChainState(NamedTuple):
    """All that a chain model has learned."""

    n_rows: int
    stream: Stream
    ensemble: Ensemble | None
    marks: Marks

    @property
    def progress(self) -> tuple[int, int, int]:
        return self.ensemble.progress if self.ensemble else (0, 0, 0)

    @property
    def current(self) -> Ensemble | None:
        """The chains, if they are about the present rows and columns."""
        if self.ensemble is None or self.ensemble.snapshot.n_rows != self.n_rows:
            return None
        pairs = zip(self.ensemble.snapshot.layouts, self.stream.layouts, strict=True)
        return self.ensemble if all(then.terms == now.terms for then, now in pairs) else None

    def marked(self, marks: Marks) -> Marks:
        """Those marks, and one for now."""
        now = {self.n_rows: self.stream.rows.hash(self.n_rows)}
        return dict(sorted((marks | now).items())[-_MOST_MARKS:])


def is_same_model(ours: Tree, theirs: Any) -> bool:
    if not (isinstance(theirs, dict) and theirs.keys() == ours.keys()):
        return False
    with reported_as_invalid():
        return not _difference(ours, theirs)


def check_file(path: Any, ours: Tree, theirs: Any, known: Marks) -> None:
    """Refuse a file unless it has this model, and one's rows are the first of the other's.

    `known` holds the marks of our own past that are not in our state.
    """
    if not (isinstance(theirs, dict) and theirs.keys() == ours.keys()):
        _refuse(path, "holds something else")
    if difference := _difference(ours, theirs):
        _refuse(path, f"holds another model ({difference})")
    if theirs["state"] is None:
        return
    we_lead = ours["state"].n_rows >= theirs["state"].n_rows
    shorter, longer = (theirs, ours) if we_lead else (ours, theirs)
    count = shorter["state"].n_rows
    marks = longer["state"].marks | (known if we_lead else {})
    rows = longer["state"].stream.rows
    checked = count if count in marks or rows.can_hash(count) else 1 << count.bit_length() - 1
    expected = marks[checked] if checked in marks else rows.hash(checked)
    early = shorter["state"].stream.rows
    vocabularies = shorter["vocabulary"], longer["vocabulary"]
    if early.level_ids or rows.level_ids:
        # Codes change as dead levels are dropped, so labels are hashed; but not in version 1.
        is_comparable = bool(early.level_ids and rows.level_ids)
        matches = vocabularies[0].slots == vocabularies[1].slots
        matches &= expected == early.hash(checked) or not is_comparable
    else:
        same_rows = count == longer["state"].n_rows
        matches = expected == early.hash(checked) and _begins(*vocabularies, same_rows)
    if not matches:
        _refuse(path, f"holds other data (its {theirs['state'].n_rows:,} rows differ from ours)")
    if we_lead and checked < count:
        _refuse(
            path,
            f"ends at row {count:,}, and this model no longer has the rows to show that they are "
            "the same. To add rows to that run, start from ob.load",
        )
    if not we_lead and count not in marks and (len(marks) < _MOST_MARKS or count > min(marks)):
        warn(
            f"{path} has {theirs['state'].n_rows:,} rows and the model has {count:,}. The file is "
            "kept, and nothing is saved until the model catches up. Or give another path."
        )


def _difference(ours: Tree, theirs: Tree) -> str:
    if theirs["model"] != ours["model"]:
        return f"a {theirs['model']}"
    if "".join(str(theirs["formula"]).split()) != "".join(str(ours["formula"]).split()):
        return f"{theirs['formula']!r:.200}"
    if ours["options"]["seed"] is not None and theirs["seed"] != ours["seed"]:
        return f"seed={theirs['seed']}"
    for name, value in theirs["options"].items():
        if name != "seed" and value != ours["options"].get(name):
            return f"{name}={value!r:.200}"
    return ""


def _begins(early: Vocabulary, late: Vocabulary, same_rows: bool) -> bool:
    """Whether codes mean the same in both."""
    if same_rows or early.slots != late.slots:
        return (early.slots, early.levels) == (late.slots, late.levels)
    pairs = zip(early.levels, late.levels, strict=True)
    return all(first[1] == second[1][: len(first[1])] for first, second in pairs)


def _refuse(path: Any, reason: str) -> NoReturn:
    raise CheckpointError(f"{path} {reason}. It is left as it is: give another path, or delete it.")
