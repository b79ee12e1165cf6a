"""Which rows stay live, and the freezing of the rest; see `frozen.py`.

A row's chance is a mix of three measures, for each quantile. With r its residual and s the sd of
its fit, they are 1/(1 + (r/4s)²)⁴, for rows that small moves carry across the fit; s/(|r| + 4s),
for those that large moves do; and its leverage, so that rare levels and young groups keep rows.
Leverage on a group's effects is shared evenly between the two sides of its fit.

In a tail, s is widened twice: the fit moves further than its working posterior says, and the
densities behind its intervals are read from rows further still.
"""

import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.layout import Layout
from onlinebayes.engines.quantile.assembly import Assembly
from onlinebayes.engines.quantile.bounded.frozen import FrozenRows, LiveRows, in_sets
from onlinebayes.engines.quantile.densities import tail_widening
from onlinebayes.engines.quantile.newton_steps import NewtonSteps
from onlinebayes.engines.quantile.products import design_gram
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.elimination import factorise
from onlinebayes.numerics.runs import runs

if TYPE_CHECKING:
    from onlinebayes.engines.quantile.bounded.spare import Pilots

_REACH = 4.0  # sds of the fit, within which a row is as likely as not to change sign some day
_SHARES = 0.6, 0.2, 0.2  # of the measures: near rows are few, and what they cannot use passes on
_OUTERMOST = 2  # rows on each side of a level: one may be outweighed by the prior's pull
_VALUES_AT_ONCE = 2**17  # these stay in the cache
_RIDGE = 1e-9  # so that a direction which no row informs has a leverage


class PilotTerm(NamedTuple):
    """A group term's part in a `Pilot`. Its arrays are `(quantiles, effects, levels)`.

    An effect's error is its `loadings` on the pilot's independent normals, which have one more
    axis, plus an error of its own with these `variances`. `sizes` counts each level's rows.
    """

    effects: GroupEffects
    means: Floats
    loadings: Floats
    variances: Floats
    sizes: Floats


