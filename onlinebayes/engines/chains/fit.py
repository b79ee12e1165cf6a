"""The draws that describe every row, and what is worked out from them once."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from onlinebayes.design.contrasts import spell
from onlinebayes.engines.chains.draws import join_records
from onlinebayes.engines.chains.driver import TARGET_ESS, TARGET_R_HAT, has_converged
from onlinebayes.engines.chains.ensemble import Data
from onlinebayes.engines.chains.run import Run
from onlinebayes.engines.chains.sampler import Ragged
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.diagnostics import Diagnostics, diagnose


class Fit:
    """`raw` is `(chains, draws, width)`, as the sampler recorded it. `records` runs chain by chain.

    The three functions are the model's `_names`, `_parameters` and `_adjust`.
    """

    def __init__(
        self,
        data: Data,
        sampler: Any,
        run: Run,
        names: Callable[["Fit"], Any],
        parameters: Callable[["Fit", Floats], Floats],
        adjust: Callable[["Fit"], Floats],
    ) -> None:
        self.data, self.sampler, self.state = data, sampler, run.state
        self.sweeps, self.thin = run.shown, run.draws.thin
        self.raw, by_chain = run.draws.first(run.shown)
        self.records: Ragged | None = join_records(by_chain) if by_chain else None
        self._names, self._parameters, self._adjust = names, parameters, adjust

    @cached_property
    def names(self) -> Any:
        return self._names(self)

    @cached_property
    def draws(self) -> Floats:
        """Like `raw`, as outputs use them."""
        return self._adjust(self)

    @cached_property
    def raw_parameters(self) -> Floats:
        return self._parameters(self, self.raw)

    @cached_property
    def parameters(self) -> Floats:
        """`(chains, draws, names)`."""
        return self.raw_parameters if self.draws is self.raw else self._parameters(self, self.draws)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return diagnose(self.raw_parameters)

    def doubt(self) -> str:
        """What to tell the user, if the chains have not converged."""
        if has_converged(self.diagnostics):
            return ""
        ess, r_hat = self.diagnostics
        return (
            f"The chains have not converged after {self.sweeps:,} draws each: the least ess is "
            f"{ess.min():,.0f}, for {spell(self.names[ess.argmin()])} ({TARGET_ESS:,} is needed), "
            f"and the greatest r_hat {r_hat.max():.3f}, for {spell(self.names[r_hat.argmax()])} "
            f"({TARGET_R_HAT} at most). Call sample(), or sample(total_draws=...) with more draws. "
            "If that does not help, look at the traces, and simplify the model or add a prior=."
        )
