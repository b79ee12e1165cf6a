"""This checkout against the released commit, case by case, in turns on one core.

    python -m benchmarks.released [words that a case's name must have]

Each side runs in a process of its own. They take turns, and each keeps its least CPU time, so that
other work on the machine counts against neither. Chains are timed for each effective draw.
"""

from benchmarks import harness  # isort: skip

import atexit
import compileall
import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASED = "18237f4"
ROOT = Path(__file__).parents[1]
ROUNDS = int(os.environ.get("ROUNDS", 9))
TARGET = 0.95


@contextlib.contextmanager
def worker(folder):
    """Yields a function from a line to the worker's answer."""
    compileall.compile_dir(Path(folder, "onlinebayes"), quiet=1)  # as installing it would
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-P", str(Path(__file__).with_name("released_cases.py"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, **pipes) as process:

        def ask(line):
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield ask


@functools.cache
def released_copy():
    """A folder with the released package. It lasts until this process ends."""
    scratch = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, scratch)
    archive = subprocess.check_output(["git", "archive", RELEASED, "onlinebayes"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    return scratch


def results(words):
    with worker(ROOT) as ours, worker(released_copy()) as theirs:
        for name in ours("").split(";"):
            if all(word in name for word in words):
                times = [(float(ours(name)), float(theirs(name))) for _ in range(ROUNDS)]
                now, then = (1000 * min(each) for each in zip(*times, strict=True))
                yield harness.Result(name, now, then, TARGET, "released", "ms")


if __name__ == "__main__":
    harness.report("Against the released commit", results(sys.argv[1:]))
