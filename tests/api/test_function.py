"""`cl.Function`, and multiples and sums of `cl.Gram`, against closed forms on scikit-learn's kernels."""

import copy
import gc
import pickle
import weakref

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel, sigmoid_kernel

import convexlearn as cl

RNG = np.random.default_rng(0)
X, X_NEW = RNG.normal(size=(2, 20, 3)).clip(-0.5, None) + 0.5
Y = RNG.normal(size=(20, 2))
y = Y[:, 0]
KERNELS = {
    "rbf": ({"gamma": 0.3}, lambda A, B: rbf_kernel(A, B, gamma=0.3)),
    "low-rank rbf": ({"gamma": 1e-5}, lambda A, B: rbf_kernel(A, B, gamma=1e-5)),
    "linear": ({"kernel": "linear"}, lambda A, B: A @ B.T),
    "poly": (
        {"kernel": "poly", "degree": 2, "gamma": 0.5, "coef0": 1},
        lambda A, B: polynomial_kernel(A, B, 2, 0.5, 1),
    ),
    "callable": ({"kernel": laplacian_kernel}, laplacian_kernel),
}


def solve_ridge(f, rows, targets):
    cp.Problem(cp.Minimize(f.squared_norm + cp.sum_squares(f(rows) - targets))).solve("CLARABEL")
    return f


def predict_ridge(K, K_new, targets):
    """Kernel ridge regression with an intercept, from its bordered linear system."""
    ones = np.ones((len(K), 1))
    system = np.block([[K + np.eye(len(K)), ones], [ones.T, 0]])
    solution = np.linalg.solve(system, np.concatenate([targets, 0 * targets[:1]]))
    return K_new @ solution[:-1] + solution[-1]


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix, pd.DataFrame])
@pytest.mark.parametrize("kernel", KERNELS)
def test_prediction_matches_closed_form(kernel, convert):
    parameters, evaluate = KERNELS[kernel]
    f = solve_ridge(cl.Function(convert(X), **parameters), convert(X), y)
    expected = predict_ridge(evaluate(X, X), evaluate(X_NEW, X), y)
    assert_allclose(f.predict(X_NEW), expected, atol=1e-6)
    assert_allclose(f.predict(sp.coo_array(X_NEW)), expected, atol=1e-6)
    assert_allclose(f.predict(convert(X)), f(X).value, atol=1e-8)


@pytest.mark.parametrize("output_count", [1, 2])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_each_output_is_a_column(kernel, output_count):
    (parameters, evaluate), targets = KERNELS[kernel], Y[:, :output_count]
    f = solve_ridge(cl.Function(X, n_outputs=output_count, **parameters), X, targets)
    assert f(X[[3, 1, 3]]).shape == (3, output_count)
    assert_allclose(f.predict(X_NEW), predict_ridge(evaluate(X, X), evaluate(X_NEW, X), targets), atol=1e-6)
    assert f.norm.value == pytest.approx(np.sqrt(np.sum(f.w.value**2)))


def test_precomputed_kernel_without_intercept():
    K, K_new = rbf_kernel(X), rbf_kernel(X_NEW, X)
    f = solve_ridge(cl.Function(K, "precomputed", fit_intercept=False), K[::-1], y[::-1])
    assert_allclose(f.predict(K_new), K_new @ np.linalg.solve(K + np.eye(20), y), atol=1e-6)
    assert f.b.value == 0


def test_indefinite_kernel_uses_its_positive_part():
    eigenvalues, vectors = np.linalg.eigh(sigmoid_kernel(X, gamma=0.5, coef0=-1))
    clipped = vectors * eigenvalues.clip(0) @ vectors.T
    f = solve_ridge(cl.Function(X, "sigmoid", gamma=0.5, coef0=-1), X, y)
    assert_allclose(f.predict(X), predict_ridge(clipped, clipped, y), atol=1e-6)


