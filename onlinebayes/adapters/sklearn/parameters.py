"""An estimator's parameters: a few of its own, and then those of the model inside."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

_Constructor = Callable[..., None]


def with_options_of(model: type, *withheld: str) -> Callable[[_Constructor], _Constructor]:
    """Spell out a constructor's `**options` as the model's arguments, less those `withheld`.

    scikit-learn reads the parameters from the signature, and wants each stored as it was given.
    """

    def decorate(constructor: _Constructor) -> _Constructor:
        *own, _ = inspect.signature(constructor).parameters.values()
        taken = {*withheld, *(each.name for each in own)}
        options = [
            each.replace(kind=each.KEYWORD_ONLY)
            for each in inspect.signature(model).parameters.values()
            if each.name not in taken
        ]
        signature = inspect.Signature([*own, *options])

        @functools.wraps(constructor)
        def store(*arguments: Any, **named: Any) -> None:
            bound = signature.bind(*arguments, **named)
            bound.apply_defaults()
            vars(bound.arguments.pop("self")).update(bound.arguments)

        store.__signature__ = signature  # type: ignore[attr-defined]
        return store

    return decorate
