"""The posterior of the sds, and any correlations, of the eliminated groups' effects."""

import functools
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.engines.variances.mixing import Candidates, gauss_rule
from onlinebayes.engines.variances.rough_law import RoughLaw
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid

_LONE_NODES = 6  # of a lone sd's law: they give widths to about 1%
_JOINT_NODES = (64, 192)  # for several effects: they give widths to about 10% and 5%
_NODES_TIMES_GROUPS = 64_000  # mixing so many takes about 20 ms
_PROPOSAL_WIDTH = 1.25  # over the rough law, whose tails may be too light
_LEAST_SPREAD = 1e-12  # the weight may rest on fewer nodes than there are parameters
_FEWEST_NODES = 2  # in effect: one alone has no spread, and the rough law then serves better
_DEEPEST = 6.0  # below a log sd's mode: it is then as good as none, and less is lost in rounding
_JITTER = 0.35  # of the nodes' own sd, which fills the gaps between them


class Moved(NamedTuple):
    """The mean that a coupling gives to a rough law's scores, and a root of their covariance."""

    centre: Floats
    root: Floats


class GroupSds(NamedTuple):
    """`parameters` are at their mode, with this `information`. A lone sd has a `law` too.

    The effects are those of each group from `first` on. Once the rows have weighed the
    `candidates`, those have `weights`. Several effects' law may have been `moved`.
    """

    prior: GroupPrior
    parameters: Floats
    information: Floats
    law: Grid | None
    first: int = 0
    weights: Floats | None = None
    moved: Moved | None = None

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
        wider = _PROPOSAL_WIDTH * scores
        moved = self._moved(wider)
        nodes, log_weights = self._rough().at(moved)
        log_sds, entries = np.split(nodes, [len(self.prior.laws)], axis=1)
        log_weights += (np.vecdot(moved, moved) - np.vecdot(wider, wider)) / 2
        log_weights += (np.vecdot(scores, scores) - np.vecdot(entries, entries)) / 2
        log_sds = log_sds - np.log(self.prior.component.units)
        for prior, own in zip(self.prior.laws, log_sds.T, strict=True):
            log_weights += prior.log_density_of_log(own)
        return Candidates(self.prior.covariance(self._bounded(nodes)), log_weights, given=False)

    def covariances(self, n_groups: int) -> tuple[Floats, Floats]:
        """Weights and nodes for the posterior of the effects' covariance."""
        if self.law is not None:
            fitted = self.prior.covariance(self.parameters)
            ratios = np.exp(self.law.logs) / self.prior.report(self.parameters)
            return self.law.probabilities, ratios[:, None, None] ** 2 * fitted
        if self.weights is not None:
            return self.weights, self.candidates(n_groups).covariances
        size = len(self.parameters)
        nodes = self.prior.covariance(self._at(size**0.5 * _both_ways(size)))
        return np.full(len(nodes), 1 / len(nodes)), nodes

    def covariance_changes(self, n_groups: int) -> Floats:
        """In that covariance: uncorrelated, and each of one posterior sd."""
        if self.law is not None:
            weights, nodes = self.covariances(n_groups)
            return np.sqrt(np.cov(nodes.ravel(), aweights=weights, bias=True)).reshape(1, 1, 1)
        nodes = self.prior.covariance(self._at(_both_ways(len(self.parameters))))
        above, below = np.split(nodes, 2)
        return (above - below) / 2

    def offsets(self, n_groups: int) -> Floats:
        """From several effects' fitted covariance to the middle of its law, in those changes."""
        size = len(self.parameters)
        middle = self.prior.covariance(self._at(np.zeros((1, size)))[0])
        fitted = self.prior.covariance(self.parameters)
        units = np.sqrt(np.outer(fitted.diagonal(), fitted.diagonal()))
        changes = (self.covariance_changes(n_groups) / units).reshape(size, -1)
        return np.linalg.lstsq(changes.T, ((middle - fitted) / units).ravel())[0]

    def draws(self, size: int) -> Floats:
        """Of several effects' sds and correlations: from the candidates, if they have weights."""
        rng = np.random.default_rng(0)
        noise = rng.standard_normal((size, len(self.parameters)))
        if self.weights is None and self.moved is None:  # nothing has widened the fit
            root = np.linalg.cholesky(np.linalg.inv(self.information))
            return self.prior.report(self.parameters + noise @ root.T)
        if self.weights is None or 1 / (self.weights @ self.weights) < _FEWEST_NODES:
            return self.prior.report(self._at(noise))
        scores = _PROPOSAL_WIDTH * _even_normals(len(self.weights) // 2, len(self.parameters))
        centre = self.weights @ scores
        spread = (self.weights * (scores - centre).T) @ (scores - centre)
        spread += _LEAST_SPREAD * np.eye(len(spread))
        chosen = scores[rng.choice(len(scores), size, p=self.weights)] - centre
        jitter = noise @ elimination.factorise(spread)[0].T
        scores = centre + np.sqrt(1 - _JITTER**2) * chosen + _JITTER * jitter
        return self.prior.report(self._at(scores))

    def _at(self, scores: Floats) -> Floats:
        """The parameters, which have about their law if the scores are standard normal."""
        return self._bounded(self._rough().at(self._moved(scores))[0])

    def _bounded(self, nodes: Floats) -> Floats:
        return np.maximum(nodes, self.parameters - _DEEPEST).clip(*LOG_SD_BOUNDS)

    def _moved(self, scores: Floats) -> Floats:
        return scores if self.moved is None else self.moved.centre + scores @ self.moved.root.T

    def _rough(self) -> RoughLaw:
        assert self.prior.component is not None
        return RoughLaw(self.prior.component, self.parameters, self.information)


def _both_ways(size: int) -> Floats:
    return np.concatenate([np.eye(size), -np.eye(size)])


@functools.cache
def _even_normals(pairs: int, dimensions: int) -> Floats:
    """Opposite pairs of points that fill a standard normal law evenly: Kronecker's sequence."""
    ratio = np.roots([1, *[0] * (dimensions - 1), -1, -1]).real.max()
    shares = (0.5 + np.outer(np.arange(1, pairs + 1), ratio ** -np.arange(1.0, dimensions + 1))) % 1
    half = np.vectorize(NormalDist().inv_cdf)(shares)
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / pairs)).T
    return np.concatenate([half, -half])
