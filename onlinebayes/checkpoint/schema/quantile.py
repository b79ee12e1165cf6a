"""The chains of a quantile model."""

RECORDS = {
    "quantile_state": {
        "positions": "float64[_, quantiles, _]",
        "efforts": "int64[quantiles]",
        "n_gamma": "count",
        "n_effects": "tuple[count, count]",
        "local_scales": "bool",
        "new_groups": "list[new_groups]",
    },
}
