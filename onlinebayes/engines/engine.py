"""What every engine does: it starts, takes rows, gives a posterior, saves, and may merge."""

import copy
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.checkpoint import atomic, trusted
from onlinebayes.checkpoint.field_types import check_fields
from onlinebayes.checkpoint.format import pieces
from onlinebayes.design.basis import Basis
from onlinebayes.design.batches import open_batch
from onlinebayes.design.cautions import cautions
from onlinebayes.design.checks import check_vocabulary
from onlinebayes.design.completion import completed
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse
from onlinebayes.design.layout import Layout
from onlinebayes.design.named_laws import NamedLaws
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.engines import dead_levels
from onlinebayes.engines.metadata import as_json
from onlinebayes.engines.screening.checks import check_screen
from onlinebayes.engines.screening.fence import encloses
from onlinebayes.engines.screening.rules import GAP, Clock, Rules
from onlinebayes.engines.screening.screen import Believed, Screen
from onlinebayes.engines.screening.sifting import Sifted, sift
from onlinebayes.engines.screening.waiting import announcement
from onlinebayes.errors import DataError, FormulaError, OptionError, reported_as_invalid, warn
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.checks import expect
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.numerics.forks import model_lock
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.forecaster import Forecaster
from onlinebayes.posterior.parameters import Parameter
from onlinebayes.posterior.posterior import Posterior
from onlinebayes.posterior.tables import Prior

if TYPE_CHECKING:
    from onlinebayes.engines.merger import Merger

_SEED_BITS = 63  # so that it fits an int64


class Recipe(NamedTuple):
    """A public class's name and its arguments, as plain values. Loading calls it with them."""

    model: str
    formula: Any
    options: Mapping[str, Any]


