"""The true posterior of a law with several predictors beside drifts, with all their past levels.

Each of the filter's parts, or a group term's together, is a tier. Lasting ones come first, and
later ones follow them.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.part_layouts import PartRows, diagonal, spans
from onlinebayes.design.parts import parts_of
from onlinebayes.engines.streaming.drift import sweep
from onlinebayes.engines.streaming.drift.compound_joint import JointFit
from onlinebayes.engines.streaming.drift.walks import Motion, Walks
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.engines.streaming.parts.sampling import flat
from onlinebayes.engines.streaming.parts.sampling.cells import Cells, Tier
from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.engines.streaming.parts.sampling.rows import Rows
from onlinebayes.engines.streaming.parts.sampling.terms import Term, stored_terms
from onlinebayes.engines.streaming.parts.sampling.whole import Effects, Frame, Whole
from onlinebayes.families.compound.family import HURDLE
from onlinebayes.families.compound.sites import row_sites
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.particles import CHAINS
from onlinebayes.posterior.part_predictors import Points

_MOST_LEVELS = 6000  # with more, the shortest run takes seconds
_LASTING_FIRST = "effect", "start", "walk", "slow", "reverting", "fast"


class _Levels(NamedTuple):
    """A tier's. Each row has the `loadings` of the cell that it is a member of. `by` is a slot."""

    term: Term | Motion
    by: int
    members: Ints
    loadings: Floats

    @property
    def width(self) -> int:
        return self.loadings.shape[1]

    @property
    def n_cells(self) -> int:
        return int(self.members.max()) + 1

    @property
    def columns(self) -> Ints:
        return self.members[:, None] * self.width + np.arange(self.width)

    def fitted_prior(self) -> tuple[Any, Floats]:
        """The sparse precision, and the linear term."""
        if isinstance(self.term, Motion):
            return self.term.fitted_prior()
        precisions = self.term.prior(self.term.fitted[:, None])[0].repeat(self.n_cells, axis=0)
        return flat.block_diagonal([precisions]), np.zeros(self.n_cells * self.width)

    def curvatures(self, of_rows: Floats) -> Floats:
        found = np.zeros((self.n_cells, self.width, self.width))
        products = self.loadings[:, :, None] * self.loadings[:, None]
        np.add.at(found, self.members, of_rows[:, None, None] * products)
        return found


def whole(fit: JointFit, window: Window, filtered: Points, prior: FixedPrior) -> Whole | None:
    """None if it has too many levels. The rows' predictors have the `filtered` moments."""
    spec = fit.others.spec
    form = spec.compound.form
    observed = spec.response(window.rows), spec.censored(window.rows)
    are_told = (observed[0] > 0) | (form[1] != HURDLE)
    levels = list(_levels(fit, window, are_told))
    places = spans([each.n_cells * each.width for each in levels])
    if places[-1].stop > _MOST_LEVELS:
        return None
    p = fit.layouts.size
    columns = np.hstack(
        [p + at.start + own.columns for own, at in zip(levels, places, strict=True)]
    )
    design = flat.flattened(
        fit.layouts.expand(window.rows, spec.compound.constants),
        np.full(columns.shape[1], MEAN),
        columns,
        np.hstack([each.loadings for each in levels]),
    )
    weights = window.given[sweep.WEIGHT]
    sites = row_sites(form, *observed, *filtered)
    means, curvatures = _pulls(fit, design, levels, weights, filtered[0], sites)
    tiers = _tiers(design, levels, p, means, curvatures)

    normal = fit.beside(fit.drift.solution)
    rows = Rows.of(form, design, *observed, weights)
    frame = Frame(spec.compound, fit.bases, prior, normal.mean, normal.root, rows)
    log_sds = [
        fit.drift.solution.hyper.log_sds,
        *(own.log_sds for own in fit.others.estimate().sds),
    ]
    named = [spec.prior, *(own.prior for own in fit.others.priors)]
    terms = [*stored_terms(fit.layouts.parts, fit.bases, named, log_sds), *(a.term for a in levels)]
    return Whole(frame, terms, Effects(tiers, 0, _directions(levels, tiers)))


