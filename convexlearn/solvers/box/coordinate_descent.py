"""Dual coordinate descent with shrinking (Hsieh et al., 2008), for many sparse features.

A step on one variable reads only the nonzeros of its row. Equalities are enforced by the method of multipliers:
each acts as one more feature, whose multiplier is updated after every pass.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Floats, Indices
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.objectives import compute_objectives
from convexlearn.runtime.jit import jit_vectorized
from convexlearn.solvers.budget import Budget

#: The number of nonzeros that one compiled call reads. Ctrl-C and `max_time` take effect between calls.
_NONZEROS_PER_CALL = 3e7
_MAX_PASSES = 3000
#: The penalty weight of an equality, relative to a typical diagonal entry of the Hessian.
_RELATIVE_PENALTY = 0.01
#: Tolerances on the KKT violation, relative to `score_scale`.
_INITIAL_TOLERANCE, _FINAL_TOLERANCE = 0.03, 2e-5
#: The tolerance of a round is at least this fraction of the current violation.
_MIN_TOLERANCE_RATIO = 0.03


def run_coordinate_descent(problem: BoxQP, budget: Budget, start: Floats | None = None) -> Iterator[Point]:
    """Yield one point: the first that meets `budget.tol`, or the last iterate after `_MAX_PASSES`."""
    assert problem.features is not None
    matrix, feature_count, score_scale = problem.features.values, problem.n_features, problem.score_scale
    lower, upper = problem.lower, problem.upper
    z = np.clip(np.zeros(problem.size) if start is None else start, lower, upper)
    diagonal = problem.scale**2 * problem.features.squared_row_norms[problem.rows] + problem.curvature
    # A small box limits the equality residuals, so the multipliers need a larger penalty to converge.
    typical_diagonal = max(diagonal.mean(), score_scale / np.median(upper - lower))
    equality_scales = np.maximum(problem.column_magnitudes[feature_count:], 1e-150)
    penalty = _RELATIVE_PENALTY * typical_diagonal / equality_scales**2
    diagonal = np.maximum(diagonal + problem.equalities**2 @ penalty, 1e-300)
    multipliers = np.zeros(len(penalty))
    indices = matrix.indices.astype(np.uint32)
    active, tolerance, total_cost = np.arange(problem.size), _INITIAL_TOLERANCE * score_scale, 0.0
    separable_terms = problem.linear, problem.curvature, *problem.get_finite_bounds()
    sums = problem.multiply_design_transpose(z) - problem.offset if z.any() else -problem.offset
    w, residual = sums[:feature_count], sums[feature_count:]
    while total_cost < _MAX_PASSES * (matrix.nnz + 1e4) and not budget.exhausted:
        pass_count, cost = _run_passes(
            (matrix.data, indices, matrix.indptr.astype(np.intp)),
            (problem.rows, problem.scale, problem.equalities, diagonal, *separable_terms),
            (z, w, multipliers, residual, penalty),
            active,
            tolerance,
            budget.limit_iterations(10**9),
        )
        budget.iterations += pass_count
        total_cost += cost + 20 * matrix.nnz
        point = Point(z, np.concatenate([w, multipliers + penalty * residual]))
        scores = problem.compute_scores(point)
        primal, gap, excess, _ = compute_objectives(problem, point, scores, np.zeros(problem.size))
        budget.report_objectives(primal, primal - gap)
        slopes = scores + problem.linear + problem.curvature * z
        violations = np.where(z <= lower, -slopes, np.where(z >= upper, slopes, np.abs(slopes)))
        violation = max(violations.max(), 0.0)
        infeasibility = (np.abs(residual) / equality_scales).sum()
        gap_ratio = (excess.sum() + infeasibility * score_scale) / (0.8 * budget.tol * abs(primal) + 1e-300)
        if gap_ratio <= 1 and violation <= _FINAL_TOLERANCE * score_scale:
            break
        active = np.flatnonzero(violations >= -violation)
        required = min(violation * min(0.7 / gap_ratio, 0.5), 0.7 * _FINAL_TOLERANCE * score_scale)
        tolerance = max(required, _MIN_TOLERANCE_RATIO * violation)
    yield Point(z, np.concatenate([w, multipliers + penalty * residual]))


@jit_vectorized
def _run_passes(
    matrix: tuple[Floats, Indices, Indices],
    variables: tuple[Indices, Floats, Floats, Floats, Floats, Floats, Floats, Floats],
    state: tuple[Floats, Floats, Floats, Floats, Floats],
    active: Indices,
    tolerance: float,
    max_passes: int,
) -> tuple[int, float]:
    """Make shuffled passes over `active` until the KKT violation is within `tolerance`, updating `state`.

    Return the number of passes and their cost in nonzeros read.
    """
    data, indices, indptr = matrix
    rows, scale, equalities, diagonal, linear, curvature, lower, upper = variables
    z, w, multipliers, residual, penalty = state
    active_count, pass_count, cost, previous_violation = len(active), 0, 0.0, 1e300
    random_state = np.uint64(len(active))
    while (
        pass_count < max_passes
        and cost < _NONZEROS_PER_CALL
        and previous_violation > tolerance
        and active_count
    ):
        for a in range(active_count):  # A Fisher-Yates shuffle with a linear congruential generator.
            random_state = random_state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            b = ((random_state >> np.uint64(32)) * np.uint64(a + 1)) >> np.uint64(32)
            active[a], active[b] = active[b], active[a]
        kept_count, violation, cost = 0, 0.0, cost + 1000
        for a in range(active_count):
            j = active[a]
            nonzeros = range(np.uint64(indptr[rows[j]]), np.uint64(indptr[rows[j] + 1]))
            score = 0.0
            for k in nonzeros:
                score += data[k] * w[indices[k]]
            slope = scale[j] * score + linear[j] + curvature[j] * z[j]
            for g in range(len(penalty)):
                slope += equalities[j, g] * (multipliers[g] + penalty[g] * residual[g])
            cost += len(nonzeros) + 4
            if (z[j] <= lower[j] and slope > previous_violation) or (
                z[j] >= upper[j] and slope < -previous_violation
            ):
                continue
            active[kept_count] = j
            kept_count += 1
            new_value = min(max(z[j] - slope / diagonal[j], lower[j]), upper[j])
            if new_value != z[j]:
                violation, step, z[j] = max(violation, abs(slope)), new_value - z[j], new_value
                for k in nonzeros:
                    w[indices[k]] += step * scale[j] * data[k]
                for g in range(len(penalty)):
                    residual[g] += step * equalities[j, g]
        for g in range(len(penalty)):
            multipliers[g] += penalty[g] * residual[g]
            violation = max(violation, abs(penalty[g] * residual[g]))
        active_count, previous_violation, pass_count = kept_count, violation, pass_count + 1
    return pass_count, cost
