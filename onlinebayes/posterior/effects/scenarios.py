"""A batch with some of its columns changed, and its rows sorted into sets."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import checked
from onlinebayes.design.batches import Table, is_column
from onlinebayes.design.columns import BadValue, Column
from onlinebayes.design.dtypes import from_values
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.variables import Variable
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats, Ints

_STEP = 1e-5  # of a column's sd: a central difference then loses about ten digits either way


class Sets(NamedTuple):
    """Each row's set, and each set's values in the columns that are `names`."""

    names: list[str]
    members: Ints
    labels: list[tuple[Any, ...]]


def features(encoder: Encoder) -> list[Variable]:
    found = [each for formula in encoder.formulas for each in formula.features]
    return found + [each.variable for each in encoder.extras.values() if each.predicts]


def varied(encoder: Encoder, table: Table, vary: Any) -> dict[tuple[Any, ...], Table]:
    """The table at each combination of the values."""
    if not isinstance(vary, Mapping):
        raise OptionError(f"vary= is a dict such as {{'dose': [0, 1]}}, not {vary!r:.80}.")
    options = []
    for name, values in vary.items():
        require_feature(encoder, name, "vary=")
        options.append(list(values) if is_column(values) else [values])
        if not options[-1] or len(set(options[-1])) < len(options[-1]):
            raise OptionError(f"vary= should give {name!r} some values, each only once.")
    found = {}
    for values in itertools.product(*options):
        columns = zip(vary, (_constant(each, table.length) for each in values), strict=True)
        found[values] = _with_columns(table, dict(columns))
    return found


def nudged(encoder: Encoder, table: Table, name: str) -> tuple[Table, Table, Floats]:
    """The table with a column a little lower and a little higher, and each row's whole step."""
    require_feature(encoder, name, "column=")
    readers = [encoder.resolve(each) for each in features(encoder) if name in each.columns]
    if encoder.holds[name] != "numbers" or any(each.kind == "factor" for each in readers):
        raise OptionError(
            f"Column {name!r} is not a number in this model, so it has no slope. Use "
            f'average_prediction(batch, vary={{{name!r}: [...]}}, compare="difference").'
        )
    encoder.read_features(table, readers)  # so that a faulty value is reported as it was given
    rows, _ = checked.complete_rows(table, readers, learn=False)
    x = rows.columns[name].numbers()
    steps = np.full(len(x), _STEP * (x.std() or abs(x[0]) or 1.0))
    if x.min() > 0 and any(each.arithmetic for each in readers):  # log(x) bends fast near zero
        steps = np.minimum(steps, np.sqrt(_STEP) * x)
    low = x - steps
    high = x + steps
    lower, upper = (_with_columns(table, {name: Column("numbers", each)}) for each in (low, high))
    return lower, upper, high - low


def sets(table: Table, by: Any) -> Sets:
    """In the order of the values, or of a categorical column's categories."""
    import pandas as pd

    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not names:
        return Sets([], np.zeros(table.length, np.intp), [()])
    columns = []
    for name in names:
        column = table.column(name)
        if (missing := column.missing()).any():
            table.fail(name, int(missing.argmax()), "the value is missing, and by= needs it.")
        codes, labels = column.levels()
        order = column.order or sorted(labels, key=lambda each: (isinstance(each, str), each))
        columns.append(pd.Categorical.from_codes(codes, pd.Index(labels)).set_categories(order))
    grouped = pd.Series(np.zeros(table.length)).groupby(columns, observed=True)
    found = grouped.size().index
    values = list(found) if len(names) > 1 else [(each,) for each in found]
    return Sets(names, grouped.ngroup().to_numpy(), values)


def require_feature(encoder: Encoder, name: Any, option: str) -> None:
    known = list(dict.fromkeys(column for each in features(encoder) for column in each.columns))
    if name not in known:
        raise OptionError(f"{option} takes a column of the formula, {known}, not {name!r:.80}.")


def _constant(value: Any, length: int) -> Column:
    try:
        return from_values([value]).take(np.zeros(length, np.intp))
    except BadValue as error:
        raise OptionError(f"vary= cannot take {value!r:.80}: {error.reason}") from None


def _with_columns(table: Table, columns: Mapping[str, Column]) -> Table:
    def fetch(name: str) -> Column:
        return columns[name] if name in columns else table.fetch(name)

    names = [*table.names, *(name for name in columns if name not in table.names)]
    return replace(table, names=names, fetch=fetch)
