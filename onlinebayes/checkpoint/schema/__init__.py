"""What a file may hold: each kind of record, with the type of each of its fields.

| Type | Meaning |
|---|---|
| `bool`, `str`, `float`, `None`, `'text'` | As in Python; a `float` may be whole |
| `int`, `count`, `bigint` | A whole number: of 64 bits; from zero up; of any size |
| `list[a]`, `tuple[a, ...]`, `tuple[a, b]`, `dict[a, b]`, `a | b` | As in Python |
| `float64[p + 1, p]`, `int64[_]`, `bool[3]` | An array, by dtype and shape |
| `layout`, `record` | A record of that kind, or of any kind |
| `generator`, `any` | A NumPy random generator; anything |

A named dimension has one length throughout a record, and `_` is any length. A name in a sum or a
product must stand alone in the same array or an earlier one. How records must agree with one
another is in each engine's `checks.py`.
"""

from onlinebayes.checkpoint.schema import (
    chains,
    crossed,
    design,
    drift,
    exact,
    model,
    parts,
    posterior,
    quantile,
    streaming,
    sur,
)

AREAS = design, streaming, crossed, parts, drift, chains, quantile, sur, exact, model, posterior
RECORDS: dict[str, dict[str, str]] = {
    kind: fields for area in AREAS for kind, fields in area.RECORDS.items()
}
