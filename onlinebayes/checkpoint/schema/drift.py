"""The streamed count model with drift, with p stored columns, and q in its law's other parts."""

RECORDS = {
    "drift_estimate": {
        "mean": "float64[p]",
        "probes": "float64[p, _]",
        "hyper": "hyperparameters",
        "logs": "float64[_]",
        "groups": "float64[_]",
        "others": "drift_other_estimate | None",
    },
    "drift_other_estimate": {"layouts": "part_layouts", "dense": "float64[q + 1, q]"},
    "drift_other_sums": {
        "layouts": "part_layouts",
        "gram": "float64[q, q]",
        "cross": "float64[_, q]",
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
        "logs": "float64[_]",
        "gradient": "float64[size]",
        "information": "float64[size, size]",
        "coefficients": "float64[_]",
    },
    "drift_sums": {
        "precision": "float64[p, p]",
        "linear": "float64[p]",
        "gram": "float64[p, p]",
        "totals": "float64[2]",
        "scales": "drift_scale_evidence | None",
        "others": "drift_other_sums | None",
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
