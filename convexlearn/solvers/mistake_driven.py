"""Rosenblatt's perceptron rule: on each mistake, w ← w + y_i x_i and b ← b + y_i, until there are none.

If some (w, b) of norm 1 gives every row a margin of γ, and every (x, 1) has a norm of at most R, the rule
makes at most (R/γ)² mistakes, in any order of the rows (Novikoff, 1962).
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats, Indices
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.runtime.jit import jit
from convexlearn.solvers.base import SolverRun
from convexlearn.solvers.box.unpenalized_hinge import scale_separator
from convexlearn.solvers.budget import Budget

#: Without a max_iter, the rule stops when it has both read this many entries and made this many passes.
_MAX_ENTRIES_READ, _MIN_PASSES = 5e9, 1000
#: The budget is checked each time that about this many entries have been read.
_ENTRIES_PER_CHECK = 10**6


def iterate_mistake_driven(problem: BoxQP, run: SolverRun) -> Iterator[Point]:
    """Yield the rule's separator on the uncentered features, and then its multiple with margins of at least 1."""
    assert problem.features is not None
    features = problem.features if run.center is None else problem.features.subtract_center(-run.center)
    theta, run.diagnostics["mistakes"] = _run_perceptron(
        features, problem.scale, run.budget, run.options.get("seed")
    )
    theta *= run.options.get("learning_rate") or 1.0
    theta[-1] += 0.0 if run.center is None else run.center @ theta[:-1]
    yield (point := Point(np.zeros(problem.size), theta))
    yield scale_separator(problem, point)


def _run_perceptron(
    features: FeatureMatrix, y: Floats, budget: Budget, seed: int | None
) -> tuple[Floats, int]:
    """Return θ = (w, b) and the number of mistakes. With a `seed`, the rows are shuffled in each pass."""
    row_count, width = features.shape
    rows = sp.csr_array(features.fetch_rows(np.arange(row_count)).values)
    arrays = rows.data, rows.indices.astype(np.intp), rows.indptr.astype(np.intp), np.array(y)
    theta, order, mistakes, pass_cost = (
        np.zeros(width + 1),
        np.arange(row_count),
        0,
        rows.nnz + 5 * row_count + 100,
    )
    generator = np.random.default_rng(seed or 0)
    max_passes = budget.max_iter or max(_MAX_ENTRIES_READ / pass_cost, _MIN_PASSES)
    while not budget.exhausted and budget.iterations < max_passes:
        passes = budget.limit_iterations(max(_ENTRIES_PER_CHECK // pass_cost, 1))
        # Short passes reuse a few orders, because shuffling would dominate their cost.
        orders = (
            order[None] if seed is None else generator.permuted(np.tile(order, (min(passes, 16), 1)), axis=1)
        )
        new_mistakes, passes, is_converged = _run_passes(*arrays, orders, passes, theta)
        mistakes, budget.iterations = mistakes + new_mistakes, budget.iterations + passes
        if is_converged:
            break
    return theta, mistakes


def compute_novikoff_bound(features: FeatureMatrix, w: Floats, b: float, min_margin: float) -> float:
    """Return the mistake bound (R/γ)², from a separator with min y_i f(x_i) = `min_margin`."""
    return float((1 + features.squared_row_norms.max()) * (w @ w + b * b) / min_margin**2)


@jit
def _run_passes(
    data: Floats, columns: Indices, starts: Indices, y: Floats, orders: Indices, passes: int, theta: Floats
) -> tuple[int, int, bool]:
    """Update `theta` in place. Return the numbers of mistakes and passes, and whether the last pass had no mistake."""
    mistakes = 0
    for pass_index in range(passes):
        previous_mistakes = mistakes
        for i in orders[pass_index % len(orders)]:
            score = theta[-1]
            for k in range(starts[i], starts[i + 1]):
                score += data[k] * theta[columns[k]]
            if y[i] * score <= 0:
                mistakes += 1
                theta[-1] += y[i]
                for k in range(starts[i], starts[i + 1]):
                    theta[columns[k]] += y[i] * data[k]
        if mistakes == previous_mistakes:
            return mistakes, pass_index + 1, True
    return mistakes, passes, False
