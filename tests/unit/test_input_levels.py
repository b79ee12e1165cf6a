"""A level is the same level whatever dtype carries it, and a doubtful one is never silent."""

import io
import uuid
import warnings
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import onlinebayes as ob
from onlinebayes.adapters import dask as on_dask
from onlinebayes.design.encoder import Encoder, Vocabulary
from onlinebayes.design.formula import parse

Counts = ob.NegativeBinomialRegression
IDS = [1_800_000_000_000_000_001 + i for i in range(3)]
KEYS = [uuid.UUID(int=i + 10) for i in range(3)]


def encoder(formula="y ~ (1 | g)", missing="drop"):
    return Encoder([parse(formula)], missing=missing)


def codes(reader, g, **more):
    return reader.read({"y": 1, "h": "a", "g": g, **more})[0][:, 0].tolist()


def reloaded(reader):
    fresh = Encoder(reader.formulas, missing=reader.missing)
    fresh.restore(reader.vocabulary())
    return fresh


BESIDE_A_NULL = {
    "list": lambda values: [*values, None],
    "list with NaN": lambda values: [*values, np.nan],
    "objects": lambda values: pd.Series([*values, None], dtype=object),
    "nullable": lambda values: pd.Series(pd.array([*values, None])),
    "pandas on arrow": lambda values: pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array([*values, None]))
    ),
    "masked": lambda values: np.ma.array([*values, values[0]], mask=[0] * len(values) + [1]),
    "polars": lambda values: pl.Series([*values, None]),
    "arrow": lambda values: pa.array([*values, None]),
    "arrow dictionary": lambda values: pa.array([*values, None]).dictionary_encode(),
}


@pytest.mark.parametrize("form", BESIDE_A_NULL)
@pytest.mark.parametrize("values", [IDS, [True, False]])
def test_a_null_changes_no_other_label(form, values):
    reader = encoder()
    assert codes(reader, BESIDE_A_NULL[form](values)) == list(range(len(values)))
    assert list(map(repr, reader.levels[0].labels)) == list(map(repr, values))


@pytest.mark.parametrize(
    "ids",
    [
        [-1, 2**63 + 1, 2**63 + 2],
        [2**70, 2**70 + 1, 5.0],
        [Decimal(each) for each in IDS],
        pl.Series([2**70, 2**70 + 1, 3], dtype=pl.Int128),
        pa.array([each.bytes for each in KEYS], pa.uuid()),
        pl.Series(KEYS, dtype=pl.Object),
    ],
)
def test_wide_ids_stay_apart(ids):
    assert codes(encoder(), ids) == [0, 1, 2]


@pytest.mark.parametrize("ids", [pd.Series([*IDS, None]), np.float32([20_000_001, 20_000_002])])
def test_ids_that_a_float_has_rounded_are_refused(ids):
    with pytest.raises(ob.DataError, match=r"'g', row 0: .*Int64"):
        codes(encoder(), ids)


SPELLINGS = [
    ([101, 102], ["101", "102"]),
    ([101.0, 102.0], ["101", "102"]),
    ([101, 102], ["101.0", "102.0"]),
    ([7, 8], ["007", "008"]),
    ([1.5, 2.0], ["1.50", "2"]),
    ([True, False], ["True", "False"]),
    ([True, False], ["TRUE", "FALSE"]),
    ([True, False], [1.0, 0.0]),
    (np.float32([0.1, 0.2]), [0.1, 0.2]),
    (np.float32([0.1, 0.2]).tolist(), ["0.1", "0.2"]),
    (pd.Categorical(np.float32([0.1, 0.2])), [0.1, 0.2]),
    (IDS[:2], [str(each) for each in IDS[:2]]),
    (KEYS[:2], [str(each) for each in KEYS[:2]]),
]


@pytest.mark.parametrize("formula", ["y ~ C(g)", "y ~ (1 | g)", "y ~ (1 | h:g)"])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("pair", SPELLINGS, ids=str)
def test_two_spellings_are_one_level_whichever_comes_first(pair, step, formula):
    first, second = pair[::step]
    reader = encoder(formula)
    assert codes(reader, first) == [0, 1]
    assert reader.read_features({"h": "a", "g": second[::-1]})[:, 0].tolist() == [1, 0]
    assert codes(reader, second[1]) == [1]
    reader = reloaded(reader)
    assert codes(reader, second[::-1]) == codes(reader, first[::-1]) == [1, 0]


