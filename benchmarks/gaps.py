"""Relative duality gaps from the textbook formulas, with none of the package's code."""

from itertools import combinations

import numpy as np
import scipy.sparse as sp
from scipy.special import entr, expit
from sklearn.metrics.pairwise import pairwise_kernels


def _to_dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def _compute_losses(y, f, epsilon):
    return np.maximum(1 - y * f if epsilon is None else np.abs(y - f) - epsilon, 0)


def _compute_relative_gap(primal, dual):
    return float((primal - dual) / primal)


def multiply_kernel(X, vectors, beta, **kernel):
    if kernel["metric"] == "precomputed":
        return X[:, vectors] @ beta
    starts = range(0, X.shape[0], 256)
    return np.concatenate([pairwise_kernels(X[k : k + 256], X[vectors], **kernel) @ beta for k in starts])


def compute_svm_gap(model, X, y, C, epsilon=None, **kernel):
    """Return the largest gap of any pair of classes, for a model in scikit-learn's layout."""
    coefficients, support = _to_dense(model.dual_coef_), model.support_
    classes, codes = (
        ([0, 1], np.zeros(len(y), int)) if epsilon is not None else np.unique(y, return_inverse=True)
    )
    sign, gaps = 1 if len(classes) == 2 else -1, []
    for b, (first, second) in zip(model.intercept_, combinations(range(len(classes)), 2), strict=True):
        beta = np.zeros(len(y))
        beta[support] = sign * np.where(
            codes[support] == first, coefficients[second - 1], coefficients[first]
        )
        rows = np.flatnonzero((codes == first) | (codes == second))
        beta, target = beta[rows], y if epsilon is not None else np.where(codes[rows] == second, 1.0, -1.0)
        fitted = multiply_kernel(
            X if len(rows) == len(y) else X[rows], beta.nonzero()[0], beta[beta != 0], **kernel
        )
        primal = beta @ fitted / 2 + C * _compute_losses(target, fitted + sign * b, epsilon).sum()
        gaps.append(
            _compute_relative_gap(
                primal, target @ beta - (epsilon or 0) * np.abs(beta).sum() - beta @ fitted / 2
            )
        )
    return max(gaps)


def compute_linear_gap(model, reference, X, y, C, epsilon=None):
    """Return the gap of any w and b against the multipliers of `reference`, since the linear peers publish none."""
    y = y if epsilon is not None else np.where(y == y.max(), 1.0, -1.0)
    w, beta = np.ravel(model.coef_), reference.dual_coef_[0]
    primal = w @ w / 2 + C * _compute_losses(y, X @ w + np.ravel(model.intercept_)[0], epsilon).sum()
    u = X[reference.support_].T @ beta
    return _compute_relative_gap(
        primal, y[reference.support_] @ beta - (epsilon or 0) * np.abs(beta).sum() - u @ u / 2
    )


def compute_ridge_gap(alpha, b, X, y, C, gamma):
    """Return the gap of the least-squares SVM, or with b = 0 of kernel ridge regression."""
    fitted = multiply_kernel(X, np.arange(len(y)), alpha, metric="rbf", gamma=gamma)
    errors = y - fitted - b
    return float(C * np.square(errors - alpha / C).sum() / (alpha @ fitted + C * errors @ errors))


def compute_logistic_gap(model, X, y):
    """Return the gap at C = 1. The multipliers are the model's own probabilities, scaled to balance the classes."""
    y, w = np.where(y == y.max(), 1.0, -1.0), model.coef_[0]
    margins = y * (X @ w + model.intercept_[0])
    primal, alpha = w @ w / 2 + np.logaddexp(0, -margins).sum(), expit(-margins)
    curvature = alpha * (1 - alpha)
    # One Newton step on the multipliers makes the bound tight to second order.
    design = np.column_stack([_to_dense(X), np.ones(len(y))])
    gradient = np.append(w, 0) - design.T @ (alpha * y)
    hessian = (design.T * curvature) @ design + np.diag(np.append(np.ones(len(w)), 0))
    alpha = np.clip(alpha + y * curvature * (design @ np.linalg.solve(hessian, gradient)), 0, 1)
    u = X.T @ (alpha * y)
    return _compute_relative_gap(primal, (entr(alpha) + entr(1 - alpha)).sum() - u @ u / 2)


def compute_least_squares_gap(model, X, y):
    errors, design = y - X @ np.ravel(model.coef_) - model.intercept_, np.column_stack([X, np.ones(len(y))])
    return float(np.square(design @ np.linalg.lstsq(design, errors)[0]).sum() / (errors @ errors))
