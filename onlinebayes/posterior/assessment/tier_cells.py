"""The penalised terms in a chain model's tiers, cell by cell and given all other terms."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.sampled_tiers import SampledTier, sampled_tiers
from onlinebayes.design.tiers import Tier
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.collapsed import sums

_FLAT = 1e-10  # of the mean information: a prior that only keeps an empty cell solvable
_DRAWS_FOR_A_PRIOR = 200  # each has many effects


class Cells(NamedTuple):
    """A term's law in each cell of a tier: any straight lines, and then the penalised effects."""

    means: Floats
    covariances: Floats
    prior_precisions: Floats

    @staticmethod
    def of(tier: Tier, term: str, means: Floats, covariances: Floats, priors: Floats) -> "Cells":
        """From the same for all the tier's effects."""
        own = np.r_[*(run.effects for run in tier.runs if run.term == term)]
        to_lines = tier.to_pieces[[each.term == term and bool(each.lines) for each in tier.pieces]]
        chosen = np.vstack([to_lines, np.eye(means.shape[1])[own]])
        return Cells(
            means @ chosen.T, chosen @ covariances @ chosen.T, priors[:, own[:, None], own]
        )


def sampled_cells(
    basis: Basis, draws: Floats, rows: Floats, slopes: Floats, weights: Floats
) -> dict[str, Cells]:
    """By term, from each row's slope and curvature at the draws' mean."""
    mean = draws.mean(axis=0)
    sites = sums.Sites.of_one_output(np.ascontiguousarray(slopes), np.ascontiguousarray(weights))
    found = {}
    for own in sampled_tiers(basis):
        count, width = own.places.shape
        loadings = basis.layout.multiply(rows, own.tier.loadings)
        tier_rows = sums.TierRows(own.cells(rows), loadings, np.zeros(width, np.int64))
        blocks = np.zeros((count, width, width))
        sums.add_products(tier_rows, tier_rows, sites, blocks)
        linear = np.einsum("gjk,gk->gj", blocks, mean[own.places])
        sums.add_gradients(tier_rows, sites.slopes, linear)
        priors = _prior_precisions(own, draws[:: len(draws) // _DRAWS_FOR_A_PRIOR + 1])
        flat = _FLAT * np.diag(blocks.mean(axis=0).diagonal())
        covariances = np.linalg.inv(blocks + priors + flat)
        means = np.einsum("gjk,gk->gj", covariances, linear)
        for term in {run.term for run in own.tier.runs if run.kind != "plain"}:
            found[term] = Cells.of(own.tier, term, means, covariances, priors)
    return found


def _prior_precisions(own: SampledTier, draws: Floats) -> Floats:
    """With the sds that the draws show."""
    count, width = own.places.shape
    found = np.zeros((count, width, width))
    for run in (each for each in own.tier.runs if each.kind != "plain"):
        effects = draws[:, own.places[:, run.effects]]
        if run.kind == "group":
            moments = np.einsum("dgj,dgk->jk", effects, effects) / (len(draws) * count)
            found[:, run.effects, run.effects] = np.linalg.inv(moments)
        else:
            variances = np.mean(effects**2, axis=(0, 2))[:, None, None]
            found[:, run.effects, run.effects] = np.eye(effects.shape[2]) / variances
    return found
