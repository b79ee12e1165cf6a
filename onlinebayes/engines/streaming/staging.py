"""Cutting a large batch into stages, and putting rows together."""

import itertools
from collections.abc import Iterator

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.runs import parts
from onlinebayes.numerics.threads import ordered_map

_GROWTH = 7  # a large batch comes in stages of this many times the rows before
_CHANCES = 1 << 16  # a row's stage is drawn as a 16-bit integer, which is quickest
_ROWS_A_THREAD = 65_536  # fewer are copied in less time than starting the thread takes


def stages(
    n_rows: int, n_seen: int, room: int, rng: np.random.Generator
) -> Iterator[np.ndarray | None]:
    """Random parts of a batch that grow geometrically, so that most rows are touched just once."""
    ends = [n_rows]
    while ends[-1] > max(room - n_seen, _GROWTH * n_seen, room // 2):
        ends.append(max((ends[-1] + n_seen) // (_GROWTH + 1) - n_seen, room // 2))
    if n_rows <= 2 * room or len(ends) == 1:
        yield None
        return
    later = []
    earlier = None
    for count, fewer in itertools.pairwise(ends):
        stays = rng.integers(_CHANCES, size=n_rows, dtype=np.uint16) >= fewer * _CHANCES // count
        places = np.flatnonzero(stays), np.flatnonzero(~stays)
        stage, earlier = places if earlier is None else (earlier[each] for each in places)
        later.append(stage)
        n_rows = len(earlier)
    yield from (stage for stage in (earlier, *later[::-1]) if stage is not None and len(stage))


def joined(first: Floats, rest: Floats, chosen: Ints | None = None) -> Floats:
    """`first` and then the chosen rows of `rest`, copied on threads if they are many."""
    count = len(rest if chosen is None else chosen)
    out = np.empty((len(first) + count, *rest.shape[1:]))
    out[: len(first)] = first
    tail = out[len(first) :]

    def copy(run: slice) -> None:
        if chosen is None:
            tail[run] = rest[run]
        else:
            rest.take(chosen[run], 0, tail[run], "clip")

    list(ordered_map(copy, parts(count, _ROWS_A_THREAD)))
    return out
