"""The family that a count model's options name."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from onlinebayes.design.priors import Law
from onlinebayes.errors import OptionError
from onlinebayes.families.family import Family
from onlinebayes.families.negative_binomial import NegativeBinomial
from onlinebayes.families.poisson import Poisson
from onlinebayes.families.polya_gamma import PolyaGamma


def count_family(atoms: Sequence[float] | None, polya: bool, prior: Mapping[str, Law]) -> Family:
    """`atoms` are the values that kappa may take, in rising order, or None for any."""
    if atoms is None or math.isfinite(atoms[0]):
        kind = PolyaGamma if polya else NegativeBinomial
        return kind(None if atoms is None else np.array(atoms), prior.get("kappa"))
    if polya:
        raise OptionError('"polya-gamma" needs a finite kappa. Leave it out for Poisson counts.')
    if "kappa" in prior:
        raise OptionError("prior= names 'kappa', but Poisson counts (kappa=math.inf) have none.")
    return Poisson()
