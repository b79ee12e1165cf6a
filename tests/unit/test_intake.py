"""Batches as people really have them: the clean result, or a message that names the cause."""

import datetime
import zoneinfo
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import onlinebayes as ob
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse

FORMULA = "y ~ log(x) + g + C(year) + flag + ts + s(ts, period='1d') + (1 | g:year)"
BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
CLEAN = {
    "y": [3, 0, 7, 2],
    "x": [1.5, 2.0, 0.25, 8.0],
    "g": ["b", "a", "b", "c"],
    "year": [1992, 1991, 1992, 1991],
    "flag": [True, False, False, True],
    "ts": [datetime.datetime(2024, 3, day, 6, 30, tzinfo=BERLIN) for day in (28, 29, 30, 31)],
}


def encoder(formula=FORMULA, missing="raise"):
    return Encoder([parse(formula)], missing=missing, response_kind="count")


def frame(**changes):
    return pd.DataFrame(CLEAN | changes)


FORMS = {
    "columns": lambda: CLEAN,
    "rows": lambda: frame().to_dict("records"),
    "a generator of rows": lambda: iter(frame().to_dict("records")),
    "polars": lambda: pl.DataFrame(CLEAN),
    "polars columns": lambda: pl.DataFrame(CLEAN).to_dict(),
    "polars categorical": lambda: pl.DataFrame(CLEAN).cast({"g": pl.Categorical, "x": pl.Float32}),
    "polars decimal": lambda: pl.DataFrame(CLEAN).cast({"x": pl.Decimal(8, 2), "y": pl.UInt8}),
    "arrow": lambda: pa.table(CLEAN),
    "arrow columns": lambda: {name: pa.table(CLEAN)[name] for name in CLEAN},
    "arrow batch": lambda: pa.record_batch(CLEAN),
    "arrow dictionary": lambda: pa.table(CLEAN | {"g": pa.array(CLEAN["g"]).dictionary_encode()}),
    "nullable dtypes": lambda: frame().convert_dtypes(),
    "arrow dtypes": lambda: frame().convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda: frame().astype(object),
    "categorical": lambda: frame().astype({"g": "category", "year": "category"}),
    "floats for whole numbers": lambda: frame().astype({"y": float, "year": float}),
    "decimals": lambda: frame(x=[Decimal(str(x)) for x in CLEAN["x"]]),
    "padded levels": lambda: frame(g=["b ", " a", "b", "\xa0c"]),
    "an empty row": lambda: frame().reindex([0, 1, 9, 2, 3]),
    "an empty row dict": lambda: [*frame().to_dict("records"), {}],
    "unused columns": lambda: frame(note=[None, [1], "x", 2]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    rows, dropped = encoder().read(FORMS[form]())
    np.testing.assert_array_equal(rows, encoder().read(frame())[0])
    assert dropped == 0


def test_the_row_path_gives_the_batch_paths_bits():
    known = encoder()
    expected, _ = known.read(frame())
    for row, coded in zip(frame().to_dict("records"), expected, strict=True):
        out = np.empty(known.width)
        assert known.reader(True)(row, out.data)
        np.testing.assert_array_equal(out, coded)


def test_times_are_days_and_periods_follow_the_wall_clock():
    reader = encoder("y ~ ts + s(ts, period='1d')")
    rows, _ = reader.read(frame())
    np.testing.assert_allclose(np.diff(rows[:, 0]), [1, 1, 23 / 24])
    np.testing.assert_allclose(rows[:, 1] % 1, 6.5 / 24)


FAULTS = [
    ({"x": [1.0, np.nan, 1, 1]}, "'x', row 1: the value is missing"),
    ({"g": ["a", "b", " ", "a"]}, "'g', row 2: the value is missing"),
    ({"ts": [*CLEAN["ts"][:3], None]}, "'ts', row 3: the value is missing"),
    ({"x": [1.0, 1, np.inf, 1]}, "'x', row 2: inf"),
    ({"x": [1.0, 1, 0, 1]}, r"'x', row 2: 0.0 makes log\(x\) -inf"),
    ({"year": [1.0, np.inf, 1, 1]}, "'year', row 1: inf"),
    ({"y": [1, 2, 3, -4]}, "'y', row 3: -4 is negative"),
    ({"y": [1, 2.5, 3, 4]}, "'y', row 1: 2.5 is not a whole number"),
    ({"x": ["1.5", "2", "n/a", "3"]}, "'x', row 2: .*'n/a'"),
    ({"x": [1.5, "2", 3.0, 4.0]}, "'x', row 1: '2' is in a column of numbers"),
    ({"flag": ["1,5", "2,25", "3", "4"]}, "'flag', row 0.*'1,5'"),
    ({"ts": ["2024-03-28"] * 4}, "'ts', row 0.*'2024-03-28'"),
]


@pytest.mark.parametrize("kind", [pd.DataFrame, dict])
@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(("change", "message"), FAULTS)
def test_promise_4_a_fault_names_its_column_row_and_value(change, message, first, kind):
    reader = encoder()
    if not first:
        reader.read(frame())
    with pytest.raises(ob.DataError, match=message):
        reader.read(kind(CLEAN | change))


@pytest.mark.parametrize(
    "text",
    ["1,200", "$5.50", "12%", "1 200,5", "-3e4", "(40)", "2024-01-02", "Jan 5, 2024", "05-Jan-24"],
)
def test_promise_4_numbers_and_dates_held_as_text_never_become_a_factor(text):
    with pytest.raises(ob.DataError, match=r"held as text.*C\(x\)"):
        encoder("y ~ x").read({"y": 1, "x": text})
    assert encoder("y ~ C(x)").read({"y": 1, "x": text})[0].shape == (1, 2)


def test_promise_4_a_column_may_not_change_type():
    reader = encoder()
    reader.read(frame())
    row = frame().to_dict("records")[0]
    for change in [{"g": 3}, {"year": row["ts"]}, {"x": "1.5"}, {"ts": 5.0}, {"flag": row["ts"]}]:
        with pytest.raises(ob.DataError, match=f"{next(iter(change))!r}, row 0: earlier rows held"):
            reader.read(row | change)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (lambda: frame().rename(columns={"x": "X "}), "no column 'x'. Did you mean 'X '"),
        (lambda: pd.DataFrame({"y;x;g": ["1;2;a"]}), "its own separator"),
        (lambda: pd.concat([frame(), frame()[["x"]]], axis=1), "2 columns named 'x'"),
        (lambda: CLEAN | {"x": [1.0]}, "differ in length"),
        (lambda: CLEAN | {"x": np.ones((4, 2))}, "one value for each row"),
        (lambda: pl.LazyFrame(CLEAN), "Collect a lazy table"),
        (lambda: np.ones((4, 6)), "not ndarray"),
        (lambda: [[1, 2]], "not a dict"),
        (lambda: frame(x=[1, None, 1, 1]).set_axis([10, 11, 12, 13]), r"row 1 \(index 11\)"),
    ],
)
def test_promise_4_a_misshapen_batch_is_explained(batch, message):
    with pytest.raises(ob.DataError, match=message):
        encoder().read(batch())


