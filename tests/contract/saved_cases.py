"""What the saved files hold: between them, every option and term, and every kind of state."""

import warnings

import numpy as np
import pandas as pd

import onlinebayes as ob
from onlinebayes.adapters import river
from tests.contract.cases import CASES, table

Counts = ob.NegativeBinomialRegression
Exact = ob.NegativeBinomialMCMC
Quantiles = ob.QuantileRegression
SYSTEM = ["y ~ x + g", "w ~ x + z"]
DRAWS = 30


def rows(n, seed=0):
    """Each seed's rows come later in time than those of the seeds before it."""
    steps = np.arange(seed * 3000, seed * 3000 + n)
    hours = pd.Timestamp("2024-01-01") + pd.to_timedelta(steps, "h")
    rng = np.random.default_rng([seed, 1])
    base = table(n, seed)
    return base.assign(
        ts=hours,
        zoned=hours.tz_localize("UTC").tz_convert("America/New_York"),
        step=steps / 100,
        trend=base.z + steps / 5000,
        weight=rng.integers(1, 4, n),
        exposure=rng.uniform(0.8, 1.25, n),
        dose=rng.choice([0.5, 1.5], n),
        flag=rng.random(n) < 0.4,
        year=rng.integers(2020, 2023, n),
        ward=rng.choice(["north", "south"], n),
        size=pd.Categorical(rng.choice(["small", "large"], n), ["small", "large"]),
        shop=rng.integers(70, size=n),
        item=[f"i{number}" for number in rng.integers(130, size=n)],
        amount=base["count"] * 0.75,
        rounded=(2 * base.y).round() / 2,
    )


def with_gaps(batch):
    return batch.assign(x=batch.x.mask(batch.index % 17 == 3))


def row_by_row(model, batch):
    for row in batch.to_dict("records"):
        model.update(row)
    return model


def models():
    """Pairs of a file's name and its model."""
    for case in CASES:
        if case.chain and case.name.endswith(("rich", "sur-t")):
            yield case.name, case.new(chains=2).update(rows(80)).sample(40)
    for name, terms, n in [
        ("counts", "g + s(z, k=5) + (1 + x | site)", 2700),
        ("counts-drift", "x + drift() + drift(by=g, half_life='6h')", 300),
    ]:
        prior = {"kappa": ob.LogNormal(1, 2)}
        model = Counts(f"count ~ {terms}", time="ts", half_life="900d", prior=prior)
        yield name, model.update(rows(n)).update(rows(3, 1))
    for group in (_counts, _drifts, _exact_counts, _quantiles, _systems):
        yield from group()


def _counts():
    def fed(formula, n=300, **options):
        return row_by_row(Counts(formula, seed=1, **options).update(rows(n)), rows(4, 1))

    yield "counts-no-rows", Counts("count ~ x + s(z, k=5)", seed=1)
    yield "counts-frozen-weights", fed("count ~ x", 2800, weights="weight", half_life=2000)
    yield "counts-fixed-kappa", fed("count ~ x * g + offset(log(exposure))", kappa=6)
    yield "counts-atoms", fed("count ~ 0 + C(g, ref='b') + I(x**2) + flag", kappa=[2, 4, 8, 16])
    paper = {"approximation": "polya-gamma", "kappa": [2, 4, 8]}
    yield "counts-polya-gamma", fed("count ~ x + s(z, k=5, range=(0, 1))", 2700, **paper)
    yield "counts-fractional", fed("amount ~ x + size + C(year)", fractional=True)
    yield "counts-smooth-by", fed("count ~ x + s(z, by=g, k=5) + s(step, period=0.24, k=4)")
    yield "counts-smooth-by-dose", fed("count ~ s(x, by=dose, k=5)")
    yield "counts-crossed", fed("count ~ x + (1 | site) + (1 | g) + (0 + z | shop)")
    yield "counts-nested", fed("count ~ x + (1 | site/ward)", time="step", half_life=200)
    zoned = "count ~ x + s(zoned, period='1d', k=5)"
    yield "counts-zone", fed(zoned, time="zoned", half_life="400d")
    yield "counts-growing-knots", fed("count ~ x + s(trend, k=5)", 1100).update(rows(40, 2))
    yield "counts-grown-knots", fed("count ~ x + s(trend, k=5)", 1100).update(rows(200, 2))

    prior = {"x": ob.Normal(0.3, 0.1), "sd(1|site)": ob.HalfCauchy(0.5), "kappa": ob.Normal(5, 3)}
    model = Counts("count ~ x + (1 | site)", prior=prior, missing="drop")
    yield "counts-priors", model.update(with_gaps(rows(300)), metadata={"at": [3, None], "by": "é"})

    wide = Counts("count ~ x + item", seed=1).update(rows(900))
    yield "counts-put-off", row_by_row(wide, rows(3, 1).assign(item=["i1", "new", "newer"]))

    parts = [Counts("count ~ x + (1 | site)", seed=1).update(rows(n, n)) for n in (150, 151)]
    yield "counts-merged", ob.merge(parts)


