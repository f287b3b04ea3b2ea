"""`check_kkt` passes optimal solutions from any library, and fails each kind of incorrect solution."""

import copy

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import convexlearn as cl

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4)) + 1
TARGET = X[:, 0] - X[:, 1] + rng.normal(size=60)
BINARY_LABELS, MULTICLASS_LABELS = np.where(TARGET > 0.3, "yes", "no"), np.digitize(TARGET, [-0.9, 0.5])
WEIGHT = rng.integers(0, 4, 60).astype(float)
TEXTBOOK_DATA = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
# LIBSVM stores its kernel in float32, which limits its relative gap to about 1e-6.
LIBSVM_TOL = 1e-5


class UnbiasedSVC(cl.KernelClassifier):
    def dual_problem(self, K, y, weight):
        alpha = cp.Variable(len(y))
        objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2
        return cp.Problem(cp.Maximize(objective), [alpha >= 0, alpha <= weight])


CONVEXLEARN_CASES = [
    (cl.SVC(), BINARY_LABELS),
    (cl.SVC(kernel="linear", class_weight="balanced"), MULTICLASS_LABELS),
    (cl.SVC(kernel="sigmoid"), MULTICLASS_LABELS),
    (cl.HardMarginSVC(gamma=2), BINARY_LABELS),
    (cl.SVR(kernel="poly", degree=2), TARGET),
    (cl.LSSVC(), MULTICLASS_LABELS),
    (cl.LSSVR(kernel="linear"), TARGET),
    (cl.NuSVC(), MULTICLASS_LABELS),
    (cl.NuSVR(), TARGET),
    (cl.OneClassSVM(), None),
    (cl.LinearRegression(), TARGET),
    (cl.LogisticRegression(), BINARY_LABELS),
    (cl.LogisticRegression(), MULTICLASS_LABELS),
    (cl.Perceptron(), MULTICLASS_LABELS),
    (cl.SVC(loss="squared_hinge"), BINARY_LABELS),
    (cl.SVC(kernel="linear", penalty="l1"), MULTICLASS_LABELS),
    (cl.SVC(kernel="linear", constraints={"upper": lambda v: v.w[0] <= 0.1}), BINARY_LABELS),
    (cl.LinearRegression(constraints={"upper": lambda v: v.w[0] <= 0.1}), TARGET),
    (cl.RobustSVC(), BINARY_LABELS),
    (UnbiasedSVC(), BINARY_LABELS),
]


@pytest.mark.parametrize(
    ("model", "y"), CONVEXLEARN_CASES, ids=[type(model).__name__ for model, _ in CONVEXLEARN_CASES]
)
def test_our_models_pass_until_they_or_their_data_are_changed(model, y):
    model = clone(model).fit(X, y, WEIGHT)
    report = cl.testing.assert_optimal(model, X, y, WEIGHT)
    assert report.primal_objective == pytest.approx(model.kkt_.primal_objective, rel=1e-6)
    for name in ("coef_", "intercept_", "dual_coef_", "support_", "support_vectors_"):
        if hasattr(model, name):
            changed, value = copy.copy(model), getattr(model, name)
            vars(changed)[name] = np.roll(value, 1) if name == "support_" else 1.2 * value + 0.01
            assert not cl.check_kkt(changed, X, y, WEIGHT), name
    assert not cl.check_kkt(model, X + 0.1, y, WEIGHT)
    assert not cl.check_kkt(model, X[:, :3], y, WEIGHT)
    assert not cl.check_kkt(model, X[:40], None if y is None else y[:40], WEIGHT[:40])
    assert not cl.check_kkt(model, X, y)
    assert y is None or not cl.check_kkt(model, X, np.roll(y, 1), WEIGHT)


def test_a_large_column_offset_loses_no_precision():
    shifted_X = X + np.array([1.7e12, 0, 0, 0])
    model = cl.SVC(kernel="linear").fit(shifted_X, BINARY_LABELS)
    assert cl.check_kkt(model, shifted_X, BINARY_LABELS, tol=1e-9)
    vars(model)["intercept_"] = model.intercept_ + 0.05
    assert not cl.check_kkt(model, shifted_X, BINARY_LABELS)


