"""`check_kkt`: restate the problem that a model claims to solve, and certify the model's solution."""

import math
import time
from dataclasses import replace
from typing import Any

import cvxpy as cp
from sklearn.base import is_regressor
from sklearn.svm import LinearSVC
from sklearn.utils.validation import check_is_fitted

from convexlearn.canonicalization.canonicalize import canonicalize
from convexlearn.certificates.report import STATED_PROBLEM, KKTReport
from convexlearn.errors import InfeasibleError, NotCertifiedError, NotConvexError, TooLargeError
from convexlearn.estimators.base import BaseConvexEstimator, CertifiedEstimator
from convexlearn.estimators.convex_estimator import ConvexEstimator
from convexlearn.estimators.custom import CustomKernelMachine
from convexlearn.estimators.parameters import check_number
from convexlearn.estimators.task import Task
from convexlearn.estimators.wrappers import get_final_estimator, transform_for_final_estimator
from convexlearn.pipeline.solve import check_problem
from convexlearn.pipeline.stored_solution import certify_stored
from convexlearn.runtime.threads import limit_blas_threads, map_in_threads
from convexlearn.solvers.budget import Budget
from convexlearn.verification.candidate_reports import certify_candidate
from convexlearn.verification.candidates import Candidate, CandidateCheck, UnverifiableError, parse_candidate
from convexlearn.verification.fitted_models import read_fitted_functions, require_same_layout
from convexlearn.verification.liblinear import certify_linear_svc
from convexlearn.verification.libsvm import build_equivalent_estimator, read_libsvm_functions
from convexlearn.verification.stated_problems import restore_solution

#: The timeout of the solve that tightens the dual bound of a scikit-learn model that has failed.
_BOUND_TIMEOUT_SECONDS = 10.0


def check_kkt(
    model: Any,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    tol: float = 1e-6,
    w: Any = None,
    b: Any = None,
    multipliers: Any = None,
    dual_coef: Any = None,
    pair: Any = None,
    **row_data: Any,
) -> KKTReport:
    """Check from scratch whether a model is the optimum of its problem on this data.

    The problem is stated anew from the model's parameters, and the solution is read from its public
    attributes. The optimal value lies between the report's two objectives, whether or not it passes.
    Where a scikit-learn model fails, the dual objective comes from a solve of at most 10 seconds, so
    the gap is the model's actual suboptimality. The residuals remain those of its own multipliers.

    Parameters
    ----------
    model : estimator or cvxpy.Problem
        One of these:

        - a fitted convexlearn model;
        - a fitted scikit-learn `SVC`, `SVR`, `NuSVC`, `NuSVR`, `OneClassSVM` or `LinearSVC`, whose
          parameters keep scikit-learn's meaning;
        - a `Pipeline` that ends in one of those, or a fitted search for one;
        - an estimator that only states the problem, for a candidate given below;
        - a solved convex `cvxpy.Problem`, with no data.
    X, y, sample_weight, **row_data
        As they were given to `fit`.
    tol : float
        The upper bound for the relative gap and for each residual.
    w, b : optional
        A candidate's weights and intercept. If left out, w follows from the multipliers, and b is the best.
        For a softmax, w has a row for each class, as `coef_` does.
    multipliers : array or dict, optional
        A candidate's dual variables, by their names in `dual(X, y)`. A plain array is the only dual
        variable, or α − α* where there are two. If left out, a dual point is found by solving.
    dual_coef : array, optional
        In place of `multipliers`, each row's coefficient β in f(x) = Σ β_i k(x_i, x) + b.
    pair : tuple of two labels, optional
        With more than two classes, the one problem to check. A candidate is positive on the second.

    Returns
    -------
    KKTReport
        True only if the solution is proved optimal. Where it cannot be verified, the report says why.

    Examples
    --------
    >>> import convexlearn as cl
    >>> svm, X, y = cl.HardMarginSVC(kernel="linear"), [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
    >>> cl.check_kkt(svm, X, y, w=[0.5, 0.5], b=-2).ok
    True
    >>> report = cl.check_kkt(svm, X, y, w=[1, 1], b=-4)
    >>> report.ok, round(report.primal_objective, 9), round(report.dual_objective, 9)
    (False, 1.0, 0.25)
    """
    check_number(tol, "tol")
    given = {"w": w, "b": b, "multipliers": multipliers, "dual_coef": dual_coef}
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(model, cp.Problem):
        if given or row_data or any(value is not None for value in (X, y, sample_weight, pair)):
            raise TypeError("A cvxpy.Problem contains its data and its solution, so give only tol with it.")
        return _check_problem(model, tol)
    if X is None:
        raise TypeError("Checking a model requires its training data: check_kkt(model, X, y).")
    model, X = get_final_estimator(model), transform_for_final_estimator(model, X)
    if row_data and not isinstance(model, CertifiedEstimator):
        raise TypeError(f"{type(model).__name__} takes no {', '.join(row_data)}.")
    try:
        with limit_blas_threads():
            if not isinstance(model, LinearSVC | ConvexEstimator):
                return _check_model(model, X, y, sample_weight, tol, given, pair, row_data)
            if given or pair is not None:
                raise TypeError(
                    f"A {type(model).__name__} is checked as fitted, without w, b, multipliers, dual_coef or pair."
                )
            if isinstance(model, ConvexEstimator):
                return _check_problem(restore_solution(model, X, y, sample_weight, **row_data), tol)
            return KKTReport.combine(certify_linear_svc(model, X, y, sample_weight, tol))
    except (UnverifiableError, NotConvexError, InfeasibleError) as error:
        return KKTReport.from_unverifiable(str(error), tol, type(model).__name__)