@pytest.mark.parametrize("formula", ["y ~ (1 | g)", "y ~ (1 | g:h)"])
def test_texts_of_one_number_stay_apart_and_the_number_is_then_refused(formula):
    reader = encoder(formula)
    assert codes(reader, ["007", "7"], h=1) == [0, 1]
    with pytest.raises(ob.DataError, match=r"'007.*' and '7.*' cannot be told apart"):
        codes(reader, [7], h=1)
    reader = encoder(formula)
    codes(reader, [7])
    with pytest.raises(ob.DataError, match="dtype=str"):
        codes(reader, ["007", "7"])


def test_a_bare_factor_takes_numbers_only_if_its_levels_are_like_them():
    ids, words = encoder("y ~ g"), encoder("y ~ g")
    codes(ids, ["A7", "B2", "101"])
    codes(words, ["north", "south"])
    assert codes(ids, [101, 102]) == [2, 3]
    with pytest.raises(ob.DataError, match=r"earlier rows held text.*C\(g\)"):
        codes(words, [0, 1])


def test_a_single_row_is_as_strict_as_a_batch():
    pairs, ids = encoder("y ~ (1 | g:h)"), encoder()
    codes(pairs, ["None", "nan"])
    assert codes(pairs, None) == codes(pairs, np.nan) == []
    codes(ids, [2**60, 2**60 + 1])
    with pytest.raises(ob.DataError, match="too large for float64"):
        codes(ids, float(2**60 + 1))


def test_combinations_that_read_alike_are_refused():
    with pytest.raises(ob.DataError, match="row 1: two combinations of g:h both read 'a:b:c'"):
        codes(encoder("y ~ (1 | g:h)"), ["a:b", "a"], h=["c", "b:c"])


def test_numbers_and_text_in_one_column_are_levels():
    assert codes(encoder(), pd.Series([101, "101", "A7", None, 101.0])) == [0, 0, 1, 0]


def test_an_old_vocabulary_keeps_the_codes_of_its_float32_labels():
    reader = encoder("y ~ C(g)")
    old = np.float32([0.1, 0.2])
    slots = [("`g`", "factor"), ("`y`", "number")]
    reader.restore(
        Vocabulary({"g": "numbers", "y": "numbers"}, slots, [], [(0, old.tolist(), [])], {})
    )
    assert codes(reader, old) == codes(reader, [0.1, 0.2]) == [0, 1]


def stores():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": ["9", "10"] * 100 + ["9", "A7"] * 50, "x": rng.random(300)})
    return rows.assign(y=rng.poisson(np.where(rows["g"] == "9", 4, 12)), z=rng.random(300))


def chunks():
    return list(pd.read_csv(io.StringIO(stores().to_csv(index=False)), chunksize=100))


def streamed(build):
    model = build()
    for chunk in chunks():
        model = ob.from_bytes(model.update(chunk).to_bytes())
    return model


def merged(build):
    return ob.merge([build().update(chunk) for chunk in chunks()])


def partitioned(build):
    table = dd.from_map(lambda chunk: chunk, chunks(), meta=chunks()[0], enforce_metadata=False)
    return on_dask.update(build(), table)


@pytest.mark.parametrize("fit", [streamed, merged, partitioned])
@pytest.mark.parametrize("terms", ["C(g)", "C(g, ref='9')", "C(g, ref=9)", "(1 | g)"])
def test_chunks_of_a_file_fit_as_the_whole_file_does(terms, fit):
    def build():
        return Counts(f"y ~ x + {terms}", seed=0)

    model, whole = fit(build), build().update(stores())
    assert list(model.summary().index) == list(whole.summary().index)
    np.testing.assert_allclose(model.predict(chunks()[0]), whole.predict(stores()[:100]), 0.02)
    if "|" in terms:
        assert list(model.group_effects().index) == ["10", "9", "A7"]


def test_clusters_and_by_levels_survive_a_change_of_dtype():
    model = streamed(lambda: ob.QuantileRegression("y ~ s(x, by=g, k=4)", cluster="g"))
    assert model.n_rows == 300
    np.testing.assert_array_equal(*(model.predict({"x": 0.5, "g": g}) for g in (10, "10")))


