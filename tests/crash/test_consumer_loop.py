"""The example consumer, really killed while it learns and saves."""

import json
import os
import signal
import time

import numpy as np
import pytest

import onlinebayes as ob
from examples.consumer_loop import consume
from examples.stream_events import write_events
from onlinebayes.numerics.threads import one_blas_thread
from tests.crash.test_killed_runs import forked, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def saved_rows(path):
    return ob.load(path).n_rows if path.exists() else 0


def test_promises_5_and_6_a_killed_consumer_neither_loses_nor_repeats_a_row(tmp_path):
    log, checkpoint = tmp_path / "events.jsonl", tmp_path / "model.npz"
    write_events(log, 40_000)
    text, rng, stops = log.read_bytes(), np.random.default_rng(0), []
    with one_blas_thread():
        unbroken = consume(log, tmp_path / "unbroken.npz")
        for _ in range(8):
            before = min(saved_rows(checkpoint), 39_999)
            with forked(lambda: consume(log, checkpoint, 0)) as process:
                wait_until(lambda before=before: saved_rows(checkpoint) > before)
                time.sleep(rng.uniform(0, 0.01))
                os.kill(process, signal.SIGKILL)
            model = ob.load(checkpoint)
            assert text[: model.metadata["offset"]].count(b"\n") == model.n_rows
            stops.append(model.n_rows)
        recovered = consume(log, checkpoint)
    assert len({stop for stop in stops if 0 < stop < 40_000}) >= 2
    assert recovered.n_rows == 40_000
    assert recovered.to_bytes() == unbroken.to_bytes()


def test_a_line_that_is_still_being_written_is_learned_once_it_is_whole(tmp_path):
    log, checkpoint = tmp_path / "events.jsonl", tmp_path / "model.npz"
    line = json.dumps({"store": "north", "hour": 3, "promotion": False, "sales": 12}) + "\n"
    log.write_text(line * 5 + line[:-3])
    assert consume(log, checkpoint).n_rows == 5
    log.write_text(line * 7)
    assert consume(log, checkpoint).n_rows == 7
