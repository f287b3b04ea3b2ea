"""Precomputed and callable kernels: definiteness, rounding errors, batch dependence and arbitrary rows."""

import io
import pickle
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.base import is_regressor
from sklearn.datasets import load_breast_cancer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import KernelCenterer
from textbook import sample_cases

import convexlearn as cl

LEARNERS = [
    cl.SVC,
    cl.SVR,
    cl.HardMarginSVC,
    cl.HardTubeSVR,
    cl.NuSVC,
    cl.NuSVR,
    cl.LSSVC,
    cl.LSSVR,
    cl.OneClassSVM,
    cl.RobustSVC,
]


def make_blobs(row_count=80, column_count=3, class_count=2, separation=1.0):
    y = np.arange(row_count) % class_count
    return np.random.default_rng(0).normal(size=(row_count, column_count)) + separation * y[:, None], y


def compute_scores(model, X):
    return model.predict(X) if is_regressor(model) else model.decision_function(X)


def build_svm_dual(K, y, C):
    alpha, signs = cp.Variable(len(y)), 2.0 * y - 1
    objective = cp.sum(alpha) - cp.quad_form(cp.multiply(signs, alpha), K) / 2
    return cp.Problem(cp.Maximize(objective), [alpha >= 0, alpha <= C, signs @ alpha == 0])


def compute_libsvm_optimum(K, y, C=1.0):
    model = svm.SVC(kernel="precomputed", C=C, tol=1e-9).fit(K, y)
    beta = model.dual_coef_[0]
    return np.abs(beta).sum() - beta @ K[np.ix_(model.support_, model.support_)] @ beta / 2


@pytest.mark.parametrize("learner", LEARNERS)
def test_rounding_errors_in_a_float64_array_are_corrected(learner):
    X, y = make_blobs(separation=5)
    y = X[:, 0] if is_regressor(learner()) else y
    K = X @ X.T + 1
    noisy = K * (1 + 1e-9 * np.random.default_rng(1).normal(size=K.shape))
    original = noisy.copy()
    model = learner(kernel="precomputed").fit(noisy, y)
    eigenvalue = np.linalg.eigvalsh((noisy + noisy.T) / 2)[0]
    assert -eigenvalue <= model.kkt_.diagonal_shift <= -1.3 * eigenvalue
    assert "Diagonal shift" in str(model.kkt_)
    expected = learner(kernel="poly", degree=1, gamma=1, coef0=1).fit(X, y)
    assert model.kkt_.primal_objective == pytest.approx(expected.kkt_.primal_objective, rel=1e-4)
    report = cl.check_kkt(model, noisy, y)
    assert (report.ok, report.diagonal_shift) == (True, model.kkt_.diagonal_shift)
    assert_array_equal(noisy, original)


def test_the_shifted_problem_is_the_one_certified():
    X, y = make_blobs(200)
    K = (X @ X.T).astype(np.float32)
    report = cl.SVC(kernel="precomputed", C=5, tol=1e-9).fit(K, y).kkt_
    shifted = K.astype(float) + report.diagonal_shift * np.eye(len(y))
    problem = build_svm_dual(cp.psd_wrap(shifted), y, 5)
    assert report.primal_objective == pytest.approx(problem.solve("CLARABEL"), rel=1e-7)


def test_a_semidefinite_matrix_is_not_shifted():
    X, y = make_blobs()
    report = cl.SVC(kernel="precomputed").fit(X @ X.T, y).kkt_
    assert report.diagonal_shift == 0
    assert "shift" not in str(report)


def test_a_centered_matrix_with_cancellation_matches_libsvm():
    X, y = make_blobs(200)
    K = KernelCenterer().fit_transform((X + 1e4) @ (X + 1e4).T)
    actual = cl.SVC(kernel="precomputed").fit(K, y).kkt_.primal_objective
    assert actual == pytest.approx(compute_libsvm_optimum(X @ X.T, y), rel=1e-5)


def test_float16_is_accepted_only_while_the_shift_is_negligible():
    X, y = make_blobs()
    K = (X @ X.T).astype(np.float16)
    assert cl.SVC(kernel="precomputed", C=1e-3).fit(K, y).kkt_.diagonal_shift > 1e-3
    with pytest.raises(cl.NotConvexError, match="float64"):
        cl.SVC(kernel="precomputed").fit(K, y)


def test_the_shift_of_several_classes_is_saved():
    (X, y), file = make_blobs(class_count=3), io.BytesIO()
    model = cl.SVC(kernel="precomputed").fit((X @ X.T).astype(np.float32), y)
    cl.save(model, file)
    assert cl.load(io.BytesIO(file.getvalue())).kkt_.diagonal_shift == model.kkt_.diagonal_shift > 0


