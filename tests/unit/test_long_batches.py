"""A long batch is forecast in runs, by a kernel of its own. Short ones must get the same."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.posterior import counts

LONG = 70_001
TERMS = [
    "1",
    "0 + x + w",
    "x * w + I(x ** 2) + offset(o)",
    "f * x + s(z) + s(w, k=6)",
    "s(z, by=f) + x:s(w) + s(hour, period=24)",
    "te(z, w) + s(x)",
    "s(z) + f + (1 + x | g) + offset(o)",
    "x + (1 | g) + (1 | f)",
    "s(z) + g",
]


def table(n, seed, groups=150):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((n, 4)) * (1 + seed), columns=list("xwzo"))
    codes = rng.integers(groups, size=n)
    data["g"] = pd.Categorical.from_codes(codes, [f"g{k}" for k in range(groups)])
    data["f"] = pd.Categorical(rng.choice(list("abc"), n), categories=list("cba"))
    data["hour"] = 24 * rng.random(n)
    data["y"] = rng.poisson(np.exp(np.sin(3 * data.z) + data.x + 0.4 * np.cos(codes)))
    return data


def in_halves(model, rows):
    return np.concatenate([model.predict(rows[: LONG // 2]), model.predict(rows[LONG // 2 :])])


@pytest.fixture
def runs_taken(monkeypatch):
    calls = []
    take = counts.take_in_runs
    monkeypatch.setattr(counts, "take_in_runs", lambda *given: calls.append(take(*given)))
    return calls


@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
@pytest.mark.parametrize("half_life", [None, 700])
@pytest.mark.parametrize("terms", TERMS)
def test_a_long_batch_gets_the_forecasts_of_short_ones(terms, half_life, runs_taken):
    learned = table(1550, 0)
    model = ob.NegativeBinomialRegression(f"y ~ {terms}", half_life=half_life)
    model.update(learned[:1500]).update(learned[1500:])
    rows = table(LONG, 1, groups=160)  # with new groups, and values beyond the knots
    for each in model, model.posterior():
        np.testing.assert_allclose(each.predict(rows), in_halves(each, rows), rtol=1e-9)
    assert len(runs_taken) == 2


def test_an_unseen_level_in_a_long_batch_is_the_average_one():
    model = ob.NegativeBinomialRegression("y ~ x + f").update(table(500, 0))
    rows = table(LONG, 1).astype({"f": str})
    rows.loc[LONG - 1, "f"] = "new"
    with pytest.warns(ob.FitWarning, match="no row with 'new'"):
        found = model.predict(rows)
    np.testing.assert_allclose(found, in_halves(model, rows), rtol=1e-9)


@pytest.mark.parametrize(("value", "fault"), [(np.nan, "missing"), (np.inf, "not a finite")])
def test_a_bad_value_in_a_long_column_is_named(value, fault):
    model = ob.NegativeBinomialRegression("y ~ x").update(table(500, 0))
    rows = table(LONG, 1)
    rows.loc[60_000, "x"] = value
    for call in model.predict, model.update:
        with pytest.raises(ob.DataError, match=f"'x', row 60000: .*{fault}"):
            call(rows)
