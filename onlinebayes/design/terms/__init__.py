"""The kinds of term that a formula may hold. A new kind is one more file, and a line in `KINDS`."""

from onlinebayes.design.terms.drifts import Drift
from onlinebayes.design.terms.groups import MAX_SLOPES, Group
from onlinebayes.design.terms.offsets import Offset
from onlinebayes.design.terms.products import Product
from onlinebayes.design.terms.protocol import Term
from onlinebayes.design.terms.smooths import Smooth
from onlinebayes.design.terms.surfaces import IsotropicSurface, TensorSurface
from onlinebayes.design.terms.varying import Varying

__all__ = ["KINDS", "MAX_SLOPES", "Drift", "Group", "Offset", "Product", "Smooth", "Term"]

KINDS: list[type[Term]] = [
    Product,
    Smooth,
    TensorSurface,
    IsotropicSurface,
    Varying,
    Group,
    Drift,
    Offset,
]
"""A model holds its terms in this order. The parser asks the last kind first, so a kind may take
over some spellings from one above it. Kinds with splines go between `Smooth` and `Group`.
"""
