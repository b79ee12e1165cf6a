"""A small table of nothing but numbers to coded rows, all columns at once.

pandas takes longer to hand over one column than a model takes to learn ten rows. Like the reader
in `rows`, this one only ever accepts, and leaves anything unusual to the encoder's general path.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onlinebayes.design.columns import Holds
from onlinebayes.design.rows import bounds
from onlinebayes.design.variables import Variable
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import kernel

_MOST_ROWS = 2048  # with more, reading by columns is as quick, and makes one copy fewer

_latest_columns: tuple[Any, list[Any]] = None, []  # a pandas index, which is immutable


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
    matrix = Matrix(_names(batch.columns), numbers)
    return matrix if len(matrix) == n_columns else None


def _names(columns: Any) -> list[Any]:
    """Slices of one frame have views of one index, which is slow to list."""
    global _latest_columns
    latest, names = _latest_columns
    if not columns.is_(latest):
        names = columns.tolist()
        _latest_columns = columns, names
    return names


def are_plain_numbers(slots: Sequence[Variable], holds: Mapping[str, Holds]) -> bool:
    """Whether there are variables, and each is a column of numbers as it stands."""
    return bool(slots) and all(
        each.kind != "factor" and not each.arithmetic and holds[each.columns[0]] == "numbers"
        for each in slots
    )


def matrix_reader(slots: Sequence[Variable], wanted: Collection[int]) -> MatrixReader:
    """For slots that `are_plain_numbers`. Those that are not wanted get zeros."""
    names = {slot: slots[slot].columns[0] for slot in wanted}
    limits = np.array([(*bounds(each), each.kind in ("count", "flag")) for each in slots], float)

    def read(batch: Any) -> Floats | None:
        matrix = as_matrix(batch, len(slots))
        if matrix is None or (places := places_of(tuple(matrix.places))) is None:
            return None
        coded = np.zeros((len(matrix.numbers), len(slots)))
        columns = np.array(matrix.numbers.T, float, order="C")
        return coded if _code(columns, places, limits, coded) else None

    @functools.lru_cache(maxsize=1)
    def places_of(columns: tuple[Any, ...]) -> Ints | None:
        """Each slot's place among these columns, or -1 if it is not wanted."""
        places = {name: place for place, name in enumerate(columns)}
        if not places.keys() >= set(names.values()):
            return None
        return np.array([places[names[s]] if s in names else -1 for s in range(len(slots))])

    return read


@kernel
def _code(columns: Floats, places: Ints, limits: Floats, coded: Floats) -> bool:
    """Whether all values are ordinary. `limits` has each slot's bounds, and if it must be whole."""
    are_ordinary = True
    for slot in range(len(places)):
        low, high, is_whole = limits[slot, 0], limits[slot, 1], limits[slot, 2] > 0
        for i in range(len(coded) if places[slot] >= 0 else 0):
            value = coded[i, slot] = columns[places[slot], i]
            are_ordinary &= low <= value <= high and not (is_whole and value != np.floor(value))
    return are_ordinary
