"""The progress bar of a run."""

import math
import sys
from typing import Any

from onlinebayes.engines.chains.run import Run

_QUIET_SECONDS = 2.0  # a shorter run is over before anyone wonders


class ProgressBar:
    """Shown if `wanted`; if that is None, only when the run is long and someone is watching."""

    def __init__(self, wanted: bool | None, started: float) -> None:
        self._bar: Any = None
        self._shown_from = -math.inf if wanted else math.inf
        if wanted is None and _someone_is_watching():
            self._shown_from = started + _QUIET_SECONDS

    def show(self, run: Run, goal: int, now: float) -> None:
        """`goal` is the sweeps wanted after warm-up, as far as that is known."""
        if now < self._shown_from:
            return
        done = run.warm_up_sweeps + run.shown
        total = sum(run.stages or ()) + max(goal, run.shown)
        phase = "warming up" if run.warming else "sampling"
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(desc=phase, total=total, initial=done, unit=" sweeps")
        self._bar.total = total
        self._bar.set_description(phase, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _someone_is_watching() -> bool:
    in_notebook = "ipykernel" in sys.modules
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())
