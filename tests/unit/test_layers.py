"""Imports point down the list of layers, and heavy libraries load late."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import onlinebayes

LAYERS = [
    "precompile",
    "adapters",
    "models",
    "distributed",
    "engines",
    "posterior",
    "families",
    "checkpoint",
    "design",
    "numerics",
    "on_demand",
    "records",
    "errors",
]
PACKAGE = Path(onlinebayes.__file__).parent


def test_imports_point_down():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("onlinebayes."):
                target = node.module.split(".")[1]
                if layer != "__init__" and LAYERS.index(target) < LAYERS.index(layer):
                    upward.append(f"{path.relative_to(PACKAGE)} imports {node.module}")
    assert upward == []


def test_importing_the_package_loads_no_heavy_library():
    heavy = {"pandas", "xarray", "arviz_stats", "matplotlib", "river", "dask", "scipy.stats"}
    heavy |= {"sklearn"}
    code = f"import sys, onlinebayes; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("layer", ["adapters", "distributed"])
def test_engines_are_reached_through_their_protocol_alone(layer):
    """No private attribute of a model or an engine is read, and no engine's own module imported."""
    shared = "engine", "recipe", "merger", "metadata", "screening.screen"
    protocol = {f"onlinebayes.engines.{name}" for name in shared}
    found = []
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("onlinebayes.engines"):
                found += [] if node.module in protocol else [node.module]
            elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                owner = ast.unparse(node.value)
                found += (
                    [ast.unparse(node)] if owner.endswith(("model", "engine", "encoder")) else []
                )
    assert found == []
