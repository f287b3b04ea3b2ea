"""A hinge loss with no penalty: a linear program with many optima, and a degenerate one on separable rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexlearn.arrays import EPS
from convexlearn.errors import SeparableError, TooLargeError
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.smooth import SmoothProblem
from convexlearn.problems.terms.losses import LogisticLoss
from convexlearn.solvers.base import SolverRun
from convexlearn.solvers.box.strategy import MAX_DIRECT_SIZE
from convexlearn.solvers.smooth.newton import run_newton

#: The linear program is factorized densely.
MAX_PROGRAM_COLUMNS = 2000
#: The relative distance within which a multiplier is at its bound, or a singular value is zero.
_DEGENERACY_TOLERANCE = 1e-9


def is_unpenalized_hinge(problem: BoxQP) -> bool:
    """Return whether the primal is Σ upper_i max(0, 1 − y_i f_i) for y = ±1 and an f with an intercept."""
    if problem.features is None or problem.ridge.any() or problem.size != problem.features.shape[0]:
        return False
    return bool(
        np.array_equal(problem.equalities, problem.scale[:, None])
        and np.array_equal(problem.rows, np.arange(problem.size))
        and not any(
            part.any() for part in (problem.offset, problem.curvature, problem.lower, problem.linear + 1)
        )
        and (np.abs(problem.scale) == 1).all()
        and problem.is_boxed
    )


def scale_separator(problem: BoxQP, point: Point) -> Point:
    """Scale a separator until its loss is zero beyond rounding, which z = 0 then proves optimal."""
    min_margin = float((problem.compute_scores(point) - 4 * problem.estimate_score_error(point)).min())
    if not min_margin > 0:
        return point
    return Point(np.zeros(problem.size), point.theta * max((1 + 4 * EPS) / min_margin, 1.0))


def iterate_separators(problem: BoxQP, run: SolverRun) -> Iterator[Point]:
    """Yield a point of zero loss if Newton's method on the logistic loss finds a separator, which takes few steps."""
    assert problem.features is not None
    logistic = SmoothProblem(problem.features, LogisticLoss(np.ones(problem.size), -problem.scale), 0.0)
    try:
        next(run_newton(logistic, run.budget))
    except SeparableError as error:
        if error.separator is not None:
            yield scale_separator(problem, Point(np.zeros(problem.size), np.roll(error.separator[:, 0], -1)))
    if not run.budget.exhausted:
        require_factorizable(problem)


def require_factorizable(problem: BoxQP) -> None:
    if problem.n_features > MAX_PROGRAM_COLUMNS:
        raise TooLargeError(
            f"A hinge loss without a penalty is a linear program, which is limited to {MAX_PROGRAM_COLUMNS:,} columns, "
            f'but X has {problem.n_features:,}. Only separable classes with solver="auto" or "mistake_driven" may '
            'have more. Add a penalty, as SVC(kernel="linear") does.'
        )


def build_least_norm_problem(problem: BoxQP, optimum: Point) -> tuple[BoxQP, str | None] | None:
    """Return the problem of the minimum-norm optimum and a solver name for it, or None if the optimum is unique.

    The optima are the θ with margins of at least 1 where z < upper, and at most 1 where z > 0. On that face the loss
    is constant, so adding ½‖w‖² gives a dual in the change of z, with sign constraints from those inequalities.
    """
    assert problem.features is not None
    z, upper, width = optimum.z, problem.upper, problem.n_features
    is_free = (z > _DEGENERACY_TOLERANCE * upper) & (z < (1 - _DEGENERACY_TOLERANCE) * upper)
    if is_free.sum() > width:
        active_rows = problem.get_design_rows(np.flatnonzero(is_free)) / np.maximum(
            problem.column_magnitudes, 1e-300
        )
        if np.linalg.matrix_rank(active_rows, rtol=_DEGENERACY_TOLERANCE) > width:
            return None
    face = replace(
        problem,
        lower=np.where(is_free | (z > upper / 2), -np.inf, 0.0),
        upper=np.where(is_free | (z < upper / 2), np.inf, 0.0),
        ridge=np.append(np.ones(width), 0.0),
    )
    if problem.features.is_sparse and min(problem.features.shape) > MAX_DIRECT_SIZE and not z.any():
        # The multipliers sum to the minimum ‖w‖², so this bound is valid. It permits a method that stays sparse.
        squared_norm = optimum.theta[:-1] @ optimum.theta[:-1]
        return replace(face, upper=np.full(len(z), squared_norm)), "coordinate_descent"
    return face, None
