"""The variance components of all the equations, placed in θ."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onlinebayes.design.components import Component, encode, recorded, sd_mask
from onlinebayes.design.priors import Law
from onlinebayes.design.sampled_tiers import SampledComponents
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.numerics.arrays import Floats


class StackedComponents:
    """Dense ones come first. `priors` holds each equation's laws by name.

    By default an sd is half-Cauchy, as wide as its equation's response. `names` has the equation
    and the name of each parameter. A chain's `sds` record those, with sds for their logarithms.
    """

    def __init__(self, stack: Stack, priors: Sequence[Mapping[str, Law]]) -> None:
        self.by_equation = [
            SampledComponents(basis, prior, pilot.spread)
            for basis, prior, pilot in zip(stack.bases, priors, stack.pilots, strict=True)
        ]
        placed = [
            (int(stack.places[j][each.start]), j, each)
            for j, own in enumerate(self.by_equation)
            for each in own.components
        ]
        self.names: list[tuple[int, str]] = []
        self._components: list[Component] = []
        for start, j, each in sorted(placed, key=lambda entry: entry[0]):
            if start >= stack.n_dense:  # a system holds the levels' effects by blocks
                start = stack.n_dense + (start - stack.n_dense) * stack.n_levels
            self._components.append(replace(each, start=start, first=len(self.names)))
            self.names += [(j, name) for name in each.names]
        self.is_sd = sd_mask(self._components)
        self.encoded = encode(self._components)
        self.mode = np.concatenate([np.empty(0), *map(Component.prior_mode, self._components)])

    def near_prior_mode(self, shifts: Floats | float = 0.0) -> Floats:
        """A chain's record of the likeliest parameters a priori, plus these shifts."""
        return recorded(self.mode + shifts, self.is_sd)

    def report(self, records: Floats) -> Floats:
        """The values that `names` names, for records with any leading axes."""
        parameters = np.log(records, out=records.copy(), where=self.is_sd)
        parts = (each.report(parameters[..., each.parameters]) for each in self._components)
        return np.concatenate([records[..., :0], *parts], axis=-1)
