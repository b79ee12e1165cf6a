"""The models as river estimators."""

from onlinebayes.errors import require

require("river", "river", oldest="0.23")

from onlinebayes.adapters.river.anomaly import TailProbabilityScorer  # noqa: E402
from onlinebayes.adapters.river.counts import NegativeBinomialRegressor  # noqa: E402
from onlinebayes.adapters.river.quantiles import QuantileRegressor  # noqa: E402
from onlinebayes.adapters.river.shifts import ShiftDetector  # noqa: E402
from onlinebayes.adapters.river.sur import SURRegressor  # noqa: E402

__all__ = [
    "NegativeBinomialRegressor",
    "QuantileRegressor",
    "SURRegressor",
    "ShiftDetector",
    "TailProbabilityScorer",
]
