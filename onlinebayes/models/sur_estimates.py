"""The table that `sur_mle` returns. It is imported late, with pandas."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from onlinebayes.design.contrasts import combinations
from onlinebayes.design.encoder import Encoder, Vocabulary
from onlinebayes.design.formula import parse
from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import tables
from onlinebayes.posterior.means import Means
from onlinebayes.posterior.sampled import SampledPredictor


class Estimated(NamedTuple):
    """The named coefficients' `means` and `cov`, and each equation's `stored` coefficients."""

    names: list[Any]
    means: Floats
    cov: Floats
    formulas: list[str]
    vocabulary: Vocabulary
    layouts: list[Layout]
    stored: list[Floats]


class SUREstimates(pd.DataFrame):
    """A DataFrame that also has `cov`, `contrast` and `predict`. Any part of it is a plain one."""

    _metadata: ClassVar[list[str]] = ["_estimated"]
    _estimated: Estimated

    def cov(self) -> pd.DataFrame:
        """The asymptotic covariance of the coefficients."""
        index = tables.index_of(self._estimated.names, "equation")
        return pd.DataFrame(self._estimated.cov.copy(), index, index)

    def contrast(self, combination: Any, level: float = 0.95) -> pd.DataFrame:
        """Summarise and test linear combinations of coefficients, by Wald's method.

        Args:
            combination: As for a model's `contrast`, such as `"a:price = b:price"`.
            level: The probability inside the interval.

        >>> fit = ob.sur_mle(["cost ~ age", "minutes ~ age"], patients)
        >>> bool(fit.contrast("cost:age = minutes:age")["p_value"].item() < 0.05)
        True
        """
        names, means, cov, *_ = self._estimated
        return tables.contrast_table(combinations(combination, names), means, cov, level)

    def predict(self, batch: Any) -> Floats:
        """Point forecasts, `(rows, equations)`.

        Args:
            batch: Rows in any form that a model's `update` takes. They need no response.

        >>> ob.sur_mle(["cost ~ age", "minutes ~ age"], patients).predict({"age": 50}).round()
        array([[101.,  16.]])
        """
        estimated = self._estimated
        encoder = Encoder([parse(text) for text in estimated.formulas])
        encoder.restore(estimated.vocabulary)
        predictors = [
            SampledPredictor(layout, np.atleast_2d(stored), None, 0.0, None)
            for layout, stored in zip(estimated.layouts, estimated.stored, strict=True)
        ]
        return Means(encoder, predictors, len(predictors)).at(batch)
