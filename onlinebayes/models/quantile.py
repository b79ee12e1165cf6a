"""Bayesian quantile regression."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.contrasts import spell
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.priors import HalfCauchy, Law, check_names, fixed_prior, marginal_priors
from onlinebayes.engines.chains.ensemble import Data
from onlinebayes.engines.chains.fit import Fit
from onlinebayes.engines.quantile.adjustment import adjust
from onlinebayes.engines.quantile.assembly import Assembly, Settings, sd_prior
from onlinebayes.engines.quantile.doubts import doubts
from onlinebayes.errors import OptionError, warn
from onlinebayes.models import options as check
from onlinebayes.models.chain import ChainModel
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import curves, quantile_plots, tables

if TYPE_CHECKING:
    import pandas as pd

MOST_QUANTILES = 200
_LEAST = 1e-6
_DIGITS = 10


class QuantileRegression(ChainModel):
    """Conditional quantiles of a response, under an asymmetric Laplace working likelihood.

    `quantiles` is a number or a list. `adjust` gives the draws the estimator's sampling covariance,
    across quantiles too; `sampling_weights` and `cluster` name columns that it should allow for.
    `scale` fixes the likelihood's scale, which is otherwise learned. `jitter` is the width of
    uniform noise added to a rounded response: "auto" finds it when adjusting, and False adds none.

    After an O(n) start, a draw costs O(√n); with more than 128 group effects, O(n).
    """

    _output_name = "quantile"
    _eliminates = True

    def __init__(
        self,
        formula: str,
        *,
        quantiles: float | Iterable[float] = 0.5,
        adjust: bool = True,
        scale: float | None = None,
        jitter: str | float | bool | None = "auto",
        sampling_weights: str | None = None,
        cluster: str | None = None,
        chains: int = 4,
        time: str | None = None,
        window: Any = None,
        refresh: float = 0.05,
        prior: Any = None,
        seed: int | None = None,
        missing: str = "raise",
    ) -> None:
        self._is_single = isinstance(quantiles, Real)
        self._outputs = taus = _check_quantiles([quantiles] if self._is_single else quantiles)
        self._ranks = None if taus == sorted(taus) else np.argsort(np.argsort(taus))
        self._adjusts = check.one_of("adjust", adjust, True, False)
        if cluster is not None and not adjust:
            raise OptionError("cluster= acts only through the adjustment, so it needs adjust=True.")
        scale = None if scale is None else check.positive("scale", scale)
        width = _check_jitter(jitter)
        options = {
            "quantiles": taus[0] if self._is_single else taus,
            "adjust": adjust,
            "scale": scale,
            "jitter": "auto" if width is None else width,
            "sampling_weights": sampling_weights,
            "cluster": cluster,
        }
        extras = check.extra("sampling_weights", sampling_weights, "amount")
        super().__init__(
            formula,
            [formula],
            options,
            chains=chains,
            time=time,
            window=window,
            refresh=refresh,
            prior=prior,
            seed=seed,
            missing=missing,
            extras=extras | check.extra("cluster", cluster, "factor"),
        )
        priors = _priors_by_quantile(self._prior, taus)
        self._settings = Settings(taus, priors, scale, adjust, width if adjust else width or 0.0)

    @property
    def quantiles(self) -> list[float]:
        """In the order of the columns of `predict`."""
        return list(self._settings.taus)

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """As for any chain. `attrs["jitter"]` is the width of any noise added to the response."""
        with self._lock:
            table, width = super().summary(level), self._judged().sampler.jitter
        table.attrs["jitter"] = width
        if width:
            table.columns.name = f"response jittered by ±{width / 2:g}"
        return table

    def scales(self) -> "pd.Series":
        """The posterior mean of the working likelihood's scale, at each quantile."""
        import pandas as pd

        with self._lock, one_blas_thread():
            fit = self._posterior()
            means = fit.sampler.split(fit.raw)[..., -1].mean(axis=(0, 1))
        return pd.Series(means, pd.Index(self.quantiles, name="quantile"), name="scale")

    def prior_summary(self) -> "pd.DataFrame":
        """The prior of each row of `summary()`, and of each quantile's scale."""
        laws: dict[Any, Law | str] = {}
        with self._lock, one_blas_thread():
            data, assembly = self._present()
            assert isinstance(assembly, Assembly)
            basis, columns = data.bases[0], assembly.columns
            for problem in assembly.problems:
                prior, fixed = problem.prior, slice(basis.n_fixed)
                own: dict[str, Law | str] = {}
                own |= marginal_priors(basis, prior.precision[fixed, fixed], prior.linear[fixed])
                scales = prior.block_scales / columns.sd_units
                own |= zip(columns.sd_names, map(HalfCauchy, scales), strict=True)
                learned = f"InverseGamma({prior.shape:g}, {prior.rate:.4g})"
                own["(scale)"] = f"{prior.fixed_scale:g}" if prior.fixed_scale else learned
                laws |= {(problem.tau, name): law for name, law in own.items()}
        given = dict(zip(self.quantiles, self._settings.priors, strict=True))
        fixed_scale = ["(scale)"] if self._settings.scale else []
        table = tables.prior_table(laws, [name in [*given[t], *fixed_scale] for t, name in laws])
        return table.rename_axis(["quantile", None])

    def predictive(self, batch: Any) -> Any:
        """Refused: the likelihood is only a working one."""
        raise OptionError(
            "A quantile model has no predictive law, since its likelihood is only a working one. "
            "For a 90% interval, fit quantiles=[0.05, 0.95] and call predict()."
        )

    def plot(self, level: float = 0.95) -> Any:
        """A figure of each smooth's curves, and of each coefficient against the quantile."""
        with self._lock, one_blas_thread():
            summary, fit = self.summary(level), self._judged()
            basis = fit.data.bases[0]
            gammas = fit.sampler.split(_flat(fit.draws))[..., : basis.size].swapaxes(0, 1)
            by_quantile = dict(zip(self.quantiles, gammas, strict=True))
            smooths = curves.smooths(basis, by_quantile, level)
        smooth_sds = [block.name for block in basis.blocks if block.kind == "smooth"]
        return quantile_plots.figure(summary[~summary.index.isin(smooth_sds, level=1)], smooths)

    def _sampler(self, data: Data) -> Assembly:
        return Assembly(data.bases[0], data.rows, self._settings)

    def _names(self, fit: Fit) -> Any:
        import pandas as pd

        names, count = (
            [*fit.data.bases[0].names, *fit.sampler.columns.sd_names],
            len(self.quantiles),
        )
        ranks = np.argsort(np.argsort(self.quantiles))
        codes = np.repeat(ranks, len(names)), np.tile(np.arange(len(names)), count)
        levels = sorted(self.quantiles), names
        return pd.MultiIndex(levels, codes, names=["quantile", None], verify_integrity=False)

    def _parameters(self, fit: Fit, draws: Floats) -> Floats:
        basis, assembly = fit.data.bases[0], fit.sampler
        positions = _flat(assembly.split(draws))
        named = positions[:, : basis.n_fixed] @ basis.report.T
        sds = positions[:, assembly.size : -1] / assembly.columns.sd_units
        return np.hstack([named, sds]).reshape(*draws.shape[:2], -1)

    def _adjust(self, fit: Fit) -> Floats:
        if not self._adjusts:
            return fit.raw
        assembly, draws = fit.sampler, np.array(fit.raw, order="C")
        coefficients = assembly.split(_flat(draws))[..., : assembly.size]
        coefficients[:] = adjust(assembly.problems, assembly.fits, assembly.survey, coefficients)
        return draws

    def _coefficients(self, bases: list[Basis], state: Any, draws: Floats) -> Sequence[Floats]:
        positions = draws.reshape(len(draws), *state.positions.shape[1:])
        return list(positions[..., : state.n_gamma + math.prod(state.n_effects)].swapaxes(0, 1))

    def _point(self, means: Floats) -> Floats:
        """Sorted across the quantiles, so that they never cross."""
        if self._is_single:
            return means[:, 0]
        means.sort()
        return means if self._ranks is None else means[:, self._ranks]

    def _check_prior(self, bases: list[Basis]) -> None:
        basis, effects = bases[0], GroupEffects(bases[0])
        for laws in self._settings.priors:
            check_names(laws, basis, effects.names)
            fixed_prior(basis, laws, 1.0, 0.0)
            for name in {*effects.names, *(block.name for block in basis.blocks)} & {*laws}:
                sd_prior(name, laws[name])

    def _doubts(self, fit: Fit) -> None:
        for doubt in doubts(fit.sampler, fit.data.bases[0]):
            warn(doubt)


