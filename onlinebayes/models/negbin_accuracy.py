"""Score a variational count model against the exact posterior."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.engines.chains.fit import Fit
from onlinebayes.engines.chains.forecast import predictor
from onlinebayes.engines.streaming.forecast import LEVEL_SCALE
from onlinebayes.engines.streaming.report import Report
from onlinebayes.errors import OptionError, warn
from onlinebayes.models import options as check
from onlinebayes.models.negbin import NegativeBinomialRegression
from onlinebayes.models.negbin_mcmc import NegativeBinomialMCMC
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.accuracy import accuracy_score
from onlinebayes.posterior.diagnostics import diagnose

if TYPE_CHECKING:
    import pandas as pd

Cdf = Callable[[Floats], Any]

_MOST_DRAWS_PER_ESS = 10
_ROWS_AT_ONCE = 32
_COVARIANCE_DRAWS = 200_000


def accuracy(
    model: NegativeBinomialRegression,
    exact: Any,
    *,
    at: Any = None,
    term: str | None = None,
    ess: int = 10_000,
) -> "pd.DataFrame":
    """Each parameter's accuracy score: 100 (1 − ½∫|q − p|), for the model's q and the exact p.

    `exact` is the rows that the model has seen, or a `NegativeBinomialMCMC` that has seen them,
    which is sampled on until it has `ess` effective draws. With `at`, a batch, the scores are of
    the linear predictor at its rows, or of one `term` in it. Beside each score stand the error in
    the mean, in exact sds (`shift`), the ratio of the sds, and the effective draws it rests on.
    """
    import pandas as pd

    if term is not None and at is None:
        raise OptionError("term= needs at=, the rows at which to score that term.")
    wanted, exact = check.whole("ess", ess, 1), _exact_model(model, exact)
    table = model.summary() if at is None else model.linear_predictor(at, term)
    with exact._lock, one_blas_thread():
        fit = _sampled(exact, wanted)
        if at is None:
            cdfs = model._read(_parameter_cdfs)
            if set(table.index) != set(fit.names):
                raise OptionError("The two models have not seen the same levels.")
            table = table[table.index.isin(cdfs)]
            blocks: Any = [fit.parameters[..., fit.names.get_indexer(table.index)]]
            laws = [cdfs[name] for name in table.index]
        else:
            blocks = _linear_predictors(exact, fit, at, term)
            laws = list(map(_normal_cdf, table["mean"], table["sd"]))
        found = _scores(blocks, laws, table["mean"].to_numpy(), table["sd"].to_numpy())
    return pd.DataFrame(found, table.index, ["accuracy", "shift", "sd_ratio", "ess"])


def _exact_model(model: Any, exact: Any) -> NegativeBinomialMCMC:
    if not isinstance(model, NegativeBinomialRegression):
        raise OptionError("The first argument of accuracy() is a NegativeBinomialRegression.")
    options = model._options
    if options["weights"] or options["half_life"] or model._encoder.formulas[0].drifts:
        raise OptionError(
            "The exact model has no weights, half_life or drift(). Score a model without them."
        )
    if not isinstance(exact, NegativeBinomialMCMC):
        shared = {"prior": model._prior, "seed": model._seed, "missing": options["missing"]}
        exact = NegativeBinomialMCMC(model.formula, **shared).update(exact)
    if "".join(model.formula.split()) != "".join(exact.formula.split()):
        raise OptionError(f"The formulas differ: {model.formula!r} and {exact.formula!r}.")
    if model.n_rows != exact.n_rows:
        raise OptionError(
            f"The model has seen {model.n_rows:,} rows and the exact one {exact.n_rows:,}. "
            "Give both the same rows, in the same order."
        )
    if model._prior != exact._prior or exact._options["window"]:
        warn("The models differ in prior= or window=, so the scores measure that difference too.")
    if options["kappa"] and "kappa" not in exact._prior:
        warn(
            "The model has kappa= and the exact one the default prior for it, so the scores "
            "measure that difference too. Give both the same prior= for kappa."
        )
    return exact


def _sampled(exact: NegativeBinomialMCMC, wanted: int) -> Fit:
    """Draws enough, unless the chains mix so slowly or are so wide that more would not help."""
    if not exact._has_draws() or exact._judged().doubt():
        exact.sample()
    fit = exact._judged()
    most = _MOST_DRAWS_PER_ESS * wanted // len(fit.raw)
    while (least := fit.diagnostics.ess.min()) < wanted and fit.sweeps < most and fit.thin == 1:
        fit = exact.sample(
            min(math.ceil(1.1 * fit.sweeps * wanted / max(least, 1)), most)
        )._judged()
    if least < wanted:
        warn(
            f"The scores rest on as few as {least:,.0f} effective draws, so noise may lower them "
            f"by {70 / least**0.5:.1f} points. Sample the exact model for longer to narrow that."
        )
    return fit


def _scores(blocks: Any, laws: list[Cdf], means: Floats, sds: Floats) -> Floats:
    """`blocks` are draws `(chains, draws, quantities)`, a few quantities at a time."""
    found, row = np.empty((len(laws), 4)), 0
    for block in blocks:
        for draws, ess in zip(block.T, diagnose(block).ess, strict=True):
            found[row] = 100.0, 0.0, 1.0, ess  # a quantity that neither model lets vary
            if sd := draws.std():
                score = accuracy_score(draws.ravel(), ess, laws[row])
                found[row, :3] = score, (means[row] - draws.mean()) / sd, sds[row] / sd
            row += 1
    return found


def _linear_predictors(
    exact: NegativeBinomialMCMC, fit: Fit, batch: Any, term: str | None
) -> Iterator[Floats]:
    basis, draws = fit.data.bases[0], fit.draws.reshape(-1, fit.draws.shape[2])
    name = None if term is None else basis.term_name(term)
    rows = exact._encoder.read_features(batch, None if name is None else basis.terms[name])
    source = predictor(basis, draws[:, : fit.state.size], LEVEL_SCALE, name)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[start : start + _ROWS_AT_ONCE]
        values = source.draws(part, np.random.default_rng(0)).T
        values += basis.layout.offset(part) * (name is None)
        yield values.reshape(*fit.draws.shape[:2], -1)


def _parameter_cdfs(report: Report) -> dict[str, Cdf]:
    """For all but a fixed kappa."""
    mean, root = report.coefficients
    normals = map(_normal_cdf, mean, np.linalg.norm(root, axis=1))
    found = dict(zip(report.basis.names, normals, strict=True))
    for name, grid in report.grids.items():
        if len(grid.logs) > 1:
            found[name] = functools.partial(_grid_cdf, grid)
    rest = np.sort(report.covariance_draws(np.random.default_rng(0), _COVARIANCE_DRAWS).T)
    for name, draws in zip(report.names[len(report.names) - len(rest) :], rest, strict=True):
        found[name] = functools.partial(np.interp, xp=draws, fp=np.linspace(0, 1, len(draws)))
    return found


def _normal_cdf(mean: float, sd: float) -> Cdf:
    from scipy.special import ndtr

    return lambda x: ndtr((x - mean) / max(sd, 1e-300))


def _grid_cdf(grid: Grid, x: Floats) -> Floats:
    """Each atom stands for the stretch of a smooth density about it."""
    from scipy.interpolate import PchipInterpolator

    padded = np.pad(grid.logs, 1, "reflect", reflect_type="odd")
    edges, below = (padded[1:] + padded[:-1]) / 2, np.append(0, np.cumsum(grid.probabilities))
    return PchipInterpolator(edges, below)(np.log(x).clip(edges[0], edges[-1]))
