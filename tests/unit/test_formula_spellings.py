"""Formulas as users of R, patsy and formulaic type them, and names in `prior=`."""

import shutil
import subprocess

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest

import onlinebayes as ob
from onlinebayes.adapters import dask as on_dask
from onlinebayes.design.basis import Basis
from onlinebayes.design.completion import completed
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse
from onlinebayes.design.layout import Layout

Counts = ob.NegativeBinomialRegression


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((400, 3)), columns=["x", "z", "w"])
    rows["a"] = rng.choice(list("ABC"), 400)
    rows["b"] = rng.choice(list("uv"), 400)
    rows["g"] = rng.integers(8, size=400)
    rows["y"] = rng.poisson(np.exp(1 + rows.x - rows.z + (rows.a == "B") + rows.g / 8))
    return rows


def reported_columns(terms, rows):
    """The design matrix whose coefficients `summary()` lists."""
    encoder = Encoder([parse(f"y ~ {terms}")])
    encoder = Encoder([*map(parse, completed(encoder, rows) or [f"y ~ {terms}"])])
    coded, _ = encoder.read(rows)
    layout = Layout.start(encoder).grow(coded)
    basis = Basis(layout, layout.gram(coded), encoder)
    return pd.DataFrame(basis.matrix(coded) @ np.linalg.inv(basis.report), columns=basis.names)


def assert_same_columns(ours, theirs):
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    assert ours.shape == theirs.shape
    gaps = np.abs(ours[:, :, None] - theirs[:, None, :]).max(axis=0)
    assert gaps.min(axis=0).max() < 1e-7 and gaps.min(axis=1).max() < 1e-7


IN_BOTH = [
    ".",
    ". - w - g",
    "(x + z + w)^2",
    "(x + a + b)**3 - x:a:b",
    "a/b",
    "a/b/x",
    "(a + b)/x",
    "a + b %in% a",
    "poly(x, 4)",
    "poly(x, degree=2) * a",
    "(poly(x, 2) + z + b)^2",
    "poly(x, 2):poly(z, 2)",
    "scale(x) * scale(z)",
    "0 + scale(log(x)):a",
    "x + -1",
]
IN_FORMULAIC = [
    "poly(x, 3, raw=True)",
    "center(x):b + standardize(z)",
    "Q('x') + np.log(z) + np.power(w, 2) + np.maximum(x, 0.5)",
    "C(a, Treatment('B')) + C(g, contr.treatment(base=3))",
    "C(a, levels=['C', 'A', 'B'])",
    "I(np.sin(2 * np.pi * x)) + np.where(x > z, w, 0)",
    "I(g % 3) + I(2 * g // 3) + np.clip(x, 0.2, 0.7) + np.round(4 * z) + np.arcsin(np.sqrt(w))",
]
IN_R = [
    "(. - g - a)^2",
    "(x + z)^2:w",
    "x + factor(g) + as.factor(a)",
    "relevel(factor(g), ref='3') + factor(a, levels=c('B', 'C', 'A'))",
    "scale(x, scale=FALSE) + poly(z, 2, raw=TRUE)",
    "I(x > 0.5) * z + (w <= 0.2)",
    "I(x > 0.5 & z < 0.5 & a != 'A') + I((x < 0.1) | (z > 0.9)) + I(g == 3)",
    "I(a == 'B') + I(g %in% c(1, 2)) + ifelse(b == 'u', x, 0) + pmin(z, 0.3)",
    "log(x, 10) + log(z, base=2) + atan(w) + I(!(g %in% c(1, 2)) & x > 0.5)",
    "I(g %in% 1:2) + stats::poly(x, 2) + I(!(g %in% 0:1))",
    "I(!x > 0.5) + I(!((z < 0.1) | (z > 0.9))) + I((!(w > 0.2)) | (x > 0.8))",
]


