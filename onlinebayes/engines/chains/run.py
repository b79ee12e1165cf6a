"""Chains on one set of rows: their state, and the step that advances them all by a block.

Every length here follows from counts and from the sampler's guess of a sweep's cost, never from
the clock or from what a caller asked for. So any way of stopping and going on gives the same bits.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

from onlinebayes.engines.chains.draws import DrawBlock, Draws
from onlinebayes.engines.chains.sampler import Sampler
from onlinebayes.records import saved

_BLOCK_SECONDS = 0.05  # of one chain: how long Ctrl-C may have to wait
_BLOCK_VALUES = 2**20
_THREADED_SECONDS = 0.001  # a shorter block is not worth handing to a thread
_ROUND_LENGTHS = (1000, 500, 250, 50, 10, 2, 1)  # so that round totals waste no sweeps

Map = Callable[[Callable[[int], Any], Iterable[int]], Iterable[Any]]


@saved
@dataclass
class Run:
    """`draws` are those of the present stage of warm-up, and after the last one the real ones."""

    state: Any
    rngs: list[Generator]
    stages: tuple[int, ...] | None = None  # None until warm-up is planned
    carried: bool = False
    stage: int = 0
    draws: Draws = field(default_factory=Draws)
    shown: int = 0  # the sweeps asked for and made; a block may have run past them
    next_check: int = 0

    @property
    def warming(self) -> bool:
        return self.stages is None or self.stage < len(self.stages)

    @property
    def warm_up_sweeps(self) -> int:
        """How many are done."""
        return sum((self.stages or ())[: self.stage]) + self.warming * self.draws.sweeps

    @property
    def sweeps(self) -> int:
        """How many are done after warm-up."""
        return 0 if self.warming else self.draws.sweeps


class Stepper:
    """Advances a run. `threaded_map` spreads the chains over threads when that pays."""

    def __init__(self, sampler: Sampler[Any], run: Run, threaded_map: Map = map) -> None:
        self._sampler, self._run, self._threaded_map = sampler, run, threaded_map
        if run.stages is None:
            run.stages = tuple(int(n) for n in sampler.warm_up(run.state, run.carried))
        self.sweep_seconds = sampler.prepare(run.state)

    def step(self) -> None:
        """One block of sweeps, and the adaptation if that ends a stage of warm-up."""
        run, sampler = self._run, self._sampler
        longest = min(_BLOCK_SECONDS / self.sweep_seconds, _BLOCK_VALUES / sampler.width)
        if not run.warming:
            longest = min(longest, max(250, run.draws.sweeps / 4))
            length = next((n for n in _ROUND_LENGTHS if n <= longest), 1)
            run.draws = run.draws.extended(self._block(length)).bounded()
            return
        assert run.stages is not None
        remaining = run.stages[run.stage] - run.draws.sweeps
        length = min(remaining, max(1, int(longest)))
        if length < remaining:
            run.draws = run.draws.extended(self._block(length))
            return
        earlier = [block.values for block in run.draws.blocks]
        values = np.concatenate([*earlier, self._block(length).values], axis=1)
        state = sampler.adapt(run.state, run.stage, values)
        run.state, run.stage, run.draws = state, run.stage + 1, Draws()
        self.sweep_seconds = sampler.prepare(state)

    def _block(self, length: int) -> DrawBlock:
        run, sampler = self._run, self._sampler
        values = np.empty((len(run.rngs), length, sampler.width))
        if not length:
            return DrawBlock(values, ())

        def advance(chain: int) -> Any:
            return sampler.run(run.state, chain, run.rngs[chain], values[chain])

        mapper: Map = self._threaded_map if length * self.sweep_seconds > _THREADED_SECONDS else map
        records = list(mapper(advance, range(len(run.rngs))))
        return DrawBlock(
            values, tuple((r[0].copy(), r[1].copy()) for r in records if r is not None)
        )
