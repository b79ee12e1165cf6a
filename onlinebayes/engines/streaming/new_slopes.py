"""A static model's sums, when its groups gain slopes that were zero in every row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.fit import converge
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.parts.sums import PartSums
from onlinebayes.engines.streaming.refit import refit
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.stream import StaticStream
from onlinebayes.engines.streaming.sums import SiteSums

Sums = TypeVar("Sums", SiteSums, PartSums)


def with_more_slopes(spec: Spec, stream: StaticStream) -> StaticStream:
    """In the formula of `spec`."""
    before = stream.memory.layout
    stream = stream.extended(spec)
    memory = stream.memory
    frozen = memory.frozen and padded(memory.frozen, [before], [memory.layout])
    hyper = Hyperparameters(memory.hyper.dispersion)
    memory = replace(memory, frozen=frozen, posterior=None, hyper=hyper)
    held = stream.buffer.held
    if len(held):
        return StaticStream.after(spec, refit(spec, memory, None, held, surprised=False))
    fit = converge(memory.likelihood(spec, held, np.empty(0)), None, hyper)
    return StaticStream.after(spec, memory.holding(fit.likelihood, fit.solution))


def padded(frozen: Sums, olds: Sequence[Layout], news: Sequence[Layout]) -> Sums:
    """With zeros in each group's sums for the new effects, of layouts that stand side by side."""
    before, after = _effects(olds), _effects(news)
    if before == after:
        return frozen
    p: int = len(frozen.dense)
    d = len(after)
    effects: list[int] = [after.index(each) for each in before]
    columns = [*range(p), *(p + effect for effect in effects), p + d]
    groups = np.zeros((len(frozen.groups), d, p + d + 1, *frozen.groups.shape[3:]))
    groups[:, np.array(effects)[:, None], columns] = frozen.groups
    return replace(frozen, groups=groups)


def _effects(layouts: Sequence[Layout]) -> list[tuple[int, Block]]:
    groupings = enumerate(each.grouping for each in layouts)
    return [(j, block) for j, each in groupings if each for block in each.blocks]
