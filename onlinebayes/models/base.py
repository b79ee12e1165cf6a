"""What every model shares: updates that apply wholly or not at all, files, and contrasts."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from onlinebayes.checkpoint import atomic
from onlinebayes.checkpoint.format import dumps, loads, pieces
from onlinebayes.design.basis import Basis
from onlinebayes.design.cautions import cautions
from onlinebayes.design.contrasts import combinations, spell
from onlinebayes.design.encoder import Encoder, Extra
from onlinebayes.design.formula import parse
from onlinebayes.design.priors import check_laws
from onlinebayes.design.variables import Kind
from onlinebayes.errors import CheckpointError, DataError, warn
from onlinebayes.models import options as check
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.forks import model_lock
from onlinebayes.posterior.tables import contrast_table

if TYPE_CHECKING:
    import pandas as pd


class Model(ABC):
    """A subclass keeps all that it learns in `_state`: None, or a saved record with `n_rows`.

    `formula` and `options` are the constructor's own arguments, as plain values. A loaded model
    is built by calling the constructor with them. Public calls hold `_lock`.
    """

    _classes: ClassVar[dict[str, type["Model"]]] = {}

    def __init_subclass__(cls) -> None:
        Model._classes.setdefault(cls.__name__, cls)

    def __init__(
        self,
        formula: Any,
        texts: Sequence[str],
        options: Mapping[str, Any],
        *,
        prior: Any,
        seed: int | None,
        missing: str,
        extras: Mapping[str, Extra] | None = None,
        response_kind: Kind = "number",
    ) -> None:
        self.formula = formula
        self.metadata: dict[str, Any] = {}
        self.n_dropped = 0
        self._prior = check_laws(prior)
        seed = None if seed is None else check.whole("seed", seed, 0)
        missing = check.one_of("missing", missing, "raise", "drop")
        self._options = {**options, "prior": self._prior, "seed": seed, "missing": missing}
        self._seed = secrets.randbits(63) if seed is None else seed
        self._encoder = Encoder([parse(text) for text in texts], extras, missing, response_kind)
        self._draws_made = 0
        self._state: Any = None
        self._lock = model_lock()
        self._references_read: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.formula!r}, {self.n_rows:,} rows>"

    @property
    def n_rows(self) -> int:
        """The rows absorbed so far."""
        state = self._state
        return 0 if state is None else state.n_rows

    def update(self, batch: Any, metadata: Mapping[str, Any] | None = None) -> Self:
        """Absorb the rows, and merge `metadata` into the model's: both, or on any error neither."""
        added = None if metadata is None else check.as_json(metadata)
        with self._lock:
            n_rows, before, mark = (
                self.n_rows,
                (self.n_dropped, self.metadata),
                self._encoder.mark(),
            )
            try:
                rows, dropped = self._encoder.read(batch)
                self.n_dropped += dropped
                if added:
                    self.metadata = self.metadata | added
                if len(rows):
                    self._state = self._absorb(self._state, rows)
            except BaseException:
                if self.n_rows == n_rows:  # or else Ctrl-C came just after the last step
                    self.n_dropped, self.metadata = before
                    self._encoder.undo(mark)
                raise
        return self

    @abstractmethod
    def _absorb(self, state: Any, rows: Floats) -> Any:
        """The state after some coded rows.

        `state` must go on meaning what it did, unless one last kernel call changes it in place.
        """

    def _extend(self, formula: Any, texts: Sequence[str]) -> None:
        """Take up a formula with more numeric columns, as if they were zero in all rows so far."""
        with self._lock:
            encoder = self._encoder.extended([parse(text) for text in texts])
            state = None if self._state is None else self._widen(self._state, encoder)
            self.formula, self._encoder, self._state = formula, encoder, state

    def _widen(self, state: Any, encoder: Encoder) -> Any:
        """For `_extend`: the state in that encoder's slots. See `Layout.extended`."""
        raise NotImplementedError

    @abstractmethod
    def draws(self) -> "pd.DataFrame":
        """Posterior draws: rows `(chain, draw)`, and a column for each row of `summary()`."""

    def cov(self) -> "pd.DataFrame":
        """The posterior covariance of the parameters in `summary()`."""
        return self._moments()[1]

    def contrast(self, combination: Any, level: float = 0.95) -> "pd.DataFrame":
        """Summarise and test linear combinations of the parameters in `summary()`.

        Give a text such as `"g[T.b] - g[T.c]"`, `"2 * x = 1"` or `"0.9:x - 0.1:x"`, a dict of
        weights by name, or a list of those. The joint test is that all of them hold.
        """
        mean, cov = self._moments()
        return contrast_table(combinations(combination, list(cov)), mean, cov.to_numpy(), level)

    def _moments(self) -> tuple[Floats, "pd.DataFrame"]:
        draws = self.draws()
        return draws.mean().to_numpy(), draws.cov()

    def to_bytes(self) -> bytes:
        """The contents of the file that `save` writes."""
        with self._lock:
            return dumps(self._tree())

    def save(self, path: atomic.PathLike) -> None:
        """Write one file, which replaces any old one whole or not at all."""
        with self._lock:
            atomic.write(path, *pieces(self._tree()))

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        return from_bytes, (self.to_bytes(),)

    def _tree(self) -> dict[str, Any]:
        return {
            "model": next(c.__name__ for c in type(self).__mro__ if _is_ours(c)),
            "formula": self.formula,
            "options": self._options,
            "seed": self._seed,
            "draws_made": self._draws_made,
            "n_dropped": self.n_dropped,
            "metadata": check.as_json(self.metadata),
            "vocabulary": self._encoder.vocabulary(),
            "state": self._state,
        }

    def _restore(self, tree: Mapping[str, Any]) -> None:
        self._seed, self.n_dropped = tree["seed"], tree["n_dropped"]
        self.metadata, self._state = tree["metadata"], tree["state"]
        self._draws_made = tree["draws_made"]
        self._encoder.restore(tree["vocabulary"])

    def _require_rows(self) -> Any:
        if self._state is None:
            raise DataError("The model has no rows yet. Call update(batch) first.")
        return self._state

    def _warn_about_design(self, bases: Iterable[Basis], names: Iterable[Any]) -> None:
        """For `summary`, whose index is `names`: say what the rows and levels leave in doubt."""
        for basis in bases:
            for doubt in cautions(basis):
                warn(doubt)
            for name, level in basis.references.items():
                if self._references_read.setdefault(name, level) != level:
                    warn(
                        f"The reference level of {name!r} changed from "
                        f"{self._references_read[name]!r} to {level!r} since the last summary. "
                        f"To hold it, write C({name}, ref=...)."
                    )
                    self._references_read[name] = level
        spelled = {
            way
            for name in names
            for way in (spell(name), name[-1] if type(name) is tuple else name)
        }
        if idle := [spell(name) for name in self._prior if spell(name) not in spelled]:
            warn(
                f"prior= names {', '.join(idle)}, which the model does not have yet: the level is "
                "unseen, or is the reference level. Check its spelling against summary()."
            )


def _is_ours(cls: type) -> bool:
    """A user's subclass is saved as the model it extends, so that the file opens anywhere."""
    return cls.__module__.startswith("onlinebayes.")


def from_bytes(data: bytes) -> Any:
    """The model that `to_bytes` saved. Nothing in the data is run."""
    tree = loads(data)
    try:
        model = Model._classes[tree["model"]](tree["formula"], **tree["options"])
        model._restore(tree)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise CheckpointError(f"The file is not a valid saved model ({error!r:.200}).") from error
    return model


def load(path: atomic.PathLike) -> Any:
    """The model that `save` or a checkpoint wrote. Nothing in the file is run."""
    return from_bytes(atomic.read(path))
