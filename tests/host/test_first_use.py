"""The first calls of a process, made by several threads at once while libraries still load."""

import json
import subprocess
import sys

import pytest

from examples.stream_events import write_events
from tests.host.scripts import ROOT, run


@pytest.mark.parametrize("stagger", [0.0, 0.05])
def test_every_model_starts_at_once(stagger):
    run(f"""
        import time, numpy as np, onlinebayes as ob, polars as pl
        from concurrent.futures import ThreadPoolExecutor

        rng = np.random.default_rng(0)
        rows = dict(x=rng.normal(size=60), y=rng.poisson(5, 60), w=rng.normal(size=60))
        makers = [
            lambda: ob.NegativeBinomialRegression("y ~ x", seed=0).update(rows),
            lambda: ob.QuantileRegression("w ~ x", seed=0).update(pl.DataFrame(rows)),
            lambda: ob.SUR(["y ~ x", "w ~ x"], errors="normal", seed=0).update(rows),
            lambda: ob.NegativeBinomialMCMC("y ~ x", seed=0).update(rows),
            lambda: ob.sur_mle(["y ~ x", "w ~ 1"], rows),
        ]

        def job(number):
            time.sleep({stagger} * number)
            made = makers[number % len(makers)]()
            return made.summary() if hasattr(made, "summary") else made

        tables = list(ThreadPoolExecutor(10).map(job, range(10)))
        assert all(first.equals(second) for first, second in zip(tables, tables[5:]))
    """)


def test_no_module_is_taken_while_another_thread_may_be_importing_it():
    sources = (ROOT / "onlinebayes").rglob("*.py")
    assert [path for path in sources if "sys.modules.get(" in path.read_text()] == []


def test_the_bytewax_example_gives_the_same_forecasts_on_four_workers(tmp_path):
    pytest.importorskip("bytewax")
    write_events(tmp_path / "events.jsonl", 2000)

    def forecasts(workers):
        flow = f"{ROOT / 'examples/bytewax_flow.py'}:build('events.jsonl', '{workers}.jsonl')"
        command = [sys.executable, "-m", "bytewax.run", flow, "-w", workers]
        subprocess.run(command, cwd=tmp_path, check=True)
        events = map(json.loads, (tmp_path / f"{workers}.jsonl").read_text().splitlines())
        return {event["id"]: event["forecast"] for event in events}

    on_four = forecasts("4")
    assert len(on_four) == 2000 and on_four == forecasts("1")
