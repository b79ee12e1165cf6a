"""The model's own coefficients, gamma, and how they make stored and reported ones."""

import functools
from typing import Literal, NamedTuple

import numpy as np

from onlinebayes.design import fixed
from onlinebayes.design.coding import Piece, pieces
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import product_name
from onlinebayes.design.layout import Block, Layout
from onlinebayes.design.variables import Variable
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats


class Penalised(NamedTuple):
    """Coefficients `start:stop` of gamma are N(0, sd² I), and `name` is that sd's in summaries.

    A smooth's sd is the prior root mean square of its departure from a straight line. `position`
    is the term's place among the formula's smooths or groups.
    """

    name: str
    term: str
    kind: Literal["smooth", "group"]
    position: int
    start: int
    stop: int
    stored: slice


class Basis:
    """Stored coefficients are `transform @ gamma`, and those named are `report @ gamma[:n_fixed]`.

    The first `n_fixed` of gamma have the default prior N(0, I), times a width that the model
    chooses; see `fixed`. They add one to every row at `constant`, which is zero if they cannot.
    The penalised `blocks` follow. `gram` is `layout.gram` of the rows.
    """

    def __init__(self, layout: Layout, gram: Floats, encoder: Encoder, equation: int = 0) -> None:
        self.layout, self.gram, self.encoder = layout, gram, encoder
        self.formula = encoder.formulas[equation]
        self._pieces = pieces(encoder, equation)
        self._orders = {
            slot: encoder.levels[slot].order(layout.counts[slot], self._reference(slot))
            for slot in {slot for block in layout.terms for slot in block.factors}
        }
        self._fixed = fixed.whiten(layout, gram, self._pieces, self._orders)
        self.constant, self.n_fixed = self._fixed.constant, len(self._fixed.constant)
        self.blocks: list[Penalised] = []
        roots = self._penalised_roots()
        self.transform = np.zeros((layout.size, self.size))
        self.transform[:, : self.n_fixed] = self._fixed.transform
        for block, root in zip(self.blocks, roots, strict=True):
            self.transform[block.stored, block.start : block.stop] = root

    @property
    def size(self) -> int:
        return self.blocks[-1].stop if self.blocks else self.n_fixed

    @functools.cached_property
    def names(self) -> list[str]:
        return [
            self._name(piece, dict(zip(piece.factors, cell, strict=True)))
            for piece in self._pieces
            if piece.smooth < 0
            for cell in fixed.cells(piece, self._orders)
        ]

    @property
    def patterns(self) -> list[str]:
        """The names with their levels blanked, as in `x:g[]`."""
        reported = [piece.parts for piece in self._pieces if piece.smooth < 0]
        return [":".join(name + "[]" * factor for _, name, factor in parts) for parts in reported]

    @property
    def report(self) -> Floats:
        return self._fixed.own[: len(self.names)]

    @property
    def references(self) -> dict[str, str]:
        """The reference level of each factor that has one."""
        reduced = {slot for piece in self._pieces for slot in piece.reduced}
        return {self.layout.factor_names[s]: self.label(s, self._orders[s][0]) for s in reduced}

    def absent_references(self) -> list[str]:
        """The factors whose declared reference level has not come yet."""
        return [
            self.layout.factor_names[slot]
            for slot in self._orders
            if (wanted := self._reference(slot)) is not None
            and self.encoder.levels[slot].code(wanted) is None
        ]

    def label(self, slot: int, code: int) -> str:
        return str(self.encoder.levels[slot].labels[code])

    def matrix(self, rows: Floats) -> Floats:
        """The dense design matrix for gamma. The offset is `layout.offset(rows)`."""
        return self.layout.multiply(rows, self.transform)

    def unidentified(self) -> list[str]:
        """The coefficients and smooths about which the rows leave some direction to the prior."""
        transform = self._fixed.transform
        values, vectors = np.linalg.eigh(transform.T @ self.gram @ transform / self.gram[0, 0])
        own = self._fixed.own / np.linalg.norm(self._fixed.own, axis=1, keepdims=True)
        free = np.linalg.norm(own @ vectors[:, values < 1e-11], axis=1) > 1e-3
        lines = [
            piece.term
            for piece, span in zip(self._pieces, self._fixed.spans, strict=True)
            if piece.smooth >= 0 and free[span].any()
        ]
        return [name for name, loose in zip(self.names, free, strict=False) if loose] + lines

    @property
    def terms(self) -> dict[str, list[Variable]]:
        """Each term's name, and the variables that it reads."""
        formula = self.formula
        found = {product_name(each): list(each) for each in formula.products}
        found |= {each.name: [each.x, *filter(None, [each.by])] for each in formula.smooths}
        found |= {each.name: [each.factor, *each.slopes] for each in formula.groups}
        return found | {each.name: list(filter(None, [each.by])) for each in formula.drifts}

    def term_name(self, typed: str) -> str:
        """A term's name from any usual spelling: as in the formula, or `s(x)` for short."""
        spellings = {name: [name] for name in self.terms}
        for smooth in self.formula.smooths:
            spellings[smooth.name] += [smooth.text, f"s({smooth.x.name})"]
        for group in self.formula.groups:
            spellings[group.name] += [group.name[1:-1]]
        wanted = _squeeze(str(typed))
        found = [name for name in spellings if _squeeze(name) == wanted] or [
            name for name, ways in spellings.items() if wanted in map(_squeeze, ways)
        ]
        if len(found) != 1:
            raise OptionError(f"term={typed!r} should be one of: {', '.join(found or spellings)}.")
        return found[0]

    def group_position(self, typed: str | None) -> int:
        """Which group term is meant: by its name, by its factor, or as the only one."""
        groups = self.formula.groups
        found = [
            place
            for place, group in enumerate(groups)
            if typed is None
            or _squeeze(str(typed))
            in map(_squeeze, (group.name, group.name[1:-1], group.factor.name))
        ]
        if len(found) != 1:
            names = ", ".join(group.name for group in groups) or "it has none"
            raise OptionError(f"term= should name one of the model's group terms: {names}.")
        return found[0]

    def term_transform(self, name: str) -> Floats:
        """Like `transform`, for one term's contribution. A smooth's is centred in each group."""
        transform = np.zeros_like(self.transform)
        curves = {
            (self.encoder.slot(each.x), *([self.encoder.slot(each.by)] if each.by else []))
            for each in self.formula.smooths
            if each.name == name
        }
        for piece, span in zip(self._pieces, self._fixed.spans, strict=True):
            shared_line = piece.smooth >= 0 and (piece.numerics + piece.factors) in curves
            if piece.term == name or shared_line:
                transform[:, : self.n_fixed] += self._fixed.natural[:, span] @ self._fixed.own[span]
        for block in self.blocks:
            if block.term == name:
                transform[:, block.start : block.stop] = self.transform[:, block.start : block.stop]
        return transform

    def carry(self, old: "Basis") -> Floats:
        """The matrix that takes gamma in an earlier basis to nearly the same function here."""
        transfer = self.layout.transfer(old.layout)
        remaining = transfer @ old.transform
        matrix = np.zeros((self.size, old.size))
        earlier = {block.name: block for block in old.blocks}
        for block in self.blocks:
            own, before = slice(block.start, block.stop), earlier.get(block.name)
            if block.kind == "smooth":
                gram = _padded(self.gram[block.stored, block.stored])
                matrix[own] = _regress(
                    self.transform[block.stored, own], gram, remaining[block.stored]
                )
            elif before is not None:
                shared = np.arange(min(block.stop - block.start, before.stop - before.start))
                matrix[block.start + shared, before.start + shared] = 1
        remaining -= self.transform @ matrix
        matrix[: self.n_fixed] = _regress(self._fixed.transform, self.gram, remaining)
        return matrix

    def _reference(self, slot: int) -> str | float | None:
        return self.formula.references.get(self.encoder.slots[slot].key)

    def _name(self, piece: Piece, levels: dict[int, int]) -> str:
        names = [
            f"{name}[{'T.' * (slot in piece.reduced)}{self.label(slot, levels[slot])}]"
            if is_factor
            else name
            for slot, name, is_factor in piece.parts
        ]
        return ":".join(names) or "Intercept"

    def _penalised_roots(self) -> list[Floats]:
        """Fill `blocks`, and return each one's part of `transform`."""
        layout, roots = self.layout, []

        def add(name: str, term: str, kind: str, position: int, root: Floats, first: int) -> None:
            stored, stop = slice(first, first + len(root)), self.size + root.shape[1]
            self.blocks.append(Penalised(name, term, kind, position, self.size, stop, stored))  # type: ignore[arg-type]
            roots.append(root)

        for block in (each for each in layout.terms if each.curve >= 0):
            term, first = self.formula.smooths[block.curve].name, layout.columns[block].start
            curves = self._wiggles(block)
            for code in self._orders[block.factors[0]] if block.factors else [0]:
                level = f"[{self.label(block.factors[0], code)}]" if block.factors else ""
                root = curves[code]
                add(
                    f"sd({term}{level})",
                    term,
                    "smooth",
                    block.curve,
                    root,
                    first + code * len(root),
                )
        for place, (group, slots) in enumerate(
            zip(self.formula.groups, layout.groupings, strict=True)
        ):
            if place != layout.eliminated:
                first, root = (
                    layout.columns[Block((slots.factor,))].start,
                    np.eye(layout.counts[slots.factor]),
                )
                add(f"sd{group.name}", group.name, "group", place, root, first)
        return roots

    def _wiggles(self, block: Block) -> list[Floats]:
        """For each group, the penalised curves less their straight lines through its rows."""
        spline, first = self.layout.curves[block.curve].spline, self.layout.columns[block].start
        free = np.ones((spline.size, 1 if spline.periodic else 2))
        if not spline.periodic:
            free[:, 1] = spline.line
        starts = range(first, self.layout.columns[block].stop, spline.size)
        grams = [self.gram[at : at + spline.size, at : at + spline.size] for at in starts]

        def bent(gram: Floats) -> Floats:
            return spline.wiggles - free @ _regress(free, gram, spline.wiggles)

        pooled = _padded(sum(grams[1:], grams[0]))
        typical = bent(pooled)
        scale = np.sqrt(np.sum(typical * (pooled @ typical)) / pooled.sum())
        return [typical / scale] if len(grams) == 1 else [bent(_padded(g)) / scale for g in grams]


def _squeeze(name: str) -> str:
    return "".join(name.split()).replace("`", "").replace("'", '"').replace("||", "|")


def _padded(gram: Floats) -> Floats:
    """A spline's cross-products with one more row, spread over all its coefficients."""
    return gram + np.eye(len(gram)) / len(gram)


def _regress(columns: Floats, gram: Floats, targets: Floats) -> Floats:
    weighted = columns.T @ gram
    normal = weighted @ columns
    normal += np.diag(1e-12 * normal.diagonal() + 1e-14 * normal.diagonal().max(initial=0) + 1e-300)
    return np.linalg.solve(normal, weighted @ targets)
