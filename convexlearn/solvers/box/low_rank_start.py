"""A warm start for decomposition on a steep loss with a kernel of low numerical rank.

With few features and weak regularization (a large C), the dual is nearly a linear program, on which decomposition
converges slowly. Newton's method on a low-rank factor of the kernel does not, and its solution is near the optimum.
"""

import math
from dataclasses import replace

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.kernels.centering import compute_squared_norms
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.low_rank import compute_sampled_factor
from convexlearn.problems.box_qp import BoxQP
from convexlearn.problems.transforms import replace_gram_with_features
from convexlearn.solvers.box.smoothed_newton import compute_smoothed_theta, run_smoothed_newton
from convexlearn.solvers.budget import Budget

_RANK, _MIN_ROWS = 512, 2500
#: Steepness is the change in a variable's own score as it crosses its box, relative to `score_scale`.
_MIN_STEEPNESS = 2000.0
#: The largest accepted steepness of the residual K − UUᵀ of the factor U.
_MAX_RESIDUAL_STEEPNESS = 1.0
#: The ratio between the box sizes of consecutive continuation steps.
_CONTINUATION_FACTOR = 10.0


def compute_low_rank_start(problem: BoxQP, budget: Budget) -> Floats | None:
    """Return the optimal z for a low-rank factor of the kernel, or None if the method does not apply."""
    gram = problem.gram
    if (
        gram is None
        or not problem.is_boxed
        or not _MIN_ROWS <= gram.shape[0] <= budget.cache_bytes / (8 * _RANK)
    ):
        return None
    relative_width = np.mean((problem.upper - problem.lower) * problem.scale**2) / problem.score_scale
    steepness = relative_width * gram.diagonal.mean()
    if steepness < _MIN_STEEPNESS:
        return None
    factor = np.ascontiguousarray(compute_sampled_factor(gram, _RANK, block_count=16))
    if relative_width * np.mean(gram.diagonal - compute_squared_norms(factor)) > _MAX_RESIDUAL_STEEPNESS:
        return None
    unobserved_budget = replace(budget, observer=None)
    low_rank = replace_gram_with_features(problem, FeatureMatrix(factor))
    theta = None
    step_count = int(math.log(steepness / _MIN_STEEPNESS, _CONTINUATION_FACTOR))
    for fraction in _CONTINUATION_FACTOR ** -np.arange(step_count, 0, -1.0):
        lower, upper, offset = fraction * problem.lower, fraction * problem.upper, fraction * low_rank.offset
        scaled = replace(low_rank, lower=lower, upper=upper, offset=offset)
        theta = compute_smoothed_theta(scaled, unobserved_budget, theta)
    z = next(run_smoothed_newton(low_rank, unobserved_budget, theta)).z
    budget.iterations = unobserved_budget.iterations
    return z if np.isfinite(z).all() else None
