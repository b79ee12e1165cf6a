"""The posterior of a law with several linear predictors, as plain arrays.

Theta is each part's gamma in turn, and then each part's eliminated effects. A shared log kappa is
one of its entries, so the dispersion that ends a position stays put.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.part_layouts import N_PARTS, PartLayouts, PartRows, diagonal, spans
from onlinebayes.design.priors import Law, LogNormal
from onlinebayes.engines.exact.target import variance_components
from onlinebayes.engines.streaming.parts.priors import PartPrior, of_part
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS
from onlinebayes.families.compound.counts import CompoundFamily
from onlinebayes.families.compound.family import Compound, Form, log_likelihood
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.components import FIRST, START, Components, log_law
from onlinebayes.numerics.jit import inline
from onlinebayes.numerics.methods import compiled_for_tuple

_STILL = LogNormal(0, 1).encoded((0.0, 0.0), 0.0)  # the law of the dispersion that is not used
_NUDGE = 1e-5  # of log kappa, for its prior's slope. An error there costs only acceptance.


class PartTarget(NamedTuple):
    """The fields that it shares with `Target` mean the same."""

    form: Form
    design: PartRows  # whose loadings are standardised
    counts: Floats
    censored: Floats
    transform: Floats
    n_groups: int
    fixed_precision: Floats  # for all of gamma, and zero at the penalised coefficients
    fixed_linear: Floats
    components: Components
    atoms: Floats
    kappa_column: int  # the stored column of a shared log kappa, or -1
    kappa_law: Floats

    @property
    def n_effects(self) -> int:
        return self.design.loadings.shape[1]

    @property
    def size(self) -> int:
        return self.transform.shape[1] + self.n_effects * self.n_groups

    @property
    def n_entries(self) -> int:
        return self.design.values.shape[1]

    def effects(self, position: Floats) -> Floats:
        """`(groups, effects)`."""
        own = position[self.transform.shape[1] : self.size]
        return own.reshape(self.n_effects, self.n_groups).T

    def linear_predictor(self, position: Floats) -> Floats:
        """`(rows, 3)`, offsets included."""
        design = self.design
        stored = self.transform @ position[: self.transform.shape[1]]
        found = design.offsets + (design.values * stored[design.columns]) @ _owners(
            design.entry_starts
        )
        if self.n_effects:
            effects = self.effects(position)[design.members]
            found += (design.loadings * effects) @ _owners(design.effect_starts)
        return found

    @compiled_for_tuple
    def log_likelihood(
        self, family: Family, position: Floats, scratch: Any, value: bool, slopes: bool
    ) -> float:
        """As `Target.log_likelihood`, with the prior of a shared kappa. It ignores `family`."""
        design = self.design
        stored = scratch.stored
        total = 0.0
        if self.kappa_column >= 0:
            total = log_law(self.kappa_law, stored[self.kappa_column])
            nudged = log_law(self.kappa_law, stored[self.kappa_column] + _NUDGE)
            scratch.stored_gradient[self.kappa_column] += (nudged - total) / _NUDGE
        for i in range(len(self.counts)):
            effect = self.transform.shape[1] + design.members[i]
            at = (
                _predictor(design, i, 0, stored, position[effect:], self.n_groups),
                _predictor(design, i, 1, stored, position[effect:], self.n_groups),
                _predictor(design, i, 2, stored, position[effect:], self.n_groups),
            )
            found = log_likelihood(self.form, self.counts[i], self.censored[i] > 0, at, value)
            total += found.value
            for k in range(N_PARTS if slopes else 0):
                slope = found.m if k == MEAN else found.k if k == LOG_KAPPA else found.z
                for a in range(design.entry_starts[k], design.entry_starts[k + 1]):
                    scratch.stored_gradient[design.columns[i, a]] += slope * design.values[i, a]
                for j in range(design.effect_starts[k], design.effect_starts[k + 1]):
                    scratch.gradient[effect + j * self.n_groups] += slope * design.loadings[i, j]
        return total


@inline
def _predictor(
    design: PartRows, i: int, part: int, stored: Floats, effects: Floats, n_groups: int
) -> float:
    """`effects` start at the row's own group."""
    total = design.offsets[i, part]
    for a in range(design.entry_starts[part], design.entry_starts[part + 1]):
        total += design.values[i, a] * stored[design.columns[i, a]]
    for j in range(design.effect_starts[part], design.effect_starts[part + 1]):
        total += design.loadings[i, j] * effects[j * n_groups]
    return total


