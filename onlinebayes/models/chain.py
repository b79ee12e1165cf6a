"""What the chain models share: their options, and the calls that run and inspect the chains."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from onlinebayes.checkpoint import atomic
from onlinebayes.design.encoder import Encoder, Extra
from onlinebayes.engines.chains.driver import Request
from onlinebayes.engines.chains.engine import ChainEngine
from onlinebayes.engines.chains.holder import ChainOptions
from onlinebayes.engines.recipe import Recipe
from onlinebayes.errors import FormulaError, OptionError
from onlinebayes.models import options as check
from onlinebayes.models.base import Model
from onlinebayes.posterior import plots

_MOST_CHAINS = 1000  # each costs its own warm-up, and far fewer judge convergence as well


class ChainModel(Model):
    """A model whose posterior is sampled, by chains that can be saved, resumed and given rows."""

    engine: ChainEngine
    _takes_drift = False

    def _prepare_chains(
        self,
        formula: Any,
        texts: Sequence[str],
        options: Mapping[str, Any],
        *,
        chains: int,
        time: str | None,
        window: Any,
        refresh: float,
        extras: Mapping[str, Extra] | None = None,
        **shared: Any,
    ) -> tuple[Recipe, Encoder, ChainOptions]:
        """As `_prepare`, with the options that all chains have."""
        chains = check.whole("chains", chains, 1)
        if chains > _MOST_CHAINS:
            raise OptionError(f"chains= may be {_MOST_CHAINS:,} at most, not {chains:,}.")
        refresh = 0.0 if refresh == 0 else check.positive("refresh", refresh)
        length, kind = check.length("window", window, time)
        if length is not None and time is None and length % 1:
            raise OptionError(f"window= counts rows, so it should be whole, not {window!r}.")
        window = check.plain_length(window, length)
        clock = check.extra("time", time, kind)
        own = {"chains": chains, "time": time, "window": window, "refresh": refresh}
        extras = {**(extras or {})}
        if length and "time" not in extras:
            extras |= clock
        recipe, encoder = self._prepare(formula, texts, {**options, **own}, extras=extras, **shared)
        if not self._takes_drift and any(each.drifts for each in encoder.formulas):
            raise FormulaError(
                "drift() is for NegativeBinomialRegression and quantiles. Here, use window=."
            )
        return recipe, encoder, ChainOptions(chains, length, refresh)

    def sample(
        self,
        total_draws: int | None = None,
        *,
        checkpoint: atomic.PathLike | None = None,
        checkpoint_every: float = 30,
        max_seconds: float | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Run the chains on the present rows, and return the model.

        Args:
            total_draws: For each chain, counting those it has. By default, until they converge.
            checkpoint: A file to resume from, and to save to: at intervals, at the end, on Ctrl-C
                and on SIGTERM.
            checkpoint_every: The seconds between saves.
            max_seconds: Pause at the first chance after this long. Call again to go on.
            threads: At most one for each chain; by default, one for each core. It changes no bit.
            progress: Whether to show a bar. By default a long run does, if someone is watching.

        >>> model = ob.QuantileRegression("cost ~ age", seed=0).update(patients)
        >>> model.sample(2000, checkpoint=folder / "run.npz").draws().shape
        (8000, 2)
        """
        request = Request(total_draws, checkpoint_every, max_seconds, threads, progress)
        self.engine.sample(request, checkpoint)
        return self

    @property
    def converged(self) -> bool:
        """Whether draws on the present rows give every `r_hat` <= 1.01 and `ess` >= 1,000."""
        return self.engine.converged()

    def plot_traces(self) -> Any:
        """A matplotlib figure of each parameter's draws, with a line for each chain.

        >>> len(ob.QuantileRegression("cost ~ age", seed=0).update(patients).plot_traces().axes)
        2
        """
        with self._reading() as posterior:
            return plots.traces(self.engine.drawn().raw.values, posterior.keys)
