"""The SVMs against LIBSVM, ridge regression, a worked example and an eigendecomposition."""

from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel, sigmoid_kernel
from sklearn.model_selection import cross_val_predict
from textbook import KERNELS, LEARNERS, build_model, clip_eigenvalues, compute_scores, make_rows

import convexlearn as cl

#: LIBSVM stores kernel values in float32, which limits its accuracy.
ATOL = 1e-4
PARAMETERS = [
    *(KERNELS[name] for name in ("linear", "poly", "rbf", "callable")),
    {},
    {"gamma": "auto"},
    {"kernel": "poly"},
]


def make_classes(class_count, n=80):
    rng = np.random.default_rng(1)
    codes = rng.permutation(np.arange(n) % class_count)
    # On this grid, float32 holds linear and quadratic kernel values almost exactly.
    X = np.round(16 * (rng.normal(size=(n, 4)) + rng.normal(size=(class_count, 4))[codes])) / 16
    return X, np.array(["pear", "fig", "apple", "kiwi", "date"])[codes], 1.5 * rng.normal(size=(300, 4))


def fit_both_libraries(name, X, y, weight=None, **parameters):
    model, reference = getattr(cl, name)(**parameters), getattr(svm, name)(tol=1e-10, **parameters)
    return model.fit(X, y, weight), reference.fit(X, y, weight)


def to_dense(values):
    return values.toarray() if sp.issparse(values) else values


def assert_same_model(model, reference, X_test):
    assert_allclose(compute_scores(model, X_test), compute_scores(reference, X_test), atol=ATOL, rtol=ATOL)
    assert_array_equal(model.support_, reference.support_)
    assert_array_equal(model.n_support_, reference.n_support_)
    assert_allclose(model.dual_coef_, to_dense(reference.dual_coef_), atol=10 * ATOL)
    assert_allclose(model.intercept_, reference.intercept_, atol=ATOL)
    if not callable(model.kernel):
        assert_array_equal(to_dense(model.support_vectors_), to_dense(reference.support_vectors_))
    if model.kernel == "linear":
        assert_allclose(model.coef_, to_dense(reference.coef_), atol=ATOL)
    if hasattr(reference, "classes_"):
        assert_array_equal(model.classes_, reference.classes_)
        assert_array_equal(model.predict(X_test), reference.predict(X_test))


@pytest.mark.parametrize("parameters", PARAMETERS)
@pytest.mark.parametrize(("class_count", "shape"), [(2, "ovr"), (2, "ovo"), (3, "ovr"), (5, "ovo")])
def test_classification(class_count, shape, parameters):
    X, y, X_test = make_classes(class_count)
    assert_same_model(
        *fit_both_libraries("SVC", X, y, C=3, decision_function_shape=shape, **parameters), X_test
    )


@pytest.mark.parametrize("parameters", PARAMETERS)
@pytest.mark.parametrize("epsilon", [0, 0.2])
def test_regression(epsilon, parameters):
    X, y = make_rows(cl.SVR, n=60, d=4)
    assert_same_model(*fit_both_libraries("SVR", X, y, epsilon=epsilon, **parameters), make_classes(2)[2])


def test_tied_votes():
    X, y, X_test = make_classes(5)
    first, tie_breaking = (
        fit_both_libraries("SVC", X, y, kernel="linear", break_ties=choice) for choice in (False, True)
    )
    assert (first[1].predict(X_test) != tie_breaking[1].predict(X_test)).any()
    assert_same_model(*first, X_test)
    assert_same_model(*tie_breaking, X_test)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"fig": 4.0, "pear": 0.3}])
@pytest.mark.parametrize("class_count", [2, 3])
def test_weights(class_count, class_weight):
    X, y, X_test = make_classes(class_count)
    y[:15] = "fig"
    weight = None if class_weight == "balanced" else np.linspace(0.2, 3, len(y))
    assert_same_model(*fit_both_libraries("SVC", X, y, weight, gamma=0.3, class_weight=class_weight), X_test)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_sparse_rows(kernel):
    X, y, X_test = make_classes(3)
    X, X_test = (sp.csr_matrix(np.where(np.abs(rows) > 0.5, rows, 0)) for rows in (X, X_test))
    assert_same_model(*fit_both_libraries("SVC", X, y, kernel=kernel, coef0=1.0), X_test)


def test_a_precomputed_kernel():
    X, y, X_test = make_classes(3)
    assert_same_model(
        *fit_both_libraries("SVC", rbf_kernel(X), y, kernel="precomputed"), rbf_kernel(X_test, X)
    )
    assert_same_model(
        *fit_both_libraries("SVR", rbf_kernel(X), X[:, 0], kernel="precomputed"), rbf_kernel(X_test, X)
    )
    assert_array_equal(
        cross_val_predict(cl.SVC(kernel="precomputed"), rbf_kernel(X), y, cv=3),
        cross_val_predict(svm.SVC(gamma="auto", tol=1e-10), X, y, cv=3),
    )


