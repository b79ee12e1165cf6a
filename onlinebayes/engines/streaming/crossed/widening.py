"""Widths of the tiers' effects that allow for their sds being unknown.

The means stay those of the fit. The variances are those under other priors: a group term's has its
covariance at the posterior mean, and each cell then loses what precision its mixture over the sd
would.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.tiers import Run
from onlinebayes.engines.streaming.crossed.fit import FINE_SOLVE, TieredFit
from onlinebayes.engines.streaming.crossed.solver import TieredSolution, solve
from onlinebayes.engines.variances.coupling import Rivals, coupled_laws, is_coupled
from onlinebayes.engines.variances.marginal import block_smoothing
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.tiered.pattern import LOADING, read_blocks, write_blocks

_SURE_SD = 0.06  # a log sd that is known so well widens no interval by even 1%
_WIDEST_STEP = 0.5  # of a parameter: the normal law at a mode has far too heavy an upper tail


class Laws(NamedTuple):
    """Of the dispersion, and by name of each group term's lone sd in the data's units."""

    dispersion: Grid
    lone: dict[str, Grid]


def laws_of(fit: TieredFit) -> Laws:
    likelihood = fit.likelihood
    live = likelihood.live
    effects = fit.solution.gaussian.effects
    hyper = fit.solution.dense.hyper
    lone = {}
    rivals = {}
    for place, run in fit.priors.runs("group"):
        component = fit.priors.components[run.term]
        known = fit.priors.known[place]
        means, covariances = (each[known, run.effects] for each in effects.marginals(place))
        log_sd = fit.parameters[run.name][0]
        unit = component.units[0]
        if component.width == 1:
            variances = covariances[:, 0, run.effects.start]
            law = block_smoothing(
                variances, means[:, 0], log_sd, component.laws[0], False, unit
            ).law
            lone[run.name] = replace(law, logs=law.logs - np.log(unit))
        if is_coupled(live, hyper.dispersion, len(known)):
            own = likelihood.design.loadings[:, likelihood.design.spans[place, LOADING] :]
            rivals[run.name] = Rivals(
                likelihood.design.cells(live.rows, place),
                live.layout.multiply(live.rows, own[:, run.effects] * unit),
                means[:, 0] / unit,
                effects.local(place)[known, run.effects, run.effects] / unit**2,
                (np.exp(log_sd) / unit) ** 2,
                lone.get(run.name),
                component.laws[0],
            )
    dispersion, laws = coupled_laws(live, fit.points, hyper, list(rivals.values()))
    return Laws(dispersion, lone | {n: law for n, law in zip(rivals, laws, strict=True) if law})


def widened(fit: TieredFit, laws: Laws) -> TieredSolution:
    likelihood = fit.likelihood
    before = fit.solution
    priors = fit.priors.at(fit.parameters)
    mixed = [(place, run, fit.step.laws[run.name]) for place, run in fit.priors.runs("smooth")]
    is_felt = bool(mixed)
    for place, run in fit.priors.runs("group"):
        covariance, spread = _mean_covariance(fit, run, laws)
        priors[place][1][:, run.effects, run.effects] = np.linalg.inv(covariance)
        is_felt |= spread > _SURE_SD
        if spread > _SURE_SD and run.name in laws.lone:
            law = laws.lone[run.name]
            unit = fit.priors.components[run.term].units[0]
            mixed.append((place, run, [replace(law, logs=law.logs + np.log(unit))]))
    if not is_felt:
        return before
    hyper = before.dense.hyper
    design = likelihood.design
    sums = likelihood.sums(hyper, fit.points, before.gaussian.effects.n_probes)
    fit.priors.add(sums, priors)
    for place, run, own in mixed:
        blocks = read_blocks(sums.blocks, design.spans[place])
        known = fit.priors.known[place]
        blocks[known, run.effects, run.effects] -= _lost_precision(
            fit, place, run, own, priors[place][1]
        )
        write_blocks(sums.blocks, design.spans[place], blocks)
    try:
        found = solve(likelihood.solver, design, sums, hyper, before, FINE_SOLVE)
    except Indefinite:  # cells that share much can lose more precision, in all, than they have
        return before
    fit.priors.average_unseen(found.gaussian.effects)
    found.gaussian.effects.table[:, 0] = before.gaussian.effects.table[:, 0]
    found.gaussian.dense[:, 0] = before.gaussian.dense[:, 0]
    found.dense.posterior.mean[:] = before.dense.posterior.mean
    return found._replace(dense=found.dense._replace(mean=before.dense.mean))


def _mean_covariance(fit: TieredFit, run: Run, laws: Laws) -> tuple[Floats, float]:
    """Of a group's effects, and the sd of its parameter that is least known."""
    component = fit.priors.components[run.term]
    if (law := laws.lone.get(run.name)) is not None:
        variance = law.probabilities @ np.exp(2 * law.logs) * component.units[0] ** 2
        return np.full((1, 1), variance), law.spread
    values, vectors = np.linalg.eigh(fit.step.information[run.name])
    steps = vectors.T * np.minimum(values**-0.5, _WIDEST_STEP)[:, None]
    centre = fit.parameters[run.name]
    at_mode = component.covariance(centre)
    changes = component.covariance(centre + np.concatenate([steps, -steps])) - at_mode
    found = at_mode + changes.sum(axis=0) / 2
    return found if np.linalg.eigvalsh(found)[0] > 0 else at_mode, float(values[0] ** -0.5)


def _lost_precision(
    fit: TieredFit, place: int, run: Run, laws: list[Grid], priors: Floats
) -> Floats:
    """In each known cell under these `priors`, by mixing over its sd's law, or a shared one."""
    known = fit.priors.known[place]
    means, covariances = fit.solution.gaussian.effects.marginals(place)
    variances, vectors = np.linalg.eigh(covariances[known, run.effects, run.effects])
    scores = np.einsum("gi,gij->gj", means[known, run.effects], vectors) / np.sqrt(variances)
    log_sds = fit.parameters[run.name]
    before = np.exp(-2 * (log_sds[known] if run.kind == "smooth" else log_sds))[:, None]
    informed = (1 - before * variances).clip(0)

    # Along each cell's eigenvectors, in units of its posterior sds, one atom at a time.
    mean = np.zeros(scores.shape)
    squares = np.zeros(vectors.shape)
    for logs, shares in np.array([(law.logs, law.probabilities) for law in laws]).T:
        kept = 1 / (informed + np.exp(-2 * logs)[:, None] * variances)
        mean += shares[:, None] * kept
        squares += shares[:, None, None] * kept[:, :, None] * kept[:, None]
    spread = (squares - mean[:, :, None] * mean[:, None]) * scores[:, :, None] * scores[:, None]
    first = run.effects.start
    base = 1 / (informed + priors[known, first, first, None] * variances)
    mixture = (spread + mean[:, None] * np.eye(mean.shape[1])) / np.sqrt(
        base[:, :, None] * base[:, None]
    )
    values, directions = np.linalg.eigh(mixture)
    roots = vectors / np.sqrt(variances * base)[:, None] @ directions
    if run.kind == "smooth":  # which is only ever widened, as with stored columns
        values = values.clip(1)
    return (roots * (1 - 1 / values)[:, None]) @ roots.mT
