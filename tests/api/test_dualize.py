"""`cl.dualize` and `cl.recover_primal`. Expected values come from Clarabel on the primal, or from hand derivations."""

import copy
import gc
import pickle
import tracemalloc
import weakref

import cvxpy as cp
import numpy as np
import pytest
from learner_primals import LEARNERS, LearnerPrimals, build_primal
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.preprocessing import scale

import convexlearn as cl

#: The formulas for the variables of these learners take a direction from a Euclidean norm.
NORM_LEARNERS = ["multiple_kernel_svm", "robust_svm", "distance_weighted_discrimination", "linear_robust_svm"]


def get_formula_lines(problem):
    """Return the objective and the constraints as `cl.show` prints them."""
    text = cl.show(problem).text
    return [" ".join(line[12:].split()) for line in text[: text.index("\nvariables")].splitlines()]


def assert_recovers_optimum(primal, **options):
    expected = primal.solve("CLARABEL")
    for variable in primal.variables():
        variable.value = None
    dual = cl.dualize(primal)
    assert dual.solve("CLARABEL") == pytest.approx(expected, rel=1e-6, abs=1e-7)
    assert cl.recover_primal(dual, **options) is primal
    assert primal.objective.value == pytest.approx(expected, rel=1e-6, abs=1e-7)
    assert all(np.max(constraint.violation()) < 1e-5 for constraint in primal.constraints)
    return dual


@pytest.mark.parametrize("learner", LEARNERS)
def test_dual_has_the_optimal_value_of_the_primal_and_determines_its_solution(learner):
    reference, reference_data = build_primal(learner)
    expected = reference.solve("CLARABEL")
    primal, data = build_primal(learner)
    dual = cl.dualize(primal)
    assert type(dual) is cp.Problem
    assert {type(dual.objective), type(primal.objective)} == {cp.Minimize, cp.Maximize}
    assert dual.solve("CLARABEL") == pytest.approx(expected, rel=1e-6)

    cl.recover_primal(dual)
    assert primal.status == cp.OPTIMAL
    assert primal.value == pytest.approx(expected, rel=1e-6)
    assert primal.objective.value == pytest.approx(expected, rel=1e-6)
    assert cl.check_kkt(primal).ok
    for f, reference_f in zip(data.functions, reference_data.functions, strict=True):
        rows = np.random.default_rng(1).normal(size=(5, f.w.points.rows.shape[1]))
        # The intercept of a piecewise-linear loss need not be unique.
        np.testing.assert_allclose(
            np.diff(f.predict(rows), axis=0), np.diff(reference_f.predict(rows), axis=0), atol=2e-3
        )


@pytest.mark.parametrize("learner", NORM_LEARNERS)
def test_closed_forms_under_norms_are_optimal_without_solving_the_primal(learner):
    expected = build_primal(learner)[0].solve("CLARABEL")
    primal, _ = build_primal(learner)
    dual = cl.dualize(primal)
    dual.solve("CLARABEL")
    cl.recover_primal(dual, tol=np.inf)
    assert primal.objective.value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("learner", ["soft_margin", "kernel_huber", "svm_plus", "l1_svm", "elastic_net"])
def test_cl_solve_solves_the_dual(learner):
    primal, _ = build_primal(learner)
    dual = cl.dualize(primal)
    cl.solve(dual, tol=1e-9)
    assert cl.check_kkt(cl.recover_primal(dual)).ok


@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        ("soft_margin", ["Σα − ½ (y∘α)ᵀK(y∘α)", "0 ≤ α ≤ 2 (ξ)", "yᵀα = 0 (b)"]),
        ("representer_svm", ["Σα − ½ (y∘α)ᵀK(y∘α)", "0 ≤ α ≤ 1", "yᵀα = 0 (b)"]),
        ("l1_svm", ["Σα", "0 ≤ α ≤ 1", "−1 ≤ Xᵀ(y∘α) ≤ 1 (w)", "yᵀα = 0 (b)"]),
        ("linear_robust_svm", ["Σα − ½max(0, ‖Xᵀ(y∘α)‖ − 0.2Σα)²", "0 ≤ α ≤ 1 (s)", "yᵀα = 0 (b)"]),
        ("distance_weighted_discrimination", ["2Σ√α − 2√((y∘α)ᵀK(y∘α))", "α ≤ 5 (ξ)", "yᵀα = 0 (b)"]),
        ("nonnegative_least_squares", ["yᵀα − ¼‖α‖²", "Xᵀα ≤ 0 (w)"]),
        (
            "multiple_kernel_svm",
            ["Σα − ½t", "0 ≤ α ≤ 1", "(y∘α)ᵀK(y∘α) ≤ t (w)", "(y∘α)ᵀK_g(y∘α) ≤ t (w_g)", "yᵀα = 0 (b)"],
        ),
    ],
)
def test_dual_reads_as_derived_by_hand(learner, expected):
    assert get_formula_lines(cl.dualize(build_primal(learner)[0])) == expected


