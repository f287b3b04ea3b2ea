"""The scales of a cone program near a point. Each scale changes with the units of what it measures."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.problems.cones import Exponential
from convexlearn.problems.conic import ConicPoint, ConicProgram

PROPAGATION_SWEEPS = 4
#: A bound may lie near zero by chance, so its constant is multiplied by this before it limits a column's scale.
BOUND_SCALE_FACTOR = 30.0
MAX_QUADRATIC_RATIO = 1e4


class ConicScales(NamedTuple):
    """The scales of the objective, of each variable and of each row's terms."""

    objective: float
    columns: Floats
    rows: Floats
    objective_is_zero: bool


def compute_scales(
    program: ConicProgram, point: ConicPoint, value: float, optimum_is_zero: bool = False
) -> ConicScales:
    """Compute the scales near a point whose objective is `value`.

    Let P₀ be the objective with each variable at the scale that the constraints give it, and each term capped at
    the median term, so that one outlying unit cannot inflate it. The objective's scale is max(|value|, 1e-16 P₀),
    excluding any large additive constant. Where `value` is zero up to rounding, it is the magnitude of the terms
    that cancelled. With `optimum_is_zero`, it is at least P₀.
    """
    x, z = np.abs(point.x), np.abs(point.z)
    c, curvature = np.abs(program.c), np.abs(program.P.diagonal())
    constraint_scales = _propagate_column_scales(program, x, np.full(len(x), np.inf))
    terms = constraint_scales * (c + abs(program.P) @ constraint_scales / 2)
    terms = terms[terms > 0] if terms.any() else np.ones(1)
    upper_limit = float(terms.sum())
    typical = float(np.minimum(terms, np.quantile(terms, 0.5, method="lower")).sum())
    cancelled = _sum_objective_terms(program, x)
    # An exponential loss can be tiny without cancellation, so its rows do not count.
    if not any(isinstance(batch, Exponential) for batch in program.cones):
        cancelled += program.sum_per_cone(z) @ (np.abs(program.b) + program.abs_A @ x)
    # Multipliers that cancel each other could make this sum arbitrarily large.
    cancelled = min(float(cancelled), 1e3 * upper_limit)
    is_zero = abs(value) <= 16 * EPS * cancelled
    objective = typical if optimum_is_zero else min(max(abs(value), 1e-16 * typical), upper_limit)
    if is_zero or optimum_is_zero:
        objective = max(objective, cancelled)
    with np.errstate(divide="ignore", over="ignore"):
        limits = np.minimum(objective / c, np.sqrt(2 * objective / curvature))
    columns = _propagate_column_scales(program, x, limits, BOUND_SCALE_FACTOR)
    rows = program.sum_per_cone(np.abs(program.b) + program.abs_A @ columns)
    return ConicScales(
        objective, columns, np.where(rows > 0, rows, 1.0), is_zero or abs(value) <= 1e-24 * typical
    )


def _sum_objective_terms(program: ConicProgram, x: Floats) -> float:
    """Return the sum of the objective's absolute terms at |x|.

    Far along a null direction of P, the rounding error of xᵀPx hides everything else. So that term is capped
    relative to the others, and to its value at the scales that the constraints give the variables.
    """
    P = abs(program.P)
    linear, quadratic = np.abs(program.c) @ x + abs(program.offset), x @ (P @ x) / 2
    if quadratic > MAX_QUADRATIC_RATIO * linear:
        scales = _propagate_column_scales(program, np.zeros(len(x)), np.full(len(x), np.inf))
        quadratic = min(quadratic, MAX_QUADRATIC_RATIO * (linear + scales @ (P @ scales)))
    return float(linear + quadratic)


def _propagate_column_scales(
    program: ConicProgram, x: Floats, limits: Floats, bound_factor: float = 1.0
) -> Floats:
    """Return each |x_j| or, if larger, the least value at which x_j matches the other terms of one of its cones.

    That value is capped at `limits`. A variable whose optimum is zero thus takes its scale from the variables
    that share a cone with it. A variable with no such scale, as in min x over x ≥ 0, has scale 1.
    """
    A, constants = program.abs_entries, np.abs(program.b)
    is_bound = program.sum_per_cone(np.diff(program.abs_A.indptr).astype(float)) == 1
    constants[is_bound] *= bound_factor
    limits = limits.copy()
    for _ in range(PROPAGATION_SWEEPS):
        known = np.where(np.isfinite(limits), np.maximum(x, limits), 0.0)
        own_terms = A.data * known[A.col]
        other_terms = program.sum_per_cone(constants + program.abs_A @ known)[A.row] - own_terms
        is_informative = other_terms > 1e-12 * own_terms
        np.minimum.at(limits, A.col[is_informative], (other_terms / A.data)[is_informative])
    return np.maximum(x, np.where(np.isfinite(limits), limits, 1.0))