@pytest.mark.parametrize("terms", IN_BOTH + IN_FORMULAIC)
def test_the_columns_are_those_of_formulaic(terms, rows):
    theirs = formulaic.model_matrix(f"y ~ {terms}", rows).rhs
    assert_same_columns(reported_columns(terms, rows), theirs)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_the_columns_are_those_of_model_matrix(rows, tmp_path):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    lines = [
        f"write.csv(model.matrix(y ~ {terms}, rows), '{place}.csv', row.names=FALSE)"
        for place, terms in enumerate(IN_BOTH + IN_R)
    ]
    (tmp_path / "run.R").write_text("\n".join(["rows <- read.csv('rows.csv')", *lines]))
    subprocess.run(["Rscript", "run.R"], cwd=tmp_path, check=True)
    for place, terms in enumerate(IN_BOTH + IN_R):
        assert_same_columns(reported_columns(terms, rows), pd.read_csv(tmp_path / f"{place}.csv"))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("bs(x, df=5)", r"write s\(x\)"),
        ("cut(x, 3)", r"I\(x > 10\)"),
        ("C(a, Sum)", "treatment coding"),
        ("ti(x, z)", r"te\(x, z\)"),
        ("s(g, bs='re')", r"\(1 \| g\)"),
        ("ar1(t + 0 | g)", "drift"),
        ("poly(x, 5)", r"from 1 to 4.*s\(x\)"),
        ("poly(x, z, degree=2)", r"te\(x, z\)"),
        ("poly(x, 3):poly(z, 2)", "degree above 4"),
        ("s(scale(x))", "plain variable"),
        ("scale(z):s(x)", "as it stands"),
        ("(0 + scale(x) | g)", "left of the bar"),
        ("(. | g)", "left of the bar"),
        ("log(.)", "not allowed"),
        ("x/100", r"I\(x/100\)"),
        ("1/x", r"I\(1/x\)"),
        ("z + x > 1", r"inside I\("),
        ("I(x < 0 | x > 1)", "brackets around each"),
        ("I(!(x < 0) | (z > 1))", "brackets around each"),
        ("I(2 * g %% 3)", "x % 7 for x %% 7"),
        ("I(g %/% 3)", "x // 7 for x %/% 7"),
        ("(x > 0.5 | g)", "brackets around each"),
        ("I(a > 'B')", "only by == or !="),
        ("rows$x", "without its table"),
        ("I(x - mean(x))", r"center\(x\)"),
        ("(" + "+".join(f"x{j}" for j in range(400)) + ")^400", "more than 500"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_unsupported_names_our_way(terms, message):
    with pytest.raises(ob.FormulaError, match=message):
        parse(f"y ~ {terms}")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("scale(x) + center(z)", "x + z"),
        ("poly(x, 2)", "poly(x, 2, raw=True)"),
        ("I(x > 0.5) + I(b == 'v')", "high + is_v"),
        ("I(x > 0.5 and b == 'v') + I(not is_v)", "I(high * is_v) + I(1 - is_v)"),
        ("I(x < 0.2 or z < 0.2)", "I(pmin(x, z) < 0.2)"),
        ("I(0.2 < x <= 0.5)", "I((x > 0.2) - high)"),
        (
            "or + and:not + I(or * not) + I(and and or > 0.5)",
            "x + is_v:w + I(x * w) + I(is_v * high)",
        ),
        ("b + (b | g)", "b + (is_v | g)"),
        ("(0 + C(is_v) || g)", "(0 + I(1 - is_v) + is_v || g)"),
        ("(scale(x) | g)", "(x | g)"),
        ("(1 | a/b/g)", "(1 | a) + (1 | a:b) + (1 | a:b:g)"),
        ("s(x):z", "z:s(x)"),
        ("b:s(x, k=5)", "s(x, k=5, by=b)"),
    ],
)
def test_two_spellings_forecast_alike_for_tables_and_single_rows(typed, meant, rows):
    rows = rows.assign(high=rows.x > 0.5, is_v=1 * (rows.b == "v"))
    rows = rows.assign(**{"or": rows.x, "and": rows.is_v, "not": rows.w})
    model = Counts(f"y ~ {typed}").update(rows)
    found = model.predict(rows)
    np.testing.assert_allclose(found, Counts(f"y ~ {meant}").update(rows).predict(rows), rtol=1e-3)
    singly = [model.predict(row)[0] for row in rows[:9].to_dict("records")]
    np.testing.assert_allclose(singly, found[:9], rtol=1e-9)
    assert np.array_equal(ob.from_bytes(model.to_bytes()).predict(rows), found)


