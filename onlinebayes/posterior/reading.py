"""What the calls after a fit need from the model or the posterior that they are called on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from onlinebayes.design.basis import Basis
from onlinebayes.design.prepared import InNewGroup
from onlinebayes.design.term_names import term_name
from onlinebayes.errors import OptionError
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.drifting import Drifting
from onlinebayes.posterior.forecaster import Forecaster

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

Found = TypeVar("Found")


class Readable(ABC):
    @abstractmethod
    def _reading(self) -> AbstractContextManager["Posterior"]:
        """The posterior of every row, while no other thread may change it."""

    @abstractmethod
    def _forecasting(self) -> AbstractContextManager[Forecaster]:
        """What `predict` uses, while no other thread may change it."""

    @abstractmethod
    def _drifting(self) -> AbstractContextManager[Drifting | None]:
        """If the counts drift, that part of `_reading`. It spares the laws of the sds."""

    @abstractmethod
    def _history(self, in_order: bool = False) -> History:
        """What is known of the fitted rows, within `_reading`; see `Engine.history`."""


def grouped(batch: Any, groups: bool) -> Any:
    """The batch as the option `groups=` has it."""
    if groups not in (True, False):
        raise OptionError(f"groups= should be True, or False for a new group, not {groups!r:.80}.")
    return batch if groups else InNewGroup(batch)


def in_each(bases: Sequence[Basis], find: Callable[[Basis], Found]) -> dict[int, Found]:
    """What is found in each formula that has it. If none has, the refusals are raised."""
    found = {}
    refusals = []
    for formula, basis in enumerate(bases):
        try:
            found[formula] = find(basis)
        except OptionError as error:
            refusals.append(str(error))
    if not found:
        raise OptionError(" Or: ".join(dict.fromkeys(refusals)))
    return found


def terms_named(bases: Sequence[Basis], term: str | None) -> dict[int, str | None]:
    """The term's full name in each formula that has it. None stands for the whole formula."""
    return in_each(bases, lambda basis: term and term_name(basis.formula, term))