@pytest.mark.parametrize("declare", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("indices", [[4, 2, 2, 19], [5, 6, 7], [0], list(range(20))[::-1]])
def test_declared_rows_in_any_order_and_format(declare, indices):
    f = solve_ridge(cl.Function(declare(np.vstack([X, X[:5]])), gamma=0.3), X, y)
    K = rbf_kernel(X, gamma=0.3)
    for rows in (X[indices].tolist(), sp.csc_array(X[indices]), np.where(X == 0, -0.0, X)[indices]):
        assert_allclose(f(rows).value, predict_ridge(K, K, y)[indices], atol=1e-6)


def count_common_letters(left, right):
    return [[len(set(first) & set(second)) for second in right] for first in left]


@pytest.mark.parametrize("convert", [str, list, set, dict.fromkeys])
def test_callable_kernel_on_objects(convert):
    words, new_words = ([convert(word) for word in text.split()] for text in ("cat hats dog cat", "cog at"))
    f = cl.Function(words, count_common_letters)
    solve_ridge(f, copy.deepcopy(words[::-1]), y[:4][::-1])
    K, K_new = (np.array(count_common_letters(rows, words)) for rows in (words, new_words))
    assert_allclose(f.predict(new_words), predict_ridge(K, K_new, y[:4]), atol=1e-6)
    assert "X ∈ 𝒳⁴" in cl.show(cp.Problem(cp.Minimize(cp.sum(f(words)))), values=True).text
    with pytest.raises(ValueError, match="not among the declared"):
        f(new_words)


def test_undeclared_rows_need_explicit_features():
    with pytest.raises(ValueError, match=r"1 of 3 rows .* first at index 2\. Add them"):
        cl.Function(X)(np.vstack([X[:2], X_NEW[:1]]))
    parameters, evaluate = KERNELS["poly"]
    f = solve_ridge(cl.Function(X[:2], **parameters), X, y)
    assert_allclose(f.predict(X_NEW), predict_ridge(evaluate(X, X), evaluate(X_NEW, X), y), atol=1e-6)


def test_predict_follows_the_last_solve():
    f, K = cl.Function(X, gamma=0.3), rbf_kernel(X, gamma=0.3)
    with pytest.raises(ValueError, match="has no value"):
        f.predict(X)
    for targets in Y.T:
        assert_allclose(solve_ridge(f, X, targets).predict(X), predict_ridge(K, K, targets), atol=1e-6)
        f.w.set_coefficients(y)
        assert_allclose(f.predict(X), K @ y + f.b.value)
        assert f.squared_norm.value == pytest.approx(y @ K @ y)
    cp.Problem(cp.Minimize(f.norm), [f(X) >= 1, f(X) <= 0]).solve("CLARABEL")
    with pytest.raises(ValueError, match="has no value"):
        f.predict(X)


def test_large_function_is_factorized_only_on_demand():
    rows = np.random.default_rng(1).normal(size=(5000, 2))
    f, beta = cl.Function(rows, gamma=1), np.eye(1, 5000, 7)[0]
    problem = cp.Problem(cp.Minimize(f.norm + cp.sum(cp.pos(1 - f(rows[::2])))))
    assert problem.is_dcp()
    assert repr(problem)
    assert str(cl.show(problem))
    f.w.set_coefficients(beta)
    f.b.value = 2
    assert_allclose(f.predict(rows), rbf_kernel(rows, rows[[7]], gamma=1)[:, 0] + 2)
    with pytest.raises(cl.TooLargeError, match="4,000 rows"):
        problem.solve("CLARABEL")


def test_matrices_are_freed_without_garbage_collection():
    gc.disable()
    try:
        f = cl.Function(X)
        f.w.set_coefficients(y)
        assert f(X).shape == f.w.value.shape
        reference = weakref.ref(f.gram)
        del f
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
def test_solved_function_can_be_copied(duplicate):
    f = solve_ridge(cl.Function(X, name="g"), X, y)
    assert_allclose(duplicate(f).predict(X_NEW), f.predict(X_NEW))
    assert (f.w.name(), f.b.name()) == ("w_g", "b_g")


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("n_outputs", 0),
        ("n_outputs", 1.5),
        ("fit_intercept", "no"),
        ("name", ""),
        ("kernel", "x"),
        ("gamma", -1),
    ],
)
def test_invalid_parameter_is_named(parameter, value):
    with pytest.raises((ValueError, TypeError), match=parameter):
        cl.Function(X, **{parameter: value})


def test_columns_must_match():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    f = cl.Function(frame, "linear")
    with pytest.raises(ValueError, match="in that order"):
        f(frame[["b", "a", "c"]])
    with pytest.raises(ValueError, match="Expected 3 columns"):
        f(X[:, :2])


@pytest.mark.parametrize(
    "combine",
    [
        lambda K, L: K / 2,
        lambda K, L: np.float64(3) * K,
        lambda K, L: sum([K, L * 2]),
        lambda K, L: (K + L) / 4 + K,
    ],
)
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_gram_combinations_are_grams(combine, kernel):
    parameters, evaluate = KERNELS[kernel]
    K, expected = combine(cl.Gram(X, **parameters), cl.Gram(X, "linear")), combine(evaluate(X, X), X @ X.T)
    assert isinstance(K, cl.Gram)
    assert K.features.is_implicit == (kernel == "rbf")
    assert_allclose(K.features.value @ K.features.value.T, expected, atol=1e-11)
    alpha = cp.Variable(20)
    cl.solve(cp.Problem(cp.Minimize(cp.quad_form(alpha, K) + cp.sum_squares(alpha) - 2 * y @ alpha)))
    assert_allclose(alpha.value, np.linalg.solve(expected + np.eye(20), y), atol=1e-4)


def test_other_gram_arithmetic_is_ordinary():
    K, expected = cl.Gram(X, "linear"), X @ X.T
    assert_allclose((cp.Constant(2) * K - K * -1 + np.eye(20)).value, 3 * expected + np.eye(20))
    assert_allclose((cp.Parameter(value=2) * K + 0 * K).value, 2 * expected)
