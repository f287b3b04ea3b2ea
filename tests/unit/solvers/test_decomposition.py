"""The accelerations of decomposition, which the results of a fit do not reveal."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from convexlearn.kernels.matrices import StoredMatrix
from convexlearn.problems.box_qp import BoxQP
from convexlearn.problems.groups import EqualityGroups
from convexlearn.solvers.box.decomposition import run_decomposition
from convexlearn.solvers.box.extrapolation import Extrapolator
from convexlearn.solvers.box.group_sums import GroupSumForm
from convexlearn.solvers.budget import Budget


class RecordingMatrix(StoredMatrix):
    """A kernel matrix that records the row count and the precision of each product."""

    def __init__(self, K):
        super().__init__(K)
        self.K, self.calls, self.float32_entry_error = K, [], 1e-7

    def multiply_block(self, rows, columns, coefficients, use_float32=False):
        self.calls.append((len(rows), use_float32))
        return self.K[np.ix_(rows, columns)].astype(np.float32 if use_float32 else float) @ coefficients


def build_problem(gram, y, lower, upper):
    """Minimize ½ zᵀKz − yᵀz subject to lower ≤ z ≤ upper and Σz = 0."""
    size = len(y)
    equalities = np.ones((size, 1))
    return BoxQP(
        -y,
        np.zeros(size),
        lower,
        upper,
        np.arange(size),
        np.ones(size),
        equalities,
        np.zeros(1),
        np.zeros(1),
        gram,
    )


def test_shrinking_and_float32_products_reach_the_tolerance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 8))
    y, K = np.sign(X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=len(X))), rbf_kernel(X)
    gram = RecordingMatrix(K)
    problem = build_problem(gram, y, np.minimum(y, 0), np.maximum(y, 0))
    z, (intercept,) = next(run_decomposition(problem, EqualityGroups.find(problem), Budget(1e-6)))
    primal = z @ K @ z / 2 + np.maximum(1 - y * (K @ z + intercept), 0).sum()
    assert abs(primal - (y @ z - z @ K @ z / 2)) <= 1e-6 * primal
    assert any(use_float32 for _, use_float32 in gram.calls)
    assert any(row_count < len(y) for row_count, _ in gram.calls)


def test_extrapolation_stays_feasible_and_reports_the_gradient_change():
    rng = np.random.default_rng(0)
    size = 40
    K, optimum = rbf_kernel(rng.normal(size=(size, 10))), rng.uniform(-0.5, 0.5, size)
    optimum[:2] = 1.2, -1.2  # Outside the box, so that these two are clipped.
    optimum -= optimum.mean()
    y = K @ optimum
    problem = build_problem(StoredMatrix(K), y, -np.ones(size), np.ones(size))
    extrapolator = Extrapolator(GroupSumForm(problem, EqualityGroups.find(problem)))
    for u in (0.1 * optimum, 0.2 * optimum):
        result = extrapolator.extrapolate_point(
            u, np.arange(size), K @ u - y, np.zeros(size), np.ones(size, bool)
        )
    assert_allclose(result.u[:2], [1, -1])
    assert np.abs(result.u).max() <= 1
    assert abs(result.u.sum()) <= 1e-12
    assert_allclose(
        result.gradient_change + K[:, result.clipped] @ result.corrections, K @ (result.u - u), atol=1e-12
    )
