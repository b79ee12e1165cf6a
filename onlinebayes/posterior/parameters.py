"""The named parameters of `summary()`, and their joint law: approximated, or sampled."""

import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np

from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.keyed import keyed_normals
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.diagnostics import Diagnostics, diagnose
from onlinebayes.posterior.tables import COLUMNS, draw_rows, normal_rows, tails
from onlinebayes.records import saved

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Kind = Literal["coefficient", "sd", "correlation", "dispersion", "shape"]

CHAINS, DRAWS = 4, 1000
"""Draws from an approximation are set out as ArviZ and Stan would by default."""

MOST_JOINT = 5000
"""The covariance of so many parameters takes 200 MB, and their draws nearly as much."""

# Where counts look Poisson, kappa's posterior has no mean. So its far tail counts as lying at a
# fence, this many times its 97.5% point. A law with a light tail has no mass out there.
_FENCE = 4.0
_FENCE_LEVEL = 0.975

_SHAPING = 0.2  # of a variance: a smaller share skews an interval by less than its draws' noise
_SHAPED_AT_ONCE = 1000  # their draws take 32 MB


@saved("parameter")
class Parameter(NamedTuple):
    """`output` is the quantile or the equation that it belongs to, if the model has those."""

    name: str
    kind: Kind
    output: Hashable = None

    @property
    def key(self) -> Hashable:
        """Its row in `summary()`."""
        return self.name if self.output is None else (self.output, self.name)

    @property
    def is_positive(self) -> bool:
        return self.kind in ("sd", "dispersion")


@saved("own_noise")
class OwnNoise(NamedTuple):
    """Each coefficient adds `weights` times a few standard normals, which are known by `keys`.

    A coefficient's keys differ, unless a weight is zero.
    """

    keys: Ints
    weights: Floats

    def root(self, chosen: Ints) -> Floats:
        """Of the chosen coefficients, with a column for each key that they have."""
        return self.sparse_root(chosen).toarray()

    def sparse_root(self, chosen: Ints) -> "csr_array":
        from scipy.sparse import csr_array

        keys, columns = np.unique(self.keys[chosen], return_inverse=True)
        rows = np.repeat(np.arange(len(chosen)), self.keys.shape[1])
        entries = self.weights[chosen].ravel(), (rows, columns.ravel())
        return csr_array(entries, (len(chosen), len(keys)))


class ParameterLaw(Protocol):
    @property
    def parameters(self) -> tuple[Parameter, ...]: ...

    def summarise(self, level: float) -> tuple[Floats, list[str]]:
        """The values of `summary()`, in an array of their own, and its columns."""

    def draws(self, seed: list[int]) -> Floats:
        """`(chains, draws, parameters)`, in an array of its own."""

    def moments(self, chosen: Ints) -> tuple[Floats, Floats]:
        """The mean and the covariance of the parameters at these ascending places."""


