"""Equivalent reformulations of a `BoxQP`, and its restriction to some variables."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import qr

from convexlearn.arrays import Floats, Indices
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.matrices import LinearMatrix, StoredMatrix
from convexlearn.kernels.row_cache import add_row_cache
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.runtime.memory import require_memory

#: Converts a point of the transformed problem to a point of the original.
type _InverseMap = Callable[[Point], Point]


def replace_gram_with_features(problem: BoxQP, features: FeatureMatrix) -> BoxQP:
    """Replace K by ΦΦᵀ, so that θ begins with w."""
    width = features.shape[1]
    return replace(
        problem,
        gram=None,
        features=features,
        ridge=np.concatenate([np.ones(width), problem.ridge]),
        offset=np.concatenate([np.zeros(width), problem.offset]),
    )


def center_features(problem: BoxQP, features: FeatureMatrix, center: Floats) -> BoxQP:
    """Use `features` = Φ − center. The intercept absorbs the difference, and so grows by centerᵀw."""
    assert problem.intercept is not None
    column, ratio = problem.intercept
    offset = problem.offset.copy()
    offset[: len(center)] -= problem.offset[column] / ratio * center
    return replace(problem, features=features, offset=offset)


def replace_features_with_gram(problem: BoxQP, cache_bytes: float) -> tuple[BoxQP, _InverseMap]:
    """Eliminate w by substituting the linear kernel. Every feature must have a ridge of 1."""
    assert problem.features is not None
    features, width = problem.features, problem.n_features
    offset = problem.offset[:width]
    kernel_problem = replace(
        problem,
        linear=problem.linear - problem.scale * features.dot(offset)[problem.rows],
        gram=LinearMatrix(features)
        if features.is_sparse or problem.is_linear_system
        else add_row_cache(LinearMatrix(features), cache_bytes),
        features=None,
        ridge=problem.ridge[width:],
        offset=problem.offset[width:],
        constant=problem.constant - float(offset @ offset) / 2,
    )

    def restore_point(point: Point) -> Point:
        w = features.multiply_transpose(problem.compute_coefficients(point.z)) - offset
        return Point(point.z, np.concatenate([w, point.theta]))

    return kernel_problem, restore_point


def project_on_row_space(problem: BoxQP) -> tuple[BoxQP, _InverseMap]:
    """Express w in an orthonormal basis of the row space. Every feature must have a ridge of 1."""
    assert problem.features is not None
    width = problem.n_features
    require_memory(
        32.0 * width * problem.features.shape[0],
        f"This problem is too ill-conditioned for an iterative method, and factorizing its {width:,} features",
        "Use stronger regularization, or fewer rows or columns.",
    )
    # Sorting and pivoting make Householder's method accurate for each feature, whatever its scale.
    order = np.argsort(-problem.features.column_magnitudes, kind="stable")
    spanning_rows = np.vstack(
        [problem.features.take(np.arange(problem.features.shape[0])), problem.offset[:width]]
    )
    basis, triangle, pivots = qr(spanning_rows[:, order].T, mode="economic", pivoting=True)
    coordinates = np.ascontiguousarray(triangle[:, np.argsort(pivots)].T)
    rank = basis.shape[1]
    reduced = replace(
        problem,
        features=FeatureMatrix(coordinates[:-1]),
        ridge=np.concatenate([np.ones(rank), problem.ridge[width:]]),
        offset=np.concatenate([coordinates[-1], problem.offset[width:]]),
    )

    def restore_point(point: Point) -> Point:
        w = (basis @ point.theta[:rank])[np.argsort(order)]
        return Point(point.z, np.concatenate([w, point.theta[rank:]]))

    return reduced, restore_point


def remove_cancellation(problem: BoxQP, z: Floats) -> Floats:
    """Subtract the part that cancels from two variables of one row, such as α and α*, if the objective is no worse."""
    nonzero = np.flatnonzero(z * problem.scale)
    nonzero = nonzero[np.argsort(problem.rows[nonzero], kind="stable")]
    is_same_row = problem.rows[nonzero[1:]] == problem.rows[nonzero[:-1]]
    is_same_row[1:] &= ~is_same_row[:-1]
    if not is_same_row.any():
        return z
    pairs = np.array([nonzero[:-1][is_same_row], nonzero[1:][is_same_row]])
    scale, coefficients = problem.scale[pairs], (z * problem.scale)[pairs]
    direction = np.sign(coefficients) / scale
    is_removable = (
        (coefficients[0] * coefficients[1] < 0)
        & ((problem.lower[pairs] <= 0) & (problem.upper[pairs] >= 0)).all(axis=0)
        & ((direction * problem.linear[pairs]).sum(axis=0) >= 0)
        & ~(direction[:, :, None] * problem.equalities[pairs]).sum(axis=0).any(axis=1)
    )
    z = z.copy()
    z[pairs[:, is_removable]] = (
        (coefficients - np.sign(coefficients) * np.abs(coefficients).min(axis=0)) / scale
    )[:, is_removable]
    return z


def restrict_problem(
    problem: BoxQP, variables: Indices, z: Floats, kernel_scores: Floats | None = None
) -> BoxQP:
    """Return the in-memory subproblem in `variables`, with the other variables fixed at `z`.

    `kernel_scores` is scale · (Kβ)[rows] for `variables`, if the caller has computed it. The objective's constant
    is dropped.
    """
    rows, scale, linear = problem.rows[variables], problem.scale[variables], problem.linear[variables]
    fixed = z.copy()
    fixed[variables] = 0
    gram = features = None
    block = problem.compute_kernel_block(variables)
    if problem.gram is not None and block is not None:
        if kernel_scores is None:
            kernel_scores = scale * problem.gram.dot(problem.compute_coefficients(z))[rows]
        if fixed.any():
            linear = linear + (kernel_scores - block @ z[variables])
        gram, scale = StoredMatrix(block, problem.gram.rounding), np.ones(len(rows))
    if problem.features is not None:
        features = problem.features.fetch_rows(rows)
    return BoxQP(
        linear,
        problem.curvature[variables],
        problem.lower[variables],
        problem.upper[variables],
        np.arange(len(rows)),
        scale,
        problem.equalities[variables],
        problem.ridge,
        problem.offset - problem.multiply_design_transpose(fixed),
        gram,
        features,
        known_score_scale=problem.score_scale,
    )
