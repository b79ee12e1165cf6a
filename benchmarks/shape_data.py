"""The shape of a regression problem, and simulated rows of that shape."""

from typing import NamedTuple

import numpy as np
import pandas as pd

KAPPA = 3.0


class Shape(NamedTuple):
    """`model` is "counts", "quantiles", or one of SUR's error laws."""

    model: str
    rows: int
    columns: int = 1  # numeric ones, in each equation
    levels: tuple[int, ...] = ()  # of each plain factor
    groups: tuple[int, ...] = ()  # of each group term; they are crossed
    smooths: int = 0
    batch: int | None = None  # rows in each update
    equations: int = 1

    def __str__(self):
        given = {k: v for k, v in self._asdict().items() if v != self._field_defaults.get(k)}
        sizes = (
            f"{name} {' × '.join(f'{n:,}' for n in np.atleast_1d(value))}"
            for name, value in given.items()
            if name != "model"
        )
        return ", ".join([self.model, *sizes])

    def slopes(self, equation=0):
        return [f"x{equation * self.columns + k}" for k in range(self.columns)]

    @property
    def factors(self):
        return [f"f{k}" for k in range(len(self.levels))]

    @property
    def groupings(self):
        return [f"g{k}" for k in range(len(self.groups))]

    @property
    def curves(self):
        return [f"z{k}" for k in range(self.smooths)]

    def formula(self, equation=0, group="(1 | {})", smooth="s({})"):
        """Ours, or a peer's if given how it writes a group term and a smooth."""
        terms = [*self.slopes(equation), *self.factors]
        terms += [*map(group.format, self.groupings), *map(smooth.format, self.curves)]
        return f"y{equation} ~ {' + '.join(terms)}"


def simulate(shape):
    """Counts are negative binomial. Other errors are t on 4 df, and correlated over equations."""
    rng = np.random.default_rng(0)
    n = shape.rows
    table = {}
    shared = np.ones(n)
    for name, count in zip(
        shape.factors + shape.groupings, shape.levels + shape.groups, strict=True
    ):
        codes = rng.integers(count, size=n)
        table[name] = pd.Categorical.from_codes(codes, [f"level{j}" for j in range(count)])
        shared += rng.normal(0, 0.3, count)[codes]
    for name in shape.curves:
        table[name] = rng.random(n)
        shared += 0.5 * np.sin(6 * table[name])
    shock = rng.normal(size=n)
    scale = np.sqrt(4 / rng.chisquare(4, n))
    for j in range(shape.equations):
        x = rng.normal(size=(shape.columns, n))
        table |= dict(zip(shape.slopes(j), x, strict=True))
        eta = shared + 0.3 * x.sum(axis=0) / np.sqrt(shape.columns)
        if shape.model == "counts":
            table[f"y{j}"] = rng.negative_binomial(KAPPA, KAPPA / (KAPPA + np.exp(eta)))
        else:
            table[f"y{j}"] = eta + scale * (shock + rng.normal(size=n))
    return pd.DataFrame(table)
