"""Generalization bounds for a fitted binary classifier."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.estimators.data import check_weights
from convexlearn.estimators.wrappers import get_final_estimator
from convexlearn.kernels.training import build_training_matrix
from convexlearn.table import Table
from convexlearn.theory.ball import compute_enclosing_ball
from convexlearn.theory.inspection import (
    check_binary_classifier,
    compute_squared_norm,
    get_kernel,
    transform_rows,
)
from convexlearn.theory.risk import empirical_risk
from convexlearn.theory.vc import compute_kernel_vc_dimension, vc_bound

HEURISTIC_NOTE = (
    "The radius-margin bound holds for a margin fixed in advance. With a fitted margin it is a heuristic."
)


@dataclass(frozen=True, repr=False)
class BoundsReport:
    """Three bounds on a classifier's error probability.

    Attributes
    ----------
    n, eta, empirical_risk : float
        The number of rows, the probability that a VC bound fails, and the training error rate.
    vc_dimension, vc_bound : float
        h of the kernel's hypothesis class, `math.inf` if it is infinite or unknown, and its bound.
    radius, margin : float
        R of the minimum enclosing ball of the rows in feature space, and 2 / ‖w‖.
    margin_dimension, radius_margin_bound : float
        h = min(⌈R²‖w‖²⌉, d) + 1 for a feature space of d dimensions, and its bound.
    support_vector_bound : float
        The fraction of support vectors. Removing any other row does not change the model, so this bounds the
        leave-one-out error, whose expectation is the risk of training on n − 1 rows.
    """

    n: float
    eta: float
    empirical_risk: float
    vc_dimension: float
    vc_bound: float
    radius: float
    margin: float
    margin_dimension: float
    radius_margin_bound: float
    support_vector_bound: float

    @property
    def vacuous(self) -> tuple[str, ...]:
        """The names of the bounds that are 1 or more, and so hold for any classifier."""
        names = ("vc_bound", "radius_margin_bound", "support_vector_bound")
        return tuple(name for name in names if getattr(self, name) >= 1)

    def to_table(self) -> Table:
        """Return a table with one row for each bound."""
        risk = f"the risk, with probability {1 - self.eta:g}"
        bounds = [
            ("VC dimension", self.vc_dimension, self.vc_bound, risk),
            ("radius-margin", self.margin_dimension, self.radius_margin_bound, risk),
            ("support vectors", None, self.support_vector_bound, "the leave-one-out error"),
        ]
        return Table(
            ["from", "h", "bound", "verdict", "on"],
            [(name, h, bound, classify_bound(bound), subject) for name, h, bound, subject in bounds],
            f"{self.n:g} rows, training error {self.empirical_risk:.4g}, radius {self.radius:.4g}, "
            f"margin {self.margin:.4g}",
            HEURISTIC_NOTE,
            {"bound": ".4g"},
        )

    def __repr__(self) -> str:
        return repr(self.to_table())

    def _repr_html_(self) -> str:
        return self.to_table()._repr_html_()


def classify_bound(bound: float) -> str:
    """Classify a bound on the error probability by the thresholds 0.5 and 1."""
    return "vacuous" if bound >= 1 else "no better than a coin" if bound >= 0.5 else "informative"


def model_bounds(model: Any, X: Any, y: Any, sample_weight: Any = None, *, eta: float = 0.05) -> BoundsReport:
    """The VC, radius-margin and support-vector-count bounds of a fitted two-class SVM.

    The radius-margin bound is proved for a margin fixed in advance. With the fitted w it is a heuristic.

    Parameters
    ----------
    model : fitted classifier, or a pipeline that ends in one
    X, y, sample_weight
        The training data.
    eta : float
        The probability that a VC bound fails.

    Examples
    --------
    >>> import convexlearn as cl
    >>> X, y = [[-2], [-1], [1], [2]], [0, 0, 1, 1]
    >>> report = cl.theory.model_bounds(cl.HardMarginSVC(kernel="linear").fit(X, y), X, y)
    >>> report.support_vector_bound, report.vacuous
    (0.5, ('vc_bound', 'radius_margin_bound'))
    """
    check_binary_classifier(model, "model_bounds")
    learner, weight = get_final_estimator(model), check_weights(sample_weight, len(y))
    if not hasattr(learner, "solution_") or not hasattr(learner, "support_"):
        raise ValueError(
            f"model_bounds requires a convexlearn support vector classifier, got {type(learner).__name__}."
        )
    if learner.solution_.n_rows != len(weight):
        raise ValueError(
            f"The model was fitted on {learner.solution_.n_rows} rows, but y has {len(weight)}. Pass its training data."
        )
    risk, n = empirical_risk(model, X, y, sample_weight=weight), float(weight.sum())
    h, (radius, margin_h) = compute_model_vc_dimension(model), compute_radius_and_dimension(model, X, weight)
    return BoundsReport(
        n=n,
        eta=eta,
        empirical_risk=risk,
        vc_dimension=h,
        vc_bound=vc_bound(risk, h, n, eta),
        radius=radius,
        margin=learner.margin_,
        margin_dimension=margin_h,
        radius_margin_bound=vc_bound(risk, margin_h, n, eta),
        support_vector_bound=float(weight[np.sort(learner.support_)].sum()) / n,
    )


def compute_model_vc_dimension(model: Any) -> float:
    """Return the VC dimension of a fitted model's hypothesis class, or infinity if it is unknown."""
    learner = get_final_estimator(model)
    # A model with a callable kernel on strings or objects has no n_features_in_.
    return compute_kernel_vc_dimension(get_kernel(learner), getattr(learner, "n_features_in_", 0)) or math.inf


def compute_radius_and_dimension(model: Any, X: Any, weight: Floats) -> tuple[float, float]:
    """Return the enclosing ball's radius R, and h = min(⌈R²‖w‖²⌉, d) + 1."""
    learner, rows = get_final_estimator(model), np.flatnonzero(weight)
    kernel, X = get_kernel(learner), transform_rows(model, X)[rows]
    radius = compute_enclosing_ball(
        build_training_matrix(kernel, X[:, rows] if kernel.name == "precomputed" else X, weight[rows])
    ).radius
    # The factor stops rounding error from raising an integer to the next one.
    ratio = math.ceil(radius**2 * compute_squared_norm(learner) * (1 - 1e-9))
    return radius, min(ratio + 1, compute_model_vc_dimension(model))
