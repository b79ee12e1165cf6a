"""A sparse fit's coupling, as the laws and the gains with which it is widened."""

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.priors import Law
from onlinebayes.engines.streaming.crossed.fit import TieredFit
from onlinebayes.engines.streaming.crossed.plain_fit import PlainFit
from onlinebayes.engines.streaming.crossed.responses import Responses
from onlinebayes.engines.streaming.crossed.solver import FINE_SOLVE
from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.streaming.parts.coupling import MeanAlone
from onlinebayes.engines.variances.coupling.laws import Coupling, Mixed, coupled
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
    couple = functools.partial(coupled, rows, linear)
    laws, found, stored = _coupled(held, fit, couple, fit.live.spec.prior, is_skew_typical)
    if not (is_doubtful or found.is_felt):
        return laws
    further = None
    if stored:
        mixed = np.vstack([each.gains.shared[:, : basis.size] for each in stored])
        further = Further(Spread(-mixed.T @ mixed))
    return laws._replace(
        gains=linear.coordinates(found.gains).T,
        shift=None if found.shift is None else linear.coordinates(found.shift)[0],
        further=further,
    )


def mean_laws(held: Responses, fit: TieredFit, alone: MeanAlone) -> Responses:
    """Where the law has other parts, whose tiers it omits. It may raise `Indefinite`."""
    couple = functools.partial(alone.coupled, _linearised(fit))
    return _coupled(held, fit, couple, alone.rows.live.spec.prior, True)[0]


def _coupled(
    held: Responses,
    fit: TieredFit,
    couple: Callable[[list[Term]], Coupling],
    prior: Mapping[str, Law],
    is_skew_typical: bool,
) -> tuple[Responses, Coupling, list[Mixed]]:
    """The mean's new laws, what gave them, and its stored terms."""
    basis = fit.rows.bases[0]
    blocks = [each for each in held.blocks if each.places.start < basis.size]
    stored = stored_terms(basis, prior, fit.rows.rows, blocks, fewest_coupled(is_skew_typical))
    in_tiers = dict(_terms(fit, held.sds))
    found = couple([*stored.values(), *in_tiers.values()])
    sds = dict(zip(in_tiers, (each.sds for each in found.terms[len(stored) :]), strict=True))
    laws = Responses(sds, found.in_blocks(held.blocks, stored), found.dispersion)
    return laws, found, found.terms[: len(stored)]


def _terms(fit: TieredFit, sds: dict[str, GroupSds]) -> Iterator[tuple[str, Term]]:
    basis = fit.rows.bases[0]
    names = [each.name for each in basis.formula.groups]
    coordinates = basis.size + np.arange(len(fit.solution.gaussian.effects.table))
    for each in fit.priors.runs("group", part=0):
        places = by_cell(coordinates, fit.rows.design.spans[each.place])
        entries = GroupEffects(basis, names.index(each.run.term)).entries(fit.rows.rows)
        own = places[each.known, each.run.effects]
        yield each.key, Term(*entries, own, sds[each.key], is_apart=True)


def _linearised(fit: TieredFit) -> Linearised:
    """The mean's."""
    basis = fit.rows.bases[0]
    rows, design = fit.rows.rows, fit.rows.design
    solution = fit.solution
    effects = solution.gaussian.effects
    loadings = basis.layout.multiply(rows, fit.rows.designs[0].loadings).T.copy()
    entries = [
        (span[FIRST] + design.cells(rows, place) * span[WIDTH] + j, loadings[span[LOADING] + j])
        for place, span in enumerate(design.spans)
        for j in range(span[WIDTH])
    ]
    lines = np.zeros((basis.size + len(effects.table), effects.n_shared))
    gamma = np.column_stack([solution.mean, solution.root])
    lines[: basis.size, : gamma.shape[1]] = gamma[: basis.size]
    lines[basis.size :] = effects.table[:, : effects.n_shared]
    own = functools.partial(_through_own, effects.schur)
    return Linearised(basis, rows, lines[:, 0], lines[:, 1:], own, entries)


def _through_own(schur: Schur, pulls: Floats) -> Floats:
    targets, whitened = schur.reduced(padded(pulls.T))
    found = schur.solve(targets, 0 * targets, np.full(targets.shape[1], FINE_SOLVE))[0]
    return schur.completed(found, whitened)[:, : len(pulls)].T
