"""Prove that a `BoxQP`'s hard constraints are infeasible, by a ray along which its dual is unbounded.

By Farkas's lemma they are infeasible exactly when some recession direction z of the box has β in the kernel's null
space, Mᵀz = 0 and a negative linear term. Normalized to Σ|z| = 1, the best ray's linear term is minus the minimum
over all models of the largest constraint violation.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.kernels.definiteness import factorize
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.problems.box_qp import BoxQP
from convexlearn.problems.transforms import replace_gram_with_features, restrict_problem
from convexlearn.solvers.box.active_set import run_active_set
from convexlearn.solvers.box.interior_point import run_interior_point
from convexlearn.solvers.box.strategy import iterate_box_points
from convexlearn.solvers.budget import Budget

#: The largest |Mᵀz| of a ray, relative to each column. A smaller margin cannot be distinguished from zero.
_RAY_TOLERANCE = 1e-13
#: The same for an approximate ray.
_NEAR_RAY_TOLERANCE = 1e-9
_MAX_FACTORIZED_SIZE = 3000


class Ray(NamedTuple):
    """A direction z, and the lower bound that it proves on every model's largest constraint violation."""

    z: Floats
    violation: float
    #: False if it shows only that no model exists whose multipliers float64 can certify.
    exact: bool = True


class _RecessionDirections(NamedTuple):
    """The variables with no curvature and an infinite bound, each with the sign of that bound."""

    variables: Indices
    signs: Floats

    @classmethod
    def from_problem(cls, problem: BoxQP) -> _RecessionDirections:
        is_hard = problem.curvature == 0
        up, down = (
            np.flatnonzero(is_hard & np.isinf(problem.upper)),
            np.flatnonzero(is_hard & np.isinf(problem.lower)),
        )
        return cls(np.concatenate([up, down]), np.concatenate([np.ones(len(up)), -np.ones(len(down))]))

    def combine_directions(self, problem: BoxQP, weights: Floats) -> Floats:
        return np.bincount(self.variables, self.signs * weights, minlength=problem.size)

    def verify_ray(self, problem: BoxQP, weights: Floats) -> Ray | None:
        """Return the ray with these weights if it has Mᵀz = 0 and a negative linear term, and otherwise None."""
        if not weights.any():
            return None
        z = self.combine_directions(problem, weights / weights.sum())
        violation = -float(problem.linear @ z)
        is_descent = violation > 64 * EPS * np.abs(problem.linear) @ np.abs(z)
        return Ray(z, violation) if is_descent and _is_balanced(problem, z, _RAY_TOLERANCE) else None


def find_ray_in_duplicate_rows(problem: BoxQP) -> Ray | None:
    """Return the ray of the most contradictory pair of constraints on equal rows, or None."""
    labels = None if problem.gram is None else problem.gram.label_distinct_rows()
    if labels is None:
        return None
    directions = _RecessionDirections.from_problem(problem)
    slope = directions.signs * problem.scale[directions.variables]
    labels = labels[problem.rows[directions.variables]]
    # Each direction represents the constraint slope · f + sign · linear ≥ 0 on its row's value f.
    bounds = -directions.signs * problem.linear[directions.variables] / np.where(slope == 0, 1.0, slope)
    lower_bounds, upper_bounds = np.full(labels.max() + 1, -np.inf), np.full(labels.max() + 1, np.inf)
    np.maximum.at(lower_bounds, labels[slope > 0], bounds[slope > 0])
    np.minimum.at(upper_bounds, labels[slope < 0], bounds[slope < 0])
    worst = (lower_bounds - upper_bounds).argmax()
    if not lower_bounds[worst] > upper_bounds[worst]:
        return None
    weights = np.zeros(len(slope))
    for is_binding in (
        (slope > 0) & (bounds == lower_bounds[worst]),
        (slope < 0) & (bounds == upper_bounds[worst]),
    ):
        index = (is_binding & (labels == worst)).argmax()
        weights[index] = 1 / abs(slope[index])
    return directions.verify_ray(problem, weights)


def find_near_ray(problem: BoxQP, z: Floats) -> Ray | None:
    """Return the direction of `z` if it is approximately a ray, as that of a diverging dual point becomes."""
    if problem.gram is None or not np.isfinite(z).all() or not z.any():
        return None
    z = z / np.abs(z).sum()
    violation = -float(problem.linear @ z)
    is_descent = violation > 0 and _is_balanced(problem, z, _NEAR_RAY_TOLERANCE)
    if is_descent and _is_in_null_space(problem, z, _NEAR_RAY_TOLERANCE):
        return Ray(z, violation, exact=False)
    return None


