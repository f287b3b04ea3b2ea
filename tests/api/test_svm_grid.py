"""Every learner, form, solver and kernel reaches the optimum of an independent reference."""

import re
from functools import cache
from itertools import product

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference_problems import HARD_LEARNERS, assert_matches_reference, solve_reference
from textbook import (
    ALL_LEARNERS,
    KERNELS,
    LEARNERS,
    LEAST_SQUARES_LEARNERS,
    LINEAR_LEARNERS,
    assert_kkt,
    build_model,
    compute_gram,
    get_dual_coefficients,
    make_training_data,
)

import convexlearn as cl

CVXPY_SOLVERS = ["OSQP", "CLARABEL", "SCS", "HIGHS"]
SIZE_PATTERNS = {
    "OSQP": r"variables n = \d+, constraints m = \d+",
    "CLARABEL": r"variables += \d+\s+constraints += \d+",
    "SCS": r"variables n: \d+, constraints m: \d+",
    "HIGHS": r"has \d+ rows?; \d+ cols",
}
MARGIN_MULTIPLIERS, TUBE_MULTIPLIERS = {"alpha"}, {"alpha", "alpha_star"}
#: The primal's variables and labels, then the dual's.
EXPECTED_NAMES = {
    cl.HardMarginSVC: ({"w", "b"}, ["margin"], MARGIN_MULTIPLIERS, ["lower", "balance"]),
    cl.SVC: ({"w", "b", "xi"}, ["margin", "slack"], MARGIN_MULTIPLIERS, ["lower", "upper", "balance"]),
    cl.HardTubeSVR: ({"w", "b"}, ["above", "below"], TUBE_MULTIPLIERS, ["lower", "lower_star", "balance"]),
    cl.SVR: (
        {"w", "b", "xi", "xi_star"},
        ["above", "below", "slack", "slack_star"],
        TUBE_MULTIPLIERS,
        ["lower", "upper", "lower_star", "upper_star", "balance"],
    ),
    cl.LSSVC: ({"w", "b", "e"}, ["fit"], MARGIN_MULTIPLIERS, ["balance"]),
    cl.LSSVR: ({"w", "b", "e"}, ["fit"], MARGIN_MULTIPLIERS, ["balance"]),
}


def list_kernels(learner):
    return ["linear"] if learner in LINEAR_LEARNERS else list(KERNELS)


def list_forms_and_solvers(learner, kernel):
    """Return each (form, solver) pair that must fit this learner."""
    general_solvers = CVXPY_SOLVERS
    if learner in LEAST_SQUARES_LEARNERS:
        own_solvers = ["factorisation", "conjugate_gradients"]
    else:
        own_solvers = ["decomposition", "interior_point"] + ["smoothed_newton"] * (
            kernel in ("linear", "poly")
        )
    specialized = [("primal", "interior_point"), *(("dual", solver) for solver in own_solvers)]
    if learner in (cl.RobustSVC, cl.LogisticRegression):
        general_solvers, specialized = ["CLARABEL", "SCS"], []
    if learner in (cl.LinearRegression, cl.LogisticRegression):
        specialized = [("primal", solver) for solver in ("newton", "gradient_descent")]
    if learner is cl.Perceptron:
        specialized = [("auto", "interior_point")]
    return [*product(("primal", "dual"), ("auto", *general_solvers)), *specialized]


def list_grid_cases():
    """The quick cases are each kernel under solver="auto", and each solver with one kernel."""
    for learner in ALL_LEARNERS:
        for kernel in list_kernels(learner):
            for form, solver in list_forms_and_solvers(learner, kernel):
                is_quick = solver == "auto" or kernel == "linear"
                yield pytest.param(
                    learner, kernel, form, solver, marks=[] if is_quick else [pytest.mark.slow]
                )


@cache
def fit_default_model(learner, kernel):
    return build_model(learner, kernel).fit(*make_training_data(learner, kernel))


