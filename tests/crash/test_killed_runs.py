"""Real processes, really killed. Each is forked from this one, so its kernels are compiled."""

import contextlib
import itertools
import os
import resource
import signal
import time
import traceback

import numpy as np
import pytest

import onlinebayes as ob
from onlinebayes.engines.chains import run
from onlinebayes.numerics.threads import one_blas_thread
from tests.contract.cases import each, table

pytestmark = [
    pytest.mark.filterwarnings("ignore:The chains"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]

KILLS = 50
KILLED = ("median", "quantiles-rich", "sur-normal-rich", "sur-t", "sur-mixture-rich")
ROWS = table(150).sort_values("g")  # so that the design grows from one run to the next
two_families = each(lambda case: case.name in ("median", "sur-mixture"))


@pytest.fixture(autouse=True)
def short_blocks(case, monkeypatch):
    """Of about 50 sweeps, so that small runs can stop in warm-up too, as large ones do."""
    width = case.new().update(ROWS).engine.present()[1].width
    monkeypatch.setattr(run, "_BLOCK_VALUES", 50 * width)
    with one_blas_thread():  # or each child starts BLAS's threads again
        yield


def script(case, path, every=0):
    model = case.new(chains=2)
    for start in range(0, len(ROWS), 50):
        model.update(ROWS[start : start + 50])
        model.sample(100, checkpoint=path, checkpoint_every=every)
    return model


@contextlib.contextmanager
def forked(function):
    """Yields the process's id, and kills it on leaving unless it has been waited for."""
    process = os.fork()
    if not process:
        status = 1
        try:
            function()
            status = 0
        except KeyboardInterrupt:
            status = 130
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    try:
        yield process
    finally:
        with contextlib.suppress(ChildProcessError):
            if not os.waitpid(process, os.WNOHANG)[0]:
                end(process, signal.SIGKILL)


def end(process, number):
    os.kill(process, number)
    return exit_status(process)


def exit_status(process):
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@each(lambda case: case.name in KILLED)
def test_promises_5_and_6_fifty_kills_change_no_bit(case, tmp_path):
    """Each killed script is run again from its file, and killed again, until one finishes."""
    expected, path = script(case, None).draws(), tmp_path / "run.npz"
    assert script(case, path).draws().equals(expected)
    path.unlink()
    with forked(lambda: script(case, path)) as process:
        started = time.monotonic()
        assert exit_status(process) == 0
    whole, rng = time.monotonic() - started, np.random.default_rng(0)
    path.unlink()
    kills = in_warm_up = 0
    while kills < KILLS or not in_warm_up:
        with forked(lambda: script(case, path)) as process:
            time.sleep(rng.uniform(0, 0.7 * whole))
            status = end(process, signal.SIGKILL)
        assert status in (0, -signal.SIGKILL) and kills < 4 * KILLS
        kills += status != 0
        state = ob.load(path).engine.state if path.exists() else None
        in_warm_up += bool(state and state.ensemble.run.warming)
        if state and (state.progress[::2] == (len(ROWS), 100) or kills >= KILLS):
            assert script(case, path).draws().equals(expected)
            assert os.listdir(tmp_path) == ["run.npz"]
            path.unlink()


@two_families
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_promise_6_a_kill_inside_each_write_loses_only_that_save(case, tmp_path, call):
    expected, path, real = script(case, None).draws(), tmp_path / "run.npz", getattr(os, call)

    def die_in_a_later_write():
        calls = itertools.count()

        def fatal(*arguments):
            if next(calls) == 6:
                os.kill(os.getpid(), signal.SIGKILL)
            real(*arguments)

        setattr(os, call, fatal)
        script(case, path)

    with forked(die_in_a_later_write) as process:
        assert exit_status(process) == -signal.SIGKILL
    assert (tmp_path / ".run.npz.tmp").exists() and ob.load(path).n_rows
    assert script(case, path).draws().equals(expected)
    assert os.listdir(tmp_path) == ["run.npz"]


@two_families
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_promise_6_a_signal_saves_the_run_and_then_ends_it(case, tmp_path, number, status):
    path = tmp_path / "run.npz"
    case.new().update(ROWS).sample(10)

    def endless():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = case.new().update(ROWS).sample(10)
        model.sample(10**9, checkpoint=path, checkpoint_every=3600)

    with forked(endless) as process:
        wait_until((tmp_path / ".run.npz.lock").exists)
        time.sleep(0.2)
        assert end(process, number) == status
    saved = ob.load(path).draws()
    assert saved.equals(case.new().update(ROWS).sample(len(saved) // 4).draws())


@two_families
def test_promise_6_a_running_file_can_be_read_but_not_written(case, tmp_path):
    path, model = tmp_path / "run.npz", case.new().update(ROWS).sample(10)
    with forked(lambda: model.sample(10**9, checkpoint=path, checkpoint_every=0)):
        wait_until(path.exists)
        for write in (lambda: model.sample(checkpoint=path), lambda: model.save(path)):
            with pytest.raises(ob.CheckpointError, match="Another run"):
                write()
        seen = set()
        wait_until(lambda: seen.add(ob.load(path).engine.state.progress) or len(seen) > 5)
    assert len(model.sample(10, checkpoint=path).draws()) > 40


@two_families
@pytest.mark.parametrize("every", [0, 30])
def test_promise_6_a_full_disk_keeps_the_last_file_and_the_run(case, tmp_path, every):
    path = tmp_path / "run.npz"
    model = case.new().update(ROWS).sample(10, checkpoint=path)
    good, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) // 2, limits[1]))
    try:
        with pytest.raises(ob.CheckpointError, match="Cannot write"):
            model.sample(1200, checkpoint=path, checkpoint_every=every)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == good and os.listdir(tmp_path) == ["run.npz"]
    assert model.sample(1200).draws().equals(case.new().update(ROWS).sample(1200).draws())
