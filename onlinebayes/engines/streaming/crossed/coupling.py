"""A sparse fit's coupling under a plain law, as the laws and the gains with which it is widened."""

import functools
from collections.abc import Iterator

import numpy as np

from onlinebayes.design.effects import GroupEffects
from onlinebayes.engines.streaming.crossed.plain_fit import PlainFit
from onlinebayes.engines.streaming.crossed.responses import Responses
from onlinebayes.engines.streaming.crossed.solver import FINE_SOLVE
from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.variances.coupling.laws import coupled
from onlinebayes.engines.variances.coupling.linearised import Linearised
from onlinebayes.engines.variances.coupling.terms import Term, is_coupled, stored_terms
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.noise import Spread
from onlinebayes.engines.variances.widening import Further, fewest_coupled
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.tiered.pattern import FIRST, LOADING, WIDTH, by_cell
from onlinebayes.numerics.tiered.schur import Schur
from onlinebayes.numerics.tiered.sparse import padded


def with_coupling(
    held: Responses, fit: PlainFit, is_skew_typical: bool, is_doubtful: bool
) -> Responses:
    """Where some sd `is_doubtful`, the effects need its gains. It may raise `Indefinite`."""
    (basis,) = fit.rows.bases
    rows = Derivatives(fit.live, fit.hyper, (fit.points[0].ravel(), fit.points[1].ravel()))
    n_effects = len(fit.solution.gaussian.effects.table)
    if not (fit.converged and (is_doubtful or is_coupled(basis, rows, basis.size + n_effects))):
        return held
    linear = _linearised(fit)
    fewest = fewest_coupled(is_skew_typical)
    stored = stored_terms(basis, fit.live.spec.prior, linear.rows, held.blocks, fewest)
    found = coupled(rows, linear, [*stored.values(), *_terms(fit, linear, held.sds)])
    in_tiers = (each.sds for each in found.terms[len(stored) :])
    sds = dict(zip(held.sds, in_tiers, strict=True))
    laws = Responses(sds, found.in_blocks(held.blocks, stored), found.dispersion)
    if not (is_doubtful or found.is_felt):
        return laws
    mixed = [each.gains.shared[:, : basis.size] for each in found.terms[: len(stored)]]
    return laws._replace(
        gains=linear.coordinates(found.gains).T,
        shift=None if found.shift is None else linear.coordinates(found.shift)[0],
        further=Further(Spread(-np.vstack(mixed).T @ np.vstack(mixed))) if mixed else None,
    )


def _terms(fit: PlainFit, linear: Linearised, sds: dict[str, GroupSds]) -> Iterator[Term]:
    basis = linear.basis
    names = [each.name for each in basis.formula.groups]
    for each in fit.priors.runs("group"):
        places = by_cell(np.arange(basis.size, len(linear.mean)), fit.rows.design.spans[each.place])
        entries = GroupEffects(basis, names.index(each.run.term)).entries(linear.rows)
        yield Term(*entries, places[each.known, each.run.effects], sds[each.key])


def _linearised(fit: PlainFit) -> Linearised:
    (basis,) = fit.rows.bases
    rows, design = fit.rows.rows, fit.rows.design
    solution = fit.solution
    effects = solution.gaussian.effects
    loadings = basis.layout.multiply(rows, design.loadings).T.copy()
    entries = [
        (span[FIRST] + design.cells(rows, place) * span[WIDTH] + j, loadings[span[LOADING] + j])
        for place, span in enumerate(design.spans)
        for j in range(span[WIDTH])
    ]
    lines = np.zeros((basis.size + len(effects.table), effects.n_shared))
    lines[: basis.size, : basis.size + 1] = np.column_stack([solution.mean, solution.root])
    lines[basis.size :] = effects.table[:, : effects.n_shared]
    own = functools.partial(_through_own, effects.schur)
    return Linearised(basis, rows, lines[:, 0], lines[:, 1:], own, entries)


def _through_own(schur: Schur, pulls: Floats) -> Floats:
    targets, whitened = schur.reduced(padded(pulls.T))
    found = schur.solve(targets, 0 * targets, np.full(targets.shape[1], FINE_SOLVE))[0]
    return schur.completed(found, whitened)[:, : len(pulls)].T