def _owners(starts: Ints) -> Floats:
    """For each entry, a one under the predictor that it belongs to."""
    return np.repeat(np.eye(N_PARTS), np.diff(starts), axis=0)


@dataclass(frozen=True)
class Parts:
    """A model's parts in some bases: their priors, and where each stands in a position."""

    family: CompoundFamily
    prior: Mapping[str, Law]
    bases: Sequence[Basis]

    @property
    def compound(self) -> Compound:
        return self.family.compound

    @property
    def components(self) -> list[Any]:
        return [
            variance_components(basis, of_part(self.compound, self.prior, part))
            for part, basis in zip(self.compound.parts, self.bases, strict=True)
        ]

    @property
    def names(self) -> list[str]:
        """Of a position's hyperparameters, the unused dispersion last."""
        pairs = zip(self.compound.parts, self.components, strict=True)
        return [*(self.compound.label(part, name) for part, own in pairs for name in own.names), ""]

    def places(self) -> tuple[list[slice], list[slice], list[slice]]:
        """In a position: each part's gamma, its eliminated effects, and its hyperparameters."""
        sizes = [basis.size for basis in self.bases]
        sizes += [len(each.names) * each.count for each in map(GroupEffects, self.bases)]
        sizes += [len(each.names) for each in self.components]
        found = spans(sizes)
        n = len(self.bases)
        return found[:n], found[n : 2 * n], found[2 * n :]

    def priors(self, rows: Floats) -> list[PartPrior]:
        totals = np.zeros(N_PARTS + 1)
        totals[MEAN] = self.bases[0].layout.offset(rows).sum()
        totals[-1] = rows[:, self.bases[0].encoder.response_slot()].sum()
        return [
            PartPrior.of(self.family, self.prior, part, basis, totals)
            for part, basis in zip(self.compound.parts, self.bases, strict=True)
        ]

    def target(self, rows: Floats) -> PartTarget:
        """With the variational model's priors."""
        encoder = self.bases[0].encoder
        layouts = PartLayouts(tuple(basis.layout for basis in self.bases), self.compound.parts)
        counts = np.array(rows[:, encoder.response_slot()])
        if any(each.groupings for each in layouts.layouts):
            self.family.check_grouped(counts, np.ones(len(counts)))
        flag = encoder.extra_slot("censored")
        loadings = np.vstack([GroupEffects(basis).entries(rows)[1] for basis in self.bases])
        design = layouts.expand(rows, self.compound.constants)
        precisions = []
        linears = []
        for own, basis in zip(self.priors(rows), self.bases, strict=True):
            precisions.append(np.pad(own.fixed[0], (0, basis.size - basis.n_fixed)))
            linears.append(np.pad(own.fixed[1], (0, basis.size - basis.n_fixed)))
        law, power = self.family.plain.prior() or (LogNormal(0, 1), 0.0)
        return PartTarget(
            form=self.compound.form,
            design=design._replace(loadings=np.ascontiguousarray(loadings.T)),
            counts=counts,
            censored=np.zeros(len(rows)) if flag is None else np.array(rows[:, flag]),
            transform=diagonal([basis.fitted_transform for basis in self.bases]),
            n_groups=layouts.n_groups,
            fixed_precision=diagonal(precisions),
            fixed_linear=np.concatenate(linears),
            components=self._encoded(),
            atoms=np.zeros(1),
            kappa_column=layouts.columns[1].start if self.compound.shared_kappa else -1,
            kappa_law=np.array(law.encoded(slope=power)),
        )

    def _encoded(self) -> Components:
        gammas, effects, hyperparameters = self.places()
        all_spans = []
        all_laws = []
        for j, components in enumerate(self.components):
            own, laws = components.encoded(LOG_SD_BOUNDS)
            size = self.bases[j].size
            own[:, START] += np.where(
                own[:, START] < size, gammas[j].start, effects[j].start - size
            )
            own[:, FIRST] += hyperparameters[j].start - hyperparameters[0].start
            all_spans.append(own)
            all_laws.append(laws)
        return Components(np.vstack(all_spans), np.vstack([*all_laws, _STILL]))
