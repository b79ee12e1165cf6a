"""Laws in `prior=` for coefficients that depend on the effects in tiers.

As in `fixed_prior`, the named coefficients get their own laws, and the rest keep the default given
those. So the default prior is multiplied by the one and divided by their marginal under the other.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.limits import MOST_NAMED
from onlinebayes.design.priors import Law, names_tiers, normal_of, pieces_named
from onlinebayes.design.tier_contrasts import is_in_tiers
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.restrictions import Restrictions

_NARROWEST = 1e-5  # of the default sd: a tighter law would be lost in the sparse solves' rounding


class NamedContrasts(NamedTuple):
    """The coefficients at these `places` among `basis.all_names` have these normal laws.

    They take `dense` from the unpenalised part of gamma.
    """

    places: Ints
    means: Floats
    sds: Floats
    dense: Floats

    @staticmethod
    def of(basis: Basis, prior: Mapping[str, Law]) -> "NamedContrasts | None":
        """Of all the named coefficients, if any may depend on the tiers."""
        if not names_tiers(basis, prior):
            return None
        named = pieces_named(basis, prior)
        chosen: dict[int, str] = {}
        first = n_named = 0
        for piece in (each for each in basis.all_pieces if each.reported):
            if piece in named:
                names = enumerate(basis.names_in((piece,)), first)
                own = {place: name for place, name in names if name in prior}
                n_named += len(own) * is_in_tiers(basis, piece)
                chosen |= own
            first += math.prod(len(basis.orders[s]) - (s in piece.reduced) for s in piece.factors)
        if not chosen:
            return None
        check_named("prior", n_named)
        rows = dict(zip(basis.names, basis.report, strict=True))
        dense = np.array([rows.get(name, np.zeros(basis.n_fixed)) for name in chosen.values()])
        means, sds = np.array([normal_of(name, prior) for name in chosen.values()]).T
        return NamedContrasts(np.array(list(chosen)), means, sds, dense)

    def restrictions(
        self, weights: Any, on_defaults: Any, means: Floats, sds: Floats
    ) -> Restrictions:
        """The coefficients have these sparse `weights`, in whatever terms the result should.

        They also have weights `on_defaults`: variables that the default prior has independent, with
        these `means` and `sds`.
        """
        spread = on_defaults * sds
        covariance = (spread @ spread.T).toarray()
        units = np.sqrt(covariance.diagonal())
        default = np.linalg.pinv(covariance / np.outer(units, units), hermitian=True)
        own = np.maximum(self.sds / units, _NARROWEST) ** -2
        linear = own * self.means / units - default @ (on_defaults @ means / units)
        return Restrictions((weights / units[:, None]).tocsr(), np.diag(own) - default, linear)


def check_named(option: str, count: int) -> None:
    if count > MOST_NAMED:
        raise OptionError(
            f"{option}= names {count:,} coefficients that depend on large factors, and may name "
            f"{MOST_NAMED}. To shrink all of a factor's levels, write it as a group term, (1 | g)."
        )
