"""Which of a formula's terms a user means by `term=`."""

from onlinebayes.design.formula import Formula
from onlinebayes.errors import OptionError


def term_name(formula: Formula, typed: str) -> str:
    """A term's name from any usual spelling: as in the formula, or `s(x)` for short."""
    wanted = _squeeze(str(typed))
    terms = formula.estimated
    by_name = [term.name for term in terms if wanted == _squeeze(term.name)]
    by_spelling = [term.name for term in terms if wanted in map(_squeeze, term.spellings)]
    found = list(dict.fromkeys(by_name or by_spelling))
    if len(found) != 1:
        names = ", ".join(found or dict.fromkeys(term.name for term in terms))
        raise OptionError(f"term={typed!r} should be one of: {names}.")
    return found[0]


def group_position(formula: Formula, typed: str | None) -> int:
    """Which group term is meant: by its name, by its factor, or as the only one."""
    groups = formula.groups
    found = [
        place
        for place, group in enumerate(groups)
        if typed is None
        or _squeeze(str(typed)) in map(_squeeze, (group.name, *group.spellings, group.factor.name))
    ]
    if len(found) != 1:
        names = ", ".join(group.name for group in groups) or "it has none"
        raise OptionError(f"term= should name one of the model's group terms: {names}.")
    return found[0]


def _squeeze(name: str) -> str:
    """Less the spaces, backticks, kind of quotes and doubled bar in which spellings differ."""
    return "".join(name.split()).replace("`", "").replace("'", '"').replace("||", "|")
