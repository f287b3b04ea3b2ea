"""Solve a dual with a few scalar inequalities by enumerating which of them are active.

In a `BoxQP`, such an inequality is an equality with a slack variable. The slack can break the disjoint groups
that decomposition requires. Each case has no slack, so it has the groups again.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Indices, Mask
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.groups import find_groups, is_trivially_feasible

#: Each inequality doubles the number of cases.
_MAX_INEQUALITIES = 2


class Case(NamedTuple):
    """One choice of active inequalities. `problem` has no `slacks`, and only the equalities marked in `is_kept`."""

    problem: BoxQP
    slacks: Indices
    is_kept: Mask


def list_inequality_cases(problem: BoxQP) -> list[Case]:
    """Return the feasible cases that have groups. In the first, only inequalities that z = 0 violates are active."""
    slacks = np.flatnonzero(problem.scale == 0)
    if not 0 < len(slacks) <= _MAX_INEQUALITIES:
        return []
    entries, has_zero_bound = (
        problem.equalities[slacks],
        (problem.lower[slacks] == 0) | (problem.upper[slacks] == 0),
    )
    has_cost = problem.linear[slacks].any() or problem.curvature[slacks].any()
    is_one_sided = has_zero_bound.all() and np.isinf(problem.upper - problem.lower)[slacks].all()
    if has_cost or not is_one_sided or (np.count_nonzero(entries, axis=1) != 1).any():
        return []
    columns, is_not_slack, width = np.abs(entries).argmax(axis=1), problem.scale != 0, problem.n_features
    slacks_at_zero = problem.offset[width + columns] / entries.sum(axis=1)
    excludes_zero = (slacks_at_zero < problem.lower[slacks]) | (slacks_at_zero > problem.upper[slacks])
    cases = []
    for is_binding in itertools.product(*((first, not first) for first in excludes_zero)):
        is_kept = ~np.isin(np.arange(entries.shape[1]), columns[~np.array(is_binding)])
        is_theta_kept = np.append(np.ones(width, bool), is_kept)
        fields = {
            name: getattr(problem, name)[is_not_slack]
            for name in ("linear", "curvature", "lower", "upper", "rows", "scale")
        }
        fields |= {"ridge": problem.ridge[is_theta_kept], "offset": problem.offset[is_theta_kept]}
        case = replace(
            problem, equalities=np.ascontiguousarray(problem.equalities[is_not_slack][:, is_kept]), **fields
        )
        if find_groups(case) is not None and is_trivially_feasible(case):
            cases.append(Case(case, slacks, is_kept))
    return cases


def iterate_case_points(problem: BoxQP, iterate: Callable[[BoxQP], Iterator[Point]]) -> Iterator[Point]:
    """Yield each case's points as points of a kernel `problem`. A slack or multiplier of the wrong sign ends a case."""
    for case, slacks, is_kept in list_inequality_cases(problem):
        entries = problem.equalities[slacks]
        for case_point in iterate(case):
            z, theta = np.zeros(problem.size), np.zeros(len(is_kept))
            z[problem.scale != 0], theta[is_kept] = case_point
            z[slacks] = (
                entries @ ((problem.offset - z @ problem.equalities) * ~is_kept) / (entries**2).sum(axis=1)
            )
            yield Point(z, theta)
            signs = np.where(problem.upper[slacks] > 0, 1.0, -1.0)
            if (signs * z[slacks] < 0).any() or (signs * (entries @ theta) < 0).any():
                break
