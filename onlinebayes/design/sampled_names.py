"""The named coefficients of a chain model, some of which may be contrasts of its tiers' effects."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.cautions import unidentified_in_tiers
from onlinebayes.design.layout import CHUNK
from onlinebayes.design.priors import Law, Normal, marginal_priors
from onlinebayes.design.sampled_tiers import (
    count_drawn,
    has_only_groups,
    sampled_design,
    sampled_tiers,
)
from onlinebayes.design.tier_contrasts import Contrasts
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.runs import runs
from onlinebayes.numerics.tiered.pattern import count_effects

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_VALUES_AT_ONCE = 2**19  # of the draws: they are transposed for a sparse product


def curve_centres(basis: Basis, rows: Floats) -> Floats | None:
    """The `centres` of `Contrasts`, from the fitted rows. None if no tier has a curve."""
    if all(run.kind != "smooth" for tier in basis.tiers for run in tier.runs):
        return None
    spans = sampled_design(basis).spans
    centres = np.zeros(count_effects(spans))
    for own, span in zip(sampled_tiers(basis), spans, strict=True):
        loadings = basis.layout.multiply(rows, own.tier.loadings)
        own.fill_known(centres, span, own.means(own.cells(rows), loadings))
    return centres


def contrasts_of(basis: Basis, centres: Floats | None) -> Contrasts:
    design = sampled_design(basis)
    centres = np.zeros(count_effects(design.spans)) if centres is None else centres
    return Contrasts(basis, design, centres)


def named_draws(basis: Basis, rows: Floats, draws: Floats) -> Floats:
    """Of `basis.all_names`, for a model fitted to these rows. Any leading axes are kept."""
    stored = draws[..., : basis.n_fixed] @ basis.report.T
    if has_only_groups(basis):
        return stored
    weights = _effect_weights(basis, curve_centres(basis, rows))
    n_named, n_drawn = weights.shape
    flat = draws.reshape(-1, draws.shape[-1])
    found = np.empty((len(flat), n_named))
    for run in runs(len(flat), _VALUES_AT_ONCE // n_drawn + 1):
        found[run] = (weights @ flat[run, :n_drawn].T).T
    found = found.reshape(*draws.shape[:-1], n_named)
    found[..., _is_stored(basis)] += stored
    return found


def named_priors(
    basis: Basis, precision: Floats, linear: Floats, width: float, centre: float = 0.0
) -> dict[str, Law]:
    """As `marginal_priors`, where the tiers' plain effects have the prior of `plain_prior`."""
    stored = marginal_priors(basis, precision, linear)
    if has_only_groups(basis):
        return stored
    weights = _effect_weights(basis, None)
    moments = np.zeros((weights.shape[0], 2))
    laws = [(law.mean, law.sd) for law in stored.values() if isinstance(law, Normal)]
    moments[_is_stored(basis)] = np.reshape(laws, (-1, 2))
    means = moments[:, 0] + weights @ plain_prior(basis, width, centre)[1] * width**2
    sds = np.hypot(moments[:, 1], width * np.sqrt(weights.power(2).sum(axis=1)))
    return dict(zip(basis.all_names, map(Normal, means, sds), strict=True))


def plain_prior(basis: Basis, width: float, centre: float) -> tuple[Floats, Floats]:
    """For each entry of a draw, a precision and a linear term: zeros but for plain effects.

    Those have this `width`. A tier that stands in for the intercept has its `centre`.
    """
    precisions, linear = np.zeros((2, count_drawn(basis)))
    for tier, _, places in sampled_tiers(basis):
        precisions[places[:, tier.plain]] = width**-2
        linear[places] = tier.as_intercept * centre / width**2
    return precisions, linear


def named_weights(basis: Basis, rows: Floats, places: Ints) -> "csr_array":
    """What those of `basis.all_names` at these places take from each entry of a draw."""
    from scipy.sparse import csr_array

    weights = _effect_weights(basis, curve_centres(basis, rows))
    is_stored = _is_stored(basis)
    stored = basis.report[(is_stored.cumsum() - 1)[places[is_stored[places]]]]
    dense = np.zeros((len(places), basis.n_fixed))
    dense[is_stored[places]] = stored
    own = csr_array(dense)
    own.resize(len(places), weights.shape[1])
    return own + weights[places]


def unidentified(basis: Basis, rows: Floats) -> Iterator[str]:
    """As `unidentified_in_tiers`, for these fitted rows."""
    tiers = sampled_tiers(basis)
    cells = [tiers[j].cells(rows) for j in basis.plain_tiers]
    sums = [np.zeros((len(tiers[j].places), basis.layout.size)) for j in basis.plain_tiers]
    for run in runs(len(rows) if sums else 0, CHUNK):
        index, value, _ = basis.layout.expand(rows[run])
        for own_sums, own_cells in zip(sums, cells, strict=True):
            np.add.at(own_sums, (own_cells[run, None], index), value)
    return unidentified_in_tiers(basis, sums, cells)


def _effect_weights(basis: Basis, centres: Floats | None) -> "csr_array":
    """What each named coefficient takes from each entry of a draw that is a tier's effect."""
    from scipy.sparse import csr_array

    contrasts = contrasts_of(basis, centres)
    places = np.zeros(len(contrasts.centres), np.int64)
    for own, span in zip(sampled_tiers(basis), contrasts.design.spans, strict=True):
        own.fill_known(places, span, own.places)
    weights = contrasts.named()
    weights.eliminate_zeros()
    shape = weights.shape[0], count_drawn(basis)
    return csr_array((weights.data, places[weights.indices], weights.indptr), shape)


def _is_stored(basis: Basis) -> Bools:
    """Which of `basis.all_names` are among `basis.names`."""
    stored = set(basis.names)
    return np.array([name in stored for name in basis.all_names], bool)
