"""How much a surface on two splines bends: its coefficients, in parts that each cost |u|²."""

import functools
from typing import NamedTuple

import numpy as np

from onlinebayes.design.splines import Spline
from onlinebayes.numerics.arrays import Floats

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)  # exact for a product of two cubics
_TIED = 1e-6  # a square plate's shapes come in pairs, which rounding must not part
_MOST_OBLONG = 1e6  # of one side over the other: past it, a side is a single value in effect


class Margin(NamedTuple):
    """One spline's coefficients in three mutually orthogonal sets. A period has no `line`."""

    constant: Floats
    line: Floats
    wiggles: Floats


@functools.lru_cache(maxsize=256)
def margin(spline: Spline) -> Margin:
    """Orthogonal as vectors, which weighs the axis by its knots, and so nearly as the rows do."""
    constant = np.ones((spline.size, 1))
    line = constant[:, :0] if spline.periodic else (spline.line - spline.line.mean())[:, None]
    free = np.linalg.qr(np.hstack([constant, line]))[0]
    return Margin(constant, line, spline.wiggles - free @ (free.T @ spline.wiggles))


def anova_parts(first: Spline, second: Spline) -> tuple[Floats, Floats, Floats]:
    """The curves along each axis alone, and the interaction (Wahba's smoothing spline ANOVA).

    The interaction joins wiggles times a line, either way round, and wiggles times wiggles. Each
    of those has the same size a priori, so the axes' units do not matter.
    """
    x = margin(first)
    z = margin(second)
    pairs = (x.wiggles, z.line), (x.line, z.wiggles), (x.wiggles, z.wiggles)
    products = [np.kron(*pair) for pair in pairs]
    interaction = np.hstack([each / np.linalg.norm(each) for each in products if each.size])
    return np.kron(x.wiggles, z.constant), np.kron(x.constant, z.wiggles), interaction


@functools.lru_cache(maxsize=64)
def smoothest_modes(first: Spline, second: Spline, rank: int) -> Floats:
    """The `rank` smoothest shapes of a thin plate, planes among them, less those planes.

    This is the idea of Wood's thin plate regression splines. The shapes are as fine one way as
    the other on an oblong region, which a coarser grid of knots would not be.
    """
    x = margin(first)
    y = margin(second)
    pairs = (x.constant, y.constant), (x.line, y.constant), (x.constant, y.line)
    planes = np.linalg.qr(np.hstack([np.kron(*pair) for pair in pairs]))[0]
    shapes = thin_plate(first, second)
    shapes -= planes @ (planes.T @ shapes)
    sizes, directions = np.linalg.eigh(shapes.T @ shapes)
    smallest = sizes[-min(rank - planes.shape[1], len(sizes))]
    return _in_fixed_order(shapes @ directions[:, sizes >= (1 - _TIED) * smallest])


def _in_fixed_order(columns: Floats) -> Floats:
    """Rotated so that they do not depend on the signs that an eigensolver happens to choose.

    Saved chains hold coefficients of these columns, and may be loaded on another machine.
    """
    probes = np.sin(np.arange(columns.size).reshape(columns.shape) ** 2)  # any generic matrix
    rotation, triangle = np.linalg.qr(columns.T @ probes)
    return columns @ (rotation * np.where(triangle.diagonal() < 0, -1, 1))


def thin_plate(first: Spline, second: Spline) -> Floats:
    """Z such that Z u costs a multiple of |u|² in the integral of f_xx² + 2 f_xy² + f_yy².

    The integral is over the rectangle of the knots. Only planes cost nothing.
    """
    oblong = np.clip(np.ptp(first.knots) / np.ptp(second.knots), 1 / _MOST_OBLONG, _MOST_OBLONG)
    x_modes, (x_values, x_slopes, x_bends) = _modes(first)
    y_modes, (y_values, y_slopes, y_bends) = _modes(second)
    penalty = (
        np.kron(x_bends, y_values) / oblong**2
        + 2 * np.kron(x_slopes, y_slopes)
        + np.kron(x_values, y_bends) * oblong**2
    )
    bent = np.flatnonzero(penalty.diagonal() > 0)
    sizes = np.sqrt(penalty.diagonal()[bent])
    root = np.linalg.cholesky(penalty[np.ix_(bent, bent)] / np.outer(sizes, sizes))
    return np.linalg.solve(root, (np.kron(x_modes, y_modes)[:, bent] / sizes).T).T


def _modes(spline: Spline) -> tuple[Floats, list[Floats]]:
    """A spline's modes of vibration, from the constant up, on an axis of length one.

    With them come the integrals of their products, of their slopes', and of their second
    derivatives'. In these modes the penalty is nearly diagonal, however uneven the knots.
    """
    derivatives = _derivatives(spline)
    values = derivatives[0]
    parts = margin(spline)
    free = np.hstack([parts.constant, parts.line])
    free = free @ np.linalg.inv(np.linalg.qr(values @ free)[1])
    wiggles = parts.wiggles - free @ ((values @ free).T @ (values @ parts.wiggles))
    wiggles = wiggles @ np.linalg.svd(values @ wiggles, full_matrices=False)[2].T
    modes = np.hstack([free, wiggles])
    at_nodes = [each @ modes for each in derivatives]
    at_nodes[1][:, :1] = 0  # exactly, and not only up to rounding
    at_nodes[2][:, : free.shape[1]] = 0
    return modes, [each.T @ each for each in at_nodes]


def _derivatives(spline: Spline) -> list[Floats]:
    """Each B-spline and its first two derivatives at quadrature nodes, times the weights' roots."""
    powers = spline.pieces[1][1:-1]
    widths = np.diff(spline.knots) / np.ptp(spline.knots)
    roots = np.sqrt(widths[:, None] * _WEIGHTS / 2)[:, :, None]
    placed = np.eye(spline.size)[spline.support[1:-1]]
    found: list[Floats] = []
    for order in range(3):
        derived = np.polynomial.polynomial.polyder(powers, order, axis=1)
        nodes = np.vander((_NODES + 1) / 2, derived.shape[1], increasing=True)
        at_nodes = nodes @ derived / widths[:, None, None] ** order
        found.append((roots * at_nodes @ placed).reshape(-1, spline.size))
    return found
