"""What an engine gives so that its rows can be learned in parts: as shards, or as partitions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from onlinebayes.design import union
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.survey import Survey
from onlinebayes.design.union import Codes
from onlinebayes.engines.engine import Engine
from onlinebayes.engines.screening import tables
from onlinebayes.engines.screening.gate import Watch
from onlinebayes.engines.screening.screen import Wild
from onlinebayes.numerics.arrays import Floats


class Shard(NamedTuple):
    """The part of a state that adds up, and each formula's columns. It shares nothing mutable."""

    layouts: tuple[Layout, ...]
    kept: Any


class Chunk(NamedTuple):
    """Coded rows that follow `start` others in a partition, and are about `share` of it."""

    rows: Floats
    partition: int
    start: int
    share: float


class Statistic(ABC):
    """What one pass over a table finds out. `engine` has the table's codes, and no rows."""

    @abstractmethod
    def measure(self, engine: Any, chunk: Chunk) -> Any:
        """Of some rows."""

    @abstractmethod
    def join(self, engine: Any, found: Sequence[Any], codes: Sequence[Codes]) -> Any:
        """Of consecutive sets of rows, from that of each."""

    def leading(self, found: Any) -> Any:
        """What was found of some rows, once it is known that none come before them."""
        return found


class Table(Protocol):
    """A table in partitions. `before` stands for the rows that the model had already."""

    n_partitions: int
    sizes: dict[int, int]  # after the first pass, the usable rows of each partition that has any
    places_knots: bool  # whether some smooth's knots depend on the order of the rows

    def first_pass(self, statistic: Statistic, before: Any = None, in_turn: bool = False) -> Any:
        """It learns the levels too, and gives None if there is no usable row.

        With `in_turn`, each partition is joined to all that come before it.
        """

    def next_pass(self, statistic: Statistic, before: Any = None) -> Any:
        """In the codes that the first pass learned."""

    def survey(self, shard: Shard | None, sampled: int) -> Survey | None:
        """A first pass that finds the columns, and draws about so many rows."""


@dataclass
class _Farthest(Statistic):
    watches: Sequence[Watch]

    def measure(self, engine: Any, chunk: Chunk) -> Floats:
        return tables.farthest(self.watches, chunk.rows)

    def join(self, engine: Any, found: Sequence[Floats], codes: Sequence[Codes]) -> Floats:
        return tables.farthest(self.watches, np.concatenate(found))


class Merger(ABC):
    """Of one engine, which may have no rows."""

    def __init__(self, engine: Engine) -> None:
        self.engine: Any = engine

    @abstractmethod
    def shard(self) -> Shard:
        """Of the engine's own rows, of which it must have some."""

    @abstractmethod
    def merged(
        self, layouts: tuple[Layout, ...], parts: Sequence[Shard], codes: Sequence[Codes]
    ) -> Any:
        """The state of all their rows, in these layouts."""

    @abstractmethod
    def after_table(self, state: Any, shard: Shard | None, table: Table) -> Any:
        """A `state`, whose shard this is, with the table's rows too; None if it has none."""

    def wild_rows(self, state: Any, table: Table) -> Wild:
        """Those of a table that a `state` which has taken it shows to be impossible."""
        engine = self.engine
        evidence, _ = engine.evidence(state, np.empty((0, engine.encoder.width)))
        return tables.wild_rows(engine.rules(), evidence, lambda by: table.next_pass(_Farthest(by)))

    def journal(self, state: Any) -> Any:
        """What a later retraction may need of the engine's `state`, beside its shard."""
        return None

    def with_journals(self, state: Any, journals: Sequence[Any], codes: Sequence[Codes]) -> Any:
        """A state that was merged from shards with these journals."""
        return state

    def with_journal_of_table(self, state: Any, earlier: Any, table: Table) -> Any:
        """A state that had the `earlier` journal, and has since taken the table."""
        return state

    def check_limits(self, layouts: Sequence[Layout]) -> None:  # noqa: B027
        """Refuse columns that no state of this engine could hold."""

    def united_options(self, options: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """The options that shards need not share, as a model of all their rows should have them."""
        return {}


def united_layouts(
    encoder: Encoder, shards: Sequence[Sequence[Layout]], codes: Sequence[Codes]
) -> tuple[Layout, ...]:
    """One for each formula, from each shard's own."""
    return tuple(
        union.unite_layouts(own, codes, union.common_curves(own, [a.text for a in formula.axes]))
        for formula, own in zip(encoder.formulas, zip(*shards, strict=True), strict=True)
    )
