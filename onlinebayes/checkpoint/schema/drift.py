"""The streamed count model with drift, with p stored columns."""

RECORDS = {
    "drift_estimate": {
        "mean": "float64[p]",
        "probes": "float64[p, _]",
        "hyper": "hyperparameters",
        "logs": "float64[_]",
        "groups": "float64[_]",
    },
    "drift_levels": {
        "slots": "tuple[int, ...]",
        "counts": "tuple[count, ...]",
        "linked": "bool",
        "lines": "float64[blocks, levels, _]",
        "clocks": "float64[blocks, levels]",
        "loadings": "float64[_, _]",
    },
    "drift_scale_evidence": {
        "logs": "float64[scales]",
        "gradient": "float64[scales]",
        "information": "float64[scales, scales]",
    },
    "drift_sums": {
        "precision": "float64[p, p]",
        "linear": "float64[p]",
        "gram": "float64[p, p]",
        "totals": "float64[2]",
        "scales": "drift_scale_evidence | None",
    },
    "drift_past": {
        "layout": "layout",
        "levels": "drift_levels | None",
        "sums": "drift_sums | None",
        "rows": "float64[_, _]",
        "estimate": "drift_estimate | None",
        "now": "float",
        "top": "float",
    },
    "drift_stream": {
        "past": "drift_past",
        "layout": "layout",
        "estimate": "drift_estimate",
        "dense": "float64[p + 1, p]",
        "levels": "drift_levels",
        "table": "float64[_, _]",
        "buffer": "row_buffer",
    },
}
