"""The sampler of a law with several linear predictors."""

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.engines.exact.moves import Work
from onlinebayes.engines.exact.parts.fitting import UNUSED, PartSites, find_mode, fit_sites
from onlinebayes.engines.exact.parts.slides import SLIDES, Course, courses, slide
from onlinebayes.engines.exact.parts.target import Parts
from onlinebayes.engines.exact.sampler import ExactCountSampler, ExactCountState
from onlinebayes.numerics.arrays import Floats


class PartSampler(ExactCountSampler):
    _ROW_SECONDS = 8e-8

    def __init__(self, parts: Parts, rows: Floats) -> None:
        super().__init__(UNUSED, parts.target(rows), parts.names)
        self.parts = parts
        self.priors = parts.priors(rows)

    def prepare(self, state: ExactCountState) -> float:
        """Chains slide along any ridges once their steps have adapted."""
        self._courses: list[Course] = []
        if state.rate == 0:
            with np.errstate(all="ignore"):
                self._courses += courses(self.target, state.sites, self._constants())
        densities = (1 + SLIDES) * len(self._courses)
        return super().prepare(state) + densities * len(self.target.counts) * self._ROW_SECONDS

    def run(
        self, state: ExactCountState, chain: int, rng: np.random.Generator, out: Floats
    ) -> None:
        if not self._courses:
            return super().run(state, chain, rng, out)
        work = Work.of(self.target, self._surrogate)
        for draw in out[:, None]:
            for course in self._courses:
                slide(rng, self.target, course, state.positions[chain], work)
            super().run(state, chain, rng, draw)
        return None

    def _constants(self) -> Floats:
        constants = np.zeros((N_PARTS, self._n_gamma))
        parts = self.parts
        for part, basis, own in zip(
            parts.compound.parts, parts.bases, parts.places()[0], strict=True
        ):
            constants[part, own][: basis.n_fixed] = basis.constant
        return constants

    def _find_mode(self, position: Floats, afresh: bool) -> PartSites:
        return find_mode(self.target, position, afresh)

    def _fit_sites(self, draws: Floats, log_dispersion: float, holds_dispersion: bool) -> PartSites:
        return fit_sites(self.target, draws)

    def _gamma_sizes(self) -> tuple[int, ...]:
        return tuple(basis.size for basis in self.parts.bases)
