"""Fitting and prediction on a Dask array. This module is imported only when one is passed."""

import copy
import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
from sklearn.utils.validation import validate_data

from convexlearn.arrays import Floats, Rows
from convexlearn.estimators.predictor import Predictor
from convexlearn.kernels.blocks import compute_row_counts, convert_block, map_rows, merge_column_chunks
from convexlearn.kernels.remote import RemoteFeatures, check_gather_limit
from convexlearn.kernels.validation import check_rows


def prepare_training_rows(X: Any, local_parameter: str | None) -> Any:
    """X as `RemoteFeatures`, or computed locally if the value of the parameter `local_parameter` requires that."""
    X = merge_column_chunks(X)
    if local_parameter is None:
        return RemoteFeatures.from_array(X)
    X, remedy = compute_row_counts(X), f"Leave {local_parameter} at its default, and X stays on the workers."
    if local_parameter == "kernel":
        remedy = (
            "Fit scikit-learn's Nystroem on a sample, map its transform over the blocks with X.map_blocks, "
            'and fit kernel="linear" on those features.'
        )
    check_gather_limit(X.shape, f"A fit with this value of {local_parameter}", remedy)
    return convert_block(X.compute())


def predict_lazily(estimator: Any, predictor: Predictor, X: Any, finish: Callable[[Floats], Any]) -> Any:
    """A Dask array of `finish` of the decision values. The columns are validated now, and each block when read."""
    X, finish = merge_column_chunks(X), _bind_to_snapshot(finish, estimator)
    validate_data(estimator, np.zeros((1, X.shape[1])), reset=False)

    def predict_block(block: Rows) -> Any:
        return predictor.evaluate(check_rows(convert_block(block), kernel=predictor.kernel), finish)

    return map_rows(predict_block, X, finish(np.zeros((1, len(predictor.intercepts))))[:0])


def _bind_to_snapshot(function: Callable[[Floats], Any], estimator: Any) -> Callable[[Floats], Any]:
    """Copy a closure or method, replacing `estimator` with a shallow copy that a later `fit` cannot change."""
    buffer, snapshot = io.BytesIO(), copy.copy(estimator)

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            return "estimator" if value is estimator else None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: str) -> Any:
            return snapshot

    Pickler(buffer).dump(function)
    buffer.seek(0)
    return Unpickler(buffer).load()
