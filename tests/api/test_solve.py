"""`cl.solve` against Clarabel on the same problem with a plain matrix, and `Gram` as an ordinary constant."""

from contextlib import nullcontext

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from textbook import measure_peak_bytes

import convexlearn as cl

N = 24
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 3)) + 2
y = np.where(X[:, 0] + rng.normal(size=N) > 2, 1.0, -1.0)
t, A = X[:, 1] + rng.normal(size=N), rng.normal(size=(3, N))
DENSE = {"rbf": rbf_kernel(X, gamma=0.5), "linear": linear_kernel(X)}
CLARABEL_OPTIONS = {"solver": "CLARABEL", "tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}


def build_gram(kernel="rbf"):
    return cl.Gram(X, kernel, gamma=0.5)


def build_svm_dual(K, a, C=1.0):
    objective = cp.sum(a) - cp.quad_form(cp.multiply(y, a), K) / 2
    return cp.Problem(cp.Maximize(objective), [a >= 0, a <= C, y @ a == 0])


def build_without_equality(K, a):
    return cp.Problem(cp.Minimize(3 * cp.quad_form(a, K) - t @ a + 7), [-2 * a <= 1, a <= 0.3])


def build_two_equalities(K, a):
    objective = cp.quad_form(cp.multiply(y, a), K) / 2
    return cp.Problem(cp.Minimize(objective), [a >= 0, a <= 1, y @ a == 0, cp.sum(a) == 0.7 * N])


def build_three_equalities(K, a):
    equalities = [A[k] @ a == k - 0.5 for k in range(3)]
    return cp.Problem(cp.Maximize(t @ a - cp.quad_form(a, K)), [cp.abs(a) <= 1, *equalities])


def build_without_gram(K, a):
    return cp.Problem(cp.Minimize(cp.sum_squares(a - t)), [a >= 0, cp.sum(a) == 1])


def build_l1_dual(K, a):
    objective = t @ a - 0.2 * cp.norm1(a) - cp.quad_form(a, K) / 2
    return cp.Problem(cp.Maximize(objective), [a >= -1, a <= 2, cp.sum(a) == 0])


def build_squared_hinge_dual(K, a):
    objective = cp.sum(a) - cp.quad_form(cp.multiply(y, a), K) / 2 - cp.sum_squares(a) / 8
    return cp.Problem(cp.Maximize(objective), [cp.NonNeg(a), y @ a == 0])


def build_nu_dual(K, a):
    objective = cp.quad_form(cp.multiply(y, a), K) / 2
    return cp.Problem(cp.Minimize(objective), [a >= 0, a <= 1, y @ a == 0, cp.sum(a) >= 0.7 * N])


def build_active_sum_bound(K, a):
    plain = build_svm_dual(K, a)
    return cp.Problem(plain.objective, [*plain.constraints, cp.NonNeg(3.3 - cp.sum(a))])


def build_inactive_sum_bounds(K, a):
    plain = build_svm_dual(K, a)
    return cp.Problem(plain.objective, [*plain.constraints, cp.sum(a) >= 0.5, 2 * cp.sum(a) <= 2 * N])


def assert_same_solution(actual, reference):
    assert actual.status == "optimal"
    assert actual.value == pytest.approx(reference.value, rel=1e-6)
    assert actual.variables()[0].value == pytest.approx(reference.variables()[0].value, abs=1e-4)
    for actual_constraint, expected_constraint in zip(actual.constraints, reference.constraints, strict=True):
        assert actual_constraint.dual_value == pytest.approx(expected_constraint.dual_value, abs=1e-4)


def solve_with_clarabel(build, kernel="rbf", **arguments):
    problem = build(cp.psd_wrap(DENSE[kernel]), cp.Variable(N), **arguments)
    problem.solve(**CLARABEL_OPTIONS)
    return problem


@pytest.mark.parametrize("is_feasible", [True, False])
def test_solve_and_check_kkt_do_not_form_the_gram_matrix(is_feasible):
    row_count = 1500
    labels = np.resize([1.0, -1.0], row_count)
    rows = np.random.default_rng(0).normal(size=(row_count, 2)) + 2 * labels[:, None]

    def solve_and_check():
        a, K = cp.Variable(row_count), cl.Gram(rows, "linear")
        objective = cp.Maximize(cp.sum(a) - cp.quad_form(cp.multiply(labels, a), K) / 2)
        problem = cp.Problem(objective, [a >= 0, a <= 1, labels @ a == (0 if is_feasible else row_count)])
        with nullcontext() if is_feasible else pytest.raises(cl.InfeasibleError):
            cl.solve(problem)
        if is_feasible:
            assert cl.check_kkt(problem).ok

    assert measure_peak_bytes(solve_and_check) < 8 * row_count**2 / 2


@pytest.mark.parametrize("kernel", DENSE)
@pytest.mark.parametrize(
    "build",
    [
        build_svm_dual,
        build_without_equality,
        build_two_equalities,
        build_three_equalities,
        build_without_gram,
        build_l1_dual,
        build_squared_hinge_dual,
    ],
)
def test_values_and_dual_values_match_clarabel(build, kernel):
    problem = build(build_gram(kernel), cp.Variable(N))
    result = cl.solve(problem)
    assert_same_solution(problem, solve_with_clarabel(build, kernel))
    assert (float(result), result.reason, result.kkt.ok) == (problem.value, "", True)
    assert cl.check_kkt(problem).ok


@pytest.mark.parametrize(
    ("build", "kernel"),
    [
        (build_nu_dual, "rbf"),
        (build_nu_dual, "linear"),
        (build_active_sum_bound, "rbf"),
        (build_inactive_sum_bounds, "linear"),
    ],
)
def test_scalar_inequalities_run_our_solvers(build, kernel):
    problem = build(build_gram(kernel), cp.Variable(N))
    assert cl.solve(problem).reason == ""
    assert_same_solution(problem, solve_with_clarabel(build, kernel))
    assert cl.check_kkt(problem).ok


@pytest.mark.parametrize("seed", range(12))
def test_random_scalar_inequalities_have_clarabels_multipliers(seed):
    generator = np.random.default_rng(seed)
    rows, limits = generator.normal(size=(2, N)), generator.normal(size=2)

    def build(K, a):
        plain = build_without_equality(K, a)
        return cp.Problem(
            plain.objective, [*plain.constraints, rows[0] @ a <= limits[0], a @ rows[1] >= limits[1]]
        )

    problem = build(build_gram(), cp.Variable(N))
    cl.solve(problem)
    assert_same_solution(problem, solve_with_clarabel(build))


def test_an_inequality_that_the_bounds_contradict_is_named():
    a = cp.Variable(N)
    plain = build_svm_dual(build_gram(), a)
    with pytest.raises(cl.InfeasibleError, match="total"):
        cl.solve(cp.Problem(plain.objective, [*plain.constraints, (cp.sum(a) >= 2 * N).set_label("total")]))


def test_parameters_count_at_their_current_values():
    C = cp.Parameter(nonneg=True, name="C")
    problem = build_svm_dual(build_gram(), cp.Variable(N), C)
    with pytest.raises(ValueError, match="C has no value"):
        cl.solve(problem)
    for C.value in (0.5, 20.0):
        cl.solve(problem)
        assert_same_solution(problem, solve_with_clarabel(build_svm_dual, C=C.value))


def test_an_unsupported_problem_goes_to_a_general_solver_with_a_reason():
    def build(K, a):
        plain = build_svm_dual(K, a)
        return cp.Problem(plain.objective, [*plain.constraints, cp.norm(A @ a) <= 5])

    problem = build(build_gram(), cp.Variable(N))
    result = cl.solve(problem)
    assert_same_solution(problem, solve_with_clarabel(build))
    assert result.value == pytest.approx(problem.value, rel=1e-9)
    assert "CLARABEL" in str(result)
    assert "the term norm(" in result.reason


@pytest.mark.parametrize("solver", ["OSQP", "SCS", "decomposition"])
def test_a_named_solver_is_used(solver):
    result = cl.solve(build_svm_dual(build_gram(), cp.Variable(N)), solver)
    assert result.solver == solver
    assert result.value == pytest.approx(solve_with_clarabel(build_svm_dual).value, rel=1e-6)


@pytest.mark.parametrize("solver", ["auto", "SCS"])
def test_reaching_max_iter_warns(solver):
    problem = build_svm_dual(build_gram(), cp.Variable(N), 100.0)
    with pytest.warns(ConvergenceWarning, match="not certified"):
        result = cl.solve(problem, solver, max_iter=1)
    assert (result.kkt.ok, problem.status) == (False, "user_limit")


@pytest.mark.parametrize("build", [build_svm_dual, build_three_equalities])
def test_contradictory_constraints_are_named(build):
    a = cp.Variable(N)
    plain = build(build_gram(), a)
    problem = cp.Problem(plain.objective, [*plain.constraints, (cp.sum(a) == 2 * N).set_label("total")])
    with pytest.raises(cl.InfeasibleError, match="total"):
        cl.solve(problem)


def test_unbounded_and_concave_problems_are_rejected():
    a = cp.Variable(N)
    for unbounded in (cl.HardMarginSVC(kernel="linear").dual(X, y), cp.Problem(cp.Maximize(t @ a), [a >= 0])):
        with pytest.raises(ValueError, match="unbounded") as caught:
            cl.solve(unbounded)
        assert not isinstance(caught.value, cl.InfeasibleError)
    with pytest.raises(cl.NotConvexError):
        cl.solve(cp.Problem(cp.Maximize(cp.quad_form(a, build_gram())), [a >= 0, a <= 1]))


def test_a_problem_too_large_for_a_general_solver_is_rejected_with_the_reason():
    a = cp.Variable(300_000)
    K = cl.Gram(np.arange(a.size)[:, None])
    with pytest.raises(cl.TooLargeError, match="explicit factor"):
        cl.solve(cp.Problem(cp.Minimize(cp.quad_form(a, K)), [cp.norm1(a) <= 1]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"solver": "nope"}, "unknown.*decomposition.*OSQP"),
        ({"solver": "factorisation"}, "cannot solve"),
        ({"solver_options": {"eps": 1}}, "solver_options"),
        ({"tol": np.nan}, "tol"),
        ({"max_iter": 1.5}, "max_iter"),
        ({"max_time": 0}, "max_time"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        cl.solve(build_svm_dual(build_gram(), cp.Variable(N)), **arguments)


@pytest.mark.parametrize("factor", [0.0, 1.01, -1.0])
@pytest.mark.parametrize("part", ["values", 0, 1, 2])
def test_the_lazy_check_reads_every_value_and_dual_value(part, factor):
    a = cp.Variable(N)
    problem = build_svm_dual(build_gram(), a)
    assert "not been solved" in cl.check_kkt(problem).unverifiable
    cl.solve(problem)
    if part == "values":
        a.value = factor * a.value
    else:
        problem.constraints[part].save_dual_value(factor * problem.constraints[part].dual_value)
    assert not cl.check_kkt(problem).ok


def test_the_lazy_check_accepts_any_split_between_redundant_bounds():
    a = cp.Variable(N, nonneg=True)
    plain = build_svm_dual(build_gram(), a)
    problem = cp.Problem(plain.objective, [*plain.constraints, 2 * a <= 2])
    problem.solve(**CLARABEL_OPTIONS)
    assert cl.check_kkt(problem).ok


@pytest.mark.parametrize("solver", ["OSQP", "CLARABEL", "SCS"])
def test_gram_is_an_ordinary_constant(solver):
    def solve_with_matrix(K):
        x = cp.Variable(N)
        objective = cp.sum_squares(K @ x - t) + cp.quad_form(x, K) + cp.sum_squares(x) + cp.trace(K)
        constraints = [K[0] @ x == 1, x @ K[:, 2:5] <= 0.5, (2 * K.T)[7, 8] * x[0] >= cp.diag(K)[1] - 1]
        problem = cp.Problem(cp.Minimize(objective), constraints)
        problem.solve(solver)
        best, x.value = x.value, t
        return np.hstack([problem.value, best, *(c.violation() for c in constraints), (K @ x).value])

    assert solve_with_matrix(build_gram()) == pytest.approx(
        solve_with_matrix(cp.Constant(DENSE["rbf"])), abs=1e-5
    )


def test_the_lazy_check_takes_infinite_bounds():
    problem = build_svm_dual(build_gram(), cp.Variable(N), np.where(y > 0, np.inf, 1.0))
    cl.solve(problem)
    assert cl.check_kkt(problem).ok
    problem.constraints[1].save_dual_value(problem.constraints[1].dual_value + 1e-9 * (y > 0))
    assert not cl.check_kkt(problem).ok


def test_a_repeated_equality_gets_multipliers_that_verify():
    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x)), [cp.sum(x) == 1, 2 * cp.sum(x) == 2])
    assert cl.solve(problem).value == pytest.approx(1 / 3)
    assert cl.check_kkt(problem).ok
