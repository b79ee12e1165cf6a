"""Group slopes, and priors on sds, mean the same in every model."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")

NAMES = ["sd(1|g)", "sd(x|g)", "cor(1,x|g)"]
MODELS = ["counts", "exact counts", "quantiles", "normal", "student-t", "dp-mixture"]


def panel(groups, each=24, seed=0):
    """Rows, and each group's true intercept and slope. x is far from zero, in units of its own."""
    rng, n = np.random.default_rng(seed), groups * each
    noise = rng.normal(size=(groups, 2))
    noise = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(groups)  # exact moments
    effects = noise @ np.linalg.cholesky([[0.49, -0.0175], [-0.0175, 0.0025]]).T
    g, x = rng.permutation(n) % groups, rng.normal(10, 8, n)
    eta, errors = 3 + 0.02 * x + effects[g, 0] + effects[g, 1] * x, rng.normal(size=(2, n))
    columns = {"g": g, "h": rng.integers(groups + 5, size=n), "x": x, "z": rng.random(n)}
    columns |= {"y": eta + 0.2 * errors[0], "w": 0.1 * errors[0] + errors[1]}
    return pd.DataFrame(columns).assign(count=rng.poisson(np.exp(eta))), effects


def model(kind, terms, **options):
    if kind == "quantiles":
        return ob.QuantileRegression(f"y ~ {terms}", seed=0, **options)
    if kind == "counts":
        return ob.NegativeBinomialRegression(f"count ~ {terms}", seed=0, **options)
    if kind == "exact counts":
        return ob.NegativeBinomialMCMC(f"count ~ {terms}", seed=0, **options)
    return ob.SUR([f"y ~ {terms}", "w ~ z"], errors=kind, seed=0, **options)


def fitted(kind, terms, rows, **options):
    found = model(kind, terms, **options).update(rows)
    return found if kind == "counts" else found.sample(200)


def first_output(table):
    outer = table.index.names[0] in ("quantile", "equation")
    return table.loc[table.index[0][0]] if outer else table


@pytest.mark.parametrize(
    ("kind", "groups", "other"),
    [(kind, 40, "") for kind in MODELS]
    + [("quantiles", 80, ""), ("quantiles", 80, " + (1 | h)"), ("normal", 40, " + (1 | h)")],
)
def test_correlated_slopes_are_recovered_in_the_datas_units(kind, groups, other):
    rows, effects = panel(groups)
    found = fitted(kind, "x + (1 + x | g)" + other, rows)
    table = first_output(found.summary()).loc[NAMES]
    assert (abs(table["mean"] - [0.7, 0.05, -0.5]) < table["sd"]).all()
    assert (table["sd"] < [0.12, 0.01, 0.2]).all()
    estimates = first_output(found.group_effects("g"))
    for name, truth in zip(estimates.index.unique(0), effects.T, strict=True):
        own = estimates.loc[name].rename(index=int).sort_index()
        assert np.corrcoef(own["mean"], truth)[0, 1] > 0.95
        assert np.mean((own["lower"] < truth) & (truth < own["upper"])) > 0.85


@pytest.mark.parametrize(
    ("kind", "items"), [("exact counts", 15), ("quantiles", 20), ("quantiles", 45), ("normal", 20)]
)
def test_subjects_and_items_may_both_have_slopes(kind, items):
    rows, _ = panel(40)
    rng = np.random.default_rng(1)
    rows["h"] %= items
    effects = rng.normal(size=(items, 2)) * [0.3, 0.8]
    own = effects[rows["h"], 0] + effects[rows["h"], 1] * rows["z"]
    rows = rows.assign(y=rows["y"] + own, count=rng.poisson(np.exp(rows["y"] + own)))
    found = ob.from_bytes(fitted(kind, "x + z + (1 + x | g) + (1 + z | h)", rows).to_bytes())
    table = first_output(found.summary()).loc[[*NAMES, "sd(1|h)", "sd(z|h)", "cor(1,z|h)"]]
    truth = [0.7, 0.05, -0.5, *effects.std(axis=0), np.corrcoef(effects.T)[0, 1]]
    assert (abs(table["mean"] - truth) < 1.5 * table["sd"]).all()
    slopes = first_output(found.group_effects("h")).loc["z"].rename(index=int).sort_index()
    assert np.corrcoef(slopes["mean"], effects[:, 1])[0, 1] > 0.9


@pytest.mark.parametrize("kind", MODELS)
def test_a_double_bar_on_a_centred_slope_gives_effects_independent_at_its_mean(kind):
    rows, effects = panel(40)
    table = first_output(fitted(kind, "x + (1 + center(x) || g)", rows).summary())
    assert NAMES[2] not in table.index
    truth = [(effects @ [1, rows["x"].mean()]).std(), 0.05]
    assert (abs(table.loc[NAMES[:2], "mean"] - truth) < table.loc[NAMES[:2], "sd"]).all()


@pytest.mark.parametrize("kind", MODELS)
def test_every_law_is_stated_in_the_datas_units(kind):
    prior = {"sd(x|g)": ob.LogNormal(np.log(0.2), 0.01), "sd(s(z))": ob.Normal(0.5, 0.005)}
    found = fitted(kind, "x + s(z, k=6) + (1 + x | g)", panel(12)[0], prior=prior)
    table = first_output(found.summary()).loc[list(prior)]
    np.testing.assert_allclose(table["mean"], [0.2, 0.5], rtol=0.01)
    np.testing.assert_allclose(table["sd"], [0.002, 0.005], rtol=0.25)
    shown = first_output(found.prior_summary()).iloc[:, 0]
    assert [*map(str, shown[list(prior)])] == [*map(str, prior.values())]
    assert NAMES[2] in shown.index


@pytest.mark.parametrize("kind", ["quantiles", "normal"])
def test_a_new_group_varies_as_correlated_effects_do(kind):
    found = fitted(kind, "x + (1 + x | g)", panel(40)[0])
    x = np.array([-20.0, 7.0, 40.0])
    sds = first_output(found.linear_predictor({"x": x, "z": [0.5] * 3, "g": [-1] * 3}))["sd"]
    np.testing.assert_allclose(sds, np.sqrt(0.49 - 0.035 * x + 0.0025 * x**2), rtol=0.12)


def test_normal_sur_with_slopes_is_the_same_streamed_merged_and_on_dask():
    frames = pytest.importorskip("dask.dataframe")
    from onlinebayes.adapters.dask import update

    rows, terms = panel(12)[0].sort_values("g"), "x + (1 + x | g)"
    parts = [rows[:50], rows[50:170], rows[170:]]
    streamed = model("normal", terms)
    for part in parts:
        streamed.update(part)
    merged = ob.merge([model("normal", terms).update(part) for part in parts])
    spread = update(model("normal", terms), frames.from_pandas(rows, npartitions=3))
    expected = model("normal", terms).update(rows).summary()
    for each in (ob.from_bytes(streamed.to_bytes()), merged, spread):
        table = each.summary()
        errors = np.hypot(*(t["sd"] / np.sqrt(t["ess"]) for t in (table, expected)))
        assert (abs(table["mean"] - expected["mean"]) < 4 * errors).all()


@pytest.mark.parametrize("kind", MODELS[2:])
def test_chains_with_slopes_take_new_rows_and_new_groups(kind):
    rows = panel(12)[0].sort_values("g")
    found = fitted(kind, "x + (1 + x | g)", rows[:200]).update(rows[200:]).sample(200)
    errors = np.reshape(found.predict(rows), (len(rows), -1))[:, 0] - rows["y"]
    assert errors.std() < 0.22