def test_redundant_multipliers_are_eliminated():
    data = LearnerPrimals()
    ridge, margin = cp.sum_squares(data.w), cp.multiply(data.y, data.scores) >= 1 - data.xi
    tube = cp.pos(cp.abs(data.targets - data.scores) - 0.1)
    for primal in (
        cp.Problem(cp.Minimize(ridge + cp.sum(tube))),
        cp.Problem(cp.Minimize(ridge + cp.sum_squares(tube))),
        cp.Problem(cp.Minimize(ridge + cp.sum_squares(data.xi)), [margin, data.xi >= 0]),
        cp.Problem(cp.Minimize(cp.max(cp.abs(data.targets - data.scores)))),
        cp.Problem(cp.Minimize(ridge + cp.sum_largest(tube, 4))),
        cp.Problem(cp.Minimize(ridge), [cp.norm_inf(data.targets - data.scores) <= 1.8]),
    ):
        assert [variable.shape for variable in assert_recovers_optimum(primal).variables()] == [(data.n,)]


def test_one_scalar_constraint_for_each_row_gives_one_box_for_each_row():
    data = LearnerPrimals(row_count=6)
    margins = [data.y[i] * (data.X[i] @ data.w + data.b) >= 1 - data.xi[i] for i in range(6)]
    slacks = [data.xi[i] >= 0 for i in range(6)]
    primal = cp.Problem(cp.Minimize(cp.sum_squares(data.w) + cp.sum(data.xi)), margins + slacks)
    bounds = assert_recovers_optimum(primal).constraints[:-1]
    assert [len(bound.variables()) for bound in bounds] == [1] * 12


@pytest.mark.parametrize("build_penalty", [lambda a, K: cp.quad_form(a, K / 2), lambda a, K: a @ K @ a / 2])
def test_spellings_of_the_representer_penalty_give_the_same_dual(build_penalty):
    data = LearnerPrimals()
    K, a = cl.Gram(data.X), cp.Variable(data.n, name="a")
    primal = cp.Problem(cp.Minimize(build_penalty(a, K) + data.sum_hinges(K @ a + data.b)))
    assert get_formula_lines(assert_recovers_optimum(primal))[0] == "Σα − ½ (y∘α)ᵀK(y∘α)"


@pytest.mark.parametrize("utility", [cp.entr, cp.log])
def test_distribution_is_recovered_from_the_multipliers_of_its_moments(utility):
    X, p = LearnerPrimals().X, cp.Variable(30, name="p")
    primal = cp.Problem(cp.Maximize(cp.sum(utility(p))), [X.T @ p == 0, cp.sum(p) == 1])
    assert [variable.size for variable in assert_recovers_optimum(primal).variables()] in ([4, 1], [1, 4])


@pytest.mark.parametrize("learner", LEARNERS)
def test_deriving_forms_no_square_matrix(learner):
    primal, _ = build_primal(learner, row_count=20_000)
    tracemalloc.start()
    try:
        cl.dualize(primal)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20_000 * 500


@pytest.mark.slow
def test_kernel_weights_are_recovered_beyond_the_size_limit_of_a_factor():
    X = np.random.default_rng(0).normal(size=(4500, 2))
    y = np.sign(X[:, 0])
    f = cl.Function(X, gamma=0.5)
    primal = cp.Problem(cp.Minimize(f.squared_norm / 2 + cp.sum(cp.pos(1 - cp.multiply(y, f(X))))))
    dual = cl.dualize(primal)
    cl.solve(dual)
    cl.recover_primal(dual)
    np.testing.assert_allclose(
        f.predict(X[:50]), cl.SVC(gamma=0.5).fit(X, y).decision_function(X[:50]), atol=1e-2
    )


def test_parameters_and_named_constants_stay_symbolic():
    data, C = LearnerPrimals(), cp.Parameter(nonneg=True, name="C")
    weights = cp.Parameter(data.n, nonneg=True, name="s")
    residuals = cp.square(data.targets - data.scores)
    ridge = cp.Constant(2.0, name="lambda") * cp.sum_squares(data.w)
    primal = cp.Problem(cp.Minimize(ridge + C * data.sum_hinges(data.scores) + weights @ residuals))
    dual = cl.dualize(primal)
    assert "λ" in cl.show(dual).text
    for C.value, weights.value in (
        (0.5, np.ones(data.n)),
        (3.0, np.arange(data.n) % 2),
        (0.0, np.ones(data.n)),
    ):
        expected = primal.solve("CLARABEL"), data.w.value
        assert dual.solve("CLARABEL") == pytest.approx(expected[0], rel=1e-6)
        cl.recover_primal(dual)
        np.testing.assert_allclose(data.w.value, expected[1], atol=1e-4)


