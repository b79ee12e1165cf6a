"""The streamed count model, with p stored columns and d effects for each group."""

RECORDS = {
    "grid": {
        "logs": "float64[atoms]",
        "probabilities": "float64[atoms]",
        "discrete": "bool",
    },
    "tuning": {
        "kappa": "grid",
        "log_sds": "dict[str, float]",
        "group": "float64[_] | None",
    },
    "gaussian": {"dense": "float64[p + 1, p]", "groups": "float64[_, d, p + d + 1]"},
    "frozen_sites": {
        "centre": "int",
        "dense": "float64[p, p + 1, lanes]",
        "groups": "float64[_, d, p + d + 1, lanes]",
        "scalars": "float64[2, lanes]",
        "histograms": "float64[3, _]",
    },
    "stream_memory": {
        "layout": "layout",
        "frozen": "frozen_sites | None",
        "rows": "float64[live, _]",
        "weights": "float64[live]",
        "posterior": "gaussian | None",
        "tuning": "tuning",
        "now": "float",
        "top": "float",
        "unlearned": "float",
    },
    "count_stream": {
        "memory": "stream_memory",
        "current": "gaussian",
        "dials": "float64[_]",
        "waiting": "float64[_, _]",
    },
}
