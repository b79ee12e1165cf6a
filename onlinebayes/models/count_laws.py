"""The options that choose a count model's law, and the formulas of its other parts."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from onlinebayes.design.encoder import Extra
from onlinebayes.design.formula import parse
from onlinebayes.design.priors import Law
from onlinebayes.errors import FormulaError, OptionError
from onlinebayes.families.choice import count_family
from onlinebayes.families.compound import family as compound
from onlinebayes.families.compound.counts import CompoundFamily
from onlinebayes.families.compound.family import Compound
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN, ZERO
from onlinebayes.families.family import Family
from onlinebayes.models import options as check
from onlinebayes.models.negbin_options import check_atoms

_RESPONSE = re.compile(r"(?:`[^`]*`|[^`~])*")  # all before the first ~ that is not in a name


class LawChoice(NamedTuple):
    """`compound` is None for the plain negative binomial and Poisson, which have one predictor.

    `options` are plain values for the recipe, `texts` each part's formula, and `atoms` kappa's.
    """

    compound: Compound | None
    options: dict[str, Any]
    texts: list[str]
    atoms: list[float] | None
    extras: dict[str, Extra]

    def family(self, polya: bool, prior: Mapping[str, Law]) -> Family:
        plain = count_family(self.atoms, polya, prior)
        return plain if self.compound is None else CompoundFamily(self.compound, plain)


def choose_law(
    formula: str,
    *,
    kappa: Any,
    variance: str,
    zero_inflation: str | None,
    hurdle: str | None,
    censored: str | None,
    polya: bool,
) -> LawChoice:
    parse(formula)
    linear = check.one_of("variance", variance, "quadratic", "linear") == "linear"
    kappa_has_terms = isinstance(kappa, str) and "~" in kappa
    atoms = None if kappa_has_terms else check_atoms(kappa)
    options = {
        "kappa": kappa if kappa_has_terms else atoms,
        "variance": variance,
        "zero_inflation": zero_inflation,
        "hurdle": hurdle,
        "censored": censored,
    }
    extras = check.extra("censored", censored, "flag")
    if not (linear or kappa_has_terms or extras) and zero_inflation is None and hurdle is None:
        return LawChoice(None, options, [formula], atoms, extras)

    poisson = atoms == [math.inf]
    if zero_inflation is not None and hurdle is not None:
        raise OptionError("Give zero_inflation= or hurdle=, not both: a hurdle makes every zero.")
    if poisson and linear:
        raise OptionError('Poisson counts (kappa=math.inf) have no variance="linear" to choose.')
    if polya or (atoms and len(atoms) > 1):
        wrong = '"polya-gamma"' if polya else "A list of values for kappa"
        raise OptionError(
            f"{wrong} is only for the plain negative binomial. Leave it out beside "
            'zero_inflation=, hurdle=, censored=, variance="linear" or terms for kappa.'
        )
    texts = {MEAN: formula}
    if atoms is None:
        texts[LOG_KAPPA] = _part_formula(formula, "kappa", kappa if kappa_has_terms else "~ 1")
    zeros = compound.NO_EXTRA_ZEROS
    if zero_inflation is not None:
        zeros = compound.INFLATED
        texts[ZERO] = _part_formula(formula, "zero_inflation", zero_inflation)
    if hurdle is not None:
        zeros = compound.HURDLE
        texts[ZERO] = _part_formula(formula, "hurdle", hurdle)
    _check_terms(list(texts.values()))
    law = Compound(
        compound.POISSON if poisson else compound.LINEAR if linear else compound.QUADRATIC,
        zeros,
        tuple(texts),
        math.log(atoms[0]) if atoms and not poisson else 0.0,
        shared_kappa=kappa is None,
    )
    return LawChoice(law, options, list(texts.values()), atoms, extras)


def _part_formula(formula: str, option: str, terms: Any) -> str:
    """A part's terms, after the model's own response."""
    if not isinstance(terms, str) or not terms.lstrip().startswith("~"):
        raise OptionError(
            f'{option}= takes terms after a "~", such as "~ 1" or "~ x", not {terms!r:.80}.'
        )
    response: Any = _RESPONSE.match(formula)
    return response.group() + terms.lstrip()


def _check_terms(texts: list[str]) -> None:
    for place, formula in enumerate(map(parse, texts)):
        if place and formula.drifts:
            raise FormulaError(f"Only the mean takes drift(), and {texts[place]!r} has one.")
        if place and formula.offsets:
            raise FormulaError(f"Only the mean takes an offset, and {texts[place]!r} has one.")
