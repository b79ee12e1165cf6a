"""Bayesian quantile regression."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from onlinebayes.design.contrasts import spell
from onlinebayes.design.formula import parse
from onlinebayes.design.named_laws import NamedLaws
from onlinebayes.design.priors import Law
from onlinebayes.design.terms import Drift
from onlinebayes.engines.quantile.assembly import Settings
from onlinebayes.engines.quantile.bounded.bound import MaxRows
from onlinebayes.engines.quantile.serving import ServingEngine
from onlinebayes.engines.quantile.target import FEWEST_ROWS
from onlinebayes.engines.quantile.weighting import HALF_LIVES_HELD
from onlinebayes.errors import FormulaError, OptionError
from onlinebayes.models import options as check
from onlinebayes.models.chain import ChainModel
from onlinebayes.posterior.quantiles import NO_LAW

if TYPE_CHECKING:
    import pandas as pd

MOST_QUANTILES = 200  # the adjustment forms their joint covariance
_LEAST = 1e-6  # no table in memory has rows enough beyond a smaller quantile
_DIGITS = 10  # so that 1 - 0.9 is the label 0.1


class QuantileRegression(ChainModel):
    """Conditional quantiles of a response, under an asymmetric Laplace working likelihood.

    After an O(n) start, a draw costs O(√n); with more than 128 group effects, O(n).

    Args:
        formula: Such as `"minutes ~ km + s(hour) + (1 | depot) + drift()"`.
        quantiles: A number, or a list, in which case `predict` has a column for each.
        adjust: Whether the draws get the estimator's sampling covariance, across quantiles too.
        scale: The likelihood's scale, in the response's units. None learns it.
        jitter: The width of uniform noise added to a rounded response. `"auto"` finds it when
            adjusting, and False adds none. `summary().attrs["jitter"]` has the width used.
        sampling_weights: A column of inverse inclusion probabilities.
        cluster: A column whose levels were sampled as units.
        chains: How many to run.
        time: The column by which `window`, `half_life` and `drift()` move, or else by rows.
        window: Hold only the latest so many rows, or those within a duration such as `"30d"`.
        half_life: A row's weight halves after so many more rows, or after such a duration.
        max_rows: Hold at most so many rows, and still answer for all. `"auto"` is 32,000, or 200
            for each coefficient if that is more. None keeps every row.
        refresh: The share of the rows held by which forecasts may lag.
        prior: Laws by the names in `summary()`. `"km"` serves every quantile, and `"0.9:km"` one.
        seed: The same seed and calls give the same bits.
        missing: `"raise"` refuses an incomplete row. `"drop"` skips it, and counts it.
        screen: Whether a lone wild value, or a lone leap in `time`, waits in `set_aside`.

    >>> model = ob.QuantileRegression("cost ~ age", quantiles=[0.1, 0.9], seed=0).update(patients)
    >>> model.predict({"age": [30, 50, 80]}).shape
    (3, 2)
    """

    engine: ServingEngine
    _takes_drift = True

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
        half_life: Any = None,
        max_rows: int | str | None = None,
        refresh: float = 0.05,
        prior: Any = None,
        seed: int | None = None,
        missing: str = "raise",
        screen: bool = True,
    ) -> None:
        is_single = isinstance(quantiles, Real)
        taus = _check_quantiles([quantiles] if is_single else quantiles)
        check.one_of("adjust", adjust, True, False)
        if cluster is not None and not adjust:
            raise OptionError("cluster= acts only through the adjustment, so it needs adjust=True.")
        scale = None if scale is None else check.positive("scale", scale)
        width = _check_jitter(jitter)
        halving, clock = check.length("half_life", half_life, time)
        bound = _check_max_rows(max_rows, window, cluster)
        options = {
            "quantiles": taus[0] if is_single else taus,
            "adjust": adjust,
            "scale": scale,
            "jitter": "auto" if width is None else width,
            "sampling_weights": sampling_weights,
            "cluster": cluster,
            "half_life": check.plain_length(half_life, halving),
            "max_rows": bound,
        }
        extras = check.extra("sampling_weights", sampling_weights, "amount")
        if halving and window is not None:
            raise OptionError("Give half_life= or window=, not both: each says what to forget.")
        drifts = _check_drifts(parse(formula).drifts, bound)
        if halving or drifts:
            clock = clock if halving else check.length("window", window, time)[1]
            extras |= check.extra("time", time, clock, predicts=drifts)
        recipe, encoder, shared = self._prepare_chains(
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
            screen=screen,
            extras=extras | check.extra("cluster", cluster, "factor"),
        )
        priors = _priors_by_quantile(recipe.options["prior"], taus)
        width = width if adjust else width or 0.0
        settings = Settings(taus, priors, scale, adjust, width, halving, drifts)
        if halving:
            shared = shared._replace(window=max(HALF_LIVES_HELD * halving, 0.0 if time else 1.0))
        self.engine = ServingEngine(recipe, encoder, shared, settings, bound)

    @property
    def quantiles(self) -> list[float]:
        """In the order of the columns of `predict`."""
        return list(self.engine.settings.taus)

    def scales(self) -> "pd.Series":
        """The posterior mean of the working likelihood's scale, at each quantile.

        >>> ob.QuantileRegression("cost ~ age", scale=2, seed=0).update(patients).scales().tolist()
        [2.0]
        """
        import pandas as pd

        with self._reading() as posterior:
            response: Any = posterior.response
        return pd.Series(response.scales, pd.Index(self.quantiles, name="quantile"), name="scale")

    def drift(self) -> "pd.DataFrame":
        """Where `drift()` stands: a forecast is `level` plus `scale` times the other terms.

        With `time=` that is at the latest time. Further from it, they revert to zero and one.

        >>> model = ob.QuantileRegression("cost ~ age + drift()", seed=0).update(patients)
        >>> model.drift().columns.tolist()
        ['level', 'scale']
        """
        import pandas as pd

        with self._forecasting() as forecaster:
            found = forecaster.response.drift
        if found is None:
            raise OptionError("The formula has no drift().")
        index = pd.Index(self.quantiles, name="quantile")
        return pd.DataFrame(found.present(), index, ["level", "scale"])

    def predictive(self, batch: Any, *, groups: bool = True) -> NoReturn:
        """Refused, whatever the `batch` and `groups`: the likelihood is only a working one."""
        raise OptionError(NO_LAW)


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


def _check_max_rows(max_rows: Any, window: Any, cluster: str | None) -> MaxRows | None:
    """Frozen rows can neither leave a window nor be told apart by cluster."""
    needs_rows = "window" if window is not None else "cluster" if cluster is not None else None
    if max_rows is None or isinstance(max_rows, str):
        check.one_of("max_rows", max_rows, "auto", None)
        return None if needs_rows or max_rows is None else "auto"
    if needs_rows:
        raise OptionError(f"{needs_rows}= needs every row of its own, so it cannot take max_rows=.")
    return check.whole("max_rows", max_rows, FEWEST_ROWS)


def _check_drifts(drifts: Sequence[Drift], max_rows: MaxRows | None) -> bool:
    """Whether there is one."""
    if not drifts:
        return False
    if len(drifts) > 1 or drifts[0].by is not None or drifts[0].half_life is not None:
        raise FormulaError(
            "A quantile model takes one plain drift(), and learns how fast it moves and reverts."
        )
    if max_rows not in (None, "auto"):
        raise OptionError("drift() follows the latest rows, so bound it by window=, not max_rows=.")
    return True


def _check_jitter(jitter: Any) -> float | None:
    """The width, or None to find it."""
    if isinstance(jitter, str) or jitter is True:
        check.one_of("jitter", jitter, "auto", True)
        return None
    return check.positive("jitter", jitter) if jitter else 0.0


def _priors_by_quantile(prior: dict[Any, Law], taus: list[float]) -> list[NamedLaws]:
    """A bare name serves every quantile; `(0.9, "x")` or `"0.9:x"` serves one, and wins."""
    shared: dict[str, Law] = {}
    own: dict[str, dict[str, Law]] = {str(tau): {} for tau in taus}
    for key, law in prior.items():
        head, _, name = spell(key).partition(":")
        if head.strip() in own:
            own[head.strip()][name] = law
        else:
            shared[spell(key)] = law
    return [NamedLaws(shared | each) for each in own.values()]