def test_a_double_bar_is_two_group_terms_as_in_lme4(rows):
    doubled, apart = (
        Counts(f"y ~ x + {terms}").update(rows).predict(rows)
        for terms in ("(1 + x || g)", "(1 | g) + (0 + x | g)")
    )
    np.testing.assert_allclose(doubled, apart, rtol=0.005)
    centred = Counts("y ~ x + (1 + center(x) || g)")
    moved = rows.assign(x=rows.x + 100)
    np.testing.assert_allclose(
        centred.blank().update(moved).predict(moved), centred.update(rows).predict(rows), rtol=1e-4
    )


def test_promise_1_poly_and_scale_are_those_of_all_the_rows(rows):
    text = "y ~ poly(x, 3) + scale(z) * b"
    rows = rows.assign(x=2000 + 20 * rows.x).sort_values("x")
    stream = Counts(text)
    for row in rows.to_dict("records"):
        stream.update(row).predict(row)
    others = [
        ob.from_bytes(stream.to_bytes()),
        stream.posterior(),
        ob.merge([Counts(text).update(rows[:100]), Counts(text).update(rows[100:])]),
        on_dask.update(Counts(text), dd.from_pandas(rows, npartitions=3, sort=False)),
    ]
    whole = Counts(text).update(rows).summary().drop("kappa")
    for model in others:
        gaps = (model.summary()["mean"] - whole["mean"]) / whole["sd"]
        assert gaps.dropna().abs().max() < 0.05 and gaps.count() == len(whole)
    exact = ob.sur_mle([text], rows)["mean"].droplevel(0)
    matrix = formulaic.model_matrix(text, rows).rhs
    expected = pd.Series(np.linalg.lstsq(matrix, rows.y)[0], matrix.columns)
    np.testing.assert_allclose(exact[expected.index], expected, rtol=1e-6)


def test_the_dot_leaves_out_what_is_spoken_for(rows):
    model = Counts("y ~ . + s(x) + (1 | g)", weights="w")
    with pytest.raises(ob.DataError, match="negative"):
        model.update(rows.assign(y=-1, other=1))
    assert model.formula == "y ~ . + s(x) + (1 | g)"
    model.update(iter(rows.rename(columns={"z": "z z"}).to_dict("records")))
    assert model.formula == "y ~ `z z` + a + b + s(x) + (1 | g)"

    few = rows[["x", "z", "w", "y"]]
    system = ob.SUR({"first": "y ~ .^2", "second": "w ~ ."}, errors="normal")
    assert system.update(pl.from_pandas(few)).formula == {
        "first": "y ~ (x + z)^2",
        "second": "w ~ x + z",
    }
    assert ob.from_bytes(system.to_bytes()).equations == ["first", "second"]
    assert len(ob.sur_mle(["y ~ ."], few)) == 4
    assert ob.QuantileRegression("w ~ .").update(few.iloc[0].to_dict()).formula == "w ~ x + z + y"
    with pytest.raises(ob.DataError, match="cannot stand for the column 0"):
        Counts("y ~ .").update(few.rename(columns={"x": 0}))


