"""Stream real counts through the negative binomial model, forecasting each batch first.

The data are 20,190 yearly counts of visits to a doctor, from the RAND Health Insurance Experiment
as statsmodels ships it. Give a path to save the model's figure there.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from statsmodels.datasets import randhie

import onlinebayes as ob

FORMULA = "mdvis ~ s(disea) + s(lpi) + lncoins + idp + fmde + physlm + hlthg + hlthf + hlthp"
BASELINE = "mdvis ~ 1"
BATCH = 100


def forecast_then_learn(model, rows):
    """Each row's scores, from the model as it stood before that row's batch."""
    rng, scores = np.random.default_rng(0), []
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        law, y = model.predictive(batch), batch["mdvis"].to_numpy()
        # A count's rank under its forecast, spread evenly over its own probability.
        rank = law.cdf(y) - rng.random(len(y)) * law.pmf(y)
        scores.append([law.logpmf(y), (y - model.predict(batch)) ** 2, abs(rank - 0.5) < 0.45])
        model.update(batch)
    log_score, squared_error, covered = np.hstack(scores).mean(axis=1)
    return {"log score": log_score, "RMSE": squared_error**0.5, "90% coverage": covered}


def main(figure=None):
    rows = randhie.load_pandas().data.sample(frac=1, random_state=0)
    print("Streaming. The first run also compiles the kernels, which takes some seconds.")
    scores = {"no covariates": forecast_then_learn(ob.NegativeBinomialRegression(BASELINE), rows)}
    model, start = ob.NegativeBinomialRegression(FORMULA), time.perf_counter()
    scores["this model"] = forecast_then_learn(model, rows)
    seconds = time.perf_counter() - start
    print(
        f"\n{FORMULA}\n{model.n_rows:,} rows in batches of {BATCH}, with forecasts: {seconds:.1f} s"
    )
    with warnings.catch_warnings(record=True) as doubts:
        print(f"\nPosterior\n{model.summary().round(3)}")
    for doubt in doubts:
        print(f"Note: {doubt.message}")
    print(f"\nForecasts of rows not yet seen\n{pd.DataFrame(scores).T.round(3)}")
    if figure:
        model.plot().savefig(figure)


if __name__ == "__main__":
    main(*sys.argv[1:])
