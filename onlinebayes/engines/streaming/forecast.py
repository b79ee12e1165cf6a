"""The linear predictor at new rows: its moments, and joint draws."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.unseen import unseen_factors, widen
from onlinebayes.engines.streaming import rows as coded
from onlinebayes.engines.streaming import running
from onlinebayes.engines.streaming.gaussian import Gaussian
from onlinebayes.engines.streaming.running import WIDEST_LAW
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid

LEVEL_SCALE = 1.0


class AtRows(NamedTuple):
    """A posterior of its own that has every level and just the groups of `rows`, in their codes."""

    spec: coded.Spec
    layout: Layout
    posterior: Gaussian
    rows: Floats

    @staticmethod
    def build(spec: coded.Spec, layout: Layout, posterior: Gaussian, rows: Floats) -> "AtRows":
        """`rows` may be changed."""
        listed = np.full(1, -1)
        if (grouping := layout.grouping) is not None:
            if any(grouping.factor in block.factors for block in layout.columns):
                listed = np.arange(max(rows[:, grouping.factor].max(initial=0) + 1, 1), dtype=int)
            else:
                codes = rows[:, grouping.factor].astype(np.intp)
                listed, rows[:, grouping.factor] = np.unique(codes, return_inverse=True)
            listed = np.append(np.minimum(listed, len(posterior.groups) - 1), -1)
        posterior = Gaussian(posterior.dense.copy(), posterior.groups[listed])
        if unseen_factors(layout, rows):
            moment = posterior.cov + np.outer(posterior.mean, posterior.mean)
            wide = widen(layout, rows, moment, LEVEL_SCALE)
            posterior = posterior.moved(wide.transfer, layout.transfer(wide.layout), wide.root)
            layout, rows = wide.layout, wide.rows
        return AtRows(spec, layout, posterior, rows)

    def moments(self) -> tuple[Floats, Floats]:
        return self.posterior.points(self.spec, self.layout, self.rows)

    def forecasts(self, dials: Floats) -> tuple[Floats, Floats, Floats]:
        """The point forecasts, and the tempered mean and variance of eta."""
        m, v = self.moments()
        own = np.zeros_like(v)
        if self.layout.grouping is not None:
            p, groups = self.layout.size, self.posterior.groups.copy()
            groups[:, :, :p] = 0
            alone = Gaussian(np.zeros_like(self.posterior.dense), groups)
            _, own = alone.points(self.spec, self.layout, self.rows)
        return running.forecast_rows(dials, self.layout.offset(self.rows), own, m, v), m, v

    def deviations(self, rng: np.random.Generator, size: int) -> Floats:
        """Joint draws `(size, rows)` of eta less its mean."""
        cov, p = self.posterior.cov, self.layout.size
        scales = np.sqrt(cov.diagonal().clip(1e-300))
        values, vectors = np.linalg.eigh(cov / np.outer(scales, scales))
        theta = (scales[:, None] * vectors * np.sqrt(values.clip(0))) @ rng.standard_normal(
            (p, size)
        )
        found = self.layout.multiply(self.rows, theta)
        if (grouping := self.layout.grouping) is not None:
            groups = self.posterior.groups
            noise = rng.standard_normal((*groups.shape[:2], size))
            effects = np.linalg.cholesky(groups[:, :, p:-1]) @ noise - groups[:, :, :p] @ theta
            codes = self.rows[:, grouping.factor].astype(np.intp)
            if grouping.intercept:
                found += effects[codes, 0]
            for j, slot in enumerate(grouping.slopes, grouping.intercept):
                x = self.rows[:, slot] - self.layout.origin[slot] * grouping.intercept
                found += x[:, None] * effects[codes, j]
        return found.T

    def law(self, dials: Floats, kappa: Grid, rng: np.random.Generator) -> CountLaw:
        _, m, v = self.forecasts(dials)
        v = np.minimum(v, WIDEST_LAW)

        def simulate(rng: np.random.Generator, size: int) -> tuple[Floats, Floats]:
            stretch = np.sqrt(v / self.moments()[1].clip(1e-300))
            kappas = np.exp(rng.choice(kappa.logs, size, p=kappa.probabilities))
            return m + stretch * self.deviations(rng, size), kappas

        return CountLaw(m, v, np.exp(kappa.logs), kappa.probabilities, simulate, rng=rng)


def law_before_any_row(n: int, rng: np.random.Generator) -> CountLaw:
    """Wide, about a count of one."""

    def simulate(rng: np.random.Generator, size: int) -> tuple[Floats, Floats]:
        return np.repeat(rng.normal(0, WIDEST_LAW**0.5, (size, 1)), n, axis=1), np.ones(size)

    return CountLaw(np.zeros(n), np.full(n, WIDEST_LAW), np.ones(1), np.ones(1), simulate, rng=rng)
