"""The chains of the exact count model."""

RECORDS = {
    "exact_sites": {
        "rows": "float64[2, _]",
        "dispersion": "float",
        "share": "float",
    },
    "exact_part_sites": {
        "means": "float64[rows, 3]",
        "slopes": "float64[rows, 3]",
        "curvatures": "float64[rows, 3, 3]",
        "gamma": "float64[_]",
    },
    "exact_state": {
        "positions": "float64[chains, _]",
        "steps": "float64[chains, _]",
        "sites": "exact_sites | exact_part_sites",
        "centres": "float64[_]",
        "spreads": "float64[_]",
        "rate": "float",
        "names": "list[str]",
        "gamma_sizes": "tuple[count, ...]",
        "n_groups": "count",
    },
}
