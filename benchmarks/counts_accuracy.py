"""How right the count model is: against mgcv, against its own batch fit, and in coverage."""

from benchmarks import harness  # isort: skip

import warnings

import numpy as np
import pandas as pd

from benchmarks.harness import DATA
from tests.reference import count_streams as sim
from tests.statistical.test_count_reference import BIKES


def held_out_bikes(rows):
    folds = np.random.default_rng(0).integers(5, size=len(rows))
    folds[rows.weather == "heavy_rain_snow"] = -1  # mgcv cannot forecast a level it has not seen
    script = """
    data$workingday <- factor(data$workingday)
    result <- mean(unlist(lapply(0:4, function(k) {
      fit <- gam(count ~ workingday + weather + s(hour, by=workingday, k=20) + s(day, k=20) +
                 s(temp) + s(humidity), family=nb(), method="REML", data=data[data$fold != k, ])
      test <- data[data$fold == k, ]
      mu <- predict(fit, test, type="response")
      dnbinom(test$count, size=fit$family$getTheta(TRUE), mu=mu, log=TRUE)
    })))"""
    print("\n## Five-fold log score on the bike data\n")
    print(f"- mgcv: {harness.run_r(script, rows.assign(fold=folds), ['mgcv'])}")
    same = "count ~ weather + s(hour, by=workingday, k=20) + s(day, k=20)"
    for formula in (f"{same} + s(temp, k=10) + s(humidity, k=10)", BIKES):
        scores = [
            sim.whole(formula, rows[folds != k]).predictive(test).logpmf(test["count"])
            for k, test in ((k, rows[folds == k]) for k in range(5))
        ]
        print(f"- {formula}: {np.concatenate(scores).mean():.4f}")


def streams(bikes):
    rows, position = sim.paper_design(60_000), np.arange(60_000)
    yield "Random order", sim.PAPER, rows
    yield "Sorted by a covariate", sim.PAPER, rows.sort_values("x1")
    if bikes is not None:
        yield "Bikes in time order", BIKES, bikes
    rare = position % 3000 == 7
    levels = rows.assign(
        g=np.where(rare, "rare", "usual"), y=rows.y * ~(rare & (position < 20_000))
    )
    yield "A rare level that starts with zeros", sim.PAPER + " + g", levels
    yield "5,000 zeros first", sim.PAPER, rows.assign(y=rows.y * (position >= 5000))[:25_000]
    for name, later in {"Kappa falls to 1": {}, "and the mean rises 20-fold": {"shift": 3}}.items():
        halves = sim.paper_design(20_000, kappa=200), sim.paper_design(20_000, 1, kappa=1, **later)
        yield name, sim.PAPER, pd.concat(halves)
    for mean in (0.5, 5):
        for order in (True, False):
            name = f"20,000 groups of 20, mean {mean}, {'interleaved' if order else 'in turn'}"
            yield name, "y ~ x + (1 | g)", sim.grouped(20_000, 20, mean, order)[0]


def gaps(bikes):
    print("\n## Distance from the batch fit, in posterior sds\n")
    print("| Stream | Singly | By 1,000 | Kappa, stream / batch |\n|---|---|---|---|")
    for name, formula, rows in streams(bikes):
        batch, models = (
            sim.whole(formula, rows),
            [sim.streamed(formula, rows, n) for n in (1, 1000)],
        )
        scored = rows[rows.g == "rare"] if "rare" in name else rows
        found = " | ".join(f"{sim.gap(model, batch, scored):.3f}" for model in models)
        kappas = [each.summary().loc["kappa", "mean"] for each in (models[0], batch)]
        print(f"| {name} | {found} | {kappas[0] / kappas[1]:.3f} |", flush=True)


def coverage(replicates=100):
    print("\n## Coverage of 95% intervals after 50,000 rows in batches of 2,000\n")
    kappas = 0.2, 3, np.inf
    print("| Mean count | " + " | ".join(f"kappa {k}" for k in kappas) + " |\n|---|---|---|---|")
    formula, slopes = "y ~ " + " + ".join(f"x{j}" for j in range(9)), np.linspace(-0.2, 0.2, 9)
    for mean in (0.05, 4, 200, 10_000):
        truth, shares = np.append(np.log(mean), slopes), []
        for place, kappa in enumerate(kappas):
            inside = []
            for seed in range(replicates):
                rng = np.random.default_rng([seed, place, int(100 * mean)])
                x = rng.normal(size=(50_000, 9))
                y = sim.counts(rng, mean * np.exp(x @ slopes), kappa)
                rows = pd.DataFrame(x).add_prefix("x").assign(y=y)
                table = sim.streamed(formula, rows, 2000).summary()[:10]
                inside.append((table.lower < truth) & (truth < table.upper))
            shares.append(f"{np.mean(inside):.3f}")
        print(f"| {mean:,} | {' | '.join(shares)} |", flush=True)


def main():
    warnings.simplefilter("ignore")
    path = DATA / "bike_hourly.csv"
    bikes = pd.read_csv(path) if path.exists() else harness.skip("../shared/data/bike_hourly.csv")
    gaps(bikes)
    coverage()
    if bikes is not None:
        held_out_bikes(bikes)


if __name__ == "__main__":
    main()
