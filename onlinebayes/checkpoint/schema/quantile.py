"""The chains of a quantile model, and what stands for the rows that it has let go."""

RECORDS = {
    "live_rows": {
        "positions": "int64[rows]",
        "counts": "float64[rows]",
        "above": "float64[_, rows]",
        "noise": "float64[rows]",
    },
    "frozen_rows": {
        "layout": "layout",
        "gram": "float64[columns, columns]",
        "slopes": "float64[_, columns]",
        "group_slopes": "list[float64[_, _, _]]",
        "now": "float",
        "live": "live_rows",
    },
    "newton_steps": {
        "curvatures": "float64[quantiles, columns, columns]",
        "transfers": "float64[quantiles, columns, columns]",
        "variances": "float64[quantiles]",
        "pulls": "float64[quantiles, columns]",
        "jitter": "float",
        "n_rows": "count",
        "size": "count",
        "latest": "float",
        "gram": "float64[columns, columns]",
        "gradients": "float64[quantiles, columns]",
    },
    "trackers": {
        "unit": "float",
        "anchors": "float64[2]",
        "reaches": "float64[2]",
        "moves": "float64[5, _]",
        "pace": "float",
        "now": "float",
    },
    "quantile_state": {
        "positions": "float64[_, quantiles, _]",
        "efforts": "int64[quantiles]",
        "n_gamma": "count",
        "n_effects": "tuple[count, count]",
        "local_scales": "bool",
        "new_groups": "list[new_groups]",
        "steps": "newton_steps | None",
        "trackers": "list[trackers]",
    },
}