def _is_balanced(problem: BoxQP, z: Floats, tolerance: float) -> bool:
    return bool((np.abs(problem.multiply_design_transpose(z)) <= tolerance * problem.column_magnitudes).all())


def _is_in_null_space(problem: BoxQP, z: Floats, tolerance: float) -> bool:
    assert problem.gram is not None
    beta = problem.compute_coefficients(z)
    return bool(abs(beta @ problem.gram.dot(beta)) <= tolerance * problem.gram.diagonal.max())


def find_ray(problem: BoxQP, budget: Budget, z: Floats | None = None) -> Ray | None:
    """Solve the linear program for the best ray. Return None if no ray is verified.

    A large kernel problem is restricted to the largest entries of the dual point `z`, so its ray may be suboptimal.
    """
    budget = replace(budget, observer=None)
    if problem.gram is None:
        return _find_feature_ray(problem, budget)
    if problem.gram.shape[0] <= _MAX_FACTORIZED_SIZE:
        return _find_kernel_ray(problem, budget)
    if z is None:
        return None
    variables = np.argsort(-np.abs(z), kind="stable")[: _MAX_FACTORIZED_SIZE // 3]
    ray = _find_kernel_ray(restrict_problem(problem, variables, np.zeros(problem.size)), budget)
    return ray and Ray(np.bincount(variables, ray.z, problem.size), ray.violation, exact=False)


def _find_feature_ray(problem: BoxQP, budget: Budget) -> Ray | None:
    directions = _RecessionDirections.from_problem(problem)
    if min(len(directions.variables), len(problem.ridge)) > _MAX_FACTORIZED_SIZE:
        return None
    for point in iterate_box_points(_build_ray_program(problem, directions), budget):
        ray = directions.verify_ray(problem, point.z[:-1])
        if ray is not None or point.z[-1] > 0.5:
            return ray
    return None


def _find_kernel_ray(problem: BoxQP, budget: Budget) -> Ray | None:
    """Search on a factor of K. Its last columns are mostly rounding error, so the active-set phase is kept short."""
    assert problem.gram is not None
    factored = replace_gram_with_features(problem, FeatureMatrix(factorize(problem.gram, _RAY_TOLERANCE)))
    directions = _RecessionDirections.from_problem(problem)
    if factored.n_features == problem.gram.shape[0]:
        return None
    program = _build_ray_program(factored, directions)
    ((point, _),) = run_interior_point(program, budget)
    weights = run_active_set(program, point, budget, seconds=0.5).point.z
    if weights[-1] > 0.5:
        return None
    exact_ray = directions.verify_ray(factored, weights[:-1])
    ray = exact_ray or find_near_ray(problem, directions.combine_directions(problem, point.z[:-1]))
    return ray if exact_ray or ray is None or _is_in_null_space(problem, ray.z, _RAY_TOLERANCE) else None


def _build_ray_program(problem: BoxQP, directions: _RecessionDirections) -> BoxQP:
    """Return the linear program in weights that sum to 1. The last is a slack, which is 1 if there is no ray."""
    variables, signs = directions
    count, features = len(variables) + 1, problem.features
    rows, scale = np.append(problem.rows[variables], 0), np.append(signs * problem.scale[variables], 0.0)
    if features is not None and (
        2 * features.shape[1] > features.shape[0] or math.prod(features.shape) < 1e6
    ):
        # Only the column space matters. Its orthonormal basis is well conditioned, and may be smaller.
        values = features.take(np.arange(features.shape[0])) / np.maximum(features.column_magnitudes, 1e-300)
        basis, triangle, _ = qr(values, mode="economic", pivoting=True)
        pivots = np.abs(triangle.diagonal())
        rank = int((pivots > 50 * EPS * pivots[0]).sum())
        features = FeatureMatrix(np.ascontiguousarray(basis[:, :rank])) if rank else None
    equalities = np.zeros((count, problem.equalities.shape[1] + 1))
    equalities[:-1, :-1], equalities[:, -1] = signs[:, None] * problem.equalities[variables], 1.0
    offset = np.zeros((0 if features is None else features.shape[1]) + equalities.shape[1])
    offset[-1] = 1.0
    return BoxQP(
        linear=np.append(signs * problem.linear[variables], 0.0),
        curvature=np.zeros(count),
        lower=np.zeros(count),
        upper=np.full(count, 2.0),
        rows=rows,
        scale=scale,
        equalities=equalities,
        ridge=np.zeros(len(offset)),
        offset=offset,
        features=features,
        known_score_scale=problem.score_scale,
    )
