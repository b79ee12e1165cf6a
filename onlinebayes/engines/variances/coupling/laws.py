"""The laws of the dispersion and of the groups' sds, each allowing for the others."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.variances.coupling.forces import Lines
from onlinebayes.engines.variances.coupling.linearised import Linearised, Moves
from onlinebayes.engines.variances.coupling.quadrature import Quadrature
from onlinebayes.engines.variances.coupling.ratios import MOST_MISSING
from onlinebayes.engines.variances.coupling.response import Response
from onlinebayes.engines.variances.coupling.terms import Term, sites_follow
from onlinebayes.engines.variances.group_sds import GroupSds, Moved
from onlinebayes.engines.variances.mixing import BlockSd
from onlinebayes.engines.variances.stored_slopes import StoredSds
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.numerics.grids import Grid

_WIDEST = 4.0  # the average row's variance from one term: past it, no series in that converges
_FELT_GAIN = 0.04  # of the variance of a coefficient or an effect, which is 2% of its sd

# The gap's series errs by a tenth of its slope, so a `_STEEP` one calls for quadrature. That is
# matched at three points, which describe only a law that is `_NARROW` in the log sd.
_STEEP, _NARROW = 0.25, 0.2


class Mixed(NamedTuple):
    """What mixing over a term's `sds` does to first order, with the sites held.

    The means have `gains` on its noises and a `shift`, and the groups' covariances a `change`.
    """

    sds: GroupSds
    gains: Moves
    shift: Moves
    change: Floats


class Coupling(NamedTuple):
    """The means have `gains` on the noises of the dispersion and of all the `terms`' sds together.

    Where the sites follow, the gap's own pull on the rows gives the means a `shift`. With none,
    and only slight gains, nothing `is_felt` but the laws.
    """

    dispersion: Grid
    terms: list[Mixed]
    gains: Moves
    shift: Moves | None
    is_felt: bool
    of_dispersion: Floats  # its logarithm's gains

    def in_blocks(
        self, blocks: Sequence[BlockSd | StoredSds], places: Iterable[int]
    ) -> list[BlockSd | StoredSds]:
        """With the laws of its first terms, which have these `places` among them."""
        found = list(blocks)
        for place, term in zip(places, self.terms, strict=False):
            if isinstance(block := found[place], StoredSds):
                found[place] = block._replace(law=term.sds)
            elif term.sds.law is not None:
                found[place] = block._replace(law=term.sds.law)
        return found


def coupled(rows: Derivatives, fit: Linearised, terms: Sequence[Term]) -> Coupling:
    """It raises `Indefinite` for a fit that has no linear response."""
    follow = sites_follow(rows)
    lines = Lines(rows, terms, has_gap=follow)
    if any(each.variances.mean() > _WIDEST for each in lines.levels[: len(terms)]):
        raise Indefinite
    held = Response(fit, lines.levels, rows, lines.forces(fit))
    moves, added = held.freed() if follow else (held.moves, 0.0)
    while_held = lines.missing(held)
    slopes, missing = lines.with_gap(while_held + added)
    joint = _joint_law(lines, slopes, missing)
    for term, levels, span in zip(terms, lines.levels, lines.spans, strict=False):
        line = span.start
        law = joint.laws.get(line)
        if law is not None and law.spread < _NARROW and abs(slopes[line]) > _STEEP:
            exact = Quadrature(rows, fit, term, levels)
            slopes[line], further = exact.lacking(lines.variances[line], law)
            missing[line, line] = while_held[line, line] + further
            joint = _joint_law(lines, slopes, missing)
    laws, centre, root = joint
    mixed = [
        Mixed(
            joint.of_term(term.sds, own, lines.offsets),
            held.moves.combined(root[own].T, own),
            held.moves.combined(centre[None, own], own),
            np.tensordot(centre[own], changes[own], 1).T,
        )
        for term, own, changes in zip(terms, lines.spans, held.changes, strict=False)
    ]
    gains = moves.combined(root.T, slice(lines.count))
    shares = [np.vdot(gains.shared, gains.shared)]
    for term, levels in zip(terms, lines.levels, strict=False):
        own = np.tensordot(root.T, held.coordinates[: lines.count, term.places], 1)
        shares.append(((own**2).sum(axis=0) / levels.covariances.diagonal()).max())
    dispersion = lines.variances.get(lines.of_dispersion)
    return Coupling(
        laws.get(lines.of_dispersion, rows.hyper.dispersion),
        mixed,
        gains,
        held.moves.combined(np.eye(1), slice(-1, None)) if follow else None,
        bool(follow or max(shares) > _FELT_GAIN),
        -dispersion.step * root[lines.of_dispersion] if dispersion else np.zeros(len(root)),
    )


class _JointLaw(NamedTuple):
    """Each variance's own law; and the mean of all the lines, and a root of their covariance."""

    laws: dict[int, Grid]
    centre: Floats
    root: Floats

    def of_term(self, sds: GroupSds, lines: slice, offsets: Floats) -> GroupSds:
        if sds.law is not None:
            return sds._replace(law=self.laws[lines.start])
        root = np.linalg.cholesky(self.root[lines] @ self.root[lines].T)
        return sds._replace(moved=Moved((self.centre - offsets)[lines], root))


def _joint_law(lines: Lines, slopes: Floats, missing: Floats) -> _JointLaw:
    """To integrate out the others, a variance's law takes them as normal."""
    values, vectors = np.linalg.eigh(missing)
    root = vectors / np.sqrt(1 - values.clip(-1, MOST_MISSING))
    centre = root @ (root.T @ (lines.offsets + slopes))
    laws = {}
    for line, each in lines.variances.items():
        kept = 1 / (root[line] @ root[line])
        laws[line] = each.corrected(kept * centre[line] - each.offset, 1 - kept)
        centre[line], sd = each.moments(laws[line])
        root[line] *= sd * np.sqrt(kept)
    return _JointLaw(laws, centre, root)
