"""Direct solution of a problem without bounds, whose KKT conditions are one linear system."""

from collections.abc import Iterator

import numpy as np

from convexlearn.linalg.newton_system import build_newton_step
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.solvers.budget import Budget

_MAX_REFINEMENTS = 8


def solve_linear_system(problem: BoxQP, budget: Budget) -> Iterator[Point]:
    """Factorize once, and yield the solution after each step of iterative refinement."""
    compute_step = build_newton_step(problem, np.arange(problem.size), problem.curvature)
    point = Point(np.zeros(problem.size), np.zeros(len(problem.ridge)))
    for refinement in range(_MAX_REFINEMENTS):
        dz, dtheta = compute_step(problem.compute_slopes(point), problem.compute_imbalance(point))
        point = Point(point.z + dz, point.theta + dtheta)
        budget.iterations += refinement == 0
        if refinement:
            yield point
