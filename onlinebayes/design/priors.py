"""Laws for `prior=`, and how they replace the default prior."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple, dataclass
from typing import Any, ClassVar

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.coding import Piece
from onlinebayes.design.named_laws import keys_for, meanings
from onlinebayes.design.tier_contrasts import is_in_tiers
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.components import HALF_CAUCHY, LOG_NORMAL, NORMAL
from onlinebayes.records import saved

UNBOUNDED = (-math.inf, math.inf)
_LARGEST = 1e100  # of a law's numbers and their reciprocals, so that squares stay finite
_NARROWEST = 1e-7  # of the default width: a tighter prior would be singular to rounding


class Law:
    """The last field of a law is its scale."""

    _kind: ClassVar[int]

    def __post_init__(self: Any) -> None:
        try:
            values = [math.ldexp(value, 0) for value in vars(self).values()]
        except (TypeError, OverflowError):
            values = [math.nan]
        if not (all(abs(value) < _LARGEST for value in values) and values[-1] > 1 / _LARGEST):
            raise OptionError(f"{self!r} needs finite numbers, and a positive scale.")
        self.__dict__.update(zip(self.__dict__, values, strict=True))

    def __str__(self: Any) -> str:
        return f"{type(self).__name__}({', '.join(f'{value:.4g}' for value in astuple(self))})"

    def log_density_of_log(self, log_x: Floats) -> Floats:
        """For a positive parameter, the log density of its logarithm, up to a constant."""
        raise NotImplementedError

    def mode_of_log(self) -> float:
        """Where `log_density_of_log` peaks."""
        raise NotImplementedError

    def slope_parts(self, x: float) -> tuple[float, float]:
        """Two positive numbers whose difference is the slope of `log_density_of_log` at log x.

        They grow with its curvature, which keeps a multiplicative update of x stable.
        """
        raise NotImplementedError

    def encoded(
        self, bounds: tuple[float, float] = UNBOUNDED, slope: float = 1.0, shift: float = 0.0
    ) -> tuple[float, ...]:
        """For the kernel `log_law`: this is the law of exp(slope t + shift), for t in `bounds`."""
        centre, scale = (0.0, *vars(self).values())[-2:]
        return self._kind, centre, scale, slope, shift, *bounds


@saved("normal")
@dataclass(frozen=True)
class Normal(Law):
    """The normal law with this `mean` and `sd`. On a positive parameter it is cut off at zero."""

    mean: float
    sd: float
    _kind = NORMAL

    def log_density_of_log(self, log_x: Floats) -> Floats:
        return log_x - 0.5 * ((np.exp(log_x) - self.mean) / self.sd) ** 2

    def mode_of_log(self) -> float:
        return math.log(self.sd) + math.asinh(0.5 * self.mean / self.sd)

    def slope_parts(self, x: float) -> tuple[float, float]:
        pull = (x / self.sd) * (self.mean / self.sd)
        return 1.0 + max(pull, 0.0), (x / self.sd) ** 2 + max(-pull, 0.0)


@saved("half_cauchy")
@dataclass(frozen=True)
class HalfCauchy(Law):
    """A heavy-tailed law for a positive parameter, with half its mass below `scale`."""

    scale: float
    _kind = HALF_CAUCHY

    def log_density_of_log(self, log_x: Floats) -> Floats:
        return log_x - np.logaddexp(0, 2 * (log_x - math.log(self.scale)))

    def mode_of_log(self) -> float:
        return math.log(self.scale)

    def slope_parts(self, x: float) -> tuple[float, float]:
        return 1.0, 2.0 * x**2 / (x**2 + self.scale**2)


@saved("log_normal")
@dataclass(frozen=True)
class LogNormal(Law):
    """The parameter's logarithm is normal, with mean `log_mean` and sd `log_sd`."""

    log_mean: float
    log_sd: float
    _kind = LOG_NORMAL

    def log_density_of_log(self, log_x: Floats) -> Floats:
        return -0.5 * ((log_x - self.log_mean) / self.log_sd) ** 2

    def mode_of_log(self) -> float:
        return self.log_mean

    def slope_parts(self, x: float) -> tuple[float, float]:
        gap = self.log_mean - math.log(x)
        return (0.5 + max(gap, 0.0)) / self.log_sd**2, (0.5 + max(-gap, 0.0)) / self.log_sd**2


