"""Several models on the same rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.errors import DataError, OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.calls import Assessments
from onlinebayes.posterior.assessment.kinds import kind_of
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.assessment.scores import standard_error

if TYPE_CHECKING:
    import pandas as pd


class _Scored(NamedTuple):
    """`measure` says what the `scores` of the rows are."""

    measure: str
    seen: Observations
    scores: Floats


def compare(
    models: Mapping[Any, Assessments], batch: Any = None, held_out: bool = False
) -> "pd.DataFrame":
    """Rank models by how well they forecast the same rows, best first.

    `elpd` is the sum of the rows' log scores, with its `se`; for quantiles, of minus their pinball
    losses. `difference` is that less the best model's, and `difference_se` pairs the rows. A gap of
    less than about two of those, or of less than 4 in log score, is no evidence.

    Args:
        models: By name. They must be of the same responses, and be all counts, all systems or all
            of the same quantiles.
        batch: The rows that they were all fitted to, which are left out one at a time. If one
            model drifts or forgets, every model is replayed, and forecasts each row from those
            before it. Models that keep their rows need none.
        held_out: If True, the batch has other rows, which are scored as they are.

    >>> fit = lambda formula: ob.NegativeBinomialRegression(formula).update(patients)
    >>> ob.compare({"flat": fit("visits ~ 1"), "age": fit("visits ~ age")}, patients).index.tolist()
    ['age', 'flat']
    """
    import pandas as pd

    if not isinstance(models, Mapping) or not models:
        raise OptionError("compare() takes a dict of fitted models, as in {'plain': a, 'rich': b}.")
    for name, model in models.items():
        if not isinstance(model, Assessments):
            raise OptionError(f"{name!r} is a {type(model).__name__}, not a model or a posterior.")
    if held_out and batch is None:
        raise OptionError("held_out=True needs the batch of rows that were held out.")
    if held_out:
        found = {name: _held_out(model, batch) for name, model in models.items()}
    else:
        in_order = any(map(_is_ordered, models.values()))
        found = {name: _left_out(name, model, batch, in_order) for name, model in models.items()}
    _check_comparable(found)
    weights = next(iter(found.values())).seen.weights
    names = sorted(found, key=lambda name: -(weights @ found[name].scores))
    rows = []
    for name in names:
        scores = found[name].scores
        gaps = scores - found[names[0]].scores
        errors = standard_error(scores, weights), standard_error(gaps, weights)
        rows.append([weights @ scores, errors[0], weights @ gaps, errors[1]])
    return pd.DataFrame(rows, names, ["elpd", "se", "difference", "difference_se"])


def _held_out(model: Assessments, batch: Any) -> _Scored:
    with model._forecasting() as forecaster:
        kind = kind_of(forecaster.response)
        seen = Observations.read(forecaster.encoder, batch)
        return _Scored(kind.measure(forecaster.response), seen, kind.held_out(forecaster, seen))


def _is_ordered(model: Assessments) -> bool:
    with model._reading():
        return model._history(False).replay is not None


def _left_out(name: Any, model: Assessments, batch: Any, in_order: bool) -> _Scored:
    with model._reading() as posterior:
        history = model._history(in_order)
        if in_order and history.replay is None:
            raise OptionError(
                f"One model drifts or forgets, so all must forecast each row from those before "
                f"it, which {name!r} cannot do. Compare them on later rows, with held_out=True."
            )
        kind = kind_of(posterior.response)
        seen = history.fitted(posterior, batch, "compare")
        scores = kind.leave_one_out(posterior, seen, history).left_out
        return _Scored(kind.measure(posterior.response), seen, scores)


def _check_comparable(found: Mapping[Any, _Scored]) -> None:
    (first_name, first), *others = found.items()
    for name, other in others:
        pair = f"{first_name!r} and {name!r}"
        if other.measure != first.measure:
            raise OptionError(f"{pair} cannot be compared: {first.measure}, and {other.measure}.")
        ours, theirs = (np.sort(each.seen.responses, axis=1) for each in (first, other))
        if not np.array_equal(ours, theirs):
            raise DataError(
                f"{pair} do not have the same responses in the same rows, so their scores cannot "
                "be paired. Fit them to one response, and to rows that are complete for both."
            )
        if not np.array_equal(first.seen.weights, other.seen.weights):
            raise DataError(f"{pair} weigh the rows differently, so their scores cannot be paired.")
        if not np.array_equal(first.seen.censored, other.seen.censored):
            raise DataError(f"{pair} do not take the same rows to be censored.")
