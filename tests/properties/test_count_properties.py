"""Promises 1, 3, 4 and 5 for the count model, on easy and hard streams."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onlinebayes as ob
from tests.reference.count_streams import gap, grouped, paper_design, whole

N = 9000
FORMULA = "y ~ s(x1, k=10, range=(0, 1)) + x2 + level + (1 | g)"
PLAIN = FORMULA.removesuffix(" + (1 | g)")
cuts = st.lists(st.integers(1, N - 1) | st.integers(1, 30), max_size=12, unique=True).map(sorted)
forgetting = st.sampled_from([{}, {"time": "t", "half_life": 3000}])
kinds = st.sampled_from(["plain", "groups", "rare", "zeros"])


@functools.cache
def stream(kind):
    position = np.arange(N)
    rows = paper_design(N).assign(t=position, g=0, level=np.where(position % 2, "a", "b"))
    if kind == "groups":
        table, _ = grouped(100, N // 100, 0.5)
        return FORMULA, rows.assign(y=table.y, x2=table.x, g=table.g)
    if kind == "rare":
        rows.loc[position % 1000 == 7, "level"] = "rare"
        rows.loc[[7, 1007, 2007, 3007], "y"] = 0
    if kind == "zeros":
        rows.loc[:2999, "y"] = 0
    return PLAIN, rows


def pieces(rows, cuts):
    return [rows[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(rows)], strict=True)]


def fed(formula, batches, **options):
    model = ob.NegativeBinomialRegression(formula, seed=0, **options)
    return functools.reduce(lambda model, batch: model.update(batch), batches, model)


@given(kinds, cuts, forgetting, st.integers(0, 2**32 - 1))
def test_promise_1_any_cuts_of_any_shuffle_agree_with_the_batch(kind, cuts, options, seed):
    formula, rows = stream(kind)
    model = fed(formula, pieces(rows.sample(frac=1, random_state=seed), cuts), **options)
    assert gap(model, whole(formula, rows, **options), rows) < 0.05


@given(kinds, cuts, forgetting, st.sampled_from(["t", "x1", "g"]))
def test_promise_1_so_do_rows_in_time_order_or_sorted(kind, cuts, options, key):
    formula, rows = stream(kind)
    model = fed(formula, pieces(rows.sort_values(key, kind="stable"), cuts), **options)
    assert gap(model, whole(formula, rows, **options), rows) < (2 if kind == "zeros" else 0.25)


@settings(max_examples=10)
@given(kinds, cuts, forgetting, st.data())
def test_promise_5_saving_loading_and_reading_change_no_bit(kind, cuts, options, data):
    formula, rows = stream(kind)
    batches = [*pieces(rows, cuts), *rows[:40].to_dict("records")]
    stops = data.draw(st.sets(st.integers(0, len(batches) - 1), min_size=1, max_size=4))
    model = ob.NegativeBinomialRegression(formula, seed=0, **options)
    for place, batch in enumerate(batches):
        model.update(batch)
        if place in stops:
            model.linear_predictor(rows[:3]), model.predictive(rows[:3]).rvs(2)
            model = ob.from_bytes(model.to_bytes())
    unread = fed(formula, batches, **options)
    for _ in stops:  # draws advance a counter that is saved, and nothing else
        unread.predictive(rows[:3]).rvs()
    assert model.to_bytes() == unread.to_bytes()


@settings(max_examples=10)
@given(kinds, st.integers(1, N - 100), st.sampled_from([-1, 0.5, np.nan, np.inf]), forgetting)
def test_promise_4_a_failed_update_changes_nothing(kind, cut, bad, options):
    formula, rows = stream(kind)
    model = fed(formula, [rows[:cut]], **options)
    before, batch = model.to_bytes(), rows[cut:].astype({"y": float}).assign(level="new", g=-5)
    batch.iloc[57, 0] = bad
    with pytest.raises(ob.DataError, match="'y', row 57"):
        model.update(batch)
    assert model.to_bytes() == before


@settings(max_examples=10)
@given(st.sampled_from([1e-9, -3.0, 86_400.0, 1e12]), st.sampled_from([0, 2e4, -7e5]), cuts)
def test_promise_3_units_do_not_matter(scale, shift, cuts):
    _, rows = stream("groups")
    formula = "y ~ s(x1) + x2 * level + (1 + x2 | g)"
    moved = rows.assign(x1=(rows.x1 + shift) * abs(scale), x2=(rows.x2 + shift) * scale)
    ours = fed(formula, pieces(moved, cuts)).linear_predictor(moved)
    theirs = fed(formula, pieces(rows, cuts)).linear_predictor(rows)
    assert ((ours - theirs).abs().max(axis=1) / theirs["sd"]).max() < 0.02
