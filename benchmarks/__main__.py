"""Run the named benchmarks, or all of them, each in a process of its own."""

import subprocess
import sys
from pathlib import Path


def main(names):
    folder = Path(__file__).parent
    known = sorted(p.stem for p in folder.glob("[!_]*.py") if "__main__" in p.read_text())
    if unknown := set(names) - set(known):
        sys.exit(f"No benchmark is called {', '.join(unknown)}. There are: {', '.join(known)}.")
    commands = ([sys.executable, "-m", f"benchmarks.{name}"] for name in names or known)
    sys.exit(max(subprocess.run(each, check=False).returncode for each in commands))


if __name__ == "__main__":
    main(sys.argv[1:])
