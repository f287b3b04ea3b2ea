"""What the derivation of duals assumes about CVXPY."""

import cvxpy as cp
import numpy as np
import pytest

from convexlearn.cvxpy_internals import build_addition, declare_nonnegative, has_name, set_name


def test_solution_is_projected_onto_numeric_attributes():
    """SCS violates the bounds by far more than rounding, so only a projection satisfies them exactly."""
    x, p = cp.Variable(20, bounds=[0, np.ones(20)]), cp.Variable(20, nonneg=True)
    targets = np.linspace(-3, 3, 20)
    cp.Problem(cp.Minimize(cp.norm(x - targets) + cp.norm(p - targets))).solve("SCS", eps=1e-2)
    assert min(x.value.min(), p.value.min(), 1 - x.value.max()) >= 0


def test_multiplier_of_an_equality_multiplies_left_minus_right_in_the_minimized_lagrangian():
    x = cp.Variable()
    for objective in (cp.Minimize(cp.square(x)), cp.Maximize(-cp.square(x))):
        equality = x == 1
        cp.Problem(objective, [equality]).solve("CLARABEL")
        assert equality.dual_variables[0].value == pytest.approx(-2)


def test_names_signs_and_sums():
    x, constant = cp.Variable(2), cp.Constant([1, 2])
    assert not has_name(constant)
    set_name(constant, "c")
    set_name(x, "x")
    assert has_name(constant)
    assert str(build_addition([x, constant, x])) == "x + c + x"
    assert declare_nonnegative(x).is_nonneg()
