"""A static model's sums, when its eliminated groups gain slopes that were zero in every row."""

from dataclasses import replace

import numpy as np

from onlinebayes.design.layout import Grouping
from onlinebayes.engines.streaming.fit import converge
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.refit import refit
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.stream import StaticStream
from onlinebayes.engines.streaming.sums import SiteSums


def with_more_slopes(spec: Spec, stream: StaticStream) -> StaticStream | None:
    """In the formula of `spec`; or None, if it is another grouping that gains its first slope."""
    before = stream.memory.layout
    stream = stream.extended(spec)
    memory = stream.memory
    old = before.grouping
    new = memory.layout.grouping
    if old is None or new is None or old == new:
        return None
    frozen = memory.frozen and padded(memory.frozen, old, new)
    hyper = Hyperparameters(memory.hyper.dispersion)
    memory = replace(memory, frozen=frozen, posterior=None, hyper=hyper)
    held = stream.buffer.held
    if len(held):
        return StaticStream.after(spec, refit(spec, memory, None, held, surprised=False))
    fit = converge(memory.likelihood(spec, held, np.empty(0)), None, hyper)
    return StaticStream.after(spec, memory.holding(fit.likelihood, fit.solution))


def padded(frozen: SiteSums, old: Grouping, new: Grouping) -> SiteSums:
    """With zeros in each group's sums for the new effects."""
    n_groups, _, _, n_lanes = frozen.groups.shape
    p = len(frozen.dense)
    d = new.intercept + len(new.slopes)
    effects = [0] * new.intercept + [new.intercept + new.slopes.index(s) for s in old.slopes]
    columns = [*range(p), *(p + effect for effect in effects), p + d]
    groups = np.zeros((n_groups, d, p + d + 1, n_lanes))
    groups[:, np.array(effects)[:, None], columns] = frozen.groups
    return replace(frozen, groups=groups)