@pytest.mark.parametrize("learner", [cl.SVC, cl.SVR, cl.NuSVR, cl.LSSVC, cl.LSSVR])
def test_a_shift_that_changes_the_objective_is_rejected(learner):
    X, y = load_breast_cancer(return_X_y=True)
    X = X[::3].astype(np.float32)
    K = X @ X.T
    with pytest.raises(cl.NotConvexError, match=r"eigenvalue of -\d.*float64"):
        learner(kernel="precomputed").fit(K, y[::3])


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
def test_solve_reports_or_rejects_the_shift(solver):
    X, y = make_blobs()
    K = cl.Gram((X @ X.T).astype(np.float32), kernel="precomputed")
    result = cl.solve(build_svm_dual(K, y, 1), solver)
    assert result.kkt.diagonal_shift > 0
    assert result.value == pytest.approx(compute_libsvm_optimum(X @ X.T, y), rel=1e-5)
    with pytest.raises(cl.NotConvexError, match="changes the objective"):
        cl.solve(build_svm_dual(K, y, 1e4), solver)
    combined = cl.solve(build_svm_dual(K + cl.Gram(X), y, 1), solver)
    assert combined.kkt.diagonal_shift == result.kkt.diagonal_shift


@pytest.mark.parametrize(
    "K",
    [np.diag([1e9, -1.0]), np.diag([1e9, 1e9, 1, 1]) + np.diag([0, 0, 2.0], 1) + np.diag([0, 0, 2.0], -1)],
)
def test_large_entries_do_not_hide_an_indefinite_block(K):
    with pytest.raises(cl.NotConvexError, match="-1 or less"):
        cl.Gram(K, kernel="precomputed")


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_distance_matrix_is_named(learner):
    X, y = make_blobs()
    for kernel, rows in (("precomputed", cdist(X, X)), (cdist, X)):
        with pytest.raises(cl.NotConvexError, match="distance matrix"):
            learner(kernel=kernel).fit(rows, y)


@pytest.mark.parametrize("storage", sample_cases(["precomputed", "stored callable", "lazy callable"], 3))
def test_a_large_matrix_is_tested_as_a_whole(storage):
    """A diagonal block of a third of the rows is positive definite, and so is that of any pair of rows."""
    X, y = make_blobs(3200)
    direction = np.random.default_rng(2).choice([-1.0, 1.0], len(y)) / np.sqrt(len(y))
    K = X @ X.T + 0.1 * (np.eye(len(y)) - 1.5 * np.outer(direction, direction))
    model, rows = cl.SVC(kernel="precomputed"), K
    if storage != "precomputed":
        model = cl.SVC(kernel=lambda a, b: K[np.ix_(a, b)], cache_size=1 if "lazy" in storage else 1024)
        rows = np.arange(len(y))
    with pytest.raises(cl.NotConvexError, match=r"-0\.0[45]"):
        model.dual(rows, y)


@pytest.mark.slow
def test_the_shift_of_a_large_matrix_makes_it_positive_definite():
    X, y = make_blobs(3100)
    K = rbf_kernel(X, gamma=0.1).astype(np.float32)
    shift = cl.SVC(kernel="precomputed").fit(K, y).kkt_.diagonal_shift
    np.linalg.cholesky(K.astype(float) + shift * np.eye(len(y)))
    assert shift < 1e-5


def test_a_callable_that_is_not_stored_matches_libsvm():
    X, y = make_blobs(300)
    X = X.astype(np.float32)
    model = cl.SVC(kernel=rbf_kernel, cache_size=0.01).fit(X, y)
    assert model.kkt_.primal_objective == pytest.approx(compute_libsvm_optimum(rbf_kernel(X), y), rel=1e-5)


BATCH_DEPENDENT_KERNELS = {
    "median": lambda A, B: np.exp(-cdist(A, B) / (np.median(cdist(A, B)) or 1)),
    "centering": lambda A, B: (A - A.mean(axis=0)) @ (B - B.mean(axis=0)).T,
    "row count": lambda A, B: A @ B.T / len(B),
    "jitter": lambda A, B: rbf_kernel(A, B) + 0.1 * (len(A) == len(B)) * np.eye(len(A), len(B)),
}


@pytest.mark.parametrize("kernel", BATCH_DEPENDENT_KERNELS.values(), ids=BATCH_DEPENDENT_KERNELS)
def test_a_callable_that_depends_on_its_batch_is_rejected(kernel):
    X, y = make_blobs()
    for call in (
        lambda: cl.SVC(kernel=kernel).fit(X, y),
        lambda: cl.SVR(kernel=cl.Clipped(kernel)).fit(X, y),
        lambda: cl.SVC(kernel=kernel, cache_size=0.01).fit(X, y),
        lambda: cl.Gram(X, kernel),
        lambda: cl.mercer_check(X, kernel),
    ):
        with pytest.raises(cl.NotConvexError, match="depends on its batch"):
            call()


@dataclass(eq=False)
class Record:
    codes: list


