"""Whether the parts of a posterior that was saved on its own agree."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onlinebayes.checkpoint.field_types import check_fields
from onlinebayes.design.basis import Basis
from onlinebayes.design.checks import check_columns, check_gram, check_vocabulary
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.design.rows import LARGEST
from onlinebayes.design.sampled_tiers import count_drawn, sampled_design
from onlinebayes.numerics.checks import (
    LARGEST_LOG,
    expect,
    expect_covariance,
    expect_finite,
    expect_positive,
    expect_within,
)
from onlinebayes.numerics.tiered.pattern import count_effects
from onlinebayes.posterior import checks
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.counts import Counts
from onlinebayes.posterior.drifting import DriftCoefficients
from onlinebayes.posterior.joint import Errors
from onlinebayes.posterior.new_groups import check_new_groups
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.parameters import GaussianParameters, SampledParameters
from onlinebayes.posterior.posterior import Posterior
from onlinebayes.posterior.quantiles import Quantiles
from onlinebayes.posterior.sampled import SampledCoefficients
from onlinebayes.posterior.tier_checks import check_shared, check_tiered
from onlinebayes.posterior.tiered import TieredCoefficients

_LARGEST_LOG_SD = 700.0  # in the data's own units an sd may be of any size that a float can hold
_SHAPES = {"normal": set(), "student-t": {"nu"}, "dp-mixture": {"clusters", "alpha", "tau"}}


def check_design(tree: Mapping[str, Any], encoder: Encoder) -> None:
    """All that the bases are built from."""
    check_fields("posterior", tree)
    check_vocabulary(encoder)
    expect(min(tree["seed"]) >= 0, "seeds")
    expect(len(tree["layouts"]) == len(encoder.formulas), "equations")
    for equation, (layout, gram) in enumerate(zip(tree["layouts"], tree["grams"], strict=True)):
        eliminate = layout.eliminated >= 0 or bool(layout.absorbable)
        check_columns(layout, encoder, equation, eliminate)
        expect(layout.n_seen and all(layout.counts.values()), "counts of rows")
        for values in (layout.origin, layout.low, layout.high):
            expect_within("layout's ranges", values, -LARGEST, LARGEST)
        check_gram(gram, layout)


def check_posterior(posterior: Posterior) -> None:
    bases, coefficients = posterior.bases, posterior.coefficients
    expect(len(coefficients) == len(posterior.labels) >= len(bases), "outputs")
    expect(len(set(posterior.labels)) == len(posterior.labels), "outputs")
    for output, each in enumerate(coefficients):
        _check_coefficients(each, bases[output % len(bases)])
    _check_parameters(posterior.law)
    expect((posterior.outer is None) == (None in posterior.labels), "outputs")
    outputs = {each.output for each in posterior.parameters}
    expect(outputs <= set(posterior.labels), "parameters' outputs")

    draws = {len(c.draws) if isinstance(c, SampledCoefficients) else None for c in coefficients}
    expect(len(draws) == 1, "counts of draws")
    (n_draws,) = draws
    match posterior.response:
        case Counts() as counts:
            expect(len(coefficients) == 1, "outputs")
            _check_counts(counts, n_draws)
        case CompoundCounts() as compound:
            _check_compound(compound, posterior, n_draws)
        case Quantiles(taus, listed, scales, new_groups, drift):
            expect((drift is not None) == bool(bases[0].formula.drifts), "drift terms")
            if drift is not None:
                drift.check(bases[0].encoder.extra_slot("time"), len(taus))
            check_new_groups(new_groups, bases[0].layout, len(taus))
            expect(taus == posterior.labels and len(scales) == len(taus), "quantiles")
            expect(len(bases) == 1 and n_draws and (listed or len(taus) == 1), "outputs")
        case Errors() as errors:
            expect(errors.equations == posterior.labels, "equations")
            expect(len(bases) == len(coefficients), "equations")
            _check_errors(errors, n_draws, posterior.n_rows)


def _check_coefficients(coefficients: Any, basis: Basis) -> None:
    if not isinstance(coefficients, SampledCoefficients):  # a quantile's drift is in its response
        has_drifts = isinstance(coefficients, DriftCoefficients)
        expect(has_drifts == bool(basis.formula.drifts), "drift terms")
        expect(isinstance(coefficients, TieredCoefficients) or not basis.layout.sparse, "tiers")
    match coefficients:
        case DriftCoefficients(static, drifts):
            clock = basis.encoder.extra_slot("time")
            expect(drifts.clock == (-1 if clock is None else clock), "drifts' times")
            checks.check_drift_levels(drifts.levels, basis.layout, basis.encoder)
            checks.check_drift_table(drifts.table, drifts.levels, basis.encoder)
            expect_finite("drifts' levels", drifts.levels.lines)
            _check_normal(static, basis)
        case TieredCoefficients(gaussian, mean, root, centres):
            check_tiered(gaussian, basis.layout)
            design = gaussian.design
            widths = {design.factors(p): len(design.own_effects(p)) for p in design.places}
            expect(widths == {t.factors: t.loadings.shape[1] for t in basis.tiers}, "tiers")
            expect(root.shape == (basis.size, gaussian.dense.shape[1] - 1), "coefficients")
            expect(len(centres) == len(gaussian.effects.table), "coefficients")
            expect_finite("coefficients", mean, root, centres)
        case GaussianCoefficients():
            _check_normal(coefficients, basis)
        case SampledCoefficients(draws, level_scale, group_covariance, centres, stretches):
            effects = GroupEffects(basis)
            expect(len(draws) and draws.shape[1] == count_drawn(basis), "draws")
            expect_finite("draws", draws)
            expect(0 <= level_scale < math.inf, "levels' scales")
            if stretches is not None:
                expect(len(stretches) == draws.shape[1], "draws")
                expect_finite("draws", stretches)
            if centres is not None:
                n_effects = basis.tiers and count_effects(sampled_design(basis).spans)
                expect(len(centres) == n_effects, "tiers")
                expect_finite("tiers", centres)
            if group_covariance is not None:
                expect(len(group_covariance) == len(effects.names), "groups' covariances")
                expect_covariance("groups' covariances", group_covariance)


def _check_normal(coefficients: GaussianCoefficients, basis: Basis) -> None:
    checks.check_gaussian(coefficients.gaussian, basis.layout)
    expect(len(coefficients.mean) == basis.size, "coefficients")
    expect_finite("coefficients", coefficients.mean, coefficients.root)


def _check_parameters(law: Any) -> None:
    match law:
        case GaussianParameters(parameters, mean, root, grids, joint, own, scores, direction):
            if scores is not None:
                expect(len(scores) and scores.shape[1] <= root.shape[1], "counts of draws")
                expect_finite("parameters", scores)
            if direction is not None:
                expect(len(direction) == root.shape[1] and grids and grids[0].spread, "parameters")
                expect_finite("parameters", direction)
            if own is not None:
                expect(len(own.keys) == len(mean) and own.keys.min() >= 0, "coefficients")
                expect_finite("parameters", own.weights)
            expect(len(parameters) == len(mean) + len(grids) + joint.shape[1], "parameters")
            expect(len(joint), "counts of draws")
            for grid in grids:
                checks.check_grid(grid, _LARGEST_LOG_SD)
            expect_finite("parameters", mean, root, joint)
        case SampledParameters(parameters, values, judged, traces):
            if traces is not None:
                is_listed = np.isin(traces.places, np.arange(len(parameters))).all()
                expect(is_listed and (np.diff(traces.places) > 0).all(), "traces")
                expect(traces.values.size, "traces")
            expect(values.size and values.shape[2] == len(parameters), "parameters")
            expect(judged is None or len(judged.ess) == len(parameters), "diagnostics")


def _check_counts(counts: Counts, n_draws: int | None) -> None:
    checks.check_grid(counts.kappa)
    expect(math.isfinite(counts.top), "largest counts")
    if counts.log_kappas is not None:
        expect(len(counts.log_kappas) == n_draws, "counts of draws")
        expect_within("draws of kappa", counts.log_kappas, -LARGEST_LOG, LARGEST_LOG)


def _check_compound(counts: CompoundCounts, posterior: Posterior, n_draws: int | None) -> None:
    family = counts.family
    bases = [posterior.bases[0]]
    expect(len(family.parts) == len(posterior.encoder.formulas), "parts")
    expect(family.parts in ((0,), (0, 1), (0, 2), (0, 1, 2)), "parts")
    expect(math.isfinite(counts.top) and abs(family.log_kappa) <= LARGEST_LOG, "law's numbers")
    for basis, own in posterior.other_parts.values():
        _check_coefficients(own, basis)
        expect(
            n_draws == (len(own.draws) if isinstance(own, SampledCoefficients) else None), "draws"
        )
        bases.append(basis)
    parts = [*posterior.coefficients, *(own for _, own in posterior.other_parts.values())]
    if tiered := [each.gaussian for each in parts if isinstance(each, TieredCoefficients)]:
        expect(len(tiered) == len(parts), "tiers")
        check_shared(tiered)
    if counts.tiered:
        expect(len(counts.tiered) == len(tiered), "tiers")
        for each, basis in zip(counts.tiered, bases, strict=True):
            check_tiered(each, basis.layout)
        check_shared(list(counts.tiered))
    is_joint = n_draws is None and not tiered
    expect((counts.joint is not None) == is_joint, "posterior's moments")
    if counts.joint is not None:
        layouts = PartLayouts(tuple(each.layout for each in bases), family.parts)
        checks.check_moments(counts.joint, layouts.size, layouts.n_effects)


def _check_errors(errors: Errors, n_draws: int | None, n_rows: int) -> None:
    size = len(errors.equations)
    chains, draws, triangle = errors.covariances.shape
    expect(chains * draws == n_draws and triangle == size * (size + 1) // 2, "draws of the errors")
    expect_finite("draws of the errors", errors.covariances)
    checks.check_error_variances(errors.covariances, size)
    expect(errors.shapes.keys() == _SHAPES[errors.law], "errors' parameters")
    for values in errors.shapes.values():
        expect_positive("errors' parameters", values)
    if errors.whole is not None:
        _check_parameters(errors.whole)
    expect((errors.records is not None) == (errors.law == "dp-mixture"), "draws of clusters")
    if errors.records is not None:
        expect(len(errors.records[0]) == n_draws, "counts of draws")
        checks.check_clusters(*errors.records, size, n_rows)
