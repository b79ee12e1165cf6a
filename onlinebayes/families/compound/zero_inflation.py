"""Extra zeros: with some probability, a zero is seen in place of the count."""

import math

from onlinebayes.families.compound.taylor import Taylor, chained, of_logit, plus
from onlinebayes.numerics.jit import inline


@inline
def softplus(x: float, valued: bool) -> tuple[float, float, float]:
    """log(1 + exp x), if `valued`, and its two derivatives."""
    small = math.exp(-abs(x))
    share = 1 / (1 + small)
    value = max(x, 0.0) + math.log1p(small) if valued else 0.0
    return value, (share if x > 0 else small * share), small * share * share


@inline
def from_zero_part(is_zero: bool, logit: float, valued: bool) -> Taylor:
    """Of the log probability that the zeros' part gives a zero, or that it does not."""
    sign = -1.0 if is_zero else 1.0
    value, first, second = softplus(sign * logit, valued)
    return of_logit(-value, -sign * first, -second)


@inline
def inflated(y: float, count: Taylor, logit: float, valued: bool) -> Taylor:
    """`count` is that of y with no extra zeros."""
    own = from_zero_part(not y, logit, valued)
    if y:
        return plus(own, 1.0, count)
    log_odds = plus(count, -1.0, of_logit(logit, 1.0, 0.0))  # that this zero is the count's own
    value, first, second = softplus(log_odds.value, valued)
    return plus(own, 1.0, chained(log_odds, value, first, second))
