"""A model's variance components: the sds of its smooths and group terms, and their correlations.

Engines work with *parameters*, on standardised variables: for each component its log sds, and then
the free entries of a root of its correlation, as `numerics.components` lays them out. Users name
priors for, and read, the sds and correlations in the data's own units.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.priors import UNBOUNDED, HalfCauchy, Law, LogNormal
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.components import Components

Kind = Literal["sd", "correlation"]

CORRELATION_PRIOR = "root entry Normal(0, 1)"
_ROOT_ENTRY = LogNormal(0, 1)  # kernels take the law of a parameter's exponential


@dataclass(frozen=True, eq=False)
class Component:
    """One smooth curve or group term: `width` blocks of `count` coefficients, from `start`.

    The eliminated grouping's coefficients follow gamma. `laws` are the sds' priors in the data's
    units, where a standardised sd is divided by its entry of `units`. `first` is the place of the
    component's first parameter among the model's. Its methods take its own parameters alone,
    with any leading axes.
    """

    term: str
    names: list[str]
    laws: list[Law]
    units: Floats
    start: int
    count: int
    first: int
    to_reported: Floats  # from a level's standardised effects to those whose sds are reported

    @property
    def width(self) -> int:
        return len(self.laws)

    @property
    def correlated(self) -> bool:
        return len(self.names) > self.width

    @property
    def coefficients(self) -> slice:
        return slice(self.start, self.start + self.width * self.count)

    @property
    def places(self) -> Ints:
        """Of each level's coefficients, `(count, width)`."""
        return self.start + np.arange(self.count)[:, None] + self.count * np.arange(self.width)

    @property
    def parameters(self) -> slice:
        return slice(self.first, self.first + len(self.names))

    def priors(self) -> dict[str, Law | str]:
        """Each name's prior, as `prior_summary` shows it."""
        pairs = itertools.zip_longest(self.names, self.laws)
        return {name: law or CORRELATION_PRIOR for name, law in pairs}

    def prior_mode(self) -> Floats:
        """The likeliest parameters a priori."""
        modes = np.zeros(len(self.names))
        modes[: self.width] = [law.mode_of_log() for law in self.laws] + np.log(self.units)
        return modes

    def root(self, parameters: Floats) -> Floats:
        """The lower-triangular root of the covariance of a level's standardised effects."""
        width = self.width
        if width == 1:
            return np.exp(parameters)[..., None]
        root = np.zeros((*parameters.shape[:-1], width, width)) + np.eye(width)
        if self.correlated:
            root[..., *np.tril_indices(width, -1)] = parameters[..., width:]
        lengths = np.sqrt((root**2).sum(axis=-1))
        return root * (np.exp(parameters[..., :width]) / lengths)[..., None]

    def covariance(self, parameters: Floats, transform: Floats | None = None) -> Floats:
        """Of a level's standardised effects, or of `transform` times them."""
        root = self.root(parameters) if transform is None else transform @ self.root(parameters)
        return root @ root.swapaxes(-1, -2)

    def report(self, parameters: Floats) -> Floats:
        """The values that `names` names."""
        if not self.correlated:
            return np.exp(parameters) / self.units
        covariance = self.covariance(parameters, self.to_reported)
        sds = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
        first, second = np.triu_indices(self.width, 1)
        correlations = covariance[..., first, second] / (sds[..., first] * sds[..., second])
        return np.concatenate([sds, correlations], axis=-1)


