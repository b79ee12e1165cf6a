"""The model's own coefficients, gamma, and how they make stored and reported ones."""

import copy
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from onlinebayes.design import fixed
from onlinebayes.design.absorbed import AbsorbedFactor, without_factor
from onlinebayes.design.blocks import Block
from onlinebayes.design.coding import Piece, pieces
from onlinebayes.design.effects import Loading, loadings
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.penalties import Penalised, Penalty, regress
from onlinebayes.design.tiers import tiers_of
from onlinebayes.design.time_smooths import SHOCK, TimeSmooths
from onlinebayes.design.variables import Variable
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats

__all__ = ["Basis", "Penalised"]

_NO_INFORMATION = 1e-11  # what rounding leaves in a direction of gamma that no row informs
_INVOLVED = 1e-3  # a coefficient with this cosine to such a direction is moved by it
_TINY = 1e-300  # stands in for the scale of a stored column that the model does not use


class Basis:
    """Stored coefficients are `transform @ gamma`, and those named are `report @ gamma[:n_fixed]`.

    The first `n_fixed` of gamma have the default prior N(0, I), times a width that the model
    chooses; see `fixed`. They add one to every row at `constant`, which is zero if they cannot.
    The penalised `blocks` follow. `gram` is `layout.gram` of the rows. A likelihood takes
    `fitted_transform`, which has the whole of the blocks that are `shocks`; see `time_smooths`.

    An `absorbed` factor has no part in gamma or in `names`. Its prior needs the `level_sums` of
    the stored columns. Nor have the terms in `tiers`.
    """

    def __init__(
        self,
        layout: Layout,
        gram: Floats,
        encoder: Encoder,
        equation: int = 0,
        level_sums: Floats | None = None,
    ) -> None:
        self.layout = layout
        self.gram = gram
        self.encoder = encoder
        self.formula = encoder.formulas[equation]
        self.all_pieces = self._pieces = pieces(encoder, equation)
        self.orders = {
            slot: encoder.levels[slot].order(layout.counts[slot], self._reference(slot))
            for slot in layout.term_factors
        }
        if layout.absorbed >= 0:
            self._pieces, position = without_factor(self._pieces, layout.absorbed)
        if layout.sparse:
            self._pieces = tuple(p for p in self._pieces if not layout.is_tier(p.block.factors))

        self._time_smooths = TimeSmooths(self)
        penalties = [(term, each) for term in self.formula.terms for each in term.penalties(self)]
        self._stated = [
            each
            for term, penalty in penalties
            if not penalty.tier
            for each in self._time_smooths.restated(term, penalty)
        ]
        self.tiers = tiers_of(self, [(term.name, each) for term, each in penalties])
        self._penalties = [penalty for _, penalty in self._stated]
        self._choose_gamma(level_sums)
        self.absorbed = self._absorbed_factor(position) if layout.absorbed >= 0 else None

    def within(self, level_sums: Floats) -> "Basis":
        """The same terms, with the prior that suits these sums in the cells of a plain tier."""
        found = copy.copy(self)
        found._choose_gamma(level_sums)
        return found

    def default_precision(self) -> Floats:
        """Of `gamma[:n_fixed]`, for a prior of unit width."""
        return self._fixed.loosened()

    @property
    def plain_tiers(self) -> list[int]:
        """The places among `tiers` of those whose cells each have a level of their own."""
        return [j for j, tier in enumerate(self.tiers) if tier.constant.any()]

    @property
    def left_out(self) -> Floats:
        """Takes gamma to the shocks that a likelihood has, and forecasts have not."""
        return self.fitted_transform - self.transform

    def _choose_gamma(self, level_sums: Floats | None) -> None:
        self._level_sums = level_sums
        self._fixed = fixed.whiten(self.layout, self.gram, self._pieces, self.orders, level_sums)
        self.constant = self._fixed.constant
        self.n_fixed = len(self.constant)
        size = self.n_fixed + sum(penalty.root.shape[1] for penalty in self._penalties)
        self.transform: Floats = np.zeros((self.layout.size, size))
        self.transform[:, : self.n_fixed] = self._fixed.transform
        self.blocks: list[Penalised] = []
        for name, penalty in self._stated:
            self._append(name, penalty)
        self.fitted_transform: Floats = self.transform
        self._steady_transform: Floats = self.transform
        self.shocks = [block for block in self.blocks if block.term.endswith(SHOCK)]
        if self.shocks:
            self._leave_out_shocks()

    def _leave_out_shocks(self) -> None:
        """`_steady_transform` has none of them, and `transform` only those that are past."""
        is_shock = np.zeros(self.size, bool)
        for block in self.shocks:
            is_shock[block.start : block.stop] = True
        shocks = self.transform * is_shock
        self._steady_transform = self._time_smooths.level_off(self.transform - shocks)
        self.fitted_transform = self._steady_transform + shocks
        self.transform = self._steady_transform + self._time_smooths.of_the_past(shocks)

    def _absorbed_factor(self, position: int) -> AbsorbedFactor:
        starts = [0, *(span.stop for span in self._fixed.spans)]
        constant = [piece.block for piece in self._pieces].index(Block())
        order = np.array(self.orders[self.layout.absorbed])
        return AbsorbedFactor(self.all_pieces[position], order, starts[constant], starts[position])

    def _append(self, term: str, penalty: Penalty) -> None:
        """Give a penalised block the next coefficients of gamma."""
        name, kind, position, block, root, first, _, centre, _ = penalty
        start = self.size
        stop = self.size + root.shape[1]
        tops = []
        for columns, weight in self.layout.about_zero(block, centre):
            tops.append(columns.start + first)
            self.transform[tops[-1] : tops[-1] + len(root), start:stop] = weight * root
        stored = slice(min(tops), max(tops) + len(root))
        self.blocks.append(Penalised(name, term, kind, position, start, stop, stored))

    @property
    def size(self) -> int:
        return self.blocks[-1].stop if self.blocks else self.n_fixed

    @functools.cached_property
    def names(self) -> list[str]:
        """Of the rows of `report`."""
        return self.names_in(self._pieces)

    @functools.cached_property
    def all_names(self) -> list[str]:
        """Of the coefficients in a summary, which lists those that have no part in gamma too."""
        return self.names if self._pieces is self.all_pieces else self.names_in(self.all_pieces)

    def names_of(self, term: str) -> list[str]:
        """Those among `all_names` that belong to one term."""
        return self.names_in(tuple(piece for piece in self.all_pieces if piece.term == term))

    def unpenalised_part(self, term: str) -> Floats:
        """The matrix that takes the first `n_fixed` of gamma to a term's own coefficients."""
        spans = zip(self._pieces, self._fixed.spans, strict=True)
        own = [self._fixed.own[span] for piece, span in spans if piece.term == term]
        return np.concatenate([self._fixed.own[:0], *own])

    def names_in(self, coded: tuple[Piece, ...]) -> list[str]:
        return [
            self._name(piece, dict(zip(piece.factors, cell, strict=True)))
            for piece in coded
            if piece.reported
            for cell in fixed.cells(piece, self.orders)
        ]

    @property
    def patterns(self) -> list[str]:
        """The names with their levels blanked, as in `x:g[]`."""
        return [
            ":".join(each.name + "[]" * each.is_factor for each in piece.parts) or piece.term
            for piece in self.all_pieces
            if piece.reported
        ]

    @property
    def report(self) -> Floats:
        return self._fixed.own[: len(self.names)]

    @property
    def references(self) -> dict[str, str]:
        """The reference level of each factor that has one."""
        reduced = {slot for piece in self.all_pieces for slot in piece.reduced}
        return {self.layout.factor_names[s]: self.label(s, self.orders[s][0]) for s in reduced}

    def absent_references(self) -> list[str]:
        """The factors whose declared reference level has not come yet."""
        return [
            self.layout.factor_names[slot]
            for slot in self.orders
            if (wanted := self._reference(slot)) is not None
            and self.encoder.levels[slot].code(wanted) is None
        ]

    def label(self, slot: int, code: int) -> str:
        return str(self.encoder.levels[slot].labels[code])

    def cells(self, block: Block) -> Iterator[tuple[str | None, tuple[int, ...]]]:
        """The label and the levels' codes of each cell, in the order of summaries.

        A block with no factor has one cell, with no label.
        """
        for codes in itertools.product(*(self.orders[slot] for slot in block.factors)):
            yield ":".join(map(self.label, block.factors, codes)) if codes else None, codes

    def loadings(self, position: int) -> list[Loading]:
        """What multiplies each effect of the group term at this position."""
        centred = self.formula.groups[position].centred
        return loadings(self.layout, self.gram, self.layout.groupings[position], centred)

    def matrix(self, rows: Floats) -> Floats:
        """The dense design matrix for gamma. The offset is `layout.offset(rows)`."""
        return self.layout.multiply(rows, self.transform)

    def unidentified(self) -> list[str]:
        """The coefficients and smooths about which the rows leave some direction to the prior."""
        transform = self._fixed.transform
        directions = self._uninformed(self._level_sums if self.absorbed else None)
        moves = self._fixed.own @ directions
        least = _INVOLVED * np.linalg.norm(self._fixed.own, axis=1)
        free = np.linalg.norm(moves, axis=1) > least
        lines = [
            piece.term
            for piece, span in zip(self._pieces, self._fixed.spans, strict=True)
            if not piece.reported and free[span].any()
        ]
        if self.absorbed is not None and self._level_sums is not None:
            effects = -fixed.level_means(self._level_sums) @ (transform @ directions)
            least = self.absorbed.inserted(least, np.full(len(self.absorbed.listed), _INVOLVED))
            free = np.linalg.norm(self.absorbed.reported(moves, effects), axis=1) > least
        names = () if not free.any() else self.all_names if self.absorbed else self.names
        return [*itertools.compress(names, free), *dict.fromkeys(lines)]

    def constant_within(self, factors: tuple[int, ...], cell_sums: Floats) -> list[str]:
        """The coefficients that a tier's cells leave to the prior, other than its own margins."""
        own = self._fixed.own
        moves = np.linalg.norm(own @ self._uninformed(cell_sums), axis=1)
        free = moves > _INVOLVED * np.linalg.norm(own, axis=1)
        for piece, span in zip(self._pieces, self._fixed.spans, strict=True):
            free[span] &= bool(piece.degree or set(piece.factors) - set(factors))
        return list(itertools.compress(self.names, free))

    def _uninformed(self, level_sums: Floats | None) -> Floats:
        """The directions of unpenalised gamma that do not vary within levels with these sums."""
        transform = self._fixed.transform
        gram = fixed.within_levels(self.gram, level_sums) / self.gram[0, 0]
        information = transform.T @ gram @ transform
        if elimination.exceeds(information, 2 * _NO_INFORMATION):
            return information[:, :0]
        values, vectors = np.linalg.eigh(information)
        return vectors[:, values < _NO_INFORMATION]

    def slope_means(self) -> Floats:
        """From stored coefficients to what the slopes add, on average, in each of `level_sums`."""
        assert self._level_sums is not None
        slopes = slice(self._fixed.n_levels, self.n_fixed)
        scales = np.linalg.norm(self.transform, axis=1).clip(_TINY)
        to_gamma = np.linalg.pinv(self.transform / scales[:, None]) * (scales > _TINY) / scales
        return fixed.level_means(self._level_sums) @ (self.transform[:, slopes] @ to_gamma[slopes])

    @property
    def eliminated_term(self) -> str | None:
        """The name of the group term or the factor whose effects have no stored columns."""
        if self.absorbed is not None:
            return self.absorbed.piece.term
        position = self.layout.eliminated
        return self.formula.groups[position].name if position >= 0 else None

    @property
    def terms(self) -> dict[str, list[Variable]]:
        """Each term's name, and the variables that it reads."""
        return {term.name: list(term.variables) for term in self.formula.estimated}

    def larger_k(self, term: str) -> str:
        """The `k=` to suggest for the smooth of this name."""
        return next(each.larger_k for each in self.formula.smooths if each.name == term)

    def term_transform(self, name: str) -> Floats:
        """Like `transform`, for one term's contribution. A smooth's is centred in each group."""
        transform = np.zeros_like(self.transform)
        for piece, span in zip(self._pieces, self._fixed.spans, strict=True):
            if piece.term == name:
                transform[:, : self.n_fixed] += self._fixed.natural[:, span] @ self._fixed.own[span]
        self._time_smooths.level_off(transform)
        for block in self.blocks:
            if self.belongs(block, name):
                transform[:, block.start : block.stop] = self.transform[:, block.start : block.stop]
        return transform

    def belongs(self, block: Penalised, term: str) -> bool:
        """Whether it is part of that term's curve."""
        is_kept = block.term == term + SHOCK and self._time_smooths.may_recur(term)
        return block.term == term or is_kept

    def carry(self, old: "Basis") -> Floats:
        """The matrix that takes gamma in an earlier basis to nearly the same function here."""
        codes = {}
        for slot in {slot for block in self.layout.columns for slot in block.factors}:
            known = old.encoder.levels[slot].codes
            labels = self.encoder.levels[slot].labels[: self.layout.counts[slot]]
            codes[slot] = np.array([known.get(each, -1) for each in labels])
        remaining = self.layout.transfer(old.layout, codes) @ old._steady_transform
        steady = self._steady_transform
        matrix = np.zeros((self.size, old.size))
        earlier = {block.name: block for block in old.blocks}
        pairs = zip(self.blocks, self._penalties, strict=True)
        for _, sharing_columns in itertools.groupby(pairs, key=lambda pair: pair[0].stored):
            blocks, penalties = zip(*sharing_columns, strict=True)
            start = blocks[0].start
            stop = blocks[-1].stop
            if (gram := penalties[0].gram) is not None:
                # The block itself stands after its margins, and holds the coefficients unmixed.
                own = slice(blocks[0].stored.stop - len(gram), blocks[0].stored.stop)
                matrix[start:stop] = regress(steady[own, start:stop], gram, remaining[own])
                continue
            for block in blocks:
                if (before := earlier.get(block.name)) is not None:
                    levels = np.arange(min(block.stop - block.start, before.stop - before.start))
                    matrix[block.start + levels, before.start + levels] = 1
        remaining -= steady @ matrix
        matrix[: self.n_fixed] = regress(self._fixed.transform, self.gram, remaining)
        return matrix

    def _reference(self, slot: int) -> str | float | None:
        return self.formula.references.get(self.encoder.slots[slot].key)

    def _name(self, piece: Piece, levels: dict[int, int]) -> str:
        names = [
            f"{name}[{'T.' * (slot in piece.reduced)}{self.label(slot, levels[slot])}]"
            if is_factor
            else name
            for slot, name, is_factor, *_ in piece.parts
        ]
        return ":".join(names) or "Intercept"
