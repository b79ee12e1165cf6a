"""A summary that follows a refit needs the same basis, which is a tenth of a small fit's cost."""

from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Floats


class LatestBasis:
    """Builds bases, and keeps the last for as long as it would be built again bit for bit."""

    def __init__(self) -> None:
        self._kept: tuple[tuple[object, ...], Basis] | None = None

    def of(
        self, layout: Layout, gram: Floats, encoder: Encoder, level_sums: Floats | None
    ) -> Basis:
        orders = [each.declared for each in encoder.levels.values()]
        sums = [each.tobytes() for each in (gram, level_sums) if each is not None]
        key = layout, encoder, orders, sums
        if self._kept is None or self._kept[0] != key:
            self._kept = key, Basis(layout, gram, encoder, level_sums=level_sums)
        return self._kept[1]