class Pilot(NamedTuple):
    """The fit about which rows are frozen, in a form that can be sent to other machines.

    `stored` has a column for each quantile. `roots` take independent normals to the error of each
    column. `whitener` is a root of the inverse of the cross-products, without group terms.
    """

    layout: Layout
    response_slot: int
    taus: Floats
    jitter: float
    stored: Floats
    roots: list[Floats]
    groups: list[PilotTerm]
    whitener: Floats

    @classmethod
    def of(cls, assembly: Assembly, basis: Basis) -> "Pilot":
        shared = assembly.columns.n_shared
        transform = basis.transform[:, :shared]
        means = np.array([fit.estimate[1].mean for fit in assembly.fits])
        errors = [fit.approximation.curvature.error_parts() for fit in assembly.fits]
        loadings, variances = map(np.array, zip(*errors, strict=True))
        groups = []
        for position in range(len(basis.layout.groupings)):
            effects = GroupEffects(basis, position)
            blocks = effects.start + effects.count * np.arange(len(effects.names))
            own = blocks[:, None] + np.arange(effects.count)
            levels = effects.entries(assembly.rows)[0]
            sizes = np.bincount(levels, assembly.survey.weights, effects.count) + 1.0
            parts = means[:, own], loadings[:, own], variances[:, own]
            groups.append(PilotTerm(effects, *parts, sizes))
        return cls(
            basis.layout,
            basis.encoder.response_slot(),
            np.array([target.tau for target in assembly.targets]),
            assembly.jitter,
            transform @ means[:, :shared].T,
            list(transform @ loadings[:, :shared]),
            groups,
            _whitener(transform, design_gram(basis, shared)),
        )

    @classmethod
    def of_step(
        cls, basis: Basis, layout: Layout, taus: Floats, positions: Floats, steps: NewtonSteps
    ) -> "Pilot":
        """From a linear model's `positions` after a step. `layout` has the columns of `basis`."""
        transform = basis.transform
        return cls(
            layout,
            basis.encoder.response_slot(),
            taus,
            steps.jitter,
            transform @ positions[:, :-1].T,
            [transform @ each for each in steps.roots()],
            [],
            _whitener(transform, design_gram(basis) + steps.gram),
        )

    def residuals(self, rows: Floats, live: LiveRows) -> Floats:
        """`(quantiles, rows)`."""
        response = rows[:, self.response_slot] - self.layout.offset(rows) + self.jitter * live.noise
        fitted = self.layout.multiply(rows, np.ascontiguousarray(self.stored)).T
        for term in self.groups:
            levels, values = term.effects.entries(rows)
            fitted += (term.means[..., levels] * values).sum(axis=1)
        return np.subtract(response, fitted, order="C")

    def measured(
        self, rows: Floats, live: LiveRows, widening: float = 1.0
    ) -> tuple[Floats, Floats]:
        """The residuals `(quantiles, rows)`, and the measures, with sds times `widening`."""
        variances, leverages = np.empty((2, len(self.taus), len(rows)))
        matrix = np.hstack([*self.roots, self.whitener])
        for run in runs(len(rows), max(_VALUES_AT_ONCE // matrix.shape[1], 1)):
            variances[:, run], leverages[:, run] = self._at(rows[run], matrix)
        residuals = self.residuals(rows, live)
        for term in self.groups:
            levels, values = term.effects.entries(rows)
            own_side = np.abs(self.taus[:, None] - (residuals >= 0.0))
            leverages += (values**2).sum(axis=0) / term.sizes[levels] / own_side
        reaches = _REACH * widening * np.array([[tail_widening(tau) ** 2] for tau in self.taus])
        distances = np.abs(residuals) / (reaches * np.sqrt(variances) + 1e-100)
        nearness = np.square(np.square(1.0 / (1.0 + distances**2)))
        return residuals, np.vstack([nearness, 1.0 / (1.0 + distances), leverages])

    def rates(self, totals: Floats) -> Floats:
        """What multiplies each measure, so that its total becomes its share of one."""
        return np.repeat(_SHARES, len(self.taus)) / len(self.taus) / (totals + 1e-300)

    def scores(self, rows: Floats, residuals: Floats) -> Floats:
        return self.taus[:, None] - (residuals < 0.0)

    def _at(self, rows: Floats, matrix: Floats) -> tuple[Floats, Floats]:
        """The fits' variances, `(quantiles, rows)`, and the leverages without groups."""
        n_quantiles = len(self.taus)
        products = self.layout.multiply(rows, matrix)
        first_whitened = matrix.shape[1] - self.whitener.shape[1]
        errors = products[:, :first_whitened].reshape(len(rows), n_quantiles, -1)
        whitened = products[:, first_whitened:]
        variances = np.zeros((n_quantiles, len(rows)))
        for term in self.groups:
            levels, values = term.effects.entries(rows)
            errors += np.einsum("kbij,bi->ikj", term.loadings[:, :, levels], values)
            variances += (term.variances[..., levels] * values**2).sum(axis=1)
        variances += np.einsum("ikj,ikj->ki", errors, errors)
        return variances, np.einsum("ij,ij->i", whitened, whitened)

    def outermost(self, rows: Floats, residuals: Floats) -> Bools:
        """Each level's rows that lie furthest below the lowest fit, and above the highest.

        A level with no live row on one side would have nothing to stop its frozen loss falling.
        """
        found = np.zeros(len(rows), bool)
        depths = -residuals[self.taus.argmin()], residuals[self.taus.argmax()]
        for (slot, count), depth in itertools.product(self.layout.counts.items(), depths):
            codes = rows[:, slot].astype(np.intp)
            left = depth.copy()
            for _ in range(_OUTERMOST):
                greatest = np.full(count, -np.inf)
                np.maximum.at(greatest, codes, left)
                tied = np.flatnonzero(left == greatest[codes])
                chosen = tied[np.unique(codes[tied], return_index=True)[1]]
                found[chosen] = True
                left[chosen] = -np.inf
        return found


def _whitener(transform: Floats, gram: Floats) -> Floats:
    return transform @ factorise(gram + _RIDGE * np.diag(gram.diagonal() + 1.0))[1].T


def sampled(
    layout: Layout, rows: Floats, residuals: Floats, chances: Floats, rng: np.random.Generator
) -> Bools:
    """Systematically, so that the sample's size is fixed and it spreads over the stream.

    With a factor it spreads over each level's residuals instead, since a level has few rows.
    """
    order = np.flatnonzero(chances < 1.0)
    if layout.counts:
        largest = max(layout.counts, key=layout.counts.__getitem__)
        order = order[np.lexsort((residuals[0, order], rows[order, largest]))]
    keep = np.ones(len(rows), bool)
    keep[order] = np.diff(np.floor(chances[order].cumsum() + rng.random()), prepend=0.0) > 0
    return keep


def frozen_about(
    pilot: "Pilot | Pilots",
    rows: Floats,
    residuals: Floats,
    weights: Floats | None,
    live: LiveRows,
    chances: Floats,
    keep: Bools,
    now: float,
) -> FrozenRows:
    """What leaves the loss unchanged when only the rows to `keep` stay, and count for more."""
    kept = np.flatnonzero(keep)
    staying = live.taken(kept)
    raised = staying.counts / chances[kept]
    rest = live.counts.copy()
    rest[kept] -= raised
    scores = pilot.scores(rows, residuals) * (rest if weights is None else rest * weights)
    above = np.add(*in_sets(staying.above, (raised - staying.counts) * (residuals[:, kept] >= 0.0)))
    staying = staying._replace(counts=raised, above=above)
    return FrozenRows.of(pilot.layout, rows, scores, rows.compress(~keep, axis=0), now, staying)
