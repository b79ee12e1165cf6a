"""Negative binomial additive and mixed models, by online variational Bayes."""

import datetime
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from onlinebayes.design.batches import open_batch
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse
from onlinebayes.design.priors import check_names
from onlinebayes.design.rows import RowReader
from onlinebayes.engines.streaming.forecast import law_before_any_row
from onlinebayes.engines.streaming.report import Report
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.errors import warn
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.models import options as check
from onlinebayes.models.base import Model
from onlinebayes.models.negbin_engines import Drifting, Static, lone_law
from onlinebayes.models.negbin_options import check_atoms, check_drifts
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import tables
from onlinebayes.posterior.predictor import draw_rows

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_CHAINS, _DRAWS = 4, 1000


class _RowPath(NamedTuple):
    """All that one row dict needs, bound once for each refit. The calls are `RowCalls`."""

    state: Any
    row: Floats
    read: RowReader
    read_features: RowReader
    learn: Callable[[], bool]
    forecast: Callable[[], tuple[float, float, float]]
    steady: Callable[[], tuple[float, float, float]]


class NegativeBinomialRegression(Model):
    """Counts with mean exp(eta) and variance mean + mean² / kappa, learned in bounded memory.

    `approximation="polya-gamma"` with a list of `kappa` atoms is the algorithm of Murru and Wand
    (2025); the default sites are closer to the exact posterior. `weights` names a column of
    frequencies. With `half_life`, a row's weight halves every so many rows, or every such duration
    of the column `time`. `drift()` terms move by rows too, or by that column.
    """

    def __init__(
        self,
        formula: str,
        *,
        approximation: str = "gaussian",
        kappa: float | Sequence[float] | None = None,
        weights: str | None = None,
        time: str | None = None,
        half_life: Any = None,
        prior: Mapping[str, Any] | None = None,
        seed: int | None = None,
        missing: str = "raise",
        fractional: bool = False,
    ) -> None:
        polya = (
            check.one_of("approximation", approximation, "gaussian", "polya-gamma") != "gaussian"
        )
        if isinstance(half_life, datetime.timedelta):  # as text, so that it can be saved
            half_life = f"{half_life.total_seconds():.6f}s"
        atoms, (life, time_kind) = check_atoms(kappa), check.length("half_life", half_life, time)
        options = {
            "approximation": approximation,
            "kappa": atoms,
            "weights": weights,
            "time": time,
            "half_life": half_life if time_kind == "time" else life,
            "fractional": check.one_of("fractional", fractional, False, True),
        }
        drifts = check_drifts(parse(formula), polya, time)
        time_kind = "time" if any(each.timed for each in drifts) else time_kind
        extras = check.extra("weights", weights, "amount")
        extras |= check.extra("time", time, time_kind, predicts=bool(drifts))
        super().__init__(
            formula,
            [formula],
            options,
            prior=prior,
            seed=seed,
            missing=missing,
            extras=extras,
            response_kind="amount" if fractional else "count",
        )
        given = None if atoms is None else np.array(atoms)
        self._choices = polya, given, self._prior, life
        self._clock = [extra.variable for extra in extras.values() if extra.predicts]
        self._engine: Any = Drifting() if drifts else Static()
        self._path: _RowPath | None = None
        self._latest: tuple[int, Report] | None = None

    @property
    def _spec(self) -> Spec:
        return Spec(self._encoder, *self._choices)

    def _widen(self, state: Any, encoder: Encoder) -> Any:
        self._latest = None
        return state.extended(replace(self._spec, encoder=encoder))

    def update(self, batch: Any, metadata: Mapping[str, Any] | None = None) -> Self:
        if metadata is None and type(batch) is dict:
            with self._lock:
                path = self._row_path()
                if path and path.read(batch, path.row) and path.learn():
                    return self
        return super().update(batch, metadata)

    def _row_path(self) -> _RowPath | None:
        path, state = self._path, self._state
        if state is not None and (path is None or path.state is not state):
            row = np.zeros((1, self._encoder.width))
            readers = self._encoder.reader(True), self._encoder.reader(False)
            path = _RowPath(state, row, *readers, *self._engine.bind(self._spec, state, row))
            self._path = path
        return path

    def _absorb(self, state: Any, rows: Floats) -> Any:
        grown = self._engine.absorb(self._spec, state, rows)
        if state is None and self._prior:
            report = self._engine.report(self._spec, grown)
            check_names(self._prior, report.basis, [n for n in report.names if n[:4] != "cor("])
        return grown

    def predict(self, batch: Any) -> Floats:
        """Each row's predictive mean, tempered while it is very uncertain."""
        with self._lock:
            if path := self._path_holding(batch):
                return np.array(path.forecast()[:1])
            if self._state is None:
                return np.ones(self._length(batch))
            return self._engine.points(self._spec, self._state, self._encoder.read_features(batch))

    def _path_holding(self, batch: Any) -> _RowPath | None:
        """The row path, if the batch is one ordinary row, which is then read into it."""
        path = self._row_path() if type(batch) is dict else None
        return path if path and path.read_features(batch, path.row) else None

    def predictive(self, batch: Any, *, reverting: bool = True) -> CountLaw:
        """The law of each row's count, with the uncertainty in the coefficients and in kappa.

        With `reverting=False`, each `drift(half_life=...)` has its long-run law instead of its
        present value, so that an outage which it has followed still looks unusual.
        """
        with self._lock:
            if path := self._path_holding(batch):
                _, m, v = path.forecast() if reverting else path.steady()
                return lone_law(m, v, self._engine.kappa(path.state), [self._seed, self.n_rows])
            rng = self._rng()
            if self._state is None:
                return law_before_any_row(self._length(batch), rng)
            rows = self._encoder.read_features(batch)
            return self._engine.law(self._spec, self._state, rows, rng, reverting)

    def _length(self, batch: Any) -> int:
        features = [*self._encoder.formulas[0].features, *self._clock]
        return open_batch(batch, [name for each in features for name in each.columns]).length

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.n_rows])

    def _read(self, reader: Callable[[Report], Any]) -> Any:
        """Apply a function to the converged fit of every row, which is kept until rows come."""
        with self._lock, one_blas_thread():
            state = self._require_rows()
            if self._latest is None or self._latest[0] != state.n_rows:
                self._latest = state.n_rows, self._engine.report(self._spec, state)
            if not self._latest[1].fit.converged:
                warn(
                    "The fit has not converged. More rows, fewer terms or a prior= will help; so "
                    'will approximation="gaussian", if it is not in use.'
                )
            return reader(self._latest[1])

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """Each parameter's posterior mean, sd and central interval."""
        ends = np.array(tables.tails(level))

        def rows(report: Report) -> "pd.DataFrame":
            self._warn_about_design([report.basis], report.names)
            for term, k in report.saturated().items():
                warn(f"{term} uses nearly all its coefficients. Try k={2 * k} for a closer fit.")
            mean, root = report.coefficients
            parts: list[Any] = [
                tables.normal_rows(mean, np.linalg.norm(root, axis=1), level),
                [(*grid.moments(), *grid.quantiles(ends)) for grid in report.grids.values()],
                draw_rows(report.covariance_draws(np.random.default_rng(0), 4000).T, level),
            ]
            return tables.table(np.concatenate(parts), report.names)

        return self._read(rows)

    def prior_summary(self) -> "pd.DataFrame":
        """The prior in force for each row of `summary()`. Defaults follow the rows' scales."""
        laws = self._read(lambda report: report.priors())
        return tables.prior_table(laws, [name in self._prior for name in laws])

    @property
    def kappa_atoms(self) -> "pd.Series":
        """The atoms that carry the posterior of kappa, and their probabilities."""
        import pandas as pd

        kappa, given = self._read(lambda report: report.kappa), self._spec.atoms
        atoms, felt = np.exp(kappa.logs) if given is None else given, kappa.probabilities > 1e-9
        shares = kappa.probabilities[felt] / kappa.probabilities[felt].sum()
        return pd.Series(shares, pd.Index(atoms[felt], name="kappa"), name="probability")

    def linear_predictor(
        self, batch: Any, term: str | None = None, level: float = 0.95
    ) -> "pd.DataFrame":
        """Each row's log mean, offset included; or one term's part in it."""
        import pandas as pd

        def rows(report: Report) -> Floats:
            name = None if term is None else report.basis.term_name(term)
            only = None if name is None else report.basis.terms[name]
            if only is not None and name in [each.name for each in report.basis.formula.drifts]:
                only += self._clock
            coded = self._encoder.read_features(batch, only)
            mean, sd = report.linear_predictor(coded, name)
            return tables.normal_rows(mean, sd, level)

        index = batch.index if isinstance(batch, pd.DataFrame) else None
        return tables.table(self._read(rows), index)

    def _draws(self) -> tuple[Floats, list[str]]:
        def draw(report: Report) -> tuple[Floats, list[str]]:
            values = report.draws(self._rng(), _CHAINS * _DRAWS)
            return values.reshape(_CHAINS, _DRAWS, -1), report.names

        return self._read(draw)

    def draws(self) -> "pd.DataFrame":
        """Independent draws from the approximation, set out as four chains."""
        return tables.draws_table(*self._draws())

    def to_arviz(self) -> "xr.Dataset":
        """The draws, with a variable for each row of `summary()`."""
        return tables.draws_dataset(*self._draws())

    def _moments(self) -> tuple[Floats, "pd.DataFrame"]:
        import pandas as pd

        def exact(report: Report) -> tuple[Floats, "pd.DataFrame"]:
            from scipy.linalg import block_diag

            mean, root = report.coefficients
            means, sds = np.array([grid.moments() for grid in report.grids.values()]).T
            rest = report.covariance_draws(np.random.default_rng(0), 4000)
            centred = rest - rest.mean(axis=0)
            cov = block_diag(root @ root.T, np.diag(sds**2), centred.T @ centred / (len(rest) - 1))
            names = report.names
            return np.concatenate([mean, means, rest.mean(axis=0)]), pd.DataFrame(cov, names, names)

        return self._read(exact)

    def group_effects(self, term: str | None = None, level: float = 0.95) -> "pd.DataFrame":
        """Each group's effect; with slopes, the effect's name is an outer index level.

        `term`, such as `"(1 | g)"` or just `"g"`, is needed if there are several group terms.
        """

        def rows(report: Report) -> "pd.DataFrame":
            position = report.basis.group_position(term)
            values = tables.normal_rows(*report.group_effects(position), level)
            return tables.group_table(values, report.basis, position)

        return self._read(rows)

    def plot(self) -> Any:
        """A figure of each drift's recent path, each smooth, the coefficients and kappa."""
        from onlinebayes.posterior.count_plots import count_figure
        from onlinebayes.posterior.drift_plots import paths_panel

        summary, clock = self.summary(), self._options["time"] or "row"

        def figure(report: Any) -> Any:
            paths = report.paths() if report.basis.formula.drifts else {}
            first = [functools.partial(paths_panel, name, paths[name], clock) for name in paths]
            return count_figure(report.basis, report.linear_predictor, summary, report.kappa, first)

        return self._read(figure)
