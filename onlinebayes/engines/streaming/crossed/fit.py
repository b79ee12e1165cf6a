"""Iterate a sparse model's sites, dispersion and sds to a joint fixed point."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.tier_contrasts import Contrasts
from onlinebayes.engines.streaming import fit as dense_fit
from onlinebayes.engines.streaming.crossed.held import Held
from onlinebayes.engines.streaming.crossed.likelihood import TieredLikelihood
from onlinebayes.engines.streaming.crossed.priors import Parameters, Step, TierPriors
from onlinebayes.engines.streaming.crossed.solver import TieredSolution, solve
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.sites import WIDEST, Points
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.errors import DataError, OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.numerics.tiered.effects import FEWEST_PROBES, Effects
from onlinebayes.posterior.predictor import Predictor

_MOST_STEPS = 100
FINE_SOLVE, _ROUGH_SOLVE = 1e-4, 1e-2  # squared posterior sds, summed over all the effects
_MOST_PROBES = 2048  # they give any sd to 1.6%
_MOST_ROUGH_PROBES = 32  # a forecast hardly feels the variance of its log mean
_MOST_PROBED = 2**25  # effects times probes: half a gigabyte


class Guess(NamedTuple):
    predictor: Predictor
    hyper: Hyperparameters
    parameters: Parameters


class TieredFit(NamedTuple):
    """`solution` was found at `parameters`, and `step` is the next from there."""

    likelihood: TieredLikelihood
    priors: TierPriors
    solution: TieredSolution
    parameters: Parameters
    step: Step
    points: Points
    converged: bool


def converge(spec: Spec, held: Held, guess: Guess | None) -> TieredFit:
    likelihood = TieredLikelihood(spec, held)
    _check_named_priors(likelihood)
    for start in (guess, None) if guess else (None,):
        try:
            return _newton(likelihood, start)
        except Indefinite:
            continue
    raise DataError(dense_fit.UNFITTABLE)


def _newton(likelihood: TieredLikelihood, guess: Guess | None) -> TieredFit:
    spec = likelihood.spec
    live = likelihood.live
    design = likelihood.design
    priors = TierPriors(likelihood)
    parameters = priors.start(guess.parameters if guess else {})
    points: Points
    if guess is None:
        hyper = Hyperparameters.start(spec.family)
        points = spec.family.initial_eta(spec.response(live.rows)), np.zeros(len(live.rows))
    else:
        hyper = guess.hyper
        points = _points(*guess.predictor.at(live.rows).moments()[:2])
    is_near = guess is not None
    solution = None
    n_probes = FEWEST_PROBES * (len(design.spans) > 1)
    for _ in range(_MOST_STEPS):
        live.check(hyper)
        settled = False
        if is_near:
            dispersion = likelihood.dispersion(
                points, solution and solution.gaussian, hyper.dispersion
            )
            change = abs(dispersion.centre - hyper.dispersion.centre)
            settled = solution is not None and change <= spec.tolerance * dispersion.spread + 1e-6
            hyper = replace(hyper, dispersion=dispersion)
        sums = likelihood.sums(hyper, points, n_probes)
        priors.add(sums, priors.at(parameters))
        tolerance = _ROUGH_SOLVE if spec.rough or solution is None else FINE_SOLVE
        solution = solve(likelihood.solver, design, sums, hyper, solution, tolerance)
        hyper = solution.dense.hyper
        effects = solution.gaussian.effects
        step = priors.step(effects, parameters)
        priors.average_unseen(effects)
        target = _points(*solution.gaussian.moments(live.layout, live.rows)[:2])
        n_probes = _probes_for(likelihood, effects)
        settled &= step.settled and solution.dense.settled and n_probes == effects.n_probes
        if settled and solution.exact and dense_fit.sites_serve(live, hyper, points, target):
            return TieredFit(likelihood, priors, solution, parameters, step, target, True)
        fitted, parameters = parameters, step.parameters
        points, is_near = dense_fit.stepped(live, hyper, points, target)
    assert solution is not None
    return TieredFit(likelihood, priors, solution, fitted, step, target, False)


def _points(m: Floats, v: Floats) -> Points:
    return m, np.minimum(v, WIDEST, out=v)


def _probes_for(likelihood: TieredLikelihood, effects: Effects) -> int:
    """A power of two that never falls."""
    if not effects.n_probes:
        return 0
    has_groups = [any(run.kind == "group" for run in each.runs) for each in likelihood.basis.tiers]
    most = _MOST_ROUGH_PROBES if likelihood.spec.rough else _MOST_PROBES
    wanted = min(effects.probes_needed(has_groups), most, _MOST_PROBED / len(effects.table) / 2)
    return max(effects.n_probes, 2 ** math.ceil(math.log2(max(wanted, 1))))


def _check_named_priors(likelihood: TieredLikelihood) -> None:
    """A coefficient that is a contrast of the tiers' effects has no prior of its own."""
    basis = likelihood.basis
    prior = likelihood.spec.prior
    if not prior or not any(tier.pieces for tier in basis.tiers):
        return
    weights = Contrasts(basis, likelihood.design, np.zeros(len(likelihood.counts.border))).named()
    for name, n_effects in zip(basis.all_names, np.diff(weights.indptr), strict=True):
        if n_effects and name in prior:
            raise OptionError(
                f"prior= names {name!r}, which depends on a factor with too many levels for that. "
                "Leave it out of prior=, or write the factor as a group term, (1 | g)."
            )
