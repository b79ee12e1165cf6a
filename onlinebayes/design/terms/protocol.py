"""What every kind of term tells the parser, the layout, the basis and the figures."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinebayes.design.blocks import Block, Grouping
from onlinebayes.design.penalties import Penalty
from onlinebayes.design.syntax import Source
from onlinebayes.design.terms.axes import Axis
from onlinebayes.design.terms.transforms import Member
from onlinebayes.design.variables import Variable
from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    from onlinebayes.design.basis import Basis
    from onlinebayes.design.encoder import Encoder
    from onlinebayes.design.reader import Reader


class Stored(NamedTuple):
    """A term's part of a layout. Each block brings its margins."""

    blocks: tuple[Block, ...] = ()
    groupings: tuple[Grouping, ...] = ()
    offsets: tuple[int, ...] = ()


class Unpenalised(NamedTuple):
    """A product of factors and numbers, times a straight line along some of the term's axes.

    Without `lines` it gets stored columns of its own, and its coefficients are reported.
    """

    variables: tuple[Member, ...]
    lines: tuple[int, ...] = ()


class PlotGrid(NamedTuple):
    """Where a term is drawn: each axis's points in the user's units, and its label.

    `rows` has coded rows at every combination of points, the last axis varying fastest. They are
    listed by the label of a level, or under None if the term has no factor.
    """

    points: list[np.ndarray]
    labels: list[str]
    rows: dict[str | None, Floats]


class Term:
    """A kind of term is an immutable subclass. It overrides what applies, as each default is empty.

    A term states its columns as blocks, and its splines as axes. The kernels' plan, the growth of
    levels and knots, and the exact transfer between layouts and shards all follow from those.
    """

    @classmethod
    def read(cls, reader: Reader, node: ast.expr) -> Sequence[Term]:
        """The terms that a node of the formula spells, or none if it is not of this kind."""
        return ()

    @classmethod
    def cross(cls, source: Source, first: Term, second: Term) -> Term | None:
        """`first:second`, if that is a term of this kind."""
        return None

    if TYPE_CHECKING:  # a field in some kinds and a property in others

        @property
        def name(self) -> str:
            """What summaries call it."""

    @property
    def identity(self) -> Hashable:
        """Equal for two spellings of one term."""
        return self

    @property
    def spellings(self) -> tuple[str, ...]:
        """What `term=` may call it, besides its name."""
        return ()

    @property
    def variables(self) -> tuple[Variable, ...]:
        """All that it reads from a row."""
        return ()

    @property
    def axes(self) -> tuple[Axis, ...]:
        """Its splines. Each gets a curve in the layout, whose knots grow with the rows."""
        return ()

    def stored(self, encoder: Encoder, curves: tuple[int, ...]) -> Stored:
        """What it needs stored. `curves` are the positions of its axes in the layout."""
        return Stored()

    def unpenalised(self) -> Iterable[Unpenalised]:
        """What it fits freely. Whatever other terms already span is left out later."""
        return ()

    def penalties(self, basis: Basis) -> Iterable[Penalty]:
        """Its penalised blocks, each with an sd of its own. `basis` has no gamma for them yet."""
        return ()

    def cautions(self, basis: Basis) -> Iterable[str]:
        """What the user should be warned of, given the rows so far."""
        return ()

    def grid(self, basis: Basis) -> PlotGrid | None:
        """Where to draw it, if it has a figure."""
        return None