def _drifts():
    def fed(terms, n=300, **options):
        model = Counts(f"count ~ {terms}", seed=1, **options)
        return row_by_row(model.update(rows(n)), rows(4, 1))

    yield "drift-frozen", fed("x + drift() + drift(half_life=5)", 3300, half_life=3000)
    by_site = "s(z, k=5) + drift(by=site) + drift(by=site, half_life='1d')"
    yield "drift-by", fed(by_site, time="zoned")
    cells = "x + (1 | site) + offset(log(exposure)) + drift(by=g:ward)"
    yield "drift-cells", fed(cells, time="step", weights="weight", kappa=6)


def _sampled(kind, formula, n=120, **options):
    return kind(formula, chains=2, seed=1, **options).update(rows(n)).sample(DRAWS)


def _lagging(model):
    """With forecasts from a refresh, and some rows that came after it."""
    row_by_row(model, rows(30, 1)).predict(rows(1, 2))
    return row_by_row(model, rows(2, 2))


def _exact_counts():
    prior = {"x": ob.Normal(0, 1), "kappa": ob.LogNormal(1, 1)}
    formula = "count ~ x + offset(log(exposure))"
    yield "exact-polya-gamma", _sampled(Exact, formula, method="polya-gamma", prior=prior)
    yield "exact-slopes", _sampled(Exact, "count ~ x + (1 + x | site) + (1 | g)")
    yield "exact-lagging", _lagging(_sampled(Exact, "count ~ x + g", window=110))


def _quantiles():
    yield "quantiles-no-rows", Quantiles("y ~ x", chains=2, seed=1)
    yield "quantiles-no-draws", Quantiles("y ~ x + g", chains=2, seed=1).update(rows(100))
    survey = {"sampling_weights": "weight", "cluster": "shop", "quantiles": [0.7, 0.3]}
    prior = {(0.7, "x"): ob.Normal(0.5, 0.2), "Intercept": ob.Normal(0, 10)}
    yield "quantiles-survey", _sampled(Quantiles, "y ~ x * ward", 200, prior=prior, **survey)
    fixed = {"adjust": False, "scale": 0.3, "jitter": 0.5}
    yield "quantiles-unadjusted", _sampled(Quantiles, "rounded ~ x + offset(z)", **fixed)
    yield "quantiles-auto-jitter", _sampled(Quantiles, "rounded ~ s(x, by=dose, k=4)", 200)
    yield "quantiles-few-slopes", _sampled(Quantiles, "y ~ x + (1 + x | site)", jitter=False)
    yield "quantiles-many-slopes", _sampled(Quantiles, "y ~ x + (1 + x | shop)", 400)
    timed = {"time": "zoned", "window": "300d", "refresh": 0.1}
    yield "quantiles-lagging", _lagging(_sampled(Quantiles, "y ~ x + (1 | site)", **timed))


