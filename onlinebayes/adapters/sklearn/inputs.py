"""scikit-learn's `X`, `y` and `sample_weight`, checked by its rules and made into named columns."""

from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array, check_consistent_length, validate_data

from onlinebayes.design.formula import MAX_TERMS
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats


def named_features(estimator: Any, X: Any, reset: bool) -> Any:
    """A table keeps its types, so text is a factor. An array's columns are `x0`, `x1` and so on.

    With `reset` the estimator notes the columns, and otherwise they must be those noted.
    """
    is_table = nw.dependencies.is_into_dataframe(X)
    if is_table:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        X = frame = nw.from_native(X, eager_only=True)
    else:
        finite = "allow-nan" if estimator.missing == "drop" else True
        X = validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=finite)
    unnamed = [f"x{place}" for place in range(X.shape[1])]
    names = list(getattr(estimator, "feature_names_in_", unnamed))
    if is_table:
        renamed = {old: new for old, new in zip(frame.columns, names, strict=True) if old != new}
        return (frame.rename(renamed) if renamed else frame).to_native()
    if sparse.issparse(X):
        if X.shape[1] > MAX_TERMS:
            raise DataError(
                f"X has {X.shape[1]:,} columns, and may have {MAX_TERMS}. In place of one-hot "
                "columns, pass a table and name the factor in the terms, as in '. + (1 | g)'."
            )
        X = X.toarray()
    return pd.DataFrame(X, columns=names, copy=False)


def factor_columns(table: Any) -> list[str]:
    """Those of text or categories, if a formula can spell their names."""
    kinds = nw.String, nw.Categorical, nw.Enum
    schema = nw.from_native(table, eager_only=True).schema
    return [name for name, kind in schema.items() if kind in kinds and name and "`" not in name]


def checked_targets(estimator: Any, X: Any, y: Any) -> Floats:
    """By position, as everywhere in scikit-learn. A gap is left for the model to refuse or drop."""
    if y is None:
        raise DataError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    finite = "allow-nan" if estimator.missing == "drop" else True
    y = check_array(y, ensure_2d=False, dtype=float, ensure_all_finite=finite, input_name="y")
    check_consistent_length(X, y)
    return y


def checked_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    """One for each row, if any are given."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise DataError(f"sample_weight has the shape {weights.shape}, and X has {n_rows:,} rows.")
    if weights.min() < 0 or not weights.any():
        raise DataError("Each sample_weight should be zero or more, and not every weight zero.")
    return weights
