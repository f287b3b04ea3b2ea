"""Validation of the X and y that are passed to an estimator's `fit`, `score` and prediction methods."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import validate_data

from convexlearn.arrays import Floats, Rows
from convexlearn.estimators.data import normalize_targets
from convexlearn.estimators.predictor import Predictor
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.functions import RowList, is_callable_kernel
from convexlearn.kernels.validation import (
    ROW_FORMAT,
    check_callable_rows,
    gather_lazy,
    has_row_format,
    is_lazy,
    normalize_rows,
    reject_ambiguous_input,
    reject_temporal_values,
)


class LazyScoreMixin:
    """Lets the `score` of a scikit-learn mixin, which must follow in the bases, take any Dask array."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or the coefficient of determination R² of a regressor."""
        if is_lazy(X):
            from convexlearn.kernels.blocks import compute_row_counts, merge_column_chunks

            X = compute_row_counts(merge_column_chunks(X))
        return super().score(X, gather_lazy(y), gather_lazy(sample_weight))  # type: ignore[misc]


def validate_training_data(estimator: Any, X: Any, y: Any, local_parameter: str | None) -> tuple[Any, Any]:
    """Validate X and y, and record the columns of X on `estimator`.

    `local_parameter` names the parameter, if any, whose value requires a Dask X to be computed locally.
    """
    if is_lazy(X):
        from convexlearn.estimators.on_dask import prepare_training_rows

        X = prepare_training_rows(X, local_parameter)
    if isinstance(X, FeatureMatrix):
        y = _validate_targets(estimator, y, X.shape[0])
        estimator.n_features_in_ = X.shape[1]
        return X, y
    if is_callable_kernel(getattr(estimator, "kernel", None)):
        rows = check_callable_rows(X)
        y = _validate_targets(estimator, y, rows.shape[0])
        _validate_columns(estimator, X, rows, reset=True)
        return rows, y
    return _validate_numeric_data(estimator, X, y)


def _validate_numeric_data(estimator: Any, X: Any, y: Any) -> tuple[Rows, Any]:
    reject_ambiguous_input(X, "X")
    target_tags = estimator.__sklearn_tags__().target_tags
    if not target_tags.required:
        return normalize_rows(validate_data(estimator, X, **ROW_FORMAT)), None
    y = normalize_targets(gather_lazy(y))
    if not is_classifier(estimator):
        reject_temporal_values(np.asarray(y), "y")
    X, y = validate_data(estimator, X, y, multi_output=target_tags.multi_output, **ROW_FORMAT)
    return normalize_rows(X), y


def _validate_targets(estimator: Any, y: Any, row_count: int) -> Any:
    """Validate y for an X that scikit-learn cannot validate, by substituting a column of zeros."""
    y = _validate_numeric_data(estimator, np.zeros((row_count, 1)), y)[1]
    del estimator.n_features_in_
    return y


def _validate_columns(estimator: Any, X: Any, rows: Rows, reset: bool) -> None:
    """Record or check the columns of a callable kernel's input X. Only a 2-D table has columns."""
    if rows.ndim == 2 or not reset:
        validate_data(estimator, X, reset=reset, skip_check_array=True)


def validate_and_predict(
    estimator: Any, predictor: Predictor, X: Any, finish: Callable[[Floats], Any]
) -> Any:
    """Validate X and return `finish` of its decision values. The result is lazy if X is a Dask array."""
    if is_lazy(X):
        from convexlearn.estimators.on_dask import predict_lazily

        return predict_lazily(estimator, predictor, X, finish)
    if is_callable_kernel(predictor.kernel):
        rows = check_callable_rows(X, keep_list=isinstance(predictor.basis, RowList))
        _validate_columns(estimator, X, rows, reset=False)
        return predictor.evaluate(rows, finish)
    reject_ambiguous_input(X, "X")
    X = validate_data(estimator, X, reset=False, skip_check_array=has_row_format(X), **ROW_FORMAT)
    return predictor.evaluate(normalize_rows(X), finish)