def _systems():
    named = {"first": "y ~ x + g", "second": "w ~ x + z + offset(exposure)"}
    given = {
        "constraints": ["first:x + second:x = -0.5", {"first:g[T.c]": 1, "first:g[T.b]": -2}],
        "hyperprior": {"df": 5, "scale": [[1, 0.2], [0.2, 1]]},
        "prior": {("second", "z"): ob.Normal(1, 0.5)},
    }
    yield "sur-constrained", _sampled(ob.SUR, named, errors="normal", **given)
    growing = ["y ~ x + s(trend, k=5)", "w ~ x + (1 | site)"]
    summed = ob.SUR(growing, errors="normal", chains=2, seed=1).update(rows(1100))
    yield "sur-waiting", row_by_row(summed, rows(20, 2)).sample(DRAWS)
    yield "sur-grown-knots-no-draws", ob.from_bytes(summed.to_bytes()).update(rows(50, 2))
    wide = ob.SUR(["y ~ x + (1 | shop)", "w ~ x + (1 | shop)"], errors="normal", chains=2, seed=1)
    yield "sur-wide-no-draws", wide.update(rows(400)).update(rows(2, 1))
    yield "sur-window", _sampled(ob.SUR, SYSTEM, errors="normal", time="step", window=200)
    yield "sur-fixed-nu", _sampled(ob.SUR, SYSTEM, errors="student-t", nu=5, window=150)
    learned = {"errors": "student-t", "hyperprior": {"nu": (3, 0.3)}}
    yield "sur-t-lagging", _lagging(_sampled(ob.SUR, SYSTEM, **learned))
    mixture = {"alpha": (2, 4), "tau": (2, 1), "s": 5, "q": 3, "Q": [[1, 0], [0, 1]]}
    yield "sur-mixture-lagging", _lagging(_sampled(ob.SUR, SYSTEM, hyperprior=mixture))
    parts = [ob.SUR(SYSTEM, errors="normal", chains=2, seed=1).update(rows(n, n)) for n in (60, 61)]
    yield "sur-merged", ob.merge(parts).sample(DRAWS)


def paused_jobs(seed=None):
    """Pairs of a name and a model that is about to call `sample(checkpoint=...)`."""
    for name, kind, formula in [
        ("warm-up-exact", Exact, "count ~ x + (1 | site)"),
        ("warm-up-quantiles", Quantiles, "y ~ x + s(z, k=5)"),
        ("warm-up-sur", ob.SUR, SYSTEM),
    ]:
        yield name, kind(formula, chains=2, seed=seed).update(rows(100))


def events(estimator, n, seed=0):
    """River's pairs of `x` and `y`."""
    for row in rows(n, seed).to_dict("records"):
        x = {name: row[name] for name in ("x", "z", "g")}
        if isinstance(estimator, river.SURRegressor):
            yield x, {"y": row["y"], "w": row["w"]}
        else:
            yield x, row["y" if isinstance(estimator, river.QuantileRegressor) else "count"]


def inner_model(estimator):
    return getattr(estimator, "regressor", estimator).model


def estimators():
    """Pairs of a pickle's name and its river estimator."""
    counts, scorer = river.NegativeBinomialRegressor, river.TailProbabilityScorer
    chains = {"chains": 2, "seed": 1}
    prior = {"x": ob.Normal(0, 1), "kappa": ob.LogNormal(1, 1)}
    for name, estimator in {
        "counts-any": counts(seed=1),
        "counts-named": counts("x + s(z, k=5) + (1 | g)", half_life=500, prior=prior, seed=1),
        "counts-dot": counts(". + drift()", seed=1),
        "scorer-any": scorer(),
        "scorer-named": scorer(counts("x + g + drift(half_life=5)", seed=1), 0.05),
        "quantiles-any": river.QuantileRegressor(**chains),
        "quantiles-named": river.QuantileRegressor("x + g", confidence_level=0.8, **chains),
        "sur-any": river.SURRegressor(errors="normal", **chains),
        "sur-named": river.SURRegressor(SYSTEM, errors="student-t", **chains),
    }.items():
        with warnings.catch_warnings(action="ignore", category=ob.FitWarning):
            for x, y in events(estimator, 150):
                estimator.learn_one(x, y)
            if hasattr(inner_model(estimator), "sample"):
                inner_model(estimator).sample(DRAWS)
        yield f"river-{name}", estimator
