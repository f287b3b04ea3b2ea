"""The empirical and the structural risk of a fitted model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_consistent_length, column_or_1d

from convexlearn.arrays import Floats
from convexlearn.estimators.data import check_weights
from convexlearn.estimators.parameters import check_choice, check_number
from convexlearn.estimators.wrappers import get_final_estimator
from convexlearn.theory import losses
from convexlearn.theory.inspection import (
    check_binary_classifier,
    compute_squared_norm,
    encode_labels,
    get_epsilon,
)

_CLASSIFICATION_LOSSES = ("zero_one", "hinge", "logarithmic")
_REGRESSION_LOSSES = ("squared", "absolute", "epsilon_insensitive")


def empirical_risk(
    model: Any, X: Any, y: Any, loss: str | Callable[..., Any] | None = None, sample_weight: Any = None
) -> float:
    """The mean loss of a fitted model. On held-out rows it estimates the risk, which is the expected loss.

    Parameters
    ----------
    model : fitted estimator or pipeline
    X, y
    loss : str or callable, optional
        "zero_one", the default for a classifier, "hinge" or "logarithmic". "squared", the default for a
        regressor, "absolute", or "epsilon_insensitive" with the model's own ε. A callable takes y and the
        predictions, and returns a loss for each row.
    sample_weight : array-like of shape (n,), optional

    Examples
    --------
    >>> import convexlearn as cl
    >>> svm = cl.HardMarginSVC(kernel="linear").fit([[-1], [1]], ["no", "yes"])
    >>> cl.theory.empirical_risk(svm, [[-2], [0.5]], ["no", "yes"], "hinge")
    0.25
    """
    y = column_or_1d(y)
    check_consistent_length(X, y)
    weight = check_weights(sample_weight, len(y))
    values = loss(y, model.predict(X)) if callable(loss) else _compute_named_loss(model, X, y, loss)
    if np.shape(values) != y.shape:
        raise ValueError(f"loss must return one value for each of {len(y)} rows, got {np.shape(values)}.")
    return float(np.average(np.asarray(values)[weight > 0], weights=weight[weight > 0]))


def structural_risk(
    model: Any,
    X: Any,
    y: Any,
    loss: str | Callable[..., Any] | None = None,
    sample_weight: Any = None,
    *,
    strength: float,
) -> float:
    """The empirical risk plus the regularization term λ · ½‖w‖², where λ is `strength`.

    `SVC`, `SVR` and `LogisticRegression` minimize this for their own loss with λ = 1 / (Cn), and the
    least-squares SVM with λ = 2 / (Cn). The other parameters are as in `empirical_risk`.
    """
    penalty = (
        check_number(strength, "strength", ends="left") * compute_squared_norm(get_final_estimator(model)) / 2
    )
    return empirical_risk(model, X, y, loss, sample_weight) + penalty


def _compute_named_loss(model: Any, X: Any, y: Any, loss: str | None) -> Floats:
    names = _CLASSIFICATION_LOSSES if is_classifier(model) else _REGRESSION_LOSSES
    name = names[0] if loss is None else check_choice(loss, "For this model, loss", names)
    if name in ("hinge", "logarithmic"):
        return _compute_score_loss(model, X, y, name)
    if name != "epsilon_insensitive":
        return getattr(losses, f"{name}_loss")(y, model.predict(X))
    if (epsilon := get_epsilon(model)) is None:
        raise ValueError(
            "This model has no epsilon. Pass loss=lambda y, f: epsilon_insensitive_loss(y, f, epsilon)."
        )
    return losses.epsilon_insensitive_loss(y, model.predict(X), epsilon)


def _compute_score_loss(model: Any, X: Any, y: Any, name: str) -> Floats:
    has_probabilities = name == "logarithmic" and hasattr(model, "predict_proba")
    scores = model.predict_proba(X) if has_probabilities else model.decision_function(X)
    class_indices = encode_labels(model, y)
    if has_probabilities:
        with np.errstate(divide="ignore"):
            return -np.log(scores[np.arange(len(y)), class_indices])
    check_binary_classifier(model, f"The {name} loss of a decision function")
    return getattr(losses, f"{name}_loss")(2 * class_indices - 1, scores)
