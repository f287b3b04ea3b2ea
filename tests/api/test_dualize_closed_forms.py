"""Symbolic bounds, difference matrices and centroids in derived duals. Expected formulas are derived by hand."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import convexlearn as cl

X = np.random.default_rng(0).normal(size=(12, 3)) + 2
y = np.resize([1.0, -1.0], 12)


def get_lines(view):
    return [" ".join(line.split()) for line in view.text.splitlines()]


def solve_through_dual(primal):
    """Return the dual and its result, after comparing the recovered solution with Clarabel's."""
    expected_value = primal.solve("CLARABEL", canon_backend="SCIPY")
    expected = {variable: variable.value for variable in primal.variables()}
    dual = cl.dualize(primal)
    result = cl.solve(dual, tol=1e-9)
    assert dual.value == pytest.approx(expected_value, rel=1e-6)
    for variable in expected:
        variable.value = None
    cl.recover_primal(dual, tol=np.inf)
    for variable, value in expected.items():
        np.testing.assert_allclose(variable.value, value, atol=1e-3)
    return dual, result


@pytest.mark.parametrize("C", [1, 2.5])
def test_upper_bound_of_a_logistic_multiplier_is_printed_by_name(C):
    dual = cl.LogisticRegression(penalty="l1", C=C).dual(X, y)
    assert "0 ≤ α ≤ C" in get_lines(cl.show(dual))
    assert cl.solve(dual).reason == ""
    # The entropy is infinite outside the bounds, so the projection of a solution onto them must still work.
    np.testing.assert_array_equal(dual.variables()[0].project(np.full(12, C + 1e-9)), C)


@pytest.mark.parametrize(
    ("order", "definition"),
    [(1, "vᵢ₊₁ − vᵢ"), (2, "vᵢ₊₂ − 2vᵢ₊₁ + vᵢ"), (3, "vᵢ₊₃ − 3vᵢ₊₂ + 3vᵢ₊₁ − vᵢ")],
)
def test_trend_filtering_has_one_difference_matrix(order, definition):
    x = cp.Variable(12, name="x")
    primal = cp.Problem(cp.Minimize(cp.sum_squares(x - X[:, 0]) / 2 + 0.2 * cp.norm1(cp.diff(x, order))))
    dual, result = solve_through_dual(primal)
    assert result.reason == ""
    assert get_lines(cl.show(dual)) == [
        "maximise aᵀ(Dᵀα) − ½‖Dᵀα‖²",
        "subject to −0.2 ≤ α ≤ 0.2",
        f"where (Dv)ᵢ = {definition}",
        f"variables α ∈ ℝ{ {1: '¹¹', 2: '¹⁰', 3: '⁹'}[order] }",
        "data a ∈ ℝ¹²",
    ]
    assert get_lines(cl.show_kkt(primal))[1].startswith("stationarity x = a − Dᵀα")


@pytest.mark.parametrize(
    ("build_difference", "expected"),
    [
        (lambda M: cp.diff(M, 2, axis=0), "‖Dᵀα‖"),
        (lambda M: cp.diff(M, 2, axis=1), "‖αD‖"),
        (lambda M: cp.diff(M, axis=-1) - 0.5, "‖αD‖"),
        (lambda M: M[:-1] - M[1:] + 0.5, "‖Dᵀα‖"),
        (lambda M: cp.diff(cp.diff(M, axis=0), axis=1), "‖D₁ᵀ(αD₂)‖"),
        (lambda M: M[1:] + M[:-1], "‖(S₁ + S₂)ᵀα‖"),
        (lambda M: M[2:] - M[:-2], "‖(S₁ − S₂)ᵀα‖"),
    ],
)
def test_differences_of_a_matrix(build_difference, expected):
    M = cp.Variable((9, 4), name="M")
    objective = cp.sum_squares(M - X.reshape(9, 4)) / 2 + 0.2 * cp.sum(cp.abs(build_difference(M)))
    assert expected in cl.show(solve_through_dual(cp.Problem(cp.Minimize(objective)))[0]).text


def build_svdd(build_distances, **radius_attributes):
    c, xi, R = (
        cp.Variable(3, name="c"),
        cp.Variable(12, name="xi"),
        cp.Variable(name="R", **radius_attributes),
    )
    C = cp.Parameter(nonneg=True, value=0.3, name="C")
    return cp.Problem(cp.Minimize(R + C * cp.sum(xi)), [build_distances(c) <= R + xi, xi >= 0])


@pytest.mark.parametrize(
    "build_distances",
    [
        lambda c: cp.sum(cp.square(X - c), axis=1),
        lambda c: cp.sum_squares(X - c, axis=1),
        lambda c: cp.square(cp.norm(c - X, axis=1)),
        lambda c: cp.sum_squares(X - 2 * c[None, :], axis=1),
        lambda c: cp.sum_squares(X.T - c[:, None], axis=0),
        lambda c: cp.sum_squares(sp.csr_array(X) - cp.reshape(c, (1, 3), order="F"), axis=1),
    ],
)
@pytest.mark.filterwarnings("ignore:The problem includes expressions that don.t support CPP backend")
def test_svdd_has_the_textbook_dual(build_distances):
    primal = build_svdd(build_distances)
    dual, result = solve_through_dual(primal)
    assert result.reason == ""
    assert get_lines(cl.show(dual))[1:3] == ["subject to 0 ≤ α ≤ C (ξ)", "Σα = 1 (R)"]
    alpha = dual.var_dict["alpha"].value
    assert dual.value == pytest.approx(alpha @ (X**2).sum(axis=1) - np.sum((X.T @ alpha) ** 2))
    np.testing.assert_allclose(primal.constraints[0].dual_value, alpha, atol=1e-9)
    assert get_lines(cl.show_kkt(primal))[1].startswith("stationarity Σα = 1 residual")
    assert cl.check_kkt(primal).ok


@pytest.mark.parametrize(("is_nonneg", "denominator"), [(False, ""), (True, "/(Σα)")])
def test_centroid_has_a_denominator_unless_an_equality_fixes_it(is_nonneg, denominator):
    primal = build_svdd(lambda c: cp.sum_squares(X - c, axis=1), nonneg=is_nonneg)
    dual, _ = solve_through_dual(primal)
    assert get_lines(cl.show(dual))[0] == f"maximise Σᵢ ‖X[i, :]‖²αᵢ − ‖Xᵀα‖²{denominator}"
    assert "X ∈ ℝ¹²ˣ³" in cl.show(primal).text


@pytest.mark.parametrize("center_penalty", [0, 1])
def test_centroid_with_scaled_radius_in_a_maximization(center_penalty):
    c, R = cp.Variable(3), cp.Variable()
    cost = 2 * R + 0.3 * cp.sum(cp.pos(cp.sum_squares(X - c, axis=1) / 3 - R))
    solve_through_dual(cp.Problem(cp.Maximize(-cost - cp.sum_squares(c) if center_penalty else -cost)))