def test_one_pair_can_be_checked_alone():
    model = cl.SVC().fit(X, MULTICLASS_LABELS)
    vars(model)["intercept_"] = model.intercept_ + np.array([0.3, 0, 0])
    assert [part.ok for part in cl.check_kkt(model, X, MULTICLASS_LABELS).parts.values()] == [
        False,
        True,
        True,
    ]
    assert cl.check_kkt(model, X, MULTICLASS_LABELS, pair=(2, 1))
    assert not cl.check_kkt(model, X, MULTICLASS_LABELS, pair=(0, 1))


SKLEARN_CASES = [
    (svm.SVC(), BINARY_LABELS),
    (svm.SVC(kernel="linear", class_weight="balanced"), MULTICLASS_LABELS),
    (svm.SVC(kernel="poly", gamma="auto", coef0=1, class_weight={"no": 3}), BINARY_LABELS),
    (svm.SVR(C=3, epsilon=0.3), TARGET),
    (svm.NuSVC(class_weight="balanced"), MULTICLASS_LABELS),
    (svm.NuSVR(C=2), TARGET),
    (svm.OneClassSVM(nu=0.3), None),
    (svm.LinearSVC(), BINARY_LABELS),
    (svm.LinearSVC(class_weight="balanced", intercept_scaling=3), MULTICLASS_LABELS),
    (svm.LinearSVC(loss="hinge", class_weight={"no": 2}, max_iter=10**6, random_state=0), BINARY_LABELS),
    (svm.LinearSVC(loss="hinge", fit_intercept=False, max_iter=10**6, random_state=0), MULTICLASS_LABELS),
]


@pytest.mark.parametrize(("rows", "weight"), [(X, None), (X, WEIGHT), (sp.csr_array(X), WEIGHT + 0.5)])
@pytest.mark.parametrize(("model", "y"), SKLEARN_CASES, ids=[repr(model) for model, _ in SKLEARN_CASES])
def test_scikit_learn_passes_at_a_small_tol_and_fails_at_a_large_one(model, y, rows, weight):
    tight = clone(model).set_params(tol=1e-9).fit(rows, y, weight)
    cl.testing.assert_optimal(tight, rows, y, weight, tol=LIBSVM_TOL)
    loose = clone(model).set_params(tol=0.9).fit(rows, y, weight)
    assert cl.check_kkt(loose, rows, y, weight, tol=LIBSVM_TOL).passing_tol < np.inf
    assert not cl.check_kkt(loose, rows, y, weight, tol=LIBSVM_TOL)


def test_scikit_learn_is_wrong_on_unscaled_breast_cancer():
    rows, y = load_breast_cancer(return_X_y=True)
    with pytest.raises(AssertionError, match=r"(?s)NOT CERTIFIED.*would pass at tol.*Worst rows"):
        cl.testing.assert_optimal(model := svm.SVC(kernel="linear").fit(rows, y), rows, y)
    report = cl.check_kkt(model, rows, y)
    assert report.primal_objective > 49.5
    assert report.dual_objective == pytest.approx(48.876, abs=5e-4)
    assert report.relative_gap == pytest.approx(1 - 48.876 / report.primal_objective, rel=1e-2)


def test_the_penalized_intercept_is_named_and_counted():
    model = svm.LinearSVC(intercept_scaling=0.5, tol=1e-10).fit(X, BINARY_LABELS)
    report = cl.check_kkt(model, X, BINARY_LABELS)
    loss = np.maximum(1 - np.where(BINARY_LABELS == "yes", 1, -1) * model.decision_function(X), 0) ** 2
    penalty = (model.coef_**2).sum() + (model.intercept_[0] / 0.5) ** 2
    assert report.primal_objective == pytest.approx(penalty / 2 + loss.sum())
    assert "intercept penalized" in report.problem


