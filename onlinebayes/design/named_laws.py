"""Which entry of `prior=` holds for a parameter: its own, in any spacing, or its whole term's."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from onlinebayes.design.contrasts import spell
from onlinebayes.design.limits import MOST_NAMED

if TYPE_CHECKING:
    from onlinebayes.design.priors import Law

_UNTIDY = re.compile(r"[\s`'^,]")  # most of a large factor's names have none of these
_SPACED_SIGN = re.compile(r"\s*([^\w\s])\s*")
_KNOT_OPTION = re.compile(r",(k|range)=(\d+|c?[(\[]([^()\[\]]|[(\[][^()\[\]]*[)\]])*[)\]])")
_LEVELS = re.compile(r"\[.*?\](?=[:|\[]|\)?$)")
_GROUP_TERM = re.compile(r"\((?P<effects>[^|]+)\|\|?(?P<factor>[^|]+)\)")
_OUTERMOST_PLUS = re.compile(r"\+(?![^(]*\))")
_CACHED_NAMES = 4096  # twice the most columns that a model may have


class NamedLaws(Mapping[Any, "Law"]):
    """It lists its keys as they were given, and answers to the name of any parameter they cover."""

    def __init__(self, given: Mapping[Any, Law]) -> None:
        self._given = dict(given)
        self._keys: dict[str, Any] = {}
        for key in sorted(given, key=lambda key: not _is_group_term(key)):  # single names win
            self._keys |= dict.fromkeys(meanings(key) if isinstance(key, str) else (), key)

    def __getitem__(self, name: Any) -> Law:
        if self._keys and isinstance(name, str):
            for way in keys_for(name):
                if way in self._keys:
                    return self._given[self._keys[way]]
        return self._given[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._given)

    def __len__(self) -> int:
        return len(self._given)

    def items(self) -> Any:
        """As they were given, even where two keys are spellings of one name."""
        return self._given.items()

    def idle(self, parameters: Iterable[Hashable]) -> list[str]:
        """The keys that cover none of these rows of a summary, which may be (output, name)."""
        if not self._given:
            return []
        covering: set[str] = set()
        for key in parameters:
            *output, name = key if isinstance(key, tuple) else (key,)
            ways = keys_for(str(name))
            covering.update(ways, (tidy(spell((*output, way))) for way in ways if output))
        return [spell(key) for key in self._given if not covering & set(meanings(spell(key)))]


def tidy(name: str) -> str:
    """Less what spellings of one name differ in: spaces beside signs, quotes, and knots."""
    if not _UNTIDY.search(name):
        return name
    name = _SPACED_SIGN.sub(r"\1", name.replace("`", "").strip())
    return _KNOT_OPTION.sub("", name.replace("'", '"').replace("^", "**"))


def meanings(key: str) -> list[str]:
    """The tidy names that a key of `prior=` stands for: itself, or each sd of a group term."""
    key = tidy(key)
    output = key[: key.find(":(") + 1]  # as in "0.9:(1 | g)"
    term = _GROUP_TERM.fullmatch(key.removeprefix(output))
    if term is None:
        return [key]
    effects = _OUTERMOST_PLUS.split(term["effects"])
    effects = [each for each in effects if each != "0"] + ["1"] * ("0" not in effects)
    return [f"{output}sd({each}|{term['factor']})" for each in effects]


@functools.lru_cache(maxsize=_CACHED_NAMES)
def keys_for(name: str) -> tuple[str, ...]:
    """The tidy keys that cover a parameter, closest first: its name, and then its whole term.

    So `g` covers `g[T.b]`, and `sd(s(x,by=g))` and `s(x,by=g)` both cover `sd(s(x,by=g)[a])`.
    A drift's parameters are in different units, so no key covers two of them.
    """
    name = tidy(name)
    if "(drift(" in name:
        return (name,)
    whole = _LEVELS.sub("", name)
    ways = [name, whole]
    if whole.startswith("sd(") and "|" not in whole:
        ways.append(whole.removeprefix("sd(").removesuffix(")"))
    return tuple(dict.fromkeys(ways))


def mentioning(keys: Iterable[Any], words: Iterable[str]) -> list[str]:
    """The tidy keys in which one of these words stands."""
    choice = "|".join(re.escape(tidy(word)) for word in words)
    spelt = (tidy(spell(key)) for key in keys)
    return [key for key in spelt if re.search(rf"(?<!\w)({choice})(?!\w)", key)]


def names_many_levels(keys: Iterable[Any], columns: Iterable[str]) -> bool:
    """Whether they may cover more coefficients of a factor on these columns than a tier allows."""
    own = [key for key in mentioning(keys, columns) if "|" not in key and "sd(" not in key]
    return len(own) >= MOST_NAMED or any("[" not in key for key in own)


def _is_group_term(key: Any) -> bool:
    return isinstance(key, str) and meanings(key) != [tidy(key)]
