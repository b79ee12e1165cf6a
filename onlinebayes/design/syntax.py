"""Formula text to a Python syntax tree, which is only ever inspected, never run."""

import ast
import itertools
import re
from collections.abc import Mapping
from typing import NoReturn

from onlinebayes.design import advice
from onlinebayes.errors import FormulaError

MAX_CHARACTERS = 20_000
_LARGEST_LITERAL = 1e100  # products of a few stay finite
_LONGEST_RANGE = 200  # in `1:3`: each number becomes a comparison or a level
_MOST_QUOTED = 200  # characters of a formula that an error repeats
_UNREAD_QUOTED = 12  # and of the part that could not be read

_TOKEN = re.compile(
    r"""(?P<text>"[^"\\\n]*"|'[^'\\\n]*')
      | `(?P<quoted>[^`]+)`
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
      | (?P<negation>not(?=\s*\(|\s+(?!(?:and|or)\b)[\w`]))
      | (?P<package>(?:base|stats|splines|mgcv)::)
      | (?P<name>[^\W\d][\w.]*)
      | (?P<dots>(?:\.\.)?\.(?![\w.]))
      | (?P<sign>\|\||!=|%in%|%(?![\w/*]*%)|[-+*/:^|&!<>(),=\[\]~\s])""",
    re.VERBOSE,
)
_AFTER_OPERAND = re.compile(r"[_\d.)\]] *$")  # in Python, where a placeholder ends in `_`
# Python has no `:` operator. This stand-in binds tighter than `*`, and no formula can spell it.
_COLON = "**~"
# Nor has it `||`. Its `^` binds nearly as loosely as `|`, and is free, as a formula's is a power.
_DOUBLE_BAR = "^"
_WITHIN = "**~~"  # R's %in%, which binds as `:` does
# As in R, these bind more loosely than a comparison. Tabs tell them from the words that are typed.
_AND = "\tand\t"
_NOT = "\tnot\t"
_DOT = "_dot_"
_ELLIPSIS = "_ellipsis_"
_STAND_INS = {
    "%in%": _WITHIN,
    ":": _COLON,
    "||": _DOUBLE_BAR,
    "&": _AND,
    "!": _NOT,
    ".": _DOT,
    "...": _ELLIPSIS,
}
_IN_PYTHON = _STAND_INS | {"^": "**"}
_BETWEEN_SIDES = "),("
TRUTHS = {"True": True, "TRUE": True, "False": False, "FALSE": False}


