"""A drifting model's past, when its group terms gain slopes that were zero in every row."""

from dataclasses import replace

import numpy as np

from onlinebayes.design.blocks import Grouping
from onlinebayes.design.parts import part_slots
from onlinebayes.engines.streaming.drift.past import Past
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.posterior.levels import Levels

_INTERCEPT = -1  # stands among the slots of a term's slopes


def with_more_slopes(spec: Spec, past: Past) -> Past | None:
    """In the formula of `spec`; or None, if a shock at each time has become a group term."""
    before = past.layout.groupings
    past = past.extended(spec)
    if past.levels is None or past.sums is None or past.estimate is None:
        return past
    after = past.layout.groupings
    if len(before) != len(after):
        return None
    pairs = list(zip(before, after, strict=True))
    return replace(
        past,
        levels=_widened(past.levels, part_slots(spec.encoder), pairs),
        sums=replace(past.sums, sensitivities=None),
        estimate=replace(past.estimate, groups=np.empty(0)),
    )


def _widened(
    levels: Levels, slots: tuple[int, ...], pairs: list[tuple[Grouping, Grouping]]
) -> Levels:
    """Each new effect is a level of its own, and standard normal. A fit then exchanges that prior
    for the term's."""
    n_drifting = len(levels.slots) - sum(len(_effects(old)) for old, _ in pairs)
    kept = {part: part for part in range(n_drifting)}
    loadings = list(levels.loadings[:n_drifting])
    first = n_drifting
    for old, new in pairs:
        columns = {slot: column for column, slot in enumerate([_INTERCEPT, *new.slopes])}
        moved = [columns[slot] for slot in (_INTERCEPT, *old.slopes)]
        for effect in _effects(new):
            line = np.zeros(levels.loadings.shape[1])
            if effect in _effects(old):
                source = kept[len(loadings)] = first + _effects(old).index(effect)
                line[moved] = levels.loadings[source, : len(moved)]
            else:
                line[columns[effect]] = 1.0
            loadings.append(line)
        first += len(_effects(old))
    return replace(levels.with_parts(slots, kept), loadings=np.array(loadings))


def _effects(grouping: Grouping) -> list[int]:
    return [_INTERCEPT] * grouping.intercept + list(grouping.slopes)
