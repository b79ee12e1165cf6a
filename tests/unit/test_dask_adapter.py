"""The Dask adapter on the local scheduler, against one update with the whole table."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.distributed import partitions
from onlinebayes.engines.streaming import passes
from tests.reference.count_streams import whole
from tests.reference.merge_tables import assert_same_sums, cut, largest_gap, sorted_table

dd = pytest.importorskip("dask.dataframe")
from onlinebayes.adapters.dask import update  # noqa: E402

Counts = ob.NegativeBinomialRegression
ROWS = sorted_table(24_000)
FIXED_KNOTS = ["u ~ x * f + s(z, range=(0, 1))", "v ~ z + (1 | g)"]
FREE_KNOTS = ["u ~ s(x) + f", "v ~ s(z, k=8)"]


def normal(formulas=FIXED_KNOTS, **options):
    return ob.SUR(formulas, errors="normal", seed=1, **options)


def spread(rows, reads=None):
    """Six partitions, of which the first and the fourth are empty."""
    first, second, *rest = cut(rows, 4)
    parts = [rows[:0], first, second, rows[:0], *rest]

    def read(number):
        if reads is not None:
            reads.append(number)
        return parts[number]

    return dd.from_map(read, range(len(parts)), meta=rows[:0], enforce_metadata=False)


@pytest.mark.parametrize(
    ("formula", "order", "options"),
    [
        ("y ~ s(x) + s(z, by=h, k=6) + f", "x", {}),
        ("y ~ x + f", "y", {}),
        ("y ~ x + f + (1 + x | g)", "g", {}),
        ("y ~ x + offset(z)", "x", {"weights": "w", "kappa": 3}),
        ("y ~ s(x) + f + (1 | g)", "x", {"kappa": np.inf}),
        ("y ~ x + f", "x", {"half_life": 500}),
        ("y ~ x + f", "x", {"time": "t", "half_life": 10}),
        ("y ~ x + f", "x", {"approximation": "polya-gamma"}),
    ],
)
def test_promise_1_counts_reach_the_batch_fit_however_sorted(formula, order, options):
    rows = ROWS.sort_values(order, kind="stable")
    model = update(Counts(formula, **options), spread(rows))
    assert model.n_rows == len(rows)
    assert largest_gap(model, whole(formula, rows, **options), rows) < 0.05


@pytest.mark.parametrize("options", [{}, {"half_life": 5000}])
def test_promise_1_counts_stream_before_and_after(options):
    formula, rows = "y ~ s(x) + f + (1 | g)", ROWS.sample(frac=1, random_state=0)
    model = Counts(formula, **options).update(rows[:6000]).update(rows[6000:6010])
    update(model, spread(rows[6010:18_000]))
    model.update(rows.iloc[18_000].to_dict()).update(rows[18_001:])
    assert largest_gap(model, whole(formula, rows, **options), rows) < 0.05


def test_a_rare_level_of_zeros_stays_live_for_its_later_rows():
    rows = ROWS.assign(y=ROWS.y.mask(ROWS.f == "alone", 0))
    later = ROWS[5000:5200].assign(f="alone")
    model = update(Counts("y ~ x + f"), dd.from_pandas(rows, npartitions=40)).update(later)
    assert largest_gap(model, whole("y ~ x + f", pd.concat([rows, later])), later) < 0.05


@pytest.mark.parametrize("formulas", [FIXED_KNOTS, FREE_KNOTS])
@pytest.mark.parametrize(("before", "n_rows"), [(0, 300), (0, 9000), (200, 9000), (3000, 9000)])
def test_promise_1_normal_sur_is_exact(formulas, before, n_rows):
    rows = ROWS[-n_rows:]
    model = update(normal(formulas).update(rows[:before]), spread(rows[before:-2]))
    assert_same_sums(model.update(rows[-2:]), normal(formulas).update(rows))


def test_chains_go_on_after_a_distributed_update():
    formulas, rows = ["u ~ x", "v ~ f"], ROWS[::4]
    model = update(normal(formulas).update(rows[:500]).sample(), spread(rows[500:]))
    ours, theirs = model.summary(), normal(formulas).update(rows).summary()
    assert ((ours["mean"] - theirs["mean"]).abs() / theirs["sd"]).max() < 0.15


@pytest.mark.parametrize(
    ("model", "expected"),
    [(normal, 1), (lambda: normal(FREE_KNOTS), 2), (lambda: Counts("y ~ s(x) + f"), 3)],
)
def test_passes_over_the_table(model, expected):
    update(model(), spread(ROWS, reads := []))
    assert len(reads) == 6 * expected


def test_long_partitions_are_read_in_chunks(monkeypatch):
    monkeypatch.setattr(partitions, "_CHUNK", 2500)
    model = update(Counts("y ~ s(x) + f", half_life=9000), spread(ROWS))
    assert largest_gap(model, whole("y ~ s(x) + f", ROWS, half_life=9000), ROWS) < 0.05
    assert_same_sums(update(normal(), spread(ROWS)), normal().update(ROWS))
    with pytest.raises(ob.DataError, match=r"partition 2: Column 'y', row 5000 \(index 11000\)"):
        update(model, spread(ROWS.assign(y=ROWS.y.mask(ROWS.index == 11_000, -1))))


def test_promise_5_the_scheduler_changes_no_bit():
    threads, serial = (
        update(Counts("y ~ s(x) + f", seed=0), spread(ROWS), scheduler=name).to_bytes()
        for name in ("threads", "sync")
    )
    assert threads == serial


@pytest.mark.parametrize("make", [lambda: Counts("y ~ x + f"), normal])
@pytest.mark.parametrize("earlier", [0, 100])
def test_promise_4_a_bad_row_names_its_partition_and_changes_nothing(make, earlier):
    model = make().update(ROWS[:earlier])
    before, rows = model.to_bytes(), ROWS.assign(x=ROWS.x.mask(ROWS.index == 12_007, np.inf))
    with pytest.raises(ob.DataError, match=r"partition 4: Column 'x', row 7 \(index 12007\): inf"):
        update(model, spread(rows), {"day": 1})
    assert model.to_bytes() == before


def test_promise_4_partitions_keep_their_numbers_when_few_columns_are_read(tmp_path):
    for number, part in enumerate(cut(ROWS.assign(y=ROWS.y.mask(ROWS.index == 21_000, -1)), 6)):
        part.to_parquet(tmp_path / f"{number}.parquet")
    with pytest.raises(ob.DataError, match=r"partition 5: Column 'y', row 1000"):
        update(Counts("y ~ x"), dd.read_parquet(tmp_path))


def test_promise_4_only_rows_that_are_blank_in_every_column_are_skipped():
    rows = ROWS[:400].astype({"y": float})
    rows.loc[5] = None
    assert update(Counts("y ~ x"), spread(rows)).n_rows == 399
    rows.loc[205, ["x", "y"]] = None
    with pytest.raises(ob.DataError, match=r"partition 4.*missing"):
        update(Counts("y ~ x"), spread(rows))
    model = update(Counts("y ~ x", missing="drop"), spread(rows), {"day": 1})
    assert (model.n_rows, model.n_dropped, model.metadata) == (398, 1, {"day": 1})


@pytest.mark.parametrize("make", [lambda: Counts("y ~ s(x)"), normal, lambda: normal(FREE_KNOTS)])
@pytest.mark.parametrize("earlier", [0, 100])
def test_an_empty_table_changes_nothing(make, earlier):
    model = make().update(ROWS[:earlier])
    before = model.to_bytes()
    assert update(model, spread(ROWS[:0])).to_bytes() == before


def test_promise_4_a_column_that_changes_type_between_partitions():
    parts = [ROWS[:9], ROWS[9:20].assign(f=1.5)]
    table = dd.from_map(lambda k: parts[k], range(2), meta=ROWS[:0], enforce_metadata=False)
    with pytest.raises(ob.DataError, match=r"'f'.*partition 1|partition 1.*'f'"):
        update(Counts("y ~ f"), table)


@pytest.mark.parametrize("later", [ROWS[:99], ROWS[:100].assign(f="new")])
def test_promise_4_a_table_that_changes_between_passes_is_refused(later):
    versions = [later, ROWS[:100]]
    table = dd.from_map(lambda _: versions.pop(), [0], meta=ROWS[:0], enforce_metadata=False)
    with pytest.raises(ob.DataError, match="changed between"):
        update(Counts("y ~ f"), table)


def test_promise_9_too_few_passes_warn(monkeypatch):
    monkeypatch.setattr(passes, "MOST_PASSES", 1)
    with pytest.warns(ob.FitWarning, match="still moving"):
        update(Counts("y ~ s(x) + f"), spread(ROWS))


@pytest.mark.parametrize(
    ("model", "table", "message"),
    [
        (lambda: ob.QuantileRegression("u ~ x"), spread, "keeps its rows.*Instead"),
        (lambda: Counts("y ~ drift()"), spread, "in turn"),
        (lambda: Counts("y ~ x"), lambda rows: rows, r"model\.update"),
        (lambda: Counts("y ~ xx"), spread, "no column 'xx'"),
        (lambda: Counts("y ~ x:C(t)", approximation="polya-gamma"), spread, r"levels.*\(1 \| t\)"),
        (lambda: Counts("y ~ x", prior={"q": ob.Normal(0, 1)}), spread, "prior= names 'q'"),
        (lambda: normal(prior={"q": ob.Normal(0, 1)}), spread, "prior= names 'q'"),
    ],
)
def test_refusals_say_why(model, table, message):
    with pytest.raises(ob.Error, match=message):
        update(model(), table(ROWS))