def test_multipliers_are_named_after_labels_and_avoid_the_names_of_the_primal():
    x = cp.Variable(2, name="alpha")
    constraints = [
        (cp.sum(x) == 1).set_label("budget"),
        (x[0] - x[1] >= 1).set_label("nu"),
        x[0] + 3 * x[1] <= 5,
    ]
    dual = cl.dualize(cp.Problem(cp.Minimize(cp.sum_squares(x)), constraints))
    assert set(dual.var_dict) == {"alpha_budget", "nu", "beta"}
    dual.solve("CLARABEL")
    cl.recover_primal(dual)
    # x = (1, 0), so 2x + λ(1, 1) + ν(−1, 1) = 0 gives λ = −1 and ν = 1.
    assert [constraint.dual_value for constraint in constraints] == pytest.approx([-1, 1, 0], abs=1e-6)


@pytest.mark.parametrize("load", [load_breast_cancer, load_iris])
def test_dual_value_is_finite_where_probabilities_underflow(load):
    X, y = load(return_X_y=True)
    assert_recovers_optimum(cl.LogisticRegression(C=100).primal(scale(X)[::4], y[::4]))


@pytest.mark.parametrize("radius", [0.1, 100])
def test_norm_constraint_is_recovered_whether_or_not_it_is_active(radius):
    data = LearnerPrimals()
    assert_recovers_optimum(
        cp.Problem(cp.Minimize(data.sum_hinges(data.scores)), [cp.norm(data.w) <= radius])
    )


@pytest.mark.parametrize(("axis", "keepdims"), [(0, False), (1, False), (1, True), (None, False)])
def test_group_norms_of_a_matrix_are_recovered_without_solving_the_primal(axis, keepdims):
    data, W = LearnerPrimals(), cp.Variable((4, 3))
    penalty = 5 * cp.sum(cp.pnorm(W, 2, axis=axis, keepdims=keepdims))
    primal = cp.Problem(cp.Minimize(cp.sum_squares(data.X @ W - data.Y) + penalty))
    assert_recovers_optimum(primal, tol=np.inf)
    assert cl.check_kkt(primal).ok


def test_norm_penalty_gives_a_constraint_in_the_gram_matrix():
    data = LearnerPrimals()
    f = data.create_function()
    dual = assert_recovers_optimum(cp.Problem(cp.Minimize(2 * f.norm + data.sum_hinges(f(data.X)))))
    assert "√((y∘α)ᵀK(y∘α)) ≤ 2 (w)" in get_formula_lines(dual)


@pytest.mark.parametrize("row_count", [45, 60, 100])
def test_kernel_constraints_accept_a_nearly_singular_gram_matrix(row_count):
    assert_recovers_optimum(build_primal("multiple_kernel_svm", row_count)[0])


@pytest.mark.parametrize("learner", ["soft_margin", "crammer_singer", "svm_plus", "noncrossing_quantiles"])
def test_squared_norms_become_quadratic_forms_in_the_gram_matrix(learner):
    primal, data = build_primal(learner)
    constant_ids = {id(constant) for constant in cl.dualize(primal).constants()}
    assert all(id(f.gram) in constant_ids and id(f.gram.features) not in constant_ids for f in data.functions)


@pytest.mark.parametrize(
    "attributes",
    [
        {"nonneg": True},
        {"nonpos": True},
        {"bounds": [-0.5, None]},
        {"bounds": [np.array([[0, -np.inf], [-np.inf, 0]]), np.array([[np.inf, 1], [np.inf, 2]])]},
        {"symmetric": True},
        {"PSD": True},
        {"NSD": True},
        {"diag": True},
    ],
    ids=str,
)
def test_variable_attributes(attributes):
    M = cp.Variable((2, 2), **attributes)
    assert_recovers_optimum(cp.Problem(cp.Minimize(cp.sum(cp.abs(M - np.array([[1.0, 3], [2, -2]]))))))


