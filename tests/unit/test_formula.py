"""Reading formulas, and refusing them."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onlinebayes as ob
from onlinebayes.design.contrasts import combinations
from onlinebayes.design.formula import parse


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("a * b:c", ["Intercept", "a", "b:c", "a:b:c"]),
        ("(a + b):c - 1", ["a:c", "b:c"]),
        ("-1 + a + a + b:a + a:b", ["a", "b:a"]),
        ("0 + I(x^2) + I(x ** 2) + np.log(x)", ["I(x**2)", "np.log(x)"]),
        (
            "0 + `wind (m/s)` + class + Sepal.Length\n + größe",
            ["wind (m/s)", "class", "Sepal.Length", "größe"],
        ),
    ],
)
def test_terms_expand_as_in_r(terms, names):
    assert [term.name for term in parse(f"y ~ {terms}").terms] == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y + x", "one '~'"),
        ("y ~ x +", "missing or out of place"),
        ("y ~ wind speed", "backticks"),
        ("y ~ x**2", r"write I\(x\*\*2\)"),
        ("y ~ s(x):s(z)", "multiply a smooth"),
        ("y ~ s(x, bs='cr')", "k, by, range, period"),
        ("y ~ s(x, k=2)", "from 4 to 200"),
        ("y ~ s(x, range=(3, 1))", "low, high"),
        ("y ~ s(x, period='1 fortnight')", "a duration"),
        ("y ~ x + 1 | g", "needs brackets"),
        ("y ~ (s(x) || g)", r"left of the bar in \(s\(x\) \|\| g\)"),
        ("y ~ x + y", "also on the right"),
        ("y ~ 0", "no term"),
        ("y ~ __import__('os')", "not allowed"),
        ("y ~ I(x.__class__[0])", "not allowed"),
        ("y ~ " + "*".join(f"(a{i} + b{i} + c{i})" for i in range(30)), "at most|more than"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "nested|out of place"),
        ("y ~ " + "x + " * 10**6, "20,000 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_promises_7_and_10_a_bad_formula_is_explained(text, message):
    with pytest.raises(ob.FormulaError, match=message):
        parse(text)


def test_a_double_bar_makes_a_groups_effects_independent():
    (group,) = parse("y ~ (1 + x || a:b)").groups
    assert (group.name, group.correlated) == ("(1 + x|a:b)", False)
    assert parse("y ~ (1 + x | g)").groups[0].correlated
    assert parse("y ~ (1 || a/b)").groups == parse("y ~ (1 | a/b)").groups
    assert parse("y ~ (0 + x || g)").groups == parse("y ~ (0 + x | g)").groups

    rng = np.random.default_rng(0)
    rows = {"y": rng.poisson(3, 200), "x": rng.random(200), "g": list("abcde") * 40}
    model = ob.NegativeBinomialRegression("y ~ x + (1 + x || g)").update(rows)
    assert model.group_effects("(1 + x || g)").equals(model.group_effects("(1 + x | g)"))


WORDS = "x z g y 0 1 2.5 1e999 + - * : / ^ ** | || ( ) , [ ] ~ ` ' s( C( I( log( exp( offset( "
WORDS += "drift( k= by= ref= range= period= half_life= '1d' 'a' (0,1) True \x00 é "
WORDS += ". > == != & %in% c( Q( poly( scale( factor( Treatment( levels= raw= te( None ifelse("
soup = st.lists(st.sampled_from(WORDS.split()), max_size=14).map(" ".join)
atoms = st.sampled_from(
    [
        "x",
        "z",
        "g",
        "0",
        "1",
        "C(z)",
        "I(1/x)",
        "poly(z,3)",
        "scale(x)",
        "I(g=='a')",
        "s(x,k=5)",
        "s(z,by=g,period=2)",
        "(x|g)",
        "(0+z|g)",
        "offset(z)",
    ]
)
trees = st.recursive(
    atoms,
    lambda inner: st.builds("({}{}{})".format, inner, st.sampled_from("++++-*:/"), inner),
    max_leaves=6,
)


@settings(max_examples=3000)
@given(soup.map("y ~ {}".format) | soup | st.text(max_size=30))
def test_promise_7_the_parser_raises_only_our_errors(text):
    try:
        assert parse(text).text == text
    except ob.FormulaError as error:
        assert "formula" in str(error)


@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
@settings(max_examples=150)
@given(trees)
def test_promise_9_any_formula_that_parses_gives_finite_answers(terms):
    rng = np.random.default_rng(0)
    rows = {
        "y": rng.poisson(3, 40),
        "x": rng.random(40),
        "z": np.arange(40) % 3,
        "g": list("ab") * 20,
    }
    with contextlib.suppress(ob.FormulaError):
        model = ob.NegativeBinomialRegression(f"y ~ {terms}").update(rows)
        assert np.isfinite(model.summary().to_numpy()).all()
        assert np.isfinite(model.predict(rows | {"g": ["new"] * 40, "z": [7] * 40})).all()


def test_linear_combinations_of_awkward_names():
    names = [(0.1, "x"), (0.9, "x"), (0.9, "g[T.a-b]"), (0.9, "I(x**2)")]
    found = combinations(
        ["0.9:x - 0.1:x = 1", "2*0.9:g[T.a-b] = 0.9:I(x**2) / 4", {names[0]: 3}], names
    )
    np.testing.assert_array_equal(found.matrix, [[-1, 1, 0, 0], [0, 0, 2, -0.25], [3, 0, 0, 0]])
    np.testing.assert_array_equal(found.value, [1, 0, 0])
    for text in ["0.9:x * 0.1:x", "0.5:x", "3", "__import__('os')"]:
        with pytest.raises(ob.OptionError):
            combinations(text, names)
