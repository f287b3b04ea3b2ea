"""Compare what `cl.solve` stores in a problem with Clarabel's solution of the same problem."""

import cvxpy as cp
import numpy as np
from numpy.testing import assert_allclose

import convexlearn as cl

TIGHT_OPTIONS = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}


def assert_matches_clarabel(problem):
    """Check the value, variables and dual values of a problem with a unique optimum. Return the `SolveResult`."""
    result = cl.solve(problem, tol=1e-9)
    assert (problem.status, problem.value, result.kkt.ok) == (cp.OPTIMAL, result.value, True)
    values = [np.array(variable.value) for variable in problem.variables()]
    multipliers = [np.array(constraint.dual_value) for constraint in problem.constraints]

    expected_value = problem.solve(cp.CLARABEL, ignore_dpp=True, **TIGHT_OPTIONS)
    assert_allclose(result.value, expected_value, rtol=1e-7, atol=1e-7)
    for variable, value in zip(problem.variables(), values, strict=True):
        assert value.shape == variable.shape
        assert_allclose(value, variable.value, atol=1e-4)
    pairs = list(zip(problem.constraints, multipliers, strict=True))
    assert all(multiplier.shape == constraint.shape for constraint, multiplier in pairs)
    if not all(np.allclose(multiplier, c.dual_value, rtol=0, atol=1e-4) for c, multiplier in pairs):
        assert_multipliers_are_optimal(problem, multipliers)
    return result


def assert_multipliers_are_optimal(problem, multipliers):
    """Check that the Lagrangian's minimum is the optimal value, since the multipliers need not be unique."""
    sign = 1 if isinstance(problem.objective, cp.Minimize) else -1
    # The proximal term keeps the minimum finite under rounding errors in the multipliers.
    proximal_term = sum(cp.sum_squares(variable - variable.value) for variable in problem.variables()) / 100
    lagrangian = sign * problem.objective.expr + proximal_term
    for constraint, multiplier in zip(problem.constraints, multipliers, strict=True):
        if not isinstance(constraint, cp.Zero | cp.constraints.Equality):
            assert multiplier.min() > -1e-7
            multiplier = np.maximum(multiplier, 0)
        residual = -constraint.expr if isinstance(constraint, cp.NonNeg) else constraint.expr
        lagrangian += cp.sum(cp.multiply(multiplier, residual))
    minimum = cp.Problem(cp.Minimize(lagrangian)).solve(cp.CLARABEL, ignore_dpp=True)
    assert_allclose(minimum, sign * problem.value, rtol=0, atol=1e-6)
