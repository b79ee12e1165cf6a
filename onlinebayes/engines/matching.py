"""Finding rows that are to be retracted among those that a model holds."""

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Bools, Floats, Ints

_ROUNDING = 1e-7  # of cross-products, relative to their size before any were taken away


def identities(held: Floats, rows: Floats) -> tuple[Ints, Ints]:
    """The distinct `rows` are numbered from zero. A held row has its equal's number, or -1."""
    held_bits, bits = ((each + 0.0).view(np.uint64) for each in (held, rows))  # -0.0 becomes 0.0
    candidates = np.flatnonzero(np.isin(held_bits.sum(axis=1), bits.sum(axis=1)))
    both = np.concatenate([held_bits[candidates], bits])
    numbers = np.unique(both, axis=0, return_inverse=True)[1].ravel()
    wanted = np.unique(numbers[len(candidates) :])
    numbers = np.where(np.isin(numbers, wanted), np.searchsorted(wanted, numbers), -1)
    of_held = np.full(len(held), -1)
    of_held[candidates] = numbers[: len(candidates)]
    return of_held, numbers[len(candidates) :]


def matched(held: Floats, rows: Floats) -> tuple[Bools, Bools]:
    """Which of each are paired with one of the other. Of equal rows, the latest go first."""
    of_held, of_rows = identities(held, rows)
    return latest_places(of_rows, of_held) >= 0, latest_places(of_held, of_rows) >= 0


def latest_places(among: np.ndarray, keys: np.ndarray) -> Ints:
    """Each key's own place `among` others, or -1. Of equal ones, the latest are paired first."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    later_copies = np.searchsorted(ordered, ordered, "right") - 1 - np.arange(len(keys))
    by_key = np.argsort(among, kind="stable")
    first, end = (np.searchsorted(among[by_key], ordered, side) for side in ("left", "right"))
    ranks = end - 1 - later_copies
    places = np.full(len(keys), -1)
    places[order[ranks >= first]] = by_key[ranks[ranks >= first]]
    return places


def never_learned(count: int | None = None) -> DataError:
    some = "Some" if count is None else f"{count:,}"
    return DataError(
        f"{some} of the rows to retract were never learned, or have been retracted already. "
        "Give each with the values that it was learned with."
    )


def check_range(layout: Layout, rows: Floats) -> None:
    if outside := ((rows < layout.low) | (rows > layout.high)).any(axis=1).sum():
        raise never_learned(outside)


def check_subtraction(before: Floats, after: Floats, columns: Bools | None = None) -> None:
    """Refuse cross-products that no rows could have in these columns, of what is left."""
    if columns is not None:
        before, after = (each[np.ix_(columns, columns)] for each in (before, after))
    scales = np.sqrt(np.maximum(before.diagonal(), np.finfo(float).tiny))
    if np.linalg.eigvalsh(after / scales / scales[:, None])[0] < -_ROUNDING:
        raise never_learned()


def exact_columns(layout: Layout) -> Bools:
    """Those whose sums are exact. Summed rows know little of a knot that came after them."""
    found = np.ones(layout.size, bool)
    for block, columns in layout.columns.items():
        found[columns] = not block.curves
    return found
