"""The example's loop of quantile forecasts, really killed while it runs."""

import os
import signal

import pytest

from examples.live_p90 import event_log, serve, simulate
from onlinebayes.numerics.threads import one_blas_thread
from tests.crash.test_consumer_loop import saved_rows
from tests.crash.test_killed_runs import forked, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def test_promises_5_and_6_a_killed_loop_gives_the_same_forecasts(tmp_path):
    flights = simulate()
    events = list(event_log(flights))
    checkpoint = tmp_path / "killed/p90.npz"
    with one_blas_thread():
        unbroken = serve(events, tmp_path / "unbroken")
        for n_rows in (1000, 3000):
            with forked(lambda: serve(events, checkpoint.parent)) as process:
                wait_until(lambda n_rows=n_rows: saved_rows(checkpoint) > n_rows)
                os.kill(process, signal.SIGKILL)
        recovered = serve(events, checkpoint.parent)
    assert recovered.equals(unbroken)
    assert (flights.delay[unbroken.index] <= unbroken).mean() == pytest.approx(0.9, abs=0.02)