@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
@pytest.mark.parametrize("groups", [[7, 0, 7, 2.0, 2, -1], ["b", "a", " a", "A", "", "c", "c "]])
@pytest.mark.parametrize("term", ["(1 | g)", "C(g)", "x:C(g)"])
def test_new_levels_in_single_rows_are_coded_as_in_a_batch(term, groups):
    singly, together = (encoder(f"y ~ x + {term}", "drop") for _ in range(2))
    rows = [{"y": 1, "x": 1.0, "g": g} for g in groups]
    rows.insert(2, {"y": 1, "x": None, "g": groups[0] * 3})
    coded = []
    for row in rows:
        coded.append(singly.read(row)[0])
        singly.read_features({"x": 1.0, "g": groups[0] * 5})
    np.testing.assert_array_equal(np.concatenate(coded), together.read(rows)[0])
    assert singly.vocabulary() == together.vocabulary()


def test_single_rows_cannot_turn_a_column_into_numbers_held_as_text():
    reader = encoder("y ~ g")
    reader.read({"y": 1, "g": "none"})
    with pytest.raises(ob.DataError, match="looks like numbers"):
        reader.read({"y": 1, "g": "1,200"})


def test_dropped_rows_leave_no_level_behind():
    reader = encoder(missing="drop")
    rows, dropped = reader.read(frame(x=[1, None, 1, 1]))
    assert (len(rows), dropped, reader.levels[1].labels) == (3, 1, ["b", "c"])
    assert reader.read({"y": 1})[1] == 1


def test_levels_that_differ_in_case_draw_one_warning():
    reader = encoder("y ~ g")
    with pytest.warns(ob.FitWarning, match="'b' and 'B'") as caught:
        reader.read(frame(g=["b", "B", "B", "b"]))
        reader.read(frame(g=["b", "B", "B", "b"]))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("terms", "batch", "names"),
    [
        ("g", frame, ["g[T.b]", "g[T.c]"]),
        ("C(g, ref='c')", frame, ["C(g)[T.a]", "C(g)[T.b]"]),
        ("C(x)", lambda: frame(x=[10, 9.0, 9, 2.5]), ["C(x)[T.9]", "C(x)[T.10]"]),
        ("g", lambda: frame(g=pd.Categorical(CLEAN["g"], list("cxab"))), ["g[T.a]", "g[T.b]"]),
        (
            "g",
            lambda: pa.table(frame(g=pd.Categorical(CLEAN["g"], list("cab"), ordered=True))),
            ["g[T.a]", "g[T.b]"],
        ),
        ("g", lambda: pl.DataFrame(CLEAN).cast({"g": pl.Enum(list("cab"))}), ["g[T.a]", "g[T.b]"]),
    ],
)
def test_the_reference_level(terms, batch, names):
    table = ob.NegativeBinomialRegression(f"y ~ {terms}").update(batch()).summary()
    assert list(table.index) == ["Intercept", *names, "kappa"]


def test_a_change_of_reference_level_after_a_summary_warns():
    model = ob.NegativeBinomialRegression("y ~ g").update(frame(g=list("bcbc")))
    model.summary()
    with pytest.warns(ob.FitWarning, match="changed from 'b' to 'a'"):
        model.update(frame()).summary()


def test_texts_that_look_the_same_are_one_level():
    reader = encoder("y ~ g")
    reader.read(frame(g=["S\xe3o Paulo", "Sa\u0303o Paulo", "S\xe3o\xa0Paulo", "S\xe3o Paulo\0"]))
    assert reader.levels[0].labels == ["S\xe3o Paulo"]


def test_a_level_for_nearly_every_row_warns():
    model = ob.NegativeBinomialRegression("y ~ weight")
    with pytest.warns(ob.FitWarning, match="20 levels in 20 rows, such as '0.5 kg'"):
        model.update({"y": range(20), "weight": [f"{i}.5 kg" for i in range(20)]}).summary()


def test_promise_10_thousands_of_levels_that_need_columns_are_refused():
    model = ob.NegativeBinomialMCMC("y ~ g:h")
    ids = [f"id{i}" for i in range(2000)]
    with pytest.raises(ob.DataError, match="limit is 1,500,000"):
        model.update({"y": np.ones(2000), "g": ids, "h": ids})
    assert model.update(frame(h=list("uvuv"))).n_rows == 4
