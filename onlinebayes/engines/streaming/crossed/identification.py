"""What the rows leave to the prior, where plain factors are held sparsely."""

from collections.abc import Iterator

from onlinebayes.design.cautions import unidentified_in_tiers
from onlinebayes.engines.streaming.crossed.rows import TieredRows


def unidentified(held: TieredRows, part: int) -> Iterator[str]:
    basis = held.bases[part]
    design = held.designs[part]
    sums = [held.cell_sums(part, j) for j in basis.plain_tiers]
    cells = [design.cells(held.rows, held.tiers[part][j].place) for j in basis.plain_tiers]
    return unidentified_in_tiers(basis, sums, cells)
