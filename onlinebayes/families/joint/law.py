"""The joint law of new responses, with SciPy's names."""

import functools
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.errors import OptionError
from onlinebayes.families.joint import marginals
from onlinebayes.families.joint.components import Components, Densities, log_densities
from onlinebayes.families.joint.shared_quantile import PILOT_ROWS, SharedQuantile
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.draw_stream import DrawStream

_CHUNK_VALUES = 2**21  # 16 MB of draws at a time
_MANY_ROWS = 2000  # from here, polynomials for a shared quantile repay their making


class Part(NamedTuple):
    """Rows that share a law of the errors. `locations` is shaped (responses, rows, draws)."""

    rows: slice
    locations: Floats
    law: Components


Parts = Callable[[], Iterator[Part]]


def chunks(
    locate: Callable[[slice], Floats], count: int, law: Components, values: int = _CHUNK_VALUES
) -> Iterator[Part]:
    """All rows under one law, with about so many `values` of their locations at a time."""
    step = max(PILOT_ROWS, values // (len(law.starts) * law.means.shape[1]))
    for start in range(0, count, step):
        rows = slice(start, min(start + step, count))
        yield Part(rows, locate(rows), law)


def conditioned(parts: Parts, known: list[int], values: Floats) -> Iterator[Part]:
    """The other responses, given `values` (rows, known). Each row then has a law of its own."""
    for rows, locations, law in parts():
        rest = [j for j in range(len(locations)) if j not in known]
        draws = law.draws
        factors = law.marginal(known + rest).factors()
        count = len(known)
        whiteners = np.linalg.inv(factors[:, :count, :count])
        peaks = law.log_peaks(factors[:, :count, :count])
        slopes = factors[:, count:, :count]
        scales = factors[:, count:, count:] @ factors[:, count:, count:].mT
        heavy = np.flatnonzero(np.isfinite(law.dfs))
        means = law.means[:, known]
        dfs = law.dfs + count
        own_means = law.means[:, rest]
        for i, row in enumerate(range(rows.start, rows.stop)):
            errors = (values[row] - locations[known, i].T)[draws] - means
            whitened = np.einsum("cjk,ck->cj", whiteners, errors)
            distances = np.einsum("cj,cj->c", whitened, whitened)
            widening = np.ones(len(dfs))
            widening[heavy] = (law.dfs[heavy] + distances[heavy]) / dfs[heavy]
            distances[heavy] = dfs[heavy] * np.log1p(distances[heavy] / law.dfs[heavy])
            logs = peaks - 0.5 * distances
            weights = np.exp(logs - np.maximum.reduceat(logs, law.starts[:-1])[draws])
            weights /= np.add.reduceat(weights, law.starts[:-1])[draws]
            shifted = own_means + np.einsum("cjk,ck->cj", slopes, whitened)
            own = Components(
                law.starts, weights, dfs, shifted, scales * widening[:, None, None], law.owners
            )
            yield Part(slice(row, row + 1), locations[rest, i : i + 1], own)


def _narrowed(parts: Parts, chosen: list[int]) -> Iterator[Part]:
    """Some of the responses."""
    for rows, locations, law in parts():
        yield Part(rows, locations[chosen], law.marginal(chosen))


class JointPredictive:
    """For n rows and the m responses in `names`, with the parameters' uncertainty included.

    `logpdf` and `pdf` are joint over a row's responses, and `rvs` over rows too. The other methods
    describe each response alone, and return arrays that end in the shape (n, m).
    """

    def __init__(
        self,
        parts: Parts,
        count: int,
        names: Sequence[str],
        stream: DrawStream,
        means: Floats | None = None,
        few: Parts | None = None,
        one_law: bool = False,
    ) -> None:
        """`means`, if given, are over all the draws there are, of which `parts` may have some.

        `few` has still fewer, which are enough for one response's probabilities.
        `one_law` says that all rows have the same law of the errors.
        """
        self._means = means
        self._one_law = one_law
        self._few = few or parts
        self._parts = parts
        self.names = list(names)
        self.shape = (count, len(names))
        self._stream = stream

    def __repr__(self) -> str:
        return f"<JointPredictive of {', '.join(self.names)}, {self.shape[0]:,} rows>"

    def mean(self) -> Floats:
        if self._means is not None:
            return self._means.copy()
        out = np.empty(self.shape)
        for rows, locations, law in self._parts():
            out[rows] = locations.mean(axis=2).T + law.by_draw(law.means).mean(axis=0)
        return out

    def cov(self) -> Floats:
        """Each row's covariance matrix, (n, m, m). It is infinite if the tails are too heavy."""
        out = np.empty((*self.shape, self.shape[1]))
        for rows, locations, law in self._parts():
            means = law.by_draw(law.means)
            apart = law.means - means[law.draws]
            finite = law.dfs > 2
            within = law.scales / np.where(finite, 1 - 2 / law.dfs, 1)[:, None, None]
            errors = law.by_draw(within + apart[:, :, None] * apart[:, None, :]).mean(axis=0)
            centres = locations.transpose(1, 0, 2) + means.T
            centres -= centres.mean(axis=2, keepdims=True)
            out[rows] = centres @ centres.mT / len(means) + (errors if finite.all() else np.inf)
        return out

    def var(self) -> Floats:
        return self.cov().diagonal(axis1=1, axis2=2).copy()

    def std(self) -> Floats:
        return np.sqrt(self.var())

    def marginal(self, names: str | Sequence[str]) -> "JointPredictive":
        """The law of some of the responses."""
        chosen = positions(names, self.names, "marginal")
        means = None if self._means is None else self._means[:, chosen]
        parts = functools.partial(_narrowed, self._parts, chosen)
        few = functools.partial(_narrowed, self._few, chosen)
        names = [self.names[j] for j in chosen]
        return JointPredictive(parts, self.shape[0], names, self._stream, means, few, self._one_law)

    def logpdf(self, y: Any) -> Floats:
        """The log density of each row's responses together, shaped (n,)."""
        points, shape = self._points(y)
        out = np.empty((len(points), self.shape[0]))
        last = None
        for rows, locations, law in self._parts():
            if law is not last:
                last = law
                densities = Densities.of(law)
            logs: Floats = np.empty(locations.shape[1:])
            for own, point in zip(out, points.clip(-marginals.FAR, marginals.FAR), strict=True):
                errors = np.subtract(point[rows].T[:, :, None], locations, order="C")
                log_densities(densities, errors, -1, logs, np.empty((0, 0)))
                largest = logs.max(axis=1, keepdims=True).clip(-1e300)
                own[rows] = largest[:, 0] + np.log(np.exp(logs - largest).mean(axis=1).clip(1e-300))
        return np.where(np.isinf(points).any(axis=2), -np.inf, out).reshape(shape[:-1])

    def pdf(self, y: Any) -> Floats:
        return np.exp(self.logpdf(y))

    def cdf(self, y: Any) -> Floats:
        points, shape = self._points(y)
        return self._evaluate(points, np.ones(points.shape), False).reshape(shape)

    def sf(self, y: Any) -> Floats:
        points, shape = self._points(y)
        return self._evaluate(-points, -np.ones(points.shape), False).reshape(shape)

    def ppf(self, q: Any) -> Floats:
        points, shape = self._points(q)
        shared = self._one_law and self.shape[0] >= _MANY_ROWS and not points.strides[1]
        if shared and ((points[:, 0] > 0) & (points[:, 0] < 1)).all():
            return self._shared_quantiles(points[:, 0]).reshape(shape)
        if not ((points >= 0) & (points <= 1)).all():
            raise OptionError("ppf takes probabilities, from 0 to 1.")
        signs = np.where(points > 0.5, -1.0, 1.0)
        return (signs * self._evaluate(np.minimum(points, 1 - points), signs, True)).reshape(shape)

    def median(self) -> Floats:
        return self.ppf(0.5)

    def interval(self, confidence: float = 0.95) -> tuple[Floats, Floats]:
        """The ends of each response's central interval."""
        if not (isinstance(confidence, Real) and 0 <= confidence <= 1):
            raise OptionError(f"confidence should lie between 0 and 1, not {confidence!r}.")
        lower, upper = self.ppf(0.5 + np.array([-0.5, 0.5])[:, None, None] * confidence)
        return lower, upper

    def rvs(self, size: int | Sequence[int] | None = None, random_state: Any = None) -> Floats:
        """Shaped (*size, n, m). One sample's rows share a posterior draw, so totals are right."""
        about = np.empty(0) if self._means is None else self._means
        rng = self._stream.generator(random_state, about)
        shape = () if size is None else tuple(np.atleast_1d(size))
        if not all(isinstance(each, np.integer) and each >= 0 for each in shape):
            raise OptionError(f"size should be a whole number of samples, not {size!r}.")
        picks = rng.random(shape).ravel()
        out = np.empty((len(picks), *self.shape))
        for rows, locations, law in self._parts():
            draws = (picks * locations.shape[2]).astype(int)
            factors = law.factors()
            step = max(1, _CHUNK_VALUES // (locations.shape[1] * len(locations) ** 2))
            for start in range(0, len(draws), step):
                some = draws[start : start + step]
                errors = draw_errors(rng, law, factors, some, locations.shape[1])
                out[start : start + step, rows] = locations[:, :, some].T + errors
        return out.reshape(*shape, *self.shape)

    def _points(self, values: Any) -> tuple[Floats, tuple[int, ...]]:
        """Values broadcast to (k, n, m), and the shape that they should be given back."""
        if set(self.names) <= set(getattr(values, "columns", ())):
            values = np.column_stack([values[name] for name in self.names])
        try:
            array = np.asarray(values, float)
            if array.ndim == 1 and self.shape[1] == 1:
                array = array[:, None]
            shape = np.broadcast_shapes(array.shape, self.shape)
        except (TypeError, ValueError):
            shape = ()
        if shape[-2:] != self.shape or np.isnan(array).any():
            raise OptionError(
                f"Give numbers, none missing, that fit the shape {self.shape}: a row for each row "
                f"of the batch, and a column for each of {', '.join(self.names)}."
            )
        return np.broadcast_to(array, shape).reshape(int(np.prod(shape[:-2])), *self.shape), shape

    def _shared_quantiles(self, probabilities: Floats) -> Floats:
        """For probabilities `(k, m)` that every row shares."""
        out = np.empty((len(probabilities), *self.shape))
        quantiles: dict[tuple[int, ...], SharedQuantile] = {}
        for rows, locations, law in self._few():
            for j, k in np.ndindex(probabilities.T.shape):
                if (j, k) not in quantiles:
                    pilot = locations[j, :: locations.shape[1] // PILOT_ROWS]
                    quantiles[j, k] = SharedQuantile(law, j, float(probabilities[k, j]), pilot)
                out[k, rows, j] = quantiles[j, k].at(np.ascontiguousarray(locations[j]))
        return out

    def _evaluate(self, points: Floats, signs: Floats, invert: bool) -> Floats:
        """The lower tail of each response times its sign, where small probabilities are exact."""
        out = np.empty(points.shape)
        last = None
        for rows, locations, law in self._few():
            if law is not last:
                last = law
                tails = functools.cache(functools.partial(marginals.marginal, law))
                count = locations.shape[1] * len(points)
            for j, sign in ((j, sign) for j in range(len(locations)) for sign in (1.0, -1.0)):
                if not (wanted := signs[:, rows, j] == sign).any():
                    continue
                tail = tails(j, sign, count)
                for k in np.flatnonzero(wanted.any(axis=1)):
                    own = points[k, rows, j][wanted[k]]
                    found = np.empty(wanted[k].sum())
                    marginals.evaluate(tail, sign * locations[j][wanted[k]], own, invert, found)
                    out[k, rows, j][wanted[k]] = found
        return out if invert else np.where(np.isinf(points), points > 0, out)


def positions(asked: Any, names: Sequence[str], option: str) -> list[int]:
    """Where one or several equations stand among `names`."""
    wanted = list(asked) if isinstance(asked, list | tuple) else [asked]
    if not wanted or any(name not in names or wanted.count(name) > 1 for name in wanted):
        raise OptionError(f"{option} takes some of {list(names)}, once each, not {asked!r:.200}.")
    return [names.index(name) for name in wanted]


def draw_errors(
    rng: np.random.Generator, law: Components, factors: Floats, draws: Ints, rows: int
) -> Floats:
    shape = len(draws), rows
    chosen = np.searchsorted(law.weights.cumsum(), draws[:, None] + rng.random(shape))
    chosen = chosen.clip(law.starts[draws, None], law.starts[draws + 1, None] - 1)
    normals = rng.standard_normal((*shape, factors.shape[1]))
    errors = np.einsum("srjk,srk->srj", factors[chosen], normals)
    dfs = law.dfs[chosen]
    heavy = np.isfinite(dfs)
    errors[heavy] *= np.sqrt(dfs[heavy] / rng.chisquare(dfs[heavy]))[:, None]
    return errors + law.means[chosen]
