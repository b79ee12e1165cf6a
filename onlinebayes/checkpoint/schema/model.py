"""The top of a model's file. It is a dict, and no class stands for it. It holds the screen."""

RECORDS = {
    "model": {
        "model": "str",
        "formula": "str | list[str] | dict[any, str]",
        "options": "dict[str, any]",
        "seed": "bigint",
        "draws_made": "count",
        "n_dropped": "count",
        "n_unexposed": "count",
        "row_offset": "int",
        "batches": "tuple[tuple[count, count], ...] | None",
        "screen": "screen",
        "metadata": "dict[str, any]",
        "vocabulary": "vocabulary",
        "state": "record | None",
    },
    "screen": {
        "waiting": "tuple[waiting_row, ...]",
        "first": "float64[_, _] | None",
        "sparse": "dict[count, tuple[float, count]]",
        "step": "float",
        "watched": "tuple[waiting_row, ...]",
        "probation": "probation",
    },
    "probation": {"proven": "dict[count, tuple[float, float]]", "rows": "tuple[waiting_row, ...]"},
    "waiting_row": {
        "values": "list[str | bool | bigint | float]",
        "position": "int",
        "slot": "count",
        "reason": "'time' | 'range' | 'forecast'",
        "announced": "bool",
    },
}
