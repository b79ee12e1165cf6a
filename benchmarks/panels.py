"""Forecasts of many series, weeks ahead: against LightGBM and ETS, and at 30,000 series.

Give any of the words `grocery`, `juice`, `series` and `large`; with none, all run.
"""

import importlib.util
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, stats

import onlinebayes as ob
from benchmarks import harness
from tests.reference.drift_process import stores

LEVELS = np.arange(1, 20) / 20
N_ORIGINS = 30  # for a single series
LONGEST_HISTORY = 1000  # steps that ETS gets
R_SERIES = {"lynx": 1, "sunspot.year": 1, "discoveries": 1, "ldeaths": 12, "UKDriverDeaths": 12}
SLOW_DAY = 0.3  # seconds
WINDOWS = 7, 28, 84  # of the rolling means that LightGBM gets, in steps


class Panel(NamedTuple):
    """The count is `sold`, and `t` counts steps. Totals are over the rows that share `totals`."""

    rows: pd.DataFrame
    static: str
    drifts: str
    origins: list[int]
    horizon: int
    totals: list[str]
    features: list[str]
    season: int


def grocery() -> Panel:
    rows = pd.read_csv(harness.DATA / "grocery.csv.gz", parse_dates=["day"])
    return Panel(
        rows.assign(t=rows.day.dt.day_of_year, series=rows["item"]),
        "weekday + mailer + front + display + (1 + mailer + display | item)",
        "drift() + drift(by=item)",
        [240, 268, 296, 324],
        28,
        ["t"],
        ["weekday", "department", "mailer", "front", "display"],
        7,
    )


def juice() -> Panel:
    """A brand's average offer in a week moves sales by more than one store's departure from it."""
    rows = pd.read_csv(harness.DATA / "juice.csv.gz")
    offers = ["log_price", "log_rivals", "deal", "feature"]
    averages = rows.groupby(["brand", "week"])[offers].transform("mean").add_prefix("mean_")
    rows = rows.join(averages)
    return Panel(
        rows.assign(t=rows.week, series=rows.store + rows.brand),
        "brand * (log_price + deal + feature) + log_rivals + (1 + log_price | store:brand) + "
        + " + ".join(averages),
        "drift(by=store:brand) + (1 | brand:t)",
        [137, 145, 153],
        8,
        ["brand", "t"],
        ["store", "brand", *offers],
        1,
    )


def crps(quantiles: np.ndarray, y: pd.Series) -> np.ndarray:
    """Twice the mean pinball loss, which any forecaster of quantiles can be given."""
    errors = y.to_numpy() - quantiles
    return 2 * (errors * (LEVELS[:, None] - (errors < 0))).mean(axis=0)


def splits(panel: Panel) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    rows = panel.rows
    return [
        (rows[rows.t < at], rows[rows.t.between(at, at + panel.horizon - 1)])
        for at in panel.origins
    ]


def ours(panel: Panel, terms: str) -> tuple[np.ndarray, float, float]:
    """Each row's score, the seconds to learn and forecast, and the coverage of 90% totals."""
    model = ob.NegativeBinomialRegression(f"sold ~ {terms}", time="t", seed=0)
    scores, covered, seconds = [], [], 0.0
    for past, ahead in splits(panel):
        start = time.process_time()
        quantiles = model.update(past[model.n_rows :]).predictive(ahead).ppf(LEVELS[:, None])
        seconds += time.process_time() - start
        scores.append(crps(quantiles, ahead.sold))
        if panel.totals:
            totals = model.totals(ahead, panel.totals, draws=2000)
            sold = ahead.groupby(panel.totals).sold.sum()
            covered += list(sold.between(totals[0.05], totals[0.95]))
    return np.concatenate(scores), seconds, sum(covered) / max(len(covered), 1)


def dispersed(means: np.ndarray, fitted: np.ndarray, y: Any) -> np.ndarray:
    """Quantiles of a negative binomial about the `means`, whose shape suits the fitted rows."""

    def law(kappa: float, mean: np.ndarray) -> Any:
        return stats.nbinom(kappa, kappa / (kappa + np.maximum(mean, 0.01)))

    best = optimize.minimize_scalar(
        lambda log: -law(np.exp(log), fitted).logpmf(y).sum(), bounds=(-3, 6)
    )
    return law(np.exp(best.x), means).ppf(LEVELS[:, None])


