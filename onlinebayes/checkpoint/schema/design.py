"""Levels, splines, stored columns and the laws of priors."""

_LABELS = "list[str | bigint | float | bool]"

RECORDS = {
    "vocabulary": {
        "holds": "dict[str, 'numbers' | 'dates' | 'text' | 'mixed']",
        "slots": "list[tuple[str, str]]",
        "factor_columns": "list[str]",
        "levels": f"list[tuple[count, {_LABELS}, {_LABELS}]]",
        "zones": "dict[str, list[str]]",
    },
    "spline": {"knots": "float64[_]", "periodic": "bool"},
    "curve": {
        "slot": "count",
        "k": "count",
        "spline": "spline",
        "fixed": "bool",
        "on_every_value": "bool",
        "first": "float64[_]",
        "mass": "float64[_]",
        "outliers": "float64[_]",
        "outlier_rows": "int64[_]",
    },
    "column_block": {
        "factors": "tuple[count, ...]",
        "numerics": "tuple[count, ...]",
        "curves": "tuple[count, ...]",
    },
    "grouping": {
        "factor": "count",
        "intercept": "bool",
        "slopes": "tuple[count, ...]",
    },
    "layout": {
        "terms": "tuple[column_block, ...]",
        "curves": "tuple[curve, ...]",
        "groupings": "tuple[grouping, ...]",
        "eliminated": "int",
        "offsets": "tuple[count, ...]",
        "factor_names": "dict[count, str]",
        "counts": "dict[count, count]",
        "origin": "float64[slots]",
        "low": "float64[slots]",
        "high": "float64[slots]",
        "n_seen": "count",
        "absorbable": "tuple[count, ...]",
        "absorbed": "int",
    },
    "normal": {"mean": "float", "sd": "float"},
    "half_cauchy": {"scale": "float"},
    "log_normal": {"log_mean": "float", "log_sd": "float"},
}