CODES = np.random.default_rng(0).permutation([[k // 16, k // 4 % 4, k % 4] for k in range(48)])
WORDS = ["".join("acgt"[code] for code in row) for row in CODES]


def decode_word(word):
    return ["acgt".index(letter) for letter in word]


#: Each X, and a function that recovers the codes of one of its rows. It fails if the row was converted.
CONTAINERS = {
    "large integers": (CODES + 2**60, lambda row: row & 3),
    "booleans": (np.eye(4, dtype=bool)[CODES].reshape(48, 12), lambda row: np.arange(12)[row] % 4),
    "list of strings": (WORDS, decode_word),
    "array of strings": (np.array(WORDS), decode_word),
    "series of strings": (pd.Series(WORDS, index=np.arange(48)[::-1]), decode_word),
    "lists of strings": ([list(word) for word in WORDS], lambda row: decode_word(row + [])),  # noqa: RUF005
    "ragged lists": ([[*row, *[0] * row[0]] for row in CODES.tolist()], lambda row: row[:3]),
    "objects": ([Record(row) for row in CODES.tolist()], lambda row: row.codes),
    "dictionaries": ([{"codes": row} for row in CODES], lambda row: row["codes"]),
    "matrices": (np.eye(4)[CODES], lambda row: row.argmax(axis=1)),
    "mixed frame": (
        pd.DataFrame({"a": CODES[:, 0] + 2**60, "b": CODES[:, 1] / 1.0, "c": [word[2] for word in WORDS]}),
        lambda row: [row[0] & 3, row[1], "acgt".index(row[2])],
    ),
}


def compute_overlap_kernel(A, B):
    return np.exp(-3 * cdist(A, B, "hamming"))


def build_decoding_kernel(decode):
    return lambda A, B: compute_overlap_kernel([decode(row) for row in A], [decode(row) for row in B])


@pytest.mark.parametrize(("X", "decode"), CONTAINERS.values(), ids=CONTAINERS)
def test_a_callable_receives_its_rows_unchanged(X, decode):
    kernel, K, y = build_decoding_kernel(decode), compute_overlap_kernel(CODES, CODES), CODES.sum(axis=1) % 3
    weight = np.arange(48) % 5
    model = cl.SVC(kernel=kernel).fit(X, y)
    expected = svm.SVC(kernel="precomputed", tol=1e-9).fit(K, y).decision_function(K)
    assert_array_equal(model.predict(X), svm.SVC(kernel="precomputed", tol=1e-9).fit(K, y).predict(K))
    assert_allclose(model.decision_function(X[:1]), expected[:1], atol=1e-4)
    assert cl.check_kkt(model, pickle.loads(pickle.dumps(X)), y)
    assert not cl.check_kkt(model, X[::-1], y)
    assert cl.check_kkt(cl.SVC(kernel=cl.Clipped(kernel)).fit(X, y, weight), X, y, weight)
    assert_allclose(cl.Gram(X, kernel).value, K)
    assert cl.mercer_check(X, kernel).smallest_eigenvalue == pytest.approx(np.linalg.eigvalsh(K)[0])
    grid = {"C": [0.5, 2, 8]}
    actual = cl.PathSearchCV(cl.SVR(kernel=kernel), grid, cv=2, error_score="raise").fit(X, y)
    reference = GridSearchCV(svm.SVR(kernel="precomputed", tol=1e-9), grid, cv=2).fit(K, y)
    assert_allclose(
        actual.cv_results_["mean_test_score"], reference.cv_results_["mean_test_score"], atol=1e-4
    )


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_kernel_learner_fits_strings(learner):
    K, y = compute_overlap_kernel(CODES, CODES), CODES[:, 0] % 2
    model = learner(kernel=build_decoding_kernel(decode_word)).fit(WORDS, y)
    expected = compute_scores(learner(kernel="precomputed").fit(K, y), K)
    assert_allclose(compute_scores(model, WORDS), expected, atol=1e-4)
    assert cl.check_kkt(model, WORDS, y)


def test_check_kkt_takes_a_scikit_learn_model_of_strings():
    y = CODES[:, 0] % 2
    model = svm.SVC(kernel=build_decoding_kernel(decode_word), tol=1e-9).fit(WORDS, y)
    assert cl.check_kkt(model, WORDS, y, tol=1e-5)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, pd.DataFrame, sp.coo_matrix])
def test_a_numeric_table_reaches_a_callable_as_a_matrix(convert):
    X, y = make_blobs()
    model = cl.SVC(kernel=lambda A, B: A @ B.T).fit(convert(X), y)
    expected = svm.SVC(kernel="linear", tol=1e-9).fit(X, y).decision_function(X)
    assert_allclose(model.decision_function(convert(X)), expected, atol=1e-4)
    with pytest.raises(ValueError, match="expecting 3 features"):
        model.predict(convert(X[:, :2]))
