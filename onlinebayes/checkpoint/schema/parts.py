"""Count models with several linear predictors: p stored columns and d effects in all."""

RECORDS = {
    "compound_family": {
        "variance": "0 | 1 | 2",
        "zeros": "0 | 1 | 2",
        "parts": "tuple[count, ...]",
        "log_kappa": "float",
        "shared_kappa": "bool",
    },
    "compound_response": {
        "family": "compound_family",
        "top": "float",
        "joint": "gaussian | None",
        "tiered": "tuple[tiered_gaussian, ...]",
    },
    "part_layouts": {"layouts": "tuple[layout, ...]", "parts": "tuple[count, ...]"},
    "part_sds": {"log_sds": "dict[str, float]", "group": "float64[_] | None"},
    "part_sums": {
        "dense": "float64[p, p + 1]",
        "groups": "float64[groups, d, p + d + 1]",
        "gram": "float64[p, p]",
        "totals": "float64[4]",
        "sizes": "float64[groups]",
    },
    "part_anchors": {"each": "tuple[anchors, ...]"},
    "part_memory": {
        "layouts": "part_layouts",
        "frozen": "part_sums | None",
        "rows": "float64[live, _]",
        "weights": "float64[live]",
        "anchors": "part_anchors",
        "posterior": "gaussian | None",
        "sds": "tuple[part_sds, ...] | None",
        "now": "float",
        "top": "float",
    },
    "part_stream": {
        "memory": "part_memory",
        "current": "gaussian",
        "buffer": "row_buffer",
        "journal": "journal | None",
        "ledger": "ledger | None",
    },
}
