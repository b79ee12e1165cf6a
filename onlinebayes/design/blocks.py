"""What stored columns are made of. Factors and numbers are known by their slots in coded rows."""

import functools
import itertools
from typing import NamedTuple

from onlinebayes.records import saved


@saved("column_block")
class Block(NamedTuple):
    """A run of stored columns: the product of some numbers, in each cell of some factors.

    With `curves`, which are positions in `Layout.curves`, a cell has a column for every choice of
    one B-spline from each. The last factor, and within a cell the last curve, varies fastest.
    A number that is listed twice is squared.
    """

    factors: tuple[int, ...] = ()
    numerics: tuple[int, ...] = ()
    curves: tuple[int, ...] = ()

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def margins(self) -> tuple["Block", ...]:
        """The same block with each subset of its numbers, from none to all.

        A power's margins repeat, as often as its binomial coefficients say.
        """
        return tuple(
            Block(self.factors, subset, self.curves)
            for size in range(len(self.numerics) + 1)
            for subset in itertools.combinations(self.numerics, size)
        )

    def numbers_beyond(self, margin: "Block") -> list[int]:
        """The numbers that one of its margins leaves out."""
        left_out = list(self.numerics)
        for slot in margin.numerics:
            left_out.remove(slot)
        return left_out


@saved("grouping")
class Grouping(NamedTuple):
    """The effects that vary between the levels of one factor."""

    factor: int
    intercept: bool
    slopes: tuple[int, ...]
    filtered: bool = False  # held with the drifts' levels, and so in no stored column

    @property
    def blocks(self) -> list[Block]:
        """The one that each of a group's effects multiplies."""
        numbers = [()] * self.intercept + [(slot,) for slot in self.slopes]
        return [Block((self.factor,), each) for each in numbers]
