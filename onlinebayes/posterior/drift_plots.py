"""The panel of a drift term."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onlinebayes.posterior import plots

_MOST_PATHS = 8


def paths_panel(
    name: str, paths: Mapping[str | None, tuple[np.ndarray, np.ndarray]], clock: str, axis: Any
) -> None:
    """Each group's level against time, for the first few groups."""
    for label, (times, levels) in list(paths.items())[:_MOST_PATHS]:
        axis.plot(times, levels, linewidth=0.7, label=f" {plots.plain(label)}")
    shown = f"\nfirst {_MOST_PATHS} of {len(paths):,} groups" * (len(paths) > _MOST_PATHS)
    axis.set(xlabel=plots.plain(clock), ylabel="effect on the log mean")
    axis.set_title(plots.plain(name) + shown)
    if any(times.dtype.kind == "M" for times, _ in paths.values()):
        from matplotlib.dates import ConciseDateFormatter

        axis.xaxis.set_major_formatter(ConciseDateFormatter(axis.xaxis.get_major_locator()))
    if len(paths) > 1:
        axis.legend(frameon=False, fontsize="x-small", ncols=2)
