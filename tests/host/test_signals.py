"""Signals reach the host once, after every run has saved."""

import os
import signal
import textwrap

import pytest

import onlinebayes as ob
from tests.host.scripts import run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="no signals between processes")

PRELUDE = """
import os, signal, sys, threading, time
from tests.contract.cases import table
import onlinebayes as ob

def endless(path):
    model = ob.QuantileRegression("y ~ x", seed=1).update(table())
    model.sample(10**9, checkpoint=path, checkpoint_every=3600, max_seconds=60)

def send_once_running(number, *paths):
    while not all(os.path.exists(f".{path}.lock") for path in paths):
        time.sleep(0.01)
    time.sleep(0.5)
    os.kill(os.getpid(), number)

def start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread

ob.QuantileRegression("y ~ x").update(table()).sample(10)
"""


def script(code, folder, status=0):
    return run(PRELUDE + textwrap.dedent(code), status, cwd=folder)


@pytest.mark.parametrize("main", ["endless('c')", "start(endless, 'c').join()"])
def test_promise_6_sigterm_saves_the_runs_of_all_threads_and_then_ends_them(tmp_path, main):
    code = f"""
        start(endless, "a"), start(endless, "b")
        start(send_once_running, signal.SIGTERM, "a", "b", "c")
        {main}
        print("A run that was cut short returned.")
    """
    assert script(code, tmp_path, -signal.SIGTERM) == ""
    assert all(ob.load(tmp_path / name).n_rows == 240 for name in "abc")


def test_the_hosts_sigterm_handler_runs_after_the_save_and_stays_in_place(tmp_path):
    code = """
        seen = []
        signal.signal(signal.SIGTERM, lambda *_: seen.append(os.path.exists("a")))
        start(send_once_running, signal.SIGTERM, "a")
        start(endless, "a").join()
        time.sleep(0.1)
        signal.raise_signal(signal.SIGTERM)
        print(seen)
    """
    assert script(code, tmp_path) == "[True, True]"


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_one_signal_reaches_an_asyncio_handler_once(tmp_path, name):
    code = f"""
        import asyncio
        async def main():
            asyncio.get_running_loop().add_signal_handler(signal.{name}, print, "handled")
            start(send_once_running, signal.{name}, "a")
            endless("a")
            await asyncio.sleep(0.2)
        asyncio.run(main())
    """
    assert script(code, tmp_path) == "handled"
    assert ob.load(tmp_path / "a").n_rows == 240
