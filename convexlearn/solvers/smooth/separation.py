"""Detect separable classes, on which an unpenalized loss has no finite optimum.

It has none exactly when a recession direction exists: one that increases some margin and decreases none (Albert
and Anderson, 1984). Newton steps usually converge to one. If they neither do so nor shrink, a linear program
searches for one.
"""

import numpy as np
from scipy.optimize import linprog

from convexlearn.arrays import Floats
from convexlearn.errors import SeparableError
from convexlearn.problems.smooth import Iterate, SmoothProblem

#: A margin that decreases by this fraction of the largest increase is constant up to rounding.
_ROUNDING_TOLERANCE = 1e-11
#: The same once Newton's method has stalled. A margin that increases by more than this fraction is not constant.
_STALLED_TOLERANCE = 1e-7
#: A Newton step that increases a margin by more than this has not converged.
_MIN_MARGIN_INCREASE = 0.1
#: A point separates the classes if all of its margins exceed this.
_MIN_SEPARATING_MARGIN = 1e-3
_MAX_LINEAR_PROGRAM_ENTRIES = 2e6
_MESSAGE_SUFFIX = (
    "and there is no penalty, so no finite optimum exists: the loss keeps decreasing as the weights grow. "
    "Use a finite C, with a penalty."
)


def is_recession_step(point: Iterate, step: Floats, score_step: Floats, decrement: float) -> bool:
    """Return whether a Newton `step`, which changes the scores by `score_step`, still increases some margin.

    Raises
    ------
    SeparableError
        If a margin can increase without bound while none decreases.
    """
    problem = point.problem
    increases = problem.loss.compute_margins(score_step)
    max_increase = increases[point.expansion.losses > 0].max(initial=0)
    is_increasing = bool(max_increase > _MIN_MARGIN_INCREASE)
    if problem.loss.compute_margins(point.scores).min() > _MIN_SEPARATING_MARGIN:
        raise SeparableError(f"The classes are separable {_MESSAGE_SUFFIX}", separator=point.theta)
    if is_increasing and increases.min() > _STALLED_TOLERANCE * max_increase:
        raise SeparableError(f"The classes are separable {_MESSAGE_SUFFIX}", separator=step)
    slack = max_increase * (_STALLED_TOLERANCE if decrement < 1e-14 * point.value else _ROUNDING_TOLERANCE)
    if is_increasing and (
        increases.min() >= -slack or (decrement < 1e-11 * point.value and _has_recession_direction(problem))
    ):
        raise SeparableError(
            "The classes are separable, at least in part (quasi-separable: some rows may overlap or tie), "
            + _MESSAGE_SUFFIX
        )
    return is_increasing


def _has_recession_direction(problem: SmoothProblem) -> bool:
    """Maximize the sum of the margins over a box, subject to margins ≥ 0, and verify the solution."""
    row_count, basis = problem.features.shape[0], problem.loss.basis
    if (
        "recession_searched" in problem.cache
        or row_count * basis.shape[1] * problem.size > _MAX_LINEAR_PROGRAM_ENTRIES
    ):
        return False
    problem.cache["recession_searched"] = True
    rows = (
        np.column_stack([np.ones(row_count), problem.features.take(np.arange(row_count))])
        / problem.column_magnitudes.T
    )
    basis_margins = np.array(
        [problem.loss.compute_margins(np.tile(direction, (row_count, 1))) for direction in basis.T]
    )
    margins = np.einsum("ij,vik->ikjv", rows, basis_margins).reshape(-1, problem.size)
    result = linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    if result.x is None:
        return False
    increases = margins @ result.x
    return bool(increases.max() > 1e-9 and increases.min() >= -_ROUNDING_TOLERANCE * increases.max())
