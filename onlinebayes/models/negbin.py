"""Negative binomial additive and mixed models, by online variational Bayes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes import on_demand
from onlinebayes.design.formula import parse
from onlinebayes.design.named_laws import NamedLaws
from onlinebayes.engines.streaming.crossed.engines import CrossedEngine, CrossedPartEngine
from onlinebayes.engines.streaming.engine import StreamingEngine
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.errors import OptionError
from onlinebayes.families.compound.counts import CompoundFamily
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.models import options as check
from onlinebayes.models.base import Model
from onlinebayes.models.count_laws import choose_law
from onlinebayes.models.negbin_options import check_drifts

if TYPE_CHECKING:
    import pandas as pd


class NegativeBinomialRegression(Model):
    """Counts with mean exp(eta) and variance mean + mean² / kappa, learned in bounded memory.

    Args:
        formula: Such as `"sold ~ s(price) + (1 | shop) + offset(log(hours)) + drift()"`.
        approximation: `"gaussian"` sites are close to the exact posterior. `"polya-gamma"`, with
            a list of `kappa` atoms, is the algorithm of Murru and Wand (2025).
        kappa: None learns it. A number fixes it, and a list gives atoms that are equally likely.
            `math.inf` makes the counts Poisson, and terms such as `"~ x"` model log kappa.
        variance: `"quadratic"`, or `"linear"` for a variance of mean · (1 + 1 / kappa), called NB1.
        zero_inflation: Terms such as `"~ food"`, for the logit of the chance of an extra zero.
        hurdle: Terms for the logit of any zero. The other counts are then truncated at one.
        censored: A column that is true where the real count is at least the one seen.
        weights: A column of frequencies: weight 3 is three copies of the row.
        time: The column by which `half_life` and `drift()` move. Without it they count rows.
        half_life: A row's weight halves every so many rows, or every such duration, as in `"30d"`.
        prior: Laws by the names in `summary()`, as in `{"price": ob.Normal(0, 1)}`.
        seed: For `draws` and `rvs`. Learning does not depend on it.
        missing: `"raise"` refuses an incomplete row. `"drop"` skips it, and counts it.
        screen: Whether a lone wild value, or a lone leap in `time`, waits in `set_aside`.
        fractional: Whether to accept any response from zero up, and not only whole numbers.

    >>> model = ob.NegativeBinomialRegression("visits ~ age + (1 | clinic)").update(patients)
    >>> model.summary().index.tolist()
    ['Intercept', 'age', 'kappa', 'sd(1|clinic)']
    """

    engine: StreamingEngine

    def __init__(
        self,
        formula: str,
        *,
        approximation: str = "gaussian",
        kappa: float | Sequence[float] | str | None = None,
        variance: str = "quadratic",
        zero_inflation: str | None = None,
        hurdle: str | None = None,
        censored: str | None = None,
        weights: str | None = None,
        time: str | None = None,
        half_life: Any = None,
        prior: Mapping[str, Any] | None = None,
        seed: int | None = None,
        missing: str = "raise",
        screen: bool = True,
        fractional: bool = False,
    ) -> None:
        check.one_of("approximation", approximation, "gaussian", "polya-gamma")
        polya = approximation == "polya-gamma"
        law = choose_law(
            formula,
            kappa=kappa,
            variance=variance,
            zero_inflation=zero_inflation,
            hurdle=hurdle,
            censored=censored,
            polya=polya,
        )
        if fractional and hurdle is not None:
            raise OptionError("A hurdle truncates whole counts at one. Leave out fractional=True.")
        life, time_kind = check.length("half_life", half_life, time)
        drifts = check_drifts(parse(formula), polya, time)
        if any(each.timed for each in drifts):
            time_kind = "time"
        options = {
            "approximation": approximation,
            **law.options,
            "weights": weights,
            "time": time,
            "half_life": check.plain_length(half_life, life),
            "fractional": check.one_of("fractional", fractional, False, True),
        }
        extras = law.extras | check.extra("weights", weights, "amount")
        extras |= check.extra("time", time, time_kind, predicts=bool(drifts))
        recipe, encoder = self._prepare(
            formula,
            law.texts,
            options,
            prior=prior,
            seed=seed,
            missing=missing,
            screen=screen,
            extras=extras,
            response_kind="amount" if fractional else "count",
        )
        laws = NamedLaws(recipe.options["prior"])
        family = law.family(polya, laws)
        is_compound = isinstance(family, CompoundFamily)
        if drifts:
            engine = on_demand.imported("CompoundDriftEngine" if is_compound else "DriftEngine")
        else:
            engine = CrossedPartEngine if is_compound else CrossedEngine
        spec: Any = PartSpec if is_compound else Spec
        self.engine = engine(recipe, spec(encoder, family, laws, life))

    def predictive(self, batch: Any, *, reverting: bool = True, groups: bool = True) -> CountLaw:
        """The law of each row's count, with the uncertainty in the coefficients and in kappa.

        Args:
            batch: Rows in any form that `update` takes. They need no response.
            reverting: If False, each `drift(half_life=...)` has its long-run law and not its
                present value, so that an outage which it has followed still looks unusual.
            groups: If False, the rows are of one new group, whose column may be absent.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients)
        >>> [end.item() for end in model.predictive({"age": 50}).interval(0.9)]
        [0.0, 6.0]
        """
        batch = batch if groups is True else self._grouped(batch, groups)
        return self.engine.predictive(batch, reverting)

    @property
    def kappa_atoms(self) -> "pd.Series":
        """The atoms that carry the posterior of kappa, and their probabilities."""
        with self._reading() as posterior:
            response: Any = posterior.response
            given = self.engine.recipe.options["kappa"]
            if isinstance(self.engine.spec, PartSpec):
                raise OptionError("Under this law kappa has no atoms. Read it in summary().")
            return response.atoms(given and np.array(given))
