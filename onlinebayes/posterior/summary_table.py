"""The table that `summary()` returns. It is imported late, with pandas."""

import html
from typing import ClassVar

import pandas as pd


class Summary(pd.DataFrame):
    """A DataFrame that prints what was fitted above itself. Any part of it is a plain one."""

    _metadata: ClassVar[list[str]] = ["_caption"]
    _caption: str = ""

    def round(self, *arguments: object, **options: object) -> "Summary":
        """As any DataFrame's, and still with the caption."""
        rounded = Summary(super().round(*arguments, **options))
        rounded.attrs = self.attrs
        rounded._caption = self._caption
        return rounded

    def __repr__(self) -> str:
        """Every column is shown: to fit 80 characters, pandas would leave out the interval."""
        rows = {name: pd.get_option(f"display.{name}") for name in ("max_rows", "min_rows")}
        table = self.to_string(**rows, show_dimensions="truncate")
        return f"{self._caption}\n{table}".lstrip("\n")

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and f"<pre>{html.escape(self._caption)}</pre>{table}"
