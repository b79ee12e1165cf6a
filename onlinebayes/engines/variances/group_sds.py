"""The posterior of the sds, and any correlations, of the eliminated groups' effects."""

import functools
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.engines.variances.mixing import Candidates, gauss_rule
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid

_LONE_NODES = 6  # of a lone sd's law: they give widths to about 1%
_JOINT_NODES = (48, 256)  # for several effects. More groups give a simpler law, and need fewer
_NODES_TIMES_GROUPS = 4000
_PROPOSAL_WIDTH = 1.3  # over the normal law at their mode, whose tails are too light
_LEAST_SPREAD = 1e-12  # the weight may rest on fewer nodes than there are parameters
_FEWEST_NODES = 2  # in effect: one alone has no spread, and the normal law then serves better
_WIDEST_STEP = 0.5  # of a parameter: the normal law at a mode has far too heavy an upper tail
_JITTER = 0.35  # of the nodes' own sd, which fills the gaps between them


class GroupSds(NamedTuple):
    """`parameters` are at their mode, with this `information`. A lone sd has a `law` too.

    The effects are those of each group from `first` on. Once the rows have weighed the
    `candidates`, those have `weights`.
    """

    prior: GroupPrior
    parameters: Floats
    information: Floats
    law: Grid | None
    first: int = 0
    weights: Floats | None = None

    @property
    def effects(self) -> slice:
        return slice(self.first, self.first + len(self.prior.laws))

    @property
    def spread(self) -> float:
        """The sd of the parameter that is least known."""
        if self.law is not None:
            return self.law.spread
        return float(np.linalg.inv(self.information).diagonal().max() ** 0.5)

    def candidates(self, n_groups: int) -> Candidates:
        """A lone sd's are the nodes of a Gauss rule. Others are an importance sample."""
        if (law := self.law) is not None:
            logs, weights = gauss_rule(law, _LONE_NODES)
            return Candidates(np.exp(2 * logs)[:, None, None], np.log(weights + 1e-300), given=True)
        assert self.prior.component is not None
        count = int(np.clip(_NODES_TIMES_GROUPS // n_groups, *_JOINT_NODES))
        scores = _even_normals(count // 2, len(self.parameters))
        steps = self._steps(scores)
        nodes, log_jacobians = self._stretched(steps)
        log_sds, entries = np.split(nodes, [len(self.prior.laws)], axis=1)
        log_weights = log_jacobians + ((scores**2).sum(axis=1) - (entries**2).sum(axis=1)) / 2
        log_sds = log_sds - np.log(self.prior.component.units)
        for prior, own in zip(self.prior.laws, log_sds.T, strict=True):
            log_weights += prior.log_density_of_log(own)
        return Candidates(self.prior.covariance(nodes), log_weights, given=False)

    def covariances(self, n_groups: int) -> tuple[Floats, Floats]:
        """Weights and nodes for the posterior of the effects' covariance."""
        if self.law is not None:
            fitted = self.prior.covariance(self.parameters)
            ratios = np.exp(self.law.logs) / self.prior.report(self.parameters)
            return self.law.probabilities, ratios[:, None, None] ** 2 * fitted
        if self.weights is not None:
            return self.weights, self.candidates(n_groups).covariances
        values, vectors = np.linalg.eigh(self.information)
        steps = vectors.T * np.minimum((len(values) / np.abs(values)) ** 0.5, _WIDEST_STEP)[:, None]
        nodes = self.prior.covariance(self.parameters + np.concatenate([steps, -steps]))
        return np.full(len(nodes), 1 / len(nodes)), nodes

    def covariance_changes(self, n_groups: int) -> Floats:
        """In that covariance: uncorrelated, and each of one posterior sd."""
        weights, nodes = self.covariances(n_groups)
        centre = np.tensordot(weights, nodes, 1)
        deviations = np.sqrt(weights)[:, None] * (nodes - centre).reshape(len(nodes), -1)
        _, sizes, changes = np.linalg.svd(deviations, full_matrices=False)
        return (sizes[:, None] * changes)[: len(self.parameters)].reshape(-1, *centre.shape)

    def draws(self, size: int) -> Floats:
        """Of several effects' sds and correlations: from the candidates, if they have weights."""
        if self.weights is None or 1 / (self.weights @ self.weights) < _FEWEST_NODES:
            return self.prior.draws(self.parameters, self.information, size)
        rng = np.random.default_rng(0)
        scores = _even_normals(len(self.weights) // 2, len(self.parameters))
        centre = self.weights @ scores
        spread = (self.weights * (scores - centre).T) @ (scores - centre)
        spread += _LEAST_SPREAD * np.eye(len(spread))
        chosen = scores[rng.choice(len(scores), size, p=self.weights)] - centre
        jitter = rng.standard_normal(chosen.shape) @ elimination.factorise(spread)[0].T
        scores = centre + np.sqrt(1 - _JITTER**2) * chosen + _JITTER * jitter
        return self.prior.report(self._stretched(self._steps(scores))[0])

    def _steps(self, scores: Floats) -> Floats:
        """They turn with each correlation, so that the sign of a covariate does not matter."""
        signs = np.where(self.parameters < 0, -1, 1)
        signs[: len(self.prior.laws)] = 1
        root = np.linalg.cholesky(np.linalg.inv(self.information))
        return _PROPOSAL_WIDTH * (signs * scores) @ root.T

    def _stretched(self, steps: Floats) -> tuple[Floats, Floats]:
        """Parameters and log Jacobians. A log sd has a long tail downward, as the sd may be 0."""
        downward = np.minimum(steps, 0) * (np.arange(steps.shape[1]) < len(self.prior.laws))
        nodes = (self.parameters + steps - downward**2).clip(*LOG_SD_BOUNDS)
        return nodes, np.log1p(-2 * downward).sum(axis=1)


@functools.cache
def _even_normals(pairs: int, dimensions: int) -> Floats:
    """Opposite pairs of points that fill a standard normal law evenly: Kronecker's sequence."""
    ratio = np.roots([1, *[0] * (dimensions - 1), -1, -1]).real.max()
    shares = (0.5 + np.outer(np.arange(1, pairs + 1), ratio ** -np.arange(1.0, dimensions + 1))) % 1
    half = np.vectorize(NormalDist().inv_cdf)(shares)
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / pairs)).T
    return np.concatenate([half, -half])
