"""Tests of whole terms.

A term with no penalty has Wald's test, from the posterior itself. A smooth or a group term has the
restricted likelihood ratio test that its sd is zero (Crainiceanu and Ruppert, 2004), to which a
smooth adds Wald's statistic for its straight part. The posterior would not serve there: it has
shrunk the very coefficients that are in question.
"""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.posterior.assessment.tier_cells import Cells
from onlinebayes.posterior.assessment.working import WorkingFit
from onlinebayes.posterior.parameters import ParameterLaw, SampledParameters

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

_DEPENDENT = 1e-10  # an eigenvalue, over the largest, that counts as zero
_MOST_JOINT = 400  # eliminated effects: among more, the little that they share is left out
_WALD_ERROR = 1e-8  # of the residual: the statistic's own is about its square
_VARIANCE_STEP = 0.1  # on the log scale, which finds the statistic to a few parts in a thousand
_LEAST_SHRINKAGE = 1e-3  # the search starts where the best-known direction keeps this of its size


class TermTest(NamedTuple):
    """A row of `term_summary()`."""

    edf: float
    statistic: float
    p_value: float


_UNTESTED = TermTest(np.nan, np.nan, np.nan)


class Information(NamedTuple):
    """What the rows say along independent directions, with every other term integrated out.

    `scores` are standard normal if the term is zero.
    """

    precisions: Floats
    scores: Floats

    @staticmethod
    def of(precision: Floats, linear: Floats) -> "Information":
        """Of one quadratic, or of a stack of independent ones."""
        values, vectors = np.linalg.eigh(precision)
        along = np.einsum("...ij,...i->...j", vectors, linear)
        informed = values > _DEPENDENT * max(values.max(), 0)
        return Information(values[informed], along[informed] / np.sqrt(values[informed]))


class Tested(NamedTuple):
    """A predictor whose terms are tested: a quantile's, an equation's, or a part of a count's law.

    `output` is its number among those, and `key` spells its own names as tables have them.
    """

    output: int
    basis: Basis
    coefficients: Any
    key: Callable[[str], Any]


def term_tests(
    posterior: "Posterior", working_fit: Callable[[Tested], WorkingFit]
) -> dict[Any, TermTest]:
    """By each term's key. `working_fit` is asked only for predictors with penalised terms."""
    places = {key: place for place, key in enumerate(posterior.keys)}
    found = {}
    for predictor in _predictors(posterior):
        basis = predictor.basis
        penalised = {block.term for block in basis.blocks}
        penalised |= {group.name for group in basis.formula.groups}
        penalised |= {run.term for tier in basis.tiers for run in tier.runs if run.term}
        fit = working_fit(predictor) if penalised else None
        for term in basis.terms:
            if term == "Intercept":
                continue
            if fit is not None and term in penalised:
                test = _penalised(basis, fit, term)
            else:
                own = [places[predictor.key(name)] for name in basis.names_of(term)]
                test = _wald(posterior.law, np.array(own, np.intp))
            found[predictor.key(term)] = test
    return found


def _predictors(posterior: "Posterior") -> Iterator[Tested]:
    for output, label in enumerate(posterior.labels):
        basis = posterior.bases[output % len(posterior.bases)]
        key = functools.partial(_with_label, label)
        yield Tested(output, basis, posterior.coefficients[output], key)
    for output, part in enumerate(posterior.other_parts.values(), 1):
        family = posterior.response.family  # type: ignore[attr-defined]
        yield Tested(output, *part, functools.partial(family.label, family.parts[output]))


def _with_label(label: Any, name: str) -> Any:
    return name if label is None else (label, name)


def _wald(law: ParameterLaw, places: Ints) -> TermTest:
    from scipy.special import chdtrc

    if not len(places):
        return _UNTESTED
    if len(places) > _MOST_JOINT and getattr(law, "own", None) is not None:
        statistic = _many_levels(law, places)
        return TermTest(len(places), statistic, chdtrc(len(places), statistic))
    if isinstance(law, SampledParameters) and (len(places) > _MOST_JOINT or law.has_few(places)):
        return _many_sampled(law, places)
    mean, cov = law.moments(places)
    sds = np.sqrt(cov.diagonal())
    free = sds > _DEPENDENT * np.abs(mean)  # a constraint may fix the others
    if not free.any():
        return _UNTESTED
    values, vectors = np.linalg.eigh(cov[np.ix_(free, free)] / np.outer(sds[free], sds[free]))
    kept = values > _DEPENDENT * values.max()
    statistic = np.sum(((mean[free] / sds[free]) @ vectors[:, kept]) ** 2 / values[kept])
    return TermTest(kept.sum(), statistic, chdtrc(kept.sum(), statistic))


def _many_sampled(law: SampledParameters, places: Ints) -> TermTest:
    """The draws are too few for so large a covariance, so levels are standardised one by one.

    They are taken about their mean, with the reference level's zero. The sum of their squares is
    scaled to a chi-square with the mean and variance that it has among the centred draws.
    """
    from scipy.special import chdtrc

    draws = law.values.reshape(-1, law.values.shape[-1])
    levels = np.pad(draws[:, places], ((0, 0), (1, 0)))
    levels -= levels.mean(axis=1, keepdims=True)
    mean = levels.mean(axis=0)
    levels -= mean
    precisions = 1 / np.mean(np.square(levels, out=levels), axis=0)
    null = levels @ precisions
    scale = null.var() / (2 * null.mean())
    unbiased = max(len(draws) - 3, 1) / len(draws)  # among very many levels, this matters
    statistic = unbiased * mean**2 @ precisions / scale
    return TermTest(len(places), statistic, chdtrc(null.mean() / scale, statistic))


