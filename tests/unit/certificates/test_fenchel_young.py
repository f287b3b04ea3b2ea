"""`certify_point` on problems built by hand: it passes the optimum, fails other points, and names the condition."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from clarabel_comparison import TIGHT_OPTIONS
from sklearn.base import is_classifier
from textbook import (
    LEARNERS,
    LEAST_SQUARES_LEARNERS,
    assert_kkt,
    build_model,
    compute_gram,
    compute_objectives,
    get_dual_coefficients,
    make_rows,
)

import convexlearn as cl
from convexlearn.certificates.fenchel_young import certify_point
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.smooth import SmoothPoint, SmoothProblem
from convexlearn.problems.terms.losses import ExponentialLoss, LogisticLoss, SquaredLoss

each_kernel = pytest.mark.parametrize("kernel", ["linear", "rbf"])
each_learner = pytest.mark.parametrize("learner", LEARNERS)


def build_box_problem(model, X, y):
    """Return the textbook dual. SVR has the variables α for every row, and then α*."""
    rows, C = np.arange(len(y)), getattr(model, "C", np.inf)
    if isinstance(model, LEAST_SQUARES_LEARNERS):
        scale, linear, curvature, lower, upper = np.ones(len(y)), -y, 1 / C, -np.inf, np.inf
    elif is_classifier(model):
        scale, linear, curvature, lower, upper = y, -1.0, 0.0, 0.0, C
    else:
        rows, scale = np.tile(rows, 2), np.repeat([1.0, -1.0], len(y))
        linear, curvature, lower, upper = model.epsilon - scale * y[rows], 0.0, 0.0, C
    fields = (np.full(len(rows), entries) for entries in (linear, curvature, lower, upper))
    if model.kernel == "linear":
        ridge, matrix = np.append(np.ones(X.shape[1]), 0), {"features": FeatureMatrix(X)}
    else:
        ridge, matrix = np.zeros(1), {"gram": cl.Gram(X, "rbf", gamma=model.gamma).matrix}
    return BoxQP(*fields, rows, scale, scale[:, None], ridge, np.zeros(len(ridge)), **matrix)


def build_point(problem, model, X):
    """Return a fitted model's z and θ. The last entry of θ is b."""
    beta = get_dual_coefficients(model, len(X))
    z = np.maximum(problem.scale * beta[problem.rows], problem.lower)
    return z, np.append(X.T @ beta if model.kernel == "linear" else [], model.intercept_)


def find_optimum(learner, kernel):
    """Return a problem, and a point that satisfies the textbook KKT conditions."""
    X, y = make_rows(learner)
    model = build_model(learner, kernel).fit(X, y)
    assert_kkt(model, X, y)
    problem = build_box_problem(model, X, y)
    return problem, *build_point(problem, model, X)


def get_violated_conditions(problem, z, theta):
    report = certify_point(problem, Point(z, theta), 1e-6)
    assert not report.ok
    assert all(name.replace("_", " ") in repr(report).splitlines()[0] for name in report.violated)
    return report.violated


@each_kernel
@each_learner
def test_the_optimum_passes(learner, kernel):
    problem, z, theta = find_optimum(learner, kernel)
    assert certify_point(problem, Point(z, theta), 1e-10).ok


@each_kernel
@each_learner
@pytest.mark.parametrize("step", [-1e-2, 1e-2])
def test_a_perturbed_intercept_fails(learner, kernel, step):
    problem, z, theta = find_optimum(learner, kernel)
    theta[-1] += step
    is_hard = learner in (cl.HardMarginSVC, cl.HardTubeSVR)
    expected = "primal_feasibility" if is_hard else "complementarity"
    assert expected in get_violated_conditions(problem, z, theta)


@each_learner
def test_a_perturbed_weight_fails_stationarity(learner):
    problem, z, theta = find_optimum(learner, "linear")
    theta[0] += 0.05
    assert {"stationarity", "relative_gap"} <= set(get_violated_conditions(problem, z, theta))


@each_kernel
@each_learner
def test_unbalanced_multipliers_fail_dual_feasibility(learner, kernel):
    problem, z, theta = find_optimum(learner, kernel)
    z[np.abs(z).argmax()] *= 0.99
    assert "dual_feasibility" in get_violated_conditions(problem, z, theta)


@each_kernel
@pytest.mark.parametrize(
    ("learner", "side"), [(learner, -1) for learner in LEARNERS[:4]] + [(cl.SVC, 1), (cl.SVR, 1)]
)
def test_a_multiplier_outside_its_bounds_fails_and_its_index_is_reported(learner, side, kernel):
    problem, z, theta = find_optimum(learner, kernel)
    index = np.flatnonzero(z == (problem.lower if side < 0 else problem.upper))[-1]
    z[index] += side * 1e-3
    assert get_violated_conditions(problem, z, theta) == ("dual_feasibility",)
    worst = certify_point(problem, Point(z, theta), 1e-6).worst_rows[0]
    assert (worst.row, worst.condition) == (index, "dual_feasibility")


