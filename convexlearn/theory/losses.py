"""Elementwise loss functions L(y, f)."""

from typing import Any

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.estimators.parameters import check_number


def zero_one_loss(y: Any, prediction: Any) -> Floats:
    """1 where the predicted label is not y, and 0 where it is."""
    return np.not_equal(*_check_same_shape(y, prediction, object)).astype(float)


def squared_loss(y: Any, f: Any) -> Floats:
    """(y − f)²."""
    return absolute_loss(y, f) ** 2


def absolute_loss(y: Any, f: Any) -> Floats:
    """|y − f|."""
    return np.abs(np.subtract(*_check_same_shape(y, f)))


def epsilon_insensitive_loss(y: Any, f: Any, epsilon: float = 0.1) -> Floats:
    """max(0, |y − f| − ε)."""
    return np.maximum(absolute_loss(y, f) - check_number(epsilon, "epsilon", ends="left"), 0.0)


def hinge_loss(y: Any, f: Any) -> Floats:
    """max(0, 1 − yf), for y = ±1.

    Examples
    --------
    >>> hinge_loss([1, 1, -1], [2.0, 0.25, 0.5])
    array([0.  , 0.75, 1.5 ])
    """
    return np.maximum(1 - _compute_margins(y, f), 0.0)


def logarithmic_loss(y: Any, f: Any) -> Floats:
    """−ln P(y | x) = ln(1 + exp(−yf)), for y = ±1 and the log-odds f."""
    return np.logaddexp(0.0, -_compute_margins(y, f))


def _compute_margins(y: Any, f: Any) -> Floats:
    y, f = _check_same_shape(y, f)
    if (np.abs(y) != 1).any():
        raise ValueError("y must contain only -1 and +1 for this loss. Recode y, or use empirical_risk.")
    return y * f


def _check_same_shape(y: Any, f: Any, dtype: type = float) -> tuple[Any, Any]:
    y, f = np.asarray(y, dtype), np.asarray(f, dtype)
    if y.ndim and f.ndim and y.shape != f.shape:
        raise ValueError(f"y and the predictions must have the same shape, got {y.shape} and {f.shape}.")
    return y, f
