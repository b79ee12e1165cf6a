"""A row's log probability to second order, which each piece of a law takes and passes on."""

from typing import NamedTuple

from onlinebayes.numerics.jit import inline

PARTS = "mean", "log_kappa", "zero"
MEAN, LOG_KAPPA, ZERO = range(3)


class Taylor(NamedTuple):
    """The value, and derivatives in the log mean (m), log kappa (k) and a zero's logit (z)."""

    value: float
    m: float
    k: float
    z: float
    mm: float
    mk: float
    kk: float
    mz: float
    kz: float
    zz: float


@inline
def constant(value: float) -> Taylor:
    return Taylor(value, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@inline
def of_count(value: float, m: float, k: float, mm: float, mk: float, kk: float) -> Taylor:
    """Of something that the zeros' part does not touch."""
    return Taylor(value, m, k, 0.0, mm, mk, kk, 0.0, 0.0, 0.0)


@inline
def of_logit(value: float, z: float, zz: float) -> Taylor:
    """Of something that only the zeros' part touches."""
    return Taylor(value, 0.0, 0.0, z, 0.0, 0.0, 0.0, 0.0, 0.0, zz)


@inline
def plus(a: Taylor, weight: float, b: Taylor) -> Taylor:
    """a + weight · b."""
    return Taylor(
        a.value + weight * b.value,
        a.m + weight * b.m,
        a.k + weight * b.k,
        a.z + weight * b.z,
        a.mm + weight * b.mm,
        a.mk + weight * b.mk,
        a.kk + weight * b.kk,
        a.mz + weight * b.mz,
        a.kz + weight * b.kz,
        a.zz + weight * b.zz,
    )


@inline
def chained(a: Taylor, value: float, first: float, second: float) -> Taylor:
    """f(a), for a function f with this value and these two derivatives at a."""
    return Taylor(
        value,
        first * a.m,
        first * a.k,
        first * a.z,
        first * a.mm + second * a.m * a.m,
        first * a.mk + second * a.m * a.k,
        first * a.kk + second * a.k * a.k,
        first * a.mz + second * a.m * a.z,
        first * a.kz + second * a.k * a.z,
        first * a.zz + second * a.z * a.z,
    )
