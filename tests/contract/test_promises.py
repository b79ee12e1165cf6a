"""The numbered promises, on every model."""

import copy
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.contract.cases import advanced, each, each_case, each_chain, each_plain, table

pytestmark = pytest.mark.filterwarnings("ignore:The chains")


def assert_close(first, second, rows, moved=None, unit=1.0):
    """Linear predictors agree within Monte Carlo error, at an ESS of 1,000."""
    ours = first.linear_predictor(rows)
    theirs = second.linear_predictor(rows if moved is None else moved)
    gaps = (theirs["mean"] / unit - ours["mean"]) / ours.sd
    assert np.sqrt(np.mean(gaps**2)) < 0.12
    assert np.median(theirs.sd / unit / ours.sd) == pytest.approx(1, abs=0.1)


@each(lambda case: not case.drifts)
def test_promise_1_pieces_in_another_order_agree_with_the_batch(case):
    rows, model = table().sort_values("g", ascending=False), case.new(seed=2)
    for row in rows[:20].to_dict("records"):
        model.update(row)
    for piece in (rows[20:90], rows[90:]):
        advanced(model).update(piece)
    assert model.n_rows == len(rows)
    assert_close(case.fitted(), model, rows)


@each(lambda case: case.drifts)
def test_promise_1_with_drift_the_cuts_change_no_bit(case):
    rows, model = table(2300), case.new()
    for row in rows[:20].to_dict("records"):
        model.update(row)
    for piece in (rows[20:90], rows[90:2100], rows[2100:]):
        model.update(piece)
    assert model.linear_predictor(rows).equals(case.new().update(rows).linear_predictor(rows))


