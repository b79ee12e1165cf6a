"""The models as scikit-learn estimators."""

from onlinebayes.errors import require

require("sklearn", "sklearn", oldest="1.6")

from onlinebayes.adapters.sklearn.counts import NegativeBinomialRegressor  # noqa: E402
from onlinebayes.adapters.sklearn.quantiles import QuantileRegressor  # noqa: E402
from onlinebayes.adapters.sklearn.sur import SURRegressor  # noqa: E402

__all__ = ["NegativeBinomialRegressor", "QuantileRegressor", "SURRegressor"]
