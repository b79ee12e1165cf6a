"""The plain arrays that the SUR kernels work on.

The coefficients θ of all m equations are stacked: d *dense* ones, then q for each of the G levels
of one grouping factor, one for each intercept or slope by it in any equation. A row adds those of
its own level, times its loadings.
"""

from typing import NamedTuple

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.components import Components, Needs
from onlinebayes.records import saved


class StackedRows(NamedTuple):
    """The data, with the n rows along the last axis."""

    responses: Floats  # (m, n)
    dense: Floats  # (d, n)
    levels: Ints  # (n,), or empty if q = 0
    loadings: Floats  # (q, n): one for an intercept, and a standardised variable for a slope

    def take(self, chosen: Ints) -> "StackedRows":
        return StackedRows._make(
            part.take(chosen, axis=-1) if part.shape[-1] else part for part in self
        )


class Products(NamedTuple):
    """Sums over rows of products of columns: all that normal errors need."""

    n_rows: float
    dense: Floats  # (d + m, d + m): the dense columns, then the responses
    grouped: Floats  # (G, q, q + d + m): a level's columns, with themselves and with the above


class StackedTerms(NamedTuple):
    """What θ means, and its prior."""

    equations: Ints  # (d + q,): of each dense column, then of each of a level's columns
    precision: Floats  # (d, d), zero for penalised coefficients
    linear: Floats  # (d,): the precision times the prior mean
    constraints: Floats | None  # (c, d + 1): independent rows [C | r], for Cθ = r
    components: Components  # a span among the levels starts at d + G × its place in a level
    needs: Needs


class CovariancePrior(NamedTuple):
    """Ω ~ inverse-Wishart(df, scale), and for Student-t errors ν ~ Gamma(shape, rate)."""

    df: float
    scale: Floats
    nu_shape: float  # 0 holds ν where it is
    nu_rate: float


class MixturePrior(NamedTuple):
    """G₀ = N(μ | 0, τV) · inverse-Wishart(V | df, Ψ), about the intercepts in θ.

    In the paper's letters, df is s, Ψ is sS₀, and the intercepts are μ₀.
    """

    df: float
    scale_df: float  # Ψ ~ Wishart(scale_df, scale_rate⁻¹), given that its pivots reach the floors
    scale_rate: Floats
    floors: Floats
    alpha_shape: float
    alpha_rate: float
    tau_shape: float  # of 1/τ
    tau_rate: float


@saved("sur_chain")
class SURChain(NamedTuple):
    """The state of one chain. Kernels change it in place."""

    coefficients: Floats  # θ
    sds: Floats  # the variance components' parameters, with sds for their logarithms
    factor: Floats  # (m, m), lower: Student-t, the whitener of Ω; mixture, the factor of Ψ
    scalars: Floats  # Student-t, ν; mixture, α and 1/τ
    labels: Ints  # mixture, each row's cluster, from 0 with no gaps; -1 for a row not yet seated
