"""Which quantiles an estimator fits, to give one of them and perhaps an interval."""

from collections.abc import Sequence

from onlinebayes.models.options import probability

_DIGITS = 10  # so that an end of the interval which is the quantile too is fitted once


def fitted_quantiles(
    quantile: float, confidence_level: float | None, others: Sequence[float] = ()
) -> tuple[float | list[float], list[int]]:
    """The model's `quantiles=`, and the places in it of the quantile, `others` and any two ends."""
    wanted = [probability("quantile", quantile), *others]
    if confidence_level is not None:
        half = probability("confidence_level", confidence_level) / 2
        wanted += [0.5 - half, 0.5 + half]
    wanted = [round(each, _DIGITS) for each in wanted]
    fitted = sorted(set(wanted))
    return fitted if len(fitted) > 1 else fitted[0], [fitted.index(each) for each in wanted]
