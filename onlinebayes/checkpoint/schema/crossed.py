"""The streamed count model while it holds terms sparsely, and its posterior."""

RECORDS = {
    "sparse_rows": {"starts": "int64[_]", "columns": "int32[n]", "values": "float64[n]"},
    "schur_complement": {
        "spans": "int64[_, 4]",
        "blocks": "sparse_rows",
        "cross": "sparse_rows",
        "roots": "sparse_rows",
        "passed": "float64[_, d, d]",
    },
    "tiered_effects": {
        "schur": "schur_complement",
        "table": "float64[_, _]",
        "n_shared": "count",
        "n_probes": "count",
    },
    "tier_design": {
        "spans": "int64[tiers, 4]",
        "strides": "int64[tiers, slots]",
        "unseen": "int64[slots]",
        "loadings": "float64[_, loadings]",
        "is_spread": "float64[loadings]",
        "owners": "int64[loadings]",
    },
    "tiered_gaussian": {
        "design": "tier_design",
        "dense": "float64[_, _]",
        "effects": "tiered_effects",
    },
    "tiered_coefficients": {
        "gaussian": "tiered_gaussian",
        "mean": "float64[q]",
        "root": "float64[q, _]",
        "centres": "float64[_]",
    },
    "sealed_memory": {
        "memory": "stream_memory | part_memory",
        "codes": "dict[count, int64[_]]",
        "weight": "float",
    },
    "crossed_memory": {
        "layouts": "part_layouts",
        "rows": "float64[n, _]",
        "weights": "float64[n]",
        "sealed": "tuple[sealed_memory, ...]",
        "now": "float",
        "top": "float",
    },
    "crossed_stream": {
        "held": "crossed_memory",
        "gaussian": "tiered_gaussian",
        "hyper": "hyperparameters | tuple[part_sds, ...]",
        "parameters": "dict[str, float64[_]]",
        "learned": "float64[_, 2]",
        "buffer": "row_buffer",
    },
}
