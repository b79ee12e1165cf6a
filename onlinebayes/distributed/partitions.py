"""One pass over a table in partitions, as two functions that any scheduler can call.

`summarise` maps a partition to a tally, and `combine` reduces consecutive tallies to one. Jobs and
tallies travel as bytes: a task then has its own copy, and a scheduler knows their true size.
"""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.encoder import Vocabulary
from onlinebayes.design.union import Codes, unite_vocabularies
from onlinebayes.engines.merger import Chunk, Statistic
from onlinebayes.engines.screening.screen import Screen, Wild
from onlinebayes.errors import DataError
from onlinebayes.numerics.threads import one_blas_thread, one_core

CHANGED = (
    "The table changed between two passes. Call persist() on it, or write it to files, and try "
    "again."
)
_CHUNK = 1 << 18  # rows coded at a time, which bounds what a task needs beside its partition


class Job(NamedTuple):
    """`model` has no rows. With `closed`, the `vocabulary` is the whole table's already.

    So it is if there are `wild` rows to set aside.
    """

    model: Any
    vocabulary: Vocabulary
    closed: bool
    statistic: Statistic
    wild: Wild | None = None


class Tally(NamedTuple):
    """`sizes` has the usable rows of each partition that has any. `n_blank` rows held nothing."""

    sizes: dict[int, int]
    n_dropped: int = 0
    n_blank: int = 0
    vocabulary: Vocabulary | None = None
    found: Any = None
    name: str = ""
    leads: bool = False  # whether it begins at the model's first row
    n_unexposed: int = 0
    screen: Screen | None = None  # with the rows that look wild in their own chunk

    @property
    def n_taken(self) -> int:
        waiting = len(self.screen.waiting) if self.screen else 0
        return sum(self.sizes.values()) + self.n_unexposed + waiting


def summarise(message: bytes, number: int, partition: Any) -> bytes:
    """The tally of a pandas table."""
    job = pickle.loads(message)
    total = Tally({})
    try:
        with one_blas_thread(), one_core():
            for tally in _tallies(job, number, partition):
                total = join(job, [total, tally])
    except DataError as error:
        raise DataError(f"In partition {number}: {error}") from None
    return pickle.dumps(total)


def combine(message: bytes, *tallies: bytes) -> bytes:
    with one_blas_thread(), one_core():
        return pickle.dumps(join(pickle.loads(message), [*map(pickle.loads, tallies)]))


def join(job: Job, tallies: Sequence[Tally]) -> Tally:
    sizes: dict[int, int] = {}
    for tally in tallies:
        for number, size in tally.sizes.items():
            sizes[number] = sizes.get(number, 0) + size
    dropped = sum(t.n_dropped for t in tallies)
    blank = sum(t.n_blank for t in tallies)
    unexposed = sum(t.n_unexposed for t in tallies)
    total = Tally(sizes, dropped, blank, leads=tallies[0].leads, n_unexposed=unexposed)
    if screened := [(each.screen, each.n_taken) for each in tallies if each.screen]:
        total = total._replace(screen=Screen.united(*zip(*screened, strict=True)))
    if not (filled := [each for each in tallies if each.found is not None]):
        return total
    found = [each.found for each in filled]
    vocabulary = filled[0].vocabulary
    if total.leads and not filled[0].leads:
        found[0] = job.statistic.leading(found[0])
    if len(filled) > 1:
        codes = [_unchanged(job.vocabulary)] * len(filled)
        if not job.closed:
            vocabulary, codes = unite_vocabularies([(t.name, t.vocabulary) for t in filled])  # type: ignore[misc]
        job.model.engine.encoder.restore(vocabulary or job.vocabulary)
        found = [job.statistic.join(job.model.engine, found, codes)]
    return total._replace(vocabulary=vocabulary, found=found[0], name=filled[0].name)


def _unchanged(vocabulary: Vocabulary) -> Codes:
    return {slot: np.arange(len(labels)) for slot, labels, _ in vocabulary.levels}


def _tallies(job: Job, number: int, partition: Any) -> Iterator[Tally]:
    encoder = job.model.engine.encoder
    start = 0
    encoder.restore(job.vocabulary)
    known = sum(map(len, encoder.levels.values()))
    count = -(-len(partition) // _CHUNK)
    for place in range(count):
        part = partition.iloc[
            len(partition) * place // count : len(partition) * (place + 1) // count
        ]
        try:
            rows, dropped, unexposed = encoder.take(part)
        except DataError:
            encoder.read(partition)  # fails too, and counts the row from the partition's start
            raise
        if job.closed and sum(map(len, encoder.levels.values())) != known:
            raise DataError(CHANGED)
        blank = len(part) - len(rows) - dropped - unexposed
        tally = Tally({}, dropped, blank, n_unexposed=unexposed)
        if len(rows):
            screen, rows = job.model.engine.screened_alone(rows, job.wild)
            tally = tally._replace(screen=screen)
        if len(rows):
            tally = tally._replace(
                sizes={number: len(rows)},
                vocabulary=None if job.closed else encoder.vocabulary(),
                found=job.statistic.measure(
                    job.model.engine, Chunk(rows, number, start, 1 / count)
                ),
                name=f"partition {number}",
            )
        start += len(rows)
        yield tally
