"""Least squares, against exact rational arithmetic."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import convexlearn as cl


def solve_exactly(matrix, right_side):
    rows = np.column_stack([matrix, right_side])
    for k in range(len(rows)):
        rows[k] = rows[k] / rows[k, k]
        for other in set(range(len(rows))) - {k}:
            rows[other] = rows[other] - rows[other, k] * rows[k]
    return rows[:, -1]


to_fractions = np.vectorize(Fraction, otypes=[object])


def fit_exactly(X, y, weight):
    M, C = to_fractions(np.column_stack([np.ones(len(X)), X])), to_fractions(weight)
    return solve_exactly((M.T * C) @ M, (M.T * C) @ to_fractions(y)).astype(float)


def generate_designs():
    rng = np.random.default_rng(0)
    x, Z = rng.uniform(-9, -3, (40, 1)), rng.normal(size=(40, 3))
    yield "powers", x ** np.arange(1, 10)
    yield "mixed units", Z * [1e-9, 1, 1e9]
    yield "epoch seconds", Z * [1e3, 1, 1] + [1.7e9, 2000, 0]
    yield "nearly dependent", np.column_stack([Z, Z[:, 0] + 1e-9 * x[:, 0]])


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("X", [pytest.param(X, id=name) for name, X in generate_designs()])
def test_ill_conditioned_designs_give_the_exact_solution(X, container):
    rng = np.random.default_rng(1)
    y, weight = rng.normal(size=40), rng.uniform(0.1, 10, 40)
    model = cl.LinearRegression().fit(container(X), y, weight)
    np.testing.assert_allclose([model.intercept_, *model.coef_], fit_exactly(X, y, weight), rtol=1e-10)


def test_the_mixed_units_case():
    stored = json.loads((Path(__file__).parent / "cases.json").read_text())
    (case,) = (case for case in stored if case["name"] == "linreg_mixed_units")
    model = cl.LinearRegression().fit(case["X"], case["y"])
    np.testing.assert_allclose([model.intercept_, *model.coef_], [3, *case["expect"]["coef"]], rtol=1e-13)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
def test_dependent_columns_share_their_weight_by_least_norm(solver):
    a, b = np.random.default_rng(2).normal(size=(2, 30))
    X = np.column_stack([a, 2 * a, np.full(30, 7.0), b])
    model = cl.LinearRegression(solver=solver).fit(X, 5 * a - b + 3)
    np.testing.assert_allclose([model.intercept_, *model.coef_], [3, 1, 2, 0, -1], atol=1e-12)


@pytest.mark.parametrize("row_count", [30, 40_000])
def test_huge_duplicates_do_not_replace_a_tiny_column(row_count):
    a, b = np.random.default_rng(3).normal(size=(2, row_count))
    model = cl.LinearRegression().fit(np.column_stack([1e9 * a, 1e-9 * b, 1e9 * a]), 2 * a + b)
    np.testing.assert_allclose(model.coef_, [1e-9, 1e9, 1e-9], rtol=1e-10)


def test_a_wide_design_is_interpolated_with_least_norm():
    rng = np.random.default_rng(4)
    X, y = rng.normal(size=(6, 15)) * 10.0 ** rng.integers(-4, 5, 15), rng.normal(size=6)
    differences = to_fractions(X[1:]) - to_fractions(X[0])
    w = differences.T @ solve_exactly(differences @ differences.T, to_fractions(y[1:]) - Fraction(y[0]))
    np.testing.assert_allclose(cl.LinearRegression().fit(X, y).coef_, w.astype(float), rtol=1e-8)


def test_many_sparse_columns_are_interpolated_with_least_norm():
    X = sp.random_array((600, 60_000), density=5e-4, rng=5, format="csr")
    y = np.random.default_rng(5).normal(size=600)
    system = np.block([[(X @ X.T).toarray(), np.ones((600, 1))], [np.ones(600), 0]])
    w = X.T @ np.linalg.solve(system, [*y, 0])[:-1]
    np.testing.assert_allclose(cl.LinearRegression().fit(X, y).coef_, w, atol=1e-8)


def test_a_constant_target_is_fitted_exactly():
    model = cl.LinearRegression().fit(np.random.default_rng(6).normal(size=(9, 2)), np.full(9, 0.1))
    assert model.intercept_ == 0.1
    assert not model.coef_.any()


def test_the_gap_of_a_wrong_line_is_its_excess_loss():
    X, y = [[0], [1], [2]], [1, 2, 6]
    report = cl.check_kkt(cl.LinearRegression(), X, y, w=[2.0], b=0.5)
    assert not report.ok
    assert (report.primal_objective, report.dual_objective) == pytest.approx((1.375, 0.75))


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_each_form_has_the_value_derived_analytically(form):
    X, y = [[0], [1], [2]], [1, 2, 6]
    assert getattr(cl.LinearRegression(), form)(X, y).solve("CLARABEL") == pytest.approx(0.75)
    model = cl.LinearRegression(solver="OSQP", form=form).fit(X, y)
    assert (model.form_, *model.coef_) == (form, pytest.approx(2.5))


def test_a_wide_sparse_fit_is_not_certified_with_a_nearly_duplicate_column():
    """Two columns differ by 1e-10 of the targets, so the optimum is an exact fit that float64 cannot reach."""
    X = sp.random_array((6000, 2500), density=0.003, rng=0, format="csc")
    y = np.random.default_rng(0).normal(size=6000)
    assert cl.LinearRegression().fit(sp.hstack([X, X[:, [0]]], "csr"), y).kkt_.ok
    with pytest.raises(cl.NotCertifiedError, match="nearly dependent"):
        cl.LinearRegression().fit(sp.hstack([X, sp.csc_array(X[:, [0]] + 1e-10 * y[:, None])], "csr"), y)


def make_ill_conditioned_data(decay):
    """Return 2500 sparse rows whose singular values span `decay` orders of magnitude, and targets."""
    X = sp.random_array((2500, 4000), density=1e-3, rng=5, format="csr")
    return sp.diags_array(np.logspace(0, -decay, 2500)) @ X, np.random.default_rng(5).normal(size=2500)


@pytest.mark.slow
def test_a_wide_sparse_fit_that_cannot_converge_is_rejected():
    with pytest.raises(cl.NotCertifiedError, match=r'nearly dependent.*penalty="l2"'):
        cl.LinearRegression().fit(*make_ill_conditioned_data(6))
    assert cl.LinearRegression(penalty="l2").fit(*make_ill_conditioned_data(6)).kkt_.ok


def test_many_rows_lose_no_precision_in_summation():
    rng, n = np.random.default_rng(0), 60_000
    group = rng.integers(0, 3, n)
    X = np.column_stack([0.1 + 0.2 * (group == 0), 0.7 + 0.4 * (group == 1), rng.normal(size=n)])
    y = X @ [1, 2, 3] + 5 + rng.normal(size=n)
    Q, R = np.linalg.qr(np.column_stack([np.ones(n), X]))
    expected = np.linalg.solve(R, Q.T @ y)[1:]
    np.testing.assert_allclose(cl.LinearRegression().fit(X, y).coef_, expected, rtol=1e-12)