class Source:
    """Parsed text. Names are swapped for placeholders, so `class` and `a.b` are names too."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise FormulaError(f"A formula may have {MAX_CHARACTERS:,} characters at most.")
        self.text = text
        self._words: list[str] = []
        self._sides: list[str] = [""]
        self._tokens: list[tuple[str, str]] = [("(", "")]  # each in Python, and as it was typed
        position = 0
        while position < len(text):
            token = _TOKEN.match(text, position)
            if token is None:
                hint = "Put backticks around a column name with unusual characters"
                if text[position] in advice.FOR_CHARACTER:
                    hint += f". {advice.FOR_CHARACTER[text[position]]}"
                self.fail(f"cannot read {text[position : position + _UNREAD_QUOTED]!r}. {hint}")
            self._append(token)
            position = token.end()
        if len(self._sides) != 2 or not all(side.strip() for side in self._sides):
            self.fail("it needs a response, one '~' and some terms, as in 'y ~ x + z'")
        self._code = ",".join(f"({side})" for side in self._sides)
        for side in self._sides:
            self._parse(side)  # each side must stand alone: "y) + (z ~ x" does not
        both = self._parse(self._code)
        assert isinstance(both, ast.Tuple)
        self.left, self.right = both.elts

    def _append(self, token: re.Match[str]) -> None:
        """Write a token in Python: word number 3 as `_n3_` if it is a name, or `_t3_` if text."""
        piece = token.group()
        if piece == "~":
            self._sides.append("")
            self._tokens.append((_BETWEEN_SIDES, piece))
            return
        joins = piece in ("and", "or") and _AFTER_OPERAND.search(self._sides[-1])  # else a column
        if token.lastgroup in ("text", "quoted", "name") and not joins:
            self._words.append(token.group(token.lastgroup))
            piece = f"{'_t' if token.lastgroup == 'text' else '_n'}{len(self._words) - 1}_"
        says_nothing = piece.isspace() or token.lastgroup == "package"
        piece = " " if says_nothing else _IN_PYTHON.get(piece, piece)
        self._sides[-1] += piece
        self._tokens.append((piece, token.group()))

    def _parse(self, code: str) -> ast.expr:
        try:
            return ast.parse(code.strip(), mode="eval").body
        except (RecursionError, MemoryError):
            self.fail("it is too long or too deeply nested")
        except (SyntaxError, ValueError):
            self.fail(
                "an operator or bracket is missing or out of place. "
                "Put backticks around a column name with spaces"
            )

    def name(self, node: ast.AST) -> str | None:
        """The column or function that a node names, if it is a name. patsy's `Q("a b")` is one."""
        match node:
            case ast.Name(placeholder):
                return self._word(placeholder, "n")
            case ast.Call(function, [quoted], []) if self.name(function) == "Q":
                return self.text_of(quoted)
        return None

    def text_of(self, node: ast.AST) -> str | None:
        """What stands between the quotes, if the node is a quoted text."""
        quoted = self._word(node.id, "t") if isinstance(node, ast.Name) else None
        return None if quoted is None else quoted[1:-1]

    def function(self, node: ast.AST) -> str | None:
        """The name of the function that a node calls, if it is a call."""
        return self.name(node.func) if isinstance(node, ast.Call) else None

    def items(self, node: ast.expr) -> list[ast.expr] | None:
        """The entries of `(a, b)`, `[a, b]` or R's `c(a, b)` and `1:3`, if the node is such."""
        match colon_operands(node):
            case ast.Constant(int(first)), ast.Constant(int(last)) if first <= last:
                if last - first >= _LONGEST_RANGE:
                    self.fail(f"{self.typed(node)} has over {_LONGEST_RANGE:,} numbers")
                return [ast.copy_location(ast.Constant(n), node) for n in range(first, last + 1)]
        if isinstance(node, ast.Call) and self.function(node) == "c" and not node.keywords:
            return node.args
        return node.elts if isinstance(node, ast.Tuple | ast.List) else None

    def is_bracketed(self, node: ast.expr) -> bool:
        """False only for a node that is the whole right side, and was typed with no brackets."""
        before = self._code[: node.col_offset].rstrip()
        return node is not self.right or not before.endswith(_BETWEEN_SIDES)

    def keyword(self, node: ast.keyword) -> str | None:
        """The name by which an argument is given."""
        return self._word(node.arg or "", "n")

    def literal(self, node: ast.expr) -> str | float | bool:
        """A quoted text, a signed number, `True` or `False`."""
        if (text := self.text_of(node)) is not None:
            return text
        if (name := self.name(node) or "") in TRUTHS:
            return TRUTHS[name]
        negative = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
        number = node.operand if isinstance(node, ast.UnaryOp) and negative else node
        match number:
            case ast.Constant(int(value) | float(value)) if value < _LARGEST_LITERAL:
                return -value if negative else value
        self.fail(f"{self.typed(node)} should be a number or a quoted text")

    def _word(self, placeholder: str, kind: str) -> str | None:
        found = re.fullmatch(rf"_{kind}(\d+)_", placeholder)
        return self._words[int(found[1])] if found else None

    def typed(self, node: ast.expr) -> str:
        """A node as the user typed it, less the backticks."""
        code = self._code[node.col_offset : node.end_col_offset]
        for sign, stand_in in _STAND_INS.items():
            code = code.replace(stand_in, sign)
        return re.sub(r"_[nt](\d+)_", lambda found: self._words[int(found[1])], code)

    def rewritten(self, replacements: Mapping[ast.expr, str]) -> str:
        """The formula with other text in place of some nodes, none of which holds another."""
        pieces = self._typed_tokens()
        for node, text in replacements.items():
            for start in range(node.col_offset, node.end_col_offset or 0):
                if start in pieces:
                    pieces[start] = text if start == node.col_offset else ""
        return "".join(pieces.values())

    def verbatim(self, node: ast.expr) -> str:
        """A node exactly as the user typed it."""
        span = range(node.col_offset, node.end_col_offset or 0)
        return "".join(typed for start, typed in self._typed_tokens().items() if start in span)

    def _typed_tokens(self) -> dict[int, str]:
        """By where each starts in the code."""
        starts = itertools.accumulate((len(code) for code, _ in self._tokens), initial=0)
        return dict(zip(starts, (typed for _, typed in self._tokens), strict=False))

    def refuse_foreign(self, node: ast.expr) -> None:
        """Fail if the node is a function of other libraries, to which there is another way here."""
        if way := advice.FOR_FUNCTION.get(self.function(node) or self.name(node) or ""):
            self.fail(f"{self.typed(node)} is not allowed here: {way}")

    def fail(self, reason: str) -> NoReturn:
        shown = self.text if len(self.text) <= _MOST_QUOTED else self.text[:_MOST_QUOTED] + "..."
        raise FormulaError(f"In the formula {shown!r}: {reason}.")


def colon_operands(node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    """The two sides of `a:b`, if that is what the node is. Among terms, `a %in% b` is the same."""
    if pair := within_operands(node):
        return pair
    match node:
        case ast.BinOp(left, ast.Pow(), ast.UnaryOp(ast.Invert(), right)):
            return left, right
    return None


def within_operands(node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    """The two sides of `a %in% b`, if that is what the node is."""
    match node:
        case ast.BinOp(
            left, ast.Pow(), ast.UnaryOp(ast.Invert(), ast.UnaryOp(ast.Invert(), right))
        ):
            return left, right
    return None


def is_dot(node: ast.AST) -> bool:
    """Whether the node is `.`, which stands for the other columns."""
    return isinstance(node, ast.Name) and node.id == _DOT


def is_ellipsis(node: ast.AST) -> bool:
    """Whether the node is `...`, which ends a list of levels that may grow."""
    return isinstance(node, ast.Name) and node.id == _ELLIPSIS


def spelled(column: str) -> str:
    """A column's name as a formula has it."""
    return column if re.fullmatch(r"[A-Za-z_]\w*", column) else f"`{column}`"


def signed_parts(node: ast.expr) -> list[tuple[bool, ast.expr]]:
    """The parts of a sum from left to right, each with whether it is added or removed."""
    parts: list[tuple[bool, ast.expr]] = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        parts.append(_signed(isinstance(node.op, ast.Add), node.right))
        node = node.left
    parts.append(_signed(True, node))
    return parts[::-1]


def _signed(added: bool, node: ast.expr) -> tuple[bool, ast.expr]:
    while isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
        added ^= isinstance(node.op, ast.USub)
        node = node.operand
    return added, node