@pytest.mark.parametrize(
    "table", [pa.table, lambda rows: pa.table(rows).to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_an_arrow_dictionary_of_integers_is_a_factor(table):
    reader = encoder("y ~ g")
    reader.read(table({"g": pa.array([50, 10, 20]).dictionary_encode(), "y": [1, 2, 3]}))
    assert reader.levels[0].labels == [50, 10, 20]
    assert reader.levels[0].order(3) == [1, 2, 0]


MODELS = {
    "counts": lambda terms: Counts(f"y ~ {terms}"),
    "quantiles": lambda terms: ob.QuantileRegression(f"y ~ {terms}", seed=0),
    "sur": lambda terms: ob.SUR([f"y ~ {terms}", "z ~ 1"], errors="normal", seed=0),
}


@pytest.mark.parametrize("batch", [lambda row: row, lambda row: [row]])
@pytest.mark.parametrize("model", MODELS)
def test_an_unseen_level_warns_once_and_names_a_near_match(model, batch):
    fitted = MODELS[model]("city + (1 | g)").update(stores().assign(city=["Paris", "Lyon"] * 150))
    with pytest.warns(ob.FitWarning, match=r"'city' has had no row with 'paris' \(.*'Paris'"):
        fitted.predict(batch({"city": "paris", "g": "9"}))
    with warnings.catch_warnings(action="error"):
        fitted.predict(batch({"city": "paris", "g": "a new group"}))
    with pytest.warns(ob.FitWarning, match="'Rome'"):
        fitted.predict(batch({"city": "Rome", "g": "9"}))


def test_near_matches_are_sought_only_for_the_first_unseen_levels():
    reader = encoder("y ~ C(g)")
    codes(reader, [0, 1])
    with pytest.warns(ob.FitWarning) as caught:
        for level in range(2, 42):
            reader.read_features({"g": [level]})
    assert ["nearest" in str(each.message) for each in caught] == [True] * 30 + [False] * 10


def test_the_memory_of_unseen_levels_is_bounded():
    reader = encoder("y ~ C(g)")
    codes(reader, [0, 1])
    with pytest.warns(ob.FitWarning, match=r"2 \(the nearest is 1\).* or 4,995 more"):
        reader.read_features({"g": range(5000)})
    assert len(reader.unseen._warned) == 1000


@pytest.mark.parametrize("model", MODELS)
def test_by_a_column_with_fractions_is_refused(model):
    rows = stores().assign(dose=[1, 2, 0.5] * 100)
    with pytest.raises(ob.DataError, match=r"'dose', row 2: 0.5 .*C\(dose\).*dose:s\(x\)"):
        MODELS[model]("s(x, by=dose)").update(rows)
    assert MODELS[model]("s(x, by=C(dose), k=4)").update(rows).n_rows == 300
    assert MODELS[model]("s(x, by=dose, k=4)").update(rows.astype({"dose": "category"})).n_rows


@pytest.mark.parametrize(
    ("lenient", "strict", "values"),
    [("s(x, by=C(g))", "s(x, by=g)", [0.5, 0.75]), ("C(g)", "g", ["2024-01", "2024-02"])],
)
def test_a_saved_model_goes_on_with_levels_that_a_new_one_would_refuse(lenient, strict, values):
    old, reader = encoder(f"y ~ {lenient}"), encoder(f"y ~ {strict}")
    codes(old, values[:1], x=1.0)
    reader.restore(old.vocabulary())
    codes(reader, values, x=1.0)
    assert [each.labels for each in reader.levels.values()] == [values]


@pytest.mark.parametrize(
    "text",
    [
        "2024-01",
        "2024/1",
        "01/2024",
        "2024Q1",
        "Q1 2024",
        "2024-W05",
        "Jan 2024",
        "Jan-24",
        "12:30",
    ],
)
def test_months_quarters_and_times_held_as_text_never_become_a_factor(text):
    with pytest.raises(ob.DataError, match=r"looks like dates.*C\(g\)"):
        codes(encoder("y ~ g"), [text])


@pytest.mark.parametrize("text", ["18-24", "2023-24", "Q1", "March", "A7"])
def test_other_labels_with_digits_are_levels(text):
    assert codes(encoder("y ~ g"), [text]) == [0]
