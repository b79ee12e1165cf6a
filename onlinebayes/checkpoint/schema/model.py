"""The top of a model's file. It is a dict, and no class stands for it."""

RECORDS = {
    "model": {
        "model": "str",
        "formula": "str | list[str] | dict[any, str]",
        "options": "dict[str, any]",
        "seed": "bigint",
        "draws_made": "count",
        "n_dropped": "count",
        "n_unexposed": "count",
        "metadata": "dict[str, any]",
        "vocabulary": "vocabulary",
        "state": "record | None",
    },
}
