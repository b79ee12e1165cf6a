"""How long chains run: to a total or to convergence, pausing for the clock and for signals."""

import contextlib
import functools
import math
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from onlinebayes.engines.chains.digest import Reader
from onlinebayes.engines.chains.progress import ProgressBar
from onlinebayes.engines.chains.run import Run, Stepper
from onlinebayes.engines.chains.sampler import Sampler
from onlinebayes.engines.chains.saver import Saver
from onlinebayes.engines.chains.signals import held_signals
from onlinebayes.errors import OptionError
from onlinebayes.numerics.forks import let_forks_pass
from onlinebayes.numerics.threads import cores, thread_map
from onlinebayes.posterior.diagnostics import Diagnostics

TARGET_ESS = 1000  # a mean's Monte Carlo error is then 0.03 sd
TARGET_R_HAT = 1.01  # as Vehtari et al. (2021) advise

# The first check of convergence.
_FIRST_DRAWS = 1.4 * TARGET_ESS  # over all chains: enough if they mix well
_FEWEST_BEFORE_CHECK = 100  # a shorter chain cannot show its autocorrelation
_MOST_BEFORE_CHECK = 2500  # of cheap draws: past this, summaries would be what takes the time
_SECONDS_PER_VALUE = 1e-7  # to store and diagnose one parameter of one draw

# Later checks.
_ESS_MARGIN = 1.15  # aim past the target, since ESS is itself an estimate
_LEAST_GROWTH = 1.3  # so that checks take a small share of the time
_MOST_GROWTH = 3.0  # since a small ESS is a poor guide

# Where a run that does not converge gives up.
_CAP_SECONDS = 300
HIGHEST_CAP = 50_000  # sweeps of one chain, however cheap
_LOWEST_CAP_DRAWS = 20 * TARGET_ESS  # over all chains, however slow

_Plan = Callable[[float], tuple[int, int]]  # from a sweep's seconds to the first check and the cap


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
    begin: Callable[[], tuple[Sampler[Any], Run, Reader]],
    judge: Callable[[], Diagnostics],
    request: Request,
    spare_seconds: float,
    saver: Saver | None = None,
) -> None:
    """Advance the run that `begin` gives. `judge` diagnoses the draws that the run shows.

    More draws than convergence needs are made while they cost less than `spare_seconds`.
    """
    started = saved_at = time.monotonic()
    signals = (signal.SIGINT, signal.SIGTERM) if saver else (signal.SIGINT,)
    with held_signals(*signals) as signalled:
        sampler, run, reader = begin()
        threads = min(request.threads or cores(), len(run.rngs))
        bar = ProgressBar(request.progress, started)
        with thread_map(threads) as threaded_map, contextlib.closing(bar):
            stepper = Stepper(sampler, run, reader, threaded_map)
            plan = functools.partial(
                _first_check_and_cap, len(run.rngs), sampler.width, spare_seconds
            )
            for goal in _steps(stepper, run, plan, judge, request.total_draws):
                let_forks_pass()
                now = time.monotonic()
                bar.show(run, goal, now)
                if signalled() or now - started >= _seconds(request.max_seconds):
                    break
                if saver and now - saved_at >= _seconds(request.checkpoint_every):
                    saver.save_in_background()
                    saved_at = time.monotonic()
                elif saver:
                    saver.raise_any_failure()
        if saver:
            saver.save()


def _seconds(limit: float | None) -> float:
    return math.inf if limit is None else limit


def _steps(
    stepper: Stepper, run: Run, plan: _Plan, judge: Callable[[], Diagnostics], total: int | None
) -> Iterator[int]:
    """Step, yielding the present goal in sweeps wherever the run may be saved or left."""
    while run.warming:
        stepper.step()
        yield total or 0
    if total is None:
        yield from _steps_to_convergence(stepper, run, plan, judge)
        return
    run.shown = max(run.shown, min(total, run.sweeps))
    while run.sweeps < total:
        stepper.step()
        run.shown = min(total, run.sweeps)
        yield total


def _steps_to_convergence(
    stepper: Stepper, run: Run, plan: _Plan, judge: Callable[[], Diagnostics]
) -> Iterator[int]:
    first_check, cap = plan(stepper.sweep_seconds)
    while True:
        goal = run.next_check or first_check
        while run.sweeps < goal:
            stepper.step()
            run.shown = run.sweeps
            yield goal
        run.shown = max(run.shown, goal)
        diagnostics = judge()
        if has_converged(diagnostics) or run.shown >= cap:
            return
        shortfall = _ESS_MARGIN * TARGET_ESS / max(1.0, float(diagnostics.ess.min()))
        growth = min(max(shortfall, _LEAST_GROWTH), _MOST_GROWTH)
        run.next_check = min(cap, math.ceil(run.shown * growth))


def _first_check_and_cap(
    chains: int, width: int, spare_seconds: float, sweep_seconds: float
) -> tuple[int, int]:
    """Both in sweeps of one chain."""
    seconds = chains * (sweep_seconds + _SECONDS_PER_VALUE * width)
    cheap = min(int(spare_seconds / seconds), _MOST_BEFORE_CHECK)
    first_check = max(math.ceil(_FIRST_DRAWS / chains), _FEWEST_BEFORE_CHECK, cheap)
    affordable = min(int(_CAP_SECONDS / seconds), HIGHEST_CAP)
    return first_check, max(_LOWEST_CAP_DRAWS // chains, first_check, affordable)