@pytest.mark.parametrize(("learner", "kernel", "form", "solver"), list(list_grid_cases()))
def test_kkt_conditions_and_strong_duality(learner, kernel, form, solver):
    X, y = make_training_data(learner, kernel)
    # An iterative method stops at the gap given by tol, and residuals scale as the gap's square root.
    tol = 1e-13 if solver == "conjugate_gradients" else 1e-6
    model = build_model(learner, kernel, form=form, solver=solver, tol=tol).fit(X, y)
    assert_matches_reference(model, X, y)
    assert form in ("auto", model.form_)
    assert solver in ("auto", model.solver_)
    if learner not in LEARNERS:
        return

    assert solver != "auto" or model.solver_ not in cp.installed_solvers()
    assert_kkt(model, X, y)
    assert_array_equal(model.support_, fit_default_model(learner, kernel).support_)
    beta, actual = get_dual_coefficients(model, len(y)), model.multipliers_
    assert set(actual) == EXPECTED_NAMES[learner][2]
    signs = y if learner in (cl.SVC, cl.HardMarginSVC) else 1
    assert_array_equal(signs * actual["alpha"] - actual.get("alpha_star", 0), beta)
    assert_allclose(model.margin_, 2 / np.sqrt(beta @ compute_gram(model, X) @ beta), rtol=1e-7)
    if kernel == "linear":
        assert_allclose(model.coef_[0], beta @ X, atol=1e-7)


@pytest.mark.parametrize(
    "learner", [learner for learner in LEARNERS if learner not in LEAST_SQUARES_LEARNERS]
)
def test_coordinate_descent_on_sparse_rows(learner):
    rng = np.random.default_rng(0)
    X, y = sp.random_array((30, 200), density=0.05, rng=rng).tocsr(), np.resize([1.0, -1.0], 30)
    model = build_model(learner, "linear", solver="coordinate_descent", tol=1e-10).fit(X, y)
    assert model.solver_ == "coordinate_descent"
    assert_kkt(model, X, y)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("learner", [learner for learner in ALL_LEARNERS if learner not in HARD_LEARNERS])
def test_sample_weight_scales_each_loss(learner, form, solver):
    X, y = make_training_data(learner)
    weight = np.linspace(0.1, 3, len(y))
    model = build_model(learner, form=form, solver=solver).fit(X, y, weight)
    assert_matches_reference(model, X, y, weight)
    if learner in LEARNERS:
        assert_kkt(model, X, y, weight)


