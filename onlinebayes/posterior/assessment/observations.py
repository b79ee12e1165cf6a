"""Rows with their responses, as scores and checks take them."""

from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.batches import open_batch
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.prepared import Coded
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Bools, Floats, Ints

WEIGHT_ROLES = ("weights", "sampling_weights")


class Observations(NamedTuple):
    """Coded `rows`, and their `responses` with a column for each formula.

    `frequencies` are the rows' own weights. In a sample that stands for more rows, `weights` are
    larger than those. Where a count is `censored`, the real one is at least the one seen.
    """

    rows: Floats
    responses: Floats
    frequencies: Floats
    weights: Floats
    censored: Bools

    @staticmethod
    def read(encoder: Encoder, batch: Any, every_row: bool = False) -> "Observations":
        """The weights and the flags of censoring are read if the batch has their columns.

        Unless `every_row` is needed, a model that drops incomplete rows does so here too.
        """
        wanted = [each for formula in encoder.formulas for each in formula.features]
        wanted += encoder.responses
        wanted += [each.variable for each in encoder.extras.values() if each.predicts]
        table = open_batch(batch, [name for each in wanted for name in each.columns])
        roles = [
            role
            for role in (*WEIGHT_ROLES, "censored")
            if role in encoder.extras and encoder.extras[role].variable.columns[0] in table.names
        ]
        wanted += [encoder.extras[role].variable for role in roles]
        rows = encoder.read_features(table, wanted, encoder.missing == "drop" and not every_row)
        if not len(rows):
            raise DataError("The batch has no rows.")
        for role in set(WEIGHT_ROLES) & encoder.extras.keys() - set(roles):
            rows[:, encoder.extra_slot(role)] = 1.0
        return Observations.of(encoder, rows)

    @staticmethod
    def of(encoder: Encoder, rows: Floats, weights: Floats | None = None) -> "Observations":
        slots = [encoder.response_slot(formula) for formula in range(len(encoder.formulas))]
        if encoder.responses[0].kind != "number":  # the parts of a count's law share its response
            slots = slots[:1]
        frequencies: Floats = np.ones(len(rows))
        for role in set(WEIGHT_ROLES) & encoder.extras.keys():
            frequencies = rows[:, encoder.extra_slot(role)]
        flag = encoder.extra_slot("censored")
        censored = np.zeros(len(rows), bool) if flag is None else rows[:, flag] != 0
        weights = frequencies if weights is None else weights
        return Observations(rows, rows[:, slots], frequencies, weights, censored)

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def y(self) -> Floats:
        """The response of a model with one formula."""
        return self.responses[:, 0]

    @property
    def batch(self) -> Coded:
        """For calls that take a batch."""
        return Coded(self.rows)

    def take(self, which: slice | Ints | Bools) -> "Observations":
        return Observations._make(each[which] for each in self)

    def exposed(self, layout: Layout) -> "Observations":
        """Less the rows with no exposure, which say nothing."""
        has_exposure = layout.offset(self.rows) > -np.inf
        return self if has_exposure.all() else self.take(has_exposure)

    def thinned(
        self, size: int, rng: np.random.Generator, importance: Floats | float = 1.0
    ) -> "Observations":
        """About so many rows, weighted to stand for all. Chances follow weight and `importance`."""
        if self.size <= size:
            return self
        shares = self.weights * importance
        chances = np.minimum(size * shares / shares.sum(), 1.0)
        kept = rng.random(self.size) < chances
        return self.take(kept)._replace(weights=self.weights[kept] / chances[kept])

    def log_likelihoods(self, law: Any) -> Floats:
        """Of counts, under a law that has a row for each."""
        if (fractional := self.y != np.rint(self.y)).any():
            raise DataError(
                f"A response of {self.y[fractional.argmax()]:g} is not a count, so no count law "
                "can score or check it. Compare predict() with the responses instead."
            )
        found = law.logpmf(self.y)
        if self.censored.any():
            found = np.where(self.censored, np.log(law.sf(self.y - 1).clip(1e-300)), found)
        return found

    def mean(self, values: np.ndarray) -> Any:
        """Over the rows, which are the first axis."""
        return np.average(values, axis=0, weights=self.weights)