def lightgbm(panel: Panel) -> np.ndarray:
    """Untuned, with Poisson loss, on rolling means that end a whole horizon before each row."""
    from lightgbm import LGBMRegressor

    rows = panel.rows
    features = rows[[*panel.features, "series"]].copy()
    for name in features.select_dtypes(exclude="number"):
        features[name] = features[name].astype("category")
    wide = rows.pivot(index="t", columns="series", values="sold").shift(panel.horizon)
    for window in WINDOWS:
        means = wide.rolling(window, min_periods=1).mean().stack(future_stack=True)
        features[f"mean {window}"] = means.reindex(
            pd.MultiIndex.from_frame(rows[["t", "series"]])
        ).array
    scores = []
    for past, ahead in splits(panel):
        trees = LGBMRegressor(objective="poisson", n_jobs=1, verbose=-1)
        fitted = trees.fit(features.loc[past.index], past.sold).predict(features.loc[past.index])
        means = trees.predict(features.loc[ahead.index])
        scores.append(crps(dispersed(means, fitted, past.sold), ahead.sold))
    return np.concatenate(scores)


def ets(panel: Panel) -> np.ndarray:
    """statsforecast's `AutoETS` on each series, which sees no covariates. Gaps are filled."""
    from statsforecast.models import AutoETS

    scores = []
    for past, ahead in splits(panel):
        wide = past.pivot(index="t", columns="series", values="sold")
        wide = wide.reindex(range(past.t.min(), ahead.t.min())).ffill().bfill()[-LONGEST_HISTORY:]
        fitted, means = wide.astype(float), {}
        for name, values in fitted.items():
            found = AutoETS(panel.season).forecast(values.to_numpy(), panel.horizon, fitted=True)
            fitted[name], means[name] = found["fitted"], found["mean"]
        table = pd.DataFrame(means)
        at = ahead.t - wide.index[-1] - 1, table.columns.get_indexer(ahead.series)
        quantiles = dispersed(
            table.to_numpy()[at], fitted.to_numpy().ravel(), wide.to_numpy().ravel()
        )
        scores.append(crps(quantiles, ahead.sold))
    return np.concatenate(scores)


def difference(scores: np.ndarray, base: np.ndarray, times: Any) -> str:
    """Paired, with a standard error that treats each time as one observation."""
    by_time = pd.Series(scores - base).groupby(np.asarray(times)).mean()
    return f"{np.mean(scores - base):+.4f} ± {by_time.sem():.4f}"


def compare(name: str, panel: Panel) -> None:
    times = pd.concat([ahead.t for _, ahead in splits(panel)])
    ours(
        panel._replace(origins=[panel.rows.t.min() + 10], horizon=2),
        f"{panel.static} + {panel.drifts}",
    )
    base = None
    for label, terms in [("static", panel.static), ("drifts", f"{panel.static} + {panel.drifts}")]:
        scores, seconds, covered = ours(panel, terms)
        base = scores if base is None else base
        change = difference(scores, base, times)
        print(
            f"{name}, {label}: {scores.mean():.4f} ({change}),",
            f"{seconds:.2f} s, totals {covered:.1%}",
        )
    for package, peer in [("lightgbm", lightgbm), ("statsforecast", ets)]:
        if importlib.util.find_spec(package) is None:
            harness.skip(package)
            continue
        start = time.process_time()
        print(
            f"{name}, {package}: {peer(panel).mean():.4f}, {time.process_time() - start:.1f} s",
            flush=True,
        )


