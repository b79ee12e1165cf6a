"""One thread learns while others predict and take snapshots."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("river")

from onlinebayes.adapters.river import NegativeBinomialRegressor, QuantileRegressor

PROBE = {"a": 0.7, "b": -1.2, "g": "q"}


def rows(count):
    """New features and levels come on the way, so that the model changes shape."""
    rng = np.random.default_rng(0)
    for i in range(count):
        x = {"a": rng.normal(), "b": rng.normal(), "g": "pqrs"[rng.integers(1 + 4 * i // count)]}
        yield x | {f"late{i // 500}": 1.0}, int(rng.poisson(np.exp(2 + 0.3 * x["a"])))


def while_learning(learn, *readers):
    """Each reader's results, from as many calls as fit into the learning."""
    started, done = threading.Barrier(len(readers) + 1), threading.Event()

    def repeat(read):
        started.wait()
        found = [read()]
        while not done.is_set():
            found.append(read())
        return found

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(len(readers)) as pool:
        futures = [pool.submit(repeat, read) for read in readers]
        try:
            started.wait()
            learn()
        finally:
            done.set()
            sys.setswitchinterval(interval)
    return [future.result() for future in futures]


@pytest.mark.parametrize("terms", [None, "s(a) + b + g"])
def test_promise_5_readers_see_only_states_that_one_thread_would_have(terms):
    alone, shared = (NegativeBinomialRegressor(terms, seed=0) for _ in range(2))
    expected = [alone.predict_one(PROBE)]
    for x, y in rows(1500):
        alone.learn_one(x, y)
        expected.append(alone.predict_one(PROBE))

    forecasts, copies = while_learning(
        lambda: [shared.learn_one(x, y) for x, y in rows(1500)],
        lambda: shared.predict_one(PROBE),
        lambda: pickle.loads(pickle.dumps(shared)),
    )
    assert set(forecasts) <= set(expected) and len(set(forecasts)) > 1
    assert all(each.predict_one(PROBE) == expected[each.model.n_rows] for each in copies)
    assert shared.model.to_bytes() == alone.model.to_bytes()


@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
def test_promise_4_a_chain_keeps_every_row_while_another_thread_refreshes_it():
    alone, shared = QuantileRegressor(seed=0), QuantileRegressor(seed=0)
    for x, y in rows(1500):
        alone.learn_one(x, y)
    (forecasts,) = while_learning(
        lambda: [shared.learn_one(x, y) for x, y in rows(1500)], lambda: shared.predict_one(PROBE)
    )
    assert np.isfinite(forecasts).all() and shared.model.n_rows == 1500
    ours, theirs = shared.model.summary().loc[0.5], alone.model.summary().loc[0.5]
    assert (abs(ours["mean"] - theirs["mean"]) < 0.3 * theirs["sd"]).all()
