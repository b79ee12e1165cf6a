"""A plain factor with many levels is eliminated, and must give what its stored columns would."""

import warnings

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.design import eliminating, limits, tiering

LEVELS = 150
FORMULAS = [
    "y ~ x + g",
    "y ~ g + x",
    "y ~ 0 + x + g",
    "y ~ C(g, ref='g070') + f + s(x) + offset(o)",
    "y ~ x + g + (1 | site)",
    "y ~ x + within + g",  # a covariate that is constant within levels
    "y ~ x + between + g",  # and one that nearly is
    "y ~ x + parent + g",  # nested factors
]


def table(n=3000, levels=LEVELS, seed=0):
    """Levels of very unequal sizes, of which the rarest have only zeros."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(3, levels + 3)
    codes = rng.permutation(
        np.append(np.arange(levels), rng.choice(levels, n - levels, p=shares / shares.sum()))
    )
    within = rng.normal(size=levels)[codes]
    data = pd.DataFrame({"x": 50 + rng.normal(size=n) + within, "o": rng.normal(0, 0.2, n)})
    data["g"] = [f"g{code:03d}" for code in (codes + 20) % levels]
    data["f"] = rng.choice(list("abcd"), n)
    data["parent"] = [f"p{code % 10}" for code in codes]
    data["within"] = within
    data["between"] = within + rng.normal(0, 0.02, n)
    data["site"] = rng.integers(40, size=n)
    effects = rng.normal(0, 0.8, levels)[codes] + rng.normal(0, 0.3, 40)[data.site]
    mean = np.exp(0.4 * (data.x - 50) + data.o + effects)
    return data.assign(y=rng.negative_binomial(3, 3 / (3 + mean)))


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def fitted(formula, batches, absorb=True, **options):
    with pytest.MonkeyPatch.context() as patch:
        if not absorb:
            patch.setattr(eliminating, "_FEWEST_TO_ABSORB", 10**9)
            patch.setattr(tiering, "_MANY_LEVELS", 10**9)
        model = ob.NegativeBinomialRegression(formula, **options)
        for batch in batches:
            model.update(batch)
        assert (model.posterior().bases[0].absorbed is not None) == absorb
    return model


def assert_same_law(ours, theirs, gap=0.05):
    assert ours.index.equals(theirs.index)
    assert (abs(ours["mean"] - theirs["mean"]) <= gap * theirs["sd"] + 1e-9).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.05, atol=1e-6)


def cautions(model):
    return list(model.posterior().cautions())


@pytest.mark.parametrize("formula", FORMULAS)
def test_every_table_is_that_of_stored_columns(formula):
    data = table()
    ours, theirs = fitted(formula, [data]), fitted(formula, [data], absorb=False)
    assert_same_law(ours.summary(), theirs.summary())
    assert cautions(ours) == cautions(theirs)
    sds = theirs.summary()["sd"].to_numpy()
    assert np.abs((ours.cov() - theirs.cov()) / np.outer(sds, sds)).max(axis=None) < 0.05
    names = list(theirs.summary().index[[4, 40]])
    assert_same_law(*(each.contrast(" - ".join(names)) for each in (ours, theirs)))

    rows = pd.concat([data.drop_duplicates("g"), data[:1].assign(g="unseen")], ignore_index=True)
    for term in None, *ours.posterior().bases[0].terms:
        assert_same_law(*(each.linear_predictor(rows, term) for each in (ours, theirs)))
    np.testing.assert_allclose(ours.predict(rows), theirs.predict(rows), rtol=0.03)


def test_priors_are_those_of_stored_columns():
    data = table()
    ours, theirs = (fitted("y ~ x + g", [data], each).prior_summary() for each in (True, False))
    assert_same_law(ours.dropna(), theirs.dropna())


@pytest.mark.parametrize("formula", FORMULAS[1:3])
def test_draws_are_joint_and_agree_with_the_tables(formula):
    data = table()
    model = fitted(formula, [data])
    draws, summary = model.draws(), model.summary()
    assert_same_law(draws.agg(["mean", "std"]).T.rename(columns={"std": "sd"}), summary, gap=0.07)
    rows = pd.DataFrame({"x": 0.0, "g": ["g000", "g007", "g099"]})
    levels = [draws.get(f"g[T.{each}]", draws.get(f"g[{each}]", 0 * draws.x)) for each in rows.g]
    expected = np.column_stack(levels)
    np.testing.assert_allclose(model.linear_predictor_draws(rows, "g"), expected, atol=1e-8)
    expected += np.asarray(draws.get("Intercept", 0 * draws.x))[:, None]
    np.testing.assert_allclose(model.linear_predictor_draws(rows), expected, atol=1e-8)
    if "Intercept" in draws:
        found = model.linear_predictor_draws(rows, "Intercept")
        np.testing.assert_allclose(found[:, 1], draws["Intercept"], atol=1e-8)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + g + (1 | parent)"])
def test_a_stream_absorbs_the_factor_after_rows_were_frozen(formula):
    data = table(30_000, 300)
    early = data.g < "g100"
    batches = [data[early], *np.array_split(np.flatnonzero(~early), 8)]
    model = fitted(formula, [batches[0]], absorb=False)
    assert model.engine.state.memory.frozen is not None
    for rows in batches[1:]:
        model = ob.from_bytes(model.update(data.iloc[rows]).to_bytes())
    assert model.engine.state.memory.layout.absorbed >= 0
    assert_same_law(model.summary(), fitted(formula, [data]).summary(), gap=0.1)


def test_a_grouping_that_outgrows_the_factor_takes_its_place(monkeypatch):
    monkeypatch.setattr(tiering, "_MANY_LEVELS", 10**9)
    data = table(20_000).assign(
        h=lambda rows: np.where(rows.index < 12_000, rows.index % 5, rows.index % 600)
    )
    model = fitted("y ~ x + g + (1 | h)", [data[:12_000]]).update(data[12_000:])
    assert model.engine.state.memory.layout.absorbed < 0
    whole = fitted("y ~ x + g + (1 | h)", [data], absorb=False)
    assert_same_law(model.summary()[:-1], whole.summary()[:-1], gap=0.1)


def test_shards_merge_whether_or_not_each_had_absorbed_it():
    data = table(24_000)
    few = data.g < "g060"
    shards = [
        fitted("y ~ x + g", [data[few]], absorb=False),
        fitted("y ~ x + g", [data[~few]], absorb=False),
    ]
    shards.append(fitted("y ~ x + g", [data]))
    whole = fitted("y ~ x + g", [pd.concat([data, data])])
    assert_same_law(ob.merge(shards).summary(), whole.summary(), gap=0.1)


@pytest.mark.usefixtures("plain_widths")
def test_single_rows_forecast_as_the_converged_fit_does():
    data = table()
    model = fitted("y ~ x + g", [data])
    unseen = {"x": 50.0, "g": "new"}
    before = model.predict(unseen)
    np.testing.assert_allclose(before, model.posterior().predict(unseen), rtol=1e-3)
    for y in 40, 55, 48:
        model.update(unseen | {"y": y})
    assert model.engine.state.buffer.progress.n_held == 3
    rows = [unseen, *data.drop_duplicates("g").to_dict("records")]
    one_by_one = [model.predict(row).item() for row in rows]
    np.testing.assert_allclose(one_by_one, model.predict(rows), rtol=1e-9)
    np.testing.assert_allclose(one_by_one, model.posterior().predict(rows), rtol=0.05)
    np.testing.assert_allclose(model.predict(unseen | {"g": "newer"}), before, rtol=0.05)


def test_a_posterior_saved_alone_answers_as_its_model():
    data = table()
    model = fitted("y ~ x + g", [data])
    alone = ob.from_bytes(model.posterior().to_bytes())
    for call in ("summary", "cov", "draws"):
        pd.testing.assert_frame_equal(getattr(alone, call)(), getattr(model, call)())
    for term in None, "g", "x":
        pd.testing.assert_frame_equal(
            *(each.linear_predictor(data, term) for each in (alone, model))
        )


@pytest.mark.parametrize("name", ["Intercept", "g[T.g007]"])
def test_a_prior_that_ties_the_levels_keeps_their_columns(name):
    model = ob.NegativeBinomialRegression("y ~ x + g", prior={name: ob.Normal(1, 0.001)})
    assert model.update(table()).summary().loc[name, "mean"] == pytest.approx(1, abs=0.01)


def test_twenty_thousand_levels_fit_and_only_joint_tables_are_refused():
    rng = np.random.default_rng(0)
    codes = np.arange(100_000) % 20_000
    x = rng.normal(size=len(codes))
    y = rng.poisson(np.exp(3 + 0.3 * x + rng.normal(0, 0.5, 20_000)[codes]))
    model = fitted("y ~ x + C(g)", [{"x": x, "g": codes, "y": y}])
    summary = model.summary()
    assert len(summary) == 20_002
    assert abs(summary.loc["x", "mean"] - 0.3) < 3 * summary.loc["x", "sd"]
    name = summary.index[777]
    assert model.contrast({name: 1})["sd"].item() == pytest.approx(summary.loc[name, "sd"])
    for call in model.cov, model.draws:
        with pytest.raises(ob.OptionError, match="the limit is 5,000"):
            call()


def test_promises_4_and_10_too_many_levels_are_refused_and_change_nothing(monkeypatch):
    monkeypatch.setattr(limits, "MOST_GROUP_CELLS", 1000)
    monkeypatch.setattr(limits, "_MOST_EFFECTS", 250)
    model = fitted("y ~ x + g", [table()])
    before = model.to_bytes()
    with pytest.raises(ob.DataError, match=r"400 for 'g'.*may have 250"):
        model.update(table(levels=400))
    assert model.to_bytes() == before
