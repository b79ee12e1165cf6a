"""A posterior on its own, holding none of the rows: how it is made, saved and opened."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.checkpoint.format import loads
from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder, Extra
from onlinebayes.design.fixed import mean_and_variance
from onlinebayes.design.formula import parse
from onlinebayes.design.levels import Levels
from onlinebayes.design.variables import column
from onlinebayes.errors import reported_as_invalid
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.numerics.forks import model_lock
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.posterior import Posterior
from onlinebayes.posterior.predictor import Part
from onlinebayes.posterior.sharing_checks import check_design, check_posterior

NAME = "Posterior"


def detached(posterior: Posterior) -> Posterior:
    """A copy that shares nothing with its model, and has the same answers."""
    old = posterior.encoder
    encoder = Encoder(old.formulas, old.extras, "raise", old.responses[0].kind)
    encoder.restore(old.vocabulary())
    features = {encoder.slot(each) for formula in encoder.formulas for each in formula.features}
    for slot in encoder.levels.keys() - features:  # such as the names of survey clusters
        encoder.levels[slot] = Levels()
    bases = []
    coefficients = list(posterior.coefficients)
    for formula, basis in enumerate(posterior.bases):
        new, gamma_map = _anonymous(basis, encoder, formula)
        bases.append(new)
        for output in range(formula, len(coefficients), len(posterior.bases)):
            coefficients[output] = coefficients[output].moved(basis, new, gamma_map)
    others = {}
    for formula, (name, (basis, own)) in enumerate(posterior.other_parts.items(), 1):
        new, gamma_map = _anonymous(basis, encoder, formula)
        others[name] = Part(new, own.moved(basis, new, gamma_map))
    found = replace(
        posterior,
        other_parts=others,
        encoder=encoder,
        bases=bases,
        coefficients=coefficients,
        stream=posterior.stream.branch(),
        lock=model_lock(),
        cautions=functools.partial(list, list(posterior.cautions())),
        paths=None,
    )
    if not isinstance(response := posterior.response, CompoundCounts):
        return found
    layouts = ([part.basis.layout for part in _parts(each)] for each in (posterior, found))
    return replace(found, response=response.moved(*layouts))


def _parts(posterior: Posterior) -> list[Part]:
    """One for each formula."""
    own = map(Part, posterior.bases, posterior.coefficients)
    return [*own, *posterior.other_parts.values()]


def _anonymous(basis: Basis, encoder: Encoder, formula: int) -> tuple[Basis, Floats]:
    """A basis that has no row's values, and the matrix that takes the old gamma to its own.

    Numbers are stored about their means, not about the first row. The values that would move the
    knots are dropped, and so are the ranges of all but the formula's own variables.
    """
    old = basis.layout
    origin = np.zeros_like(old.origin)
    for block in (each for each in old.columns if len(each.numerics) == 1):
        (slot,) = block.numerics
        origin[slot] = old.origin[slot] + mean_and_variance(old, basis.gram, block)[0]
    is_own = np.isin(np.arange(len(origin)), [encoder.slot(v) for v in basis.formula.features])
    layout = replace(
        old,
        origin=origin,
        low=old.low * is_own,
        high=old.high * is_own,
        curves=tuple(each.settled() for each in old.curves),
        ties={slot: each.settled() for slot, each in old.ties.items()},
    )
    back = old.transfer(layout)
    new = Basis(layout, back.T @ basis.gram @ back, encoder, formula)
    # Both bases have the same gamma but for rounding, unless that tips a threshold in `fixed`.
    scales = np.linalg.norm(new.transform, axis=1, keepdims=True).clip(1e-300)
    target = layout.transfer(old) @ basis.transform
    return new, np.linalg.lstsq(new.transform / scales, target / scales)[0]


def tree_of(posterior: Posterior) -> dict[str, Any]:
    encoder = posterior.encoder
    return {
        "model": NAME,
        "formulas": [each.text for each in encoder.formulas],
        "response_kind": encoder.responses[0].kind,
        "extras": [
            (role, each.variable.name, each.variable.kind, each.predicts)
            for role, each in encoder.extras.items()
        ],
        "vocabulary": encoder.vocabulary(),
        "layouts": [each.basis.layout for each in _parts(posterior)],
        "grams": [each.basis.gram for each in _parts(posterior)],
        "coefficients": [
            *posterior.coefficients,
            *(own for _, own in posterior.other_parts.values()),
        ],
        "law": posterior.law,
        "response": posterior.response,
        "n_rows": posterior.n_rows,
        "seed": list(posterior.stream.seed),
        "draws_made": posterior.stream.made,
        "labels": list(posterior.labels),
        "outer": posterior.outer,
        "cautions": list(posterior.cautions()),
        "heading": posterior.heading,
        "attrs": dict(posterior.attrs),
    }


def from_tree(tree: Mapping[str, Any]) -> Posterior:
    extras = {
        role: Extra(column(name, kind), predicts) for role, name, kind, predicts in tree["extras"]
    }
    encoder = Encoder([*map(parse, tree["formulas"])], extras, "raise", tree["response_kind"])
    encoder.restore(tree["vocabulary"])
    check_design(tree, encoder)
    designs = enumerate(zip(tree["layouts"], tree["grams"], strict=True))
    bases = [Basis(layout, gram, encoder, formula) for formula, (layout, gram) in designs]
    coefficients = tree["coefficients"]
    others = {}
    if isinstance(tree["response"], CompoundCounts):
        parts = list(map(Part, bases, coefficients))
        others = dict(zip(tree["response"].family.names[1:], parts[1:], strict=True))
        bases = bases[:1]
        coefficients = coefficients[:1]
    posterior = Posterior(
        encoder,
        bases,
        coefficients,
        tree["law"],
        tree["response"],
        tree["n_rows"],
        DrawStream(*tree["seed"], made=tree["draws_made"]),
        model_lock(),
        tree["labels"],
        tree["outer"],
        functools.partial(list, tree["cautions"]),
        tree["heading"],
        tree["attrs"],
        other_parts=others,
    )
    check_posterior(posterior)
    return posterior


def from_bytes(data: bytes) -> Posterior:
    with reported_as_invalid():
        return from_tree(loads(data))
