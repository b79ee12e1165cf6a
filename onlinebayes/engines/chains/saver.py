"""Checkpoints that do not keep the chains waiting for the disk."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from onlinebayes.checkpoint.format import dumps, pieces


class Saver:
    """Writes `tree()`, one file at a time and in order. A later call raises a failure."""

    def __init__(self, tree: Callable[[], Any], write: Callable[..., None]) -> None:
        self._tree = tree
        self._write = write
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._pending: Future[None] | None = None

    def save_in_background(self) -> None:
        """Copy the state now, and write it while the caller goes on."""
        self._wait()
        self._pending = self._thread.submit(self._write, dumps(self._tree()))

    def save(self) -> None:
        """Write the present state, and return when it is on disk."""
        self._wait()
        self._write(*pieces(self._tree()))

    def raise_any_failure(self) -> None:
        """Raise the last write's error, if it has ended in one."""
        if self._pending is not None and self._pending.done():
            self._wait()

    def close(self) -> None:
        self._thread.shutdown()

    def _wait(self) -> None:
        pending = self._pending
        self._pending = None
        if pending is not None:
            pending.result()