class Engine(ABC):
    """All that it learns is in `state`: None before any row, and then a record with `n_rows`.

    Public calls hold `lock`. `labels` are those of the outputs, and `outer` says what they are.
    """

    labels: Sequence[Hashable] = (None,)
    outer: str | None = None
    eliminates = False  # whether it treats the largest grouping apart; see `Layout`
    remembers = 0.0  # rows, or a time, for which a level surely stays live; zero if for ever
    keeps_level_order = True  # when dead levels go; or else as many as can keep their codes
    response_gap = GAP  # how far from the others a wild response lies

    def __init__(self, recipe: Recipe, encoder: Encoder) -> None:
        self.recipe = recipe
        self.encoder = encoder
        self.prior = NamedLaws(recipe.options["prior"])
        self.state: Any = None
        self.n_dropped = 0
        self.n_unexposed = 0  # rows with no events in no exposure, which `state` never sees
        self.row_offset = 0  # the rows that count, less those that `state` has seen
        self.screens: bool = recipe.options["screen"]
        self.screen = Screen.start()
        self._rules: tuple[Any, Rules | None] = None, None  # and the slots that they are for
        self._fenced: tuple[Screen, Floats] | None = None
        self.metadata: dict[str, Any] = {}
        self.lock = model_lock()
        seed = recipe.options["seed"]
        self.stream = DrawStream(secrets.randbits(_SEED_BITS) if seed is None else seed)
        self._references_read: dict[str, str] = {}

    @property
    def seed(self) -> int:
        return self.stream.seed[0]

    @seed.setter
    def seed(self, seed: int) -> None:
        self.stream.seed = (seed,)

    @property
    def n_rows(self) -> int:
        state = self.state
        return 0 if state is None else state.n_rows

    @property
    def n_taken(self) -> int:
        """The rows as the user counts them, which `state` need not all have."""
        return self.n_rows + self.row_offset + self.n_unexposed + len(self.screen.waiting)

    # Taking rows

    def update(
        self, batch: Any, metadata: Any = None, formulas: Sequence[str] | None = None
    ) -> None:
        """Take the rows and the metadata, wholly or not at all.

        Any `formulas` go to `extend` first, and are kept only if some row is learned.
        """
        self.atomically(self._take, metadata, batch, formulas)

    def atomically(self, change: Callable[..., Any], metadata: Any, *arguments: Any) -> None:
        """The one way to roll back: if `change` fails before it has learned rows, it is undone.

        `change` sets `state` last. The `metadata`, and any rows that it counts as dropped, are
        kept whenever it returns.
        """
        added = None if metadata is None else as_json(metadata)
        with self.lock:
            recipe, encoder, state = self.recipe, self.encoder, self.state
            n_rows, n_dropped, known = self.n_rows, self.n_dropped, self.metadata
            n_unexposed, screen, row_offset = self.n_unexposed, self.screen, self.row_offset
            n_held = n_rows + len(screen.waiting)
            mark = encoder.mark()
            try:
                if added:
                    self.metadata = known | added
                change(*arguments)
            except BaseException:
                if self.n_rows == n_rows:  # or else Ctrl-C came just after the last step
                    self.n_dropped, self.metadata = n_dropped, known
                    self.n_unexposed, self.screen = n_unexposed, screen
                    self.row_offset = row_offset
                    encoder.undo(mark)
                    if self.encoder is not encoder or self.state is not state:
                        self.adopt(recipe, encoder, state)
                raise
            if self.encoder is not encoder and self.n_rows + len(self.screen.waiting) == n_held:
                self.screen = screen  # as no row needs the new columns
                self.adopt(recipe, encoder, state)

    def adopt(self, recipe: Recipe, encoder: Encoder, state: Any) -> None:
        """Take up another encoder, and a state in its codes."""
        self.recipe, self.encoder = recipe, encoder
        self._fenced = None
        self._forget()
        self.state = state

    def extend(self, formulas: Sequence[str]) -> None:
        """Take up formulas with more numeric columns, which were zero in all rows so far."""
        other_parts = self.encoder.formulas[len(formulas) :]
        encoder = self.encoder.extended([*map(parse, formulas), *other_parts])
        formula: Any = formulas[0] if isinstance(self.recipe.formula, str) else list(formulas)
        if isinstance(self.recipe.formula, dict):
            formula = dict(zip(self.recipe.formula, formulas, strict=True))
        state = None if self.state is None else self._widened(self.state, encoder)
        if state is not None and self.screens:
            self.screen = self.screen.widened(self.encoder.width, encoder.width)
        self.adopt(self.recipe._replace(formula=formula), encoder, state)

    def complete(self, batch: Any) -> None:
        """Write out what the formulas leave to their first batch, such as the columns of `.`."""
        if not (texts := completed(self.encoder, batch)):
            return
        count = 1 if isinstance(self.recipe.formula, str) else len(self.recipe.formula)
        for text, formula in zip(texts[count:], self.encoder.formulas[count:], strict=True):
            if text != formula.text:
                raise FormulaError(
                    "An option's terms cannot leave '.' or a factor's levels to the first batch. "
                    f"Write them out: '~{text.partition('~')[2]:.300}'."
                )
        self.extend(texts[:count])

    def _take(self, batch: Any, formulas: Sequence[str] | None) -> None:
        if formulas is not None:
            self.extend(formulas)
        if self.state is None:
            batch = list(batch) if isinstance(batch, Iterator) else batch  # it is read twice
            self.complete(batch)
        rows, dropped, unexposed = self.encoder.take(batch)
        self.n_dropped += dropped
        self.n_unexposed += unexposed
        if len(rows) and self.remembers and self.encoder.levels:
            dead_levels.learn(self, rows)
        elif len(rows):
            self.learn(rows)

    def learn(self, rows: Floats) -> None:
        """Some coded rows, or those of them that can be believed."""
        if self.state is None or self.screen.first is not None or self._needs_judging(rows):
            self.judge(rows)
        else:
            self.state = self.absorbed(self.state, rows)

    @abstractmethod
    def absorbed(self, state: Any, rows: Floats) -> Any:
        """The state after some coded rows. From None, this is how an engine starts.

        `state` must go on meaning what it did, unless one last kernel call changes it in place.
        """

    @abstractmethod
    def _widened(self, state: Any, encoder: Encoder) -> Any:
        """The state in the slots of an encoder with more numeric columns."""

    @abstractmethod
    def _forget(self) -> None:
        """Drop all that was worked out from the state."""

    # Dropping dead levels

    def n_levels(self) -> dict[int, int]:
        """Of each factor, in the rows so far. The encoder may have read more."""
        high = np.full(self.encoder.width, -1.0) if self.state is None else self._believed().high
        if self.screen.first is not None:
            high = np.maximum(high, self.screen.first.max(axis=0, initial=-1))
        return {slot: int(high[slot]) + 1 for slot in self.encoder.levels}

    def has_let_rows_go(self, before: Any) -> bool:
        """Whether levels may have died since that state. Only if it `remembers` for a while."""
        raise NotImplementedError

    def live_levels(self, state: Any) -> dict[int, Bools]:
        """For each factor's slot, which of the encoder's levels still count."""
        raise NotImplementedError

    def renumbered(self, state: Any, renumbering: Renumbering) -> Any:
        """A state in the old codes, brought into the present encoder's. It stays as it is."""
        raise NotImplementedError

    # Screening

    def judge(self, rows: Floats, quietly: bool = False) -> None:
        """Learn those of these rows, and of the ones set aside, that can now be believed."""
        rules = self.rules()
        start = self.n_taken
        learned = Believed.nothing(self.encoder.width) if self.state is None else self._believed()
        sifted = sift(rules, self.screen, learned, rows, start)
        sifted, state = self._judged_by_forecast(rules, sifted)
        self.screen, news = sifted.screen.announced(start + len(rows) - sifted.n_dropped)
        self.n_dropped += sifted.n_dropped
        if state is None:
            state = None if sifted.afresh else self.state
            state = self.absorbed(state, sifted.rows) if len(sifted.rows) else state
        if sifted.afresh:
            self.start_over()
        if state is self.state and self.screen.first is None:
            state = copy.copy(state)  # so that calls bound to it and the old fence are bound again
        self.state = state
        if news and not quietly:
            warn(announcement(self.encoder, news))

    def judge_again(self) -> None:
        """The rows set aside, once the state has had others added to it."""
        if self.screen.waiting:
            self.judge(np.empty((0, self.encoder.width)))

    def screened_alone(self, rows: Floats) -> tuple[Screen, Floats]:
        """Part of a table as if it were all: a screen with its doubtful rows, and the others."""
        nothing = Believed.nothing(self.encoder.width)
        return sift(self.rules(), Screen.start(), nothing, rows, 0)[:2]

    def rules(self) -> Rules:
        slots, rules = self._rules
        if rules is None or rules.encoder is not self.encoder or slots is not self.encoder.slots:
            rules = Rules.of(self.encoder, self.response_gap, self._clock(), self.screens)
            self._rules = self.encoder.slots, rules
        return rules

    def fence(self) -> Floats:
        """Within it, a row needs no judging."""
        if self._fenced is None or self._fenced[0] is not self.screen:
            self._fenced = self.screen, self.screen.fence(self.rules(), self._believed())
        return self._fenced[1]

    def _needs_judging(self, rows: Floats) -> bool:
        return not encloses(self.fence(), rows, self._now())

    def _judged_by_forecast(self, rules: Rules, sifted: Sifted) -> tuple[Sifted, Any]:
        """Less any rows that only a fit shows to be wild; and their state, if that was built."""
        return sifted, None

    @abstractmethod
    def _clock(self) -> Clock | None:
        """If the time column moves anything."""

    @abstractmethod
    def _now(self) -> float:
        """The latest time learned, where there is a clock."""

    @abstractmethod
    def _believed(self) -> Believed:
        """Of the state."""

    # Retracting

    def every_row(self) -> Floats | None:
        """All that still count, in order, if the state holds them as they came."""
        return None

    def have_left(self, rows: Floats) -> bool:
        """Whether rows that are not among `every_row` may be ones that no longer count."""
        return False

    def without(self, state: Any, rows: Floats) -> Any:
        """The state less some rows, where it does not hold every row. `state` stays as it is."""
        raise OptionError(f"This {self.recipe.model} cannot retract rows that it no longer holds.")

    def start_over(self) -> None:
        """Drop all that rests on the state's rows only ever being added to."""
        self._fenced = None
        self._forget()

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

    def history(self, in_order: bool) -> History:
        """What it knows of the fitted rows. With `in_order`, it offers to replay them if it can."""
        return History(self.n_rows)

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

    def save(self, path: atomic.PathLike) -> None:
        with self.lock:
            parts = pieces(self.tree())
            atomic.write(path, *parts)
        trusted.remember(parts[-1])

    # Merging

    def first_layouts(self) -> list[Layout]:
        """Each formula's layout of no rows, once the encoder has read some."""
        places = range(len(self.encoder.formulas))
        return [Layout.start(self.encoder, place, self.eliminates) for place in places]

    def merger(self) -> "Merger":
        """How its states add up. An engine whose states do not says what to do instead."""
        raise OptionError(
            f"This {self.recipe.model} keeps its rows, so it has no statistics to combine. "
            "Instead, update one model with every part or with a random sample, or run one model "
            'for each key. NegativeBinomialRegression and SUR(errors="normal") with no window '
            "can be fitted in parts."
        )
