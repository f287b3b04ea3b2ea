"""Iterative refinement of least squares, with residuals in twice the working precision (Björck, 1967).

Each sum and product is split into its rounded value and its exact error (Ogita, Rump and Oishi, 2005), so
the result is the exact solution of the given data to nearly every digit.
"""

import math
from functools import partial

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.kernels.compensated import add_product
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.problems.smooth import SmoothProblem
from convexlearn.problems.terms.losses import SquaredLoss
from convexlearn.runtime.jit import jit


def compute_exact_gradient(problem: SmoothProblem, theta: Floats) -> Floats:
    """Return the gradient of a least-squares problem, computed with compensated arithmetic and rounded once."""
    assert isinstance(problem.loss, SquaredLoss)
    parts = problem.features.map_blocks(
        partial(_sum_gradient_block, theta), problem.loss.targets, problem.loss.weight
    )
    return problem.ridges * theta + np.array([[math.fsum(terms)] for terms in np.vstack(parts).T])


def _sum_gradient_block(theta: Floats, features: FeatureMatrix, y: Floats, weight: Floats) -> Floats:
    """Return these rows' part of the gradient in row 0, and its rounding error in row 1."""
    row_count, width = features.shape
    sums, chunk_size = np.zeros((2, width + 1)), max(2**16 // width, 1)
    for rows in np.split(np.arange(row_count), range(chunk_size, row_count, chunk_size)):
        block = np.column_stack([np.ones(len(rows)), features.take(rows)])
        _accumulate_gradient(block, y[rows], weight[rows], theta.flatten(), sums[0], sums[1])
    return sums


@jit
def _accumulate_gradient(
    block: Floats, y: Floats, weight: Floats, theta: Floats, totals: Floats, errors: Floats
) -> None:
    for i in range(len(block)):
        residual, error = -y[i], 0.0
        for k in range(len(theta)):
            residual, error = add_product(residual, error, block[i, k], theta[k])
        residual, error = add_product(residual, 0.0, error, 1.0)
        slope, error = add_product(0.0, weight[i] * error, weight[i], residual)
        for k in range(len(theta)):
            totals[k], errors[k] = add_product(totals[k], errors[k] + block[i, k] * error, block[i, k], slope)
