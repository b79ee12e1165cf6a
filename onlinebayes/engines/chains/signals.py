"""Ctrl-C and SIGTERM, held back until the chains are in a state that can be saved."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from onlinebayes.engines.chains.sigterm import held_sigterm
from onlinebayes.numerics.forks import in_every_child


@contextlib.contextmanager
def held_signals(*numbers: int) -> Iterator[Callable[[], bool]]:
    """Hold SIGINT, SIGTERM or both. Yield a test of whether one came, and deliver it on leaving."""
    holds: dict[int, Any] = {signal.SIGINT: _held_sigint, signal.SIGTERM: held_sigterm}
    with contextlib.ExitStack() as stack:
        tests = [stack.enter_context(holds[number]()) for number in numbers]
        yield lambda: any(has_come() for has_come in tests)


@dataclass
class _SigintHolder:
    """A handler that notes the first Ctrl-C, and stops at once on the second."""

    host_handler: Any
    pending: bool = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.pending = not self.pending
        if not self.pending:
            raise KeyboardInterrupt


@contextlib.contextmanager
def _held_sigint() -> Iterator[Callable[[], bool]]:
    """Ctrl-C interrupts only the main thread, so the others have nothing to hold."""
    holder = _SigintHolder(signal.getsignal(signal.SIGINT))
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or holder.host_handler in (signal.SIG_IGN, None):
        yield lambda: False
        return
    try:
        signal.signal(signal.SIGINT, holder)
        yield lambda: holder.pending
    finally:
        signal.signal(signal.SIGINT, holder.host_handler)
        if holder.pending and callable(holder.host_handler):
            # Not raised again: an event loop was told of it when it came, and would act twice.
            holder.host_handler(signal.SIGINT, sys._getframe())
        elif holder.pending:
            signal.raise_signal(signal.SIGINT)
            raise SystemExit(128 + signal.SIGINT)  # a container's first process survives that


def _release_sigint() -> None:
    while isinstance(handler := signal.getsignal(signal.SIGINT), _SigintHolder):
        signal.signal(signal.SIGINT, handler.host_handler)


in_every_child(_release_sigint)
