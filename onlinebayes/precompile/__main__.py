"""Build the kernels into a folder that every user of this installation reads."""

import argparse
import importlib
import os
import pkgutil
import runpy
import sys
import warnings

import onlinebayes
from onlinebayes.errors import FitWarning, MissingExtraError
from onlinebayes.numerics import jit, kernel_cache
from onlinebayes.precompile.exercises import EXERCISES


def unbuilt() -> list[str]:
    """The kernels that nothing in this process has called."""
    for module in pkgutil.walk_packages(onlinebayes.__path__, "onlinebayes."):
        if not module.name.startswith(("onlinebayes.adapters.", "onlinebayes.precompile.")):
            importlib.import_module(module.name)
    return [f"{each.__module__}.{each.__name__}" for each in jit.KERNELS if not each.signatures]


def main() -> None:
    parser = argparse.ArgumentParser("python -m onlinebayes.precompile", description=__doc__)
    parser.add_argument(
        "targets",
        nargs="*",
        help=f"some of {', '.join(EXERCISES)}, or scripts of your own; by default every model",
    )
    targets = parser.parse_args().targets
    for target in targets:
        if target not in EXERCISES and not os.path.isfile(target):
            parser.error(f"{target!r} is neither a script nor one of {', '.join(EXERCISES)}")
    if jit.JIT_DISABLED:
        parser.error("NUMBA_DISABLE_JIT is set, so nothing would be compiled")
    try:
        folder = kernel_cache.start_building()
    except OSError as error:
        parser.error(f"{error}. Set ONLINEBAYES_KERNELS to a folder that you can write.")
    warnings.simplefilter("ignore", FitWarning)
    for target in targets or EXERCISES:
        print(f"Building {target}", flush=True)
        try:
            if target in EXERCISES:
                EXERCISES[target]()
            else:
                sys.argv = [target]
                runpy.run_path(target, run_name="__main__")
        except MissingExtraError as error:
            print(f"Skipped. {error}")
    print(f"{len(list(folder.glob('*.nbc')))} kernels are in {folder}")
    if not targets and (missed := unbuilt()):
        print("No exercise reaches these, which will compile when used:", *missed, sep="\n  ")


if __name__ == "__main__":
    main()
