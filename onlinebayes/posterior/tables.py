"""The tables that models return."""

import functools
from collections.abc import Hashable, Sequence
from numbers import Integral, Real
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.contrasts import Combinations, spell
from onlinebayes.design.priors import Law
from onlinebayes.design.variables import Variable
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import runs

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

COLUMNS = ["mean", "sd", "lower", "upper"]
_MOST_VALUES = 5 * 10**8  # in an array of draws: 4 GB
_MOST_SORTED = 2**20  # values at once: a copy of all the draws may be large
_INDEXES_KEPT = 16  # the rows and columns of a few models' tables
_PINNED = 1e-7  # a combination's sd, over that of its parts, at which it is rounding error
_DEPENDENT = 1e-10  # an eigenvalue of the combinations' correlation that counts as zero


class Prior(NamedTuple):
    """A row of `prior_summary()`. The key is a name, or a pair (output, name)."""

    key: Hashable
    law: Law | str
    given: bool


def tails(level: float) -> tuple[float, float]:
    """The probabilities at the ends of a central interval."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise OptionError(f"level should lie between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2, (1 + level) / 2


def check_draws(draws: Any) -> int | None:
    if draws is not None and not (isinstance(draws, Integral) and int(draws) > 0):
        raise OptionError(f"draws= should be a whole number from 1 up, not {draws!r:.80}.")
    return None if draws is None else int(draws)


def check_size(n_draws: int, n_rows: int) -> None:
    if n_draws * n_rows > _MOST_VALUES:
        raise OptionError(
            f"{n_draws:,} draws of {n_rows:,} rows are more than the {_MOST_VALUES:,} values that "
            "one call may return. Pass fewer rows, or ask for fewer with draws=."
        )


def exponentiated(rows: Floats) -> Floats:
    """`COLUMNS` of logarithms as those of ratios: the geometric mean, and the delta method's sd."""
    with np.errstate(over="ignore"):
        ratios = np.exp(rows)
    ratios[:, 1] = ratios[:, 0] * rows[:, 1]
    return ratios


def normal_rows(mean: Floats, sd: Floats, level: float) -> Floats:
    """`COLUMNS` for normal laws."""
    reach = -NormalDist().inv_cdf(tails(level)[0]) * sd
    return np.stack([mean, sd, mean - reach, mean + reach], axis=-1)


