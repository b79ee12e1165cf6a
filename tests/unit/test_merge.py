"""ob.merge against one model that saw every row."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.count_streams import counts, whole
from tests.reference.merge_tables import assert_same_sums, cut, largest_gap, sorted_table

Counts = ob.NegativeBinomialRegression
ROWS = sorted_table(16_000)
SYSTEM = ["u ~ x * f + s(z, by=f, range=(0, 1), k=6)", "v ~ x:z + offset(t) + (1 | g)"]


def normal(formulas=SYSTEM, **options):
    return ob.SUR(formulas, errors="normal", seed=1, **options)


@pytest.mark.parametrize(
    ("formula", "order", "options"),
    [
        ("y ~ x * f + s(z, range=(0, 1))", "x", {}),
        ("y ~ x + z + (1 + x | g)", "x", {}),
        ("y ~ x + (0 + x | g)", "x", {}),
        ("y ~ x + f + (1 | g)", "g", {"weights": "w"}),
        ("y ~ x + f", "x", {"half_life": 4000}),
        ("y ~ x + f", "t", {"time": "t", "half_life": 20}),
        ("y ~ x + f", "f", {"kappa": [1, 2, 2.2, 2.4, 3]}),
    ],
)
def test_promise_1_merged_counts_are_the_batch_fit(formula, order, options):
    rows = ROWS.sort_values(order, kind="stable")
    merged = ob.merge(Counts(formula, **options).update(part) for part in cut(rows, 3))
    assert merged.n_rows == len(rows)
    assert largest_gap(merged, whole(formula, rows, **options), rows) < 0.05


def test_promise_1_shards_may_eliminate_different_groupings():
    formula, rows = "y ~ x + (1 | g) + (1 | h)", ROWS.assign(g=ROWS.g % 12).sort_values("g")
    shards = [Counts(formula).update(part) for part in cut(rows, 3)]
    merged, batch = ob.merge(shards), whole(formula, rows.sample(frac=1, random_state=0))
    assert shards[0].engine.state.memory.frozen is not None
    assert (
        shards[0].engine.state.memory.layout.eliminated
        != merged.engine.state.memory.layout.eliminated
    )
    assert largest_gap(merged, batch, rows) < 0.05


def test_shards_whose_kappas_are_far_apart():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 8000))
    parts = [
        pd.DataFrame({"x": own, "y": counts(rng, np.exp(1 + 0.3 * own), kappa)})
        for own, kappa in zip(x, (30, 0.7), strict=True)
    ]
    shards = [Counts("y ~ x").update(part) for part in parts]
    assert shards[0].kappa_atoms.index.min() > shards[1].kappa_atoms.index.max()
    assert largest_gap(ob.merge(shards), whole("y ~ x", pd.concat(parts)), parts[0]) < 0.05


def test_lists_of_atoms_are_united():
    shards = [Counts("y ~ x", kappa=atoms).update(ROWS[:9]) for atoms in ([1, 2], [2, 4])]
    assert list(ob.merge(shards).kappa_atoms.index) == [1, 2, 4]


@pytest.mark.parametrize("count", [1, 2, 7])
def test_promise_1_merged_normal_sur_is_exact(count):
    rows = ROWS[::4].assign(x=1.7e9 + 1e4 * ROWS.x)
    assert_same_sums(ob.merge(normal().update(p) for p in cut(rows, count)), normal().update(rows))


def test_merged_sur_samples_and_resumes_only_from_its_own_checkpoint(tmp_path):
    def merged(rows):
        return ob.merge(normal(["u ~ x", "v ~ f"]).update(part) for part in cut(rows, 2))

    path, rows = tmp_path / "run.npz", ROWS[::8]
    first = merged(rows).sample(checkpoint=path).summary()
    assert merged(rows).sample(checkpoint=path).summary().equals(first)
    whole_fit = normal(["u ~ x", "v ~ f"]).update(rows).summary()
    assert ((first["mean"] - whole_fit["mean"]).abs() / whole_fit["sd"]).max() < 0.15
    with pytest.raises(ob.CheckpointError, match="other data"):
        merged(rows.assign(u=rows.u + (rows.x > 2))).sample(checkpoint=path)


@pytest.mark.parametrize("make", [lambda: Counts("y ~ x + f + (1 | g)"), normal])
def test_promise_5_shards_are_untouched_and_the_result_streams_on(make):
    *parts, later = cut(ROWS.sample(frac=1, random_state=0), 3)
    shards = [make().update(part[:-20]) for part in parts]
    for shard, part in zip(shards, parts, strict=True):
        for row in part[-20:].to_dict("records"):  # these wait in a buffer
            shard.update(row)
    before = [shard.to_bytes() for shard in shards]
    merged = ob.merge([make(), *shards])
    twin = ob.from_bytes(merged.to_bytes())
    for model in (merged, twin):
        model.update(later[:1].to_dict("records")[0]).update(later[1:])
    assert [shard.to_bytes() for shard in shards] == before
    assert merged.to_bytes() == twin.to_bytes()
    single = make().update(pd.concat([*parts, later]))
    if isinstance(merged, Counts):
        assert largest_gap(merged, single, later) < 0.05
    else:
        assert_same_sums(merged, single)


def test_promise_8_memory_does_not_grow_with_the_shards():
    shard = Counts("y ~ x").update(ROWS)
    assert len(ob.merge([shard] * 20).to_bytes()) < 1.2 * len(shard.to_bytes())


@pytest.mark.parametrize("size", [100, 700, 5000])
def test_free_knots_merge_where_they_are_the_same(size):
    rows = ROWS.sample(2 * size, random_state=0)
    merged = ob.merge(Counts("y ~ s(h)").update(part) for part in cut(rows, 2))
    assert (
        largest_gap(
            merged.update(ROWS[::16]), whole("y ~ s(h)", pd.concat([rows, ROWS[::16]])), rows
        )
        < 0.05
    )
    formulas = ["u ~ s(h)", "v ~ x"]
    merged = ob.merge(normal(formulas).update(part) for part in cut(rows, 2))
    assert_same_sums(merged.update(ROWS[:9]), normal(formulas).update(rows).update(ROWS[:9]))


@pytest.mark.parametrize(
    "make", [lambda: Counts("y ~ s(z)"), lambda: normal(["u ~ s(z)", "v ~ x"])]
)
def test_different_knots_ask_for_a_range(make):
    with pytest.raises(ob.DataError, match=r"s\(z\) has different knots.*range="):
        ob.merge([make().update(ROWS[:200]), make().update(ROWS[200:400])])


def test_dropped_rows_add_up_and_disputed_metadata_goes():
    rows = ROWS[:50].assign(x=ROWS.x.mask(ROWS.index < 3))
    shards = [
        Counts("y ~ x", missing="drop").update(rows, {"offset": k, "day": 7, f"own {k}": k})
        for k in range(2)
    ]
    merged = ob.merge(shards)
    assert (merged.n_rows, merged.n_dropped) == (94, 6)
    assert merged.metadata == {"day": 7, "own 0": 0, "own 1": 1}
    assert ob.merge([Counts("y ~ x"), Counts("y~x")]).n_rows == 0


def test_promise_4_levels_that_differ_in_case_across_shards_warn():
    shards = [Counts("y ~ f").update({"y": [1, 2], "f": ["a", name]}) for name in ("Rain", "rain")]
    with pytest.warns(ob.FitWarning, match="'Rain' and 'rain'"):
        ob.merge(shards)


def test_promise_10_the_union_of_levels_is_limited():
    names = [f"level {k}" for k in range(1200)]
    shards = [normal(["u ~ f", "v ~ 1"]).update(ROWS[:600].assign(f=names[k::2])) for k in (0, 1)]
    with pytest.raises(ob.DataError, match=r"1,200 levels.*\(1 \| f\)"):
        ob.merge(shards)


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (lambda: [], "one or more"),
        (lambda: Counts("y ~ x"), "list"),
        (lambda: ["a.npz"], "ob.load"),
        (lambda: [Counts("y ~ x"), Counts("y ~ z")], "one formula"),
        (lambda: [Counts("y ~ x"), normal()], "one formula"),
        (lambda: [Counts("y ~ x"), Counts("y ~ x", half_life=9)], "half_life=None"),
        (lambda: [Counts("y ~ x", kappa=2), Counts("y ~ x", kappa=3)], "kappa="),
        (lambda: [Counts("y ~ x + drift()")], "in turn"),
        (lambda: [ob.QuantileRegression("u ~ x")], "keeps its rows.*Instead"),
        (lambda: [ob.SUR(SYSTEM)], "keeps its rows"),
        (lambda: [normal(window=100)], "no window"),
        (
            lambda: [Counts("y ~ f").update({"y": 1, "f": value}) for value in ("a", 2)],
            "'f' holds text in model 0, but numbers in model 1",
        ),
    ],
)
def test_refusals_say_why(models, message):
    with pytest.raises(ob.Error, match=message):
        ob.merge(models())
