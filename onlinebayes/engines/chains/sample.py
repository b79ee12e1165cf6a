"""The draws of all chains at one moment."""

from typing import Any, NamedTuple

from onlinebayes.design.basis import Basis
from onlinebayes.engines.chains.draws import DrawBlock, join_records
from onlinebayes.engines.chains.sampler import Ragged
from onlinebayes.numerics.arrays import Floats


class Sample(NamedTuple):
    """`draws` are `(chains, draws, width)`, as the sampler recorded them, in these `bases`.

    `records` run chain by chain. `state` is the sampler's, which says what a draw's entries are.
    Of a run with a `Digest`, the `stretches` take each entry's sd to the whole run's, and the
    errors' `law` has all its draws.
    """

    bases: list[Basis]
    state: Any
    draws: Floats
    records: Ragged | None
    stretches: Floats | None = None
    law: Floats | None = None

    @staticmethod
    def of(bases: list[Basis], state: Any, block: DrawBlock) -> "Sample":
        records = join_records(block.records) if block.records else None
        return Sample(bases, state, block.values, records)

    @property
    def flat(self) -> Floats:
        """`(draws, width)`, one chain after another."""
        return self.draws.reshape(-1, self.draws.shape[-1])
