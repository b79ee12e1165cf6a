"""What every engine does: it starts, takes rows, gives a posterior, saves, and may merge."""

import copy
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.checkpoint import atomic, trusted
from onlinebayes.checkpoint.field_types import check_fields
from onlinebayes.checkpoint.format import pieces
from onlinebayes.design.basis import Basis
from onlinebayes.design.batches import open_batch
from onlinebayes.design.cautions import cautions
from onlinebayes.design.checks import check_vocabulary
from onlinebayes.design.encoder import Encoder
from onlinebayes.engines.learner import Learner
from onlinebayes.engines.metadata import as_json
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.screening.checks import check_screen
from onlinebayes.engines.shifts import Order
from onlinebayes.errors import DataError, OptionError, reported_as_invalid
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import expect
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.drifting import Drifting
from onlinebayes.posterior.forecaster import Forecaster
from onlinebayes.posterior.parameters import Parameter
from onlinebayes.posterior.posterior import Posterior
from onlinebayes.posterior.tables import Prior

if TYPE_CHECKING:
    from onlinebayes.engines.merger import Merger


class Engine(Learner):
    """`labels` are those of the outputs, and `outer` says what they are."""

    labels: Sequence[Hashable] = (None,)
    outer: str | None = None

    def __init__(self, recipe: Recipe, encoder: Encoder) -> None:
        super().__init__(recipe, encoder)
        self._references_read: dict[str, str] = {}

    # Giving a posterior

    @abstractmethod
    def posterior(self) -> Posterior:
        """Of every row. It warns if it has not converged. Hold the lock while reading it."""

    @abstractmethod
    def forecaster(self) -> Forecaster:
        """Quicker to get than the posterior, which it may lag. Hold the lock while using it."""

    @abstractmethod
    def priors(self) -> list[Prior]:
        """Those in force, for the present rows."""

    @abstractmethod
    def predict(self, batch: Any) -> Floats:
        """Point forecasts, which a loop may ask for before its first row."""

    def drifting(self) -> Drifting | None:
        """If the counts drift, the basis and the coefficients of the posterior's mean."""
        return None

    def history(self, in_order: bool) -> History:
        """What it knows of the fitted rows. With `in_order`, it offers to replay them if it can."""
        return History(self.n_rows)

    def order(self) -> Order:
        return Order(self.encoder, self.batches, self.n_rows)

    def require_rows(self) -> Any:
        """The state."""
        if self.state is None:
            raise DataError("The model has no rows yet. Call update(batch) first.")
        return self.state

    def _length(self, batch: Any) -> int:
        """The rows in a batch that cannot be coded yet."""
        return open_batch(batch, self.feature_columns()).length

    def feature_columns(self) -> list[str]:
        """Those that a forecast needs."""
        variables = [each for formula in self.encoder.formulas for each in formula.features]
        variables += [each.variable for each in self.encoder.extras.values() if each.predicts]
        return [name for each in variables for name in each.columns]

    def _design_cautions(
        self, bases: Sequence[Basis], parameters: Sequence[Parameter]
    ) -> Iterator[str]:
        """What `summary` should say of the columns, the levels and `prior=`, in any model."""
        for basis in bases:
            yield from cautions(basis)
            for name, level in basis.references.items():
                earlier = self._references_read.get(name, level)
                self._references_read[name] = level
                if earlier != level:
                    yield (
                        f"The reference level of {name!r} changed from {earlier!r} to {level!r} "
                        f"since the last summary. To hold it, write C({name}, ref=...)."
                    )
        if idle := self.prior.idle([each.key for each in parameters]):
            yield (
                f"prior= names {', '.join(idle)}, which the model does not have yet: the level is "
                "unseen, or is the reference level. Check its spelling against summary()."
            )

    # Saving

    def tree(self) -> dict[str, Any]:
        """All that a file holds. It shares arrays with the state, so write it under the lock."""
        return {
            **self.recipe._asdict(),
            "seed": self.seed,
            "draws_made": self.stream.made,
            "n_dropped": self.n_dropped,
            "n_unexposed": self.n_unexposed,
            "row_offset": self.row_offset,
            "batches": self.batches,
            "screen": self.screen,
            "metadata": as_json(self.metadata),
            "vocabulary": self.encoder.vocabulary(),
            "state": self.state,
        }

    def check(self, tree: Mapping[str, Any]) -> None:
        """Raise `CheckpointError` unless a model of this recipe could have saved the tree."""
        with reported_as_invalid(), np.errstate(all="ignore"):
            check_fields("model", tree)
            expect(tree["seed"] >= 0, "seeds")
            as_json(tree["metadata"])
            encoder = copy.copy(self.encoder)
            encoder.restore(tree["vocabulary"])
            if tree["state"] is not None or encoder.slots or encoder.holds or encoder.levels:
                check_vocabulary(encoder)
            if tree["state"] is not None:
                self._check_state(tree["state"], encoder)
            n_rows = tree["state"].n_rows if tree["state"] else 0
            expect(n_rows + tree["row_offset"] >= 0, "counts of rows")
            check_screen(tree["screen"], encoder, n_rows)

    @abstractmethod
    def _check_state(self, state: Any, encoder: Encoder) -> None:
        """Of a file, in that encoder's codes. Each engine's checks are in its `checks.py`."""

    def restore(self, tree: Mapping[str, Any]) -> None:
        self.stream = DrawStream(tree["seed"], made=tree["draws_made"])
        self.n_dropped = tree["n_dropped"]
        self.n_unexposed = tree["n_unexposed"]
        self.row_offset = tree["row_offset"]
        self.screen = tree["screen"]
        self.metadata = tree["metadata"]
        self.encoder.restore(tree["vocabulary"])
        self.state = tree["state"]
        self.batches = ((0, self.n_rows),) if tree["batches"] is None else tree["batches"]

    def save(self, path: atomic.PathLike) -> None:
        with self.lock:
            parts = pieces(self.tree())
            atomic.write(path, *parts)
        trusted.remember(parts[-1])

    # Merging

    def merger(self) -> "Merger":
        """How its states add up. An engine whose states do not says what to do instead."""
        raise OptionError(
            f"This {self.recipe.model} keeps its rows, so it has no statistics to combine. "
            "Instead, update one model with every part or with a random sample, or run one model "
            'for each key. NegativeBinomialRegression and SUR(errors="normal") with no window '
            "can be fitted in parts."
        )
