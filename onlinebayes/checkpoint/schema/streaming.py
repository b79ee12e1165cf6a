"""The streamed count model, with p stored columns and d effects for each group."""

RECORDS = {
    "grid": {
        "logs": "float64[atoms]",
        "probabilities": "float64[atoms]",
        "discrete": "bool",
    },
    "hyperparameters": {
        "dispersion": "grid",
        "log_sds": "dict[str, float]",
        "group": "float64[_] | None",
    },
    "gaussian": {"dense": "float64[p + 1, p]", "groups": "float64[_, d, p + d + 1]"},
    "frozen_sites": {
        "centre": "int",
        "dense": "float64[p, p + 1, lanes]",
        "groups": "float64[_, d, p + d + 1, lanes]",
        "scalars": "float64[2, lanes]",
        "family_sums": "float64[_, _]",
    },
    "anchors": {
        "sums": "float64[3, _]",
        "error": "float",
        "shift": "float",
        "is_calibrated": "bool",
    },
    "stream_memory": {
        "layout": "layout",
        "frozen": "frozen_sites | None",
        "rows": "float64[live, _]",
        "weights": "float64[live]",
        "anchors": "anchors",
        "posterior": "gaussian | None",
        "hyper": "hyperparameters",
        "now": "float",
        "top": "float",
        "unlearned": "float",
    },
    "progress": {
        "dispersion": "float",
        "n_before": "count",
        "n_held": "count",
        "n_fitted": "count",
        "n_deferred": "count",
        "patience": "count",
        "surprise": "float",
        "refit_time": "float",
        "now": "float",
        "forgetting": "float",
        "top": "float",
    },
    "row_buffer": {
        "rows": "float64[_, slots]",
        "limits": "float64[slots]",
        "progress": "progress",
    },
    "count_stream": {
        "memory": "stream_memory",
        "current": "gaussian",
        "buffer": "row_buffer",
        "n_spare": "count",
    },
}
