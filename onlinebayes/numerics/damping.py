"""Shorter steps for a fixed-point iteration that see-saws."""

from onlinebayes.numerics.arrays import Floats

_UNDONE = 0.7  # steps are halved whenever one undoes this much of the last
_LEAST_SHARE = 1 / 16


class Damping:
    """`share` is how much of the next step to take."""

    def __init__(self) -> None:
        self.share = 1.0
        self._last: Floats | None = None

    def note(self, step: Floats) -> None:
        last, self._last = self._last, step
        if last is not None and step @ last < -_UNDONE * (last @ last):
            self.share = max(self.share / 2, _LEAST_SHARE)
            self._last = None