@saved("gaussian_parameters")
@dataclass(frozen=True, eq=False)
class GaussianParameters:
    """Three runs of parameters.

    The coefficients are `mean + root @ noise`. The dispersion and each lone sd have one of the
    `grids`. The sds and correlations of a group term with several effects are known by `joint`
    draws `(draws, parameters)`. The levels of an absorbed factor are too many for `root`, and add
    their `own` noise.

    The noise is standard normal, but may start with a line of the `scores`, which have its moments.
    The runs are independent, but that log kappa may move with the noise along `kappa_direction`.
    """

    parameters: tuple[Parameter, ...]
    mean: Floats
    root: Floats
    grids: tuple[Grid, ...]
    joint: Floats
    own: OwnNoise | None = None
    scores: Floats | None = None
    kappa_direction: Floats | None = None

    def summarise(self, level: float) -> tuple[Floats, list[str]]:
        ends = np.array(tails(level))
        intervals = [grid.quantiles(ends) for grid in self.grids]
        rows = [
            normal_rows(self.mean, np.linalg.norm(self._whole_root(), axis=1), level),
            np.hstack([self._grid_moments, np.reshape(intervals, (-1, 2))]),
            draw_rows(self.joint.T, level),
        ]
        for places, draws in self.shaped():
            rows[0][places, 2:] = draw_rows(draws, level)[:, 2:]
        return np.concatenate(rows), COLUMNS

    def shaped(self) -> Iterator[tuple[Ints, Floats]]:
        """In runs, the places and the draws of the coefficients that the scores shape."""
        if self.scores is None:
            return
        root = self._whole_root()
        scored = root[:, : self.scores.shape[1]]
        places = np.flatnonzero(np.vecdot(scored, scored) > _SHAPING * np.vecdot(root, root))
        for run in runs(len(places), _SHAPED_AT_ONCE):
            own = places[run]
            yield own, self.mean[own, None] + with_normal_rest(root[own], self.scores)

    def _whole_root(self) -> Floats:
        """It serves only each coefficient's own law."""
        return self.root if self.own is None else np.hstack([self.root, self.own.weights])

    def draws(self, seed: list[int]) -> Floats:
        _check_size(len(self.parameters), "draws")
        rng = np.random.default_rng(seed)
        size = CHAINS * DRAWS
        triangle = np.linalg.qr(self.root.T, "r")
        noise = rng.standard_normal((size, len(triangle)))
        coefficients = self.mean + noise @ triangle
        if self.scores is not None:
            coefficients = self.mean + self.noise(seed) @ self.root.T
        for keys, weights in zip(*(each.T for each in self.own or ()), strict=True):
            distinct, places = np.unique(keys, return_inverse=True)
            coefficients += keyed_normals(seed, distinct, np.arange(size))[places].T * weights
        positive = [grid.quantiles(rng.random(size)) for grid in self.grids]
        if self.kappa_direction is not None:
            positive[0] = self._kappas(self.noise(seed) @ self.kappa_direction)
        joint = self.joint[rng.permutation(size) % len(self.joint)]
        return np.column_stack([coefficients, *positive, joint]).reshape(CHAINS, DRAWS, -1)

    def noise(self, seed: list[int]) -> Floats:
        """`(draws, columns of the root)`: that which gives the coefficients of `draws`."""
        size = CHAINS * DRAWS
        if self.scores is not None:
            rng = np.random.default_rng(seed)
            scores = self.scores[rng.permutation(size) % len(self.scores)]
            rest = rng.standard_normal((size, self.root.shape[1] - scores.shape[1]))
            return np.hstack([scores, rest])
        reported, _ = np.linalg.qr(self.root.T)
        shared = np.random.default_rng(seed).standard_normal((size, reported.shape[1]))
        noise = np.random.default_rng([*seed, 1]).standard_normal((size, len(reported)))
        return noise + (shared - noise @ reported) @ reported.T

    def _kappas(self, scores: Floats) -> Floats:
        grid = self.grids[0]
        if self.scores is None:
            return np.exp(grid.centre + grid.spread * scores)
        return grid.quantiles((scores.argsort().argsort() + 0.5) / len(scores))

    def _kappa_with_noise(self, direction: Floats) -> Floats:
        """Their covariance."""
        grid = self.grids[0]
        if self.scores is not None:
            noise = self.noise([0])
            return _fenced(self._kappas(noise @ direction)) @ noise / len(noise)
        scores = (grid.logs - grid.centre) / grid.spread
        return direction * (grid.probabilities @ (scores * np.exp(grid.logs)))

    def moments(self, chosen: Ints) -> tuple[Floats, Floats]:
        from scipy.linalg import block_diag

        _check_size(len(chosen), "covariance")
        coefficients = chosen[chosen < len(self.mean)]
        root = self.root[coefficients]
        if self.own is not None:
            root = np.hstack([root, self.own.root(coefficients)])
        means, sds = self._grid_moments.T
        joint_mean, joint_cov = _sample_moments(self.joint)
        others = chosen[len(coefficients) :] - len(self.mean)
        other_cov = block_diag(np.diag(sds**2), joint_cov)[np.ix_(others, others)]
        mean = np.concatenate([self.mean, means, joint_mean])[chosen]
        cov = block_diag(root @ root.T, other_cov)
        if self.kappa_direction is not None and len(self.mean) in chosen:
            kappa = len(coefficients)
            cross = self.root[coefficients] @ self._kappa_with_noise(self.kappa_direction)
            cov[kappa, :kappa] = cov[:kappa, kappa] = cross
        return mean, cov

    @functools.cached_property
    def _grid_moments(self) -> Floats:
        """The mean and the sd of each."""
        found = np.empty((len(self.grids), 2))
        for row, grid, parameter in zip(
            found, self.grids, self.parameters[len(self.mean) :], strict=False
        ):
            values = np.exp(grid.logs)
            if parameter.kind == "dispersion":
                values = np.minimum(values, _FENCE * grid.quantiles(np.array(_FENCE_LEVEL)))
            row[0] = grid.probabilities @ values
            row[1] = np.sqrt(grid.probabilities @ (values - row[0]) ** 2)
        return found


