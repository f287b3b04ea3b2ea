"""What `ConicData` and `run_cvxpy_solver` assume of CVXPY's internals."""

import cvxpy as cp
import numpy as np
import osqp
import pytest
import scs
from cvxpy.transforms.partial_optimize import partial_optimize

from convexlearn.cvxpy_internals import (
    ConicData,
    flatten_values,
    iterate_nodes,
    list_known_solvers,
    run_cvxpy_solver,
)


def test_arrays_mean_b_minus_ax_in_the_cones_with_equalities_first():
    x = cp.Variable(2)
    data = ConicData(cp.Problem(cp.Maximize(7 + x[0] - 3 * cp.sum_squares(x)), [x[0] <= 4, x[1] == 5]))
    assert data.offset == -7
    assert data.arrays["P"].toarray().tolist() == [[6, 0], [0, 6]]
    assert data.arrays["c"].tolist() == [-1, 0]
    assert data.arrays["A"].toarray().tolist() == [[0, 1], [1, 0]]
    assert data.arrays["b"].tolist() == [5, 4]


def test_a_square_becomes_a_rotated_cone_with_two_opposite_rows():
    data = ConicData(cp.Problem(cp.Minimize(0), [cp.sum_squares(cp.Variable(2)) <= 9]))
    A = data.arrays["A"].toarray()
    assert data.arrays["b"].tolist() == [9, 1, 1, 0, 0]
    assert np.array_equal(A[1], -A[2])


@pytest.mark.parametrize("axis", [0, 1])
def test_column_and_row_maps_invert_store_point(axis):
    X, t = cp.Variable((2, 3), nonneg=True), cp.Variable(3 - axis, bounds=[0, 99])
    constraints = [cp.SOC(t, X, axis=axis), cp.abs(X) <= 2, cp.sum(X, axis=0) == 1, cp.SOC(t[0], t)]
    S, W = cp.Variable((2, 2), PSD=True), cp.Variable((2, 2), hermitian=True)
    constraints += [
        cp.ExpCone(X, 2 * X, X + 1),
        cp.PowCone3D(t, t + 1, t - 1, 0.3),
        S >> np.eye(2),
        W == 1j * S,
    ]
    constraints += [cp.RSOC(t, t + 1, X, axis=axis), cp.RSOC(t[0], t[1], X[0]), constraints[1]]
    data = ConicData(cp.Problem(cp.Minimize(cp.norm1(X)), constraints))
    z, x = (np.random.default_rng(0).uniform(1, 2, size) for size in data.arrays["A"].shape)
    data.store_point(x, z)
    for variable in (X, t, S, W):
        entries, columns, signs = data.find_columns(variable)
        expected = np.zeros(2 * variable.size)
        expected[entries] = signs * x[columns]
        assert np.array_equal(flatten_values([variable]), expected)
    for constraint in constraints:
        multipliers = flatten_values(constraint.dual_variables) @ data.build_multiplier_map(constraint)
        assert multipliers == pytest.approx(z[data.constraint_rows[constraint.id]], rel=1e-14)


def test_nested_constraints_and_problems_are_traversed():
    x, y = cp.Variable(), cp.Variable()
    inner = cp.Problem(cp.Minimize(cp.abs(x - y)), [cp.NonNeg(y)])
    objective = partial_optimize(inner, [y]) + cp.transforms.indicator([cp.Zero(x)])
    assert {cp.NonNeg, cp.Zero} <= set(map(type, iterate_nodes(cp.Problem(cp.Minimize(objective)))))


def test_osqp_and_scs_report_sigint_with_these_codes():
    assert (osqp.SolverStatus.OSQP_SIGINT, scs.SIGINT) == (10, -5)


def test_a_solver_runs_by_name():
    x = cp.Variable()
    assert "CLARABEL" in list_known_solvers()[1]
    assert run_cvxpy_solver(cp.Problem(cp.Minimize(x), [x >= 2]), "CLARABEL", {})[0] == "optimal"
    assert x.value == pytest.approx(2)