def lone_series() -> Iterator[tuple[str, pd.DataFrame, str, tuple[int, int], int]]:
    """A name, the rows, the static terms, a short horizon and a long one, and the season."""
    bikes = pd.read_csv(harness.DATA / "bike_hourly.csv").eval("t = 24 * day + hour")
    terms = "s(hour, by=workingday) + s(temp) + weather"
    yield "bikes", bikes.assign(sold=bikes["count"]), terms, (24, 24 * 28), 24
    pollen = pd.read_csv(harness.DATA / "ragweed.csv").assign(t=lambda rows: rows.index)
    terms = "s(day_in_season) + temperature + rain"
    yield "ragweed", pollen.assign(sold=pollen.pollen_count), terms, (1, 28), 1
    if not shutil.which("Rscript"):
        harness.skip("Rscript")
        return
    for name, season in R_SERIES.items():
        printed = subprocess.check_output(["Rscript", "-e", f"cat(round({name}))"], text=True)
        rows = pd.DataFrame({"sold": map(float, printed.split())}).assign(t=lambda rows: rows.index)
        rows["month"] = rows.t % season
        yield name, rows, "C(month)" if season > 1 else "1", (1, max(season, 10)), season


def single_series() -> None:
    """What a plain `drift()` gains or costs, over a short horizon and a long one."""
    for name, rows, terms, horizons, season in lone_series():
        last = rows.t.max() - horizons[-1]
        origins = np.unique(np.linspace(rows.t.median(), last, N_ORIGINS).astype(int))
        panel = Panel(rows.assign(series=0), terms, "", list(origins), horizons[-1], [], [], season)
        plain, drifting = (ours(panel, each)[0] for each in (terms, f"{terms} + drift()"))
        smoothed = ets(panel) if importlib.util.find_spec("statsforecast") else np.nan * plain
        aheads = [ahead for _, ahead in splits(panel)]
        at = np.repeat(origins, list(map(len, aheads)))
        for horizon in horizons:
            own = pd.concat(aheads).t.to_numpy() - at < horizon
            percent = 100 / plain[own].mean()
            change = difference(percent * drifting[own], percent * plain[own], at[own])
            means = (f"{each[own].mean():.4g}" for each in (plain, drifting))
            print(name, horizon, *means, f"{change} %", f"{smoothed[own].mean():.4g}", sep=" | ")


def large(n_items: int = 3000, n_days: int = 365) -> None:
    """Ten stores. The year is simulated whole, and given to the model a day at a time."""
    series = 10 * n_items
    rows = stores(10, n_items, n_days + 42).drop(columns="eta")
    formula = "y ~ x + (1 + x | item) + drift() + drift(by=store) + drift(by=item)"
    ob.NegativeBinomialRegression(formula, time="t").update(stores(2, 40, 60)).predictive(
        rows[:500]
    ).ppf(0.5)
    model = ob.NegativeBinomialRegression(formula, time="t")
    seconds = []
    for day in range(n_days + 14):
        start = time.process_time()
        model.update(rows[series * day : series * (day + 1)])
        seconds.append(time.process_time() - start)
    print(f"{n_days} days of {series:,} series: {sum(seconds[:n_days]):.1f} s")
    slow = {day + 1: round(each, 1) for day, each in enumerate(seconds) if each > SLOW_DAY}
    print(f"slow days, and their seconds: {slow}")
    seconds = seconds[n_days:]
    print(f"one more day: median {np.median(seconds):.3f} s, mean {np.mean(seconds):.3f} s")
    print(f"the slowest of those days: {max(seconds):.2f} s")
    ahead = rows[series * (n_days + 14) :]
    start = time.process_time()
    lower, _, upper = model.predictive(ahead).ppf([[0.05], [0.5], [0.95]])
    print(f"three quantiles for 28 days: {time.process_time() - start:.1f} s")
    print(f"90% intervals cover {ahead.y.between(lower, upper).mean():.1%}")
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"peak memory, data included: {kilobytes / 1e6:.2f} GB")
    start = time.process_time()
    print(model.summary())
    print(f"the summary: {time.process_time() - start:.1f} s")


def main(words: list[str]) -> None:
    for name, load in [("grocery", grocery), ("juice", juice)]:
        if name in words or not words:
            compare(name, load())
    if "series" in words or not words:
        single_series()
    if "large" in words or not words:
        large()


if __name__ == "__main__":
    main(sys.argv[1:])
