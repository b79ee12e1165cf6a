"""Draw docs/pictures/: python docs/draw_pictures.py

It runs the programs in the tutorial and the README, and so prints the tutorial's tables too.
"""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).resolve().parent
DOTS_AN_INCH = 80
COLOURS = 32  # a palette makes a picture much smaller
_PROGRAM = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run(page):
    names = {}
    for code in _PROGRAM.findall(page.read_text(encoding="utf-8")):
        exec(code, names)
    return names


if __name__ == "__main__":
    matplotlib.use("agg")
    matplotlib.rcParams["savefig.dpi"] = DOTS_AN_INCH
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run(DOCS / "tutorial.md")
        run(DOCS.parent / "README.md")["model"].plot().savefig("rides.png")
        for path in Path().glob("*.png"):
            small = Image.open(path).convert("RGB").quantize(COLOURS, Image.Quantize.FASTOCTREE)
            small.save(DOCS / "pictures" / path.name, optimize=True)
