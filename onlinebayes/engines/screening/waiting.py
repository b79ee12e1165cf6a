"""The rows that are set aside: as they are kept, and as the user reads of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.times import as_dates
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved

if TYPE_CHECKING:
    import pandas as pd

Reason = Literal["time", "range", "forecast"]

UNKNOWN = -1
"""The position of a row that proved wild only once it was in a sample of the earlier rows."""

_EXPLANATIONS = {
    "time": "is far ahead of the stream",
    "range": "is far from all other values",
    "forecast": "is far from what the other rows forecast",
}
_ROWS_NAMED = 3  # in one warning


@saved("waiting_row")
class WaitingRow(NamedTuple):
    """`values` are by slot, with labels for levels, so that they outlast any change of codes.

    `position` counts the rows that came before it. `slot` has the value that is not believed.
    """

    values: list[Any]
    position: int
    slot: int
    reason: Reason
    announced: bool = False

    @staticmethod
    def of(encoder: Encoder, row: Floats, position: int, slot: int, reason: Reason) -> "WaitingRow":
        values = row.tolist()
        for factor, levels in encoder.levels.items():
            values[factor] = levels.labels[int(values[factor])]
        return WaitingRow(values, int(position), int(slot), reason)

    @property
    def value(self) -> Any:
        return self.values[self.slot]

    @property
    def name(self) -> str:
        return "an earlier row" if self.position == UNKNOWN else f"row {self.position:,}"

    def after(self, n_rows: int) -> "WaitingRow":
        """In a stream where so many more came first."""
        return self if self.position == UNKNOWN else self._replace(position=n_rows + self.position)

    def fault(self, encoder: Encoder) -> str:
        name = encoder.slots[self.slot].name
        value = _shown(encoder, self.slot, self.value)
        text = f"{value:.10g}" if isinstance(value, float) else value
        return f"{name} = {text} {_EXPLANATIONS[self.reason]}"


def coded(encoder: Encoder, waiting: Sequence[WaitingRow]) -> Floats:
    """A numeric slot that is newer than a row is zero in it, and a lost level is learned again."""
    rows = np.zeros((len(waiting), encoder.width))
    for row, each in zip(rows, waiting, strict=True):
        values = each.values.copy()
        for slot, levels in encoder.levels.items():
            by_value = tuple(encoder.holds[name] == "mixed" for name in encoder.slots[slot].columns)
            values[slot] = levels.encode([values[slot]], by_value, learn=True)[0][0]
        row[: len(values)] = values
    return rows


def of_known_levels(encoder: Encoder, kept: Sequence[WaitingRow]) -> list[WaitingRow]:
    """The others' levels have died, and `coded` would bring them back."""
    factors = encoder.levels.items()
    return [row for row in kept if all(each.code(row.values[s]) is not None for s, each in factors)]


def announcement(encoder: Encoder, waiting: Sequence[WaitingRow]) -> str:
    named = [f"{each.name}, where {each.fault(encoder)}" for each in waiting]
    more = f"; and {len(named) - _ROWS_NAMED} more" if len(named) > _ROWS_NAMED else ""
    return (
        f"Set aside: {'; '.join(named[:_ROWS_NAMED])}{more}. Such a row waits in set_aside, and is "
        "learned if others like it come. To learn every row at once, pass screen=False."
    )


def table(encoder: Encoder, waiting: Sequence[WaitingRow]) -> "pd.DataFrame":
    import pandas as pd

    columns = {
        variable.name: [
            _shown(encoder, slot, each.values[slot] if slot < len(each.values) else 0.0)
            for each in waiting
        ]
        for slot, variable in enumerate(encoder.slots)
    }
    index = pd.Index([each.position for each in waiting], dtype=int, name="row")
    found = pd.DataFrame(columns, index)
    reasons = pd.Series([each.fault(encoder) for each in waiting], index, dtype=str)
    found.insert(len(columns), "reason", reasons, allow_duplicates=True)
    return found


def _shown(encoder: Encoder, slot: int, value: Any) -> Any:
    variable = encoder.slots[slot]
    is_date = not variable.arithmetic and encoder.holds[variable.columns[0]] == "dates"
    if slot in encoder.levels or not is_date:
        return value
    return as_dates(value)
