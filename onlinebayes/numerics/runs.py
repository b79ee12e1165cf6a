"""Cutting rows into runs by their number alone, so that threads change no bit."""

from collections.abc import Iterator


def parts(n_rows: int, least: int, most: int = 8) -> list[slice]:
    """A power of two of equal runs, each of at least `least` rows, and `most` at most."""
    count = 1 << (min(max(n_rows // least, 1), most).bit_length() - 1)
    return [slice(n_rows * part // count, n_rows * (part + 1) // count) for part in range(count)]


def runs(n_rows: int, length: int) -> Iterator[slice]:
    """Runs of `length` rows, or of one if that is zero. The last may be shorter."""
    length = max(length, 1)
    return (slice(start, min(start + length, n_rows)) for start in range(0, n_rows, length))