def _flat(draws: Floats) -> Floats:
    return draws.reshape(-1, draws.shape[-1])


def _check_quantiles(quantiles: Any) -> list[float]:
    given = list(quantiles) if np.iterable(quantiles) else []
    taus = [round(float(each), _DIGITS) for each in given if isinstance(each, Real)]
    if not given or len(taus) < len(given) or not all(_LEAST <= tau <= 1 - _LEAST for tau in taus):
        raise OptionError(
            "quantiles= should be a number from 0.000001 to 0.999999, such as 0.9, or a list of "
            f"them, not {quantiles!r:.80}."
        )
    if len(set(taus)) < len(taus) or len(taus) > MOST_QUANTILES:
        raise OptionError(f"quantiles= may list {MOST_QUANTILES} at most, and each only once.")
    return taus


def _check_jitter(jitter: Any) -> float | None:
    """The width, or None to find it."""
    if isinstance(jitter, str) or jitter is True:
        check.one_of("jitter", jitter, "auto", True)
        return None
    return check.positive("jitter", jitter) if jitter else 0.0


def _priors_by_quantile(prior: dict[Any, Law], taus: list[float]) -> list[dict[str, Law]]:
    """A bare name serves every quantile; `(0.9, "x")` or `"0.9:x"` serves one, and wins."""
    shared, own = {}, {str(tau): {} for tau in taus}  # type: ignore[var-annotated]
    for key, law in prior.items():
        head, _, name = spell(key).partition(":")
        if head in own:
            own[head][name] = law
        else:
            shared[spell(key)] = law
    return [shared | each for each in own.values()]
