"""The laws of named coefficients, some of which are contrasts of the tiers' effects."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.priors import Law, Normal
from onlinebayes.design.tier_contrasts import Contrasts
from onlinebayes.engines.streaming.priors import WIDTH
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.tiered.combinations import combined_moments, own_noises
from onlinebayes.numerics.tiered.effects import Effects
from onlinebayes.posterior.parameters import GaussianParameters, OwnNoise

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_TINY = 1e-300


def with_contrasts(
    law: GaussianParameters, contrasts: Contrasts, effects: Effects
) -> GaussianParameters:
    """Each has its right sd. What it shares with others only through neighbours is left out."""
    weights = contrasts.named()
    dense = _among_all(contrasts.basis, np.column_stack([law.mean, law.root]))
    mean, variance = combined_moments(effects, weights, dense)
    _, gains, _, e = effects.parts(weights @ effects.table)
    root = np.hstack([gains + dense[:, 1:], e])
    keys, own = _side_by_side(own_noises(effects, weights))
    left = (variance - np.vecdot(root, root)).clip(0) * own.any(axis=1)
    own *= np.sqrt(left / np.vecdot(own, own).clip(_TINY))[:, None]
    scales = np.sqrt(variance / (np.vecdot(root, root) + left).clip(_TINY))[:, None]
    return replace(law, mean=mean, root=scales * root, own=OwnNoise(keys, scales * own))


def contrast_priors(stored: dict[str, Any], contrasts: Contrasts, means: Floats) -> dict[str, Law]:
    """From the normal priors of the stored coefficients, and the effects' prior `means`."""
    basis = contrasts.basis
    moments = np.array([(law.mean, law.sd) for law in stored.values()]).reshape(-1, 2)
    stored_means, stored_sds = _among_all(basis, moments).T
    weights = contrasts._replace(centres=np.zeros(len(means))).named()
    sds = np.hypot(stored_sds, WIDTH * np.sqrt(weights.power(2).sum(axis=1)))
    return dict(zip(basis.all_names, map(Normal, stored_means + weights @ means, sds), strict=True))


def _among_all(basis: Basis, values: Floats) -> Floats:
    """Rows for `basis.names` as rows for `basis.all_names`, with zeros for the others."""
    stored = set(basis.names)
    found = np.zeros((len(basis.all_names), values.shape[1]))
    found[[name in stored for name in basis.all_names]] = values
    return found


def _side_by_side(noises: "csr_array") -> OwnNoise:
    """With each row's entries first, and zeros after them."""
    lengths = np.diff(noises.indptr)
    is_entry = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    found = OwnNoise(np.zeros(is_entry.shape, np.int64), np.zeros(is_entry.shape))
    found.keys[is_entry] = noises.indices
    found.weights[is_entry] = noises.data
    return found
