"""What every benchmark shares: CPU timing on one thread, peers in other interpreters, the table.

Import this module first: it holds BLAS and numba to one thread, here and in the peers.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

for _variable in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ.setdefault(f"{_variable}_NUM_THREADS", "1")
os.environ.setdefault("POLARS_MAX_THREADS", "1")

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
"""Real data, which not every machine has."""

_R_PRELUDE = """
folder <- commandArgs(trailingOnly = TRUE)[1]
args <- jsonlite::fromJSON(file.path(folder, "args.json"))
if (file.exists(file.path(folder, "data.csv")))
  data <- read.csv(file.path(folder, "data.csv"), stringsAsFactors = TRUE)
cpu <- function(expression) sum(system.time(expression)[1:2])
"""
_R_ENDING = """
jsonlite::write_json(result, file.path(folder, "result.json"), auto_unbox = TRUE, digits = NA)
"""
_PYTHON_PRELUDE = """
import json, pathlib, sys, time
import numpy as np, pandas as pd
folder = pathlib.Path(sys.argv[1])
args = json.loads((folder / "args.json").read_text())
if (folder / "data.csv").exists():
    data = pd.read_csv(folder / "data.csv")
"""
_PYTHON_ENDING = """
(folder / "result.json").write_text(json.dumps(result, default=lambda value: value.tolist()))
"""


class Result(NamedTuple):
    """One line of the table. `theirs` is None where the peer is missing or there is none."""

    case: str
    ours: float
    theirs: float | None = None
    target: float | None = None
    peer: str = ""
    unit: str = "s"  # more is better for a rate, such as "ESS/s"; less is better for the rest

    @property
    def ratio(self) -> float | None:
        """How many times better than the peer we are."""
        if self.theirs is None:
            return None
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours


def timed(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median CPU seconds of a call, and its last result. Compile beforehand."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
    return sorted(seconds)[len(seconds) // 2], result


def least_seconds(function: Callable[[], Any], most_runs: int = 7, budget: float = 2.0) -> float:
    """Of several runs, which stop once they have taken the `budget`."""
    seconds: list[float] = []
    while len(seconds) < most_runs and sum(seconds) < budget:
        seconds.append(timed(function)[0])
    return min(seconds)


def run_r(
    script: str,
    data: Any = None,
    packages: Iterable[str] = (),
    rscript: str = "Rscript",
    **args: Any,
) -> Any:
    """Run R code that sets `result`. It sees `data`, `args` and `cpu(expression)`.

    Returns None, with a message, if R or one of `packages` is missing.
    """
    names = ["jsonlite", *packages]
    loading = "".join(f"suppressMessages(library({name}));" for name in names)
    if not shutil.which(rscript) or _call([rscript, "-e", loading]).returncode:
        return skip(f"R with {', '.join(names)}")
    return _run([rscript], loading + _R_PRELUDE + script + _R_ENDING, data, args)


def run_pymc(script: str, data: Any = None, **args: Any) -> Any:
    """Run Python code that sets `result`, in the interpreter that PYMC_PYTHON names.

    It sees `data`, `args`, `np`, `pd` and `time`. Returns None, with a message, if there is none.
    """
    if "PYMC_PYTHON" not in os.environ:
        return skip("PyMC (set PYMC_PYTHON to an interpreter that has pymc and nutpie)")
    return _run([os.environ["PYMC_PYTHON"]], _PYTHON_PRELUDE + script + _PYTHON_ENDING, data, args)


def skip(peer: str) -> None:
    """Say that a peer is missing."""
    print(f"Skipped, as it is not installed: {peer}", file=sys.stderr)


def report(title: str, results: Iterable[Result]) -> None:
    """Print a Markdown table, each line as soon as it is measured."""
    print(f"\n## {title}\n\n| Case | Ours | Peer | Ratio | Target |\n|---|---|---|---|---|")
    for result in results:
        theirs = ratio = target = ""
        if result.ratio is not None:
            theirs = f"{result.peer} {_figure(result.theirs)} {result.unit}".strip()
            ratio = f"{_figure(result.ratio)}x"
        if result.target is not None:
            missed = result.ratio is not None and result.ratio < result.target
            target = f"{result.target:.3g}x" + (", missed" if missed else "")
        ours = f"{_figure(result.ours)} {result.unit}"
        print(f"| {result.case} | {ours} | {theirs} | {ratio} | {target} |", flush=True)


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _call(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)


def _run(interpreter: list[str], script: str, data: Any, args: Mapping[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "script").write_text(script)
        (folder / "args.json").write_text(json.dumps(args))
        if data is not None:
            data.to_csv(folder / "data.csv", index=False)
        finished = _call([*interpreter, str(folder / "script"), name])
        if finished.returncode:
            raise RuntimeError(f"The peer's script failed:\n{finished.stderr[-4000:]}")
        return json.loads((folder / "result.json").read_text())
