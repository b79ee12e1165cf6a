"""Simulations with known quantiles, and classical fits, for the tests and the benchmarks."""

import warnings

import numpy as np
import pandas as pd
from scipy import optimize, stats

import onlinebayes as ob

TAUS = [0.1, 0.5, 0.9]
NORMAL = stats.norm.ppf(TAUS)
ROWS = 500
FLIGHT_TERMS = "s(hour, k=8) + origin + carrier"

# Each study returns its columns, the model's options, and the true intercepts and slopes of y ~ x.


def unequal_spread(rng):
    x = rng.uniform(0, 2, ROWS)
    y = 1 + x + (0.3 + x) * rng.standard_normal(ROWS)
    return {"x": x, "y": y}, {}, (1 + 0.3 * NORMAL, 1 + NORMAL)


def t_errors(rng):
    x = rng.standard_normal(ROWS)
    return {"x": x, "y": x + rng.standard_t(3, ROWS)}, {}, (stats.t.ppf(TAUS, 3), np.ones(3))


def small_integers(rng):
    """The target is the quantile of the counts with each one spread over its unit interval."""
    x, law = rng.integers(3, size=ROWS), stats.poisson(3)
    count = law.ppf(TAUS)
    interpolated = count - 0.5 + (TAUS - law.cdf(count - 1)) / law.pmf(count)
    return {"x": x, "y": x + rng.poisson(3, ROWS)}, {}, (interpolated, np.ones(3))


def sampling_weights(rng):
    """Rows with large errors are sampled up to five times as often."""
    x, errors = rng.standard_normal((2, 2 * ROWS))
    chance = 0.17 + 0.66 * stats.norm.cdf(errors + 0.5 * x)
    chosen = rng.random(len(x)) < chance
    columns = {"x": x[chosen], "y": (x + errors)[chosen], "w": 1 / chance[chosen]}
    return columns, {"sampling_weights": "w"}, (NORMAL, np.ones(3))


def clusters(rng):
    """Half the variance of x and of the errors is shared within each of 50 clusters."""
    school = np.arange(ROWS) % 50
    x, errors = (rng.standard_normal((2, 50))[:, school] + rng.standard_normal((2, ROWS))) / 2**0.5
    return {"x": x, "y": x + errors, "school": school}, {"cluster": "school"}, (NORMAL, np.ones(3))


def extreme_leverage(rng):
    """The greatest x is some 400 times the median, and the spread grows with it."""
    x = rng.lognormal(0, 2, ROWS)
    y = 1 + x + (0.2 + x) * rng.standard_normal(ROWS)
    return {"x": x, "y": y}, {}, (1 + 0.2 * NORMAL, 1 + NORMAL)


def power_law(rng):
    """x has no variance, and the errors are skewed."""
    x = 1 + rng.pareto(1.5, ROWS)
    factors = np.exp(0.5 * NORMAL)
    return {"x": x, "y": x * rng.lognormal(0, 0.5, ROWS)}, {}, (np.zeros(3), factors)


STUDIES = [unequal_spread, t_errors, small_integers, sampling_weights, clusters]
LEVERAGE_STUDIES = [extreme_leverage, power_law]
COVERED = [*(f"intercept, {tau}" for tau in TAUS), *(f"slope, {tau}" for tau in TAUS)]
COVERED += ["slope, 0.9 − 0.5"]


