"""Pinball loss in progressive validation: the quantile adapter against river's regressors.

    python -m benchmarks.streaming_quantiles

Both sides see the same features. River's optimiser, rate and scale (the target or its log) are the
best of a grid on the scored rows themselves; ours are fixed below. About five minutes.
"""

from benchmarks.harness import DATA, skip  # isort: skip

import itertools
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from river import forest, linear_model, optim, preprocessing, tree

from onlinebayes.adapters.river import QuantileRegressor
from tests.reference.quantile_studies import FLIGHT_TERMS, delayed_pinball

QUANTILES = (0.1, 0.5, 0.9)
UNSCORED = 200
OPTIMISERS = (optim.SGD, optim.AdaGrad, optim.Adam)
RATES = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)


class Study(NamedTuple):
    name: str
    X: pd.DataFrame
    y: np.ndarray
    linear_features: pd.DataFrame  # for river's linear model, which has no smooths
    terms: str
    window: int | None = None

    @property
    def scales(self):
        """The ways to model the target, with their inverses. We take the last."""
        return [(np.positive, np.positive)] + [(np.log, np.exp)] * bool(self.y.min() > 0)


def studies():
    bike = pd.read_csv(DATA / "bike_hourly.csv")
    counts, X = bike.pop("count"), bike.drop(columns="day")
    hours = X["hour"].astype(str) + "/" + X["workingday"].astype(str)
    linear = X.assign(hour=hours, temp2=X["temp"] ** 2, humidity2=X["humidity"] ** 2)
    terms = "s(hour, by=workingday) + s(temp) + s(humidity) + windspeed + weather"
    yield Study("Bike rentals", X, counts.to_numpy(), linear, terms, 8 * 168)

    last = {"last": np.log(counts.shift(fill_value=1))}
    yield Study(
        "Bike rentals, given the last hour's",
        X.assign(**last),
        counts.to_numpy(),
        linear.assign(**last),
        f"{terms} + last",
        8 * 168,
    )

    X = pd.read_csv(DATA / "cps1988.csv").sample(frac=1, random_state=0)
    wages = X.pop("wage").to_numpy()
    powers = {f"{name}{k}": X[name] ** k for name in ("education", "experience") for k in (2, 3)}
    terms = "s(experience) + s(education) + ethnicity + smsa + region + parttime"
    yield Study("Weekly wages, shuffled", X, wages, X.assign(**powers), terms)

    returns = 100 * pd.read_csv(DATA / "crsp_daily.csv")["ibm"]
    sizes = {f"size{n}": returns.abs().rolling(n, 1).mean().shift(fill_value=1) for n in (5, 60)}
    X = pd.DataFrame(sizes)
    yield Study("IBM's daily return, in %", X, returns.to_numpy(), X, "size5 + size60")


def progressive(model, rows, targets):
    forecasts = []
    for x, y in zip(rows, targets.tolist(), strict=True):
        forecasts.append(model.predict_one(x))
        model.learn_one(x, y)
    return np.array(forecasts, float)


def pinball(study, forecasts, quantile):
    errors = (study.y - forecasts)[UNSCORED:]
    return np.nan_to_num(np.mean(errors * (quantile - (errors < 0))), nan=np.inf)


def ours(study, quantile):
    forward, back = study.scales[-1]
    model = QuantileRegressor(f"{study.terms} + drift()", quantile, window=study.window, seed=0)
    forecasts = back(progressive(model, study.X.to_dict("records"), forward(study.y)))
    return pinball(study, forecasts, quantile), np.mean((study.y <= forecasts)[UNSCORED:])


def scaled_rows(table):
    """Numbers standardised as they come, text one-hot, and a constant."""
    scaler, rows = preprocessing.StandardScaler(), []
    texts = table.select_dtypes(exclude="number").to_dict("records") or itertools.repeat({})
    for numbers, text in zip(table.select_dtypes("number").to_dict("records"), texts, strict=False):
        scaler.learn_one(numbers)
        levels = {f"{name}={level}": 1.0 for name, level in text.items()}
        rows.append(scaler.transform_one(numbers) | levels | {"constant": 1.0})
    return rows


def best_linear(study, rows, quantile):
    losses = []
    for (forward, back), optimiser, rate in itertools.product(study.scales, OPTIMISERS, RATES):
        targets = forward(study.y)
        centre, spread = np.quantile(targets[:UNSCORED], quantile), targets[:UNSCORED].std()
        loss = optim.losses.Quantile(quantile)
        model = linear_model.LinearRegression(optimiser(rate), loss, intercept_lr=0)
        forecasts = centre + spread * progressive(model, rows, (targets - centre) / spread)
        losses.append(pinball(study, back(forecasts), quantile))
    return min(losses)


def best_shifted(study, model):
    """Trees forecast a mean, so each forecast is shifted by a quantile of the earlier errors."""
    rows, losses = pd.get_dummies(study.X, dtype=float).to_dict("records"), []
    for forward, back in study.scales:
        means = progressive(model.clone(), rows, forward(study.y))
        errors = pd.Series(forward(study.y) - means).shift(fill_value=0)
        for earlier in (errors.expanding(), errors.rolling(UNSCORED, 1)):
            shifted = [back(means + earlier.quantile(q).to_numpy()) for q in QUANTILES]
            losses.append([pinball(study, *pair) for pair in zip(shifted, QUANTILES, strict=True)])
    return np.min(losses, axis=0)


def flights():
    """Each delay is learned when it becomes known, which is after later flights are forecast."""
    table = pd.read_csv(DATA / "flight_delays.csv.gz", parse_dates=["planned", "known"])
    for terms in (FLIGHT_TERMS, f"{FLIGHT_TERMS} + drift()"):
        print(f"Flights, {terms}: {delayed_pinball(table, terms):.2f}", flush=True)
    print(f"  by the planned time: {delayed_pinball(table, terms, time='planned'):.2f}", flush=True)


def main():
    if not DATA.exists():
        return skip("../shared/data")
    flights()
    print("| Data | Quantile | Ours | Share below | Linear | Tree | Forest | Ours / best |")
    print("|---|---|---|---|---|---|---|---|")
    for study in studies():
        rows = scaled_rows(study.linear_features)
        trees = best_shifted(study, tree.HoeffdingTreeRegressor(leaf_prediction="mean"))
        forests = best_shifted(study, forest.ARFRegressor(leaf_prediction="mean", seed=0))
        for quantile, *theirs in zip(QUANTILES, trees, forests, strict=True):
            (loss, below), theirs = (
                ours(study, quantile),
                [best_linear(study, rows, quantile), *theirs],
            )
            cells = [f"{loss:#.4g}", f"{below:.3f}", *(f"{each:#.4g}" for each in theirs)]
            ratio = loss / min(theirs)
            verdict = f"{ratio:.3f}" + ", a loss" * bool(ratio > 1)
            print(f"| {study.name} | {quantile} | {' | '.join(cells)} | {verdict} |", flush=True)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
