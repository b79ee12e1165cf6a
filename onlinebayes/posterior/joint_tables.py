"""Tables and scores of a system of equations."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.families.joint.components import Densities, log_densities
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import tables

if TYPE_CHECKING:
    import pandas as pd

    from onlinebayes.posterior.joint import Errors
    from onlinebayes.posterior.posterior import Posterior


def summary_table(errors: "Errors", level: float) -> "pd.DataFrame":
    import pandas as pd

    law = errors.parameters
    values, columns = law.summarise(level)
    return pd.DataFrame(values, [each.name for each in law.parameters], columns)


def correlation_table(errors: "Errors", level: float) -> "pd.DataFrame":
    """A matrix under each of `tables.COLUMNS`."""
    import pandas as pd

    size = len(errors.equations)
    draws = errors.correlations()[1].reshape(-1, size * size)
    values = tables.draw_rows(draws.T, level).reshape(size, size, -1).transpose(0, 2, 1)
    columns = pd.MultiIndex.from_tuples(itertools.product(tables.COLUMNS, errors.equations))
    return pd.DataFrame(values.reshape(size, -1), errors.equations, columns)


def cluster_counts(errors: "Errors") -> "pd.Series":
    import pandas as pd

    counts = pd.Series(errors.shapes["clusters"].ravel().astype(int), name="clusters")
    return counts.value_counts(normalize=True).sort_index().rename("probability")


def in_sample(posterior: "Posterior", rows: Floats, most: int) -> Iterator[tuple[Floats, Floats]]:
    """For runs of the fitted rows: log-likelihoods at `most` draws, and own-cluster fits."""
    errors: Any = posterior.response
    slots = [posterior.encoder.response_slot(j) for j in range(len(posterior.bases))]
    densities = None
    for run, locations, components in errors.parts(posterior, rows, most)():
        densities = densities or Densities.of(components)
        observed = rows[run][:, slots]
        residuals = np.subtract(observed.T[:, :, None], locations, order="C")
        logs = np.empty(residuals.shape[1:])
        centres = np.zeros(observed.shape)
        log_densities(densities, residuals, run.start, logs, centres)
        yield logs, locations.mean(axis=2).T + centres / locations.shape[2]
