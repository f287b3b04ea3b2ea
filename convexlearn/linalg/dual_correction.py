"""Gauss–Newton steps that drive a cone program's dual residual to zero without leaving the dual cone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from convexlearn.arrays import Floats, Mask
from convexlearn.linalg.least_norm import solve_least_norm
from convexlearn.problems.conic import ConicPoint, ConicProgram

MAX_CORRECTION_STEPS = 10
#: A dual residual below this fraction of its column's terms is rounding error.
RESIDUAL_ROUNDING = 1e-14
#: A multiplier that one step multiplies by less than this is set to zero.
COLLAPSE_RATIO = 1e-4


def iterate_dual_corrections(
    program: ConicProgram, point: ConicPoint, is_enforced: Mask, x_scales: Floats
) -> Iterator[ConicPoint]:
    """Yield `point`, then nearby points with smaller dual residuals in the columns marked by `is_enforced`.

    `point.z` must be in the dual cone. Each step is relative to the multipliers, so zeros stay zero and units do
    not matter. x_j moves in units of `x_scales[j]`. The steps stop at rounding error, or when they stall.
    """
    yield point
    previous_error, previous_nonzero_count = np.inf, 0
    for _ in range(MAX_CORRECTION_STEPS):
        terms = program.sum_dual_terms(point) + program.P.diagonal() * x_scales
        columns = np.flatnonzero(is_enforced & (terms > 1e-200))
        target = -program.compute_dual_residual(point)[columns] / terms[columns]
        error, nonzero_count = np.linalg.norm(target), int(np.count_nonzero(point.z))
        has_stalled = error > previous_error / 2 and nonzero_count == previous_nonzero_count
        if has_stalled or not RESIDUAL_ROUNDING < np.abs(target).max(initial=0) < np.inf:
            return
        previous_error, previous_nonzero_count = error, nonzero_count
        tangents = _build_dual_tangents(program, point.z)
        blocks = [program.P[columns] @ sparse.diags_array(x_scales), program.A[:, columns].T @ tangents]
        jacobian = sparse.coo_array(sparse.diags_array(1 / terms[columns]) @ sparse.hstack(blocks))
        # These weights let the near-zero multipliers of an interior-point method change as fast as the others.
        maxima = np.zeros(jacobian.shape[1])
        np.maximum.at(maxima, jacobian.col, np.abs(jacobian.data))
        weights = 1 / np.sqrt(np.where(maxima > 0, maxima, np.inf))
        step = weights * solve_least_norm(jacobian @ sparse.diags_array(weights), target)
        if not step.any():
            return
        x_step, z_step = np.split(step, [len(x_scales)])
        point = ConicPoint(
            point.x + x_scales * x_step, _step_multipliers(program, point.z, tangents @ z_step)
        )
        yield point


def _build_dual_tangents(program: ConicProgram, z: Floats) -> Any:
    blocks = [batch.build_dual_tangents(z[batch.rows]) for batch in program.cones]
    rows = np.concatenate([np.arange(0), *(batch.rows.ravel() for batch in program.cones)])
    return sparse.block_diag([sparse.csr_array((0, 0)), *blocks], format="csr")[np.argsort(rows)]


def _step_multipliers(program: ConicProgram, z: Floats, step: Floats) -> Floats:
    thresholds = COLLAPSE_RATIO * program.compute_dual_magnitudes(z)
    z = z + step
    for _ in range(2):  # One entry at zero can force others in its cone to zero.
        z = np.where(program.compute_dual_magnitudes(z) > thresholds, z, 0.0)
    return program.repair_dual(z)
