"""A fit and its rows, as ArviZ takes them."""

from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.errors import OptionError
from onlinebayes.posterior import tables
from onlinebayes.posterior.assessment.kinds import kind_of
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.effects.draws import shape_of_draws

if TYPE_CHECKING:
    import xarray as xr

    from onlinebayes.posterior.posterior import Posterior

_MOST_VALUES = 10**8  # in each group: 800 MB


def data_tree(posterior: "Posterior", seen: Observations) -> "xr.DataTree":
    """A row of weight 3 stands there three times."""
    import xarray as xr

    if posterior.bases[0].formula.drifts:
        raise OptionError(
            "A drift's past levels are not kept, so its rows have no log-likelihood to give to "
            "ArviZ. Use loo(batch), ob.compare() and check(), or to_arviz() for the draws alone."
        )
    is_weighted = "weights" in posterior.encoder.extras
    copies = seen.frequencies if is_weighted else np.ones(seen.size)
    if (copies % 1).any():
        raise OptionError("ArviZ has no fractional weights. Use loo(batch) and ob.compare().")
    shape = shape_of_draws(posterior)
    if np.prod(shape) * copies.sum() * seen.responses.shape[1] > _MOST_VALUES:
        raise OptionError(
            f"{np.prod(shape):,} draws of {copies.sum():,.0f} rows are more than the "
            f"{_MOST_VALUES:,} values that are given to ArviZ. Pass a sample of the rows, or use "
            "loo(batch) and ob.compare(), which read them in pieces."
        )
    seen = seen.take(np.repeat(np.arange(seen.size), copies.astype(np.intp)))
    is_system = posterior.outer == "equation"
    names = list(map(str, posterior.labels)) if is_system else [posterior.encoder.responses[0].name]
    draws = tables.draws_dataset(posterior.law.draws(posterior.seed), posterior.keys)
    axes = ("chain", "draw", "row")
    rows = {"row": np.arange(seen.size)}

    def by_draw(variables: dict[str, np.ndarray]) -> xr.Dataset:
        shaped = {name: (axes, each.reshape(*shape, -1)) for name, each in variables.items()}
        return xr.Dataset(shaped, {**draws.coords, **rows})

    kind = kind_of(posterior.response)
    observed = seen.responses
    groups = {"posterior": draws}
    if hasattr(kind, "replicate"):
        logs, replicates = kind.replicate(posterior, seen)
        if not (observed % 1).any():
            observed = observed.astype(replicates.dtype)  # ArviZ tells counts by their type
        groups["log_likelihood"] = by_draw({", ".join(names): logs})
        by_name = zip(names, np.moveaxis(replicates, -1, 0), strict=True)
        groups["posterior_predictive"] = by_draw(dict(by_name))
    columns = zip(names, observed.T, strict=True)
    groups["observed_data"] = xr.Dataset({name: ("row", each) for name, each in columns}, rows)
    return xr.DataTree.from_dict({name: _legal(each) for name, each in groups.items()})


def _legal(dataset: "xr.Dataset") -> "xr.Dataset":
    """In a tree, a slash would start a path."""
    names: dict[str, str] = {}
    for name in (str(each) for each in dataset if "/" in str(each)):
        legal = name.replace("/", "_")
        while legal in dataset or legal in names.values():
            legal += "_"
        names[name] = legal
    return dataset.rename_vars(names)
