"""The joint law of the dispersion and a group sd, where groups are too small to tell them apart.

Either then explains the same spread, so their posterior is a flat and curved ridge. The intercept
moves along it too, to keep the mean count.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.variances.coupling.integrated import Integrated, Node
from onlinebayes.engines.variances.coupling.linearised import summed
from onlinebayes.engines.variances.coupling.plane import (
    NEGLIGIBLE,
    Axis,
    Plane,
    Points,
    poisson_noises,
    polynomial_error,
)
from onlinebayes.engines.variances.coupling.terms import Term, learns_dispersion
from onlinebayes.engines.variances.noise import Noise, Spread
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.numerics.grids import ATOMS, EVEN_LEVELS, GOLDEN, Grid

_CONFOUNDED = 0.5  # a squared correlation, which groups of two rows never pass
_SMALL_GROUP = 4  # rows on average: with more, the separate laws are within a tenth of the width
_DOUBTFUL = 0.15  # and so they are if the log sd is known better than this
_FEW_ROWS = 2000  # these take a tenth of a second
_EVENTS = 20  # for each coefficient: with fewer, Laplace's method loses more than is gained

_NODES, _FEWER_NODES = (7, 8), (4, 5)  # in the total and in the share
_MANY_ROWS = 10_000  # their box is so small that fewer nodes serve
_SLIGHT_ERROR, _GROSS_ERROR, _WILD_ERROR = 0.1, 1.0, 4.0  # of the polynomial, in the log evidence
_ROOMY = 0.7  # of a box's side: with a bulk that is shorter, a smaller box is worth trying
_GROWTH, _MARGIN = 1.0, 0.2  # of the bulk's side: beyond an end that the box cut, and any other
_MOST_BOXES = 16  # a fit to large counts may lie at the wrong end of the ridge

_BULK_ATOMS = 12  # between a law's 10% and 60% points, however long its tail
_MOST_ATOMS = 512
_SHAPING = 0.2  # of the variance along the ridge: with a smaller share, the mixture is normal


class Ridge(NamedTuple):
    """The two laws, and what mixing over them changes in the fit's spread.

    The ridge runs in a `direction` of z. Where z is far from normal along it, that has `scores`.
    """

    dispersion: Grid
    sd: Grid
    change: Spread
    direction: Floats
    scores: Floats | None


def is_ridge(rows: Derivatives, term: Term, n_coefficients: int) -> bool:
    """Whether the two are confounded, or a small table of small groups leaves the sd in doubt."""
    live = rows.live
    if term.sds.law is None or live.frozen is not None:
        return False
    if rows.hyper.dispersion.discrete or not learns_dispersion(rows):
        return False
    is_small = live.weights.sum() <= min(_FEW_ROWS, _SMALL_GROUP * len(term.places))
    has_events = live.weights @ live.spec.response(live.rows) >= _EVENTS * n_coefficients
    if is_small and has_events and term.sds.spread > _DOUBTFUL:
        return True
    return _confounding(rows, term) > _CONFOUNDED


def along_ridge(rows: Derivatives, noise: Noise, term: Term, dispersion: Grid) -> Ridge:
    """It starts from the separate laws, and raises `Indefinite` if no box suits a polynomial."""
    evidence = Integrated(rows, noise, term)
    plane = Plane(rows, term)
    orders = _NODES if len(term.codes) < _MANY_ROWS else _FEWER_NODES
    nodes, points = _located(evidence, plane, plane.first_box(dispersion), orders)
    chances = points.chances()
    weights, products = points.of_nodes()
    mixture = _mixture(evidence, noise, nodes, weights, products)

    means = np.array([each.mean for each in nodes]) - mixture.shared_mean
    direction, scores = np.zeros(noise.size), None
    if noise.size:
        direction = np.linalg.eigh(means.T @ products @ means)[1][:, -1]
        precision = direction @ np.linalg.solve(mixture.shared, direction)
        moves = points.polynomial(means @ direction) * math.sqrt(precision)
        scores = _scores(moves, chances)
    laws = _law(points.log_kappas, chances), _law(points.log_sds, chances)
    return Ridge(*laws, mixture.plus(noise.spread, -1), direction, scores)


def _confounding(rows: Derivatives, term: Term) -> float:
    """The two variances' squared correlation at the middle of the ridge, were the rows normal."""
    weights, squares = rows.live.weights, term.loadings[0] ** 2
    square = np.average(squares, weights=weights)
    of_groups = term.sds.prior.covariance(term.sds.parameters).item() * square
    half = (of_groups + math.exp(-rows.hyper.dispersion.centre)) / 2
    precisions = 1 / (poisson_noises(rows) + half)
    powers = np.cumprod([precisions * weights * squares, precisions, precisions], axis=0)
    first, second, third = summed(term.codes, powers, len(term.places)) * half / square
    kept = 1 / (1 + first)
    of_kappa = weights @ precisions**2 - 2 * kept @ third + np.sum((kept * second) ** 2)
    return float((kept**2 @ second) ** 2 / (of_kappa * np.sum((kept * first) ** 2)))


