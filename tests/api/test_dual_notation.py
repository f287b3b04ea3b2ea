"""The symbols of a derived dual agree with those of its primal and do not collide with them."""

import cvxpy as cp
import numpy as np
import pytest

import convexlearn as cl

RNG = np.random.default_rng(0)
X, y = RNG.normal(size=(6, 2)), np.array([1.0, -1.0] * 3)


def build_soft_margin(margin_label=None, slack_label=None, slack_name="xi"):
    f, xi = cl.Function(X), cp.Variable(6, name=slack_name)
    constraints = [(cp.multiply(y, f(X)) >= 1 - xi).set_label(margin_label), (xi >= 0).set_label(slack_label)]
    return cp.Problem(cp.Minimize(f.squared_norm / 2 + cp.sum(xi)), constraints)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"margin_label": "b"}, "alpha"),
        ({"margin_label": "margin >= 1"}, "alpha"),
        ({"slack_label": "alpha"}, "beta"),
        ({"slack_name": "α"}, "beta"),
    ],
)
def test_multiplier_names_avoid_collisions_and_are_identifiers(options, expected):
    assert list(cl.dualize(build_soft_margin(**options)).var_dict) == [expected]


def test_eliminated_multiplier_is_named_after_its_label():
    assert "α + η = 1" in cl.show_kkt(build_soft_margin(slack_label="eta")).text


def test_index_arrays_have_the_same_letters_in_primal_and_dual():
    f, theta = cl.Function(X, fit_intercept=False), cp.Variable(2, name="theta")
    loss = cp.sum(cp.pos(1 + f(X)[[0, 3, 1]] - theta[[1, 0, 1]])) + cp.sum(
        cp.pos(1 - f(X)[[5, 2, 4]] + theta[[0, 0, 1]])
    )
    primal = cp.Problem(cp.Minimize(f.squared_norm + loss))
    for problem in (primal, cl.dualize(primal)):
        text = cl.show(problem, values=True).text
        assert "J = (1, 0, 1)" in text
        assert "L = (5, 2, 4)" in text


def test_labels_of_unnamed_variables_print_as_their_symbols():
    w, b = cp.Variable(2), cp.Variable()
    primal = cp.Problem(cp.Minimize(cp.sum_squares(w)), [cp.multiply(y, X @ w + b) >= 1])
    assert "yᵀα = 0   (b)" in cl.show(cl.dualize(primal)).text


def test_new_axis_needs_no_selection_matrix():
    xi = cp.Variable(6, name="xi")
    dual = cl.dualize(cp.Problem(cp.Minimize(cp.sum(xi)), [xi[:, None] >= X]))
    assert "Σⱼ αᵢⱼ = 1" in cl.show(dual).text
    assert dual.solve("CLARABEL") == pytest.approx(X.max(axis=1).sum())


def test_numeric_divisor_is_merged_with_a_parameter_divisor():
    w, weight = cp.Variable(2, name="w"), cp.Parameter(nonneg=True, name="lambda")
    primal = cp.Problem(cp.Minimize(cp.sum_squares(y - X @ w) + weight * cp.sum_squares(w)))
    assert "− ‖Xᵀα‖²/(4λ)" in cl.show(cl.dualize(primal)).text


def test_compare_accepts_a_problem_that_cvxpy_has_solved():
    primal = build_soft_margin()
    expected = primal.solve("CLARABEL")
    np.testing.assert_allclose(cl.compare(primal, solvers="auto")["objective"], [expected] * 2, rtol=1e-5)
