"""Subclasses of `KernelClassifier` and `KernelRegressor`, against scikit-learn and Clarabel."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC, SVR, NuSVR
from sklearn.utils.estimator_checks import parametrize_with_checks

import convexlearn as cl

X, LABELS = make_blobs(45, centers=3, cluster_std=1.5, random_state=0)
TARGETS = np.sin(X[:, 0]) + 3


class Hinge(cl.KernelClassifier):
    C: float = 1.0

    def dual_problem(self, K, y, weight):
        alpha = cp.Variable(len(y))
        objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2
        return cp.Problem(cp.Maximize(objective), [alpha >= 0, alpha <= self.C * weight, y @ alpha == 0])

    def primal_problem(self, Phi, y, weight):
        w, b, xi = cp.Variable(Phi.shape[1]), cp.Variable(), cp.Variable(len(y))
        objective = cp.sum_squares(w) / 2 + self.C * weight @ xi
        return cp.Problem(cp.Minimize(objective), [cp.multiply(y, Phi @ w + b) >= 1 - xi, xi >= 0])


class Mismatched(Hinge):
    def primal_problem(self, Phi, y, weight):
        return super().primal_problem(Phi, y, 2 * weight)


class Logistic(cl.KernelClassifier):
    def dual_problem(self, K, y, weight):
        p = cp.Variable(len(y))
        beta = cp.multiply(y * weight, p)
        objective = weight @ (cp.entr(p) + cp.entr(1 - p)) - 0.5 * cp.quad_form(beta, K)
        return cp.Problem(cp.Maximize(objective), [cp.sum(beta) == 0])


class Ridge(cl.KernelRegressor):
    def __init__(self, penalty=1.0, gamma=0.5):
        self.penalty, self.gamma = penalty, gamma

    def dual_problem(self, K, y, weight):
        a = cp.Variable(len(y))
        return cp.Problem(
            cp.Minimize(cp.quad_form(a, K) - 2 * y @ a + self.penalty * cp.sum(cp.square(a) / weight))
        )


class CallbackRegressor(cl.KernelRegressor):
    build_dual: object = None

    def dual_problem(self, K, y, weight):
        return self.build_dual(K, y, cp.Variable(len(y)))


@parametrize_with_checks([Hinge(), Ridge()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    "method", [{}, {"form": "primal"}, {"form": "primal", "solver": "OSQP"}, {"solver": "SCS"}]
)
def test_a_custom_hinge_loss_matches_libsvm(kernel, method):
    model = pickle.loads(pickle.dumps(clone(Hinge(C=2, kernel=kernel, **method)).fit(X, LABELS)))
    expected = SVC(C=2, kernel=kernel, tol=1e-10).fit(X, LABELS).decision_function(X)
    assert model.decision_function(X) == pytest.approx(expected, abs=1e-4)
    assert "general" not in model.solver_
    assert cl.check_kkt(model, X, LABELS)


def test_a_primal_of_another_problem_is_detected():
    with pytest.raises(cl.NotCertifiedError, match="each other's duals"):
        Mismatched(form="primal").fit(X, LABELS)


def test_a_custom_init_and_a_dual_without_an_equality_are_supported():
    search = GridSearchCV(Ridge(), {"penalty": [0.01, 100]}, cv=3).fit(X, TARGETS)
    expected = KernelRidge(alpha=0.01, kernel="rbf", gamma=0.5).fit(X, TARGETS).predict(X)
    assert search.predict(X) == pytest.approx(expected)
    assert cl.check_kkt(search.best_estimator_, X, TARGETS)
    with pytest.raises(ValueError, match="No primal"):
        Ridge().primal(X, TARGETS)


def test_an_unsupported_dual_goes_to_a_general_solver():
    y = LABELS == 0
    model = Logistic(kernel="linear").fit(X, y)
    assert model.solver_.startswith("CLARABEL (a general solver, because")
    expected = LogisticRegression(tol=1e-10).fit(X, y).decision_function(X)
    assert model.decision_function(X) == pytest.approx(expected, abs=1e-3)
    assert model.kkt_.dual_objective <= model.kkt_.primal_objective
    assert cl.check_kkt(model, X, y)
    assert not cl.check_kkt(model, X, LABELS == 1)
    assert Logistic().fit(X, LABELS).score(X, LABELS) > 0.6


@pytest.mark.parametrize("needs_general_solver", [False, True])
@pytest.mark.parametrize(("scale", "sign"), [(1, 1), (3, 1), (0.5, -1)])
def test_a_regression_is_the_same_however_its_dual_is_scaled(scale, sign, needs_general_solver):
    def build_dual(K, y, a):
        cost = scale * (cp.quad_form(a, K) / 2 - sign * y @ a + 0.1 * cp.norm1(a))
        return cp.Problem(
            cp.Minimize(cost),
            [a >= -1, a <= 1, 2 * cp.sum(a) == 0] + [cp.norm2(a) <= 99] * needs_general_solver,
        )

    model = CallbackRegressor(build_dual=build_dual).fit(X, TARGETS)
    assert ("general" in model.solver_) == needs_general_solver
    assert model.predict(X) == pytest.approx(SVR(tol=1e-10).fit(X, TARGETS).predict(X), abs=1e-4)


class Reversed(cl.KernelClassifier):
    C: float = 1.0
    needs_general_solver: bool = False

    def dual_problem(self, K, y, weight):
        a = cp.Variable(len(y), bounds=[0, self.C])
        objective = cp.sum(a) - cp.quad_form(cp.multiply(-y, a), K) / 2
        return cp.Problem(
            cp.Maximize(objective), [y @ a == 0] + [cp.sum(a) <= 99] * self.needs_general_solver
        )


@pytest.mark.parametrize("needs_general_solver", [False, True])
def test_a_classifier_is_the_same_whichever_sign_beta_has(needs_general_solver):
    expected = SVC(tol=1e-10).fit(X, LABELS == 0).decision_function(X)
    assert Reversed(needs_general_solver=needs_general_solver).fit(X, LABELS == 0).decision_function(
        X
    ) == pytest.approx(expected, abs=1e-4)


def test_an_unbounded_dual_is_explained():
    with pytest.raises(cl.InfeasibleError, match="dual is unbounded"):
        Reversed(C=np.inf, kernel="linear").fit(X, LABELS == 0)


def test_a_penalized_intercept_is_found_through_its_own_variable():
    def build_dual(K, y, a):
        t = cp.Variable()
        return cp.Problem(
            cp.Maximize(y @ a - (cp.quad_form(a, K) + cp.sum_squares(a) + t**2) / 2), [cp.sum(a) == t]
        )

    expected = KernelRidge(kernel="poly", degree=1, gamma=1, coef0=1).fit(X, TARGETS).predict(X)
    assert CallbackRegressor(build_dual=build_dual, kernel="linear").fit(X, TARGETS).predict(
        X
    ) == pytest.approx(expected, abs=1e-5)


IS_ODD = np.arange(45) % 2


@pytest.mark.parametrize(
    ("build_dual", "reason"),
    [
        (lambda K, y, a: (cp.sum_squares(a - y), []), "exactly once"),
        (lambda K, y, a: (cp.quad_form(a, cl.Gram(X[::-1])) - y @ a, []), "given K"),
        (lambda K, y, a: (cp.sum_squares(K.features.T @ a) - y @ a, []), "a factor of K"),
        (lambda K, y, a: (cp.sum_squares(K @ a - y), []), "exactly once"),
        (lambda K, y, a: (-y @ a, [cp.quad_form(a, K) <= 1]), "exactly once"),
        (lambda K, y, a: (cp.quad_form(a, K) - y @ a + cp.exp(cp.sum(a)), []), "hides the intercept"),
        (lambda K, y, a: (cp.quad_form(a, K) - y @ a, [IS_ODD @ a == 1, (1 - IS_ODD) @ a == -1]), "together"),
    ],
)
def test_a_dual_with_no_decision_function_is_rejected(build_dual, reason):
    def build_problem(K, y, a):
        cost, constraints = build_dual(K, y, a)
        return cp.Problem(cp.Minimize(cost), constraints)

    with pytest.raises(ValueError, match=f"No decision function.*{reason}"):
        CallbackRegressor(build_dual=build_problem).fit(X, TARGETS)


def test_a_missing_or_wrong_method_is_named():
    with pytest.raises(NotImplementedError, match="dual_problem"):
        cl.KernelClassifier().fit(X, LABELS)
    with pytest.raises(TypeError, match=r"cvxpy\.Problem"):
        CallbackRegressor(build_dual=lambda K, y, a: None).fit(X, TARGETS)


class BoundedSum(cl.KernelClassifier):
    """The hinge-loss dual with an upper bound on the sum of alpha."""

    max_sum: float = 1.0

    def dual_problem(self, K, y, weight):
        alpha = cp.Variable(len(y), name="alpha")
        objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2
        constraints = [alpha >= 0, alpha <= weight, y @ alpha == 0, cp.sum(alpha) <= self.max_sum]
        return cp.Problem(cp.Maximize(objective), constraints)


class NuTube(cl.KernelRegressor):
    def dual_problem(self, K, y, weight):
        alpha, alpha_star = cp.Variable(len(y), name="alpha"), cp.Variable(len(y), name="alpha_star")
        box = [alpha >= 0, alpha_star >= 0, alpha <= weight, alpha_star <= weight]
        sums = [cp.sum(alpha - alpha_star) == 0, cp.sum(alpha + alpha_star) <= 0.3 * weight.sum()]
        return cp.Problem(
            cp.Maximize(y @ (alpha - alpha_star) - cp.quad_form(alpha - alpha_star, K) / 2), box + sums
        )


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
@pytest.mark.parametrize("max_sum", [5.3, 1000])
def test_a_scalar_inequality_runs_our_solvers_whether_or_not_it_is_active(max_sum, solver):
    y = LABELS == 0
    model = BoundedSum(max_sum=max_sum, gamma=0.5, solver=solver).fit(X, y)
    dual = model.dual(X, y)
    assert model.kkt_.dual_objective == pytest.approx(dual.solve(cp.CLARABEL), rel=1e-7)
    assert model.intercept_[0] == pytest.approx(dual.constraints[2].dual_value, abs=1e-4)
    assert "general" not in model.solver_
    assert len(model.support_) < len(X)
    assert cl.check_kkt(model, X, y)


def test_a_regression_with_a_scalar_inequality_is_nu_svr():
    model = NuTube(gamma=0.5).fit(X, TARGETS)
    assert "general" not in model.solver_
    expected = NuSVR(nu=0.3, gamma=0.5, tol=1e-9).fit(X, TARGETS)
    assert model.predict(X) == pytest.approx(expected.predict(X), abs=1e-5)


def test_an_optimum_of_another_active_set_fails_the_check():
    model = BoundedSum(max_sum=1000, gamma=0.5).fit(X, LABELS == 0)
    assert not cl.check_kkt(model.set_params(max_sum=5.3), X, LABELS == 0)
