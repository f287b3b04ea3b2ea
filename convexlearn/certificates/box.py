"""The Fenchel-Young gaps of a point of a `BoxQP`."""

import math
from dataclasses import replace

import numpy as np

from convexlearn.arrays import EPS, EXACT_FIT, Floats, Indices
from convexlearn.certificates.conic_bound import RESIDUAL_PENALTY
from convexlearn.certificates.gaps import Gaps, compute_objective_size, compute_weight_gap, divide_safely
from convexlearn.linalg.dual_correction import RESIDUAL_ROUNDING
from convexlearn.linalg.newton_system import PROXIMAL_WEIGHT, build_newton_step
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.groups import find_groups, is_trivially_feasible
from convexlearn.problems.objectives import compute_objectives

#: The limit on projections of a dual point onto its equalities. Each may clip some variables to their bounds.
_MAX_PROJECTIONS = 4
#: The largest ratio between the coefficients of an equality that counts as a uniform sum.
_MAX_UNIFORM_RATIO = 16
#: A relative residual up to this is the rounding error of its own sum.
_SUM_ROUNDING = 64 * EPS


def measure_box(problem: BoxQP, point: Point, tol: float) -> Gaps:
    """Return the gaps of `point`. Its z is first clipped to its bounds and, if needed, projected on the equalities."""
    (z, theta), bound_violations = point, np.zeros(1)
    if (z < problem.lower).any() or (z > problem.upper).any():
        z = np.clip(z, problem.lower, problem.upper)
        bound_violations = divide_safely(np.abs(point.z - z), np.abs(point.z).max())
    point, width, has_ridge = Point(z, theta), problem.n_features, problem.ridge > 0
    scores, score_error = problem.compute_scores(point), problem.estimate_score_error(point)
    imbalance = initial_imbalance = problem.compute_imbalance(point)
    primal, gap, row_gaps, violations = compute_objectives(problem, point, scores, score_error)

    # An exact fit's multipliers are rounding errors, so a residual relative to them alone would not be small.
    z_total = (
        np.abs(z).sum() + EPS * problem.score_scale * (1 / problem.curvature[problem.curvature > 0]).sum()
    )
    max_terms = problem.column_magnitudes * z_total + np.abs(problem.offset)
    residuals = divide_safely(np.abs(imbalance), max_terms)
    equality_residual = float(residuals[~has_ridge].max(initial=0))
    radius = divide_safely(problem.score_scale, problem.column_magnitudes)
    radius[:width] += np.abs(theta[:width])
    # With large weights, an imbalance of rounding size alone can make the stationarity term exceed the tolerance.
    is_rounding_significant = (residuals[has_ridge] <= _SUM_ROUNDING).all() and (
        compute_weight_gap(theta, imbalance, problem.ridge, 0 * radius) > tol / 10 * abs(primal)
    )
    if problem.gram is None and (is_rounding_significant or not has_ridge[:width].all()):
        z, imbalance = project_on_equalities(problem, z, imbalance)
    if equality_residual <= tol and not _has_only_uniform_sums(problem):
        terms = _sum_column_terms(problem, np.maximum(np.abs(point.z), np.abs(z)))
        is_measured = ~has_ridge & (residuals > _SUM_ROUNDING)
        initial_residual = divide_safely(np.abs(initial_imbalance), terms)[is_measured].max(initial=0)
        # A column whose multipliers are zero at the optimum has only rounding errors as terms.
        z, imbalance, remainder = _enforce_equalities(problem, z, imbalance, terms + EPS * max_terms)
        equality_residual = max(equality_residual, float(initial_residual), RESIDUAL_PENALTY * remainder)
    weight_gap = compute_weight_gap(theta, imbalance, problem.ridge, radius)
    if z is not point.z:
        _, gap, row_gaps, _ = compute_objectives(problem, Point(z, theta), scores, score_error)
        if problem.gram is not None:  # The w of the corrected z differs from that of the primal point.
            weight_gap += problem.max_hessian_diagonal * float(np.abs(z - point.z).sum()) ** 2 / 2

    objective_size = compute_objective_size(primal, problem.constant, problem.score_scale * z_total)
    if row_gaps.sum() + weight_gap > tol * objective_size:
        objective_size = max(objective_size, _compute_exact_fit_floor(problem, objective_size))
    violations = measure_violations(problem, point, score_error, violations, tol)
    return Gaps(
        primal, objective_size, row_gaps, weight_gap, equality_residual, violations, bound_violations, gap
    )


def measure_violations(
    problem: BoxQP, point: Point, score_error: Floats, violations: Floats, tol: float
) -> Floats:
    """Return each violation relative to the size of a score or, if that is smaller, to its own row's terms."""
    relative = violations / problem.score_scale
    if not 0 < relative.max() <= tol:
        return relative
    rows = np.flatnonzero(violations > np.minimum(4 * score_error, tol * np.abs(problem.linear)))
    if not len(rows):
        return relative
    scale = np.abs(problem.scale[rows])
    terms = _multiply_absolute_design(problem, rows, np.abs(point.theta)) + np.abs(problem.linear[rows])
    if problem.gram is not None:
        terms += scale * np.abs(problem.gram.dot(problem.compute_coefficients(point.z))).max()
    relative[rows] = np.maximum(relative[rows], divide_safely(violations[rows], terms))
    return relative


