"""Chains on one set of rows: their state, and the step that advances them all by a block.

Every length here follows from counts and from the sampler's guess of a sweep's cost, never from
the clock or from what a caller asked for. So any way of stopping and going on gives the same bits.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

from onlinebayes.engines.chains.digest import Digest, Reader
from onlinebayes.engines.chains.draws import DrawBlock, Draws
from onlinebayes.engines.chains.sampler import Sampler
from onlinebayes.numerics.threads import Map
from onlinebayes.records import saved

_BLOCK_SECONDS = 0.05  # of one chain: how long Ctrl-C may have to wait
_BLOCK_VALUES = 2**20  # of one chain: 8 MiB, so that a block is small beside the bound on draws
_EARLY_BLOCK_SWEEPS = 250  # early blocks are short, since a block may run past the goal,
_LATE_BLOCK_SHARE = 0.25  # and later ones are at most this share of the sweeps made
_THREADED_SECONDS = 0.001  # a shorter block is not worth handing to a thread
_ROUND_LENGTHS = (1000, 500, 250, 50, 10, 2, 1)  # so that round totals waste no sweeps


@saved("run")
@dataclass
class Run:
    """`draws` are those of the present stage of warm-up, and after the last one the real ones."""

    state: Any
    rngs: list[Generator]  # one for each chain
    stages: tuple[int, ...] | None = None  # the sweeps in each stage of warm-up, once planned
    carried: bool = False  # whether the state comes from a run on earlier rows
    stage: int = 0
    draws: Draws = field(default_factory=Draws)
    shown: int = 0  # the sweeps asked for and made; a block may have run past them
    next_check: int = 0  # the sweep at which convergence is next judged; 0 before the first
    digest: Digest | None = None  # of the real draws, once they are too wide

    @property
    def warming(self) -> bool:
        return self.stages is None or self.stage < len(self.stages)

    @property
    def warm_up_sweeps(self) -> int:
        """The sweeps of warm-up made so far."""
        return sum((self.stages or ())[: self.stage]) + self.warming * self.draws.sweeps

    @property
    def sweeps(self) -> int:
        """The sweeps made since warm-up ended."""
        return 0 if self.warming else self.draws.sweeps


class Stepper:
    """Advances a run. `threaded_map` spreads the chains over threads when that pays."""

    def __init__(
        self, sampler: Sampler[Any], run: Run, reader: Reader, threaded_map: Map = map
    ) -> None:
        self._reader = reader
        self._sampler = sampler
        self._run = run
        self._threaded_map = threaded_map
        if run.stages is None:
            run.stages = tuple(int(n) for n in sampler.warm_up(run.state, run.carried))
        self.sweep_seconds = sampler.prepare(run.state)

    def step(self) -> None:
        """One block of sweeps, and the adaptation if that ends a stage of warm-up."""
        run, sampler = self._run, self._sampler
        longest = min(_BLOCK_SECONDS / self.sweep_seconds, _BLOCK_VALUES / sampler.width)
        if not run.warming:
            longest = min(longest, max(_EARLY_BLOCK_SWEEPS, _LATE_BLOCK_SHARE * run.draws.sweeps))
            length = next((n for n in _ROUND_LENGTHS if n <= longest), 1)
            self._keep(self._block(length))
            return
        assert run.stages is not None
        remaining = run.stages[run.stage] - run.draws.sweeps
        length = min(remaining, max(1, int(longest)))
        if length < remaining:
            run.draws = run.draws.extended(self._block(length)).narrowed()
            return
        earlier = [block.values for block in run.draws.blocks]
        values = np.concatenate([*earlier, self._block(length).values], axis=1)
        state = sampler.adapt(run.state, run.stage, values)
        # In one statement, so that a second Ctrl-C cannot come between the parts.
        run.state = state
        run.stage = run.stage + 1
        run.draws = Draws()
        self.sweep_seconds = sampler.prepare(state)

    def _keep(self, block: DrawBlock) -> None:
        run = self._run
        draws = run.draws.extended(block).bounded()
        digest = run.digest and run.digest.extended(block.values, self._reader)
        if draws.are_too_wide:
            digest = digest or Digest.of(draws, self._reader)
            draws = draws.halved()
        run.draws, run.digest = draws, digest

    def _block(self, length: int) -> DrawBlock:
        run, sampler = self._run, self._sampler
        values = np.empty((len(run.rngs), length, sampler.width))
        if not length:
            return DrawBlock(values, ())

        def advance(chain: int) -> Any:
            return sampler.run(run.state, chain, run.rngs[chain], values[chain])

        mapper: Map = self._threaded_map if length * self.sweep_seconds > _THREADED_SECONDS else map
        records = list(mapper(advance, range(len(run.rngs))))
        copies = tuple((counts.copy(), rows.copy()) for counts, rows in filter(None, records))
        return DrawBlock(values, copies)
