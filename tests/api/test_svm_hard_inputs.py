"""Inputs on which solvers are commonly wrong: each gets the exact solution or a proof that there is none."""

import json
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.datasets import load_breast_cancer, load_iris
from textbook import (
    KERNELS,
    LEARNERS,
    SOFT_LEARNERS,
    assert_kkt,
    build_model,
    compute_gram,
    compute_scores,
    make_rows,
    make_training_data,
)

import convexlearn as cl

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())
CASES = [case for case in CASES if "SV" in case["learner"]]
EXPECTED_ERRORS = {
    "zero_weight_class": (ValueError, "one class has positive weight"),
    "hard_margin_not_separable": (cl.InfeasibleError, "not separable"),
    "hard_tube_too_narrow": (cl.InfeasibleError, r"smallest feasible epsilon is 0\.5\b"),
}
FORMS_AND_SOLVERS = [
    ("auto", "auto"),
    ("primal", "auto"),
    ("primal", "OSQP"),
    ("dual", "CLARABEL"),
    ("dual", "SCS"),
]


def convert_to_container(X, container):
    if container in (None, "float32"):
        return np.array(X, container)
    X = sp.csr_matrix(X)
    if container == "csr_int64":
        X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def assert_close(actual, expected, tol):
    assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max() + 1e-12)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_stored_cases_have_their_exact_solutions(case):
    parameters = {name: np.inf if value == "inf" else value for name, value in case["params"].items()}
    model, expected = getattr(cl, case["learner"])(**parameters), case["expect"]
    X = convert_to_container(case["X"], case.get("container"))
    if "error" in expected:
        error_type, message = EXPECTED_ERRORS[case["name"]]
        with pytest.raises(error_type, match=message):
            model.fit(X, case["y"], case.get("sample_weight"))
        return
    assert model.fit(X, case["y"], case.get("sample_weight")).kkt_.ok
    if "objective" in expected:
        assert_close(model.kkt_.primal_objective, expected["objective"], 1e-6)
        assert_close(model.intercept_interval_, expected["intercept_interval"], 1e-4)
        assert_close(model.intercept_, np.mean(expected["intercept_interval"]), 1e-4)
    if "decision" in expected:
        assert_close(compute_scores(model, X), expected["decision"], 1e-4)
    if "coef" in expected:
        assert_allclose(model.coef_[0], expected["coef"], rtol=1e-4, atol=1e-12)
    if "support" in expected:
        assert sorted(model.support_) == expected["support"]


def test_unscaled_breast_cancer():
    X, y = load_breast_cancer(return_X_y=True)
    model = cl.SVC(kernel="linear").fit(X, y)
    w, margins = model.coef_[0], (2 * y - 1) * model.decision_function(X)
    assert w @ w / 2 + np.maximum(1 - margins, 0).sum() == pytest.approx(48.876, abs=5e-4)


def compute_exact_gap(model, X, y):
    """Return the relative gap of a linear model in rational arithmetic, and the largest loss."""
    to_fractions = np.vectorize(Fraction, otypes=[object])
    X, y, w, beta = (
        to_fractions(X),
        to_fractions(y),
        to_fractions(model.coef_[0]),
        to_fractions(model.dual_coef_[0]),
    )
    C, epsilon = Fraction(getattr(model, "C", 0)), Fraction(getattr(model, "epsilon", 0))
    error = y - X @ w - Fraction(model.intercept_[0])
    dual_w = beta @ (X[model.support_] - X.sum(axis=0) / len(X))
    dual = y[model.support_] @ beta - epsilon * np.abs(beta).sum() - dual_w @ dual_w / 2
    if isinstance(model, cl.LSSVC | cl.LSSVR):
        loss, dual = error**2 / 2, dual - beta @ beta / (2 * C)
    else:
        loss = np.maximum(y * error if hasattr(model, "classes_") else np.abs(error) - epsilon, 0)
    primal = w @ w / 2 + C * loss.sum()
    return float((primal - dual) / primal), float(loss.max())