def _located(
    evidence: Integrated, plane: Plane, box: Floats, orders: tuple[int, int]
) -> tuple[list[Node], Points]:
    """The box moves until it holds the bulk, and shrinks until a polynomial suits it."""
    node = evidence.start
    for _ in range(_MOST_BOXES):
        axes = [Axis(low, high, order) for (low, high), order in zip(box, orders, strict=True)]
        nodes: list[Node] = []
        for kappas, variances in zip(
            *plane.parameters(axes[0].nodes[:, None], axes[1].nodes), strict=True
        ):
            for kappa, variance in zip(kappas, variances, strict=True):
                node = evidence.at(kappa, variance, node)
                nodes.append(node)
            node = nodes[-len(kappas)]
        values = np.reshape([each.log_evidence for each in nodes], orders)
        values -= values.max()
        bulk = plane.points(box, axes, values).bulk()
        is_cut = (bulk == box) & (box != plane.bounds)
        error = polynomial_error(axes, values)
        if error > _WILD_ERROR:
            box = np.array([each.about(values.max(axis=1 - j)) for j, each in enumerate(axes)])
            continue
        is_roomy = (np.diff(bulk) < _ROOMY * np.diff(box)).any()
        if not is_cut.any() and (error < _SLIGHT_ERROR or not is_roomy):
            break
        box = plane.within(bulk + np.where(is_cut, _GROWTH, _MARGIN) * np.diff(bulk) * [-1, 1])
    if error > _GROSS_ERROR or is_cut.any():
        raise Indefinite
    return nodes, plane.points(bulk, axes, values)


def _law(logs: Floats, chances: Floats) -> Grid:
    """The histogram of weighted points."""
    is_alive = chances > chances.max() * math.exp(-NEGLIGIBLE)
    logs, chances = logs[is_alive], chances[is_alive]
    low, high = np.quantile(logs, [0.1, 0.6], weights=chances, method="inverted_cdf")
    count = int(np.clip(_BULK_ATOMS * np.ptp(logs) / (high - low + 1e-300), ATOMS, _MOST_ATOMS))
    sums, edges = np.histogram(logs, count, weights=chances)
    return Grid((edges[1:] + edges[:-1]) / 2, sums / sums.sum())


def _scores(moves: Floats, chances: Floats) -> Floats | None:
    """Draws of these moves plus normal noise, of which there is enough for a variance of one."""
    share = np.vdot(chances, moves**2)
    if share < _SHAPING:
        return None
    draws = np.quantile(moves, EVEN_LEVELS, weights=chances, method="inverted_cdf")
    normals = np.vectorize(NormalDist().inv_cdf)((len(draws) * EVEN_LEVELS * GOLDEN) % 1)
    draws += math.sqrt(max(1 - share, 0)) * normals
    return ((draws - draws.mean()) / draws.std())[:, None]


def _mixture(
    evidence: Integrated, noise: Noise, nodes: list[Node], weights: Floats, products: Floats
) -> Spread:
    """Of z and u, whose moments are polynomials through the nodes too."""
    _, _, z, effects, *others = map(np.array, zip(*nodes, strict=True))
    u = effects - noise.effects.T + z @ noise.gains[:, 0].T
    covariance, variances, shares = (np.tensordot(weights, each, 1) for each in others)
    gains = noise.gains[:, 0] - evidence.summed(shares)
    cross = gains @ covariance
    own = variances + np.vecdot(cross, gains) + np.einsum("ng,ng->g", u, products @ u)
    return Spread(
        covariance + z.T @ products @ z,
        (cross + u.T @ (products @ z))[:, None],
        own[:, None, None],
        weights @ z,
        (weights @ u)[:, None],
    )