def _levels(fit: JointFit, window: Window, are_told: Bools) -> Iterator[_Levels]:
    """Only rows that `are_told` of the mean need levels."""
    drift = fit.drift
    basis = fit.bases[0]
    parts = parts_of(basis.formula)
    slots = window.levels.slots
    codes = [np.unique(window.rows[:, a] * (a >= 0), return_inverse=True)[1] for a in slots]
    groups = {own.parts[0]: (position, own) for position, own in enumerate(drift.groups.terms)}
    places = [j for j, part in enumerate(parts) if part.kind != "effect" or j in groups]
    places.sort(key=lambda j: (codes[j].max(), slots[j], _LASTING_FIRST.index(parts[j].kind)))
    tables = functools.partial(drift.scales.table, levels=drift.levels)
    laws = zip(drift.scales.drifts, drift.scales.grids(drift.evidence).values(), strict=True)
    rough = [(law.centre / each.power, law.spread / abs(each.power)) for each, law in laws]
    for tier, j in enumerate(places):
        term: Term | Motion
        members: Ints
        if j in groups:
            position, group = groups[j]
            members = codes[j]
            loadings = GroupEffects(basis, position).entries(window.rows)[1].T
            assert group.prior.component is not None
            fitted = drift.estimate.groups[group.span]
            effects = np.arange(loadings.shape[1])
            term = Term(MEAN, group.prior.component, members.max() + 1, fitted, effects, tier)
        else:
            times = window.given[sweep.TIME] * (parts[j].kind != "start")
            members, gaps = _in_time(codes[j], times, are_told)
            loadings = 1.0 * are_told[:, None]
            own = [k for k, each in enumerate(drift.scales.drifts, 1) if each.part == j]
            distinct = np.unique(gaps, return_inverse=True)
            moments = np.reshape([rough[k - 1] for k in own], (-1, 2)).T
            scales = drift.scales, drift.estimate.logs, own, moments
            term = Motion(tier, j, *scales, tables, *distinct)
        yield _Levels(term, slots[j], members, loadings)


def _in_time(groups: Ints, times: Floats, are_told: Bools) -> tuple[Ints, Floats]:
    """Each row's level, and each level's gap from the one before. Rows are in time order."""
    has_level = are_told.copy()
    has_level[np.unique(groups, return_index=True)[1]] = True  # a walk starts there
    members = np.zeros(len(groups), np.int64)
    pairs = np.column_stack([groups, times])[has_level]
    cells, members[has_level] = np.unique(pairs, axis=0, return_inverse=True)
    changes = np.diff(cells, axis=0, prepend=np.nan)
    return members, np.where(changes[:, 0] == 0, changes[:, 1], np.inf)


def _pulls(
    fit: JointFit,
    design: PartRows,
    levels: list[_Levels],
    weights: Floats,
    at: Floats,
    sites: tuple[Floats, Floats],
) -> tuple[Floats, Floats]:
    """All the levels' means, as lines in `[γ; 1]`; and each row's curvature in its log mean.

    Rows that curve upward count as flat.
    """
    from scipy.sparse import block_diag
    from scipy.sparse.linalg import splu

    p = fit.layouts.size
    precisions, linears = zip(*(each.fitted_prior() for each in levels), strict=True)
    linear = np.concatenate(linears)
    matrices = flat.matrices(design, p + len(linear))
    curvatures = sites[1][:, MEAN] * (weights * (sites[1][:, MEAN, MEAN] > 0))[:, None]
    transform = diagonal([each.fitted_transform for each in fit.bases])
    moves = flat.through([each[:, :p] for each in matrices], transform)
    slopes = weights * sites[0][:, MEAN] + np.vecdot(curvatures, at - design.offsets)
    of_rows = np.column_stack([-np.einsum("ik,ikp->ip", curvatures, moves), slopes])
    own = matrices[MEAN][:, p:]
    pulls = own.T @ of_rows
    pulls[:, -1] += linear
    precision = block_diag(precisions) + (own.T * curvatures[:, MEAN]) @ own
    return splu(precision.tocsc()).solve(pulls), curvatures[:, MEAN]


def _tiers(
    design: PartRows, levels: list[_Levels], p: int, means: Floats, of_rows: Floats
) -> list[Tier]:
    """Their lines give the `means` at the fitted scales.

    A later tier in the same groups takes up a share of any move, which the rows then do not feel.
    """
    from scipy.sparse.linalg import splu

    matrix = flat.matrices(design, p + len(means))[MEAN][:, p:]
    places = spans([each.n_cells * each.width for each in levels])
    left: dict[int, Floats] = {}
    tiers: list[Tier] = []
    for each, at in zip(levels[::-1], places[::-1], strict=True):
        is_level = isinstance(each.term, Motion) or (each.loadings == 1).all()
        felt = left.get(each.by, of_rows) if is_level else of_rows
        curvatures = each.curvatures(felt)
        precision = each.fitted_prior()[0] + flat.block_diagonal([curvatures])
        own = matrix[:, at]
        cross = (own.T * felt) @ matrix[:, : at.start] if at.start else None
        lines = precision @ means[at] + (0 if cross is None else cross @ means[: at.start])
        tiers.append((Walks if isinstance(each.term, Motion) else Cells)(curvatures, lines, cross))
        taken = own @ splu(precision.tocsc()).solve(own.T @ felt)
        left[each.by] = felt * (1 - taken).clip(0)
    return tiers[::-1]


def _directions(levels: list[_Levels], tiers: list[Tier]) -> Floats:
    """Among each tier's deviates, those that raise one of its effects in all its cells."""
    found = []
    for each, tier in zip(levels, tiers, strict=True):
        prior, _ = each.term.prior(np.tile(each.term.fitted[:, None], CHAINS))
        pulls = np.zeros((len(tier.lines), CHAINS))
        pulls[:, : each.width] = tier.curvatures.reshape(-1, each.width)
        whitened = tier.whitened(tier.shape([(each.term, prior)]).roots, pulls)
        found.append(np.linalg.qr(whitened[:, : each.width])[0])
    return diagonal(found)
