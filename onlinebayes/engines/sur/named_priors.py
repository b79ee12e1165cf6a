"""Which equations the keys of `prior=` speak of."""

from collections.abc import Mapping, Sequence
from typing import Any

from onlinebayes.design.basis import Basis
from onlinebayes.design.contrasts import spell
from onlinebayes.design.named_contrasts import NamedContrasts
from onlinebayes.design.named_laws import NamedLaws, tidy
from onlinebayes.design.priors import Law, check_names
from onlinebayes.design.sampled_tiers import SampledComponents
from onlinebayes.errors import OptionError


def own_prior(prior: Mapping[Any, Law], equation: str) -> NamedLaws:
    """A name alone holds for every equation, unless the equation is given one of its own."""
    prefix = tidy(f"{equation}:")
    laws = {name: law for name, law in prior.items() if isinstance(name, str)}
    for key, law in prior.items():
        if (name := tidy(spell(key))).startswith(prefix):
            laws[name.removeprefix(prefix)] = law
    return NamedLaws(laws)


def check_keys(prior: Mapping[Any, Law], equations: Sequence[str], bases: Sequence[Basis]) -> None:
    """Refuse a key that names nothing in any equation."""
    pairs = list(zip(equations, bases, strict=True))
    for equation, basis in pairs:
        NamedContrasts.of(basis, own_prior(prior, equation))
    for key, law in prior.items():
        tries = [(basis, name) for each, basis in pairs for name in own_prior({key: law}, each)]
        if not any(_could_have(basis, name) for basis, name in tries):
            known = ", ".join(f"{each}:{name}" for each, basis in pairs for name in basis.names)
            raise OptionError(f"prior= names {key!r}, which is none of: {known:.600}.")


def _could_have(basis: Basis, name: str) -> bool:
    try:
        check_names([name], basis, SampledComponents(basis).sd_names)
    except OptionError:
        return False
    return True