@pytest.mark.parametrize("learner", [cl.SVC, cl.LSSVC, cl.HardMarginSVC])
def test_each_pair_is_the_two_class_problem_on_its_rows(learner):
    X, y, _ = make_classes(3, n=40)
    model = build_model(learner).fit(X, y)
    assert list(model.pairs_) == list(combinations(["apple", "fig", "pear"], 2))
    for pair, solution in model.pairs_.items():
        rows = np.flatnonzero(np.isin(y, pair))
        binary_model = build_model(learner).fit(X[rows], y[rows])
        assert_array_equal(solution.support, np.sort(rows[binary_model.support_]))
        assert solution.intercept == pytest.approx(binary_model.intercept_[0])
        value = model.dual(X, y, pair=pair).solve(solver="CLARABEL")
        assert value == pytest.approx(solution.kkt.primal_objective, rel=1e-6)
    with pytest.raises(ValueError, match="pair="):
        model.primal(X, y)


@pytest.mark.parametrize("solver", ["auto", "OSQP"])
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_example_7_1_of_li_hang(form, solver):
    model = cl.HardMarginSVC(kernel="linear", form=form, solver=solver).fit(
        [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
    )
    assert_allclose([*model.coef_[0], *model.intercept_, model.margin_], [0.5, 0.5, -2, 8**0.5])
    assert_allclose(model.multipliers_["alpha"], [0.25, 0, 0.25])


@pytest.mark.parametrize("d", [3, 60])
@pytest.mark.parametrize("learner", [cl.LSSVC, cl.LSSVR])
def test_a_linear_least_squares_svm_is_ridge_regression(learner, d):
    X, y = make_rows(learner, d=d)
    weight = np.linspace(0, 2, len(y))
    model, ridge = learner(kernel="linear", C=4).fit(X, y, weight), Ridge(alpha=0.25).fit(X, y, weight)
    assert_allclose([*model.coef_[0], *model.intercept_], [*ridge.coef_, ridge.intercept_], atol=1e-10)
    assert sorted(model.support_) == list(range(1, len(y)))


def compute_sigmoid_kernel(X, Z):
    return sigmoid_kernel(X, Z, gamma=0.5, coef0=1.0)


@pytest.mark.parametrize("kernel", ["sigmoid", cl.Clipped(compute_sigmoid_kernel), cl.Clipped("precomputed")])
@pytest.mark.parametrize(("name", "class_count"), [("SVC", 2), ("SVC", 3), ("SVR", 2)])
def test_clipping_projects_new_rows_as_it_does_the_training_rows(name, class_count, kernel):
    X, y, X_test = make_classes(class_count)
    y, parameters = (y, {"decision_function_shape": "ovo"}) if name == "SVC" else (X[:, 0], {})
    assert np.linalg.eigvalsh(compute_sigmoid_kernel(X, X))[0] < -1
    K, projection = clip_eigenvalues(compute_sigmoid_kernel(X, X))
    reference = getattr(svm, name)(kernel="precomputed", tol=1e-10, **parameters).fit(K, y)
    expected = compute_scores(reference, compute_sigmoid_kernel(X_test, X) @ projection)
    if kernel == cl.Clipped("precomputed"):
        X, X_test = compute_sigmoid_kernel(X, X), compute_sigmoid_kernel(X_test, X)
    model = getattr(cl, name)(kernel=kernel, gamma=0.5, coef0=1.0, **parameters).fit(X, y)
    assert_allclose(compute_scores(model, X_test), expected, atol=ATOL)


@pytest.mark.parametrize("kernel", [compute_sigmoid_kernel, "precomputed", "poly"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_an_indefinite_kernel_is_rejected_with_a_remedy_that_works(learner, kernel):
    X, y = make_rows(learner)
    X = compute_sigmoid_kernel(X, X) if kernel == "precomputed" else X
    for method in ("fit", "primal", "dual"):
        with pytest.raises(cl.NotConvexError, match="Clipped"):
            getattr(learner(kernel=kernel, coef0=-1.0), method)(X, y)
    parameters = {"epsilon": 1.5} if learner is cl.HardTubeSVR else {}
    assert learner(kernel=cl.Clipped(kernel), coef0=-1.0, **parameters).fit(X, y).kkt_.ok


def test_an_asymmetric_kernel_is_rejected():
    X, y = make_rows(cl.SVC)
    with pytest.raises(cl.NotConvexError, match="symmetric"):
        cl.SVC(kernel="precomputed").fit(np.triu(rbf_kernel(X)), y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_singular_kernel_is_accepted_in_any_unit_and_precision(unit, dtype):
    X, y = make_rows(cl.SVC, n=60)
    K = (X @ X.T * unit).astype(dtype)
    actual = cl.SVC(kernel="precomputed", C=1 / unit).fit(K, y).decision_function(K)
    assert_allclose(actual, svm.SVC(kernel="linear", tol=1e-10).fit(X, y).decision_function(X), atol=ATOL)


def test_clipping_too_many_rows_is_rejected():
    with pytest.raises(cl.TooLargeError, match="rbf"):
        cl.SVC(kernel="sigmoid").fit(*make_rows(cl.SVC, n=20_000))


@pytest.mark.parametrize("entries", [(3.0, 3.0), (0.5, 0.0)], ids=["indefinite", "asymmetric"])
def test_one_invalid_entry_of_a_large_precomputed_kernel_is_found(entries):
    X, y = make_rows(cl.SVC, n=3100)
    K = rbf_kernel(X)
    K[0, 11], K[11, 0] = entries
    with pytest.raises(cl.NotConvexError):
        cl.SVC(kernel="precomputed").fit(K, y)
