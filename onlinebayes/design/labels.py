"""What a value is called as a level of a factor, and what a text would be if it were converted."""

import math
import numbers
import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np

Label = str | int | float | bool

_INVISIBLE = " \0\u200b\ufeff"
_FLOAT32_DIGITS = 7  # a longer decimal was not typed in: it is the float's own value
_LONGEST_NUMBER_OR_DATE = 64  # characters; this also bounds the time that a pattern takes
_BOOLEANS = {"True": True, "TRUE": True, "true": True}
_BOOLEANS |= {"False": False, "FALSE": False, "false": False}

_CSV_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_FORMATTED_NUMBER = re.compile(
    r"[-+−(]?[$€£¥]?\s*[-+]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s*[%$€£¥]?[-)]?"
)
_YEAR = r"(1[6-9]|2[01])\d\d"
_MONTH = r"(0?[1-9]|1[0-2])"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_DAYS = (
    r"\d{1,4}(?P<sign>[-/.])\d{1,2}(?P=sign)\d{1,4}",
    rf"(\d\d?\.?[- ]?{_MONTH_NAME}|{_MONTH_NAME} \d\d?),?[- ]?\d{{2,4}}",
)
_DATES = (
    rf"({_WEEKDAY})?({'|'.join(_DAYS)})(,?[ T]\d{{1,2}}(:\d\d.*)?)?",
    rf"{_YEAR}\d{{4}}T\d{{4}}.*",  # 20240105T1230
    rf"{_YEAR}([-/M]{_MONTH}|[- ]?(Q[1-4]|W\d\d?)|[- ]{_MONTH_NAME})",  # 2024-01, 2024Q1
    rf"({_MONTH}[-/]|(Q[1-4]|{_MONTH_NAME})[-/ ]){_YEAR}",  # 01/2024, Jan 2024
    rf"{_MONTH_NAME}-\d\d",  # a spreadsheet's Jan-24
    r"(\d+ days?,? )?\d{1,2}:[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?",  # a time of day, or a duration
)
_DATE = re.compile("|".join(_DATES), re.IGNORECASE)


def label(value: Any) -> Label:
    """The level that a value belongs to: 3 and 3.0 are one, and so are texts that look the same."""
    if isinstance(value, str):
        text = str(value)
        if not text.isascii():
            text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
        return text.strip().strip(_INVISIBLE)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real | Decimal):
        exact: Any = value
        return int(exact) if float(value).is_integer() else fraction_label(float(value))
    return str(value)


def fraction_label(value: float) -> float:
    """0.1 for the 0.10000000149 that a float32 makes of it. Any other number stays as it is."""
    if not (math.frexp(value)[0] * 2**24).is_integer():  # a float32 has 24 bits
        return value
    shortest = float(str(np.float32(value)))
    return shortest if shortest == float(f"{shortest:.{_FLOAT32_DIGITS}g}") else value


def parsed(each: Label) -> Label:
    """The number or boolean that a CSV reader would make of a text; or else the label itself."""
    if not isinstance(each, str):
        return label(each)
    if len(each) <= _LONGEST_NUMBER_OR_DATE and _CSV_NUMBER.fullmatch(each):
        return label(Decimal(each))
    return _BOOLEANS.get(each, each)


def disguise(text: Label) -> str | None:
    """What a text really is, if it reads as "numbers" or as "dates"."""
    if not isinstance(text, str) or len(text) > _LONGEST_NUMBER_OR_DATE:
        return None
    if _DATE.fullmatch(text):
        return "dates"
    return "numbers" if _FORMATTED_NUMBER.fullmatch(text) else None


def common_disguise(labels: list[Label]) -> str | None:
    """What the labels really are, if at least half of them read as numbers or dates."""
    guises = [guise for each in labels if (guise := disguise(each))]
    return guises[0] if guises and 2 * len(guises) >= len(labels) else None
