"""Where to start a dual, given the solution of a nearby problem."""

import numpy as np

from convexlearn.arrays import Floats, Mask
from convexlearn.canonicalization.box_view import BoxView
from convexlearn.pipeline.extraction import add_cancelling_parts
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.groups import optimize_multipliers

#: When the box grows by more than this, too few of the variables on a bound stay there.
_MAX_FOLLOWED_GROWTH = 20.0


def build_warm_start(view: BoxView, beta: Floats, was_at_bound: Mask, squared_norm: float) -> Point | None:
    """Return a point near a solution with these coefficients, one for each training row, or None to start cold."""
    layout = view.layout
    problem, beta = layout.problem, beta / layout.gain
    if layout.is_stacked:
        return None
    # Each row's coefficient goes to the variable of its sign, even where the new box is too small for it.
    z = np.divide(beta[problem.rows], problem.scale, out=np.zeros(problem.size), where=problem.scale != 0)
    z[np.where(z > 0, problem.upper <= 0, problem.lower >= 0)] = 0
    if (
        adapted := _adapt_to_bounds(problem, z, was_at_bound[problem.rows], squared_norm / layout.gain**2)
    ) is None:
        return None
    point = view.build_point(add_cancelling_parts(problem, adapted), np.zeros(problem.equalities.shape[1]))
    return point if view.problem.gram is not None else optimize_multipliers(view.problem, point)


def _adapt_to_bounds(problem: BoxQP, z: Floats, was_at_bound: Floats, squared_norm: float) -> Floats | None:
    """Return z, whose w had this squared norm, moved to suit the problem, or None where a cold start is quicker.

    When C changes a little, most variables on a bound stay on it and the free ones hardly move, so the
    former follow the bound. Otherwise z is scaled by the factor that maximises the dual along its ray
    within the box, which also limits the size of a start from unrelated data. With explicit features or a squared loss,
    the solvers save less from another C's solution than it costs to evaluate it.
    """
    if not (z.any() and np.isfinite(z).all()):
        return None
    bounds, following = np.where(z > 0, problem.upper, problem.lower), was_at_bound & (z != 0)
    growth = float(np.median(bounds[following] / z[following])) if following.any() else 1.0
    resized, explicit = abs(growth - 1) > 1e-9, problem.gram is None
    if (explicit and resized) or (
        problem.curvature.all() and abs(_compute_best_factor(problem, z, squared_norm) - 1) > 0.1
    ):
        return None
    if resized and 0 < growth <= _MAX_FOLLOWED_GROWTH:
        # An equality with a right side, such as ν's, grows with the box.
        z = np.where(following, bounds, z * growth if problem.offset.any() else z)
    elif not problem.offset.any():
        z = np.clip(z, problem.lower, problem.upper)
        max_factor = (bounds[z != 0] / z[z != 0]).min(initial=np.inf)
        factor = min(_compute_best_factor(problem, z, _compute_squared_norm(problem, z)), max_factor)
        if not 0 < factor < np.inf:
            return None
        # A factor near 1 would lift variables off their bounds, and waste the product just made.
        z = z if 0.5 < factor < 2 else factor * z
    return np.clip(z, problem.lower, problem.upper)


@np.errstate(all="ignore")
def _compute_best_factor(problem: BoxQP, z: Floats, squared_norm: float) -> float:
    """The t that maximises −t linearᵀz − ½t² (‖w‖² + Σ curvature z²)."""
    return float(-(problem.linear @ z) / (squared_norm + problem.curvature @ z**2))


@np.errstate(all="ignore")
def _compute_squared_norm(problem: BoxQP, z: Floats) -> float:
    beta = problem.compute_coefficients(z)
    if problem.features is not None:
        return float(np.square(problem.features.multiply_transpose(beta)).sum())
    return 0.0 if problem.gram is None else float(beta @ problem.gram.dot(beta))