def _check_problem(problem: cp.Problem, tol: float) -> KKTReport:
    try:
        check_problem(problem, "check_kkt")
        with limit_blas_threads():
            return replace(certify_stored(canonicalize(problem), tol), problem=STATED_PROBLEM)
    except TooLargeError:
        raise
    except (ValueError, cp.SolverError) as error:
        return KKTReport.from_unverifiable(str(error), tol, STATED_PROBLEM)


def _check_model(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    tol: float,
    given: dict[str, Any],
    labels: Any,
    row_data: dict[str, Any],
) -> KKTReport:
    is_convexlearn = isinstance(model, BaseConvexEstimator)
    estimator, suffix = (
        (model.copy_unfitted(), "") if is_convexlearn else build_equivalent_estimator(model, X, y)
    )
    data = estimator.prepare_data(X, y, sample_weight, **row_data)
    data.matrix  # noqa: B018  (built once, before threads share it)
    is_custom, deadline = isinstance(estimator, CustomKernelMachine), time.time() + _BOUND_TIMEOUT_SECONDS

    def certify_task(task: Task, candidate: Candidate) -> KKTReport:
        report = certify_candidate(CandidateCheck(task, candidate, tol, is_custom, is_regressor(estimator)))
        if not (is_convexlearn or given or report.ok or report.unverifiable):
            report = _tighten_dual_bound(report, estimator, task, Budget(deadline=deadline))
        return replace(report, problem=report.problem + suffix)

    if given:
        task = estimator.build_task(data, data.find_pair(labels))
        return certify_task(task, parse_candidate(task, **given))
    check_is_fitted(model, msg="This %(name)s is not fitted. Fit it, or give w and b, or multipliers.")
    require_same_layout(model, estimator)
    functions = (
        read_fitted_functions(model, data)
        if is_convexlearn
        else read_libsvm_functions(model, data, sample_weight)
    )
    pairs = list(functions)
    if labels is not None:
        pairs = [pair for pair in pairs if sorted(pair or ()) == sorted(data.find_pair(labels) or ())]
    reports = map_in_threads(
        lambda pair: certify_task(estimator.build_task(data, pair), Candidate(functions[pair])), pairs
    )
    return KKTReport.combine(dict(zip(map(data.get_labels, pairs), reports, strict=True)))


def _tighten_dual_bound(
    report: KKTReport, estimator: BaseConvexEstimator, task: Task, budget: Budget
) -> KKTReport:
    """Return the report with the dual objective of a fresh solve, if that is a better lower bound."""
    try:
        optimum = estimator.solve_task(task, budget).kkt
    except ValueError, NotCertifiedError:
        return report
    primal, dual = report.primal_objective, optimum.dual_objective
    if not (optimum.ok and report.dual_objective < dual < primal < math.inf):
        return report
    return replace(report, dual_objective=dual, relative_gap=(primal - dual) / abs(primal or dual))
