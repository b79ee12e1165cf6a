"""Imports point down the list of layers, and heavy libraries load late."""

import ast
import subprocess
import sys
from pathlib import Path

import onlinebayes

LAYERS = [
    ("adapters",),
    ("models", "distributed"),
    ("engines", "posterior", "families"),
    ("checkpoint",),
    ("design",),
    ("numerics",),
    ("records",),
    ("errors",),
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}
PACKAGE = Path(onlinebayes.__file__).parent


def test_imports_point_down():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("onlinebayes."):
                target = node.module.split(".")[1]
                if layer != "__init__" and DEPTHS[target] < DEPTHS[layer]:
                    upward.append(f"{path.relative_to(PACKAGE)} imports {node.module}")
    assert upward == []


def test_importing_the_package_loads_no_heavy_library():
    heavy = {"pandas", "xarray", "arviz_stats", "matplotlib", "river", "dask", "scipy.stats"}
    code = f"import sys, onlinebayes; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
