"""What a sparse model needs of the dense one that it was, or may become, for each kind of law."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.design.union import Codes
from onlinebayes.engines.streaming import retraction, shards
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.memory import Memory
from onlinebayes.engines.streaming.new_slopes import padded
from onlinebayes.engines.streaming.parts import merger as part_shards
from onlinebayes.engines.streaming.parts import retraction as part_retraction
from onlinebayes.engines.streaming.parts.memory import PartMemory
from onlinebayes.engines.streaming.parts.solver import Sds
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.stream import PartStream
from onlinebayes.engines.streaming.parts.sums import PartSums
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.stream import StaticStream
from onlinebayes.engines.streaming.summing import PLAIN
from onlinebayes.engines.streaming.sums import SiteSums
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.lanes import LANES

Sums = tuple[Floats, Floats]
"""`dense` and `groups`, as one lane of `SiteSums` has them."""


class PlainForm:
    """Of a law with one predictor."""

    start = staticmethod(Memory.start)
    without = staticmethod(retraction.without)

    @staticmethod
    def layouts(memory: Memory) -> PartLayouts:
        return PartLayouts((memory.layout,), (MEAN,))

    @staticmethod
    def moved(memory: Memory, layouts: PartLayouts, codes: Codes, weight: float) -> shards.Summand:
        return shards.moved(memory, layouts.layouts[0], codes, weight)

    @staticmethod
    def outline(frozen: SiteSums) -> tuple[Sums, Sums, float, float]:
        """The `plain`, `occupied`, `response` and `offset` of `Unsealed`."""
        _, response, offset, _ = frozen.plain_sums()
        return frozen.at(np.eye(LANES)[PLAIN]), frozen.at(np.ones(LANES)), response, offset

    @staticmethod
    def extended(spec: Spec, memory: Memory) -> Memory:
        """With the layout and the sums of a formula that has more numeric columns or slopes."""
        before = memory.layout
        layout = before.extended(spec.encoder)
        assert memory.frozen is not None
        frozen = padded(memory.frozen.transferred(before.transfer(layout)), [before], [layout])
        hyper = Hyperparameters(memory.hyper.dispersion)
        return replace(memory, layout=layout, frozen=frozen, hyper=hyper)

    @staticmethod
    def fitted(
        spec: Spec, layouts: PartLayouts, live: tuple[Floats, Floats], moved: Sequence[Any], at: Any
    ) -> StaticStream:
        """To `live` rows with their weights, and `moved` memories. `at` has `now` and `top`."""
        summands = [shards.Summand(None, *live, at.top), *moved]
        return shards.resumed(shards.fit_afresh(spec, layouts.layouts[0], summands), at.now, at.top)


class PartForm:
    """The same, of a law with several."""

    start = staticmethod(PartMemory.start)
    without = staticmethod(part_retraction.without)
    moved = staticmethod(part_shards.moved)

    @staticmethod
    def layouts(memory: PartMemory) -> PartLayouts:
        return memory.layouts

    @staticmethod
    def outline(frozen: PartSums) -> tuple[Sums, Sums, float, float]:
        """No prior rests on the plain sums of eliminated groups, which it lacks."""
        plain = np.pad(frozen.gram / 2, ((0, 0), (0, 1))), np.empty(0)
        return plain, (frozen.dense, frozen.groups), frozen.totals[-1], frozen.totals[MEAN]

    @staticmethod
    def extended(spec: Spec, memory: PartMemory) -> PartMemory:
        before = memory.layouts
        layouts = before.extended(spec.encoder)
        assert memory.frozen is not None
        frozen = memory.frozen.transferred(before.transfer(layouts))
        frozen = padded(frozen, before.layouts, layouts.layouts)
        sds = tuple(Sds({}) for _ in layouts.parts)
        return replace(memory, layouts=layouts, frozen=frozen, sds=sds)

    @staticmethod
    def fitted(
        spec: Any, layouts: PartLayouts, live: tuple[Floats, Floats], moved: Sequence[Any], at: Any
    ) -> PartStream:
        total = part_shards.added([PartMemory(layouts, None, *live), *moved])
        total = replace(total, now=at.now, top=at.top)
        return PartStream.resumed(spec, total, part_shards.fit_afresh(spec, total))


def form_of(spec_or_memory: Spec | Memory | PartMemory) -> Any:
    return PartForm if isinstance(spec_or_memory, PartSpec | PartMemory) else PlainForm