def test_slopes_on_a_factor_take_their_levels_from_the_first_batch(rows):
    model = Counts("y ~ a + (a | g)").update(rows)
    assert model.formula == "y ~ a + (C(a, levels=['A', 'B', 'C', ...]) | g)"
    assert {"sd(a[T.C]|g)", "cor(a[T.B],a[T.C]|g)"} < set(model.summary().index)
    assert model.group_effects("(a | g)").equals(model.group_effects())
    with pytest.raises(ob.DataError, match=r"8 levels.*\(1 \| g:g\)"):
        Counts("y ~ (factor(g) | a)").update(rows)
    declared = rows.astype({"a": pd.CategoricalDtype(["C", "A", "B"])})[:1]
    assert "['C', 'A', 'B', ...]" in Counts("y ~ (a | g)").update(declared).formula

    parts = dd.from_pandas(rows[["x", "b", "g", "y"]].sort_values("b"), npartitions=3, sort=False)
    whole = on_dask.update(Counts("y ~ . + (x + b | g)"), parts)
    assert whole.formula == "y ~ x + b + (x + C(b, levels=['u', 'v', ...]) | g)"


def test_a_comparison_of_an_undefined_value_is_refused(rows):
    with pytest.raises(ob.DataError, match="not a finite number"):
        Counts("y ~ I(log(x - 0.5) > 0)").update(rows)


TIGHT = ob.Normal(0.3, 1e-4)


@pytest.mark.filterwarnings("error:prior= names")
@pytest.mark.parametrize(
    ("terms", "key", "covered"),
    [
        ("I(x**2) + z", "I( x ^ 2 )", ["I(x**2)"]),
        ("a * x", "a", ["a[T.B]", "a[T.C]"]),
        ("a * x", "a : x", ["a[T.B]:x", "a[T.C]:x"]),
        ("poly(x, 2)", "poly(x,2)", ["poly(x, 2)[1]", "poly(x, 2)[2]"]),
        ("x + (1 | g)", "sd(1 | g)", ["sd(1|g)"]),
        ("x + (x || g)", "(x || g)", ["sd(1|g)", "sd(x|g)"]),
        ("s(x, by=b, k=5)", "s(x, by = b, k = 5)", ["sd(s(x, by=b)[u])", "sd(s(x, by=b)[v])"]),
    ],
)
def test_a_key_of_prior_ignores_spaces_and_may_cover_a_term(terms, key, covered, rows):
    law = TIGHT if "sd" not in covered[0] else ob.LogNormal(np.log(0.3), 0.01)
    model = Counts(f"y ~ {terms}", prior={key: law}).update(rows)
    np.testing.assert_allclose(model.summary().loc[covered, "mean"], 0.3, rtol=0.02)
    others = [
        ob.from_bytes(model.to_bytes()),
        ob.QuantileRegression(f"w ~ {terms}", prior={f"0.5: {key}": law}).update(rows),
        ob.SUR([f"w ~ {terms}"], errors="normal", prior={("w", key): law}).update(rows),
    ]
    for each in others:
        table = each.prior_summary()
        assert list(table.index[table.source == "given"].get_level_values(-1)) == covered


def test_a_coefficients_own_prior_wins_over_its_terms(rows):
    model = Counts("y ~ a", prior={"a[T.B]": ob.Normal(1, 1e-4), "a": TIGHT}).update(rows)
    np.testing.assert_allclose(model.summary().loc[["a[T.B]", "a[T.C]"], "mean"], [1, 0.3], 1e-3)
    for key in ("b", "(x | g)", "s(x)"):
        with pytest.raises(ob.OptionError, match="none of"):
            Counts("y ~ a + (1 | g)", prior={key: TIGHT}).update(rows)


def test_a_drifts_sd_does_not_cover_its_other_sds(rows):
    model = Counts("y ~ x + drift(by=b)", prior={"sd(drift(by = b))": ob.HalfCauchy(0.1)})
    table = model.update(rows).prior_summary()
    assert list(table.index[table.source == "given"]) == ["sd(drift(by=b))"]


def test_a_dot_takes_the_columns_of_an_options_terms_too(rows):
    assert Counts("y ~ .", hurdle="~ w").update(rows[["y", "w"]]).formula == "y ~ w"
