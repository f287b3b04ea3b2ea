"""Read each training row's coefficient, role and slack from a `BoxQP`'s dual point, and the way back."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import EPS, Floats, Mask
from convexlearn.canonicalization.box_view import BoxView
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.canonical import Key


class RowStates(NamedTuple):
    """For each training row: whether a dual variable of it is nonzero, where that lies, and the row's slack."""

    is_used: Mask
    is_inside: Mask
    is_curved: Mask
    slacks: Floats


def remove_common_parts(view: BoxView, z: Floats, is_loss: Mask) -> Floats:
    """Return z with the same coefficients, in which at most one loss variable of a row, α or α*, is nonzero."""
    if view.layout.matrix is None or len(z) <= view.layout.matrix.shape[0]:
        return z
    beta = view.compute_coefficients(z * is_loss)
    has_common_parts = np.count_nonzero(z * is_loss) > np.count_nonzero(beta)
    return np.where(is_loss, split_coefficients(view, beta, 0 * z, is_loss), z) if has_common_parts else z


def classify_rows(view: BoxView, point: Point, z: Floats, is_loss: Mask) -> RowStates:
    """Return the state of each row, from the scores of `point` and the dual variables of z in `is_loss`."""
    problem, layout = view.problem, view.layout
    assert layout.matrix is not None
    row_count, errors = layout.matrix.shape[0], -(problem.compute_scores(point) + problem.linear)
    is_inside, is_curved = (z > problem.lower) & (z < problem.upper), problem.curvature > 0
    used = np.flatnonzero(((z != 0) | (is_inside & is_curved)) & is_loss)
    is_inside, is_curved, errors = is_inside[used], is_curved[used], errors[used]
    slacks = np.where(is_curved, errors, np.maximum(errors * np.sign(z[used]), 0) * ~is_inside)
    states = RowStates(*(np.zeros(row_count, dtype) for dtype in (bool, bool, bool, float)))
    for by_row, values in zip(states, (True, is_inside, is_curved, slacks), strict=True):
        by_row[layout.data_rows[used]] = values
    return states


def compute_intercept_range(view: BoxView, point: Point) -> tuple[float, float]:
    """Return how far the intercept can fall and rise while the point stays optimal."""
    if not view.layout.intercepts:
        return 0.0, 0.0
    column, ratio = next(iter(view.layout.intercepts.items()))
    fall, rise = (abs(ratio) * float(side[column]) for side in view.center_multipliers(point)[1:])
    return (fall, rise) if ratio > 0 else (rise, fall)


def compute_squared_norm(view: BoxView, point: Point) -> float:
    """Return ‖w‖²."""
    if (gram := view.problem.gram) is None:
        w = view.get_weights(point)
        return float(np.vdot(w, w))
    beta = view.problem.compute_coefficients(point.z)
    return view.layout.gain**2 * float(beta @ gram.dot(beta))


def is_weight_vector_zero(view: BoxView, point: Point, is_certified: bool) -> bool:
    """Return whether the terms of w = Σ β_i φ_i cancel: to rounding, or so nearly that no gap can be certified."""
    problem = view.problem
    norms = problem.gram.diagonal if problem.gram is not None else problem.features.squared_row_norms  # type: ignore[union-attr]
    uncancelled = float(np.abs(view.compute_coefficients(point.z)) @ np.sqrt(np.abs(norms))) ** 2
    rounding = EPS if problem.gram is not None else (64 * EPS) ** 2
    # At a ratio of 1e-10, Kβ has lost so many digits that a gap of 1e-6 cannot be seen.
    return compute_squared_norm(view, point) <= (rounding if is_certified else 1e-10) * uncancelled


def split_coefficients(view: BoxView, beta: Floats, z: Floats, is_free: Mask) -> Floats:
    """Return z with its `is_free` variables set to give the coefficients β, such as α = β₊ and α* = β₋.

    What a row's bounds cannot hold is left on one of its variables, for the certificate to find.
    """
    problem, layout = view.problem, view.layout
    free = np.flatnonzero(is_free & (layout.data_scale != 0))
    rows, scale, z = layout.data_rows[free], layout.coefficient_scale * layout.data_scale[free], z.copy()
    z[free] = 0
    z[free] = np.clip(
        (beta - view.compute_coefficients(z))[rows] / scale, problem.lower[free], problem.upper[free]
    )
    last = np.full(len(beta), -1)
    last[rows] = np.arange(len(free))
    remainder = beta - view.compute_coefficients(z)
    left = np.flatnonzero((np.abs(remainder) > 1e-15 * np.abs(beta)) & (last >= 0))
    z[free[last[left]]] += remainder[left] / scale[last[left]]
    return z


def compute_total_unit(view: BoxView, beta: Floats, key: Key) -> float:
    """Return the factor by which β must be multiplied to satisfy the equality whose multiplier is the block `key`."""
    layout, problem = view.layout, view.problem
    column = layout.columns[key].start - layout.feature_count
    z = split_coefficients(view, beta, np.zeros(problem.size), np.ones(problem.size, bool))
    total = z @ problem.equalities[:, column]
    return float(problem.offset[problem.n_features + column] / total) if total else 1.0


def add_cancelling_parts(problem: BoxQP, z: Floats) -> Floats:
    """Return z with the same β, and both variables of each row raised together as far as the equalities require.

    β does not show what α and α* have in common, but an equality on their sum counts it.
    """
    up, down = np.flatnonzero(problem.scale > 0), np.flatnonzero(problem.scale < 0)
    if problem.equalities.shape[1] < 2 or not np.array_equal(problem.rows[up], problem.rows[down]):
        return z
    headroom = np.maximum(problem.upper - z, 0)
    common = np.minimum(headroom[up] * problem.scale[up], -headroom[down] * problem.scale[down])
    common, direction = np.where(np.isfinite(common), common, 1.0), np.zeros(problem.size)
    direction[up], direction[down] = common / problem.scale[up], -common / problem.scale[down]
    effect, missing = (
        direction @ problem.equalities,
        problem.offset[problem.n_features :] - z @ problem.equalities,
    )
    if np.abs(effect).max() <= 1e-9 * direction.sum() * np.abs(problem.equalities).max():
        return z
    return z + max(effect @ missing / (effect @ effect), 0.0) * direction
