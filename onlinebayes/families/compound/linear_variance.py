"""NB1: a variance of mean · (1 + 1 / kappa), which a shape of kappa times the mean gives."""

from onlinebayes.families.compound.taylor import Taylor, of_count
from onlinebayes.numerics.jit import inline


@inline
def with_linear_variance(a: Taylor) -> Taylor:
    """From derivatives in the log shape to those in log kappa = log shape − log mean."""
    return of_count(a.value, a.m + a.k, a.k, a.mm + 2 * a.mk + a.kk, a.mk + a.kk, a.kk)
