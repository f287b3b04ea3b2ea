"""Expected squared error = bias² + variance + noise, estimated by resampling."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.utils import (
    check_array,
    check_consistent_length,
    check_random_state,
    column_or_1d,
    get_tags,
    resample,
)

from convexlearn.arrays import Floats
from convexlearn.estimators.data import check_weights
from convexlearn.estimators.parameters import check_number

MAX_SAMPLE_SIZE = 10**8


@dataclass(frozen=True, eq=False)
class BiasVariance:
    """The bias-variance decomposition, averaged over the test rows.

    Attributes
    ----------
    error : float
        The squared error, averaged over the resamples.
    bias_squared : float
        The squared error of the mean prediction. Without `truth` it includes the noise, and then
        error = bias_squared + variance exactly.
    variance : float
        The variance of the predictions over the resamples.
    noise : float or None
        The mean squared difference of `y_test` and `truth`, if given. The three terms then sum to the
        error in expectation.
    predictions : ndarray of shape (resamples, test rows)
    """

    error: float
    bias_squared: float
    variance: float
    noise: float | None
    predictions: Floats = field(repr=False)


def bias_variance(
    model: Any,
    X: Any,
    y: Any,
    X_test: Any,
    y_test: Any,
    sample_weight: Any = None,
    *,
    truth: Any = None,
    n_resamples: int = 100,
    random_state: Any = 0,
) -> BiasVariance:
    """Refit a regressor on bootstrap samples of (X, y), and decompose its squared error on the test rows.

    Underfitting appears as bias, and overfitting as variance.

    Parameters
    ----------
    model : regressor or pipeline
        It is cloned for each fit.
    X, y, X_test, y_test
        The training and test data.
    sample_weight : array-like of shape (n,), optional
        Frequency weights of the training rows. Their sum is the size of each bootstrap sample.
    truth : array-like, optional
        E[y | x] on the test rows, which is known for simulated data. It separates the noise from the bias.
    n_resamples : int
    random_state : int, RandomState or None
        Seeds the samples.

    Examples
    --------
    >>> import convexlearn as cl
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> result = bias_variance(cl.LSSVR(kernel="linear"), X[::2], y[::2], X[1::2], y[1::2], n_resamples=20)
    >>> result.bias_squared > result.variance
    True
    """
    if not is_regressor(model) or get_tags(model).input_tags.pairwise:
        raise ValueError("bias_variance requires a regressor, and does not support a precomputed kernel.")
    check_number(n_resamples, "n_resamples", low=2, ends="left", kind=Integral)
    y_test = _check_targets(y_test, "y_test")
    bias_reference = y_test if truth is None else _check_targets(truth, "truth")
    check_consistent_length(X_test, y_test, bias_reference)
    weight, rng = check_weights(sample_weight, len(y)), check_random_state(random_state)
    sample_size = round(weight.sum())
    if sample_weight is not None and not 2 <= sample_size <= MAX_SAMPLE_SIZE:
        raise ValueError(
            f"sample_weight is a frequency weight, so each bootstrap sample would have {sample_size:,} rows. "
            f"Scale it to sum to {len(y):,}."
        )
    samples = (
        resample(X, y, n_samples=sample_size, sample_weight=weight, random_state=rng)
        for _ in range(n_resamples)
    )
    predictions = np.array([np.ravel(clone(model).fit(*sample).predict(X_test)) for sample in samples])
    return BiasVariance(
        error=float(np.mean((predictions - y_test) ** 2)),
        bias_squared=float(np.mean((predictions.mean(axis=0) - bias_reference) ** 2)),
        variance=float(predictions.var(axis=0).mean()),
        noise=None if truth is None else float(np.mean((y_test - bias_reference) ** 2)),
        predictions=predictions,
    )


def _check_targets(values: Any, name: str) -> Floats:
    return column_or_1d(check_array(values, ensure_2d=False, dtype=np.float64, input_name=name))
