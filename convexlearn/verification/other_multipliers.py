"""Find the multipliers of a user's constraints and penalty that match a candidate's own multipliers."""

import numpy as np
from scipy.optimize import lsq_linear

from convexlearn.arrays import EPS, Floats, Indices, Mask
from convexlearn.canonicalization.box_view import BoxView
from convexlearn.pipeline.extraction import split_coefficients
from convexlearn.problems.box_qp import Point
from convexlearn.problems.objectives import compute_best_responses

#: A row is on a kink if its slope is within this fraction of the size of a score.
_KINK_TOLERANCE = 1e-7
#: The limit on the entries of the dense least-squares matrix.
_MAX_SYSTEM_ENTRIES = 1e7


def fit_other_multipliers(view: BoxView, point: Point, is_loss: Mask, keeps_coefficients: bool) -> Point:
    """Return the point with the z outside `is_loss` that comes closest to stationarity at the same θ.

    Complementarity determines each multiplier that is not on a kink, and bounded least squares the rest. The loss's
    multipliers are kept. If `keeps_coefficients`, β is kept instead, to which constraints on scores contribute too.
    """
    problem, beta = view.problem, view.compute_coefficients(point.z)
    scores = problem.compute_scores(point)
    is_on_kink = np.abs(scores + problem.linear) <= _KINK_TOLERANCE * problem.score_scale
    is_on_kink &= (problem.curvature == 0) & (problem.lower < problem.upper)
    if np.count_nonzero(is_on_kink & ~is_loss) * (len(beta) + len(point.theta)) > _MAX_SYSTEM_ENTRIES:
        return point

    is_shared_row = np.zeros(len(beta), bool)
    if keeps_coefficients:
        is_shared_row = _build_coefficient_map(view, np.flatnonzero(is_on_kink & ~is_loss)).any(axis=1)
    is_unknown = ~is_loss | is_shared_row[view.layout.data_rows]
    responses = np.nan_to_num(compute_best_responses(problem, scores), posinf=0, neginf=0)
    z, free = np.where(is_unknown, responses, point.z), np.flatnonzero(is_unknown & is_on_kink)
    z[free] = 0
    if 0 < len(free) * (len(beta) + len(point.theta)) <= _MAX_SYSTEM_ENTRIES:
        matrix = np.vstack(
            [problem.get_design_rows(free).T, _build_coefficient_map(view, free)[is_shared_row]]
        )
        target = np.concatenate(
            [
                problem.compute_imbalance(Point(z, point.theta)),
                (beta - view.compute_coefficients(z))[is_shared_row],
            ]
        )
        z[free] = _solve_bounded_least_squares(matrix, target, problem.lower[free], problem.upper[free])
    return point._replace(z=split_coefficients(view, beta, z, is_loss) if keeps_coefficients else z)


def _build_coefficient_map(view: BoxView, indices: Indices) -> Floats:
    """Return the matrix that maps z[indices] to β."""
    size = view.problem.size
    matrix = np.empty((len(view.compute_coefficients(np.zeros(size))), len(indices)))
    for column, index in enumerate(indices):
        matrix[:, column] = view.compute_coefficients(np.arange(size) == index)
    return matrix


def _solve_bounded_least_squares(matrix: Floats, target: Floats, lower: Floats, upper: Floats) -> Floats:
    """Minimize ‖matrix x − target‖ within the bounds, with each row scaled to a largest entry of 1."""
    magnitudes = np.abs(matrix).max(axis=1)
    rows = np.flatnonzero(magnitudes)
    matrix, target = matrix[rows] / magnitudes[rows, None], target[rows] / magnitudes[rows]
    if not (target.any() and np.isfinite(target).all()):
        return np.clip(0.0, lower, upper)
    unit = np.abs(target).max()  # The solver's tolerance is absolute.
    return (
        unit * lsq_linear(matrix, target / unit, (lower / unit, upper / unit), method="bvls", tol=64 * EPS).x
    )
