"""Each solver for large problems, checked by a duality gap that NumPy computes from the dense kernel matrix."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from textbook import (
    LEAST_SQUARES_LEARNERS,
    SOFT_LEARNERS,
    build_model,
    compute_gram,
    compute_objectives,
    compute_scores,
    get_dual_coefficients,
    make_rows,
)

import convexlearn as cl


def assert_small_gap(model, X, y, weight=1.0):
    beta, b = get_dual_coefficients(model, len(y)), model.intercept_[0]
    K = sp.csr_array(X) @ X.T if sp.issparse(X) and model.kernel == "linear" else compute_gram(model, X)
    primal, dual, loss = compute_objectives(model, K, y, beta, b, weight)
    assert abs(beta.sum()) <= 1e-9 * np.abs(beta).sum()
    if not isinstance(model, LEAST_SQUARES_LEARNERS):
        assert (np.abs(beta) <= getattr(model, "C", np.inf) * weight).all()
        assert not is_classifier(model) or (beta * y >= 0).all()
    assert type(model) in SOFT_LEARNERS or loss.max() <= 1e-6
    assert abs(primal - dual) <= model.tol * primal
    assert model.kkt_.dual_objective <= primal * (1 + 1e-9)
    assert model.kkt_.primal_objective >= dual * (1 - 1e-9)
    assert_allclose(compute_scores(model, X), K @ beta + b, atol=1e-6)


def make_sparse_data(learner, n=2000, d=3000):
    rng = np.random.default_rng(0)
    X = sp.random_array((n, d), density=12 / d, rng=rng).tocsr()
    y = X @ rng.normal(size=d) + rng.normal(size=n)
    return X, np.sign(y) if is_classifier(learner()) else y


@pytest.mark.slow
def test_most_variables_free():
    X = np.random.default_rng(0).normal(size=(2000, 30))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
    assert_small_gap(
        build_model(cl.SVR, C=100, epsilon=0.01, gamma=0.02, solver="decomposition").fit(X, y), X, y
    )


@pytest.mark.parametrize(
    ("learner", "kernel", "solver", "parameters"),
    [
        (cl.SVC, "rbf", "decomposition", {}),
        (cl.SVC, "rbf", "decomposition", {"C": 300, "gamma": 0.05}),
        (cl.SVC, "rbf", "decomposition", {"C": 1e-4}),
        (cl.SVC, "rbf", "decomposition", {"tol": 1e-10, "cache_size": 1}),
        (cl.SVC, "poly", "decomposition", {"degree": 3, "gamma": 0.1}),
        (cl.SVC, "callable", "decomposition", {}),
        (cl.SVR, "rbf", "decomposition", {}),
        (cl.HardMarginSVC, "rbf", "decomposition", {}),
        (cl.HardTubeSVR, "rbf", "decomposition", {}),
        (cl.SVC, "linear", "smoothed_newton", {}),
        (cl.SVR, "poly", "smoothed_newton", {}),
        (cl.SVR, "linear", "smoothed_newton", {"epsilon": 0}),
        (cl.HardMarginSVC, "linear", "smoothed_newton", {}),
        (cl.HardTubeSVR, "linear", "smoothed_newton", {}),
        (cl.LSSVC, "rbf", "conjugate_gradients", {}),
        (cl.LSSVR, "rbf", "conjugate_gradients", {"C": 1e3, "gamma": 0.05}),
    ],
)
def test_dense_rows(learner, kernel, solver, parameters):
    X, y = make_rows(learner, n=2000, d=6)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = build_model(learner, kernel, solver=solver, **parameters).fit(X, y, weight)
    assert model.solver_ == solver
    assert_small_gap(model, X, y, weight)


@pytest.mark.parametrize(
    ("learner", "kernel", "solver"),
    [
        (cl.SVC, "linear", "coordinate_descent"),
        (cl.SVR, "linear", "coordinate_descent"),
        (cl.LSSVR, "linear", "conjugate_gradients"),
        (cl.SVC, "rbf", "decomposition"),
    ],
)
def test_sparse_rows(learner, kernel, solver):
    X, y = make_sparse_data(learner)
    model = build_model(learner, kernel, solver=solver).fit(X, y)
    assert model.solver_ == solver
    assert_small_gap(model, X, y)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("learner", [cl.SVC, cl.SVR])
def test_duplicate_rows_with_conflicting_targets(learner, kernel):
    X, y = make_rows(learner, n=2000, d=4)
    X = X.round()
    assert_small_gap(build_model(learner, kernel).fit(X, y), X, y)


def test_inseparable_rows_raise_infeasible_error():
    X, y = make_rows(cl.SVC, n=5000)
    with pytest.raises(cl.InfeasibleError) as caught:
        cl.HardMarginSVC(kernel="linear").fit(X, y)
    rows, weights, _ = caught.value.witness
    assert_allclose((weights * y[rows]) @ X[rows], 0, atol=1e-10)


def test_neither_fit_nor_prediction_forms_the_kernel_matrix():
    X, y = make_rows(cl.SVC, n=8000)
    cl.SVC().fit(X[:1500], y[:1500]).predict(X)
    tracemalloc.start()
    try:
        cl.SVC(cache_size=16).fit(X, y).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * len(y) ** 2 / 8
