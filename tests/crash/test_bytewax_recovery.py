"""The example dataflow, run by Bytewax's own commands and really killed."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from examples.stream_events import write_events

pytest.importorskip("bytewax")

FLOW = Path(__file__).parents[2] / "examples" / "bytewax_flow.py"
EVENTS = 120_000


def start(folder, output, *options):
    flow = f"{FLOW}:build('events.jsonl', '{output}')"
    return subprocess.Popen([sys.executable, "-m", "bytewax.run", flow, *options], cwd=folder)


def size(path):
    return path.stat().st_size if path.exists() else 0


def test_promises_5_and_6_a_dataflow_killed_twice_writes_what_an_unbroken_one_does(tmp_path):
    write_events(tmp_path / "events.jsonl", EVENTS)
    assert start(tmp_path, "unbroken.jsonl").wait() == 0
    expected, output = (tmp_path / "unbroken.jsonl").read_bytes(), tmp_path / "killed.jsonl"

    (tmp_path / "recovery").mkdir()
    subprocess.run(
        [sys.executable, "-m", "bytewax.recovery", "recovery", "1"], cwd=tmp_path, check=True
    )
    recovery = "-r", "recovery", "-s", "1", "-b", "0"
    for share in (0.3, 0.6):
        process = start(tmp_path, output.name, *recovery)
        try:
            run_slowly(process, output, share * len(expected))
        finally:
            process.kill()
        assert process.wait() == -signal.SIGKILL
        assert 0 < size(output) < len(expected)

    # Spoil the first event: only a run that resumes from a snapshot gets past it.
    with open(tmp_path / "events.jsonl", "r+b") as events:
        events.write(b"spoilt")
    assert start(tmp_path, output.name, *recovery).wait() == 0
    found = output.read_bytes()
    assert sorted(json.loads(line)["id"] for line in found.splitlines()) == list(range(EVENTS))
    assert found == expected


def run_slowly(process, output, end):
    """Until the output has so many bytes, with a pause on the way that makes a snapshot due."""
    for goal, pause in ((end - 10**6, 1.1), (end, 0)):
        while process.poll() is None and size(output) < goal:
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)
        time.sleep(pause)
        process.send_signal(signal.SIGCONT)
