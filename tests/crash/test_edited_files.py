"""No file, even one edited and given a fresh digest, does worse than raise an error of ours."""

import subprocess
import sys
from pathlib import Path

import pytest

import onlinebayes as ob
from onlinebayes.checkpoint import trusted
from onlinebayes.checkpoint.trusted import knows
from tests.contract import saved_cases
from tests.contract.saved_models import FOLDER
from tests.crash.edits import opened, places, sealed

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")

FUZZED = (
    "counts",
    "drift-by",
    "exact-lagging",
    "quantiles-lagging",
    "sur-mixture-lagging",
    "sur-normal-rich",
)
TRIALS = 30


def saved(name):
    return FOLDER / "1" / f"{name}.npz"


def with_level_code(data, code):
    """In the first row of the first table of coded rows, for the first factor."""
    header = opened(data)
    found = [(path, holder[key]) for path, holder, key in places(header, "tree")]
    _, (slot, *_) = dict(found)[".vocabulary.levels[]"]
    rows = next(value for path, value in found if path.endswith((".rows.head", ".memory.rows")))
    rows[0, slot] = code
    return sealed(header)


def assert_refused_or_work(paths):
    command = [sys.executable, "-m", "tests.crash.fuzz_files", "0", str(TRIALS)]
    root = Path(__file__).parents[2]
    run = subprocess.run([*command, *paths], cwd=root, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-300:] + run.stderr[-3000:]
    outcomes = [line.rpartition(" -> ")[2] for line in run.stdout.splitlines()]
    assert len(outcomes) == TRIALS * len(paths)
    assert {"refused", "worked"} <= set(outcomes)


def test_promise_7_edited_files_are_refused_or_work():
    assert_refused_or_work([*map(saved, FUZZED)])


@pytest.mark.parametrize("code", [-1, 0.5, 10**6, float("nan")])
@pytest.mark.parametrize("name", ["counts", "exact-slopes", "quantiles-rich", "sur-t"])
def test_promise_7_an_impossible_level_code_is_refused_on_loading(name, code):
    data = ob.load(saved(name)).to_bytes()
    ob.from_bytes(with_level_code(data, 0))
    with pytest.raises(ob.CheckpointError, match="level codes"):
        ob.from_bytes(with_level_code(data, code))


def test_promise_7_an_edited_checkpoint_is_refused_and_left(tmp_path):
    path = tmp_path / "job.npz"
    header = opened(ob.load(saved("warm-up-sur")).to_bytes())
    (labels, *_) = (h[k] for name, h, k in places(header, "tree") if name.endswith(".labels"))
    labels[0] = -7
    path.write_bytes(data := sealed(header))
    with pytest.raises(ob.CheckpointError, match=r"left as it is.*cluster labels"):
        dict(saved_cases.paused_jobs())["warm-up-sur"].sample(10, checkpoint=path)
    assert path.read_bytes() == data


def test_only_the_very_bytes_that_were_written_here_skip_the_checks(monkeypatch):
    monkeypatch.setattr(trusted, "knows", knows)
    model = ob.load(saved("counts"))
    data, checked = model.to_bytes(), []
    with monkeypatch.context() as patch:
        patch.setattr(type(model.engine), "check", checked.append)
        assert ob.from_bytes(data).n_rows == model.n_rows and not checked
    edited = with_level_code(data, 10**6)
    for _ in range(2):
        with pytest.raises(ob.CheckpointError, match="level codes"):
            ob.from_bytes(edited)
    with pytest.raises(ob.CheckpointError, match="checksum"):
        ob.from_bytes(edited[:-64] + data[-64:])


def test_promise_7_edited_files_of_a_sparse_model_are_refused_or_work(tmp_path):
    formula = "count ~ x + (1 + x | item) + (1 + z | shop:ward)"
    model = ob.NegativeBinomialRegression(formula, seed=0)
    model.update(saved_cases.rows(2900).assign(item="i0", shop=0)).summary()  # dense, and summed
    model.update(saved_cases.rows(900, 1))
    assert model.engine.state.held.sealed
    model.save(tmp_path / "sparse.npz")
    assert_refused_or_work([tmp_path / "sparse.npz"])
