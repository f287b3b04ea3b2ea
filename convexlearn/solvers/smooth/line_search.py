"""Backtracking line searches with the Armijo condition (Nocedal and Wright, section 3.1).

`score_step` is M × `step`, and `decrement` is the decrease that the first-order model predicts for the full step.
"""

import math
from collections.abc import Callable

import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.problems.smooth import Iterate

#: The fraction of the predicted decrease that a step must achieve.
_ARMIJO_FRACTION = 1e-4
_MAX_HALVINGS = 60
_MIN_STEP_LENGTH, _MAX_STEP_LENGTH = 1e-30, 4


def search_smooth_line(point: Iterate, step: Floats, score_step: Floats, decrement: float) -> Iterate:
    """Return the next iterate of a problem with no nonsmooth term, or `point` if no step length is accepted."""
    problem, length, trial = point.problem, 1.0, point.move_by(step, score_step)
    # A quadratic decreases by decrement / 2. If the loss decreases faster, a longer step is likely to be better.
    if problem.ridge and point.value - trial.value > max(0.6 * decrement, 1e-3 * point.value):
        while length < _MAX_STEP_LENGTH:
            longer = point.move_by(step, score_step, 2 * length)
            if not longer.value < trial.value:
                break
            length, trial = 2 * length, longer
    rounding = _estimate_rounding_error(point, point.value)
    # A row with a small weight and a large negative margin has no curvature, so Newton steps could not correct it.
    max_losses = (
        math.inf if problem.loss.is_quadratic else 4 * point.expansion.losses + 10 * problem.loss.weight
    )
    while (
        not trial.value <= point.value - _ARMIJO_FRACTION * length * decrement + rounding
        or (trial.expansion.losses > max_losses).any()
    ):
        if length < _MIN_STEP_LENGTH:
            return point
        length /= 2
        trial = point.move_by(step, score_step, length)
    return trial


def search_composite_line(
    point: Iterate,
    step: Floats,
    score_step: Floats,
    decrement: float,
    objective: float,
    compute_objective: Callable[[Iterate], float],
) -> tuple[Iterate, bool]:
    """Return the last trial point and whether it is accepted. `objective` includes the nonsmooth terms at `point`."""
    rounding = _estimate_rounding_error(point, objective)
    for length in 0.5 ** np.arange(_MAX_HALVINGS):
        trial = point.move_by(step, score_step, length)
        if compute_objective(trial) <= objective - _ARMIJO_FRACTION * length * decrement + rounding:
            return trial, True
    return trial, False


def _estimate_rounding_error(point: Iterate, objective: float) -> float:
    return 8 * EPS * (abs(objective) + float(np.vdot(np.abs(point.expansion.slopes), np.abs(point.scores))))