def check_laws(prior: Any) -> dict[Any, Law]:
    if prior is not None and not isinstance(prior, Mapping):
        raise OptionError('prior= maps names to laws, as in {"x": ob.Normal(0, 1)}.')
    for name, law in (prior or {}).items():
        if not isinstance(law, Law):
            raise OptionError(f"The prior for {name!r} should be a law such as ob.Normal(0, 1).")
    return dict(prior or {})


def _pattern(name: str) -> str:
    return re.sub(r"\[.*?\](?=:|\)?$)", "[]", name)


def check_names(prior: Iterable[str], basis: Basis, others: Collection[str] = ()) -> None:
    """Refuse a name that no summary of this model could have. A level may be yet to come."""
    known = dict.fromkeys([*basis.names, *(block.name for block in basis.blocks), *others])
    covering = {way for name in (*known, *basis.patterns) for way in keys_for(name)}
    patterns = set(map(_pattern, covering))
    for name in prior:
        if not isinstance(name, str) or not patterns >= set(map(_pattern, meanings(name))):
            raise OptionError(f"prior= names {name!r}, which is none of: {', '.join(known):.600}.")


def pieces_named(basis: Basis, prior: Iterable[str]) -> list[Piece]:
    """Those that may have a coefficient in `prior`, now or once more levels have come."""
    keys = {_pattern(each) for key in prior if isinstance(key, str) for each in meanings(key)}
    reported = (piece for piece in basis.all_pieces if piece.reported)
    pairs = zip(reported, basis.patterns, strict=True)
    return [piece for piece, name in pairs if keys.intersection(map(_pattern, keys_for(name)))]


def names_tiers(basis: Basis, prior: Iterable[str]) -> bool:
    """Whether it may name a coefficient to which the effects in tiers add."""
    return bool(basis.tiers) and any(is_in_tiers(basis, p) for p in pieces_named(basis, prior))


def fixed_prior(
    basis: Basis, prior: Mapping[str, Law], width: float, centre: float
) -> tuple[Floats, Floats]:
    """The precision and the linear term for `gamma[:n_fixed]`.

    By default the mean linear predictor is N(centre, width²), and effects have that width too.
    Coefficients in `prior` get their own laws, and the rest keep the default given those. If
    it `names_tiers`, that is left to `named_contrasts`.
    """
    precision = basis.default_precision() / width**2
    mean = centre * basis.constant
    chosen = [place for place, name in enumerate(basis.names) if name in prior] if prior else []
    if not chosen or names_tiers(basis, prior):
        return precision, precision @ mean
    means, sds = np.array([normal_of(basis.names[place], prior) for place in chosen]).T
    lengths = np.linalg.norm(basis.report[chosen], axis=1)
    report = basis.report[chosen] / lengths[:, None]
    means = means / lengths
    weights = np.maximum(sds / lengths, _NARROWEST * width) ** -2
    directions = np.linalg.qr(report.T)[0]
    marginal = directions.T @ np.linalg.solve(precision, directions)
    precision -= directions @ np.linalg.solve(marginal, directions.T)
    linear = precision @ mean + report.T @ (weights * means)
    return precision + (report.T * weights) @ report, linear


def normal_of(name: str, prior: Mapping[str, Law]) -> tuple[float, float]:
    law = prior[name]
    if not isinstance(law, Normal):
        raise OptionError(f"The prior for the coefficient {name!r} should be an ob.Normal.")
    return law.mean, law.sd


def marginal_priors(basis: Basis, precision: Floats, linear: Floats) -> dict[str, Law]:
    """Each named coefficient's own law under a result of `fixed_prior`."""
    weights = np.linalg.solve(precision, basis.report.T).T
    sds = np.sqrt(np.sum(weights * basis.report, axis=1))
    return dict(zip(basis.names, map(Normal, weights @ linear, sds), strict=True))
