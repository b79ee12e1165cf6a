"""What an engine holds, and the one way that a change to it is rolled back."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.named_laws import NamedLaws
from onlinebayes.engines.metadata import as_json
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.screening.screen import Screen
from onlinebayes.engines.shifts import Batches
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.numerics.forks import model_lock

_SEED_BITS = 63  # so that it fits an int64


class Stateful(ABC):
    """All that it learns is in `state`: None before any row, and then a record with `n_rows`.

    Public calls hold `lock`.
    """

    eliminates = False  # whether it treats the largest grouping apart; see `Layout`
    remembers = 0.0  # rows, or a time, for which a level surely stays live; zero if for ever

    def __init__(self, recipe: Recipe, encoder: Encoder) -> None:
        self.recipe = recipe
        self.encoder = encoder
        self.prior = NamedLaws(recipe.options["prior"])
        self.state: Any = None
        self.n_dropped = 0
        self.n_unexposed = 0  # rows with no events in no exposure, which `state` never sees
        self.row_offset = 0  # the rows that count, less those that `state` has seen
        self.batches: Batches = ()
        self.screen = Screen.start()
        self.metadata: dict[str, Any] = {}
        self.lock = model_lock()
        seed = recipe.options["seed"]
        self.stream = DrawStream(secrets.randbits(_SEED_BITS) if seed is None else seed)

    @property
    def seed(self) -> int:
        return self.stream.seed[0]

    @seed.setter
    def seed(self, seed: int) -> None:
        self.stream.seed = (seed,)

    @property
    def state_or_backlog(self) -> Any:
        """An engine may put off working out `state`. What stands for it also has `n_rows`."""
        return self.state

    @property
    def n_rows(self) -> int:
        state = self.state_or_backlog
        return 0 if state is None else state.n_rows

    @property
    def n_counted(self) -> int:
        """The rows learned, which a `state` that has started over need not all have seen."""
        return self.n_rows + self.row_offset

    @property
    def n_taken(self) -> int:
        """The rows as the user counts them, which `state` need not all have."""
        return self.n_counted + self.n_unexposed + len(self.screen.waiting)

    def first_layouts(self) -> list[Layout]:
        """Each formula's layout of no rows, once the encoder has read some."""
        places = range(len(self.encoder.formulas))
        return [Layout.start(self.encoder, place, self.eliminates) for place in places]

    # Changing the state

    @abstractmethod
    def absorbed(self, state: Any, rows: Floats) -> Any:
        """The state after some coded rows. From None, this is how an engine starts.

        `state` must go on meaning what it did, unless one last kernel call changes it in place.
        """

    def atomically(self, change: Callable[..., Any], metadata: Any, *arguments: Any) -> None:
        """The one way to roll back: if `change` fails before it has learned rows, it is undone.

        `change` sets `state` last. The `metadata`, and any rows that it counts as dropped, are
        kept whenever it returns.
        """
        added = None if metadata is None else as_json(metadata)
        with self.lock:
            recipe, encoder, state = self.recipe, self.encoder, self.state_or_backlog
            n_rows, n_dropped, known = self.n_counted, self.n_dropped, self.metadata
            n_unexposed, screen, row_offset = self.n_unexposed, self.screen, self.row_offset
            n_held, batches = n_rows + len(screen.waiting), self.batches
            mark = encoder.mark()
            try:
                if added:
                    self.metadata = known | added
                change(*arguments)
            except BaseException:
                if self.n_counted == n_rows:  # or else Ctrl-C came just after the last step
                    self.n_dropped, self.metadata = n_dropped, known
                    self.n_unexposed, self.screen = n_unexposed, screen
                    self.row_offset, self.batches = row_offset, batches
                    encoder.undo(mark)
                    if self.encoder is not encoder or self.state_or_backlog is not state:
                        self.adopt(recipe, encoder, state)
                raise
            if self.encoder is not encoder and self.n_counted + len(self.screen.waiting) == n_held:
                self.row_offset = row_offset
                self.screen = screen  # as no row needs the new columns
                self.adopt(recipe, encoder, state)

    def adopt(self, recipe: Recipe, encoder: Encoder, state: Any) -> None:
        """Take up another encoder, and a state in its codes."""
        self.recipe, self.encoder = recipe, encoder
        self._forget()
        self.state = state

    def start_over(self) -> None:
        """Drop all that rests on the state's rows only ever being added to."""
        self._forget()

    @abstractmethod
    def _forget(self) -> None:
        """Drop all that was worked out from the state."""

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
