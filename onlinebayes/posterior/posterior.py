"""What a model has learned, at one moment."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from onlinebayes.checkpoint import atomic
from onlinebayes.checkpoint.format import dumps
from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import tables
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.drifting import DriftCoefficients, Drifting
from onlinebayes.posterior.forecaster import Forecaster, Response
from onlinebayes.posterior.panels import Paths
from onlinebayes.posterior.parameters import Parameter, ParameterLaw
from onlinebayes.posterior.predictor import Coefficients, Part
from onlinebayes.posterior.reading import grouped
from onlinebayes.posterior.results import Results

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Results):
    """The tables, plots and forecasts of a model as they were when `model.posterior()` was called.

    It never changes and cannot learn. It holds none of the rows, so its file suits those who
    serve or share a model.

    >>> posterior = ob.NegativeBinomialRegression("visits ~ age").update(patients).posterior()
    >>> ob.from_bytes(posterior.to_bytes()).predict({"age": 50}).round(1).tolist()
    [2.6]
    """

    encoder: Encoder
    bases: Sequence[Basis]  # one for each formula
    coefficients: Sequence[Coefficients]  # one for each output
    law: ParameterLaw
    response: Response
    n_rows: int
    stream: DrawStream
    lock: Any
    labels: Sequence[Hashable] = (None,)  # of the outputs: quantiles, or equations
    outer: str | None = None  # what those are, as the name of the tables' outer level
    cautions: Callable[[], Iterable[str]] = tuple  # what `summary` warns of
    heading: str | None = None  # above the summary
    attrs: Mapping[str, Any] = field(default_factory=dict)  # of the summary
    paths: Callable[[], Mapping[str, Paths]] | None = None  # of the drifts
    shown_rows: Floats | None = None  # a sample of the coded rows, only while a figure is drawn
    other_parts: Mapping[str, Part] = field(default_factory=dict)  # each has a formula of its own

    def __repr__(self) -> str:
        formulas = ", ".join(repr(each.text) for each in self.encoder.formulas)
        return f"<Posterior of {formulas}, from {self.n_rows:,} rows>"

    def predict(self, batch: Any, *, groups: bool = True, **options: Any) -> Floats:
        """Point forecasts. `batch` and the options are as for the model's own `predict`."""
        with self._reading():
            return self.response.predict(self.forecaster, grouped(batch, groups), **options)

    def predictive(self, batch: Any, *, groups: bool = True, **options: Any) -> Any:
        """The law of new responses. `batch` and the options are as for the model's own."""
        with self._reading():
            return self.response.predictive(self.forecaster, grouped(batch, groups), **options)

    def to_bytes(self) -> bytes:
        """The contents of the file that `save` writes."""
        from onlinebayes.posterior import sharing

        with self._reading():
            return dumps(sharing.tree_of(self))

    def save(self, path: atomic.PathLike) -> None:
        """Write one file, which `ob.load` opens.

        Args:
            path: Any old file there is replaced whole or not at all.
        """
        atomic.write(path, self.to_bytes())

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        from onlinebayes.posterior import sharing

        return sharing.from_bytes, (self.to_bytes(),)

    @functools.cached_property
    def forecaster(self) -> Forecaster:
        parts = self.encoder, self.bases, self.coefficients, self.response, self.stream
        return Forecaster.of(*parts, self.other_parts.values())

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The name, kind and output of each row of `summary()`."""
        return self.law.parameters

    @property
    def keys(self) -> list[Hashable]:
        return [each.key for each in self.parameters]

    @property
    def seed(self) -> list[int]:
        """For `draws()`, which stay the same until more rows come."""
        return [self.stream.seed[0], self.n_rows]

    @property
    def has_output_axis(self) -> bool:
        """Whether forecasts have a last axis for the quantiles or equations."""
        return self.outer is not None and getattr(self.response, "listed", True)

    def index(self) -> "pd.Index":
        """Of `summary()`."""
        return self._index.copy()

    @functools.cached_property
    def _index(self) -> "pd.Index":
        return tables.index_of(self.keys, self.outer)

    def part(self, name: str) -> "Posterior":
        """For the tables of one of the law's linear predictors, as if it were the only one."""
        if name == "mean":
            return self
        if not isinstance(name, str) or name not in self.other_parts:
            names = " or ".join(map(repr, ["mean", *self.other_parts]))
            raise OptionError(f"In this model, part= should be {names}, not {name!r:.80}.")
        basis, coefficients = self.other_parts[name]
        return replace(self, bases=[basis], coefficients=[coefficients], other_parts={})

    def outputs_of(self, formula: int) -> dict[Hashable, Coefficients]:
        """The outputs on one formula, by label."""
        own = slice(formula, None, len(self.bases))
        return dict(zip(self.labels[own], self.coefficients[own], strict=True))

    def stacked(self, by_label: Mapping[Hashable, "pd.DataFrame"]) -> "pd.DataFrame":
        """One table from those of some outputs."""
        import pandas as pd

        if self.outer is None:
            return by_label[None]
        return pd.concat(by_label.values(), keys=list(by_label), names=[self.outer])

    def read(self, batch: Any, terms: Mapping[int, str | None]) -> Floats:
        """Coded rows for one term of each of some formulas; None stands for a whole formula."""
        needed = []
        for place, term in terms.items():
            basis = self.bases[place]
            if term is None and len(self.bases) == len(self.encoder.formulas):
                return self.encoder.read_features(batch)
            needed += basis.formula.features if term is None else basis.terms[term]
            if any(term in (None, each.name) for each in basis.formula.drifts):
                needed += [each.variable for each in self.encoder.extras.values() if each.predicts]
        return self.encoder.read_features(batch, needed)

    @contextlib.contextmanager
    def _reading(self) -> Iterator["Posterior"]:
        with self.lock, one_blas_thread():
            yield self

    @contextlib.contextmanager
    def _forecasting(self) -> Iterator[Forecaster]:
        with self._reading():
            yield self.forecaster

    @contextlib.contextmanager
    def _drifting(self) -> Iterator[Drifting | None]:
        first = self.coefficients[0]
        with self._reading():
            yield (self.bases[0], first) if isinstance(first, DriftCoefficients) else None

    def _history(self, in_order: bool = False) -> History:
        if self.bases[0].formula.drifts:
            return History(self.n_rows, replay=_cannot_replay)
        return History(self.n_rows)


def _cannot_replay(rows: Floats) -> None:
    raise OptionError(
        "A drift's past levels are not in its posterior. Give the fitted rows to the model itself."
    )
