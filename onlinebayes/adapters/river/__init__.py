"""The models as river estimators."""

import sys

from onlinebayes.adapters import features, feed
from onlinebayes.errors import require

require("river", "river", oldest="0.23")

from onlinebayes.adapters.river.anomaly import TailProbabilityScorer  # noqa: E402
from onlinebayes.adapters.river.counts import NegativeBinomialRegressor  # noqa: E402
from onlinebayes.adapters.river.quantiles import QuantileRegressor  # noqa: E402
from onlinebayes.adapters.river.shifts import ShiftDetector  # noqa: E402
from onlinebayes.adapters.river.sur import SURRegressor  # noqa: E402

# Pickles of the first release look for these two modules here.
sys.modules[f"{__name__}.features"] = features
sys.modules[f"{__name__}.feed"] = feed

__all__ = [
    "NegativeBinomialRegressor",
    "QuantileRegressor",
    "SURRegressor",
    "ShiftDetector",
    "TailProbabilityScorer",
]
