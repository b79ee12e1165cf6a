"""What `parts.skewed_zeros` does, beside a drift. The filter's scores say which zeros are extra."""

import numpy as np

from onlinebayes.engines.streaming.drift.fit import DriftFit
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.engines.streaming.parts.skewed_zeros import SampledZeros, axes_of, is_skewed
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.zero_density import Quadratic, Terms, ZeroDensity
from onlinebayes.families.compound.taylor import ZERO
from onlinebayes.numerics.arrays import Floats

_LEAST_CHANCE = 1e-9  # that a zero is an extra one, or is not: the scores hold no more digits


def sampled_zeros(spec: PartSpec, fit: DriftFit, live: Window, root: Floats) -> SampledZeros | None:
    """`root` is that of the other parts' gamma. The live rows stand for all."""
    others, estimate = fit.others, fit.estimate.others
    if others is None or estimate is None or spec.compound.parts[-1] != ZERO:
        return None
    own = others.spans[-1]
    basis = others.bases[-1]
    axes = root[own] @ axes_of(root[own])
    rows = live.rows
    logits = basis.layout.multiply(rows, basis.transform @ others.gamma[own, None])[:, 0]
    loadings = basis.layout.multiply(rows, basis.transform @ axes)
    frequencies = spec.frequencies(rows)
    weights = frequencies * live.shares
    weights *= basis.gram[0, 0] / weights.sum()

    # A row's score in the logit is the chance that it is an extra zero, less that of any row.
    intercept = len(fit.scores.logs) + estimate.layouts.columns[-1].start
    scores = fit.scores.own[intercept, : len(rows)] / np.where(frequencies, frequencies, 1)
    if not is_skewed(weights * scores**2, loadings):
        return None
    extra = (scores + (1 + np.tanh(logits / 2)) / 2).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    log_chances = logits - np.log(extra / (1 - extra))
    terms = Terms.of_rows(spec, rows, Terms(weights, logits, loadings), log_chances)

    precision, linear = others.priors[-1].fixed
    prior = Quadratic((linear - precision @ others.gamma[own]) @ axes, axes.T @ precision @ axes)
    held = np.linalg.solve(others.given_root, np.eye(len(root))[:, own] @ axes)
    likelihood = Quadratic(-prior.slope, held.T @ held - prior.curvature)
    return SampledZeros.of(ZeroDensity(terms, likelihood, likelihood, prior, 0.0))
