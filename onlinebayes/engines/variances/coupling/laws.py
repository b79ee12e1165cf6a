"""The laws of the dispersion and of the groups' sds, each allowing for the others."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.variances.coupling.forces import Lines
from onlinebayes.engines.variances.coupling.linearised import Linearised, Moves
from onlinebayes.engines.variances.coupling.ratios import MOST_MISSING, Variance
from onlinebayes.engines.variances.coupling.response import Response
from onlinebayes.engines.variances.coupling.terms import Term, sites_follow
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.mixing import BlockSd
from onlinebayes.engines.variances.stored_slopes import StoredSds
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.numerics.grids import Grid

_WIDEST = 4.0  # the average row's variance from one term: past it, no series in that converges
_FELT_GAIN = 0.04  # of the variance of a coefficient or an effect, which is 2% of its sd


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

    def in_blocks(
        self, blocks: Sequence[BlockSd | StoredSds], places: Iterable[int]
    ) -> list[BlockSd | StoredSds]:
        """With the laws of its first terms, which have these `places` among them."""
        found = list(blocks)
        for place, term in zip(places, self.terms, strict=False):
            if isinstance(block := found[place], BlockSd) and term.sds.law is not None:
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
    laws, centre, root = _joint_law(lines.variances, *lines.with_gap(lines.missing(held) + added))
    sds = np.linalg.norm(root, axis=1)
    mixed = [
        Mixed(
            term.sds._replace(law=laws.get(own.start)),
            held.moves.combined(np.diag(sds[own]), own),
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
    return Coupling(
        laws.get(lines.of_dispersion, rows.hyper.dispersion),
        mixed,
        gains,
        held.moves.combined(np.eye(1), slice(-1, None)) if follow else None,
        bool(follow or max(shares) > _FELT_GAIN),
    )


def _joint_law(
    variances: dict[int, Variance], slopes: Floats, missing: Floats
) -> tuple[dict[int, Grid], Floats, Floats]:
    """Each variance's own law; and the mean of all the lines, and a root of their covariance.

    To integrate out the others, a law takes them as normal.
    """
    values, vectors = np.linalg.eigh(missing)
    root = vectors / np.sqrt(1 - values.clip(-1, MOST_MISSING))
    offsets = np.zeros(len(root))
    for line, each in variances.items():
        offsets[line] = each.offset
    centre = root @ (root.T @ (offsets + slopes))
    laws = {}
    for line, each in variances.items():
        kept = 1 / (root[line] @ root[line])
        laws[line] = each.corrected(kept * centre[line] - each.offset, 1 - kept)
        centre[line], sd = each.moments(laws[line])
        root[line] *= sd * np.sqrt(kept)
    return laws, centre, root