@each(lambda case: case.chain and not case.keeps_rows)
def test_promise_1_statistics_agree_exactly(case):
    model = case.new()
    for row in table().to_dict("records"):
        model.update(row)
    # Not R-hat: the two middle draws are equally far from the median, so rounding ranks them.
    batch = case.fitted()
    tables = (each.summary().drop(columns="r_hat") for each in (model, batch))
    np.testing.assert_allclose(*tables, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(model.draws(), batch.draws(), rtol=1e-6, atol=1e-8)


@each_case
@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
def test_promise_2_a_model_works_from_its_first_row(case):
    model, rows = case.new(), table(40).to_dict("records")
    forecasts = [model.update(row).predict(rows[at - 1]) for at, row in enumerate(rows)]
    assert np.abs(forecasts).max() < 300
    assert np.isfinite(advanced(case.new().update(rows[0])).summary()).all(axis=None)


@each_case
@pytest.mark.filterwarnings("ignore:The residual sd")
def test_promise_2_an_unseen_level_is_the_average_one_until_it_is_learned(case):
    model, rows = case.fitted(), pd.DataFrame({"g": list("abcd"), "x": 0, "z": 0.5, "site": "s1"})
    with pytest.warns(ob.FitWarning, match="no row with 'd'"):
        linear, forecasts = model.linear_predictor(rows)[:4], model.predict(rows)
    assert linear["mean"].iloc[3] == pytest.approx(linear["mean"][:3].mean(), abs=0.01)
    assert linear.sd.iloc[3] > 1.5 * linear.sd[:3].max()
    np.testing.assert_allclose(model.predict(rows.iloc[3].to_dict()), forecasts[3:], rtol=1e-6)
    later = table(40, seed=3).assign(g="d", site="new", x=lambda rows: rows.x + 10 * (rows.x > 2))
    assert case.key("g[T.d]") in advanced(model.update(later)).summary().index


@each(lambda case: "rich" not in case.name and case.model != "NegativeBinomialMCMC")
def test_promise_2_a_column_that_comes_late_was_zero_before(case):
    rows = table().assign(late=lambda rows: rows.x**2 * (rows.index >= 100))
    model, whole = case.with_terms("x + g").update(rows[:100]), case.with_terms("x + g + late")
    model.predict(rows)
    model.engine.extend(np.atleast_1d(whole.formula).tolist())
    for row in rows[100:].to_dict("records"):
        assert np.isfinite(model.predict(row)).all()
        model.update(row)
    assert_close(whole.update(rows), ob.from_bytes(model.to_bytes()), rows)


@each_case
def test_promise_3_units_do_not_matter(case):
    rows = table()
    unit = 1.0 if case.counts else 1e-6
    moved = rows.assign(x=rows.x * 3600 + 1.7e9, y=rows.y * unit, w=rows.w * unit)
    assert_close(case.fitted(), case.new().update(moved), rows, moved, unit)


def faulty_batches(case):
    rows = table(10, seed=4).assign(g="new", site="other")
    at_7 = rows.index == 7
    yield rows.drop(columns="x"), "'x'"
    yield rows.assign(x=rows.x.mask(at_7)), "'x'.*7"
    yield rows.assign(x=rows.x.mask(at_7, np.inf)), "'x'.*7.*inf"
    yield rows.assign(x=rows.x.astype(str)), "'x'"
    yield rows.assign(g=1.5), "'g'"
    yield rows.iloc[0].to_dict() | {case.response: np.inf}, f"'{case.response}'.*inf"
    if not case.absorbs_factors:
        yield table(3000).assign(g=[f"level {n}" for n in range(3000)]), r"\(1 \| g\)"
    if case.counts:
        for bad in (-2, 2.5):
            batch = rows.assign(**{case.response: np.where(at_7, bad, 1)})
            yield batch, f"'{case.response}'.*7.*{bad}"


@each_case
def test_promises_4_and_10_a_bad_batch_is_named_and_changes_nothing(case):
    model = case.fitted()
    before = model.to_bytes()
    for batch, message in faulty_batches(case):
        with pytest.raises(ob.DataError, match=message):
            model.update(batch, metadata={"offset": 1})
        assert model.to_bytes() == before


def interrupted(call, after):
    """Whether Ctrl-C, at the start of the package's function call number `after`, stopped it."""
    calls = 0

    def trace(frame, event, argument):
        nonlocal calls
        calls += "onlinebayes" in frame.f_globals.get("__name__", "")
        if calls == after:
            raise KeyboardInterrupt

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


@each_case
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_promise_4_ctrl_c_anywhere_in_an_update_changes_nothing(case):
    model, batch = case.new().update(table(50)), table(300, seed=5).replace({"g": {"a": "new"}})
    before, whole, after = model.to_bytes(), copy.deepcopy(model).update(batch), 1
    while interrupted(lambda: model.update(batch, metadata={}), after):
        assert model.to_bytes() == before
        after += 1 + after // 8
    assert after > 10 and model.to_bytes() == whole.to_bytes()


@each_plain
def test_promise_4_incomplete_rows_are_dropped_on_request_and_empty_ones_always(case):
    rows = table(30)
    gappy = pd.concat([rows.assign(x=rows.x.mask(rows.index < 3)), rows[:0].reindex([0])])
    model = case.new(missing="drop").update(gappy)
    assert (model.n_rows, model.n_dropped) == (27, 3)
    assert case.new().update(gappy[3:]).n_rows == 27


@each_case
def test_promise_5_saving_and_loading_at_any_point_changes_no_bit(case, tmp_path):
    def through_a_file(model):
        model.save(tmp_path / "model")
        return ob.load(tmp_path / "model")

    rows, results = table(150).sort_values("g"), []
    ways = (through_a_file, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)))
    for reloads in (False, True):
        model, seen = case.new(), []
        for step, cut in enumerate(np.split(np.arange(150), [1, 2, 60, 61, 62, 100, 101])):
            model.update(rows.iloc[cut] if len(cut) > 1 else rows.iloc[cut[0]].to_dict())
            model = ways[step % 3](model) if reloads else model
            seen.append(model.predict(rows[:3]).tobytes())
            if step in (2, 7):
                model = ways[step % 3](advanced(model, 10)) if reloads else advanced(model, 10)
                seen.append(advanced(model, 20).draws().to_numpy().tobytes())
        results.append(seen)
    assert results[0] == results[1]


