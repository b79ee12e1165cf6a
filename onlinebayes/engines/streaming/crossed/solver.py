"""From sums of sites to the Gaussian posterior of the stored coefficients and the tiers."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.tiers import TierDesign
from onlinebayes.engines.streaming.crossed.sums import TierSums
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.solver import Solution, Solver
from onlinebayes.numerics.elimination import Reduced
from onlinebayes.numerics.tiered.effects import Effects
from onlinebayes.numerics.tiered.schur import Schur
from onlinebayes.numerics.tiered.sparse import padded
from onlinebayes.posterior.tiered import TieredGaussian

_FIRST_SD = 0.05  # of gamma before any solution; it sets only how exactly the first is found


class TieredSolution(NamedTuple):
    """`exact` says that conjugate gradients reached their tolerance."""

    dense: Solution
    gaussian: TieredGaussian
    exact: bool


def solve(
    solver: Solver,
    design: TierDesign,
    sums: TierSums,
    hyper: Hyperparameters,
    last: TieredSolution | None,
    tolerance: float,
) -> TieredSolution:
    """`sums` have the tiers' priors in them. `tolerance` is in squared posterior sds.

    Gamma is taken as the last solution's mean plus its root times z. Every right-hand side then has
    the scale of a posterior sd, and the last solution is a start for it.
    """
    transform = solver.basis.fitted_transform
    n_stored, size = transform.shape
    before = _FIRST_SD * np.eye(size, size + 1, 1)
    if last is not None:
        before = np.column_stack([last.dense.mean, last.dense.root])
    stored = transform @ before
    shared = -sums.border[:, :n_stored] @ stored
    shared[:, 0] += sums.border[:, n_stored]
    noise = sums.border[:, n_stored + 1 :]
    n_probes = noise.shape[1]

    schur = Schur.of(design.spans, sums.blocks, sums.cross)
    targets, whitened = schur.reduced(padded(noise, shared))
    columns = slice(n_probes, n_probes + size + 1)
    start = np.zeros_like(targets)
    if last is not None:
        table = last.gaussian.effects.table[: schur.size]
        start[:, columns] = table[:, : size + 1]
        if last.gaussian.effects.n_probes == n_probes > 0:
            start[:, :n_probes] = table[:, -2 * n_probes : -n_probes]
    found, residual, exact = schur.solve(targets, start, tolerance)

    # With the residual's term, the error in this is the square of the solution's.
    explained = found[:, columns].T @ (targets + residual)[:, columns]
    explained += whitened[:, columns].T @ whitened[:, columns]
    half = sums.dense[:, :n_stored]
    quadratic = stored.T @ (half + half.T) @ stored - (explained + explained.T) / 2
    to_z = np.linalg.inv(before[:, 1:])
    precision = to_z.T @ quadratic[1:, 1:] @ to_z
    slope = (sums.dense[:, n_stored] @ stored[:, 1:] - quadratic[1:, 0]) @ to_z
    no_levels = np.empty((1, 0, n_stored + 1))
    reduced = Reduced(precision, slope + precision @ before[:, 0], no_levels)
    dense = solver.solve_reduced(lambda _: reduced, hyper)

    after = np.column_stack([dense.mean, dense.root])
    move = np.vstack([np.eye(1, size + 1), to_z @ (after - before * np.eye(1, size + 1))])
    b = found[:, :n_probes]
    e = b - schur.locally(targets[:, :n_probes])
    lines = np.hstack([padded(found[:, columns] @ move), b, e])
    own = np.zeros((len(whitened), lines.shape[1]))
    own[:, : size + 1] = whitened[:, columns] @ move
    effects = Effects(schur, schur.completed(lines, own), size + 1, n_probes)
    gaussian = TieredGaussian(design, transform @ after, effects)
    return TieredSolution(dense, gaussian, exact)
