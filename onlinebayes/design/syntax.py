"""Formula text to a Python syntax tree, which is only ever inspected, never run."""

import ast
import re
from typing import NoReturn

from onlinebayes.errors import FormulaError

MAX_CHARACTERS = 20_000
_LARGEST_LITERAL = 1e100  # products of a few stay finite
_MOST_QUOTED = 200  # characters of a formula that an error repeats
_UNREAD_QUOTED = 12  # and of the part that could not be read

_TOKEN = re.compile(
    r"""(?P<text>"[^"\\\n]*"|'[^'\\\n]*')
      | `(?P<quoted>[^`]+)`
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
      | (?P<name>[^\W\d][\w.]*)
      | (?P<sign>\|\||[-+*/:^|(),=\[\]~\s])""",
    re.VERBOSE,
)
# Python has no `:` operator. This stand-in binds tighter than `*`, and no formula can spell it.
_COLON = "**~"
# Nor has it `||`. Its `^` binds nearly as loosely as `|`, and is free, as a formula's is a power.
_DOUBLE_BAR = "^"
_IN_PYTHON = {":": _COLON, "||": _DOUBLE_BAR, "^": "**"}


class Source:
    """Parsed text. Names are swapped for placeholders, so `class` and `a.b` are names too."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise FormulaError(f"A formula may have {MAX_CHARACTERS:,} characters at most.")
        self.text = text
        self._words: list[str] = []
        self._sides: list[str] = [""]
        position = 0
        while position < len(text):
            token = _TOKEN.match(text, position)
            if token is None:
                self.fail(
                    f"cannot read {text[position : position + _UNREAD_QUOTED]!r}. "
                    "Put backticks around a column name with unusual characters"
                )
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
            return
        if token.lastgroup in ("text", "quoted", "name"):
            self._words.append(token.group(token.lastgroup))
            piece = f"{'_t' if token.lastgroup == 'text' else '_n'}{len(self._words) - 1}_"
        self._sides[-1] += " " if piece.isspace() else _IN_PYTHON.get(piece, piece)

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
        """The column or function that a node names, if it is a name."""
        return self._word(node.id, "n") if isinstance(node, ast.Name) else None

    def keyword(self, node: ast.keyword) -> str | None:
        """The name by which an argument is given."""
        return self._word(node.arg or "", "n")

    def literal(self, node: ast.expr) -> str | float | bool:
        """A quoted text, a signed number, `True` or `False`."""
        if isinstance(node, ast.Name) and (text := self._word(node.id, "t")) is not None:
            return text[1:-1]
        if self.name(node) in ("True", "False"):
            return self.name(node) == "True"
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
        code = code.replace(_COLON, ":").replace(_DOUBLE_BAR, "||")
        return re.sub(r"_[nt](\d+)_", lambda found: self._words[int(found[1])], code)

    def fail(self, reason: str) -> NoReturn:
        shown = self.text if len(self.text) <= _MOST_QUOTED else self.text[:_MOST_QUOTED] + "..."
        raise FormulaError(f"In the formula {shown!r}: {reason}.")


def colon_operands(node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    """The two sides of `a:b`, if that is what the node is."""
    match node:
        case ast.BinOp(left, ast.Pow(), ast.UnaryOp(ast.Invert(), right)):
            return left, right
    return None
