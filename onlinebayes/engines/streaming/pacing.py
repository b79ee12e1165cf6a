"""How many rows may come between a static model's refits."""

from typing import NamedTuple

_FIRST_ROWS = 2048  # after so many, a batch moves the sds no further than single rows do
_LEAST_ROOM = 2048  # with half the capacity more, it spreads a refit's cost thinly enough
_ROUGH_SHARE = 1 / 2  # of the rows seen: a smaller batch gets a rough refit


def is_rough(n_new: int, n_seen: int) -> bool:
    """Whether a rough refit serves. It leaves forecasts within a few hundredths of an sd."""
    return n_new <= max(_ROUGH_SHARE * n_seen, 1)


class Pace(NamedTuple):
    """Shares of the rows seen: the `growth` that brings a refit, and the largest small `batch`."""

    growth: float
    batch: float

    @staticmethod
    def of(has_sds: bool) -> "Pace":
        """Sds wait for a refit, so a model that has any refits sooner."""
        return Pace(1 / 2, 1 / 16) if has_sds else Pace(1, 1 / 4)

    def room(self, n_seen: int, capacity: int) -> int:
        """For rows until the next refit."""
        return min(int(self.growth * n_seen), _LEAST_ROOM + capacity // 2)

    def is_small(self, n_new: int, n_seen: int) -> bool:
        """Whether a batch is learned row by row, whatever it holds."""
        return n_new <= max(self.batch * n_seen, 1)

    def may_wait(self, n_new: int, n_seen: int) -> bool:
        """Whether it is learned so unless it brings a surprise."""
        return self.is_small(n_new, n_seen) or n_seen >= _FIRST_ROWS