def short_run(formula, columns, draws, **options):
    """Too short to count as converged, and long enough for an interval."""
    model = ob.QuantileRegression(formula, quantiles=TAUS, chains=1, **options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The chains have not converged")
        return model.update(columns).sample(draws)


def coverage(study, replicates, seed=0, **options):
    """The share of 95% intervals that hold the truth, for each of `COVERED`."""
    rng, hits = np.random.default_rng(seed), []
    for replicate in range(replicates):
        columns, own, (intercepts, slopes) = study(rng)
        with warnings.catch_warnings(action="ignore"):
            model = short_run("y ~ x", columns, 1000, seed=replicate, **own | options)
            draws = model.draws().to_numpy()
        draws = np.column_stack([draws[:, ::2], draws[:, 1::2], draws[:, 5] - draws[:, 3]])
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
        truth = np.array([*intercepts, *slopes, slopes[2] - slopes[1]])
        hits.append((lower < truth) & (truth < upper))
    return pd.Series(np.mean(hits, axis=0), COVERED)


def band_coverage(replicates, seed=0):
    """At each of `TAUS`, the mean share of a known curve that its 95% band holds."""
    rng, grid, hits = np.random.default_rng(seed), np.linspace(0.02, 0.98, 49), []
    truth = np.sin(2 * np.pi * grid) + NORMAL[:, None] * (0.2 + 0.5 * grid)
    for replicate in range(replicates):
        x = rng.random(ROWS)
        y = np.sin(2 * np.pi * x) + (0.2 + 0.5 * x) * rng.standard_normal(ROWS)
        with warnings.catch_warnings(action="ignore"):
            model = short_run("y ~ s(x)", {"x": x, "y": y}, 250, seed=replicate)
            band = model.linear_predictor({"x": grid})
        lower, upper = band[["lower", "upper"]].to_numpy().T.reshape(2, *truth.shape)
        hits.append((lower < truth) & (truth < upper))
    return np.mean(hits, axis=(0, 2))


def tail_study(x, replicates, tau=0.05, seed=0):
    """For spread ∝ x: whether the intercept's and the slope's intervals cover, and their sds."""
    rng, covered, sds = np.random.default_rng(seed), [], []
    truth = [100, 0.55 + 0.1 * stats.norm.ppf(tau)]
    for replicate in range(replicates):
        y = 100 + 0.55 * x + 0.1 * x * rng.standard_normal(len(x))
        model = ob.QuantileRegression("y ~ x", quantiles=tau, chains=1, seed=replicate)
        with warnings.catch_warnings(action="ignore"):
            draws = model.update({"x": x, "y": y}).sample(1000).draws().to_numpy()
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
        covered.append((lower < truth) & (truth < upper))
        sds.append(draws.std(axis=0))
    return np.array(covered), np.array(sds)


def small_groups_coverage(law, groups, each, replicates, sd=1.0, weights=0.0):
    """At τ = 0.9: of the intercept, a row's slope, a group's slope, the sd, and the fits."""
    rng, hits = np.random.default_rng(0), []
    g = np.arange(groups * each) // each
    truth = [law.ppf(0.9), 1, 1, sd]
    for replicate in range(replicates):
        x, z = rng.standard_normal(len(g)), rng.standard_normal(groups)[g]
        centres = x + z + rng.normal(0, sd, groups)[g]
        table = {"x": x, "z": z, "g": g, "y": centres + law.rvs(len(g), random_state=rng)}
        table["w"] = rng.lognormal(0, weights, len(g))
        options = {"quantiles": 0.9, "chains": 1, "sampling_weights": "w" if weights else None}
        model = ob.QuantileRegression("y ~ x + z + (1 | g)", seed=replicate, **options)
        with warnings.catch_warnings(action="ignore"):
            summary = model.update(table).sample(300).summary()
            fits = model.linear_predictor(table)
        covered = (summary["lower"] < truth) & (truth < summary["upper"])
        quantiles = centres + truth[0]
        hits.append([*covered, ((fits["lower"] < quantiles) & (quantiles < fits["upper"])).mean()])
    return np.mean(hits, axis=0)


TIED_RESPONSES = {  # of a latent mean, and two standard normal errors
    "85% zeros, the rest near 8": lambda mean, e, f: (8 + mean + e) * (f > 1.04),
    "A cost that some groups have more often": lambda mean, e, f: np.exp(e) * (mean + f > 0.3),
    "A charge near 8 in two rows of three": lambda mean, e, f: (8 + e) * (mean + f > -0.7),
    "A cost with a floor": lambda mean, e, f: (mean + e - 1.2).clip(0) ** 2,
    "Counts, 95% zeros": lambda mean, e, f: np.floor(np.exp(mean / 2 + e - 1.7)),
    "Ratings from 1 to 5": lambda mean, e, f: np.round(4.2 + mean + e).clip(1, 5),
}


def tied_forecasts(name, taus, sd, groups=300, each=3, slope=0.0, seed=0):
    """For each quantile: the loss on later rows of known groups, and of new ones, over that of
    the model with no group term. Then the shares of the known groups' under, and up to, the fit.
    """
    rng = np.random.default_rng(seed)
    effects = rng.normal(0, sd, 11 * groups)

    def rows(g):
        x, *errors = rng.standard_normal((3, len(g)))
        return {"g": g, "x": x, "y": TIED_RESPONSES[name](slope * x + effects[g], *errors)}

    table = rows(np.arange(groups * each) // each)
    known, new = rows(np.arange(30_000) % groups), rows(groups + np.arange(30_000) % (10 * groups))
    formula = "y ~ x" if slope else "y ~ 1"
    with warnings.catch_warnings(action="ignore"):
        pooled, grouped = (
            ob.QuantileRegression(text, quantiles=taus, chains=1, seed=0).update(table).sample(40)
            for text in (formula, formula + " + (1 | g)")
        )

    def misses(model, later):
        return later["y"][:, None] - model.predict(later)

    ratios = [
        pinball(misses(grouped, later), taus) / pinball(misses(pooled, later), taus)
        for later in (known, new)
    ]
    near = 0.5 if (table["y"] % 1 == 0).all() else 0.05 * table["y"].std()
    return np.array([*ratios, *((misses(grouped, known) < by).mean(0) for by in (-near, near))])


def classical_fit(design, response, tau):
    """The minimiser of the check loss, from the dual linear programme."""
    balance = (1 - tau) * design.sum(axis=0)
    dual = optimize.linprog(
        -response, A_eq=design.T, b_eq=balance, bounds=(0, 1), method="highs-ipm"
    )
    return -dual.eqlin.marginals


def pinball(residuals, taus):
    return (residuals * (np.asarray(taus) - (residuals < 0))).mean(axis=0)


def delayed_pinball(flights, terms, tau=0.9, unscored=2000, time=None):
    """Each flight is forecast at its `planned` time, from the delays that are `known` by then."""
    from onlinebayes.adapters.river import QuantileRegressor

    order = np.argsort(flights.known.to_numpy(), kind="stable")
    known = np.searchsorted(flights.known.to_numpy()[order], flights.planned.to_numpy(), "right")
    rows = flights[["hour", "origin", "carrier", "planned"]].to_dict("records")
    delays = flights.delay.tolist()
    model = QuantileRegressor(terms, tau, time=time, seed=0)
    forecasts = []
    with warnings.catch_warnings(action="ignore"):
        for x, start, stop in zip(rows, [0, *known], known, strict=False):
            for earlier in order[start:stop]:
                model.learn_one(rows[earlier], delays[earlier])
            forecasts.append(model.predict_one(x))
    return pinball(np.subtract(delays, forecasts)[unscored:], tau)


def five_folds(rows, seed):
    return np.random.default_rng(seed).permutation(rows) % 5


def held_out_pinball(table, forecast, seed=0):
    """Five-fold loss of `forecast(train, test)`, which has a column for each of `TAUS`."""
    folds, residuals = five_folds(len(table), seed), []
    for fold in range(5):
        train, test = table[folds != fold], table[folds == fold]
        residuals.append(test[["accel"]].to_numpy() - forecast(train, test))
    return pinball(np.vstack(residuals), TAUS)


def mcycle_forecast(train, test):
    with warnings.catch_warnings(action="ignore"):
        return short_run("accel ~ s(times)", train, 500, seed=0).predict(test)
