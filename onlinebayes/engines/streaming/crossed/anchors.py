"""How a sparse fit takes a prior that ties some cells together.

Each effect that it involves gets an *anchor*: a further dense variable, which differs from it by a
little noise. That alone changes nothing. The prior is then put on gamma and the anchors, so the
effects' own precision keeps its pattern.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.crossed.sums import TierSums
from onlinebayes.engines.streaming.thinning import SEED
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.elimination import Reduced, factorise
from onlinebayes.numerics.restrictions import Restrictions

_STIFFNESS = 400  # over the prior's precision, so that the anchors' noises add 0.1% to its sd


class Anchors(NamedTuple):
    """Of these `effects`, by noises of precision `stiffness`. The prior is on gamma, then them."""

    effects: Ints
    stiffness: Floats
    precision: Floats
    linear: Floats

    @staticmethod
    def of(restrictions: Restrictions | None, size: int, others: Ints) -> "Anchors":
        """The `restrictions` weigh gamma, which has this `size`, and then the effects.

        Some `others` are anchored too, as stiffly as any.
        """
        if restrictions is None:
            return Anchors(
                np.empty(0, np.int64), np.empty(0), np.zeros((size, size)), np.zeros(size)
            )
        places = np.union1d(np.r_[:size, size + others], restrictions.weights.indices)
        weights = restrictions.weights[:, places].toarray()
        on_effects = weights[:, size:]
        strengths = 1 + np.abs(restrictions.precision).sum(axis=1)
        stiffness = _STIFFNESS * (strengths * np.count_nonzero(on_effects, axis=1)) @ on_effects**2
        stiffness[np.isin(places[size:] - size, others)] = stiffness.max(initial=1.0)
        precision = weights.T @ restrictions.precision @ weights
        return Anchors(places[size:] - size, stiffness, precision, restrictions.linear @ weights)

    def add(self, sums: TierSums) -> None:
        """Their noises' precision, to that of the effects."""
        sums.blocks.values[sums.blocks.starts[self.effects + 1] - 1] += self.stiffness
        shape = len(self.effects), sums.noise.shape[1]
        signs = np.random.default_rng([SEED, 1]).choice([-1.0, 1.0], shape)
        sums.noise[self.effects] += np.sqrt(self.stiffness)[:, None] * signs


class Eliminated:
    """A quadratic in gamma and the `anchors`, with their prior, as one in gamma: `reduced`."""

    def __init__(self, anchors: Anchors, precision: Floats, linear: Floats, n_stored: int) -> None:
        precision = precision + anchors.precision
        linear = linear + anchors.linear
        size = len(linear) - len(anchors.effects)
        self._root = factorise(precision[size:, size:])[1] if len(anchors.effects) else np.eye(0)
        self._lines = self._root @ np.column_stack([linear[size:], -precision[size:, :size]])
        taken = self._lines[:, 1:].T @ self._lines
        no_levels = np.empty((1, 0, n_stored + 1))
        own = precision[:size, :size] - taken[:, 1:], linear[:size] + taken[:, 0]
        self.reduced = Reduced(*own, no_levels)

    def joint(self, mean: Floats, root: Floats) -> Floats:
        """From gamma's posterior: a line for each of it and the anchors, its mean and its gains."""
        gamma = np.column_stack([mean, root])
        given = self._lines[:, 1:] @ gamma
        given[:, 0] += self._lines[:, 0]
        no_gains = np.zeros((len(mean), len(self._root)))
        return np.block([[gamma, no_gains], [self._root.T @ given, self._root.T]])
