"""The linear predictor under draws of the coefficients."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import EffectDraws, GroupEffects
from onlinebayes.design.layout import Layout
from onlinebayes.design.unseen import unseen_factors, widen
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.normal import covariance_root
from onlinebayes.posterior.outer_draws import bell_shaped_rows
from onlinebayes.posterior.predictor import Moments
from onlinebayes.posterior.tables import COLUMNS, draw_rows, normal_rows
from onlinebayes.posterior.tier_draws import TierDraws
from onlinebayes.records import saved

_MOST_SORTED = 10**7  # rows times draws: sorting more would take over a tenth of a second
_VALUES_AT_ONCE = 2**18  # these stay in the processor's cache
_DRAWS_FOR_A_VARIANCE = 2000  # good to 3%, where group effects rule out a covariance matrix

Effects = EffectDraws | TierDraws


@dataclass(frozen=True, eq=False)
class SampledPredictor:
    """Draws `(draws, columns)` of the stored coefficients, and of any `effects` that have none.

    The other fields are as in `SampledCoefficients`. A single term has no offset.
    """

    layout: Layout
    stored: Floats
    effects: Effects | None
    level_scale: float
    group_covariance: Floats | None
    with_offset: bool = True

    def at(self, rows: Floats) -> "SampledAtRows":
        if not unseen_factors(self.layout, rows):
            return SampledAtRows(self, rows, rows)
        moment = self.stored.T @ self.stored / len(self.stored)
        wide = widen(self.layout, rows, moment, self.level_scale)
        noise = _centred_noise(len(self.stored), wide.root.shape[1])
        stored = self.stored @ wide.transfer.T + noise @ wide.root.T
        return SampledAtRows(replace(self, layout=wide.layout, stored=stored), wide.rows, rows)

    def steady(self) -> "SampledPredictor":
        return self

    @functools.cached_property
    def new_group_root(self) -> Floats:
        """A root of the covariance of an unseen group's effects."""
        if self.group_covariance is not None:
            return covariance_root(self.group_covariance)
        assert isinstance(self.effects, EffectDraws)
        count = self.effects.effects.count
        known = self.effects.table[:, :count].reshape(len(self.effects.table), -1)
        doubt = (self.level_scale / count) ** 2 * np.eye(len(known))
        return covariance_root(known @ known.T / known.shape[1] + doubt)

    @functools.cached_property
    def mean_and_root(self) -> tuple[Floats, Effects | None]:
        """Like the draws of `stored.T` and `effects`: their mean, then a root of the covariance."""
        if self.effects is None:
            both = _mean_and_root(self.stored.T, 1)
            triangle = np.transpose(np.linalg.qr(both[:, 1:].T, mode="r"))
            return np.ascontiguousarray(np.hstack([both[:, :1], triangle])), None
        thin = -(-len(self.stored) // _DRAWS_FOR_A_VARIANCE)
        effects = self.effects._replace(table=_mean_and_root(self.effects.table, thin))
        return _mean_and_root(self.stored.T, thin), effects


class SampledAtRows(NamedTuple):
    """`source` has a column for every level in `coded`. In `rows`, unseen groups are kept apart."""

    source: SampledPredictor
    coded: Floats
    rows: Floats

    def part(self, run: slice) -> "SampledAtRows":
        return SampledAtRows(self.source, self.coded[run], self.rows[run])

    def moments(self) -> Moments:
        stored, effects = self.source.mean_and_root
        mean, variance, own = np.zeros((3, len(self.rows)))
        for run in runs(len(mean), _VALUES_AT_ONCE // stored.shape[1]):
            values = self.part(run)._known(stored, effects)
            mean[run] = values[:, 0]
            variance[run] = np.einsum("ij,ij->i", values[:, 1:], values[:, 1:])
        for _, loadings in self._new_levels():
            own += (loadings**2).sum(axis=1)
        return Moments(mean + self._offset(), variance + own, own)

    def summarise(self, level: float) -> Floats:
        """Past `_MOST_SORTED`, intervals are those of a normal law."""
        source = self.source
        count = len(self.source.stored)
        if source.effects is None and len(self.rows) * count > _MOST_SORTED:
            mean, variance, _ = self.moments()
            return normal_rows(mean, np.sqrt(variance), level)
        stored = np.ascontiguousarray(source.stored.T)
        seed = int(self.coded is not self.rows)  # if a stored level is unseen, it has had seed 0
        found = np.empty((len(self.rows), len(COLUMNS)))
        for run in runs(len(found), _VALUES_AT_ONCE // count):
            part = self.part(run)
            values = part._known(stored, source.effects)
            if new_levels := part._new_levels():
                loadings = np.hstack([each for _, each in new_levels])
                values += loadings @ _centred_noise(count, loadings.shape[1], seed).T
            found[run] = bell_shaped_rows(values, level)
        found[:, [0, 2, 3]] += self._offset()[:, None]
        return found

    def draws(self, rng: np.random.Generator, chosen: Ints | slice = slice(None)) -> Floats:
        """`(rows, chosen draws)`. Each unseen group gets effects of its own."""
        source = self.source
        effects = source.effects and source.effects._replace(
            table=source.effects.table[..., chosen]
        )
        found = self._known(source.stored[chosen].T, effects)
        for groups, loadings in self._new_levels():
            new = np.flatnonzero(loadings.any(axis=1))
            distinct, places = np.unique(groups[new], return_inverse=True)
            for loading in loadings[new].T:
                noise = rng.standard_normal((len(distinct), found.shape[1]))
                found[new] += loading[:, None] * noise[places]
        if source.layout.offsets:
            found += self._offset()[:, None]
        return found

    def deviations(self, rng: np.random.Generator, picks: Floats) -> Floats:
        chosen = (picks * len(self.source.stored)).astype(np.intp)
        mean = self.moments().mean
        draws = self.draws(rng, chosen).T
        return np.subtract(draws, np.where(mean == -np.inf, 0.0, mean), order="C")  # no exposure

    def _known(self, stored: Floats, effects: Effects | None) -> Floats:
        """The rows times a matrix with a row for each stored column, plus their groups' effects."""
        values = self.source.layout.multiply(self.coded, stored)
        if effects is not None:
            values += effects.at(self.rows)
        return values

    def _new_levels(self) -> list[tuple[Ints, Floats]]:
        """For each factor with unseen levels: the rows' codes, and weights on a level's normals."""
        effects = self.source.effects
        if not isinstance(effects, EffectDraws):
            return [] if effects is None else effects.new_levels(self.rows)
        groups, values = effects.effects.entries(self.rows)
        is_new = groups >= effects.effects.count
        return [(groups, (values * is_new).T @ self.source.new_group_root)] if is_new.any() else []

    def _offset(self) -> Floats:
        if self.source.with_offset:
            return self.source.layout.offset(self.rows)
        return np.zeros(len(self.rows))


@saved("sampled_coefficients")
@dataclass(frozen=True, eq=False)
class SampledCoefficients:
    """`draws` has a row for each draw: gamma, and then any `GroupEffects` or tiers.

    `level_scale` is a guess at the sd between a factor's levels, which counts while they are few.
    `group_covariance` is that of a new group's effects; None takes it from the known groups.
    `centres` are those of `curve_centres`. If the draws are only a few of a run's, `stretches` take
    each one's sd to the whole run's.
    """

    draws: Floats
    level_scale: float
    group_covariance: Floats | None = None
    centres: Floats | None = None
    stretches: Floats | None = None

    def predictor(self, basis: Basis, term: str | None = None) -> SampledPredictor:
        if any(term == each.name for each in basis.formula.drifts):
            raise OptionError("A quantile's drift is no part of its linear predictor. See drift().")
        transform = basis.transform if term is None else basis.term_transform(term)
        grouping = GroupEffects(basis)
        effects: Effects | None = None
        if basis.tiers:
            effects = TierDraws.of(basis, self.draws, self.centres, term)
        elif grouping.count and term in (None, grouping.term):
            effects = EffectDraws.of(grouping, self.draws)
        return SampledPredictor(
            basis.layout,
            self.draws[:, : basis.size] @ transform.T,
            effects,
            self.level_scale,
            self.group_covariance,
            with_offset=term is None,
        )

    def group_effects(self, basis: Basis, position: int, level: float) -> Floats:
        grouping = GroupEffects(basis, position)
        own = slice(grouping.start, grouping.stop)
        standard = self.draws[:, own].T.reshape(len(grouping.names), grouping.count, -1)
        found = []
        for run in runs(grouping.count, _VALUES_AT_ONCE // len(self.draws) + 1):
            part = standard[:, run]
            if self.stretches is not None:
                mean = part.mean(axis=2, keepdims=True)
                part = mean + (part - mean) * self.stretches[own].reshape(len(part), -1, 1)[:, run]
            effects = np.tensordot(grouping.unstandardise(), part, 1)
            found.append(np.stack([draw_rows(each, level) for each in effects], axis=1))
        return np.concatenate(found)

    def moved(self, old: Basis, new: Basis, gamma_map: Floats) -> "SampledCoefficients":
        """Effects are on standardised variables, which no origin changes."""
        gamma, effects = self.draws[:, : old.size], self.draws[:, old.size :]
        return replace(self, draws=np.hstack([gamma @ gamma_map.T, effects]))

    def chosen(self, places: Ints) -> "SampledCoefficients":
        """Some of the draws."""
        return replace(self, draws=self.draws[places])


def _centred_noise(draws: int, count: int, seed: int = 0) -> Floats:
    """Standard normals `(draws, count)` that move no mean, and are the same at each call."""
    noise = np.random.default_rng(seed).standard_normal((draws, count))
    return noise - noise.mean(axis=0)


def _mean_and_root(draws: Floats, thin: int) -> Floats:
    mean = draws.mean(axis=-1, keepdims=True)
    kept = draws[..., ::thin]
    found = np.empty((*kept.shape[:-1], 1 + kept.shape[-1]))
    found[..., :1] = mean
    np.subtract(kept, mean, out=found[..., 1:])
    found[..., 1:] /= np.sqrt(kept.shape[-1])
    return found
