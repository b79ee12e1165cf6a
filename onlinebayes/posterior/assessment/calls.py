"""The calls that score and check a fit."""

from typing import TYPE_CHECKING, Any

from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.kinds import kind_of
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.assessment.residuals import normal_scores, residual_generator
from onlinebayes.posterior.reading import Readable

if TYPE_CHECKING:
    import pandas as pd


class Assessments(Readable):
    def score(self, batch: Any) -> "pd.Series | pd.DataFrame":
        """How well held-out rows are forecast, as means over the rows.

        Counts have `log_score`, `crps`, `rmse` and `coverage_90`, and a system has its joint
        `log_score`, `rmse` and `leps`. Quantiles have a table of `pinball` and `share_below`.

        Args:
            batch: Rows with their responses. If the model's column of weights is there, it counts.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients[:300])
        >>> model.score(patients[300:]).index.tolist()
        ['log_score', 'crps', 'rmse', 'coverage_90']
        """
        with self._forecasting() as forecaster:
            seen = Observations.read(forecaster.encoder, batch)
            return kind_of(forecaster.response).score(forecaster, seen)

    def residuals(self, batch: Any) -> Floats:
        """Randomised quantile residuals, which are standard normal if the model is right.

        A system has a column for each equation. A quantile model knows only between which of its
        quantiles a response lies, so its residuals say more the more quantiles it has.

        Args:
            batch: Rows with their responses.

        >>> model = ob.NegativeBinomialRegression("visits ~ age", seed=0).update(patients)
        >>> model.residuals(patients).std().round(1).item()
        1.0
        """
        with self._forecasting() as forecaster:
            seen = Observations.read(forecaster.encoder, batch)
            below, above = kind_of(forecaster.response).sides(forecaster, seen)
            return normal_scores(below, above, residual_generator(forecaster.stream, seen.size))
