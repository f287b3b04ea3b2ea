"""Accessors for fitted models, including those inside pipelines and searches."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from convexlearn.arrays import Indices, Rows
from convexlearn.estimators.wrappers import get_final_estimator, transform_for_final_estimator
from convexlearn.kernels.functions import Kernel
from convexlearn.kernels.validation import check_rows


def transform_rows(model: Any, X: Any) -> Rows:
    """Return the validated input of the final estimator."""
    kernel = getattr(get_final_estimator(model), "kernel", None)
    return check_rows(transform_for_final_estimator(model, X), kernel=kernel)


def encode_labels(model: Any, y: Any) -> Indices:
    """Return each label's index in `classes_`."""
    matches = y.astype(object)[:, None] == model.classes_
    if not matches.any(axis=1).all():
        raise ValueError(f"y has labels that are not among the model's classes_, {model.classes_.tolist()}.")
    return matches.argmax(axis=1)


def get_epsilon(model: Any) -> float | None:
    """Return the half-width of a regressor's tube, or None if it has none."""
    learner = get_final_estimator(model)
    return getattr(learner, "epsilon_", getattr(learner, "epsilon", None))


def get_kernel(learner: Any) -> Kernel:
    """Return the learner's kernel, which is linear if it has only `coef_`."""
    check_is_fitted(learner)
    if isinstance(getattr(learner, "kernel_", None), Kernel):
        return learner.kernel_
    if not hasattr(learner, "coef_"):
        raise ValueError(
            f"{type(learner).__name__} is neither a linear model nor a convexlearn kernel machine."
        )
    return Kernel("linear")


def compute_squared_norm(learner: Any) -> float:
    """Return ‖w‖², summed over all class pairs."""
    get_kernel(learner)  # Raises for an unfitted or unsupported learner.
    w = learner.coef_ if hasattr(learner, "coef_") else 2 / np.asarray(learner.margin_)
    return float(np.sum(w**2))


def check_binary_classifier(model: Any, caller: str) -> None:
    check_is_fitted(model)
    if not is_classifier(model) or len(model.classes_) != 2:
        raise ValueError(
            f"{caller} requires a classifier with two classes. Fit one pair of classes at a time."
        )