@pytest.mark.parametrize("solver", CVXPY_SOLVERS)
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_cvxpy_solver_receives_the_requested_form(learner, form, solver, capfd):
    """Each solver logs the problem size in its own format. The fit must log the same as plain CVXPY."""
    X, y = make_training_data(learner)
    model = build_model(learner, form=form, solver=solver, solver_options={"verbose": True})
    getattr(model, form)(X, y).solve(solver=solver, verbose=True)
    expected = re.search(SIZE_PATTERNS[solver], capfd.readouterr().out)[0]
    model.fit(X, y)
    assert re.findall(SIZE_PATTERNS[solver], capfd.readouterr().out) == [expected]


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("learner", [learner for learner in ALL_LEARNERS if learner not in LEARNERS])
def test_stated_problem_has_the_reference_value(learner, form):
    model, (X, y) = build_model(learner), make_training_data(learner)
    value = getattr(model, form)(X, y).solve(solver="CLARABEL")
    assert value == pytest.approx(solve_reference(model, X, y)[0], rel=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("learner", LEARNERS)
def test_primal_and_dual_are_cvxpy_problems_with_equal_values(learner, kernel):
    X, y = make_training_data(learner, kernel)
    model, fitted = build_model(learner, kernel), fit_default_model(learner, kernel)
    primal, dual = model.primal(X, y), model.dual(X, y)
    assert vars(model) == vars(build_model(learner, kernel))
    actual = [part for p in (primal, dual) for part in (set(p.var_dict), [c.label for c in p.constraints])]
    assert tuple(actual) == EXPECTED_NAMES[learner]
    for cvxpy_problem, sense in (primal, "minimise"), (dual, "maximise"):
        assert type(cvxpy_problem) is cp.Problem
        assert cvxpy_problem.solve(solver="CLARABEL") == pytest.approx(fitted.kkt_.primal_objective, rel=1e-6)
        view = cl.show(cvxpy_problem)
        assert view.text.startswith(sense)
        assert all(f"({constraint.label})" in view.text for constraint in cvxpy_problem.constraints)
    # Each form's multipliers are the other's variables.
    assert_allclose(primal.constraints[0].dual_value, dual.var_dict["alpha"].value, atol=2e-3, rtol=1e-3)
    assert_allclose(
        [primal.var_dict["b"].value, dual.constraints[-1].dual_value], fitted.intercept_[0], atol=1e-4
    )


def test_show_prints_the_textbook_objectives():
    X, y = make_training_data(cl.SVC)
    assert "½‖w‖² + Cᵀξ" in cl.show(cl.SVC().primal(X, y)).text
    assert "Σα − ½ (y∘α)ᵀK(y∘α)" in cl.show(cl.SVC().dual(X, y)).text


def test_problem_copies_its_data():
    X, y = make_training_data(cl.SVR)
    dual, expected = build_model(cl.SVR).dual(X, y), fit_default_model(cl.SVR, "rbf").kkt_.primal_objective
    X[:], y[:] = 0, 0
    assert dual.solve(solver="CLARABEL") == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("learner", LEAST_SQUARES_LEARNERS)
def test_the_linear_system_of_a_least_squares_svm(learner, kernel):
    X, y = make_training_data(learner, kernel)
    model, fitted = build_model(learner, kernel), fit_default_model(learner, kernel)
    matrix, right_side = model.linear_system(X, y)
    assert_allclose(matrix[1:, 1:], compute_gram(model, X) + np.eye(len(y)) / model.C, atol=1e-12)
    assert_allclose(
        np.linalg.solve(matrix, right_side),
        [*fitted.intercept_, *get_dual_coefficients(fitted, len(y))],
        atol=1e-9,
    )


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize(
    ("solver", "cause"),
    [
        ("NOPE", "unknown"),
        ("MOSEK", "not installed"),
        ("SCIPY", "cannot solve"),
        ("factorisation", "cannot solve"),
        ("coordinate_descent", "cannot solve"),
    ],
)
def test_unsupported_solver_error_lists_supported_solvers(solver, cause, form):
    X, y = make_training_data(cl.SVC)
    if solver == "MOSEK" and solver in cp.installed_solvers():
        pytest.skip("MOSEK is installed")
    with pytest.raises(ValueError, match=f"{solver}.*{cause}") as caught:
        build_model(cl.SVC, solver=solver, form=form).fit(X, y)
    suggested_solvers = str(caught.value).split("Use one of:")[1].split("'")[1::2]
    assert {"auto", *CVXPY_SOLVERS} <= set(suggested_solvers)
    for name in suggested_solvers:
        assert build_model(cl.SVC, solver=name, form=form).fit(X, y).kkt_.ok


def test_solver_options_reach_the_solver_unchanged():
    X, y = make_training_data(cl.SVC)
    options = {"eps_abs": 1e-11, "eps_rel": 1e-11}
    tight = build_model(cl.SVC, solver="SCS", solver_options=options).fit(X, y)
    loose = build_model(cl.SVC, solver="SCS", solver_options={"eps_abs": 1e-1, "eps_rel": 1e-1}).fit(X, y)
    assert tight.solution_.raw_gap < 1e-8 < loose.solution_.raw_gap
    assert options == {"eps_abs": 1e-11, "eps_rel": 1e-11}
    assert_kkt(loose, X, y)


@pytest.mark.parametrize("solver", ["auto", "decomposition", *CVXPY_SOLVERS])
def test_an_unknown_option_is_refused(solver):
    with pytest.raises(ValueError, match="option"):
        build_model(cl.SVC, solver=solver, solver_options={"no_such_thing": 1}).fit(
            *make_training_data(cl.SVC)
        )
