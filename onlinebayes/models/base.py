"""What every model shares: its common options, and the wiring from its calls to its engine."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from onlinebayes.checkpoint import atomic, trusted
from onlinebayes.checkpoint.format import dumps, loads
from onlinebayes.design.encoder import Encoder, Extra
from onlinebayes.design.formula import parse
from onlinebayes.design.priors import check_laws
from onlinebayes.design.variables import Kind
from onlinebayes.engines import retraction
from onlinebayes.engines.engine import Engine
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.screening import waiting
from onlinebayes.errors import reported_as_invalid
from onlinebayes.models import options as check
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import sharing, tables
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.drifting import Drifting
from onlinebayes.posterior.forecaster import Forecaster
from onlinebayes.posterior.posterior import Posterior
from onlinebayes.posterior.reading import grouped
from onlinebayes.posterior.results import Results

if TYPE_CHECKING:
    import pandas as pd


class Model(Results):
    """A subclass checks its options, and builds the `engine` that learns.

    A loaded model is built by calling the constructor with the engine's recipe.
    """

    engine: Engine
    _classes: ClassVar[dict[str, type["Model"]]] = {}

    def __init_subclass__(cls) -> None:
        Model._classes.setdefault(cls.__name__, cls)

    def _prepare(
        self,
        formula: Any,
        texts: Sequence[str],
        options: Mapping[str, Any],
        *,
        prior: Any,
        seed: int | None,
        missing: str,
        screen: bool = True,
        extras: Mapping[str, Extra] | None = None,
        response_kind: Kind = "number",
    ) -> tuple[Recipe, Encoder]:
        """Check the options that all models have. `options` are the others, as plain values."""
        shared = {
            "prior": check_laws(prior),
            "seed": None if seed is None else check.whole("seed", seed, 0),
            "missing": check.one_of("missing", missing, "raise", "drop"),
            "screen": check.one_of("screen", screen, True, False),
        }
        # A user's subclass is saved as the model that it extends, so its file opens anywhere.
        ours = next(c for c in type(self).__mro__ if c.__module__.startswith("onlinebayes."))
        encoder = Encoder([parse(text) for text in texts], extras, missing, response_kind)
        return Recipe(ours.__name__, formula, {**options, **shared}), encoder

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.formula!r}, {self.n_rows:,} rows>"

    @property
    def formula(self) -> Any:
        """As it was given. Another formula needs another model."""
        formula = self.engine.recipe.formula
        return formula if isinstance(formula, str) else formula.copy()

    @property
    def n_rows(self) -> int:
        """The rows taken so far, those in `set_aside` among them."""
        return self.engine.n_taken

    @property
    def n_dropped(self) -> int:
        """The rows skipped: incomplete ones with `missing="drop"`, and any too late to count."""
        return self.engine.n_dropped

    @property
    def set_aside(self) -> "pd.DataFrame":
        """The rows that are held but not believed yet, by their place in the stream.

        It has a column for each variable, and `reason`. Times with a zone are in UTC.
        A place that is no longer known is -1.
        """
        with self.engine.lock:
            return waiting.table(self.engine.encoder, self.engine.screen.waiting)

    @property
    def metadata(self) -> dict[str, Any]:
        """The user's own JSON values, which are saved with the model."""
        return self.engine.metadata

    @metadata.setter
    def metadata(self, metadata: dict[str, Any]) -> None:
        self.engine.metadata = metadata

    def update(self, batch: Any, metadata: Mapping[str, Any] | None = None) -> Self:
        """Learn some rows, and return the model. On any error nothing changes.

        Args:
            batch: A pandas, Polars or Arrow table, a dict of columns, a list of row dicts, or one
                row dict.
            metadata: JSON values to merge into `metadata` in the same step, such as the place in
                a log that follows these rows.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients)
        >>> model.update({"visits": 3, "age": 61}, metadata={"offset": 7}).metadata
        {'offset': 7}
        """
        self.engine.update(batch, metadata)
        return self

    def retract(self, batch: Any, metadata: Mapping[str, Any] | None = None) -> Self:
        """Take back rows that were learned or set aside, and return the model.

        It is exact where rows are held or summed exactly. On any error nothing changes.

        Args:
            batch: The rows, with the values that they came with, in any form that `update` takes.
            metadata: JSON values to merge into `metadata` in the same step.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients)
        >>> model.retract(patients[:10]).n_rows
        390
        """
        retraction.retract(self.engine, batch, metadata)
        return self

    def predict(self, batch: Any, *, groups: bool = True) -> Floats:
        """Point forecasts. For counts, the predictive mean, tempered while it is very uncertain.

        Args:
            batch: Rows in any form that `update` takes. They need no response.
            groups: If False, the rows are of one new group, whose column may be absent.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients)
        >>> model.predict({"age": [30, 80]}).round(1).tolist()
        [1.7, 4.8]
        """
        return self.engine.predict(batch if groups is True else self._grouped(batch, groups))

    def prior_summary(self) -> "pd.DataFrame":
        """The prior in force for each parameter. Defaults follow the scales of the rows.

        >>> model = ob.NegativeBinomialRegression("visits ~ age", prior={"age": ob.Normal(0, 1)})
        >>> model.update(patients).prior_summary()["source"].tolist()
        ['default', 'given', 'default']
        """
        with self.engine.lock, one_blas_thread():
            return tables.prior_table(self.engine.priors(), self.engine.outer)

    def posterior(self) -> Posterior:
        """The model's answers as they are now, in an object that holds none of the rows.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients)
        >>> model.posterior()
        <Posterior of 'visits ~ age', from 400 rows>
        """
        with self._reading() as posterior:
            return sharing.detached(posterior)

    def blank(self, **options: Any) -> Self:
        """A model with this one's formula and seed, and no rows.

        Args:
            **options: Arguments of the constructor, in place of this model's.

        >>> ob.NegativeBinomialRegression("visits ~ age").update(patients).blank(kappa=2).n_rows
        0
        """
        model, formula, own = self.engine.recipe
        fresh: Any = Model._classes[model](formula, **{**own, **options})  # type: ignore[call-arg]
        if "seed" not in options:
            fresh.engine.seed = self.engine.seed
        return fresh

    def to_bytes(self) -> bytes:
        """The contents of the file that `save` writes, for `ob.from_bytes`."""
        with self.engine.lock:
            data = dumps(self.engine.tree())
        trusted.remember(data)
        return data

    def save(self, path: atomic.PathLike) -> None:
        """Write one file, which `ob.load` opens. It holds some or all of the rows.

        Args:
            path: Any old file there is replaced whole or not at all.

        >>> ob.NegativeBinomialRegression("visits ~ age").update(patients).save(folder / "m.npz")
        >>> ob.load(folder / "m.npz").n_rows
        400
        """
        self.engine.save(path)

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        return from_bytes, (self.to_bytes(),)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Posterior]:
        with self.engine.lock, one_blas_thread():
            yield self.engine.posterior()

    @contextlib.contextmanager
    def _forecasting(self) -> Iterator[Forecaster]:
        with self.engine.lock, one_blas_thread():
            yield self.engine.forecaster()

    @contextlib.contextmanager
    def _drifting(self) -> Iterator[Drifting | None]:
        with self.engine.lock, one_blas_thread():
            yield self.engine.drifting()

    def _history(self, in_order: bool = False) -> History:
        waiting = [each.values for each in self.engine.screen.waiting]
        return self.engine.history(in_order)._replace(set_aside=waiting)

    def _grouped(self, batch: Any, groups: bool) -> Any:
        """Before any row, every group is new as it stands."""
        return batch if self.engine.state is None else grouped(batch, groups)


def from_bytes(data: bytes) -> Any:
    """The model or the posterior that `to_bytes` saved. Nothing in the data is run.

    Args:
        data: From this release of onlinebayes or an earlier one.

    >>> ob.from_bytes(ob.QuantileRegression("cost ~ age").update(patients).to_bytes())
    <QuantileRegression 'cost ~ age', 400 rows>
    """
    tree = loads(data)
    with reported_as_invalid():
        if tree["model"] == sharing.NAME:
            return sharing.from_tree(tree)
        model = Model._classes[tree["model"]](tree["formula"], **tree["options"])  # type: ignore[call-arg]
        if not trusted.knows(data):
            model.engine.check(tree)
            trusted.remember(data)
        model.engine.restore(tree)
    return model


def load(path: atomic.PathLike) -> Any:
    """The model or the posterior that `save` or a checkpoint wrote. Nothing in the file is run.

    Args:
        path: The file. Another process may be replacing it meanwhile.
    """
    return from_bytes(atomic.read(path))
