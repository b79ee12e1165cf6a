"""The chains of the exact count model."""

RECORDS = {
    "exact_sites": {
        "rows": "float64[2, _]",
        "dispersion": "float",
        "share": "float",
    },
    "exact_state": {
        "positions": "float64[chains, _]",
        "steps": "float64[chains, _]",
        "sites": "exact_sites",
        "centres": "float64[_]",
        "spreads": "float64[_]",
        "rate": "float",
        "names": "list[str]",
        "n_gamma": "count",
        "n_groups": "count",
    },
}
