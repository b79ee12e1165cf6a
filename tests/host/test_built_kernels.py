"""Kernels built by one Unix user, as in an image, and read by another."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.host.scripts import ROOT, run

NOBODY = 65534
APP = """
import onlinebayes as ob
from numba.core import event

with event.install_recorder("numba:compile") as compilations:
    model = ob.NegativeBinomialRegression("y ~ x").update({"x": [1, 2, 4, 3], "y": [1, 2, 4, 3]})
    slope = model.summary().loc["x", "mean"]
print(len(compilations.buffer), slope)
"""


@pytest.fixture
def image():
    """A copy of the package that every user can read. pytest's own folders are private."""
    if not hasattr(os, "geteuid") or os.geteuid():
        pytest.skip("Only root can become another user.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        unwanted = shutil.ignore_patterns("__pycache__", "__kernels__")
        shutil.copytree(ROOT / "onlinebayes", folder / "onlinebayes", ignore=unwanted)
        (folder / "app.py").write_text(APP)
        for path in folder, *folder.rglob("*"):
            path.chmod(0o755)
        yield folder


def test_another_user_who_can_write_nowhere_compiles_nothing(image):
    variables = {"PYTHONPATH": str(image), "NUMBA_CACHE_DIR": "", "HOME": str(image)}
    build = """
        import os, runpy, sys
        os.umask(0o077)
        sys.argv[1:] = ["app.py"]
        runpy.run_module("onlinebayes.precompile", run_name="__main__")
        print(*(name for name in sys.modules if not name.startswith(("onlinebayes", "__"))))
    """
    _, answer, _, libraries = run(build, cwd=image, **variables).splitlines()
    n_compiled, slope = answer.split()
    assert int(n_compiled) > 0
    # Python and its libraries may be private to root, so they are loaded before the user changes.
    start = f"""
        import contextlib, importlib, os
        for name in {libraries.split()}:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        os.setgroups([])
        os.setgid({NOBODY})
        os.setuid({NOBODY})
        import app
    """
    assert run(start, cwd=image, **variables).split() == ["0", slope]