@pytest.mark.parametrize(
    ("units", "offset"),
    [([1e5, 1, 1e-3], 0), ([1e-4, 1e-4, 1e-4], 0), (1, [2020, 0, 0]), ([1e6, 1, 1], [1.7e9, 0, 0])],
)
@pytest.mark.parametrize("learner", LEARNERS)
def test_units_and_offsets_by_exact_arithmetic(learner, units, offset):
    X, y = make_rows(learner)
    X = X * units + offset
    gap, loss = compute_exact_gap(build_model(learner, "linear").fit(X, y), X, y)
    assert abs(gap) <= 1e-6
    assert learner in SOFT_LEARNERS or loss <= 1e-6


@pytest.mark.parametrize("C", [1e-10, 1e8])
@pytest.mark.parametrize("learner", SOFT_LEARNERS)
def test_extreme_C_by_exact_arithmetic(learner, C):
    X, y = make_rows(learner)
    assert abs(compute_exact_gap(build_model(learner, "linear", C=C).fit(X, y), X, y)[0]) <= 1e-6


@pytest.mark.parametrize("C", [1e-10, 1e10])
@pytest.mark.parametrize("learner", SOFT_LEARNERS)
def test_extreme_C_with_a_gaussian_kernel(learner, C):
    X, y = make_rows(learner)
    assert_kkt(build_model(learner, C=C).fit(X, y), X, y)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("learner", [cl.HardTubeSVR, cl.SVR, cl.LSSVR])
def test_the_unit_of_the_targets_only_scales_the_solution(learner, unit, kernel):
    X, y = make_rows(learner)
    plain = build_model(learner, kernel).fit(X, y)
    scaled = {name: unit * getattr(plain, name) for name in ("C", "epsilon") if hasattr(plain, name)}
    model = build_model(learner, kernel, **({} if learner is cl.LSSVR else scaled)).fit(X, unit * y)
    assert_allclose(model.predict(X) / unit, plain.predict(X), atol=1e-6)
    assert model.support_.tolist() == plain.support_.tolist()


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("learner", [cl.HardTubeSVR, cl.SVR, cl.LSSVR])
def test_targets_far_from_zero_only_move_the_intercept(learner, kernel):
    X, y = make_rows(learner)
    shifted_y = y + 1.7e9
    expected = build_model(learner, kernel).fit(X, shifted_y - 1.7e9).predict(X)
    assert_allclose(build_model(learner, kernel).fit(X, shifted_y).predict(X) - 1.7e9, expected, atol=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", "callable"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_repeated_rows_and_constant_columns(learner, kernel):
    X, y = make_rows(learner)
    X = np.column_stack([X, np.zeros(len(y)), np.full(len(y), 0.5), X[:, 0]])
    X, y = (
        np.vstack([X, X[:9], X[:4]]),
        np.concatenate([y, y[:9], -y[:4] if learner in SOFT_LEARNERS else y[:4]]),
    )
    assert_kkt(build_model(learner, kernel).fit(X, y), X, y)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("learner", [cl.HardTubeSVR, cl.SVR])
def test_no_support_vectors(learner, kernel):
    X, _ = make_training_data(learner, kernel)
    model = build_model(learner, kernel, epsilon=1.0).fit(X, np.linspace(3, 4, len(X)))
    assert model.support_.size == 0
    assert model.intercept_interval_.tolist() == [3, 4]
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), 3.5)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("learner", [cl.HardTubeSVR, cl.SVR, cl.LSSVR])
@pytest.mark.parametrize(("n", "target"), [(1, 5.0), (6, 0.0), (6, 0.1)])
def test_constant_targets(learner, kernel, n, target):
    X, _ = make_rows(learner)
    assert_allclose(learner(kernel=kernel).fit(X[:n], np.full(n, target)).predict(X), target, atol=1e-12)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("container", [np.array, sp.csr_array])
