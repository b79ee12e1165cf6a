"""How long chains run: to a total or to convergence, pausing for the clock and for signals."""

import contextlib
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from onlinebayes.engines.chains.run import Map, Run, Stepper
from onlinebayes.engines.chains.sampler import Sampler
from onlinebayes.engines.chains.saver import Saver
from onlinebayes.engines.chains.signals import held_signals
from onlinebayes.errors import OptionError
from onlinebayes.numerics.threads import cores
from onlinebayes.posterior.diagnostics import Diagnostics

TARGET_ESS = 1000
TARGET_R_HAT = 1.01
_QUIET_SECONDS = 2.0


@dataclass(frozen=True)
class Request:
    """The arguments of one call to `sample`."""

    total_draws: int | None = None
    checkpoint_every: float = 30
    max_seconds: float | None = None
    threads: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name in ("total_draws", "threads"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        for name in ("checkpoint_every", "max_seconds"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and float(value) >= 0):
                raise OptionError(f"{name} must be a number of seconds, not {value!r}.")


def whole_number(name: str, value: Any) -> int:
    """An option that counts something. `1e4` will do."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < 1:
        raise OptionError(f"{name} must be a whole number, 1 or more, not {value!r}.")
    return int(value)


def has_converged(diagnostics: Diagnostics) -> bool:
    return bool((diagnostics.ess >= TARGET_ESS).all() and (diagnostics.r_hat <= TARGET_R_HAT).all())


def drive(
    begin: Callable[[], tuple[Sampler[Any], Run]],
    judge: Callable[[], Diagnostics],
    request: Request,
    saver: Saver | None = None,
) -> None:
    """Advance the run that `begin` gives. `judge` diagnoses the draws that the run shows."""
    started = saved_at = time.monotonic()
    numbers = (signal.SIGINT, signal.SIGTERM) if saver else (signal.SIGINT,)
    with held_signals(*numbers) as caught:
        sampler, run = begin()
        with _threads(request, run) as mapper, contextlib.closing(_Bar(request, started)) as bar:
            stepper = Stepper(sampler, run, mapper)
            for goal in _steps(stepper, run, sampler.width, judge, request.total_draws):
                now = time.monotonic()
                bar.show(run, goal, now)
                if caught or now - started >= _seconds(request.max_seconds):
                    break
                if saver and now - saved_at >= _seconds(request.checkpoint_every):
                    saver.soon()
                    saved_at = time.monotonic()
                elif saver:
                    saver.check()
        if saver:
            saver.now()


def _seconds(limit: float | None) -> float:
    return math.inf if limit is None else limit


def _steps(
    stepper: Stepper, run: Run, width: int, judge: Callable[[], Diagnostics], total: int | None
) -> Iterator[int]:
    """Step, yielding the present goal in sweeps wherever the run may be saved or left."""
    while run.warming:
        stepper.step()
        yield total or 0
    if total is not None:
        run.shown = max(run.shown, min(total, run.sweeps))
        while run.sweeps < total:
            stepper.step()
            run.shown = min(total, run.sweeps)
            yield total
        return
    first, cap = _limits(stepper.sweep_seconds, len(run.rngs), width)
    while True:
        goal = run.next_check or first
        while run.sweeps < goal:
            stepper.step()
            run.shown = run.sweeps
            yield goal
        run.shown = max(run.shown, goal)
        diagnostics = judge()
        if has_converged(diagnostics) or run.shown >= cap:
            return
        shortfall = 1.15 * TARGET_ESS / max(1.0, float(diagnostics.ess.min()))
        run.next_check = min(cap, math.ceil(run.shown * min(max(shortfall, 1.3), 3.0)))


def _limits(sweep_seconds: float, chains: int, width: int) -> tuple[int, int]:
    """The sweeps before the first check, and the cap. Cheap draws are worth having more of."""
    seconds = chains * (sweep_seconds + 1e-7 * width)
    first = max(math.ceil(1.4 * TARGET_ESS / chains), 100, min(int(0.02 / seconds), 2500))
    cap = max(20 * TARGET_ESS // chains, first, min(int(300 / seconds), 50_000))
    return first, cap


@contextlib.contextmanager
def _threads(request: Request, run: Run) -> Iterator[Map]:
    count = min(request.threads or cores(), len(run.rngs))
    if count == 1:
        yield map
        return
    with ThreadPoolExecutor(count, thread_name_prefix="chain") as pool:
        yield pool.map


class _Bar:
    """Shown on request; unasked, only when the run is long and someone is watching."""

    def __init__(self, request: Request, started: float) -> None:
        self._bar: Any = None
        self._from = -math.inf if request.progress else math.inf
        if request.progress is None and ("ipykernel" in sys.modules or _is_terminal()):
            self._from = started + _QUIET_SECONDS

    def show(self, run: Run, goal: int, now: float) -> None:
        if now < self._from:
            return
        done, total = run.warm_up_sweeps + run.shown, sum(run.stages or ()) + max(goal, run.shown)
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


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()
