"""The primal objective of a `BoxQP`, and each variable's term of the duality gap."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.runtime.jit import jit, jit_inner


class Objectives(NamedTuple):
    """P, and the parts of P − L(z), where L(z) is the Lagrangian at θ.

    Attributes
    ----------
    primal : float
        The primal objective, with the infinite losses of violated hard constraints left out.
    gap : float
        P − L(z), summed from terms that do not cancel.
    row_gaps : ndarray
        Each variable's term, at the worst score within rounding of the computed one.
    violations : ndarray
        The violation of each variable's hard constraint.
    """

    primal: float
    gap: float
    row_gaps: Floats
    violations: Floats


def compute_objectives(problem: BoxQP, point: Point, scores: Floats, score_error: Floats) -> Objectives:
    """Evaluate a point whose z is within its bounds. `score_error` bounds the rounding error of `scores`."""
    z, theta = point
    row_gaps, violations = np.empty(len(z)), np.empty(len(z))
    loss, gap = _sum_gap_terms(
        z,
        scores,
        score_error,
        problem.linear,
        problem.curvature,
        problem.lower,
        problem.upper,
        row_gaps,
        violations,
    )
    primal = problem.constant + loss + theta @ (problem.ridge * theta / 2 + problem.offset)
    if problem.gram is not None:
        beta = problem.compute_coefficients(z)
        primal += beta @ problem.gram.dot(beta) / 2
    return Objectives(float(primal), gap, row_gaps, violations)


def compute_best_responses(problem: BoxQP, scores: Floats) -> Floats:
    """Return the z that minimizes the Lagrangian at `scores`. It is infinite where a hard constraint is violated."""
    slopes = scores + problem.linear
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.clip(np.where(slopes == 0, 0.0, -slopes / problem.curvature), problem.lower, problem.upper)


@jit_inner
def _compute_gap_term(
    z: float, slope: float, curvature: float, lower: float, upper: float
) -> tuple[float, float, float]:
    """Return one variable's loss, its Fenchel-Young gap, and its violation of a hard constraint."""
    if curvature > 0:
        minimizer = min(max(-slope / curvature, lower), upper)
    else:
        minimizer = z if slope == 0 else lower if slope > 0 else upper
    violation = 0.0
    if np.isinf(minimizer):
        minimizer, violation = min(max(0.0, lower), upper), abs(slope)
    return (
        -minimizer * (slope + curvature * minimizer / 2),
        (z - minimizer) * (slope + curvature * (z + minimizer) / 2),
        violation,
    )


@jit_inner
def _zero_rounding_error(slope: float, linear: float) -> float:
    # `linear` was rounded when it was computed, so a slope within its last bit is not significant.
    return 0.0 if abs(slope) <= EPS * abs(linear) else slope


@jit
def _sum_gap_terms(
    z: Floats,
    scores: Floats,
    score_error: Floats,
    linear: Floats,
    curvature: Floats,
    lower: Floats,
    upper: Floats,
    row_gaps: Floats,
    violations: Floats,
) -> tuple[float, float]:
    total_loss = total_gap = 0.0
    for j in range(len(z)):
        slope = scores[j] + linear[j]
        c, low, high, error = curvature[j], lower[j], upper[j], score_error[j]
        loss, gap, violations[j] = _compute_gap_term(
            z[j], _zero_rounding_error(slope, linear[j]), c, low, high
        )
        above = _compute_gap_term(z[j], _zero_rounding_error(slope + error, linear[j]), c, low, high)[1]
        below = _compute_gap_term(z[j], _zero_rounding_error(slope - error, linear[j]), c, low, high)[1]
        row_gaps[j] = abs(gap) if np.isnan(gap) else max(abs(above), abs(below))
        total_loss += loss
        total_gap += gap
    return total_loss, total_gap