@pytest.mark.parametrize(("learner", "b"), [(cl.SVC, 1), (cl.SVR, 0.9), (cl.LSSVC, 0.2), (cl.LSSVR, 0.2)])
def test_rows_of_zeros_give_the_best_constant(learner, b, container, kernel):
    X = container(np.zeros((5, 2)))
    assert_allclose(compute_scores(learner(kernel=kernel).fit(X, [1, 1, 1, -1, -1]), X), b, atol=1e-9)


@pytest.mark.parametrize("width", [1e-3, 1e-6, 1e-8])
def test_a_very_small_margin_is_exact(width):
    X = np.array([[-1, width], [1, width], [0, 1], [0, 0], [0.5, -1]])
    model = cl.HardMarginSVC(kernel="linear").fit(X, [1, 1, 1, -1, -1])
    assert model.margin_ == pytest.approx(width, rel=1e-6)
    assert sorted(model.support_) == [0, 1, 3]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("y", "weight"), [([1, 1.5, 0.25], [1, 2, 3]), ([-0.5, -1, -0.25], [2, 3, 1])])
def test_the_rounding_of_weights_does_not_hide_an_interval_of_intercepts(y, weight, kernel):
    X, model = [[-1.25], [-0.75], [0.0]], build_model(cl.SVR, kernel, C=0.01, epsilon=0.0, gamma=1.0)
    expected = model.fit(np.repeat(X, weight, axis=0), np.repeat(y, weight)).intercept_interval_
    assert expected[1] - expected[0] > 0.1
    assert_allclose(model.fit(X, y, weight).intercept_interval_, expected)
    assert set(model.roles_) == {cl.Role.AT_BOUND}


def test_equal_rows_on_both_edges_of_a_hard_tube():
    X = np.array([[1.0, 0], [0, 1], [1, 1], [-1, 0], [1, -2], [1, 0], [0, -1]])
    y = np.array([-2.0, -1, 0, -1, 1, -1, -1])
    assert_kkt(build_model(cl.HardTubeSVR, "poly", epsilon=0.5).fit(X, y), X, y)


def assert_witness(witness, K):
    """Check that two convex combinations of rows are the same point in feature space."""
    rows, weights, sides = witness
    assert (weights > 0).all()
    assert_allclose([weights[sides > 0].sum(), weights[sides < 0].sum()], 1, rtol=1e-12)
    assert np.abs(K[:, rows] @ (weights * sides)).max() <= 1e-9 * K.diagonal().max()


@pytest.mark.parametrize(("form", "solver"), FORMS_AND_SOLVERS)
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "precomputed"])
def test_inseparable_classes_give_a_point_in_both_hulls(kernel, form, solver):
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.resize([1, -1], 60)
    X[-1] = X[-2] if kernel == "rbf" else X[-1]
    X = X @ X.T if kernel == "precomputed" else X
    model, weight = build_model(cl.HardMarginSVC, kernel, form=form, solver=solver), np.arange(60) >= 5
    with pytest.raises(cl.InfeasibleError, match="not separable") as caught:
        model.fit(X, y, weight)
    witness = pickle.loads(pickle.dumps(caught.value)).witness
    assert_witness(witness, compute_gram(model, X))
    assert weight[witness.rows].all()
    assert witness.sides.tolist() == y[witness.rows].tolist()


@pytest.mark.parametrize(
    "X", [[[0], [0]], [[-1], [-1]], [[-1, 0], [-1, 1], [0, -1], [0, 1], [1, 0], [1, -1], [-1, 0]]]
)
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", "callable"])
@pytest.mark.parametrize("learner", [cl.HardMarginSVC, cl.HardTubeSVR])
def test_equal_rows_with_different_targets_are_infeasible_under_any_kernel(learner, kernel, X):
    with pytest.raises(cl.InfeasibleError):
        build_model(learner, kernel).fit(X, [1] + [-1] * (len(X) - 1))


