"""The chains and the statistics of seemingly unrelated regressions."""

RECORDS = {
    "sur_chain": {
        "coefficients": "float64[_]",
        "sds": "float64[_]",
        "factor": "float64[equations, equations]",
        "scalars": "float64[_]",
        "labels": "int32[_]",
    },
    "sur_state": {
        "chains": "list[sur_chain | None]",
        "swept": "int64[_]",
        "centre": "float64[_]",
        "places": "list[int64[_]]",
        "sd_names": "list[tuple[count, str]]",
        "gibbs_share": "float",
    },
    "cross_products": {
        "layouts": "tuple[layout, ...]",
        "slots": "int64[equations]",
        "origin": "float64[equations]",
        "matrix": "float64[columns, columns]",
        "waiting": "float64[_, _]",
    },
}