@pytest.mark.parametrize(
    "build_constraint",
    [
        lambda x: cp.SOC(x[0], x[1:]),
        lambda x: cp.SOC(x[:2], cp.vstack([x[1:], x[:2] - 1, x[1:] + 1])),
        lambda x: cp.ExpCone(x[0], x[1], x[2]),
        lambda x: cp.PowCone3D(x[0], x[1], x[2], 0.3),
        lambda x: cp.bmat([[x[0], x[1]], [x[1], x[2]]]) >> 0,
        lambda x: x <= np.array([0.5, np.inf, -4]),
        lambda x: cp.Zero(x[1:] - 1),
    ],
)
def test_constraint_types_get_the_dual_values_that_cvxpy_gives(build_constraint):
    x = cp.Variable(3)
    constraint = build_constraint(x)
    primal = cp.Problem(cp.Minimize(cp.sum_squares(x - np.array([1, 2, -3]))), [constraint])
    primal.solve("CLARABEL")
    expected = [np.copy(variable.value) for variable in constraint.dual_variables]
    assert_recovers_optimum(primal)
    for variable, values in zip(constraint.dual_variables, expected, strict=True):
        np.testing.assert_allclose(np.ravel(variable.value), np.ravel(values), atol=1e-2)


def test_infeasible_and_unbounded_primals_get_their_status():
    x = cp.Variable(2)
    for primal, status, value in (
        (cp.Problem(cp.Minimize(cp.sum_squares(x)), [x >= 1, cp.sum(x) <= 0]), cp.INFEASIBLE, np.inf),
        (cp.Problem(cp.Maximize(x[0]), [x[0] >= x[1], cp.sum(x) >= 0]), cp.UNBOUNDED, np.inf),
    ):
        x.value = np.ones(2)
        dual = cl.dualize(primal)
        dual.solve("CLARABEL")
        cl.recover_primal(dual)
        assert (primal.status, primal.value, x.value) == (status, value, None)


def test_dual_without_variables():
    x = cp.Variable(2)
    assert_recovers_optimum(cp.Problem(cp.Minimize(cp.sum_squares(x) + np.array([2, -4]) @ x)))
    np.testing.assert_allclose(x.value, [-1, 2])
    assert_recovers_optimum(cp.Problem(cp.Minimize(np.array([2, 4]) @ x), [x >= 1]))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda dual: pickle.loads(pickle.dumps(dual))])
def test_copy_of_a_dual_recovers_a_copy_of_its_primal(duplicate):
    primal, _ = build_primal("linear_svm")
    dual = duplicate(cl.dualize(primal))
    dual.solve("CLARABEL")
    recovered = cl.recover_primal(dual)
    assert primal.status is None
    assert recovered.objective.value == pytest.approx(primal.solve("CLARABEL"), rel=1e-6)


def test_primal_is_freed_with_its_dual():
    primal, _ = build_primal("linear_svm")
    dual, reference = cl.dualize(primal), weakref.ref(primal)
    del primal
    assert reference() is not None
    del dual
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("build_objective", "name"),
    [
        (lambda M: -cp.log_det(M), "log_det"),
        (cp.lambda_max, "lambda_max"),
        (cp.normNuc, "normNuc"),
        (lambda M: -cp.geo_mean(M[0]), "geo_mean"),
        (lambda M: cp.sum(cp.power(M, 3)), "power with p=3"),
    ],
)
def test_unsupported_atom_is_named(build_objective, name):
    with pytest.raises(ValueError, match=name):
        cl.dualize(cp.Problem(cp.Minimize(build_objective(cp.Variable((2, 2))))))


def test_nonconvex_problems_are_refused():
    x = cp.Variable()
    for problem in (
        cp.Problem(cp.Maximize(cp.square(x))),
        cp.Problem(cp.Minimize(x), [cp.square(x) >= 1]),
        cp.Problem(cp.Minimize(x), [cp.FiniteSet(x, [1, 2])]),
        cp.Problem(cp.Minimize(cp.square(cp.Variable(integer=True)))),
    ):
        with pytest.raises(cl.NotConvexError):
            cl.dualize(problem)


def test_wrong_arguments_are_refused():
    primal, _ = build_primal("linear_svm")
    with pytest.raises(TypeError, match="got SVC"):
        cl.dualize(cl.SVC())
    with pytest.raises(TypeError, match=r"cl\.dualize returned"):
        cl.recover_primal(primal)
    with pytest.raises(ValueError, match="tol must be positive"):
        cl.recover_primal(cl.dualize(primal), tol=0)
    with pytest.raises(ValueError, match="no solution"):
        cl.recover_primal(cl.dualize(primal))


def test_recovery_raises_if_solving_the_primal_would_exceed_memory():
    rows = np.arange(300_000.0)[:, None]
    f, x = cl.Function(rows, fit_intercept=False), cp.Variable(2)
    # The zero factor removes K from the dual, and the inactive ball leaves x undetermined by it.
    objective = f.squared_norm + 0 * cp.sum(f(rows)) + cp.sum_squares(cp.cumsum(x) - 0.1)
    dual = cl.dualize(cp.Problem(cp.Minimize(objective), [cp.norm(x) <= 1]))
    dual.solve("CLARABEL")
    with pytest.raises(cl.TooLargeError, match=r"tol=np\.inf"):
        cl.recover_primal(dual)
