"""What the rows leave in doubt about a design, whatever the model."""

from collections.abc import Iterator

from onlinebayes.design.basis import Basis

_FEWEST_ODD_LEVELS = 12


def doubts(basis: Basis) -> Iterator[str]:
    layout = basis.layout
    if loose := basis.unidentified():
        yield (
            f"The rows so far cannot identify {', '.join(loose):.300}: some are constant, "
            "collinear or never seen together, so they rest on the prior. Drop a term, or "
            "give it a prior=."
        )
    for slot in sorted({slot for block in layout.terms for slot in block.factors}):
        if layout.counts[slot] >= max(_FEWEST_ODD_LEVELS, 0.7 * layout.n_seen):
            name = layout.factor_names[slot]
            yield (
                f"Column {name!r} has {layout.counts[slot]} levels in {layout.n_seen} rows, such "
                f"as {basis.label(slot, 0)!r:.80}. If it holds numbers or dates, convert it; if "
                f"it names groups, use (1 | {name})."
            )
    for smooth, curve in zip(basis.formula.smooths, layout.curves, strict=True):
        low, high = layout.low[curve.slot], layout.high[curve.slot]
        first, last = smooth.span or (low, high)
        if max(first - low, high - last) > 0.01 * (last - first):
            yield (
                f"{smooth.text} has had values from {low:g} to {high:g}, and cannot bend "
                "outside its range. Widen the range, or leave it out."
            )
    if absent := basis.absent_references():
        yield f"No row has had the ref= level of {', '.join(absent)}, so another stands in."
