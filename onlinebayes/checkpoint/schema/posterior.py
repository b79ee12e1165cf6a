"""A posterior on its own. The top of its file is a dict, and no class stands for that."""

RECORDS = {
    "posterior": {
        "model": "'Posterior'",
        "formulas": "list[str]",
        "response_kind": "'number' | 'count' | 'amount'",
        "extras": "list[tuple[str, str, str, bool]]",
        "vocabulary": "vocabulary",
        "layouts": "list[layout]",
        "grams": "list[float64[_, _]]",
        "coefficients": (
            "list[gaussian_coefficients | tiered_coefficients | drift_coefficients"
            " | sampled_coefficients]"
        ),
        "law": "gaussian_parameters | sampled_parameters",
        "response": "count_response | compound_response | quantile_response | joint_response",
        "n_rows": "count",
        "seed": "list[bigint]",
        "draws_made": "count",
        "labels": "list[str | float | None]",
        "outer": "str | None",
        "cautions": "list[str]",
        "heading": "str | None",
        "attrs": "dict[str, float]",
    },
    "gaussian_coefficients": {
        "gaussian": "gaussian",
        "mean": "float64[q]",
        "root": "float64[q, _]",
    },
    "drift_coefficients": {"static": "gaussian_coefficients", "drifts": "drifts"},
    "drifts": {
        "levels": "drift_levels",
        "table": "float64[_, _]",
        "clock": "int",
        "next_row": "count",
    },
    "sampled_coefficients": {
        "draws": "float64[_, _]",
        "level_scale": "float",
        "group_covariance": "float64[d, d] | None",
    },
    "parameter": {
        "name": "str",
        "kind": "'coefficient' | 'sd' | 'correlation' | 'dispersion' | 'shape'",
        "output": "str | float | None",
    },
    "gaussian_parameters": {
        "parameters": "tuple[parameter, ...]",
        "mean": "float64[coefficients]",
        "root": "float64[coefficients, _]",
        "grids": "tuple[grid, ...]",
        "joint": "float64[_, _]",
        "own": "own_noise | None",
    },
    "own_noise": {"keys": "int64[coefficients, w]", "weights": "float64[coefficients, w]"},
    "sampled_parameters": {
        "parameters": "tuple[parameter, ...]",
        "values": "float64[_, _, _]",
        "judged": "diagnostics | None",
    },
    "diagnostics": {"ess": "float64[parameters]", "r_hat": "float64[parameters]"},
    "count_response": {"kappa": "grid", "top": "float", "log_kappas": "float64[_] | None"},
    "quantile_response": {
        "taus": "list[float]",
        "listed": "bool",
        "scales": "float64[_]",
        "new_groups": "list[new_groups]",
        "drift": "quantile_drift | None",
    },
    "quantile_drift": {
        "slot": "count | None",
        "now": "float",
        "rates": "float64[rates]",
        "parts": "float64[2, rates, _]",
    },
    "new_groups": {
        "terms": "list[new_group_term]",
        "scale": "float",
        "curves": "list[scale_curve]",
    },
    "new_group_term": {
        "factor": "count",
        "n_levels": "count",
        "slopes": "list[count]",
        "centres": "float64[_]",
        "covariance": "float64[d, d]",
        "shifts": "float64[_]",
    },
    "scale_curve": {"slot": "count", "knots": "float64[knots]", "logs": "float64[knots]"},
    "joint_response": {
        "equations": "list[str]",
        "law": "'normal' | 'student-t' | 'dp-mixture'",
        "covariances": "float64[chains, draws, _]",
        "shapes": "dict[str, float64[chains, draws]]",
        "records": "tuple[int64[_], float64[_, _]] | None",
    },
}
