"""Ctrl-C and SIGTERM, held back until the chains are in a state that can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def held_signals(*numbers: int) -> Iterator[list[int]]:
    """Yield a list that fills when a signal comes, and deliver the signal on leaving.

    A second Ctrl-C is delivered at once. Only the main thread gets signals, so others hold none.
    """
    caught: list[int] = []
    previous: dict[int, Any] = {}

    def hold(number: int, frame: Any) -> None:
        if number not in caught:
            caught.append(number)
        elif number == signal.SIGINT:
            caught.remove(number)
            raise KeyboardInterrupt

    try:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    previous[number] = signal.signal(number, hold)
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for number in sorted(caught, reverse=True):
            signal.raise_signal(number)
            if previous[number] == signal.SIG_DFL:  # a container's first process survives these
                raise SystemExit(128 + number)