@pytest.mark.parametrize("SVC", [cl.SVC, svm.SVC])
def test_pipelines_searches_and_custom_kernels(SVC):
    pipeline = make_pipeline(StandardScaler(), "passthrough", SVC(tol=1e-9))
    search = GridSearchCV(pipeline, {"svc__C": [0.5, 2]}, cv=2).fit(X, MULTICLASS_LABELS)
    cl.testing.assert_optimal(search, X, MULTICLASS_LABELS, tol=LIBSVM_TOL)
    assert not cl.check_kkt(search.best_estimator_[-1], X, MULTICLASS_LABELS, tol=LIBSVM_TOL)
    for kernel, rows in (("precomputed", rbf_kernel(X)), (rbf_kernel, X)):
        cl.testing.assert_optimal(
            SVC(kernel=kernel, tol=1e-9).fit(rows, MULTICLASS_LABELS), rows, MULTICLASS_LABELS, tol=LIBSVM_TOL
        )


@pytest.mark.parametrize(
    ("model", "rows", "reason"),
    [
        (svm.SVC(kernel="sigmoid"), X, "not convex"),
        (svm.SVC(kernel="precomputed"), np.tanh(X @ X.T), "not convex"),
        (svm.SVC(kernel="poly", coef0=-1), X, "not convex"),
        (svm.LinearSVC(penalty="l1", tol=0.1), X, "penalty"),
        (svm.LinearSVC(multi_class="crammer_singer", tol=0.5, C=0.01), X, "multi_class"),
    ],
)
def test_an_unverifiable_model_never_passes(model, rows, reason):
    report = cl.check_kkt(model.fit(rows, BINARY_LABELS), rows, BINARY_LABELS, tol=1e9)
    assert not report
    assert reason in report.unverifiable


@pytest.mark.parametrize("model", [cl.SVC(kernel="linear"), svm.SVC(kernel="linear")])
@pytest.mark.parametrize(
    ("candidate", "ok"),
    [
        ({"w": [0.5, 0.5], "b": -2}, True),
        ({"w": [[0.5, 0.5]]}, True),
        ({"multipliers": [0.25, 0, 0.25]}, True),
        ({"dual_coef": [0.25, 0, -0.25], "b": [-2]}, True),
        ({"w": [0.5, 0.5], "b": -2, "multipliers": {"alpha": [0.25, 0, 0.25]}}, True),
        ({"w": [0.5, 0.5], "b": -2.01}, False),
        ({"w": [0.5, np.nan], "b": -2}, False),
        ({"w": [0.5, 0.5], "b": -2, "multipliers": [0.2, 0.05, 0.25]}, False),
        ({"multipliers": [0.25, 0, -0.25]}, False),
    ],
)
def test_candidates_against_the_textbook_solution(model, candidate, ok):
    assert cl.check_kkt(model, *TEXTBOOK_DATA, **candidate).ok == ok


def test_an_array_of_multipliers_is_their_difference_for_a_tube():
    model, data = (
        cl.SVR(kernel="linear", C=10, epsilon=0.5),
        ([[0], [1], [2], [7]], [0, 1, 2, 0], [1, 1, 1, 0]),
    )
    assert cl.check_kkt(model, *data, multipliers=[-0.25, 0, 0.25, 0])
    assert cl.check_kkt(model, *data, multipliers={"alpha": [0, 0, 0.25, 0], "alpha_star": [0.25, 0, 0, 0]})
    assert not cl.check_kkt(model, *data, multipliers=[0.25, 0, -0.25, 0])
    assert "weight zero" in cl.check_kkt(model, *data, multipliers=[-0.25, 0, 0.25, 1]).unverifiable


def test_a_softmax_candidate_has_the_layout_of_coef():
    reference = LogisticRegression(tol=1e-10).fit(X, MULTICLASS_LABELS)
    assert cl.check_kkt(
        cl.LogisticRegression(), X, MULTICLASS_LABELS, w=reference.coef_, b=reference.intercept_
    )
    assert not cl.check_kkt(
        cl.LogisticRegression(C=2), X, MULTICLASS_LABELS, w=reference.coef_, b=reference.intercept_
    )


def test_a_solved_cvxpy_problem_is_checked():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [cp.norm(x) <= 1])
    assert not cl.check_kkt(problem)
    problem.solve("CLARABEL")
    assert cl.testing.assert_optimal(problem).primal_objective == pytest.approx(-np.sqrt(2))
    with pytest.raises(TypeError, match="only tol"):
        cl.check_kkt(problem, X)


