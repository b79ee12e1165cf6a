"""Summaries of draws, and of the linear predictors that draws of coefficients make."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.effects import EffectDraws
from onlinebayes.design.layout import Layout
from onlinebayes.design.unseen import unseen_factors, widen
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.tables import normal_rows, tails

_MOST_SORTED = 10**7  # rows times draws
_VALUES_AT_ONCE = 2**18


def draw_rows(draws: Floats, level: float) -> Floats:
    """`tables.COLUMNS` for draws `(quantities, draws)`."""
    ordered = np.array(draws, order="C")
    ordered.sort()
    last = ordered.shape[1] - 1
    result = np.empty((len(ordered), 4))
    result[:, 0], result[:, 1] = ordered.mean(axis=1), ordered.std(axis=1, ddof=min(last, 1))
    for column, tail in enumerate(tails(level), start=2):
        below, share = divmod(tail * last, 1)
        low, high = ordered[:, int(below)], ordered[:, min(int(below) + 1, last)]
        result[:, column] = low + share * (high - low)
    return result


class Predictor(NamedTuple):
    """Draws `(draws, columns)` of a layout's stored coefficients. No offset is added here.

    `scale` is a guess at the sd between a factor's levels, for those that no row has had.
    `effects` are those of the layout's eliminated grouping, if it has one.
    """

    layout: Layout
    stored: Floats
    scale: float
    effects: EffectDraws | None = None

    def covering(self, rows: Floats, rng: np.random.Generator) -> tuple["Predictor", Floats]:
        """A predictor that knows every level in the rows, and the rows in its codes."""
        if not unseen_factors(self.layout, rows):
            return self, rows
        stored = self.stored
        wide = widen(self.layout, rows, stored.T @ stored / len(stored), self.scale)
        noise = rng.standard_normal((len(stored), wide.root.shape[1]))
        stored = stored @ wide.transfer.T + (noise - noise.mean(axis=0)) @ wide.root.T
        return self._replace(layout=wide.layout, stored=stored), wide.rows

    def draws(self, rows: Floats, rng: np.random.Generator) -> Floats:
        """`(rows, draws)`."""
        known, rows = self.covering(rows, rng)
        values = known.layout.multiply(rows, known.stored.T)
        if self.effects:
            values += self.effects.widened(rng, self.scale).at(rows)
        return values

    def summarise(self, rows: Floats, level: float) -> Floats:
        """`tables.COLUMNS` for each row. Past `_MOST_SORTED`, intervals are normal ones."""
        rng = np.random.default_rng(0)
        known, rows = self.covering(rows, rng)
        effects = self.effects and self.effects.widened(rng, self.scale)
        count, mean = len(known.stored), known.stored.mean(axis=0)
        exact = effects is not None or len(rows) * count <= _MOST_SORTED
        if exact:
            matrix = np.ascontiguousarray(known.stored.T)
        else:
            root = np.linalg.qr(known.stored - mean, mode="r") / np.sqrt(max(count - 1, 1))
            matrix = np.ascontiguousarray(np.column_stack([mean, root.T]))
        result, step = np.empty((len(rows), 4)), max(1, _VALUES_AT_ONCE // matrix.shape[1])
        for start in range(0, len(rows), step):
            values = known.layout.multiply(rows[start : start + step], matrix)
            if effects:
                values += effects.at(rows[start : start + step])
            result[start : start + step] = (
                draw_rows(values, level)
                if exact
                else normal_rows(values[:, 0], np.linalg.norm(values[:, 1:], axis=1), level)
            )
        return result
