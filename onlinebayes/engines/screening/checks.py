"""Whether a file's screen is one that its model could have reached."""

import math

from onlinebayes.design.checks import check_rows
from onlinebayes.design.encoder import Encoder
from onlinebayes.engines.screening.screen import FIRST_ROWS, Screen
from onlinebayes.engines.screening.waiting import UNKNOWN, coded
from onlinebayes.numerics.checks import expect


def check_screen(screen: Screen, encoder: Encoder, n_learned: int) -> None:
    """`encoder` is the file's own, and may learn the levels of rows that wait."""
    expect(0 <= screen.step < math.inf, "times")
    proven, doubted = screen.probation
    expect(all(slot < encoder.width for slot in (*screen.sparse, *proven)), "screened columns")
    expect(all(low <= high for low, high in proven.values()), "screened columns")
    expect(all(each.slot in proven.keys() - encoder.levels for each in doubted), "screened columns")
    kept = screen.waiting + screen.watched + doubted
    expect(n_learned or (screen.first is None and not kept), "rows set aside")
    if screen.first is not None:
        expect(len(screen.first) == n_learned + len(screen.waiting) < FIRST_ROWS, "first rows")
        expect(all(each.position < len(screen.first) for each in screen.waiting), "first rows")
        check_rows(screen.first, encoder)
    for each in kept:
        expect(each.slot < len(each.values) <= encoder.width, "rows set aside")
        expect(each.position >= UNKNOWN, "rows set aside")
        for slot, value in enumerate(each.values):
            expect(slot in encoder.levels or type(value) is float, "rows set aside")
    if kept:
        check_rows(coded(encoder, kept), encoder)
