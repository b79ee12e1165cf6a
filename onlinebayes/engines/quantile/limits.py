"""The largest quantile models that are sampled. Larger ones are refused before memory is taken."""

from onlinebayes.design.basis import Basis
from onlinebayes.design.sampled_tiering import MOST_DRAWN
from onlinebayes.design.sampled_tiers import count_drawn
from onlinebayes.engines.chains.tiered import check_borders
from onlinebayes.errors import DataError

MOST_ENTRIES = 5 * 10**8  # of rows by dense columns: 4 GB
MOST_COUPLED = 8000  # dense coefficients times quantiles, whose joint covariance is formed


def check_size(basis: Basis, quantiles: int, adjusts: bool) -> None:
    columns = basis.size - sum(b.stop - b.start for b in basis.blocks if b.kind == "group")
    if adjusts and quantiles * columns > MOST_COUPLED:
        raise DataError(
            f"{quantiles} quantiles of {columns:,} columns is past the limit of "
            f"{MOST_COUPLED:,} in all. Share the quantiles among several models."
        )
    if basis.tiers:
        check_borders([basis])
    drawn = quantiles * count_drawn(basis)
    if drawn > MOST_DRAWN:
        raise DataError(
            f"Each draw would hold {drawn:,} coefficients and group effects, over all quantiles, "
            f"and the limit is {MOST_DRAWN:,}. Share the quantiles or the groups among several "
            "models, or group the rows more coarsely."
        )


def check_entries(rows: int, columns: int) -> None:
    """Of columns that are held for every row."""
    if rows * columns > MOST_ENTRIES:
        raise DataError(
            f"{rows:,} rows by {columns:,} dense columns is past the limit of {MOST_ENTRIES:,} "
            "entries. Use fewer numbers or smooths, or hold fewer rows with max_rows=."
        )
