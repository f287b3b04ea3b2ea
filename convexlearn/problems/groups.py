"""Equalities that fix the sums of disjoint groups of variables, as those of every SVM do."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.objectives import compute_best_responses
from convexlearn.runtime.jit import jit

_MAX_GROUPS = 4
#: Above this condition number, the directions of the groups count as linearly dependent.
_MAX_CONDITION_NUMBER = 1e8
_BISECTION_STEPS = 64


@dataclass(frozen=True)
class EqualityGroups:
    """Row j of the equalities is weight_j × directions[group_indices_j]. An index of −1 is in no equality.

    So Σ weight_j z_j over group g equals totals_g, and that sum's group multiplier is (directions @ θ)_g.
    """

    group_indices: Indices
    weight: Floats
    directions: Floats
    totals: Floats

    @classmethod
    def find(cls, problem: BoxQP) -> EqualityGroups | None:
        """Return the groups, or None if the equalities do not have this structure."""
        matrix, totals = problem.equalities, problem.offset[problem.n_features :]
        equality_count = matrix.shape[1]
        if equality_count > _MAX_GROUPS or problem.ridge[problem.n_features :].any():
            return None
        if equality_count == 1 and matrix.all():
            return cls(
                np.zeros(problem.size, np.intp), np.ascontiguousarray(matrix[:, 0]), np.ones((1, 1)), totals
            )
        group_indices, weight = np.full(problem.size, -1), np.ones(problem.size)
        unassigned, directions = (
            np.flatnonzero(matrix.any(axis=1)),
            np.zeros((equality_count, equality_count)),
        )
        for group in range(equality_count):
            if not len(unassigned):
                return None
            rows = matrix[unassigned]
            pivot = int(np.abs(rows[0]).argmax())
            directions[group] = rows[0] / rows[0, pivot]
            deviations = np.abs(rows - rows[:, [pivot]] * directions[group])
            is_parallel = (deviations <= 4 * EPS * np.abs(rows)).all(axis=1)
            group_indices[unassigned[is_parallel]], weight[unassigned[is_parallel]] = (
                group,
                rows[is_parallel, pivot],
            )
            unassigned = unassigned[~is_parallel]
        if len(unassigned) or (equality_count and np.linalg.cond(directions) > _MAX_CONDITION_NUMBER):
            return None
        return cls(group_indices, weight, directions, np.linalg.solve(directions.T, totals))

    def restore_multipliers(self, group_multipliers: Floats) -> Floats:
        """Convert group multipliers to the multipliers of the original equalities."""
        return (
            group_multipliers
            if len(group_multipliers) <= 1
            else np.linalg.solve(self.directions, group_multipliers)
        )

    def compute_multiplier_ranges(self, problem: BoxQP, z: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """Return the lower and upper limits on the change of each group multiplier that keep z optimal.

        If z is not optimal, the lower limit exceeds the upper one by the largest KKT violation.
        """
        # The last entry collects the variables that are in no group.
        lower_limits, upper_limits = (
            np.full(len(self.totals) + 1, -np.inf),
            np.full(len(self.totals) + 1, np.inf),
        )
        _narrow_ranges(
            z,
            slopes,
            problem.lower,
            problem.upper,
            self.weight,
            self.group_indices,
            lower_limits,
            upper_limits,
        )
        return lower_limits[:-1], upper_limits[:-1]

    def compute_best_multipliers(self, problem: BoxQP, scores: Floats) -> Floats:
        """Return the change of each group multiplier that minimizes the primal objective, found by bisection."""
        breakpoints = -(scores + problem.linear) / self.weight
        radius = np.abs(breakpoints).max() + np.abs(self.totals).sum() * problem.curvature.max()
        low, high = np.full(len(self.totals), -2 * radius), np.full(len(self.totals), 2 * radius)
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            z = compute_best_responses(
                problem, scores + self.weight * np.append(middle, 0.0)[self.group_indices]
            )
            sums = np.bincount(self.group_indices + 1, self.weight * np.clip(z, -1e200, 1e200))[1:]
            low, high = np.where(sums > self.totals, middle, low), np.where(sums > self.totals, high, middle)
        return (low + high) / 2


def find_groups(problem: BoxQP) -> EqualityGroups | None:
    """Return `EqualityGroups.find(problem)`, which is computed once for each problem."""
    if "groups" not in problem.cache:
        problem.cache["groups"] = EqualityGroups.find(problem)
    return problem.cache["groups"]


def compute_midpoints(low: Floats, high: Floats) -> Floats:
    """Return the midpoint of each range, its finite end if it has only one, or 0 if it has none."""
    low, high = np.where(np.isfinite(low), low, high), np.where(np.isfinite(high), high, low)
    return np.where(np.isfinite(low), low, 0.0) / 2 + np.where(np.isfinite(high), high, 0.0) / 2


@jit
def _narrow_ranges(
    z: Floats,
    slopes: Floats,
    lower: Floats,
    upper: Floats,
    weight: Floats,
    group_indices: Indices,
    lower_limits: Floats,
    upper_limits: Floats,
) -> None:
    for j in range(len(z)):
        limit, can_increase, can_decrease = -slopes[j] / weight[j], z[j] < upper[j], z[j] > lower[j]
        if can_increase if weight[j] > 0 else can_decrease:
            lower_limits[group_indices[j]] = max(lower_limits[group_indices[j]], limit)
        if can_decrease if weight[j] > 0 else can_increase:
            upper_limits[group_indices[j]] = min(upper_limits[group_indices[j]], limit)


def optimize_multipliers(problem: BoxQP, point: Point, fixed_columns: Collection[int] = ()) -> Point:
    """Return the point whose equality multipliers, except `fixed_columns`, minimize the primal objective."""
    columns = np.array([k for k in range(problem.equalities.shape[1]) if k not in fixed_columns], np.intp)
    indices, theta = problem.n_features + columns, point.theta.copy()
    ridge, offset = problem.ridge[indices], problem.offset[indices]
    subproblem = replace(
        problem, equalities=problem.equalities[:, columns], features=None, ridge=ridge, offset=offset
    )
    if len(columns) and (groups := EqualityGroups.find(subproblem)) is not None:
        theta[indices] += groups.restore_multipliers(
            groups.compute_best_multipliers(subproblem, problem.compute_scores(point))
        )
    return Point(point.z, theta)


def center_multipliers(problem: BoxQP, point: Point) -> tuple[Point, Floats, Floats]:
    """Move the multiplier of each group with no free variable to the midpoint of its optimal interval.

    Returns the point, and the largest decrease and increase of each equality's multiplier that keep it optimal.
    """
    equality_count, groups, z = problem.equalities.shape[1], find_groups(problem), point.z
    if groups is None:
        return point, np.zeros(equality_count), np.zeros(equality_count)
    # Sums of bounds that should balance, such as 0.01 + 0.02 − 0.03, can miss a bound by a rounding error.
    is_free = np.minimum(z - problem.lower, problem.upper - z) > 4 * EPS * np.abs(z).sum()
    is_unique = np.bincount(groups.group_indices[is_free] + 1, minlength=equality_count + 1)[1:] > 0
    if is_unique.all():
        return point, np.zeros(equality_count), np.zeros(equality_count)
    nearest = np.where(z - problem.lower < problem.upper - z, problem.lower, problem.upper)
    point = Point(np.where(np.append(is_unique, True)[groups.group_indices], z, nearest), point.theta.copy())
    low, high = groups.compute_multiplier_ranges(problem, point.z, problem.compute_slopes(point))
    middle = np.where(is_unique, 0.0, compute_midpoints(low, high))
    down, up = (
        np.where(is_unique, 0.0, np.maximum(distance, 0)) for distance in (middle - low, high - middle)
    )
    inverse = np.linalg.inv(groups.directions)
    with np.errstate(invalid="ignore"):
        max_decrease = np.nansum(np.where(inverse > 0, down, up) * np.abs(inverse), axis=1)
        max_increase = np.nansum(np.where(inverse > 0, up, down) * np.abs(inverse), axis=1)
    point.theta[problem.n_features :] += inverse @ middle
    return point, max_decrease, max_increase


def is_trivially_feasible(problem: BoxQP) -> bool:
    """Return whether z = 0 is feasible, or each equality fixes a sum that its variables' bounds can reach."""
    is_equality, groups = problem.ridge == 0, find_groups(problem)
    if not problem.offset[is_equality].any() and problem.lower.max() <= 0 <= problem.upper.min():
        return True
    if groups is None or is_equality[: problem.n_features].any():
        return False
    ends = np.sort([groups.weight * problem.lower, groups.weight * problem.upper], axis=0)
    least, most = (np.bincount(groups.group_indices + 1, end, len(groups.totals) + 1)[1:] for end in ends)
    return bool(((least <= groups.totals) & (groups.totals <= most)).all())
