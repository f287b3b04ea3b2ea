"""`build_precomputed_matrix`, and the test of the support vectors' block."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from convexlearn import NotConvexError
from convexlearn.kernels.definiteness import check_support_convexity
from convexlearn.kernels.matrices import Definiteness, StoredMatrix
from convexlearn.kernels.training import build_precomputed_matrix


def make_pair_matrix(eigenvalue):
    """The eigenvalues are `eigenvalue`, for (1, -1), and 2 - `eigenvalue`."""
    return np.array([[1, 1 - eigenvalue], [1 - eigenvalue, 1]])


@pytest.mark.parametrize("container", [np.asarray, sp.coo_matrix, sp.csc_array])
def test_blocks_and_products_include_the_shift(container):
    values = make_pair_matrix(-1e-6)
    matrix = build_precomputed_matrix(container(values))
    assert 1e-6 <= matrix.diagonal_shift <= 1.3e-6
    expected, rows = values + matrix.diagonal_shift * np.eye(2), np.array([1, 0, 1])
    assert_allclose(matrix.compute_block(rows), expected[np.ix_(rows, rows)], rtol=1e-15)
    assert_allclose(
        matrix.take(rows).dot(np.arange(3.0)), expected[np.ix_(rows, rows)] @ [0, 1, 2], rtol=1e-15
    )


def test_a_zero_matrix_is_semidefinite():
    assert build_precomputed_matrix(np.zeros((3, 3))).diagonal_shift == 0


@pytest.mark.parametrize(
    ("eigenvalue", "objective", "message"),
    [(-1e-6, 1.0, None), (-1e-6, 1e-3, "changes the objective"), (-0.1, 1e9, r"-0\.1 or less")],
)
def test_the_support_block_reveals_an_unresolved_eigenvalue(eigenvalue, objective, message):
    matrix, beta = StoredMatrix(make_pair_matrix(eigenvalue)), np.array([1.0, -1.0])
    matrix.definiteness = Definiteness(0.0, 0.0, np.inf, 1e-5)
    if message is None:
        assert check_support_convexity(matrix, beta, objective) == pytest.approx(-eigenvalue)
    else:
        with pytest.raises(NotConvexError, match=message):
            check_support_convexity(matrix, beta, objective)