def draw_rows(draws: Floats, level: float) -> Floats:
    """`COLUMNS` for draws `(quantities, draws)`."""
    if draws.size > _MOST_SORTED and len(draws) > 1:
        parts = runs(len(draws), max(_MOST_SORTED // draws.shape[1], 1))
        return np.concatenate([draw_rows(draws[run], level) for run in parts])
    ordered = np.array(draws, float, order="C")
    ordered.sort()
    count = ordered.shape[1]
    result = np.empty((len(ordered), len(COLUMNS)))
    result[:, 2:] = interval_ends(ordered, count, level)
    result[:, 0] = ordered.mean(axis=1)
    ordered -= result[:, :1]
    result[:, 1] = np.sqrt(np.einsum("ij,ij->i", ordered, ordered) / max(count - 1, 1))
    return result


def interval_ends(ordered: Floats, count: int, level: float) -> Floats:
    """`(quantities, 2)`, from `count` sorted draws of each. Those in the middle may be left out."""
    ends = np.empty((len(ordered), 2))
    for side, tail in enumerate(tails(level)):
        below, share = divmod(tail * (count - 1), 1)
        start = -count * side  # the upper end is counted from the back
        low = ordered[:, start + int(below)]
        high = ordered[:, start + min(int(below) + 1, count - 1)]
        ends[:, side] = low + share * (high - low)
    return ends


def index_of(keys: Sequence[Any], outer: str | None) -> "pd.Index":
    """Of names; or with the name of an `outer` level, of pairs (output, name).

    The levels keep the order given, so that pandas does not warn about `.loc[output]`.
    """
    return _index(tuple(keys), outer).copy()


@functools.lru_cache(_INDEXES_KEPT)
def _index(keys: tuple[Any, ...], outer: str | None) -> "pd.Index":
    """Building it anew would take most of a small table's time."""
    import pandas as pd

    if outer is None:
        return pd.Index(list(keys))
    levels = [list(dict.fromkeys(key[depth] for key in keys)) for depth in range(2)]
    places = [{label: code for code, label in enumerate(level)} for level in levels]
    codes = [[places[depth][key[depth]] for key in keys] for depth in range(2)]
    return pd.MultiIndex(levels, codes, names=[outer, None], verify_integrity=False)


def table(rows: Floats, index: Any = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, index, index_of(COLUMNS, None), copy=False)


def draws_table(draws: Floats, names: Any) -> "pd.DataFrame":
    """From an array of shape (chains, draws, parameters)."""
    import pandas as pd

    index = pd.MultiIndex.from_product(map(range, draws.shape[:2]), names=["chain", "draw"])
    return pd.DataFrame(draws.reshape(-1, draws.shape[2]), index=index, columns=names)


def prior_table(priors: Sequence[Prior], outer: str | None) -> "pd.DataFrame":
    """Each parameter's law, its mean and sd if it is normal, and whether the user gave it."""
    import pandas as pd

    columns = {
        "law": [str(each.law) for each in priors],
        "mean": [getattr(each.law, "mean", np.nan) for each in priors],
        "sd": [getattr(each.law, "sd", np.nan) for each in priors],
        "source": ["given" if each.given else "default" for each in priors],
    }
    return pd.DataFrame(columns, index=index_of([each.key for each in priors], outer))


def contrast_table(asked: Combinations, mean: Floats, cov: Floats, level: float) -> "pd.DataFrame":
    """Normal-theory summaries of left side less right side, with Wald tests that those are zero."""
    from scipy.special import chdtrc

    used = asked.matrix.any(axis=0)
    matrix = asked.matrix[:, used]
    gap = matrix @ mean[used] - asked.value
    spread = matrix @ cov[np.ix_(used, used)] @ matrix.T
    sd = np.sqrt(spread.diagonal().clip(0))
    pinned = sd <= _PINNED * (np.abs(matrix) @ np.sqrt(cov.diagonal()[used]))
    if pinned.any():
        raise OptionError(f"The model fixes {asked.labels[pinned.argmax()]!r}, so it has no test.")
    values, vectors = np.linalg.eigh(spread / np.outer(sd, sd))
    free = values > _DEPENDENT
    statistic = np.sum((vectors[:, free].T @ (gap / sd)) ** 2 / values[free])
    result = table(normal_rows(gap, sd, level), asked.labels)
    result["p_value"] = chdtrc(1, (gap / sd) ** 2)
    result["joint_chi2"] = statistic
    result["joint_df"] = int(free.sum())
    result["joint_p_value"] = chdtrc(free.sum(), statistic)
    return result


def group_table(values: Floats, basis: Basis, position: int) -> "pd.DataFrame":
    """From `COLUMNS` of shape (groups, effects, 4), for one of the formula's group terms."""
    group = basis.formula.groups[position]
    return effects_table(values, basis, group.factor, group.effects)


def effects_table(
    values: Floats, basis: Basis, factor: Variable, effects: Sequence[str]
) -> "pd.DataFrame":
    """The same, for some effects of each level of a factor."""
    import pandas as pd

    levels = basis.encoder.levels[basis.encoder.slot(factor)]
    order = levels.order(len(values))
    names = levels.names(len(order))
    index = pd.Index([names[code] for code in order], name=factor.name)
    if len(effects) > 1:
        index = pd.MultiIndex.from_product([pd.Index(effects, name="effect"), index])
    return table(values[order].swapaxes(0, 1).reshape(-1, len(COLUMNS)), index)


def draws_dataset(draws: Floats, names: Sequence[Hashable]) -> "xr.Dataset":
    """From an array of shape (chains, draws, parameters), with a variable for each parameter."""
    import xarray as xr

    coordinates = {"chain": np.arange(draws.shape[0]), "draw": np.arange(draws.shape[1])}
    spelled = [name + "_" * (name in coordinates) for name in map(spell, names)]
    values = zip(spelled, np.moveaxis(draws, 2, 0).copy(), strict=True)
    return xr.Dataset({name: (("chain", "draw"), each) for name, each in values}, coordinates)