@each_chain
def test_promise_5_threads_and_pauses_change_no_bit(case):
    whole, paused = case.new().update(table()).sample(60, threads=4), case.new().update(table())
    for _ in range(6):
        paused = ob.from_bytes(paused.sample(60, max_seconds=0, threads=1).to_bytes())
    assert paused.sample(60, threads=1).draws().equals(whole.draws())
    assert not case.new(seed=2).update(table()).sample(60).draws().equals(whole.draws())


@each(lambda case: not case.chain)
def test_promise_5_reading_a_variational_model_changes_nothing(case):
    read, unread, rows = case.new(), case.new(), table()
    for piece in (rows[:5], rows[5:100], rows[100:101], rows[101:]):
        unread.update(piece)
        read.update(piece).predict(rows[:2])
        with warnings.catch_warnings(action="ignore"):
            read.summary(), read.draws(), read.predictive(rows[:2]).rvs(3)
    assert read.summary().equals(unread.summary())


@each_plain
def test_promise_6_a_damaged_file_is_refused(case, tmp_path):
    data = case.fitted().to_bytes()
    half = len(data) // 2
    for damaged in (b"", data[:half], data[:half] + bytes([data[half] ^ 4]) + data[half + 1 :]):
        (tmp_path / "model.npz").write_bytes(damaged)
        with pytest.raises(ob.CheckpointError):
            ob.load(tmp_path / "model.npz")


@each_plain
def test_promise_7_neither_files_nor_formulas_hold_code(case, tmp_path):
    case.fitted().save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz", allow_pickle=False) as archive:
        assert all(archive[name].dtype.kind in "fiub" for name in archive.files)
    with pytest.raises(ob.FormulaError):
        case.with_terms(f"I(open('{tmp_path}/made', 'w'))")
    assert not (tmp_path / "made").exists()


@each_case
def test_promise_8_a_saved_model_stops_growing(case, monkeypatch):
    """A journal has its own bound, which is lowered so that the first rows reach it.

    Each batch doubles the rows at least, so that the live ones are thinned after each.
    """
    monkeypatch.setattr("onlinebayes.engines.streaming.journal.keeper.MOST_CELLS", 2000)
    model, sizes = case.new(**({"window": 200} if case.keeps_rows else {})), []
    for seed, n_rows in enumerate((10_000, 10_000, 40_000)):
        model.update(table(n_rows, seed))
        if case.keeps_rows:  # the same window each time, as a mixture's clusters follow its rows
            model.update(table(200))
        sizes.append(len(advanced(model).to_bytes()))
    assert max(sizes) < 1.2 * sizes[0]


@each(lambda case: case.chain and "rich" not in case.name)
def test_a_window_forgets_what_came_before_it(case):
    old = table(500, seed=6).assign(x=lambda rows: -rows.x)
    model = advanced(case.new(window=len(table())).update(old)).update(table())
    assert_close(case.fitted(), model, table())


@each_plain
def test_promise_9_a_term_that_the_rows_cannot_identify_warns(case):
    model = advanced(case.with_terms("x + twin").update(table().assign(twin=lambda r: 2 * r.x)))
    with pytest.warns(ob.FitWarning, match="identify.*twin"):
        assert np.isfinite(model.summary()).all(axis=None)


@each_chain
def test_promise_9_a_short_run_warns(case):
    model = case.new().update(table()).sample(20)
    with pytest.warns(ob.FitWarning, match="not converged"):
        model.summary()
    assert not model.converged


@each_case
def test_promise_9_a_sound_fit_raises_no_doubt(case):
    with warnings.catch_warnings(action="error"):
        case.fitted().summary()


@each_plain
def test_a_model_stays_whole_while_one_thread_updates_and_another_predicts(case):
    rows, model = table(400).to_dict("records"), case.fitted()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            updates = pool.submit(lambda: [model.update(row) for row in rows])
            forecasts = pool.submit(lambda: [model.predict(row) for row in rows])
            copies = pool.submit(lambda: [copy.deepcopy(model).n_rows for _ in range(5)])
    finally:
        sys.setswitchinterval(interval)
    assert len(updates.result()) + len(table()) == model.n_rows >= max(copies.result())
    assert np.isfinite(forecasts.result()).all()
    assert_close(case.new().update(table()).update(rows), model, table())
