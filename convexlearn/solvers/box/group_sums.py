"""A change of variables that turns the equalities of a `BoxQP` into sums over contiguous groups."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.errors import InfeasibleError
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.groups import EqualityGroups
from convexlearn.solvers.box.interior_point import estimate_multiplier_scale


class GroupSumForm:
    """The `problem` in u = weight · z, sorted by group, with the maps between z and u.

    The variables that are in no equality form one more group, together with an unbounded slack variable of zero
    cost. Every step can therefore update a pair of variables.
    """

    def __init__(self, original: BoxQP, groups: EqualityGroups) -> None:
        self._groups = groups
        group_count = len(groups.totals)
        group_indices = np.where(groups.group_indices < 0, group_count, groups.group_indices)
        has_slack = bool(group_indices.max() == group_count)
        self._order = np.argsort(group_indices, kind="stable") if group_count + has_slack > 1 else slice(None)
        self._weight = weight = groups.weight[self._order]
        self._original_bounds = original.lower[self._order], original.upper[self._order]
        scaled_bounds = self._original_bounds[0] * weight, self._original_bounds[1] * weight
        columns = [
            original.linear[self._order] / weight,
            original.curvature[self._order] / weight**2,
            np.minimum(*scaled_bounds),
            np.maximum(*scaled_bounds),
            original.rows[self._order],
            original.scale[self._order] / weight,
            group_indices[self._order],
        ]
        totals = groups.totals
        if has_slack:
            slack = (0.0, 0.0, -np.inf, np.inf, 0, 0.0, group_count)
            columns = [np.append(column, entry) for column, entry in zip(columns, slack, strict=True)]
            totals = np.append(totals, 0.0)
        linear, curvature, lower, upper, rows, scale, group_indices = columns
        self.group_indices: Indices = group_indices
        self.problem = replace(
            original,
            linear=linear,
            curvature=curvature,
            lower=lower,
            upper=upper,
            rows=rows,
            scale=scale,
            equalities=(group_indices[:, None] == np.arange(len(totals))).astype(float),
            ridge=np.zeros(len(totals)),
            offset=totals,
            known_score_scale=original.score_scale / float(np.abs(weight).max()),
        )
        #: Replaces infinite bounds in compiled code. It far exceeds any multiplier that could be certified.
        self.artificial_bound = (
            np.inf if self.problem.is_boxed else 1e20 * estimate_multiplier_scale(self.problem)
        )
        self._group_range = np.arange(len(totals) + 1)

    def find_group_starts(self, variables: Indices) -> Indices:
        """Return the index in the sorted `variables` at which each group starts, followed by their length."""
        return self.group_indices[variables].searchsorted(self._group_range)

    def build_feasible_start(self, z: Floats | None) -> Floats:
        """Return a feasible u near `z`, or near zero if `z` is None."""
        u = np.zeros(self.problem.size)
        if z is not None:
            u[: len(z)] = z[self._order] * self._weight
        return self.enforce_sums(np.minimum(np.maximum(u, self.problem.lower), self.problem.upper))

    def enforce_sums(self, u: Floats, variables: Indices | None = None) -> Floats:
        """Correct the group sums of `u` in place by changing few of `variables` (default: all), free ones first."""
        problem = self.problem
        candidates = np.arange(problem.size) if variables is None else variables
        for group, residual in enumerate(problem.offset - u @ problem.equalities):
            if residual == 0 or abs(residual) <= 4 * EPS * np.abs(u).sum():
                continue
            members = candidates[self.group_indices[candidates] == group]
            if not len(members):
                continue
            is_at_bound = (u[members] <= problem.lower[members]) | (u[members] >= problem.upper[members])
            # Shuffle, so that the changed variables do not depend on how the rows are sorted.
            members = members[np.argsort(is_at_bound + np.random.default_rng(0).random(len(members)))]
            bounds = (problem.upper if residual > 0 else problem.lower)[members]
            capacity = np.cumsum(np.abs(bounds - u[members]))
            if variables is None and capacity[-1] < abs(residual) * (1 - 1e-12):
                raise InfeasibleError("The bounds and the equalities contradict each other.")
            last = min(int(capacity.searchsorted(abs(residual))), len(members) - 1)
            u[members[:last]] = bounds[:last]
            u[members[last]] += problem.offset[group] - u @ problem.equalities[:, group]
        return np.minimum(np.maximum(u, problem.lower), problem.upper, out=u)

    def restore_point(self, point: Point) -> Point:
        """Map a point back to the original problem. Variables at a bound stay exactly at it."""
        u, weight = point.z[: len(self._weight)], self._weight
        lower, upper = self._original_bounds
        z = np.empty(len(u))
        z[self._order] = np.where(
            u == lower * weight, lower, np.where(u == upper * weight, upper, u / weight)
        )
        return Point(z, self._groups.restore_multipliers(point.theta[: len(self._groups.totals)]))
