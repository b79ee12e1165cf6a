"""Coefficients that vary smoothly."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from onlinebayes.design.splines import Spline
from onlinebayes.design.syntax import Source
from onlinebayes.design.terms.axes import Axis
from onlinebayes.design.terms.products import Product
from onlinebayes.design.terms.protocol import Term
from onlinebayes.design.terms.tensor import TensorTerm
from onlinebayes.design.variables import Variable
from onlinebayes.numerics.arrays import Floats


@dataclass(frozen=True)
class Varying(TensorTerm):
    """`z:s(x)`: a product of numbers and factors, times a curve or a surface.

    The function is not centred: its constant part is reported as the product's own coefficient.
    """

    product: Product
    function: TensorTerm

    @classmethod
    def cross(cls, source: Source, first: Term, second: Term) -> Varying | None:
        product, function = (first, second) if isinstance(first, Product) else (second, first)
        if not (isinstance(product, Product) and isinstance(function, TensorTerm)):
            return None
        if isinstance(function, Varying):
            pair = (product, function.product) if product is first else (function.product, product)
            product = Product.joined(source, *pair)
            function = function.function
        if product.members != product.variables:
            source.fail(f"{product.name} cannot multiply a smooth. Write its variable as it stands")
        return cls(product, function) if product.members else None

    @property
    def name(self) -> str:
        return f"{self.product.name}:{self.function.name}"

    @property
    def identity(self) -> Hashable:
        return self.product.identity, self.function.identity

    @property
    def spellings(self) -> tuple[str, ...]:
        functions = self.function.name, *self.function.spellings
        before = [f"{self.product.name}:{each}" for each in functions]
        return *before, *(f"{each}:{self.product.name}" for each in functions)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.function.axes

    @property
    def by(self) -> Variable | None:
        return self.function.by

    @property
    def bending_axes(self) -> list[tuple[int, ...]]:
        return self.function.bending_axes

    @property
    def larger_k(self) -> str:
        return self.function.larger_k

    @property
    def lines(self) -> list[tuple[int, ...]]:
        return self.function.lines

    @property
    def multipliers(self) -> tuple[Variable, ...]:
        return self.product.variables + self.function.multipliers

    def wiggles(self, splines: Sequence[Spline]) -> dict[str, Floats]:
        parts = self.function.wiggles(splines)
        return {f"{self.product.name}:{name}": columns for name, columns in parts.items()}