@each_kernel
@each_learner
@pytest.mark.parametrize("factor", [0.0, 0.99])
def test_a_multiple_of_the_optimum_fails(learner, kernel, factor):
    problem, z, theta = find_optimum(learner, kernel)
    assert get_violated_conditions(problem, factor * z, factor * theta)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("part", [0, 1])
def test_a_point_that_is_not_finite_fails(value, part):
    problem, *point = find_optimum(cl.SVC, "rbf")
    point[part][0] = value
    report = certify_point(problem, Point(*point), 1e-6)
    assert not report.ok
    assert "NaN or infinity" in repr(report)


@each_kernel
@pytest.mark.parametrize("learner", [cl.SVC, cl.SVR, cl.LSSVC, cl.LSSVR])
def test_a_suboptimal_point_has_the_textbook_objectives(learner, kernel):
    X, y = make_rows(learner)
    model, other = build_model(learner, kernel), build_model(learner, kernel, C=0.3).fit(X, y)
    problem = build_box_problem(model, X, y)
    report = certify_point(problem, Point(*build_point(problem, other, X)), 1e-6)
    beta = get_dual_coefficients(other, len(y))
    primal, dual, _ = compute_objectives(model, compute_gram(model, X), y, beta, other.intercept_[0])
    assert (report.primal_objective, report.dual_objective) == pytest.approx((primal, dual), rel=1e-10)
    assert report.relative_gap == pytest.approx((primal - dual) / primal, rel=1e-9)
    assert not report.ok
    assert replace(report, tol=report.passing_tol).ok


#: Each smooth loss of the labels y, as a term and as a CVXPY expression of the scores f.
SMOOTH_LOSSES = {
    "logistic": (lambda y: LogisticLoss(np.ones(len(y)), -y), lambda y, f: cp.logistic(-cp.multiply(y, f))),
    "exponential": (lambda y: ExponentialLoss(np.ones(len(y)), -y), lambda y, f: cp.exp(-cp.multiply(y, f))),
    "squared": (lambda y: SquaredLoss(np.ones(len(y)), shift=-y), lambda y, f: cp.square(f - y) / 2),
}


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(("ridge", "lasso"), [(0.0, 0.0), (0.5, 0.0), (0.0, 1.0), (0.5, 1.0)])
@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
def test_a_smooth_certificate_brackets_the_optimum_from_any_point(loss, ridge, lasso):
    rng, (X, y), (build_term, build_expression) = (
        np.random.default_rng(0),
        make_rows(cl.SVC),
        SMOOTH_LOSSES[loss],
    )
    theta = cp.Variable(4)
    w = theta[1:]
    cost = cp.sum(build_expression(y, X @ w + theta[0])) + lasso * cp.norm1(w) + ridge * cp.sum_squares(w) / 2
    optimum = cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL, **TIGHT_OPTIONS)
    problem, optimal_theta = SmoothProblem(FeatureMatrix(X), build_term(y), ridge, lasso), theta.value
    assert certify_point(problem, SmoothPoint(optimal_theta[:, None]), 1e-5).ok
    for size in np.geomspace(1e-4, 30, 40):
        theta.value = optimal_theta + size * rng.normal(size=4) * rng.integers(2, size=4)
        report = certify_point(problem, SmoothPoint(theta.value[:, None]), 1e-6)
        assert report.primal_objective == pytest.approx(cost.value, rel=1e-10)
        assert report.dual_objective <= optimum + 1e-7 or report.dual_feasibility > 1e-6
        assert not report.ok or cost.value <= optimum * (1 + 2e-6)


def test_a_row_whose_probability_underflows_counts_in_the_gap():
    # The rows of weight 1e-10 hold nearly all of the loss, which w[1] = 1.001 removes at a negligible penalty.
    X = np.array([[1, 0], [-1, 0], [-1e9, 2e9], [1e9, -2e9]])
    y, weight = np.array([1.0, -1, 1, -1]), np.array([1, 1, 1e-10, 1e-10])
    problem = SmoothProblem(FeatureMatrix(X), LogisticLoss(weight, -y), 0.0, lasso=0.01)
    upper_bound = weight @ np.logaddexp(0, -y * (X @ [2, 1.001])) + 0.01 * 3.001
    for first_weight in np.linspace(0.5, 4, 20):
        point = SmoothPoint(np.array([[0], [first_weight], [0]]))
        assert certify_point(problem, point, 1e-6).dual_objective <= upper_bound


def test_an_objective_of_zero_passes():
    X, _ = make_rows(cl.SVR)
    problem = SmoothProblem(FeatureMatrix(X), SquaredLoss(np.ones(len(X)), shift=-1.0), 0.0, lasso=1.0)
    assert certify_point(problem, SmoothPoint(np.array([[1.0], [0], [0], [0]])), 1e-6).ok
