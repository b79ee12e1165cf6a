"""The named parameters and the terms of a converged fit with drifts."""

import functools
from typing import Any

import numpy as np

from onlinebayes.design.priors import Law
from onlinebayes.engines.streaming import rows as coded
from onlinebayes.engines.streaming.drift.forecast import DriftAtRows, members
from onlinebayes.engines.streaming.drift.stream import DriftStream
from onlinebayes.engines.streaming.drift.sweep import LEVELS, TIME
from onlinebayes.engines.streaming.fit import Fit
from onlinebayes.engines.streaming.report import Report
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid


class DriftReport(Report):
    def __init__(self, spec: coded.Spec, stream: DriftStream) -> None:
        self._met, self._found = met, found = stream.view(spec)
        super().__init__(Fit(found.solver, found.solution, (np.empty(0),) * 2, found.converged))
        self._stream = DriftStream.after(spec, stream.past, stream.rows, met, found)

    @functools.cached_property
    def grids(self) -> dict[str, Grid]:
        found = self._found
        return super().grids | found.spreads.grids(found.evidence)

    def priors(self) -> dict[str, Law | str]:
        spreads = self._found.spreads
        return super().priors() | dict(zip(spreads.names, spreads.laws, strict=True))

    def linear_predictor(self, rows: Floats, term: str | None) -> tuple[Floats, Floats]:
        names = [each.name for each in self.basis.formula.drifts]
        if term is not None and term not in names:
            return super().linear_predictor(rows, term)
        only = None if term is None else names.index(term)
        _, _, v, m = DriftAtRows.build(self.spec, self._stream, rows).forecasts(only)
        return (m if term is None else m - self.basis.layout.offset(rows)), np.sqrt(v)

    def paths(self) -> dict[str, dict[str | None, tuple[np.ndarray, Floats]]]:
        """For each term and group, the live rows' times and the level just after each of them."""
        window, estimate = self._met.window(self.spec, len(self._met.rows)), self._found.estimate
        levels = window.filter(self._found.table, estimate.logs, estimate.mean).found[LEVELS:]
        encoder, times = self.spec.encoder, window.given[TIME]
        clock = encoder.extras.get("time")
        if clock and encoder.holds[clock.variable.columns[0]] == "dates":
            times = (times * 86_400e3).astype("M8[ms]")
        found: dict[str, Any] = {}
        for term, slot, path in zip(
            self.basis.formula.drifts, window.levels.slots, levels, strict=True
        ):
            codes = window.rows[:, slot] if term.by else np.zeros(len(path))
            found[term.name] = {
                term.by and self.basis.label(slot, int(codes[own[0]])): (times[own], path[own])
                for own in members(codes)
            }
        return found
