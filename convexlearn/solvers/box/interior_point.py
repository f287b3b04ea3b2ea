"""A primal-dual interior-point method with Mehrotra's predictor and corrector (Mehrotra, 1992).

Its iteration count hardly depends on conditioning, so it solves the problems on which first-order methods stall.
An iteration factorizes one `NewtonSystem`: m k² flops for m variables and k features, or m³/3 with a kernel.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.linalg.newton_system import NewtonSystem, compute_proximal_ridge
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.transforms import remove_cancellation
from convexlearn.solvers.budget import Budget

_MAX_ITERATIONS = 150
#: The complementarity, relative to max |z| · `score_scale`, at which the active bounds can be identified.
_COMPLEMENTARITY_TOLERANCE = 1e-13
_CAP_GROWTH_FACTOR, _MAX_CAP_COUNT = 1e6, 5


class InteriorPointResult(NamedTuple):
    """A point, which is nearly optimal unless a variable reached the artificial bound (`capped`)."""

    point: Point
    capped: bool


def run_interior_point(problem: BoxQP, budget: Budget) -> Iterator[InteriorPointResult]:
    """Yield nearly optimal points, in which the variables that converge to a bound are set to it.

    The multipliers of hard constraints get an artificial bound, the cap, which turns each constraint into a steep
    hinge loss. One point is yielded per cap, and the cap increases until no multiplier reaches it.
    """
    if problem.is_bounded:
        yield InteriorPointResult(_solve_bounded(problem, budget), capped=False)
        return
    cap, is_linear = 1e4 * estimate_multiplier_scale(problem), problem.curvature == 0
    is_hard = is_linear & np.isinf(problem.upper - problem.lower)
    center = np.clip(0.0, problem.lower, problem.upper)
    for _ in range(_MAX_CAP_COUNT):
        lower = np.where(is_linear & np.isinf(problem.lower), center - cap, problem.lower)
        upper = np.where(is_linear & np.isinf(problem.upper), center + cap, problem.upper)
        point = _solve_bounded(replace(problem, lower=lower, upper=upper), budget)
        point = Point(remove_cancellation(problem, point.z), point.theta)
        capped = bool(np.abs(point.z - center)[is_hard].max() > 0.99 * cap)
        yield InteriorPointResult(point, capped)
        if (
            budget.exhausted
            or not capped
            or is_precision_lost(problem, 8 * problem.estimate_score_error(point).max())
        ):
            return
        cap *= _CAP_GROWTH_FACTOR


def is_precision_lost(problem: BoxQP, noise: float) -> bool:
    """Return whether scores with the rounding error `noise` have fewer than two significant digits."""
    return not noise <= 1e-2 * problem.score_scale


def estimate_multiplier_scale(problem: BoxQP) -> float:
    """Estimate max |z| from the finite bounds, the equalities, and the z that changes a score by `score_scale`."""
    is_equality = ~(problem.ridge > 0)
    bounds = np.abs(np.concatenate([problem.lower, problem.upper]))
    totals = np.abs(problem.offset[is_equality]) / np.maximum(problem.column_magnitudes[is_equality], 1e-300)
    unit_step = problem.score_scale / problem.max_hessian_diagonal if problem.max_hessian_diagonal else 0.0
    return float(max(bounds[np.isfinite(bounds)].max(initial=0), totals.max(initial=0), unit_step)) or 1.0


def _solve_bounded(problem: BoxQP, budget: Budget) -> Point:
    variables = np.arange(problem.size)
    design, kernel_block = problem.get_design_rows(variables), problem.compute_kernel_block(variables)
    width = problem.upper - problem.lower
    has_interior = width > 0
    # In arrays with two rows, row 0 is for lower bounds and row 1 for upper bounds.
    signs = np.array([[1.0], [-1.0]])
    has_bound = np.isfinite(np.array([problem.lower, problem.upper])) & has_interior
    margin = np.where(
        np.isfinite(width),
        width / 2,
        problem.score_scale / np.where(problem.curvature > 0, problem.curvature, 1),
    )
    z = np.where(has_bound[0], problem.lower + margin, np.where(has_bound[1], problem.upper - margin, 0.0))
    z = np.where(has_interior, z, problem.lower)
    theta = np.zeros(len(problem.ridge))
    # The slacks are separate variables, because z − bound suffers cancellation. A missing bound has multiplier 0.
    slacks = np.where(has_bound, margin, 1.0)
    multipliers = has_bound * problem.score_scale
    if kernel_block is not None:
        multipliers = multipliers + has_bound * np.abs(kernel_block @ z).max()
    bound_count = max(int(has_bound.sum()), 1)
    history: list[tuple[float, Floats]] = []
    infeasibility, min_z_scale = 1.0, 1e-40 * (float(np.abs(z).max()) or 1.0)
    for _ in range(_MAX_ITERATIONS):
        mu, ratios = float(np.vdot(slacks, multipliers)) / bound_count, multipliers / slacks
        history.append((mu, ratios))
        z_scale = max(float(np.abs(z).max()), min_z_scale)
        converged = mu <= _COMPLEMENTARITY_TOLERANCE * z_scale * problem.score_scale and infeasibility < 1e-9
        if converged or budget.exhausted:
            break
        budget.iterations += 1
        slopes = np.dot(design, theta) + problem.linear + problem.curvature * z
        if kernel_block is not None:
            slopes += kernel_block @ z
        imbalance = problem.ridge * theta + problem.offset - z @ design
        diagonal = np.where(has_interior, problem.curvature + ratios.sum(axis=0), 1e200)
        system = NewtonSystem(design, compute_proximal_ridge(problem, z_scale, 1e-16), diagonal, kernel_block)

        target_products = np.zeros_like(slacks)
        for is_corrector in (False, True):
            barrier_terms = target_products / slacks
            dz, dtheta = system.compute_step(slopes - barrier_terms[0] + barrier_terms[1], imbalance)
            d_slacks = signs * dz * has_bound
            d_multipliers = barrier_terms - multipliers - ratios * d_slacks
            max_decrease = max(
                -(d_slacks / slacks).min(), -(d_multipliers / (multipliers + ~has_bound)).min()
            )
            length = 1 / max(max_decrease / (0.995 if is_corrector else 1), 1)
            if not is_corrector:
                affine_mu = (
                    np.vdot(slacks + length * d_slacks, multipliers + length * d_multipliers) / bound_count
                )
                centering = (affine_mu / mu) ** 3 if mu else 0.0
                second_order = d_slacks * d_multipliers * (1 if length > 0.1 else length**2)
                target_products = (centering * mu - second_order) * has_bound
        if not (length > 1e-12 and np.isfinite(dtheta).all()):
            break
        z += length * dz * has_interior
        theta += length * dtheta
        slacks += length * d_slacks
        multipliers = multipliers + length * d_multipliers
        infeasibility *= 1 - length
    return Point(_snap_active_bounds(problem, z, slacks, history), theta)


def _snap_active_bounds(
    problem: BoxQP, z: Floats, slacks: Floats, history: list[tuple[float, Floats]]
) -> Floats:
    """Set variables to their active bounds, found by Tapia's scale-free indicator: multiplier / slack grows."""
    mu, ratios = history[-1]
    earlier_ratios = [old_ratios for old_mu, old_ratios in history if old_mu >= 100 * mu > 0]
    if earlier_ratios:
        is_nearer_bound = slacks <= slacks[::-1] + (ratios[::-1] == 0) * slacks
        is_active = (ratios > 3 * earlier_ratios[-1]) & is_nearer_bound
        z = np.where(is_active[0], problem.lower, np.where(is_active[1], problem.upper, z))
    return np.clip(z, problem.lower, problem.upper)
