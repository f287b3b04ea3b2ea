"""Logistic regression under constraints has an optimum only if they bound every separating direction."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import convexlearn as cl

X = np.array([[-2.0, 1], [-1, -1], [1, 1], [2, -1]])
y = np.array([0, 0, 1, 1])
UNPENALIZED = [{"C": np.inf}, {"penalty": None}]


@pytest.mark.parametrize("parameters", UNPENALIZED)
@pytest.mark.parametrize(
    "constraint",
    [lambda v: v.w[0] >= 0, lambda v: v.w[1] == 3, lambda v: cp.square(v.w[1]) <= 1, lambda v: v.b == 0],
)
def test_constraints_that_do_not_bound_the_separating_direction_are_rejected(parameters, constraint):
    with pytest.raises(cl.InfeasibleError, match=r"separable.*no constraint or penalty bounds"):
        cl.LogisticRegression(constraints={"custom": constraint}, **parameters).fit(X, y)


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ([[0], [0], [0], [1], [1]], [0, 1, 0, 1, 1]),
        ([[0], [1e-6], [0], [1e-6], [5e-6]], [0, 0, 1, 1, 2]),
        ([[1e6], [1e6 + 1]], [0, 1]),
    ],
)
def test_separation_is_rejected_with_ties_several_classes_and_extreme_units(rows, labels):
    with pytest.raises(cl.InfeasibleError, match="separable"):
        cl.LogisticRegression(penalty=None, constraints={"nonnegative": lambda v: v.w >= 0}).fit(rows, labels)


def test_a_penalty_that_does_not_bound_the_separating_direction_is_rejected():
    with pytest.raises(cl.InfeasibleError, match="separable"):
        cl.LogisticRegression(penalty=lambda v: cp.square(v.w[1])).fit(X, y)


@pytest.mark.parametrize("parameters", UNPENALIZED)
@pytest.mark.parametrize("constraint", [lambda v: v.w[0] <= 2, lambda v: cp.abs(v.w[0]) <= 2])
def test_a_bound_on_the_separating_direction_is_active(parameters, constraint):
    model = cl.LogisticRegression(constraints={"upper": constraint}, **parameters).fit(X, y)
    # By symmetry b = 0.
    expected = minimize_scalar(lambda t: np.logaddexp(0, -(2 * y - 1) * (X @ [2, t])).sum())
    assert model.coef_[0] == pytest.approx([2, expected.x], abs=1e-6)


def test_a_norm_constraint_is_active():
    model = cl.LogisticRegression(penalty=None, constraints={"ball": lambda v: cp.sum_squares(v.w) <= 4})
    assert np.linalg.norm(model.fit(X, y).coef_) == pytest.approx(2)


def test_a_contradiction_is_named_first():
    constraints = {"low": lambda v: v.w[1] <= 0, "high": lambda v: v.w[1] >= 1}
    with pytest.raises(cl.InfeasibleError, match="'low', 'high'"):
        cl.LogisticRegression(penalty=None, constraints=constraints).fit(X, y)
