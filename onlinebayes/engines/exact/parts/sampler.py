"""The sampler of a law with several linear predictors."""

from onlinebayes.engines.exact.parts.fitting import UNUSED, PartSites, find_mode, fit_sites
from onlinebayes.engines.exact.parts.target import Parts
from onlinebayes.engines.exact.sampler import ExactCountSampler
from onlinebayes.numerics.arrays import Floats


class PartSampler(ExactCountSampler):
    _ROW_SECONDS = 8e-8

    def __init__(self, parts: Parts, rows: Floats) -> None:
        super().__init__(UNUSED, parts.target(rows), parts.names)
        self.parts = parts
        self.priors = parts.priors(rows)

    def _find_mode(self, position: Floats, afresh: bool) -> PartSites:
        return find_mode(self.target, position, afresh)

    def _fit_sites(self, draws: Floats, log_dispersion: float, holds_dispersion: bool) -> PartSites:
        return fit_sites(self.target, draws)

    def _gamma_sizes(self) -> tuple[int, ...]:
        return tuple(basis.size for basis in self.parts.bases)
