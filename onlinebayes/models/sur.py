"""Seemingly unrelated regressions."""

import functools
import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.engines.chains.fit import Fit
from onlinebayes.engines.chains.forecast import predictor
from onlinebayes.engines.sur.matrices import unpack
from onlinebayes.errors import DataError, OptionError
from onlinebayes.families.joint.components import Components, Densities, log_densities
from onlinebayes.families.joint.law import (
    JointPredictive,
    Parts,
    chunks,
    conditioned,
    positions,
)
from onlinebayes.models import options as check
from onlinebayes.models.sur_chain import SURChainModel
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import scores, tables
from onlinebayes.posterior.diagnostics import diagnose
from onlinebayes.posterior.predictor import draw_rows

if TYPE_CHECKING:
    import pandas as pd

_PREDICTIVE_DRAWS, _FEWEST_DRAWS = 500, 16
_QUANTILE_ERROR = 0.003  # in error sds, from averaging over too few draws
_SCORED_VALUES = 2 * 10**7  # rows times draws, past which scores take fewer draws
_SCORED_DRAWS = (500, 8000)


class SUR(SURChainModel):
    """Equations with their own regressors and correlated errors: y_j = x_j'β_j + ε_j.

    `formulas` is a list, or a dict that names the equations. `errors` is "dp-mixture", a
    Dirichlet-process mixture of normals; "student-t", with `nu` learned unless it is given; or
    "normal", which keeps only cross-products, so that neither memory nor a sweep grows with n.
    `constraints` are linear, as in "a:price = b:price". `hyperprior` sets the errors' prior.
    """

    def predict(self, batch: Any, given: str | Sequence[str] | None = None) -> Floats:
        """Mean forecasts (rows, equations), which may lag by `refresh`. `given` is as below."""
        return super().predict(batch) if given is None else self.predictive(batch, given).mean()

    def predictive(self, batch: Any, given: str | Sequence[str] | None = None) -> JointPredictive:
        """The joint law of each row's responses.

        `given` names equations whose responses the batch holds. The law is then that of the other
        responses, given those.
        """
        known = [] if given is None else positions(given, self.equations, "given=")
        if len(known) == len(self.equations):
            raise OptionError("given= names every equation, so nothing is left to forecast.")
        with self._lock, one_blas_thread():
            self._require_rows()
            return self._predictive(batch, *self._read(batch, known), known)

    def score(self, batch: Any) -> "pd.Series":
        """How well rows are forecast: their mean joint `log_score`, and `rmse` and `leps`."""
        import pandas as pd

        with self._lock, one_blas_thread():
            self._require_rows()
            rows, observed = self._read(batch, range(len(self.equations)))
            if not len(rows):
                raise DataError("The batch has no rows to score.")
            law = self._predictive(batch, rows, observed[:, :0], [])
        means, logs = law.mean(), law.logpdf(observed)
        errors = {"rmse": scores.rmse(observed, means), "leps": scores.leps(observed, means)}
        return pd.Series({"log_score": logs.mean(), **errors})

    def loo(self, batch: Any = None) -> "pd.Series":
        """LPML and PSIS-LOO of the fitted rows, with a mixture's labels summed out.

        Normal errors keep no rows, so pass them all again as `batch`.
        """
        with self._lock, one_blas_thread():
            return scores.leave_one_out(logs for logs, _ in self._in_sample(batch))

    def fitted_with_own_cluster(self) -> Floats:
        """For a mixture, the held rows' fits, each with the mean of its own cluster added.

        The cluster is read off the row's response, so the errors of these are no forecast errors.
        """
        self._require_mixture()
        with self._lock, one_blas_thread():
            return np.concatenate([fitted for _, fitted in self._in_sample(None)])

    def error_summary(self, level: float = 0.95) -> "pd.DataFrame":
        """Like `summary()`, for the errors' sds, their correlations and their law's parameters."""
        names, (first, second) = self.equations, np.triu_indices(len(self.equations), 1)
        with self._lock, one_blas_thread():
            fit = self._posterior()
            sds, correlations = self._correlations(fit)
            spread = "scale" if self.errors == "student-t" else "sd"
            found = {f"{spread}({name})": sds[..., j] for j, name in enumerate(names)}
            for j, k in zip(first, second, strict=True):
                found[f"cor({names[j]}, {names[k]})"] = correlations[..., j, k]
            found |= fit.sampler.law_parameters(fit.raw)
            draws = np.stack(list(found.values()), axis=-1)
            table = tables.table(draw_rows(draws.reshape(-1, len(found)).T, level), list(found))
            table["ess"], table["r_hat"] = diagnose(draws)
        return table

    def error_correlation(self, level: float = 0.95) -> "pd.DataFrame":
        """`["mean"]` is the errors' correlation matrix; likewise "sd", "lower" and "upper"."""
        import pandas as pd

        size = len(self.equations)
        with self._lock, one_blas_thread():
            draws = self._correlations(self._posterior())[1].reshape(-1, size * size)
        values = draw_rows(draws.T, level).reshape(size, size, -1).transpose(0, 2, 1)
        columns = pd.MultiIndex.from_tuples(itertools.product(tables.COLUMNS, self.equations))
        return pd.DataFrame(values.reshape(size, -1), self.equations, columns)

    def cluster_counts(self) -> "pd.Series":
        """For a mixture, the posterior probability of each number of clusters among the rows."""
        import pandas as pd

        self._require_mixture()
        with self._lock, one_blas_thread():
            counts = pd.Series(self._posterior().raw[..., -1].ravel().astype(int), name="clusters")
        return counts.value_counts(normalize=True).sort_index().rename("probability")

    def error_law(self, rows: int = 1) -> JointPredictive:
        """The law of so many new rows' errors: `error_law(len(e)).pdf(e)` is their density."""
        with self._lock, one_blas_thread():
            fit = self._posterior()
            draws, law = self._thinned(fit.state, fit.raw, fit.records, _PREDICTIVE_DRAWS)

        def locate(some: slice) -> Floats:
            return np.zeros((len(self.equations), some.stop - some.start, len(draws)))

        parts = functools.partial(chunks, locate, check.whole("rows", rows, 1), law)
        return JointPredictive(parts, rows, self.equations, self._seed)

    def plot(self) -> Any:
        """A figure of the errors' correlations, densities and clusters, and of each smooth."""
        from onlinebayes.models.sur_plots import overview

        with self._lock, one_blas_thread():
            return overview(self, self._posterior())

    def _require_mixture(self) -> None:
        if self.errors != "dp-mixture":
            raise OptionError(f'Only errors="dp-mixture" has clusters, not {self.errors!r}.')

    def _correlations(self, fit: Fit) -> tuple[Floats, Floats]:
        covariances = unpack(fit.raw[..., fit.sampler.covariance], len(self.equations))
        sds = np.sqrt(covariances.diagonal(axis1=-2, axis2=-1))
        return sds, (covariances / (sds[..., None] * sds[..., None, :])).clip(-1, 1)

    def _read(self, batch: Any, equations: Sequence[int]) -> tuple[Floats, Floats]:
        """Coded rows, and some equations' responses in them."""
        encoder, responses = self._encoder, [self._encoder.responses[j] for j in equations]
        features = [each for formula in encoder.formulas for each in formula.features]
        rows = encoder.read_features(batch, features + responses if responses else None)
        return rows, rows[:, [encoder.response_slot(j) for j in equations]]

    def _thinned(
        self, state: Any, draws: Floats, records: Any, most: int
    ) -> tuple[Floats, Components]:
        """At most so many draws, evenly spaced, and their laws of the errors."""
        draws, size = draws.reshape(-1, draws.shape[-1]), len(self.equations)
        chosen = np.linspace(0, len(draws) - 1, min(most, len(draws))).round().astype(int)
        some, count = draws[chosen], len(state.centre)
        if records is not None:
            return some, Components.recorded(records, chosen, size)
        dfs = some[:, -1] if self.errors == "student-t" else np.full(len(some), np.inf)
        return some, Components.single(unpack(some[:, count + len(state.sd_names) :], size), dfs)

    def _parts(
        self, bases: list[Basis], state: Any, draws: Floats, law: Components, rows: Floats
    ) -> Parts:
        rng, covered = np.random.default_rng(self._seed), []
        for j, gamma in enumerate(self._coefficients(bases, state, draws)):
            covered.append(
                predictor(bases[j], gamma, self._level_scale(bases, j)).covering(rows, rng)
            )

        def locate(some: slice) -> Floats:
            out = np.empty((len(covered), some.stop - some.start, len(draws)))
            for own, (known, coded) in zip(out, covered, strict=True):
                own[:] = known.draws(coded[some], rng)
                if known.layout.offsets:
                    own += known.layout.offset(coded[some])[:, None]
            return out

        return functools.partial(chunks, locate, len(rows), law)

    def _predictive(
        self, batch: Any, rows: Floats, values: Floats, known: list[int]
    ) -> JointPredictive:
        ahead = self._forecast()

        def over(most: int) -> Parts:
            draws, law = self._thinned(ahead.state, ahead.draws, ahead.records, most)
            parts = self._parts(ahead.bases, ahead.state, draws, law, rows)
            return functools.partial(conditioned, parts, known, values) if known else parts

        # Draws differ by about sqrt(coefficients / rows) error sds, so many rows need few draws.
        looseness = max(basis.size / basis.gram[0, 0] for basis in ahead.bases)
        enough = max(int(looseness / _QUANTILE_ERROR**2), _FEWEST_DRAWS)
        parts, few = over(_PREDICTIVE_DRAWS), over(enough) if enough < _PREDICTIVE_DRAWS else None
        names = [name for j, name in enumerate(self.equations) if j not in known]
        seed = [self._seed, self.n_rows, zlib.crc32(rows.tobytes())]
        means = None if known else ahead.mean(self._encoder, batch)
        return JointPredictive(parts, len(rows), names, seed, means, few)

    def _in_sample(self, batch: Any) -> Iterator[tuple[Floats, Floats]]:
        """For blocks of the fitted rows: log-likelihoods (rows, draws), and own-cluster fits."""
        fit = self._posterior()
        rows = self._fitted_rows(fit, batch)
        most = int(np.clip(_SCORED_VALUES // len(rows), *_SCORED_DRAWS))
        draws, law = self._thinned(fit.state, fit.raw, fit.records, most)
        observed, densities = rows[:, fit.sampler.stack.sums.slots], Densities.of(law)
        for some, locations, _ in self._parts(fit.data.bases, fit.state, draws, law, rows)():
            errors = np.subtract(observed[some].T[:, :, None], locations, order="C")
            logs, centres = np.empty(errors.shape[1:]), np.zeros(observed[some].shape)
            log_densities(densities, errors, some.start, logs, centres)
            yield logs, locations.mean(axis=2).T + centres / len(draws)

    def _fitted_rows(self, fit: Fit, batch: Any) -> Floats:
        if batch is None and fit.data.statistics is None:
            return fit.data.rows
        if batch is None:
            raise OptionError("Normal errors keep no rows, so pass the fitted rows to loo() again.")
        rows, stack = self._read(batch, range(len(self.equations)))[0], fit.sampler.stack
        if not stack.sums_up(rows):
            raise DataError(
                f"loo() is for the {stack.count:,.0f} rows that were fitted, and these are not "
                "they. For other rows, use score()."
            )
        return rows if fit.data.statistics is not None else fit.data.rows
