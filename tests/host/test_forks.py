"""A child forked beside busy threads gets whole models, and locks that it can take."""

import contextlib
import copy
import multiprocessing
import os
import signal
import threading
import time

import pytest
from numba.core.compiler_lock import global_compiler_lock

import onlinebayes as ob
from onlinebayes.numerics.forks import forks_allowed, model_lock
from tests.contract.cases import table
from tests.host.scripts import run

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork"),
    pytest.mark.filterwarnings("ignore:.*fork", "ignore::onlinebayes.FitWarning"),
]
ROWS = table(3000)


def in_a_child(function):
    """The child's exit status: None if it hung."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(30)
    status = child.exitcode
    child.kill()
    return status


@contextlib.contextmanager
def repeating(*functions):
    stop = threading.Event()

    def repeat(function):
        while not stop.is_set():
            function()

    threads = [threading.Thread(target=repeat, args=[function]) for function in functions]
    for thread in threads:
        thread.start()
    try:
        time.sleep(0.1)
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def test_a_child_gets_the_model_as_it_was_between_two_updates():
    def new():
        return ob.NegativeBinomialRegression("count ~ s(z)", seed=0).update(ROWS)

    model, twin = new(), new()
    new().update(ROWS).predict(ROWS)

    def compare():
        while twin.n_rows < model.n_rows:
            twin.update(ROWS)
        assert (model.update(ROWS).predict(ROWS) == twin.update(ROWS).predict(ROWS)).all()

    with repeating(lambda: model.update(ROWS)):
        assert in_a_child(compare) == 0


def test_a_fork_waits_for_changes_under_two_locks_taken_in_either_order():
    locks, halves = [model_lock(), model_lock()], [0, 0]
    for outer, inner in (locks, locks[::-1]):

        def change(outer=outer, inner=inner):
            with outer:
                halves[0] += 1
                time.sleep(0.02)
                with inner, global_compiler_lock:
                    model_lock()
                    halves[1] += 1
            time.sleep(0.001)

        def check():
            with locks[0], locks[1], global_compiler_lock:
                assert halves[0] == halves[1]

        with repeating(change):
            assert in_a_child(check) == 0


def test_a_fork_passes_threads_that_learn_single_rows_and_make_new_models():
    row = ROWS[:1].to_dict("records")[0]
    model = ob.NegativeBinomialRegression("count ~ x").update(ROWS).update(row)
    model.predict(row)
    with repeating(lambda: model.update(row), lambda: copy.deepcopy(model).update(ROWS)):
        assert in_a_child(lambda: model.update(row).predict(row)) == 0


def test_a_fork_does_not_wait_for_a_long_run_and_the_child_can_go_on_with_it(tmp_path):
    def new():
        return ob.QuantileRegression("y ~ x", seed=0).update(ROWS)

    new().sample(10).draws()
    model = new()
    options = {"checkpoint": tmp_path / "run.npz", "max_seconds": 3}
    sampling = threading.Thread(target=model.sample, args=[10**9], kwargs=options)
    sampling.start()
    time.sleep(0.2)
    forked_in_time = multiprocessing.Value("b", False)

    def go_on():
        forked_in_time.value = time.monotonic() < deadline
        total = len(model.sample(1).draws()) // 4 + 100
        assert model.sample(total).draws().equals(new().sample(total).draws())
        os.kill(os.getpid(), signal.SIGTERM)  # which the parent's run is holding back
        time.sleep(5)

    deadline = time.monotonic() + 2
    assert in_a_child(go_on) == -signal.SIGTERM and forked_in_time.value
    sampling.join()


def test_a_thread_may_wait_for_another_that_forks():
    """As a call to Dask does, if a task starts a process."""
    lock, statuses = model_lock(), []
    worker = threading.Thread(target=lambda: statuses.append(in_a_child(lock.acquire)))
    with lock, forks_allowed():
        worker.start()
        worker.join(30)
    assert statuses == [0]


def test_a_fork_waits_for_a_late_import():
    run("""
        import os, signal, sys, threading, time, onlinebayes
        threading.Thread(target=__import__, args=["pandas"]).start()
        while "pandas" not in sys.modules:
            time.sleep(0.001)
        if not os.fork():
            signal.alarm(20)
            import pandas
            os._exit(len(pandas.DataFrame()))
        assert os.wait()[1] == 0
    """)
