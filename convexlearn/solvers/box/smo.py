"""Sequential minimal optimization with second-order pair selection (Fan, Chen and Lin, 2005).

Minimizes ½ uᵀ(Q + diag(curvature))u + linearᵀu over a box, for a dense Q. Each step updates two variables of one
group, so that the sum of every group stays constant.
"""

from typing import Any

import numpy as np

from convexlearn.arrays import Floats, Indices
from convexlearn.runtime.jit import jit_vectorized, jit_vectorized_inner

#: An argmax vectorizes as an integer maximum with the index in the low bits. This limits Q to 8,192 rows.
_INDEX_MASK = (1 << 13) - 1
#: The penalty that excludes a variable at its bound from the selection without a branch.
_EXCLUDED = 1e300


@jit_vectorized_inner
def _compute_sort_key(value: float) -> Any:
    """Return an integer with the same ordering as `value`."""
    bits = np.float64(value).view(np.int64)
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@jit_vectorized_inner
def _select_first_variable(gradient: Floats, penalties: Floats) -> int:
    """Return the variable to increase: the one with the smallest gradient."""
    best = _compute_sort_key(-_EXCLUDED) & ~_INDEX_MASK
    for k in range(len(gradient)):
        best = max(best, (_compute_sort_key(-gradient[k] - penalties[k]) & ~_INDEX_MASK) | k)
    return best & _INDEX_MASK


@jit_vectorized_inner
def _select_second_variable(
    gradient: Floats,
    penalties: Floats,
    row: Floats,
    diagonal: Floats,
    first_gradient: float,
    first_diagonal: float,
) -> tuple[Any, float]:
    """Return the variable to decrease, which lowers the objective most, and the largest KKT violation."""
    best = max_violation = np.int64(0)
    min_curvature = 1e-14 * first_diagonal + 1e-100
    for k in range(len(gradient)):
        violation = max(gradient[k] - penalties[k] - first_gradient, 0.0)
        decrease = violation * violation / max(first_diagonal + diagonal[k] - 2 * row[k], min_curvature)
        best = max(best, (np.float64(decrease).view(np.int64) & ~_INDEX_MASK) | k)
        max_violation = max(max_violation, np.float64(violation).view(np.int64))
    return best & _INDEX_MASK, np.int64(max_violation).view(np.float64)


@jit_vectorized
def run_smo_steps(
    Q: Floats,
    curvature: Floats,
    lower: Floats,
    upper: Floats,
    group_starts: Indices,
    u: Floats,
    gradient: Floats,
    tolerance: float,
    max_steps: int,
) -> tuple[int, bool]:
    """Update `u` and `gradient` in place until no pair violates the KKT conditions by more than `tolerance`.

    Group g is group_starts[g]:group_starts[g + 1]. The bounds must be finite. Return the number of steps and
    whether `tolerance` was met.
    """
    size, group_count = len(u), len(group_starts) - 1
    diagonal, at_upper, at_lower = np.empty(size), np.empty(size), np.empty(size)
    for k in range(size):
        diagonal[k] = Q[k, k] + curvature[k]
        at_upper[k] = 0.0 if u[k] < upper[k] else _EXCLUDED
        at_lower[k] = 0.0 if u[k] > lower[k] else _EXCLUDED
    step_count = converged_groups = group = 0
    while converged_groups < group_count:
        group = (group + 1) % group_count
        start, stop = group_starts[group], group_starts[group + 1]
        converged_groups += 1
        if stop - start < 2:
            continue
        group_gradient = gradient[start:stop]
        i = start + _select_first_variable(group_gradient, at_upper[start:stop])
        j, violation = _select_second_variable(
            group_gradient,
            at_lower[start:stop],
            Q[i, start:stop],
            diagonal[start:stop],
            gradient[i],
            diagonal[i],
        )
        j += start
        if violation <= tolerance or at_upper[i] or at_lower[j] or gradient[j] <= gradient[i]:
            continue
        if step_count == max_steps:
            return step_count, False
        step_count += 1
        converged_groups = 0
        pair_curvature = max(diagonal[i] + diagonal[j] - 2 * Q[i, j], 1e-14 * diagonal[i] + 1e-100)
        max_increase, max_decrease = upper[i] - u[i], u[j] - lower[j]
        length = min((gradient[j] - gradient[i]) / pair_curvature, max_increase, max_decrease)
        u[i] = upper[i] if length == max_increase else min(u[i] + length, upper[i])
        u[j] = lower[j] if length == max_decrease else max(u[j] - length, lower[j])
        for k in (i, j):
            at_upper[k] = 0.0 if u[k] < upper[k] else _EXCLUDED
            at_lower[k] = 0.0 if u[k] > lower[k] else _EXCLUDED
        row_i, row_j = Q[i], Q[j]
        for k in range(size):
            gradient[k] += length * (row_i[k] - row_j[k])
        gradient[i] += length * curvature[i]
        gradient[j] -= length * curvature[j]
    return step_count, True
