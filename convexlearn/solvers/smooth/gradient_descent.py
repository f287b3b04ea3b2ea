"""Gradient descent and stochastic gradient descent on a `SmoothProblem`, both from θ = 0.

A step is θ ← θ − learning_rate × gradient / total sample weight. If `learning_rate` is None, a full-batch step has
the Barzilai-Borwein (1988) length, halved until the objective decreases. The stochastic batch size grows with each
epoch, so that the variance of the gradient vanishes (Friedlander and Schmidt, 2012).
"""

import math
from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.errors import NotCertifiedError
from convexlearn.problems.smooth import Iterate, SmoothProblem

_INITIAL_BATCH_COUNT = 256
_BATCH_GROWTH = 1.2
#: A descent has diverged at this multiple of the objective at θ = 0.
_DIVERGENCE_FACTOR = 1e3
#: Stochastic steps can overshoot by this further factor and still converge.
_STOCHASTIC_OVERSHOOT = 1e6


def run_gradient_descent(point: Iterate, learning_rate: float | None) -> Iterator[Iterate]:
    """Yield the point after each step, indefinitely."""
    problem = point.problem
    total_weight, max_objective = float(problem.loss.weight.sum()), _compute_divergence_threshold(problem)
    length = 1 / _compute_lipschitz_bound(problem) if learning_rate is None else learning_rate / total_weight
    while True:
        previous, score_step = point, problem.compute_scores(point.gradient)
        point = previous.move_by(previous.gradient, score_step, -length)
        if learning_rate is None:
            while not point.value <= previous.value * (1 + 4 * EPS) and length > 0:
                length /= 2
                point = previous.move_by(previous.gradient, score_step, -length)
            theta_change, gradient_change = point.theta - previous.theta, point.gradient - previous.gradient
            if (curvature := float(np.vdot(theta_change, gradient_change))) > 0:
                length = curvature / float(np.vdot(gradient_change, gradient_change))
        else:
            _raise_if_diverged(point, max_objective, learning_rate)
        yield point


def run_stochastic_gradient_descent(
    point: Iterate, learning_rate: float | None, seed: int
) -> Iterator[Iterate]:
    """Yield the point after each epoch, indefinitely."""
    problem, generator = point.problem, np.random.default_rng(seed)
    max_objective = _compute_divergence_threshold(problem)
    row_count, total_weight = problem.features.shape[0], float(problem.loss.weight.sum())
    lipschitz_bound = _compute_lipschitz_bound(problem)
    single_row_bound = problem.ridge + row_count * float(_compute_row_curvatures(problem).max())
    batch_size = max(row_count / _INITIAL_BATCH_COUNT, 1.0)
    while (batch_count := round(row_count / batch_size)) > 1:
        theta = point.theta
        length = (
            1 / (lipschitz_bound + single_row_bound / batch_size)
            if learning_rate is None
            else learning_rate / total_weight
        )
        for rows in np.array_split(generator.permutation(row_count), batch_count):
            theta = theta - length * problem.select_sample(rows).evaluate(theta).gradient
        point, batch_size = problem.evaluate(theta), batch_size * _BATCH_GROWTH
        if learning_rate is not None:
            _raise_if_diverged(point, _STOCHASTIC_OVERSHOOT * max_objective, learning_rate)
        yield point
    yield from run_gradient_descent(point, learning_rate)


def _compute_row_curvatures(problem: SmoothProblem) -> Floats:
    return (
        problem.loss.max_curvature * problem.loss.curvature_weight * (1 + problem.features.squared_row_norms)
    )


def _compute_lipschitz_bound(problem: SmoothProblem) -> float:
    """Return an upper bound L on the eigenvalues of any Hessian. A step of length 1 / L decreases the objective."""
    return problem.ridge + float(_compute_row_curvatures(problem).sum())


def _compute_divergence_threshold(problem: SmoothProblem) -> float:
    return (
        _DIVERGENCE_FACTOR * problem.evaluate(np.zeros((len(problem.ridges), len(problem.loss.basis)))).value
    )


def format_learning_rate_advice(problem: SmoothProblem, learning_rate: float) -> str:
    """Return the remedy for too large a `learning_rate`, including a rate at which gradient descent converges."""
    safe_rate = float(problem.loss.weight.sum()) / _compute_lipschitz_bound(problem)
    return f"Lower learning_rate={learning_rate:g} (full steps are always safe at {safe_rate:.1e}), or leave it None"


def _raise_if_diverged(point: Iterate, max_objective: float, learning_rate: float) -> None:
    if not point.value <= max_objective:
        outcome = f"rose to {point.value:.3g}" if math.isfinite(point.value) else "overflowed"
        raise NotCertifiedError(
            f"The descent diverged: its objective {outcome}, because the learning rate is too large. "
            f"{format_learning_rate_advice(point.problem, learning_rate)}."
        )
