"""Group effects beside drifts: levels that never move.

A group's levels are independent standard normals beforehand, and the table's loadings give its
effects their covariance. That is learned from every row, frozen ones too, because one normal
prior can be exchanged for another afterwards.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import VarianceComponents
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.parts import places_of
from onlinebayes.engines.streaming.priors import SD_PRIOR
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.levels import Levels

_SAME_PRIOR = 5e-4  # a relative change in an sd that is not worth an exchange


class FilteredGroup(NamedTuple):
    """A group term: its `parts`, their `columns` of the loadings and its `span` of parameters."""

    prior: GroupPrior
    parts: list[int]
    columns: slice
    span: slice

    def root(self, parameters: Floats) -> Floats:
        """Takes a group's levels to its effects, in the data's units."""
        assert self.prior.component is not None
        return self.prior.to_reported @ self.prior.component.root(parameters[self.span])

    def stored_root(self, parameters: Floats) -> Floats:
        """Takes them to its effects as the static engine stores them."""
        assert self.prior.component is not None
        return self.prior.to_stored @ self.prior.component.root(parameters[self.span])

    def to_new(self, parameters: Floats, levels: Levels) -> Floats:
        """Takes a group's levels to those that give the same effects under these parameters."""
        return np.linalg.solve(self.root(parameters), levels.loadings[self.parts, self.columns].T)

    def posterior(self, parameters: Floats, levels: Levels, dense: Floats) -> Gaussian:
        """Of its effects as the static engine stores them, beside theta's `dense` moments."""
        root = self.stored_root(parameters)
        lines = levels.of_parts(self.parts)
        lines = root @ np.concatenate([lines, np.zeros_like(lines[:1])])
        own = slice(levels.n_columns, -1)
        lines[:, :, own] = lines[:, :, own] @ root.T
        lines[~lines.any(axis=(1, 2)), :, own] = root @ root.T
        return Gaussian(dense, lines)


class FilteredGroups:
    """All the formula's. Their parameters are those of each `GroupPrior` in turn."""

    def __init__(self, spec: Spec, basis: Basis) -> None:
        self.terms: list[FilteredGroup] = []
        if not any(group.filtered for group in basis.formula.groups):
            return
        components = VarianceComponents(basis, spec.prior, SD_PRIOR.scale).filtered
        first = 0
        for position, component in enumerate(components):
            effects = GroupEffects(basis, position)
            to_stored = effects.unstandardise(basis.layout.origin)
            prior = GroupPrior(component, to_stored, effects.unstandardise())
            skipped = int(not basis.formula.groups[position].intercept)
            columns = slice(skipped, skipped + component.width)
            span = slice(first, first + len(component.names))
            parts = places_of(basis.formula, component.term)
            self.terms.append(FilteredGroup(prior, parts, columns, span))
            first = span.stop

    def start(self) -> Floats:
        return np.concatenate([np.empty(0), *(term.prior.start() for term in self.terms)])

    def step(self, parameters: Floats, levels: Levels, dense: Floats) -> tuple[Floats, Floats]:
        """A step of Fisher scoring, and the information."""
        step = np.zeros(len(parameters))
        information = np.zeros((len(step), len(step)))
        for term in self.terms:
            own = parameters[term.span]
            moved, information[term.span, term.span] = term.prior.score(
                own, term.posterior(parameters, levels, dense)
            )
            step[term.span] = moved - own
        return step, information

    def are_in_force(self, parameters: Floats, levels: Levels) -> bool:
        """Whether the levels were filtered under these parameters, or as good as."""
        changes = (term.to_new(parameters, levels) - np.eye(len(term.parts)) for term in self.terms)
        return all(np.abs(change).max() < _SAME_PRIOR for change in changes)

    def exchanged(self, parameters: Floats, levels: Levels) -> tuple[Levels, Floats, Floats]:
        """The levels as if filtered under these parameters, and what that adds to the precision
        and the linear term of theta."""
        p = levels.n_columns
        added = np.zeros((p, p + 1))
        changed = replace(levels, lines=levels.lines.copy(), loadings=levels.loadings.copy())
        for term in self.terms:
            changed.loadings[term.parts] = 0
            changed.loadings[term.parts, term.columns] = term.root(parameters).T
            if levels.clocks.max() > -np.inf:
                added += _exchange(*_span(changed, term.parts, term.to_new(parameters, levels)))
        return changed, added[:, :p], added[:, p]


def _span(levels: Levels, parts: list[int], to_new: Floats) -> tuple[Floats, slice, Floats]:
    """The blocks that hold these parts, their levels there, and `to_new` for all of those."""
    own, repeats = levels.span_of(parts)
    return levels.blocks(levels.tier_of(parts[0])), own, np.kron(to_new, np.eye(repeats))


def _exchange(blocks: Floats, own: slice, to_new: Floats) -> Floats:
    """Change the blocks in place, so that the prior N(0, I) is of `to_new` times these levels.

    That is a Kalman update whose precision may be negative. Returns its [precision | linear] in
    theta.
    """
    p = blocks.shape[2] - blocks.shape[1] - 1
    columns = slice(p + own.start, p + own.stop)
    identity = np.eye(len(to_new))
    change = to_new.T @ to_new - identity
    lines = blocks[:, own]
    gains = np.linalg.solve(identity + change @ lines[:, :, columns], change @ lines)
    added = lines[:, :, :p].reshape(-1, p).T @ gains.reshape(-1, gains.shape[2])
    blocks -= blocks[:, :, columns] @ gains
    blocks[:, own] = to_new @ blocks[:, own]
    blocks[:, :, columns] = blocks[:, :, columns] @ to_new.T
    return added[:, np.r_[:p, -1]]