def _multiply_absolute_design(problem: BoxQP, rows: Indices, vector: Floats) -> Floats:
    """Return |M| vector for some rows of M. Sparse features stay sparse."""
    width = problem.n_features
    product = np.abs(problem.equalities[rows]) @ vector[width:]
    if problem.features is not None:
        features = abs(problem.features.fetch_rows(problem.rows[rows]).values)
        product += np.abs(problem.scale[rows]) * (features @ vector[:width])
    return product


def _has_only_uniform_sums(problem: BoxQP) -> bool:
    """Return whether each equality is a feasible sum of similar terms, so that a small residual has a small effect."""
    if "uniform_sums" not in problem.cache:
        groups = find_groups(problem) if problem.ridge[: problem.n_features].all() else None
        problem.cache["uniform_sums"] = (
            groups is not None
            and np.abs(groups.weight).max() <= _MAX_UNIFORM_RATIO * np.abs(groups.weight).min()
            and is_trivially_feasible(problem)
        )
    return problem.cache["uniform_sums"]


def _sum_column_terms(problem: BoxQP, magnitudes: Floats) -> Floats:
    """Return the sum of the absolute terms of each equality. A residual relative to it is scale-invariant."""
    width, features, terms = problem.n_features, problem.features, np.abs(problem.offset)
    terms[width:] += magnitudes @ np.abs(problem.equalities)
    if features is not None and not problem.ridge[:width].all():
        weights = np.bincount(problem.rows, np.abs(problem.scale) * magnitudes, features.shape[0])
        terms[:width] += sum(
            features.map_blocks(lambda block, block_weights: block_weights @ abs(block.values), weights)
        )
    return terms


def _enforce_equalities(
    problem: BoxQP, z: Floats, imbalance: Floats, terms: Floats
) -> tuple[Floats, Floats, float]:
    """Project z until its equalities hold to rounding. Also return the largest residual beyond rounding.

    Where columns are nearly dependent, or the primal is unbounded with a small slope, any larger residual can hide
    an arbitrary gap. Each residual is relative to its entry of `terms`.
    """
    # With a huge ridge, the projection ignores the columns that are not equalities.
    relaxed = replace(problem, gram=None, ridge=np.where(problem.ridge > 0, 1e100, 0.0))
    for projection_count in range(_MAX_PROJECTIONS + 1):
        residual = float(divide_safely(np.abs(imbalance), terms)[problem.ridge == 0].max(initial=0))
        if residual <= RESIDUAL_ROUNDING or projection_count == _MAX_PROJECTIONS:
            break
        distances = np.minimum(np.minimum(z - problem.lower, problem.upper - z), np.abs(z).max() or 1.0)
        z, imbalance = project_on_equalities(
            relaxed, z, imbalance, np.maximum(distances, 1e-30 * distances.max())
        )
    return z, imbalance, max(residual - RESIDUAL_ROUNDING, 0.0)


def project_on_equalities(
    problem: BoxQP, z: Floats, imbalance: Floats, step_sizes: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return z moved onto the equalities along its free variables, and the imbalance that remains.

    The imbalance is updated from the correction alone, because adding it to z would lose it to rounding. For least
    squares the gap then becomes ½‖Qᵀe‖². Variables without curvature move in proportion to `step_sizes`.
    """
    free = np.flatnonzero((z > problem.lower) & (z < problem.upper))
    if not len(free) or not imbalance.any():
        return z, imbalance
    curvature, correction = problem.curvature[free], np.zeros(problem.size)
    step_scales = (np.abs(z).max() or 1.0) if step_sizes is None else step_sizes[free]
    diagonal = np.where(curvature > 0, curvature, PROXIMAL_WEIGHT * problem.score_scale / step_scales)
    correction[free] = build_newton_step(problem, free, diagonal)(np.zeros(len(free)), imbalance)[0]
    correction = np.clip(correction, problem.lower - z, problem.upper - z)
    projected = np.clip(z + correction, problem.lower, problem.upper)
    return projected, imbalance - problem.multiply_design_transpose(correction)


def _compute_exact_fit_floor(problem: BoxQP, objective_size: float) -> float:
    """Return EXACT_FIT times the objective of the best constant model, where that could exceed `objective_size`."""
    z, theta = np.clip(0.0, problem.lower, problem.upper), np.zeros(len(problem.ridge))
    zeros = np.zeros(problem.size)
    at_zero = compute_objectives(problem, Point(z, theta), zeros, zeros).primal
    groups = find_groups(problem) if EXACT_FIT * abs(at_zero) > objective_size else None
    if groups is None:
        return EXACT_FIT * abs(at_zero)
    theta[problem.n_features :] = groups.restore_multipliers(groups.compute_best_multipliers(problem, zeros))
    scores = problem.equalities @ theta[problem.n_features :]
    best = compute_objectives(problem, Point(z, theta), scores, zeros).primal
    return EXACT_FIT * abs(best) if math.isfinite(best) else 0.0
