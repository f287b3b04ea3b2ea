"""`check_kkt` judges every part of a candidate, and passes whatever `fit` or `solve` has certified."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn import linear_model, svm
from sklearn.datasets import load_breast_cancer

import convexlearn as cl

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
TARGETS = X @ [1.0, 2.0, -1.0] + rng.normal(size=40)
LABELS = np.where(TARGETS + rng.normal(size=40) > 0, 1, -1)
CANCER_X, CANCER_Y = (array[::3] for array in load_breast_cancer(return_X_y=True))


class EntropyClassifier(cl.KernelClassifier):
    """The dual of logistic regression with C=1, which is a cone program."""

    def dual_problem(self, K, y, weight):
        alpha = cp.Variable(len(y), name="alpha", nonneg=True)
        entropy = cp.sum(cp.entr(alpha) + cp.entr(1 - alpha))
        return cp.Problem(cp.Maximize(entropy - cp.quad_form(cp.multiply(y, alpha), K) / 2), [y @ alpha == 0])


@pytest.mark.parametrize("C", [1e-3, 1e4])
def test_dual_certified_by_solve_passes(C):
    dual = cl.SVC(kernel="linear", C=C).dual(CANCER_X, CANCER_Y)
    cl.solve(dual, solver="CLARABEL")
    cl.testing.assert_optimal(dual)


@pytest.mark.slow
@pytest.mark.parametrize("C", [1e4, 1e5])
def test_robust_svc_fitted_on_its_dual_passes(C):
    model = cl.RobustSVC(kernel="linear", C=C, form="dual").fit(CANCER_X, CANCER_Y)
    cl.testing.assert_optimal(model, CANCER_X, CANCER_Y)


def test_any_optimal_multipliers_of_a_degenerate_cone_program_pass():
    # With this radius w = 0 and b = 1. The two negative rows have alpha = 1, and the positive ones share a sum of 2.
    rows, y = X[:6], [-1, -1, 1, 1, 1, 1]
    model, primal = cl.RobustSVC(kernel="linear", radius=10), {"w": np.zeros(3), "b": 1}
    for shares in ([1, 1, 0, 0], [0.1, 0.2, 0.8, 0.9]):
        cl.testing.assert_optimal(model, rows, y, multipliers=[1, 1, *shares], **primal)
    assert not cl.check_kkt(model, rows, y, multipliers=[1, 1, 1, 0.5, 0, 0], **primal)


@pytest.mark.parametrize(
    "options", [{"constraints": {"signs": lambda v: v.w >= 0}}, {"penalty": "l1"}], ids=["signs", "l1"]
)
def test_any_optimal_multipliers_of_a_modified_svm_pass(options):
    # w = 0 and b = 1 are optimal. Each alpha below leaves the slope in w at 0.1 * (-1 + 0.4) or 0.1 * (-1 + 0.2).
    rows, y = [[1.0], [0.1], [0.2], [0.6]], [-1, 1, 1, 1]
    model = cl.SVC(kernel="linear", C=0.1, **options)
    for alpha in ([0.1, 0, 0.05, 0.05], [0.1, 0, 0.1, 0]):
        cl.testing.assert_optimal(model, rows, y, w=[0], b=1, multipliers=alpha)
    assert not cl.check_kkt(model, rows, y, w=[0], b=1, multipliers=[0.05, 0, 0.05, 0])


def test_distance_from_the_optimum_is_not_reported_as_stationarity():
    model = cl.LogisticRegression(penalty=lambda v: cp.norm2(v.w)).fit(X, LABELS)
    w, b = model.coef_[0] + [1e-4, 0, -1e-4], model.intercept_[0]
    objective = np.linalg.norm(w) + np.logaddexp(0, -LABELS * (X @ w + b)).sum()
    assert objective == pytest.approx(model.kkt_.primal_objective, rel=1e-8)
    report = cl.testing.assert_optimal(model, X, LABELS, w=w, b=b)
    assert report.primal_objective == pytest.approx(objective, rel=1e-12)


def test_stale_kernel_function_is_judged_by_its_own_objective():
    f, shift = cl.Function(X, kernel="rbf"), cp.Parameter(40, value=np.zeros(40))
    problem = cp.Problem(cp.Minimize(f.squared_norm / 2 + cp.sum(cp.abs(TARGETS + shift - f(X)))))
    cl.solve(problem)
    shift.value = 3 * np.cos(np.arange(40))
    report = cl.check_kkt(problem)
    assert not report
    assert report.primal_objective == pytest.approx(problem.objective.value)


def test_dual_coef_is_not_ignored_by_a_cone_program():
    model = cl.LogisticRegression(penalty=lambda v: cp.norm2(v.w))
    for candidate in ({"dual_coef": np.ones(40)}, {"multipliers": np.ones(40)}, {"multipliers": {}}):
        with pytest.raises(ValueError, match="w and b"):
            cl.check_kkt(model, X, LABELS, **candidate)


def test_intercept_is_not_ignored_when_w_is_omitted():
    design = np.column_stack([X, np.ones(40)])
    theta = np.linalg.lstsq(design, TARGETS)[0]
    beta = TARGETS - design @ theta
    assert cl.check_kkt(cl.LinearRegression(), X, TARGETS, dual_coef=beta, b=theta[-1])
    assert not cl.check_kkt(cl.LinearRegression(), X, TARGETS, dual_coef=beta, b=theta[-1] + 1)


def test_scale_of_nu_svc_coefficients_is_judged_without_an_intercept():
    reference = svm.NuSVC(tol=1e-10).fit(X, LABELS)
    beta = np.bincount(reference.support_, reference.dual_coef_[0], 40)
    assert cl.check_kkt(cl.NuSVC(), X, LABELS, dual_coef=beta, tol=1e-4)
    assert not cl.check_kkt(cl.NuSVC(), X, LABELS, dual_coef=0.8 * beta, tol=1e-4)


@pytest.mark.parametrize("factor", [0.5, 0.8, 1.1])
def test_infeasible_multipliers_give_no_false_bound(factor):
    rows, model = X * [1, 100, 0.01], cl.OneClassSVM()
    optimum = model.dual(rows).solve(cp.CLARABEL)
    report = cl.check_kkt(model, rows, multipliers=factor * model.fit(rows).multipliers_["alpha"])
    assert report.dual_objective <= optimum <= report.primal_objective


def test_custom_cone_program_accepts_weights_or_multipliers():
    reference = linear_model.LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(X, LABELS)
    w, b = reference.coef_, reference.intercept_
    alpha = 1 / (1 + np.exp(LABELS * reference.decision_function(X)))
    model = EntropyClassifier(kernel="linear")
    cl.testing.assert_optimal(model, X, LABELS, w=w, b=b)
    cl.testing.assert_optimal(model, X, LABELS, multipliers=alpha, b=b)
    assert not cl.check_kkt(model, X, LABELS, w=1.1 * w, b=b)
    assert not cl.check_kkt(model, X, LABELS, multipliers=0.9 * alpha)
    assert not cl.check_kkt(model, X, LABELS, multipliers=-alpha)
    assert not cl.check_kkt(model, X, LABELS, multipliers=alpha, b=b + 1)


@pytest.mark.parametrize(
    "model",
    [
        cl.RobustSVC(kernel="linear", C=100, radius=0.6),
        cl.RobustSVC(kernel="linear", C=100, radius=1, uncertainty="box", error_bars=0.6),
        cl.SVC(kernel="linear", C=1e-3, penalty="l1"),
    ],
)
@pytest.mark.parametrize("column_count", [1, 2])
def test_intercept_is_the_midpoint_of_its_interval(model, column_count):
    # At w = 0 with balanced classes, the hinge loss is constant for b in [-1, 1].
    rows = np.tile([[0.0], [1], [1], [0], [-3], [1], [3]], column_count)
    model.set_params(class_weight="balanced").fit(rows, [0, 1, 1, 1, 1, 1, 1], [1, 2, 3, 2, 2, 1, 1])
    assert model.coef_ == pytest.approx(0, abs=1e-9)
    assert model.intercept_ == pytest.approx(0, abs=1e-9)
    assert model.intercept_interval_ == pytest.approx([-1, 1])


@pytest.mark.parametrize("learner", [cl.SVC, cl.SVR])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_fit_with_degenerate_constraints_on_scores_passes(learner, kernel):
    # Duplicate rows make the multipliers non-unique, and Clarabel finds other ones than solver="auto".
    rows = np.random.default_rng(1).integers(-1, 2, size=(24, 3)).astype(float)
    y = (np.arange(24) % 3 > 0).astype(int)
    constraints = {"floor": lambda v: v.scores[:4] >= 1}
    model = learner(kernel=kernel, C=0.02, constraints=constraints, solver="CLARABEL").fit(rows, y)
    cl.testing.assert_optimal(model, rows, y)
    beta = np.bincount(model.support_, model.dual_coef_[0], 24)
    assert cl.check_kkt(model, rows, y, dual_coef=beta, b=model.intercept_)
    beta[:2] += [0.5, -0.5]
    assert not cl.check_kkt(model, rows, y, dual_coef=beta, b=model.intercept_)
