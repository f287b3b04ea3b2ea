"""scikit-learn's `LinearSVC`, whose intercept is the penalized weight of a constant column."""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from sklearn.svm import LinearSVC
from sklearn.utils.validation import check_is_fitted

from convexlearn.canonicalization.model import LinearFunction
from convexlearn.certificates.report import KKTReport
from convexlearn.estimators.svm import SVC
from convexlearn.estimators.task import Task
from convexlearn.formulations.base import Formulation, Gram, Vector, build_problem
from convexlearn.verification.candidate_reports import certify_candidate
from convexlearn.verification.candidates import Candidate, CandidateCheck, UnverifiableError, to_dense
from convexlearn.verification.fitted_models import require_same_layout


def _build_hinge_dual(K: Gram, y: Vector, C: Vector) -> cp.Problem:
    """Return the dual of min ½‖w‖² + Σ C_i max(0, 1 − y_i ⟨w, x_i⟩). With no free intercept it has no equality."""
    alpha = cp.Variable(y.size, name="alpha")
    objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2
    return build_problem(cp.Maximize(objective), lower=alpha >= 0, upper=alpha <= C)


def _build_squared_hinge_dual(K: Gram, y: Vector, C: Vector) -> cp.Problem:
    """Return the dual of min ½‖w‖² + Σ C_i max(0, 1 − y_i ⟨w, x_i⟩)²."""
    alpha = cp.Variable(y.size, name="alpha")
    objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2 - cp.sum(alpha**2 / C) / 4
    return build_problem(cp.Maximize(objective), lower=alpha >= 0)


_DUALS = {"hinge": _build_hinge_dual, "squared_hinge": _build_squared_hinge_dual}


def certify_linear_svc(
    model: LinearSVC, X: Any, y: Any, sample_weight: Any, tol: float
) -> dict[Any, KKTReport]:
    """Return a report on each class against the rest, or on the one problem of two classes."""
    check_is_fitted(model)
    if model.penalty != "l2" or model.multi_class != "ovr":
        raise UnverifiableError('A LinearSVC can be verified only with penalty="l2" and multi_class="ovr".')
    estimator = SVC(kernel="linear", class_weight=model.class_weight)
    data = estimator.prepare_data(X, y, sample_weight)
    require_same_layout(model, estimator)
    X, weights, intercept = data.X, to_dense(model.coef_), "no intercept"
    if model.fit_intercept:
        scaling = model.intercept_scaling
        column = np.full((X.shape[0], 1), float(scaling))
        X = sp.hstack([X, column], format="csr") if sp.issparse(X) else np.hstack([X, column])
        weights = np.column_stack([weights, model.intercept_ / scaling])
        intercept = f"the intercept penalized by ½(b/{scaling:g})²"
    elif np.any(model.intercept_):
        raise UnverifiableError("fit_intercept is False, but intercept_ is not zero.")
    is_binary = len(data.classes) == 2
    title = f"LinearSVC, {model.loss.replace('_', ' ')} loss, {intercept}"
    formulation = Formulation(
        title + ("" if is_binary else ", one against the rest"), None, _DUALS[model.loss]
    )
    K, reports = Gram(X, "linear"), {}
    for code, w in zip([1] if is_binary else range(len(data.classes)), weights, strict=True):
        is_positive = data.y == code
        # Against the rest, LIBLINEAR applies a class weight only to the one class.
        weight = np.where(is_positive | is_binary, data.weight, data.sample_weight)
        instance = formulation.bind(K, y=np.where(is_positive, 1.0, -1.0), C=model.C * weight)
        check = CandidateCheck(Task(instance, data.rows, data.n_rows), Candidate(LinearFunction(w)), tol)
        reports[data.classes.tolist()[code], "rest"] = certify_candidate(check)
    return reports
