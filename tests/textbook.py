"""Small test problems for every learner, and the KKT conditions of the six basic SVMs in plain NumPy."""

import os
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from sklearn.metrics.pairwise import laplacian_kernel, pairwise_kernels
from threadpoolctl import threadpool_info

import convexlearn as cl

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

LEARNERS = [cl.HardMarginSVC, cl.SVC, cl.HardTubeSVR, cl.SVR, cl.LSSVC, cl.LSSVR]
LINEAR_LEARNERS = [cl.LinearRegression, cl.LogisticRegression, cl.Perceptron]
ALL_LEARNERS = [*LEARNERS, cl.NuSVC, cl.NuSVR, cl.OneClassSVM, cl.RobustSVC, *LINEAR_LEARNERS]
SOFT_LEARNERS = [cl.SVC, cl.SVR, cl.LSSVC, cl.LSSVR]
LEAST_SQUARES_LEARNERS = (cl.LSSVC, cl.LSSVR)
KERNELS = {
    "linear": {"kernel": "linear"},
    "poly": {"kernel": "poly", "degree": 2, "gamma": 0.5, "coef0": 1.0},
    "rbf": {"kernel": "rbf", "gamma": 0.4},
    "sigmoid": {"kernel": "sigmoid", "gamma": 0.1, "coef0": -0.2},
    "precomputed": {"kernel": "precomputed"},
    "callable": {"kernel": laplacian_kernel},
}


def sample_cases(cases, step):
    """Return the values of one test parameter, all but every `step`-th of which are marked slow."""
    return [
        pytest.param(case, marks=[pytest.mark.slow] * (index % step > 0)) for index, case in enumerate(cases)
    ]


def build_model(learner, kernel="rbf", **parameters):
    """Return an unfitted model. A linear learner ignores `kernel`."""
    defaults = {"C": 2.0, "epsilon": 0.3, "nu": 0.6, "radius": 0.1} | KERNELS[kernel]
    return learner(
        **({name: value for name, value in defaults.items() if hasattr(learner, name)} | parameters)
    )


def make_rows(learner, n=24, d=3, seed=0):
    """Return data on which a hard learner is feasible with a linear kernel, and any other has nonzero loss."""
    rng = np.random.default_rng(seed)
    X, direction = rng.normal(size=(n, d)), np.linspace(1, -0.5, d)
    is_hard = learner in (cl.HardMarginSVC, cl.HardTubeSVR)
    noise = rng.uniform(-1, 1, n) * (0.1 if is_hard else 1.2)
    if learner is cl.OneClassSVM:
        # Rows that surround the origin would give w = 0 with a linear kernel.
        return X + 2, np.ones(n)
    if not is_classifier(learner()):
        return X, X @ direction + 0.5 + noise
    y = np.resize([1.0, -1.0], n)
    X *= (y * np.sign(X @ direction + noise))[:, None]
    return (X + 0.3 * np.outer(y, direction) if is_hard else X), y


def make_training_data(learner, kernel="rbf", **size):
    """Return the arguments of `fit`: the rows, or their kernel matrix, and the targets."""
    X, y = make_rows(learner, **size)
    return (laplacian_kernel(X, gamma=0.7) if kernel == "precomputed" else X), y


def clip_eigenvalues(K):
    """Return the positive semidefinite part of K, and the projection on its range."""
    values, vectors = np.linalg.eigh(K)
    basis = vectors[:, values > 0]
    return (basis * values[values > 0]) @ basis.T, basis @ basis.T


def compute_gram(model, X, Z=None):
    """Compute the kernel matrix with scikit-learn. The model's gamma must be a number."""
    if model.kernel == "precomputed":
        return X
    if callable(model.kernel):
        return model.kernel(X, X if Z is None else Z)
    parameters = {"gamma": model.gamma, "degree": model.degree, "coef0": model.coef0}
    K = pairwise_kernels(X, Z, metric=model.kernel, filter_params=True, **parameters)
    return clip_eigenvalues(K)[0] if model.kernel == "sigmoid" else K


def compute_scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def get_dual_coefficients(model, n):
    beta = np.zeros(n)
    beta[model.support_] = model.dual_coef_[0]
    return beta


def compute_objectives(model, K, y, beta, b, weight=1.0):
    """Return the primal and dual objectives of f = Kβ + b, and the loss or violation of each row."""
    C, epsilon = getattr(model, "C", np.inf) * weight * np.ones(len(y)), getattr(model, "epsilon", 0.0)
    K_beta = K @ beta
    f, half_norm = K_beta + b, beta @ K_beta / 2
    dual = y @ beta - epsilon * np.abs(beta).sum() - half_norm
    if isinstance(model, LEAST_SQUARES_LEARNERS):
        return half_norm + C @ (y - f) ** 2 / 2, dual - (beta**2 / C).sum() / 2, y - f
    loss = np.maximum(1 - y * f if is_classifier(model) else np.abs(y - f) - epsilon, 0)
    return half_norm + (C @ loss if np.isfinite(C).all() else 0.0), dual, loss


def assert_kkt(model, X, y, weight=1.0, tol=1e-7):
    """Check every KKT condition and strong duality, from the public attributes. Classes must be ±1."""
    K, beta, b = compute_gram(model, X), get_dual_coefficients(model, len(y)), model.intercept_[0]
    C, f = getattr(model, "C", np.inf) * weight * np.ones(len(y)), K @ beta + b
    primal, dual, loss = compute_objectives(model, K, y, beta, b, weight)

    assert_allclose(compute_scores(model, X), f, atol=tol, err_msg="stationarity in w")
    assert abs(beta.sum()) <= tol * np.abs(beta).sum(), "stationarity in b"
    if isinstance(model, LEAST_SQUARES_LEARNERS):
        assert_allclose(beta / C, y - f, atol=tol, err_msg="stationarity in e")
    else:
        if is_classifier(model):
            alpha, excess = beta * y, 1 - y * f
        else:
            alpha, excess = np.abs(beta), np.abs(y - f) - model.epsilon
            assert (beta * (y - f) >= -tol).all(), "each multiplier is on its row's side of the tube"
        assert ((alpha >= 0) & (alpha <= C)).all(), "dual feasibility"
        assert (excess[alpha < C] <= tol).all(), "only a row at the bound has slack"
        assert (excess[alpha != 0] >= -tol).all(), "an inactive constraint has a multiplier of exactly zero"
        roles = np.select(
            [alpha == 0, alpha == C], [cl.Role.NOT_SUPPORT, cl.Role.AT_BOUND], cl.Role.ON_MARGIN
        )
        assert model.roles_.tolist() == roles.tolist()
    assert_allclose(model.slacks_, loss, atol=tol)
    assert_allclose(dual, primal, rtol=tol, atol=1e-14, err_msg="strong duality")
    assert_allclose([model.kkt_.primal_objective, model.kkt_.dual_objective], primal, rtol=tol, atol=1e-14)
    assert model.kkt_.ok


def make_multiclass_data(n=900):
    X, y = make_rows(cl.SVR, n=n)
    return X, np.digitize(y, [-0.5, 0.5, 1.5])


def measure_peak_bytes(run):
    """Return the peak allocation of a second call of `run`. The first call may compile solvers."""
    run()
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}
