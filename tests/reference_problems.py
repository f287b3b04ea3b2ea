"""Each learner's primal, written independently of the package and solved by Clarabel. Labels must be ±1."""

import cvxpy as cp
import numpy as np
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from textbook import LINEAR_LEARNERS, compute_gram, compute_scores

import convexlearn as cl

HARD_LEARNERS = (cl.HardMarginSVC, cl.HardTubeSVR)


def compute_features(model, X):
    """Return a matrix with orthogonal columns whose Gram matrix is the model's kernel matrix."""
    K = X @ X.T if type(model) in LINEAR_LEARNERS else compute_gram(model, X)
    values, vectors = np.linalg.eigh(K)
    is_positive = values > 1e-13 * max(values[-1], 1)
    return (vectors * np.sqrt(np.abs(values)))[:, is_positive] if is_positive.any() else np.zeros((len(K), 1))


def build_violation(model, y, f):
    """Return the amount by which each row violates a hard learner's constraint."""
    return 1 - cp.multiply(y, f) if is_classifier(model) else cp.abs(y - f) - model.epsilon


def build_objective(model, y, weight, f, w, b, level):
    """Return the primal objective with the slacks eliminated. `level` is rho for NuSVC and epsilon for NuSVR."""
    penalty, margins, C = cp.sum_squares(w) / 2, cp.multiply(y, f), getattr(model, "C", 1) * weight
    match type(model):
        case cl.HardMarginSVC | cl.HardTubeSVR:
            return penalty
        case cl.SVC | cl.SVR:
            return penalty + C @ cp.pos(build_violation(model, y, f))
        case cl.LSSVC | cl.LSSVR:
            return penalty + C @ cp.square(y - f) / 2
        case cl.NuSVC:
            return penalty + weight @ (cp.pos(level - margins) - model.nu * level)
        case cl.NuSVR:
            return penalty + C @ (cp.pos(cp.abs(y - f) - level) + model.nu * level)
        case cl.OneClassSVM:
            return penalty + weight @ (cp.pos(-f) + model.nu * b)
        case cl.RobustSVC:
            return penalty + C @ cp.pos(1 - margins + model.radius * cp.norm2(w))
        case cl.LinearRegression:
            return weight @ cp.square(y - f) / 2
        case cl.LogisticRegression:
            return penalty + C @ cp.logistic(-margins)
        case cl.Perceptron:
            return weight @ cp.pos(1 - margins)
    raise TypeError(f"There is no reference objective for {model}.")


def solve_reference(model, X, y, weight=1.0):
    """Return the optimal value, and the optimal scores without the intercept."""
    features = compute_features(model, X)
    w, b, level = cp.Variable(features.shape[1]), cp.Variable(), cp.Variable()
    f = features @ w + b
    objective = build_objective(model, y, weight * np.ones(len(y)), f, w, b, level)
    constraints = [build_violation(model, y, f) <= 0] if isinstance(model, HARD_LEARNERS) else []
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(solver="CLARABEL")
    assert problem.status == cp.OPTIMAL
    return problem.value, features @ w.value


def compute_minimum_violation(model, X, y):
    """Return the smallest maximum violation of a hard learner's constraints. It is positive iff infeasible."""
    features = compute_features(model, X)
    basis = features / np.maximum(np.linalg.norm(features, axis=0), 1e-300)
    f = basis @ cp.Variable(basis.shape[1]) + cp.Variable()
    return cp.Problem(cp.Minimize(cp.max(cp.pos(build_violation(model, y, f))))).solve(solver="CLARABEL")


def assert_matches_reference(model, X, y, weight=1.0):
    """Check the certificate, and the objective of the model's own predictions, against Clarabel's optimum."""
    optimum, expected_scores = solve_reference(model, X, y, weight)
    # NuSVC reports f / rho.
    scale = model.rho_[0] if isinstance(model, cl.NuSVC) else 1.0
    f, b = scale * compute_scores(model, X), scale * np.ravel(model.intercept_)[0]
    norm = np.linalg.norm(model.coef_) if type(model) in LINEAR_LEARNERS else scale * 2 / model.margin_
    level = getattr(model, "epsilon_", scale)
    objective = build_objective(
        model, y, weight * np.ones(len(y)), f, np.array([norm]), b, cp.Constant(level)
    )

    assert model.kkt_.ok
    values = [objective.value, model.kkt_.primal_objective, model.kkt_.dual_objective]
    assert_allclose(values, optimum, rtol=2e-6, atol=1e-7)
    if isinstance(model, HARD_LEARNERS):
        assert build_violation(model, y, f).value.max() <= 1e-6
    if not isinstance(model, cl.Perceptron | cl.LinearRegression):
        # The objective is 1-strongly convex in w, so a suboptimality of g bounds the error in w by sqrt(2g).
        w_error = np.sqrt(2 * (2e-6 * abs(optimum) + 1e-7))
        max_row_norm = np.linalg.norm(compute_features(model, X), axis=1).max()
        assert_allclose(f - b, expected_scores, rtol=0, atol=2 * w_error * max_row_norm + 1e-9)
