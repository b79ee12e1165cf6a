"""A small table of nothing but numbers to coded rows, all columns at once.

pandas takes longer to hand over one column than a model takes to learn ten rows. Like the reader
in `rows`, this one only ever accepts, and leaves anything unusual to the encoder's general path.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onlinebayes.design.columns import Holds
from onlinebayes.design.rows import bounds
from onlinebayes.design.variables import Variable
from onlinebayes.numerics.arrays import Floats

_MOST_ROWS = 2048  # with more, reading by columns is as quick, and makes one copy fewer


class Matrix(Mapping[Any, Floats]):
    """Named columns of numbers. As a dict of columns, it is a batch like any other."""

    def __init__(self, names: Sequence[Any], numbers: Floats) -> None:
        self.places = {name: place for place, name in enumerate(names)}
        self.numbers = numbers

    def __getitem__(self, name: Any) -> Floats:
        return self.numbers[:, self.places[name]]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


MatrixReader = Callable[[Any], Floats | None]


def as_matrix(batch: Any, most_columns: int) -> Matrix | None:
    """Of a small pandas frame of numbers. One with more columns would be converted in vain."""
    import pandas

    if type(batch) is not pandas.DataFrame:
        return batch if type(batch) is Matrix else None
    n_rows, n_columns = batch.shape
    if not 0 < n_rows <= _MOST_ROWS or n_columns > most_columns:
        return None
    numbers = batch.to_numpy()
    if numbers.dtype.kind not in "fiu":
        return None
    matrix = Matrix(batch.columns.tolist(), numbers)
    return matrix if len(matrix) == n_columns else None


def are_plain_numbers(slots: Sequence[Variable], holds: Mapping[str, Holds]) -> bool:
    """Whether there are variables, and each is a column of numbers as it stands."""
    return bool(slots) and all(
        each.kind != "factor" and not each.arithmetic and holds[each.columns[0]] == "numbers"
        for each in slots
    )


def matrix_reader(slots: Sequence[Variable], wanted: Collection[int]) -> MatrixReader:
    """For slots that `are_plain_numbers`. Those that are not wanted get zeros."""
    order = sorted(wanted)
    names = [slots[slot].columns[0] for slot in order]
    low, high = np.array([bounds(each) for each in slots]).T
    counts = [slot for slot in order if slots[slot].kind in ("count", "flag")]

    def read(batch: Any) -> Floats | None:
        matrix = as_matrix(batch, len(slots))
        if matrix is None or not matrix.places.keys() >= set(names):
            return None
        coded = np.zeros((len(matrix.numbers), len(slots)))
        coded[:, order] = matrix.numbers[:, [matrix.places[name] for name in names]]
        within = ((low <= coded) & (coded <= high)).all()
        return coded if within and not any((coded[:, slot] % 1).any() for slot in counts) else None

    return read
