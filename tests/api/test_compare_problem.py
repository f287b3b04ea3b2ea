"""`compare` on a user's CVXPY problem."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.svm import SVC

import convexlearn as cl

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
y = np.where(X[:, 0] + rng.normal(size=40) > 0, 1, -1)


def build_svm(X=X, y=y):
    f = cl.Function(X, gamma=0.5)
    return f, cp.Problem(cp.Minimize(f.squared_norm / 2 + cp.sum(cp.pos(1 - cp.multiply(y, f(X))))))


def compute_libsvm_objective(X=X, y=y):
    svm = SVC(gamma=0.5, tol=1e-9).fit(X, y)
    values = svm.decision_function(svm.support_vectors_) - svm.intercept_
    return np.abs(svm.dual_coef_).sum() - svm.dual_coef_[0] @ values / 2


def test_both_forms_reach_libsvms_objective_under_each_solver():
    table = cl.compare(build_svm()[1])
    assert {"auto", "CLARABEL", "OSQP", "SCS"} <= set(table["solver"])
    assert set(table["form"]) == {"primal", "dual"}
    assert not any(table["reason"])
    assert table["objective"] == pytest.approx(compute_libsvm_objective(), rel=1e-6)


def test_the_problem_keeps_its_solution():
    f, problem = build_svm()
    cl.compare(problem, solvers=["auto", "CLARABEL"])
    assert (problem.status, f.b.value) == (None, None)
    cl.solve(problem)
    expected = f.predict(X)
    cl.compare(problem, solvers="SCS")
    assert np.array_equal(f.predict(X), expected)


def test_a_maximum_has_the_same_sign_in_both_forms():
    x, limit = cp.Variable(), cp.Parameter(value=2.0)
    table = cl.compare(cp.Problem(cp.Maximize(cp.log(x)), [x <= limit]), solvers=["auto", "SCS"])
    assert table["objective"] == pytest.approx(np.log(2), rel=1e-6)


def test_a_dual_that_cannot_be_derived_is_a_row_with_its_reason():
    x = cp.Variable(2)
    dual, primal = cl.compare(cp.Problem(cp.Maximize(cp.geo_mean(x)), [cp.sum(x) <= 2]), solvers="auto")
    assert "geo_mean" in dual["reason"]
    assert primal["objective"] == pytest.approx(1, rel=1e-6)


def test_invalid_arguments_are_rejected():
    with pytest.raises(TypeError, match="holds its own data"):
        cl.compare(build_svm()[1], X, y)
    with pytest.raises(TypeError, match="training data"):
        cl.compare(cl.SVC())
    with pytest.raises(cl.NotConvexError):
        cl.compare(cp.Problem(cp.Maximize(cp.abs(cp.Variable()))))


@pytest.mark.slow
def test_a_large_problem_is_solved_in_another_process():
    X_large = rng.normal(size=(1500, 3))
    y_large = np.where(X_large[:, 0] > 0, 1, -1)
    table = cl.compare(build_svm(X_large, y_large)[1], solvers="auto", max_time=120)
    assert table["objective"] == pytest.approx(compute_libsvm_objective(X_large, y_large), rel=1e-5)
