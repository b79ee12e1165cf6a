"""The cache on disk, tried on a copy of the package that has one small kernel more."""

import shutil

import pytest

from tests.host.scripts import ROOT, run

KERNEL = """
from onlinebayes.numerics.jit import kernel
from onlinebayes.probe.constants.factor import FACTOR

@kernel
def scaled(x):
    return FACTOR * x
"""


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "onlinebayes"
    shutil.copytree(ROOT / "onlinebayes", copy, ignore=shutil.ignore_patterns("*.nb[ci]"))
    (copy / "probe/constants").mkdir(parents=True)
    (copy / "probe/kernels.py").write_text(KERNEL)
    (copy / "probe/constants/factor.py").write_text("FACTOR = 2")
    return copy


def call(package, first=""):
    """The kernel's answer, and whether it came from the cache."""
    code = f"""
        {first}
        from onlinebayes.probe.kernels import scaled
        print(scaled(21), bool(scaled.stats.cache_hits))
    """
    return run(code, cwd=package.parent, PYTHONPATH=str(package.parent), NUMBA_CACHE_DIR="")


def cached(package):
    return list((package / "probe/__pycache__").glob("*.nb*"))


def test_a_constant_in_any_file_dates_the_cache_and_stale_files_go(package):
    assert call(package) == "42 False"
    assert call(package) == "42 True"
    (package / "probe/constants/factor.py").write_text("FACTOR = 10")
    assert call(package) == "210 False"
    assert len(cached(package)) == 1


def test_a_damaged_file_is_replaced(package):
    call(package)
    (path,) = cached(package)
    good = path.read_bytes()
    for damaged in (b"", good[:1000] + bytes(200) + good[1200:]):
        path.write_bytes(damaged)
        assert call(package) == "42 False"
    assert call(package) == "42 True"


def test_a_full_disk_costs_only_the_cache(package):
    pytest.importorskip("resource")
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert call(package, f"import sys; sys.dont_write_bytecode = True; {full}") == "42 False"
    assert cached(package) == []


def build(package, *targets, status=0):
    """The command, under a mask that would hide its files from other users."""
    code = f"""
        import os, runpy, sys
        os.umask(0o077)
        sys.argv[1:] = {list(targets)}
        runpy.run_module("onlinebayes.precompile", run_name="__main__")
    """
    return run(code, status, package.parent, PYTHONPATH=str(package.parent), NUMBA_CACHE_DIR="")


@pytest.mark.parametrize("compiled_before", [False, True])
def test_built_kernels_serve_a_user_who_can_write_nowhere(package, compiled_before):
    script = package.parent / "app.py"
    script.write_text("from onlinebayes.probe.kernels import scaled; scaled(1)")
    if compiled_before:
        call(package)
    assert "1 kernels are in" in build(package, "app.py")
    (built,) = (package / "__kernels__").iterdir()
    assert built.stat().st_mode & 0o004 and built.parent.stat().st_mode & 0o005 == 0o005
    shutil.rmtree(package / "probe/__pycache__")
    refuse = "import tempfile; tempfile.TemporaryFile = lambda dir: open(dir, 'w')"
    assert call(package, refuse) == "42 True"


def test_a_kernel_that_the_build_missed_is_named(package):
    (package / "__kernels__").mkdir()
    show = "import warnings; warnings.showwarning = lambda message, *_: print(message)"
    assert "probe.kernels.scaled" in call(package, show)
    (package / "probe/__init__.py").touch()
    listing = "from onlinebayes.precompile.__main__ import unbuilt; print(unbuilt())"
    assert "'onlinebayes.probe.kernels.scaled'" in call(package, listing)
    build(package, "no-such-model", status=2)
