"""What a model still knows of the rows that it was fitted to."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.errors import DataError, OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.assessment.working import WorkingFit

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

_FOUND_SHARE = 0.9  # of the held rows: a text file's rounding, or a retired level, may hide a few
_SAME_GRAM = 1e-5  # on the scale of a correlation


class History(NamedTuple):
    """The posterior rests on `n_rows`, of which the model holds all, a sample or none.

    `held` are coded rows, in their order. They are `complete`, or else have `weights` by which
    they stand for all. With none held, `sums_up` may tell the fitted rows by their statistics.
    If the order of the rows matters, `replay` gives each row's law given only those before it.
    A model that `forgets` and has no replay cannot leave rows out. Rows that are `set_aside`, and
    so not fitted, are listed by their values in each slot.
    Where the rows are not complete, `working_fit` gives each output's from their sums.
    """

    n_rows: int
    held: Floats | None = None
    complete: bool = False
    weights: Floats | None = None
    sums_up: Callable[[Floats], bool] | None = None
    replay: Callable[[Floats], Any] | None = None
    forgets: bool = False
    set_aside: Sequence[Sequence[Any]] = ()
    working_fit: Callable[[int], WorkingFit] | None = None

    def sample(self, posterior: "Posterior", call: str) -> Observations:
        """The rows that are held."""
        if self.held is None:
            raise OptionError(_keeps_no_rows(call))
        return Observations.of(posterior.encoder, self.held, self.weights)

    def fitted(self, posterior: "Posterior", batch: Any, call: str) -> Observations:
        """All the fitted rows: those that are held, or the batch if it is they."""
        if self.forgets:
            raise OptionError(
                f"With half_life= the fit is of the latest rows, so {call}() would judge it on "
                "rows that it has forgotten. Use score() on later rows, or ob.backtest()."
            )
        if batch is None and not self.complete:
            raise OptionError(_keeps_no_rows(call))
        if batch is None:
            return self.sample(posterior, call)
        seen = self.believed(posterior, Observations.read(posterior.encoder, batch))
        if not self.are_fitted(posterior, seen):
            raise DataError(
                f"{call}() is for the {self.n_rows:,} rows that were fitted, and these "
                f"{seen.size:,} are not they. For other rows, use score(), or held_out=True in "
                "ob.compare()."
            )
        return seen

    def believed(self, posterior: "Posterior", seen: Observations) -> Observations:
        """Less the rows that the model has set aside."""
        slots = [slot for slot in _slots(posterior) if slot not in posterior.encoder.levels]
        keep = np.ones(seen.size, bool)
        for values in self.set_aside:
            keep &= (seen.rows[:, slots] != [values[slot] for slot in slots]).any(axis=1)
        return seen if keep.all() or keep.sum() < self.n_rows else seen.take(keep)

    def are_fitted(self, posterior: "Posterior", seen: Observations) -> bool:
        """Whether nothing tells these rows from the fitted ones."""
        basis = posterior.bases[0]
        seen = seen.exposed(basis.layout)
        if seen.size != self.n_rows:
            return False
        if self.sums_up is not None:
            return self.sums_up(seen.rows)
        if self.held is not None:
            held = _fingerprints(posterior, self.held)
            return bool(np.isin(held, _fingerprints(posterior, seen.rows)).mean() >= _FOUND_SHARE)
        if any(seen.rows[:, slot].max() >= n for slot, n in basis.layout.counts.items()):
            return False
        weighted = "weights" in posterior.encoder.extras
        gram = basis.layout.gram(seen.rows, seen.weights if weighted else None)
        sizes = np.sqrt(gram.diagonal())
        return bool((np.abs(gram - basis.gram) <= _SAME_GRAM * (np.outer(sizes, sizes) + 1)).all())

    def places(self, posterior: "Posterior", seen: Observations) -> np.ndarray:
        """Where each of the fitted rows stands among the held ones, which must be complete."""
        assert self.held is not None
        places = np.empty(seen.size, np.intp)
        order = _fingerprints(posterior, seen.rows).argsort(kind="stable")
        places[order] = _fingerprints(posterior, self.held).argsort(kind="stable")
        return places


def _keeps_no_rows(call: str) -> str:
    return (
        f"Pass the fitted rows to {call}() again: streams, normal errors and a posterior on its "
        "own keep no rows, or only a sample."
    )


def _slots(posterior: "Posterior") -> list[int]:
    """Of the responses and the covariates."""
    encoder = posterior.encoder
    variables = [each for formula in encoder.formulas for each in formula.features]
    return sorted({encoder.slot(each) for each in (*variables, *encoder.responses)})


def _fingerprints(posterior: "Posterior", rows: Floats) -> np.ndarray:
    """A hash of each row, to single precision."""
    slots = _slots(posterior)
    multipliers = np.random.default_rng(0).integers(2**64, size=len(slots), dtype=np.uint64)
    found = np.zeros(len(rows), np.uint64)
    for slot, multiplier in zip(slots, multipliers, strict=True):
        with np.errstate(over="ignore"):
            found += (rows[:, slot] + 0.0).astype(np.float32).view(np.uint32) * multiplier
    return found
