"""Newton's step for the coefficients of a law's other predictors, beside the scales and theta."""

import math
from typing import Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.part_layouts import diagonal
from onlinebayes.engines.streaming.drift.other_parts import OtherEstimate, OtherRows
from onlinebayes.engines.streaming.drift.scale_evidence import ScaleEvidence
from onlinebayes.engines.streaming.drift.step_gains import StepGains
from onlinebayes.engines.streaming.parts.solver import Centre, PartSolver, Sds
from onlinebayes.families.compound.family import LINEAR, Compound
from onlinebayes.families.compound.taylor import LOG_KAPPA
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.damping import Damping

_RIDGE = 1e-9  # of the rows' weight, for directions that no row has
_OWN_SHARE = 1e-3  # of a column's squares: it tells groups from their intercept, as no row does

# Of the coefficients with theta. Their information is by scores and theta's is by curvature, so in
# a few rows the two can imply a correlation above one.
_MOST_CORRELATION = 0.9


class OtherFit:
    """Each part's basis and prior, and the present `gamma` of them all.

    Each round is `profiled`, then the scales' own step, then `step`. After it, gamma has the
    covariance `root @ root.T`, and those columns move theta by `theta_root` of its own root.
    The scales' doubt gives `from_scales` of that covariance. Theta should follow the step
    by `theta_move`: on a ridge, scores that lag behind it would push gamma ever further.
    """

    def __init__(
        self, spec: Any, rows: OtherRows, guess: OtherEstimate | None, mean_count: float
    ) -> None:
        self.spec = spec
        self._rows = rows
        self._layouts = layouts = rows.sums.layouts
        pairs = zip(layouts.layouts, layouts.columns, strict=True)
        self.bases = [
            Basis(layout, rows.sums.gram[own, own].copy(), spec.encoder, j)
            for j, (layout, own) in enumerate(pairs, 1)
        ]
        self._solver = solver = PartSolver(spec, layouts, rows.sums.gram, np.empty(0), self.bases)
        self.priors = solver.priors
        self.spans = solver.gammas
        self._transform = solver.transform
        self._fitted_transform = diagonal([each.fitted_transform for each in self.bases])
        self._log_sds = solver.log_sds(guess.sds if guess else (Sds({}),) * len(self.bases))
        self.gamma = self._nearest_to(guess) if guess else self._first(spec.compound, mean_count)
        self._gains = StepGains(len(self.gamma))
        self._damping = Damping()
        is_fixed = [np.arange(each.size) < each.n_fixed for each in self.bases]
        penalised = self._transform[:, ~np.concatenate([np.empty(0, bool), *is_fixed])]
        self._units = rows.units * ~penalised.any(axis=1)

    def _first(self, compound: Compound, mean_count: float) -> Floats:
        """Even odds of a zero, and noisy counts: from quiet ones, a drift would take the noise."""
        gamma = np.zeros(self._transform.shape[1])
        if compound.variance == LINEAR and LOG_KAPPA in compound.parts:
            constant = self.bases[0].constant
            gamma[: len(constant)] = -math.log1p(mean_count) * constant
        return gamma

    def _nearest_to(self, guess: OtherEstimate) -> Floats:
        if not (size := self._transform.shape[1]):
            return np.empty(0)
        coefficients = guess.carried(self._layouts).dense[-1]
        gram = self._rows.sums.gram
        weighted = self._transform.T @ (gram + _OWN_SHARE * np.diag(gram.diagonal())) / gram[0, 0]
        normal = weighted @ self._transform + _RIDGE * np.eye(size)
        return np.linalg.solve(normal, weighted @ coefficients)

    @property
    def coefficients(self) -> Floats:
        return self._transform @ self.gamma

    def profiled(self, evidence: ScaleEvidence, theta: Floats) -> ScaleEvidence:
        """The evidence of the scales alone, with gamma at its best for each."""
        scales = slice(len(evidence.logs))
        own = slice(scales.stop, None)
        transform = self._fitted_transform
        gradient = evidence.gradient[own] - theta @ self._rows.sums.cross
        # The filter is not given a smooth's shocks. Only their own part answers to them.
        shocks = (transform - self._transform) @ self.gamma
        within = (evidence.information[own, own][each, each] for each in self._layouts.columns)
        gradient -= diagonal(list(within)) @ shocks if shocks.any() else 0
        # Scores miss the curvature of a likelihood that flattens out, as that of rare zeros does.
        # A penalty holds its own columns, and their gradient is no sign of that.
        information = evidence.information[own, own] + np.diag(np.abs(gradient) * self._units)
        precision, linear = self.normal_prior()

        # Given the scales and theta, gamma has this root. The rest is in units of it.
        _, root = elimination.solve(precision + transform.T @ information @ transform, linear)
        self._given_root = root
        self._gradient = (gradient @ transform + linear - precision @ self.gamma) @ root
        self._with_scales = shared = evidence.information[scales, own] @ transform @ root
        return ScaleEvidence(
            evidence.logs,
            evidence.gradient[scales] - shared @ self._gradient,
            evidence.information[scales, scales] - shared @ shared.T,
        )

    def normal_prior(self) -> tuple[Floats, Floats]:
        """Gamma's precision and linear term. That of a shared kappa is its tangent here."""
        theta = np.append(self.coefficients, 0.0)  # there may be none
        return self._solver.prior(self._log_sds, Centre(theta, np.empty((0, 0)), np.zeros(())))

    def step(
        self,
        scales_step: Floats,
        scales_precision: Floats,
        live_cross: Floats,
        theta_root: Floats,
        tolerance: float,
    ) -> bool:
        """Move gamma and its sds. Returns whether any was off by over `tolerance` sds."""
        root = self._given_root
        cross = theta_root.T @ (self._rows.sums.cross + live_cross) @ self._fitted_transform
        left, correlations, right = np.linalg.svd(cross @ root, full_matrices=False)
        correlations = np.minimum(correlations, _MOST_CORRELATION)
        covariance = np.eye(len(root)) + (right.T / (1 - correlations**2) * correlations**2) @ right
        step = root @ covariance @ (self._gradient - scales_step @ self._with_scales)
        move = self._gains.adjusted(step)
        target = self.gamma + step
        self.gamma = self.gamma + move
        self.theta_move = -theta_root @ (cross @ move)

        from_scales = self._with_scales.T @ np.linalg.solve(scales_precision, self._with_scales)
        self.from_scales = root @ from_scales @ root.T
        covariance += from_scales
        widening = np.linalg.cholesky(covariance)
        self.root = root @ widening
        self.theta_root = -(left * correlations) @ right @ widening
        are_near = np.abs(step) <= tolerance * np.linalg.norm(self.root, axis=1)
        return not (self._step_sds(target, tolerance) and are_near.all())

    def _step_sds(self, mean: Floats, tolerance: float) -> bool:
        """Of the smooths and groups, given gamma's mean. Returns whether they have settled."""
        log_sds = self._log_sds
        before = np.concatenate([np.empty(0), *log_sds])
        share = self._damping.share
        self.blocks, settled = self._solver.step_blocks(mean, self.root, log_sds, share, tolerance)
        self._damping.note(np.concatenate([np.empty(0), *log_sds]) - before)
        return settled

    def estimate(self) -> OtherEstimate:
        stored = self._transform @ self.root
        dense = np.vstack([stored @ stored.T, self.coefficients])
        return OtherEstimate(
            self._layouts, dense, tuple(map(Sds, self._solver.named(self._log_sds)))
        )