class VarianceComponents:
    """The components of gamma's penalised blocks in order, and last the eliminated grouping's.

    An sd that `prior` does not name is half-Cauchy with this `scale`, on standardised variables.
    `names` and `kinds` have an entry for each parameter. `eliminated` is that component, or None.
    `filtered` are those of the group terms beside drifts, and `sparse` those in tiers.
    """

    def __init__(
        self, basis: Basis, prior: Mapping[str, Law] | None = None, scale: float = 1.0
    ) -> None:
        self._prior = prior or {}
        self._scale = scale
        self.components: list[Component] = []
        self.names: list[str] = []
        for block in basis.blocks:
            if block.kind == "smooth":
                self._add(block.term, [block.name], block.start, block.stop - block.start)
            elif all(each.term != block.term for each in self.components):
                self._add_group(basis, block.position)
        n_stored = len(self.components)
        for position, group in enumerate(basis.formula.groups):
            if group.filtered:
                self._add_group(basis, position)
        self.filtered = self.components[n_stored:]
        for position, grouping in enumerate(basis.layout.groupings):
            if basis.layout.is_tier((grouping.factor,)):
                self._add_group(basis, position)
        self.sparse = self.components[n_stored + len(self.filtered) :]
        self.eliminated: Component | None = None
        if basis.layout.eliminated >= 0:
            self._add_group(basis, basis.layout.eliminated)
            self.eliminated = self.components[-1]
        self.kinds: list[Kind] = ["sd" if sd else "correlation" for sd in sd_mask(self.components)]

    def _add_group(self, basis: Basis, position: int) -> None:
        """Independent effects report their intercept at the point where they are so."""
        group = basis.formula.groups[position]
        effects = GroupEffects(basis, position)
        names = effects.names
        to_reported = np.diag(1 / np.array(effects.units))
        if group.correlated:
            pairs = itertools.combinations(group.effects, 2)
            names = names + [f"cor({one},{other}|{group.factor.name})" for one, other in pairs]
            to_reported = effects.unstandardise()
        self._add(group.name, names, effects.start, effects.count, effects.units, to_reported)

    def _add(
        self,
        term: str,
        names: list[str],
        start: int,
        count: int,
        units: Sequence[float] = (1.0,),
        to_reported: Floats | None = None,
    ) -> None:
        laws = [
            self._prior.get(name) or HalfCauchy(self._scale / unit)
            for name, unit in zip(names, units, strict=False)
        ]
        to_reported = np.eye(1) if to_reported is None else to_reported
        self.components.append(
            Component(
                term, names, laws, np.array(units), start, count, len(self.names), to_reported
            )
        )
        self.names += names

    @property
    def sd_names(self) -> list[str]:
        """The names that `prior=` may give a law."""
        return [name for each in self.components for name in each.names[: each.width]]

    def priors(self) -> dict[str, Law | str]:
        """Each name's prior, as `prior_summary` shows it."""
        return {name: law for each in self.components for name, law in each.priors().items()}

    def prior_mode(self) -> Floats:
        return np.concatenate([np.empty(0), *(each.prior_mode() for each in self.components)])

    def report(self, parameters: Floats) -> Floats:
        """The values that `names` names, for parameters with any leading axes."""
        parts = (each.report(parameters[..., each.parameters]) for each in self.components)
        return np.concatenate([parameters[..., :0], *parts], axis=-1)

    def report_recorded(self, records: Floats) -> Floats:
        """The same, from parameters as `recorded` gives them."""
        return self.report(np.log(records, out=records.copy(), where=sd_mask(self.components)))

    def encoded(self, bounds: tuple[float, float] = UNBOUNDED) -> Components:
        """For kernels, with every parameter held within `bounds`."""
        return encode(self.components, bounds)


def sd_mask(components: Sequence[Component]) -> Bools:
    """Which of the components' parameters are log sds."""
    return np.array([j < each.width for each in components for j in range(len(each.names))], bool)


def recorded(parameters: Floats, is_sd: Bools) -> Floats:
    """As the Gibbs samplers' chains hold them: with sds in place of their logarithms."""
    return np.exp(parameters, out=parameters.copy(), where=is_sd)


def encode(components: Sequence[Component], bounds: tuple[float, float] = UNBOUNDED) -> Components:
    """Each of a term's independent effects gets a span of its own."""
    spans = []
    laws = []
    for each in components:
        if each.correlated:
            spans.append((each.start, each.count, each.width, each.first))
        else:
            for j in range(each.width):
                spans.append((each.start + j * each.count, each.count, 1, each.first + j))
        for law, unit in zip(each.laws, each.units, strict=True):
            laws.append(law.encoded(bounds, shift=-math.log(unit)))
        laws += [_ROOT_ENTRY.encoded(bounds)] * (len(each.names) - each.width)
    return Components(np.array(spans, np.int64).reshape(-1, 4), np.array(laws).reshape(-1, 7))
