"""What a posterior knows of one linear predictor, however it was reached.

    Coefficients  --predictor(term)-->  Predictor  --at(rows)-->  AtRows

There are three kinds of each: Gaussian, Gaussian with drifting levels, and sampled.
"""

from typing import NamedTuple, Protocol

from numpy.random import Generator

from onlinebayes.design.basis import Basis
from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Floats


class Moments(NamedTuple):
    """Of each row's linear predictor, offset included."""

    mean: Floats
    variance: Floats
    own: Floats  # the part of the variance that comes from the row's group or drifts alone


class AtRows(Protocol):
    """The joint law of the linear predictor at some rows. Later updates leave it as it is."""

    def moments(self) -> Moments: ...

    def summarise(self, level: float) -> Floats:
        """`tables.COLUMNS` for each row."""

    def deviations(self, rng: Generator, picks: Floats) -> Floats:
        """Joint draws `(picks, rows)`, less their mean.

        Each pick is uniform on [0, 1). A sampled posterior takes it as a place among its draws, so
        that other parameters can be drawn from the same ones.
        """


class Predictor(Protocol):
    """The law of the linear predictor, or of one term in it, as a function of coded rows."""

    @property
    def layout(self) -> Layout: ...

    def at(self, rows: Floats) -> AtRows:
        """The rows may be kept, and have levels that no learned row had."""

    def steady(self) -> "Predictor":
        """With each reverting drift at its long-run law, and not at its present value."""


class Coefficients(Protocol):
    """The posterior of all that enters one linear predictor."""

    def predictor(self, basis: Basis, term: str | None = None) -> Predictor:
        """Of one term, by its full name; or of their sum and the offset."""

    def group_effects(self, basis: Basis, position: int, level: float) -> Floats:
        """`tables.COLUMNS` of shape `(groups, effects, 4)`, for one of the group terms."""

    def moved(self, old: Basis, new: Basis, gamma_map: Floats) -> "Coefficients":
        """The same law in a basis with another origin, whose gamma is `gamma_map @` the old one."""


class Part(NamedTuple):
    """A linear predictor that a law has beside its mean's, such as that of the extra zeros."""

    basis: Basis
    coefficients: Coefficients
