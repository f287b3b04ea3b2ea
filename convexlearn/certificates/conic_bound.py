"""A lower bound on the optimum of a cone program, from multipliers that are only nearly dual feasible.

For z in the dual cone, any w, the slack s = b − Ax and the dual residual r = Pw + c + Aᵀz, the gap is

    sᵀz + ½ (x − w)ᵀP (x − w) + rᵀ(x − x*).

The optimum x* is unknown, and may be arbitrarily far from x. So (w, z) is corrected until each r_j is rounding
error relative to the terms of its own column, or until a bound or a separable square on x_j limits its effect.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.linalg.dual_correction import RESIDUAL_ROUNDING, iterate_dual_corrections
from convexlearn.problems.cones import NonNegative
from convexlearn.problems.conic import ConicPoint, ConicProgram
from convexlearn.problems.conic_scales import ConicScales

#: A relative dual residual above rounding error adds this multiple of itself to the relative gap.
RESIDUAL_PENALTY = 1e7
#: The rounding error of a variable near zero is charged over a step whose terms are at most this many objectives.
MAX_STEP_OBJECTIVES = 1e3


class DualBound(NamedTuple):
    """The gap at corrected multipliers z. Unless `is_dual_feasible`, it includes a penalty and is no bound."""

    gap: float
    z: Floats
    is_dual_feasible: bool


def compute_dual_bound(
    program: ConicProgram, point: ConicPoint, value: float, scales: ConicScales, tol: float
) -> DualBound:
    """Return the least gap found between `value` and the dual objective. `point.z` must be in the dual cone."""
    x, objective = point.x, scales.objective
    slack, value_excess = program.repair(program.compute_slack(x)), value - program.evaluate_objective(x)
    lower_distances, upper_distances = _compute_bound_distances(program, slack)
    curvature = program.P.diagonal()
    is_separable = (curvature > 0) & (abs(program.P).sign().sum(axis=1) == 1)
    x_scales = np.sqrt(objective / np.where((curvature > 0) & ~is_separable, curvature, np.inf))
    bounds = []
    for corrected in iterate_dual_corrections(program, point, ~is_separable, x_scales):
        residual, step = program.compute_dual_residual(corrected), corrected.x - x
        terms = program.sum_dual_terms(corrected) + curvature * x_scales
        with np.errstate(all="ignore"):
            # fmin and fmax ignore the NaN of 0 × ∞ and 0 / 0.
            exact_charges = np.fmin(
                np.abs(residual) * np.where(residual > 0, lower_distances, upper_distances),
                np.where(is_separable, residual**2 / (2 * curvature), np.inf),
            )
            penalties = (
                RESIDUAL_PENALTY * objective * np.fmax(np.abs(residual) / terms - RESIDUAL_ROUNDING, 0)
            )
            steps = np.maximum(np.abs(x), np.minimum(scales.columns, MAX_STEP_OBJECTIVES * objective / terms))
        charges = np.minimum(exact_charges, np.abs(residual) * steps + penalties)
        paired = max(float(slack @ corrected.z + step @ (program.P @ step) / 2) + value_excess, 0.0)
        paired += EPS * float(np.abs(slack) @ np.abs(corrected.z) + abs(value_excess))  # Its rounding error.
        is_dual_feasible = bool(penalties[charges < exact_charges].sum() <= tol * objective)
        gap = paired + float(charges.sum())
        bounds.append(DualBound(np.inf if np.isnan(gap) else gap, corrected.z, is_dual_feasible))
        if is_dual_feasible and charges.sum() <= max(paired / 100, tol * objective / 1000):
            break
    return min(bounds, key=lambda bound: bound.gap)


def _compute_bound_distances(program: ConicProgram, slack: Floats) -> Floats:
    """Return the distances from each variable to its lower and to its upper bound, as two rows."""
    distances = np.full((2, len(program.c)), np.inf)
    is_singleton = np.diff(program.abs_A.indptr) == 1
    for batch in program.cones:
        if isinstance(batch, NonNegative):
            rows = batch.rows[is_singleton[batch.rows]]
            bounds = program.A[rows].tocoo()
            bounds.eliminate_zeros()
            indices = ((bounds.data > 0).astype(int), bounds.col)
            np.minimum.at(distances, indices, slack[rows][bounds.row] / np.abs(bounds.data))
    return distances