def _many_levels(law: Any, places: Ints) -> float:
    """Wald's statistic where the covariance is a sparse matrix plus one of low rank."""
    from scipy.sparse.linalg import LinearOperator, cg

    own = law.own.sparse_root(places)
    shared = law.root[places]
    shape = len(places), len(places)
    cov = LinearOperator(shape, lambda x: own @ (own.T @ x) + shared @ (x @ shared), dtype=float)
    variances = own.power(2).sum(axis=1) + np.vecdot(shared, shared)
    scaling = LinearOperator(shape, lambda x: x / variances, dtype=float)
    return law.mean[places] @ cg(cov, law.mean[places], rtol=_WALD_ERROR, M=scaling)[0]


def _penalised(basis: Basis, fit: WorkingFit, term: str) -> TermTest:
    from scipy.special import chdtr, chdtrc

    if term in fit.filtered:
        lines, prior = fit.filtered[term]
        fit = fit._replace(lines=lines, group_prior=prior)
    if term == basis.eliminated_term or term in fit.filtered:
        edf, information = _of_groups(fit)
        straight: Floats = np.empty(0)
    elif term in fit.cells:
        edf, information, straight = _of_cells(fit.cells[term])
    else:
        edf, information, straight = _of_blocks(basis, fit, term)
    statistic = float(straight @ straight) + _likelihood_ratio(information)
    # Under the null the ratio is zero if its slope at zero is negative, and else nearly chi-square.
    precisions = information.precisions
    shape = precisions.sum() ** 2 / (precisions @ precisions) if len(precisions) else 0.0
    at_zero = chdtr(shape, shape) if shape else 1.0
    without = chdtrc(len(straight), statistic) if len(straight) else float(statistic == 0)
    p_value = at_zero * without + (1 - at_zero) * chdtrc(len(straight) + 1, statistic)
    return TermTest(edf, statistic, p_value)


def _of_blocks(basis: Basis, fit: WorkingFit, term: str) -> tuple[float, Information, Floats]:
    """The edf; the information on the penalised part, given the rest; and the rest's scores."""
    own = [(b, sd) for b, sd in zip(basis.blocks, fit.sds, strict=True) if basis.belongs(b, term)]
    places = np.concatenate([np.arange(block.start, block.stop) for block, _ in own])
    sds = np.concatenate([np.full(block.stop - block.start, sd) for block, sd in own])
    mean = fit.mean[places]
    root = fit.root[places]
    inverse = np.linalg.inv(root @ root.T / np.outer(sds, sds)) / np.outer(sds, sds)
    information = Information.of(inverse - np.diag(sds**-2), inverse @ mean)
    edf = len(places) - np.sum((root / sds[:, None]) ** 2)

    lines = basis.unpenalised_part(term)
    if not len(lines):
        return edf, information, np.empty(0)
    line_root = lines @ fit.root[: basis.n_fixed]
    regression = line_root @ root.T @ inverse
    line_mean = lines @ fit.mean[: basis.n_fixed] - regression @ mean  # where the rest is zero
    _, triangle = np.linalg.qr((line_root - regression @ root).T)
    return edf + len(lines), information, np.linalg.solve(triangle.T, line_mean)


def _of_cells(cells: Cells) -> tuple[float, Information, Floats]:
    """As `_of_blocks`, with the cells taken as independent."""
    means, covariances, prior = cells
    n_lines = means.shape[1] - prior.shape[1]
    lines, own = slice(n_lines), slice(n_lines, None)
    inverse = np.linalg.inv(covariances[:, own, own])
    information = Information.of(inverse - prior, (inverse @ means[:, own, None])[..., 0])
    edf = means.size - np.sum(covariances[:, own, own] * prior)
    joint = np.linalg.inv(covariances)[:, lines]
    scores = np.linalg.solve(np.linalg.cholesky(joint[..., lines]), joint @ means[..., None])
    return edf, information, scores.ravel()


def _of_groups(fit: WorkingFit) -> tuple[float, Information]:
    count, width, _ = fit.lines.shape
    size = len(fit.mean)
    shared = fit.lines[:, :, :size] @ fit.root
    means = fit.lines[:, :, -1] - fit.lines[:, :, :size] @ fit.mean
    covariances = fit.lines[:, :, size:-1] + shared @ shared.mT
    prior = np.linalg.inv(fit.group_prior)
    edf = count * width - np.sum(covariances * prior)
    if count * width <= _MOST_JOINT:
        from scipy.linalg import block_diag

        shared = shared.reshape(count * width, -1)
        covariances = block_diag(*fit.lines[:, :, size:-1]) + shared @ shared.T
        prior = np.kron(np.eye(count), prior)
        means = means.ravel()
    inverse = np.linalg.inv(covariances)
    return edf, Information.of(inverse - prior, (inverse @ means[..., None])[..., 0])


def _likelihood_ratio(information: Information) -> float:
    """Twice the most that a common variance of the directions adds to the log evidence."""
    precisions, scores = information
    squares = scores**2
    if not (squares > 1).any():
        return 0.0
    least = _LEAST_SHRINKAGE / precisions.max()
    most = ((squares - 1) / precisions).max()
    best = 0.0
    for variance in np.exp(np.arange(np.log(least), np.log(most) + _VARIANCE_STEP, _VARIANCE_STEP)):
        ratios = variance * precisions
        best = max(best, squares @ (ratios / (1 + ratios)) - np.log1p(ratios).sum())
    return best
