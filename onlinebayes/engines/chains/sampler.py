"""What a sampler gives the driver.

A sampler is built from the present rows and is never saved: after a load it is built again, so
whatever it caches must be a pure function of the rows and the state. The state is one `@saved`
object for all chains, and may hold tuning that they share. The driver owns one generator a chain,
the counters and the draws. For each set of rows it calls

    start or carry;  for each stage of `warm_up`: run ... run, adapt;  run, run, ...

and may save, stop and load between any two calls. The lengths of the runs follow from counts
alone, so two short runs need not give the bits of one long run. BLAS is held to one thread
throughout. The protocol is structural, so a class under `inference/` meets it without importing it.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from numpy.random import Generator

from onlinebayes.numerics.arrays import Floats, Ints

State = TypeVar("State")

Ragged = tuple[Ints, Floats]
"""Records whose number varies by draw, such as clusters: each draw's count, then one row each."""

Move = Callable[[int, Floats], Floats]
"""`move(formula, gamma)` takes coefficients `(..., p_old)` to the new basis, `(..., p_new)`."""


class Sampler(Protocol[State]):
    """Only `run` changes a state in place. The other methods return a new one, or the same."""

    @property
    def width(self) -> int:
        """The numbers recorded for each draw."""

    def start(self, rngs: Sequence[Generator]) -> State:
        """Dispersed starting points, one chain for each generator."""

    def carry(self, state: State, kept: Ints, move: Move, rngs: Sequence[Generator]) -> State:
        """Continue, on this sampler's rows and design, from a state reached on earlier ones.

        The first `len(kept)` rows are the earlier rows at those positions, and the rest are new.
        `state` may come from any moment: mid-warm-up, or straight from `refresh`.
        """

    def warm_up(self, state: State, carried: bool) -> Sequence[int]:
        """The sweeps in each stage of warm-up. Asked once, after `start` or `carry`."""

    def adapt(self, state: State, stage: int, draws: Floats) -> State:
        """Tune after a stage, from its draws `(chains, sweeps, width)`."""

    def prepare(self, state: State) -> float:
        """Build any caches that `run` needs, and guess the seconds that one sweep takes.

        Called on one thread, before the first run with a new, adapted or loaded state. The guess
        sets the length of the runs, so it must come from sizes and never from a clock. Within a
        factor of three is close enough.
        """

    def run(self, state: State, chain: int, rng: Generator, out: Floats) -> Ragged | None:
        """Advance one chain by `len(out)` sweeps and record each in a row of `out`.

        `out` is C-contiguous float64. Chains run on threads at once, so touch only this one's part
        of the state. A sweep is whatever makes one draw: several moves, if they are cheap.
        """

    def refresh(
        self, state: State, rngs: Sequence[Generator]
    ) -> tuple[State, Floats, Ragged | None]:
        """A fixed few sweeps for forecasts, straight after `carry`, with no warm-up or `prepare`.

        Returns the state and draws `(draws, width)` from as few of the chains as it likes. It runs
        whenever a twentieth of the rows are new, so a row of a stream pays twenty times what
        building the sampler, `carry` and `refresh` together cost for one row held.
        """