@pytest.mark.parametrize(
    ("model", "arguments", "error", "message"),
    [
        (cl.SVC(), {}, NotFittedError, "give w and b"),
        (cl.SVC(), {"b": 1}, ValueError, "b alone"),
        (cl.SVC(), {"w": [1, 1]}, ValueError, "give multipliers"),
        (cl.SVC(), {"multipliers": [1, 1]}, ValueError, "shape"),
        (cl.SVC(), {"multipliers": {"a": [1, 1, 1]}}, ValueError, "alpha"),
        (cl.SVC(), {"multipliers": [1, 1, 1], "dual_coef": [1, 1, 1]}, ValueError, "only one"),
        (cl.SVC(), {"tol": -1}, ValueError, "tol"),
        (svm.SVC(), {"group": [1, 1, 1]}, TypeError, "group"),
        (DecisionTreeClassifier(), {}, TypeError, "DecisionTreeClassifier"),
    ],
)
def test_invalid_arguments_are_rejected(model, arguments, error, message):
    with pytest.raises(error, match=message):
        cl.check_kkt(model, *TEXTBOOK_DATA, **arguments)


def test_zero_weights_on_a_precomputed_kernel_pass_only_if_scikit_learn_predicts_correctly():
    K, has_weight = rbf_kernel(X), WEIGHT > 0
    model = svm.SVC(kernel="precomputed", tol=1e-9).fit(K, BINARY_LABELS, WEIGHT)
    reference = clone(model).fit(K[has_weight][:, has_weight], BINARY_LABELS[has_weight], WEIGHT[has_weight])
    is_correct = np.allclose(model.decision_function(K), reference.decision_function(K[:, has_weight]))
    assert cl.check_kkt(model, K, BINARY_LABELS, WEIGHT, tol=LIBSVM_TOL).ok == is_correct


def test_side_data_reach_the_constraints():
    group = X[:, 0] > 1
    model = cl.SVC(kernel="linear", constraints={"fair": cl.constraints.Fairness(bound=0.01)}).fit(
        X, BINARY_LABELS, group=group
    )
    assert cl.check_kkt(model, X, BINARY_LABELS, group=group)
    assert not cl.check_kkt(model, X, BINARY_LABELS, group=X[:, 1] > 1)
    table = cl.compare(model, X, BINARY_LABELS, group=group, solvers="CLARABEL")
    assert table["objective"] == pytest.approx([model.kkt_.primal_objective] * 2)


@pytest.mark.parametrize("learner", [cl.SVC(), svm.SVC(tol=1e-9)])
def test_a_pipeline_whose_transform_rounds_differently_from_fit_transform(learner):
    words = np.random.default_rng(0).choice(["aa", "bb", "cc", "dd", "ee", "ff"], (60, 8))
    texts = [" ".join(row) for row in words]
    pipeline = make_pipeline(TfidfVectorizer(), clone(learner)).fit(texts, BINARY_LABELS)
    cl.testing.assert_optimal(pipeline, texts, BINARY_LABELS, tol=LIBSVM_TOL)
    perturbed_X = pipeline[0].transform(texts) * (1 + 1e-11)
    assert "does not belong" in cl.check_kkt(pipeline[-1], perturbed_X, BINARY_LABELS).unverifiable


def test_a_matrix_of_weights_is_rejected_for_one_problem():
    with pytest.raises(ValueError, match="one vector"):
        cl.check_kkt(cl.SVC(kernel="linear"), *TEXTBOOK_DATA, w=np.ones((3, 2)), b=[1, 2, 3])


def test_a_candidate_for_an_infeasible_problem_reports_the_infeasibility():
    report = cl.check_kkt(cl.HardMarginSVC(kernel="linear"), X, BINARY_LABELS, w=np.ones(4), b=0)
    assert "not separable" in report.unverifiable


@pytest.mark.parametrize("learner", [cl.SVC, cl.SVR, cl.LSSVC, cl.NuSVC])
@pytest.mark.parametrize(("w", "b"), [(1e60, 0), (0.5, 1e110), (1e200, 0)])
def test_a_diverged_solution_fails(learner, w, b):
    assert not cl.check_kkt(learner(kernel="linear"), *TEXTBOOK_DATA, w=[w, w], b=b)
