"""The exact posterior of the count model."""

from collections.abc import Mapping, Sequence
from typing import Any

from onlinebayes.design.named_laws import NamedLaws
from onlinebayes.engines.exact.engine import ExactEngine
from onlinebayes.engines.exact.parts.engine import ExactPartEngine
from onlinebayes.errors import require
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.models import options as check
from onlinebayes.models.chain import ChainModel
from onlinebayes.models.count_laws import choose_law


class NegativeBinomialMCMC(ChainModel):
    """The model and the priors of `NegativeBinomialRegression`, sampled exactly.

    A draw costs O(rows + coefficients³) for each variance, and is linear in the largest grouping.

    Args:
        formula: As for `NegativeBinomialRegression`, but for `drift()`.
        method: `"hamiltonian"` mixes well at any mean count. `"polya-gamma"` is the classical
            Gibbs step, which needs the `exact` extra and is slow unless the counts are near kappa.
        kappa: None learns it. A number fixes it, and a list gives atoms that are equally likely.
            `math.inf` makes the counts Poisson, and terms such as `"~ x"` model log kappa.
        variance: `"quadratic"`, or `"linear"` for a variance of mean · (1 + 1 / kappa), called NB1.
        zero_inflation: Terms such as `"~ food"`, for the logit of the chance of an extra zero.
        hurdle: Terms for the logit of any zero. The other counts are then truncated at one.
        censored: A column that is true where the real count is at least the one seen.
        chains: How many to run.
        time: The column by which `window` moves. Without it, the window counts rows.
        window: Hold only the latest so many rows, or those within a duration such as `"30d"`.
        refresh: The share of the rows held by which forecasts may lag.
        prior: Laws by the names in `summary()`, as in `{"kappa": ob.LogNormal(1, 1)}`.
        seed: The same seed and calls give the same bits.
        missing: `"raise"` refuses an incomplete row. `"drop"` skips it, and counts it.
        screen: Whether a lone wild value, or a lone leap in `time`, waits in `set_aside`.

    >>> model = ob.NegativeBinomialMCMC("visits ~ age", seed=0).update(patients)
    >>> model.summary().columns.tolist()
    ['mean', 'sd', 'lower', 'upper', 'ess', 'r_hat']
    """

    engine: ExactEngine

    def __init__(
        self,
        formula: str,
        *,
        method: str = "hamiltonian",
        kappa: float | Sequence[float] | str | None = None,
        variance: str = "quadratic",
        zero_inflation: str | None = None,
        hurdle: str | None = None,
        censored: str | None = None,
        chains: int = 4,
        time: str | None = None,
        window: Any = None,
        refresh: float = 0.05,
        prior: Mapping[str, Any] | None = None,
        seed: int | None = None,
        missing: str = "raise",
        screen: bool = True,
    ) -> None:
        polya = method == "polya-gamma"
        law = choose_law(
            formula,
            kappa=kappa,
            variance=variance,
            zero_inflation=zero_inflation,
            hurdle=hurdle,
            censored=censored,
            polya=polya,
        )
        parts = self._prepare_chains(
            formula,
            law.texts,
            {
                "method": check.one_of("method", method, "hamiltonian", "polya-gamma"),
                **law.options,
            },
            chains=chains,
            time=time,
            window=window,
            refresh=refresh,
            prior=prior,
            seed=seed,
            missing=missing,
            screen=screen,
            extras=law.extras,
            response_kind="count",
        )
        if polya:
            require("polyagamma", "exact")
        family = law.family(polya, NamedLaws(parts[0].options["prior"]))
        self.engine = (ExactPartEngine if law.compound else ExactEngine)(*parts, family=family)

    def predictive(self, batch: Any, *, groups: bool = True) -> CountLaw:
        """The law of each row's count. All its calls but `rvs` take the log mean to be normal.

        Args:
            batch: Rows in any form that `update` takes. They need no response.
            groups: If False, the rows are of one new group, whose column may be absent.

        >>> model = ob.NegativeBinomialMCMC("visits ~ age", seed=0).update(patients)
        >>> model.predictive({"age": [30, 80]}).rvs(100).shape
        (100, 2)
        """
        batch = batch if groups is True else self._grouped(batch, groups)
        return self.engine.predictive(batch)
