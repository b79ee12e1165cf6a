"""Two worker processes on loopback: the fit, what travels, a bad row, and a worker that dies."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest

import onlinebayes as ob
from tests.reference.merge_tables import assert_same_sums, cut, largest_gap, sorted_table

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")
from onlinebayes.adapters.dask import update  # noqa: E402

EXAMPLE = Path(__file__).parents[2] / "examples" / "cluster_chains.py"
ROWS = sorted_table(400_000)


def counts(formula="y ~ s(x) + s(z) + f"):
    return ob.NegativeBinomialRegression(formula, seed=0)


@pytest.fixture(scope="module")
def client():
    with runpy.run_path(EXAMPLE)["connect"]() as connected:
        yield connected


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, parts = tmp_path_factory.mktemp("table"), cut(ROWS, 6)
    for number, part in enumerate([ROWS[:0], *parts[:3], ROWS[:0], *parts[3:]]):
        part.to_parquet(folder / f"{number}.parquet")
    return dd.read_parquet(folder)


@pytest.fixture(scope="module")
def local_fit(table):
    return update(counts(), table, scheduler="sync")


def test_promise_1_the_cluster_agrees_with_one_process(client, table, local_fit):
    model = update(counts(), table)
    assert model.to_bytes() == local_fit.to_bytes()
    assert largest_gap(model, counts().update(ROWS), ROWS) < 0.05
    systems = [ob.SUR(["u ~ x + f", "v ~ z"], errors="normal") for _ in range(2)]
    assert_same_sums(update(systems[0], table), systems[1].update(ROWS))


def test_no_task_returns_the_table(client, table):
    with distributed.get_task_stream(client) as stream:
        update(counts("y ~ x + z + f"), table)
    one_column_of_a_partition = 8 * len(ROWS) / 6
    assert 0 < max(task["nbytes"] for task in stream.data) < one_column_of_a_partition


def test_promise_4_a_bad_row_names_its_partition(client, table):
    model = counts().update(ROWS[:100])
    before = model.to_bytes()
    with pytest.raises(ob.DataError, match="partition 7: Column 'y'"):
        update(model, table.assign(y=table.y.mask(table.f == "alone", -1)))
    assert model.to_bytes() == before


def test_promise_5_a_worker_that_dies_changes_no_bit(client, table, local_fit, tmp_path):
    def die_at_the_second_reading(part, partition_info=None):
        if partition_info["number"] == 5:
            with open(tmp_path / "readings", "a") as log:
                log.write("x")
            if (tmp_path / "readings").read_text() == "xx":
                os._exit(1)
        return part

    processes = set(client.run(os.getpid).values())
    model = update(counts(), table.map_partitions(die_at_the_second_reading, meta=table._meta))
    assert processes - set(client.run(os.getpid).values())
    assert model.to_bytes() == local_fit.to_bytes()


def test_the_example_keeps_a_checkpoint_for_each_key(client, tmp_path):
    example, source = runpy.run_path(EXAMPLE), tmp_path / "rows.parquet"
    example["write_deliveries"](source, 900)
    first = example["fit_depots"](client, source, tmp_path)
    slopes, truth = first.xs("km", level=-1), 2 + np.array([1, 2, 3]) * np.log(10) / 2
    assert (abs(slopes["mean"] - truth) < 3 * slopes["sd"]).all()
    assert ob.load(tmp_path / "north%2Feast.npz").summary().equals(first.loc["north/east"])
    assert example["fit_depots"](client, source, tmp_path).equals(first)