@saved("traces")
class Traces(NamedTuple):
    """The parameters at these `places` have these `values`, `(chains, draws, places)`."""

    places: Ints
    values: Floats


@saved("sampled_parameters")
@dataclass(frozen=True, eq=False)
class SampledParameters:
    """`values` are `(chains, draws, parameters)`.

    If an adjustment has changed them, `judged` are the diagnostics of the chains' own. If they
    are only a few of a run's draws, some parameters are summarised by their whole `traces`.
    """

    parameters: tuple[Parameter, ...]
    values: Floats
    judged: Diagnostics | None = None
    traces: Traces | None = None

    def adjusted(self, values: Floats) -> "SampledParameters":
        return SampledParameters(self.parameters, values, self.diagnostics)

    @functools.cached_property
    def diagnostics(self) -> Diagnostics:
        return self.judged or diagnose(self.values)

    def summarise(self, level: float) -> tuple[Floats, list[str]]:
        if level not in self._summaries:
            rows = self._rows(level)
            if self.traces is not None:
                places, values = self.traces
                traced = tuple(self.parameters[place] for place in places)
                rows[places] = SampledParameters(traced, values)._rows(level)
            self._summaries[level] = rows
        values = np.column_stack([self._summaries[level], *self.diagnostics])
        return values, [*COLUMNS, *Diagnostics._fields]

    def _rows(self, level: float) -> Floats:
        rows = draw_rows(self._flat().T, level)
        for place in self._dispersions():
            rows[place, :2] = draw_rows(_fenced(self._flat()[:, place])[None], level)[0, :2]
        return rows

    @functools.cached_property
    def _summaries(self) -> dict[float, Floats]:
        """Those worked out so far, by level."""
        return {}

    def draws(self, seed: list[int]) -> Floats:
        return self.values.copy()

    def moments(self, chosen: Ints) -> tuple[Floats, Floats]:
        _check_size(len(chosen), "covariance")
        values = self._flat()[:, chosen]
        if self.traces is not None and not self.has_few(chosen):
            traces = self.traces.values[..., np.searchsorted(self.traces.places, chosen)]
            values = traces.reshape(-1, len(chosen))
        for place in np.flatnonzero(np.isin(chosen, self._dispersions())):
            values[:, place] = _fenced(values[:, place])
        return _sample_moments(values)

    def has_few(self, chosen: Ints) -> bool:
        """Whether only a few of the run's draws are kept of some of these."""
        return self.traces is not None and not np.isin(chosen, self.traces.places).all()

    def _flat(self) -> Floats:
        return self.values.reshape(-1, len(self.parameters))

    def _dispersions(self) -> list[int]:
        return [place for place, each in enumerate(self.parameters) if each.kind == "dispersion"]


def with_normal_rest(root: Floats, scores: Floats) -> Floats:
    """Draws of each line of `root @ noise` alone, where the noise starts with the scores."""
    count, width = scores.shape
    normals: Floats = np.random.default_rng(0).standard_normal((count,))
    normals = (normals - normals.mean()) / normals.std()
    return root[:, :width] @ scores.T + np.outer(np.linalg.norm(root[:, width:], axis=1), normals)


def _check_size(count: int, what: str) -> None:
    if count > MOST_JOINT:
        raise OptionError(
            f"The {what} of {count:,} parameters would not fit in memory; the limit is "
            f"{MOST_JOINT:,}. summary(), contrast() and linear_predictor() have none."
        )


def _fenced(draws: Floats) -> Floats:
    return np.minimum(draws, _FENCE * np.quantile(draws, _FENCE_LEVEL))


def _sample_moments(draws: Floats) -> tuple[Floats, Floats]:
    mean = draws.mean(axis=0)
    centred = draws - mean
    return mean, centred.T @ centred / max(len(draws) - 1, 1)