def test_the_inseparable_pair_of_several_is_named():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(cl.InfeasibleError, match="'b' against 'c'") as caught:
        cl.HardMarginSVC(kernel="linear").fit(X, np.array(list("abc"))[y])
    assert_witness(caught.value.witness, X @ X.T)
    assert set(y[caught.value.witness.rows]) == {1, 2}


@pytest.mark.parametrize(("form", "solver"), FORMS_AND_SOLVERS)
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_the_smallest_epsilon_is_the_chebyshev_fit(kernel, form, solver):
    X, y = make_rows(cl.SVR, n=40, d=2)
    A = np.column_stack([np.ones(40), X, *([X**2, X.prod(axis=1)] if kernel == "poly" else [])])
    sides = np.column_stack([np.vstack([A, -A]), -np.ones(80)])
    smallest = linprog(np.eye(sides.shape[1])[-1], sides, np.concatenate([y, -y]), bounds=(None, None)).fun
    model = build_model(cl.HardTubeSVR, kernel, form=form, solver=solver)
    with pytest.raises(cl.InfeasibleError) as caught:
        model.fit(X, y)
    assert caught.value.smallest_epsilon == pytest.approx(smallest, rel=1e-8)
    assert_witness(caught.value.witness, compute_gram(model, X))
    with pytest.raises(cl.InfeasibleError):
        build_model(cl.HardTubeSVR, kernel, epsilon=smallest * 0.9999).fit(X, y)
    # The reported smallest_epsilon must be feasible without adjustment.
    assert build_model(cl.HardTubeSVR, kernel, epsilon=caught.value.smallest_epsilon).fit(X, y).kkt_.ok


def test_repeated_rows_set_the_smallest_epsilon_of_a_gaussian_kernel():
    with pytest.raises(cl.InfeasibleError) as caught:
        cl.HardTubeSVR().fit([[0], [1], [0], [2], [2], [2]], [0, 9, 1, 3, 4, 6])
    assert caught.value.smallest_epsilon == pytest.approx(1.5)


@pytest.mark.parametrize(("soft", "hard"), [(cl.SVC, cl.HardMarginSVC), (cl.SVR, cl.HardTubeSVR)])
def test_infinite_C_states_the_hard_problem(soft, hard):
    X, y = make_rows(hard)
    assert_kkt(build_model(soft, C=np.inf).fit(X, y), X, y)


def test_the_epsilon_in_the_message_is_feasible():
    # The minimax residual is 1/3, which rounding to nearest would make infeasible.
    X, y = [[0], [1], [2]], [0, 2 / 3, 0]
    with pytest.raises(cl.InfeasibleError, match=r"is 0\.3333333334,"):
        cl.HardTubeSVR(kernel="linear").fit(X, y)
    assert cl.HardTubeSVR(kernel="linear", epsilon=0.3333333334).fit(X, y).kkt_.ok


@pytest.mark.parametrize(
    "model", [cl.HardMarginSVC(), cl.SVC(kernel="poly", degree=2, gamma=1)], ids=["rbf", "poly"]
)
def test_unscaled_data_that_need_full_kernel_precision(model):
    X, y = load_breast_cancer(return_X_y=True)
    assert model.fit(X, y).score(X, y) == 1
    assert cl.check_kkt(model, X, y).ok


def test_a_wide_polynomial_hard_margin_uses_its_small_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 30)) * np.array([1e5] + [1e-2] * 29)
    y = np.where(X[:, 1] > 0, 1, -1)  # separable by one column, which the Gram matrix rounds away
    model = cl.HardMarginSVC(kernel="poly", degree=2, gamma=1, coef0=1).fit(X, y)
    assert (y * model.decision_function(X)).min() >= 1 - 1e-6
