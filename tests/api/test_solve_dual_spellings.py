"""`cl.solve` on duals in many spellings: our solvers run where they can, and the solution is Clarabel's."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from clarabel_comparison import assert_matches_clarabel
from numpy.testing import assert_allclose
from textbook import measure_peak_bytes

import convexlearn as cl

N = 7
X = np.random.default_rng(0).normal(size=(N, 3))
Y = np.array([1.0, -1, 1, -1, 1, 1, -1])


def build_gram():
    return cl.Gram(X, kernel="rbf", gamma=0.7)


def build_features():
    return cp.Constant(X)


class DualGenerator:
    """Builds a random dual that is strictly convex, and feasible at a point inside its bounds."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.shape = (N, 1) if self.draw_boolean(0.2) else (N,)

    def draw_boolean(self, probability):
        return self.rng.random() < probability

    def choose_spelling(self, *spellings):
        return spellings[self.rng.integers(len(spellings))]()

    def draw_vector(self, low=-1.0, high=1.0):
        return self.rng.uniform(low, high, self.shape)

    def draw_constant(self, low, high):
        value = self.draw_vector(low, high) if self.draw_boolean(0.5) else self.rng.uniform(low, high)
        return (
            cp.Parameter(np.shape(value), value=value, nonneg=low >= 0) if self.draw_boolean(0.3) else value
        )

    def build_product(self, c, x):
        return self.choose_spelling(lambda: cp.multiply(c, x), lambda: cp.multiply(x, c), lambda: x / (1 / c))

    def build_dot(self, c, x):
        return self.choose_spelling(
            lambda: c.T @ x,
            lambda: x.T @ c,
            lambda: cp.sum(self.build_product(c, x)),
            lambda: cp.vdot(c, x),
            lambda: N * cp.mean(self.build_product(c, x)),
        )

    def build_inequality(self, left, right):
        factor = self.rng.uniform(0.5, 2)
        return self.choose_spelling(
            lambda: left <= right,
            lambda: -left >= -right,
            lambda: factor * left <= factor * right,
            lambda: self.build_product(self.draw_vector(0.5, 2), right - left) >= 0,
            lambda: cp.NonNeg(right - left),
        )

    def build_variable(self):
        """Return a variable, its bounds, and a point inside them."""
        low, high = self.choose_spelling(
            lambda: (0, 0.5), lambda: (-0.5, 0), lambda: (-0.3, 0.3), lambda: (0.1, 0.6), lambda: (-0.6, -0.1)
        )
        attributes, bounds = {}, []
        if self.draw_boolean(0.3):
            attributes = {"nonneg": True} if low == 0 else {"nonpos": True} if high == 0 else {}
            attributes = attributes or {
                "bounds": [self.draw_constant(low - 0.1, low), self.draw_constant(high, high + 0.1)]
            }
        x = cp.Variable(self.shape, **attributes)
        for _ in range(self.rng.integers(3)):
            bounds.append(self.build_inequality(self.draw_constant(low - 0.05, low), x))
        for _ in range(self.rng.integers(3)):
            bounds.append(self.build_inequality(x, self.draw_constant(high, high + 0.05)))
        if self.draw_boolean(0.2):
            bounds.append(2 * cp.abs(x) <= self.draw_constant(1.2, 1.3))
        if self.draw_boolean(0.2):
            bounds.append(cp.multiply(Y.reshape(self.shape), x) <= self.draw_constant(0.6, 0.65))
        return x, bounds, self.draw_vector(low + 0.1, high - 0.1)

    def build_separable_costs(self, x):
        c, shift = self.draw_vector(0.2, 1), self.draw_constant(-1, 1)
        square = self.choose_spelling(
            lambda: cp.sum_squares(self.build_product(c, x) - shift),
            lambda: self.build_dot(c, cp.square(x)),
            lambda: cp.sum(cp.square(shift - x) / c),
            lambda: cp.quad_over_lin(x, 3),
            lambda: cp.sum(x**2) / 2,
            lambda: cp.quad_form(x, np.diag(c.ravel())),
        )
        kinks = self.choose_spelling(
            list,
            list,
            lambda: [cp.norm1(x) / 3],
            lambda: [self.build_dot(c, cp.abs(-2 * x))],
            lambda: [cp.norm(self.build_product(c, x), 1)],
        )
        return [square, self.build_dot(self.draw_vector(-3, 3), x + shift), *kinks]

    def build_coupling(self, beta, feasible_beta):
        """Return the costs and constraints that couple the entries of `beta` through the data."""
        K, Phi, q = build_gram(), build_features(), self.rng.uniform(0.2, 2)
        image = self.choose_spelling(
            lambda: Phi.T @ beta, lambda: (beta.T @ Phi).T, lambda: (2 * Phi).T @ beta / 2
        )
        if self.draw_boolean(0.2):
            return [], [
                self.choose_spelling(
                    lambda: image == X.T @ feasible_beta, lambda: q * X.T @ feasible_beta - q * image == 0
                )
            ]
        spellings = [
            lambda: q * cp.quad_form(beta, K),
            lambda: cp.quad_form(beta, q * K),
            lambda: cp.quad_form(beta, K / q, assume_PSD=True),
            lambda: cp.quad_form(-beta, cp.psd_wrap(K)) / q,
            lambda: q * cp.sum_squares(image),
            lambda: q * cp.sum_squares(self.rng.normal(size=image.shape) - image),
            lambda: cp.sum(cp.square(image)) / q,
            lambda: cp.Constant(q),
        ]
        return [self.choose_spelling(*spellings)], []

    def build_problem(self):
        variables, bounds, points = zip(
            *(self.build_variable() for _ in range(self.rng.integers(1, 4))), strict=True
        )
        signs = [
            self.choose_spelling(
                lambda: 1.0, lambda: -1.0, lambda: self.draw_vector(0.5, 2) * Y.reshape(self.shape)
            )
            for _ in variables[:2]
        ]
        beta = sum(self.build_product(s, x) for s, x in zip(signs, variables, strict=False))
        costs, constraints = self.build_coupling(
            beta, sum(s * p for s, p in zip(signs, points, strict=False))
        )
        # A problem in which nothing couples the entries goes to Clarabel.
        min_equality_count = int(not constraints and costs[0].is_constant())
        costs += [term for x in variables for term in self.build_separable_costs(x)]
        constraints += [bound for group in bounds for bound in group]
        for _ in range(self.rng.integers(min_equality_count, 3)):
            weights = [self.draw_vector() for _ in variables]
            total, limit = (
                sum(map(self.build_dot, weights, variables, strict=True)),
                sum(map(np.vdot, weights, points, strict=True)),
            )
            constraints.append(total == limit if self.draw_boolean(0.5) else 2 * (limit - total) == 0)
        self.rng.shuffle(costs)
        self.rng.shuffle(constraints)
        objective = self.choose_spelling(
            lambda: cp.Minimize(sum(costs)),
            lambda: cp.Maximize(1.5 - sum(costs)),
            lambda: cp.Maximize(sum(-cost for cost in costs) / 2),
        )
        return cp.Problem(objective, constraints)


@pytest.mark.parametrize(
    "seed", [*range(15), *(pytest.param(s, marks=pytest.mark.slow) for s in range(15, 120))]
)
def test_a_random_dual_runs_our_solvers(seed):
    assert assert_matches_clarabel(DualGenerator(seed).build_problem()).reason == ""


#: Spellings of ½ Σ a_i a_j y_i y_j K_ij.
QUADRATIC_FORMS = [
    lambda a, K, y: (beta := cp.multiply(y, a)).T @ K @ beta / 2,
    lambda a, K, y: 0.5 * cp.multiply(y, a).T @ K @ cp.multiply(a, y),
    lambda a, K, y: cp.multiply(y, a) @ (K @ cp.multiply(y, a)) / 2,
    lambda a, K, y: cp.multiply(y, a) @ (0.5 * K.T) @ cp.multiply(y, a),
    lambda a, K, y: cp.quad_form(cp.multiply(y, a), cp.Parameter(value=0.5) * K),
    lambda a, K, y: cp.quad_form(a, cp.multiply(np.outer(y, y), K)) / 2,
    lambda a, K, y: a @ cp.multiply(K, np.outer(y, y) / 2) @ a,
    lambda a, K, y: cp.quad_form(a, 0.5 * cp.multiply(np.outer(y, y), K)),
    lambda a, K, y: cp.quad_form(a, np.diag(y) @ K @ np.diag(y), assume_PSD=True) / 2,
    lambda a, K, y: cp.quad_form(a, cp.psd_wrap(cp.diag(y) @ (K / 2 @ cp.diag(y)))),
]


def build_svm_dual(build_form, K, y):
    a = cp.Variable(len(y))
    return cp.Problem(cp.Maximize(cp.sum(a) - build_form(a, K, y)), [a >= 0, a <= 3, y @ a == 0])


@pytest.mark.parametrize("build_form", QUADRATIC_FORMS)
def test_each_spelling_of_the_svm_dual_has_the_same_solution(build_form):
    problem = build_svm_dual(build_form, build_gram(), Y)
    assert cl.solve(problem).reason == ""
    K = np.exp(-0.7 * ((X[:, None] - X) ** 2).sum(axis=2))
    expected = build_svm_dual(lambda a, K, y: cp.quad_form(cp.multiply(y, a), K) / 2, K, Y)
    assert problem.value == pytest.approx(expected.solve(cp.CLARABEL), rel=1e-6)
    assert_allclose(problem.variables()[0].value, expected.variables()[0].value, atol=1e-4)
    for actual, reference in zip(problem.constraints, expected.constraints, strict=True):
        assert_allclose(actual.dual_value, reference.dual_value, atol=1e-4)


# The value of cp.diag(y) in the last spelling is itself a dense square matrix.
@pytest.mark.parametrize("build_form", QUADRATIC_FORMS[:-1])
def test_no_spelling_of_the_svm_dual_forms_the_gram_matrix(build_form):
    row_count = 1500
    y = np.resize([1.0, -1.0], row_count)
    rows = np.random.default_rng(0).normal(size=(row_count, 2)) + 2 * y[:, None]
    problems = [build_svm_dual(build_form, cl.Gram(rows, kernel="linear"), y) for _ in range(2)]
    peak_bytes = measure_peak_bytes(lambda: cl.solve(problems.pop()))
    assert peak_bytes < 8 * row_count**2 / 2


@pytest.mark.parametrize(
    "build_cost",
    [
        lambda a, K: cp.quad_form(a, K + np.eye(N) / 3),
        lambda a, K: cp.quad_form(a, sp.diags_array(Y + 2) + 2 * K, assume_PSD=True),
        lambda a, K: cp.quad_form(a, K) - cp.diag(2 * K) @ a,
        lambda a, K: a @ K @ a - 2 * (Y @ K) @ a,
        lambda a, K: cp.norm(build_features().T @ a) ** 2 + cp.sum_squares(a),
        lambda a, K: cp.quad_form(a, K) + (X @ cp.Parameter(3, value=np.ones(3))) @ a,
    ],
)
def test_a_rare_spelling_runs_our_solvers(build_cost):
    a = cp.Variable(N)
    problem = cp.Problem(cp.Minimize(build_cost(a, build_gram()) - Y @ a), [cp.Zero(cp.sum(a) - 1)])
    assert assert_matches_clarabel(problem).reason == ""


def test_variables_of_other_sizes_may_accompany_the_kernel():
    extra, a, t = cp.Variable(N + 2), cp.Variable(N), cp.Variable()
    cost = cp.quad_form(a, build_gram()) - Y @ a + cp.sum_squares(extra - 1) + cp.square(t) + cp.abs(t)
    problem = cp.Problem(cp.Minimize(cost), [cp.sum(a) + cp.sum(extra) == t, t <= 0.2])
    assert assert_matches_clarabel(problem).reason == ""


def test_infinite_and_repeated_bounds_get_valid_multipliers():
    a = cp.Variable(3)
    first, second = a <= np.array([1, np.inf, 2]), 2 * a <= np.array([3, np.inf, 2])
    cl.solve(cp.Problem(cp.Minimize(cp.sum_squares(a - 5)), [first, second, first, a >= -np.inf]))
    assert_allclose(a.value, [1, 5, 1], atol=1e-6)
    assert_allclose(first.dual_value, [8, 0, 0], atol=1e-6)
    assert_allclose(second.dual_value, [0, 0, 4], atol=1e-6)


def build_modified_problem(modify):
    """Return a strictly convex problem, with the cost or the constraint that `modify(a, b, K)` returns."""
    a, b, K = cp.Variable(N), cp.Variable(N), build_gram()
    cost = cp.quad_form(a, K) + cp.sum_squares(a - 2 * Y) + cp.sum_squares(b - X[:, 0])
    addition = modify(a, b, K)
    if isinstance(addition, cp.Constraint):
        return cp.Problem(cp.Minimize(cost), [addition])
    return cp.Problem(cp.Minimize(cost + addition))


@pytest.mark.parametrize(
    "modify",
    [
        lambda a, b, K: cp.quad_form(a - 1, K),
        lambda a, b, K: cp.quad_form(K @ a, K),
        lambda a, b, K: cp.quad_form(b, K),
        lambda a, b, K: cp.quad_form(a, X @ X.T, assume_PSD=True),
        lambda a, b, K: cp.quad_form(a, K + 1),
        lambda a, b, K: cp.quad_form(a, cp.multiply(np.outer(Y, Y) + np.eye(N), K)),
        lambda a, b, K: cp.sum_squares(a - b),
        lambda a, b, K: cp.sum_squares(a - cp.sum(a)),
        lambda a, b, K: cp.sum_squares(a[::-1] - 1),
        lambda a, b, K: cp.sum_squares(K @ a),
        lambda a, b, K: cp.sum_squares(X.T @ a),
        lambda a, b, K: cp.sum_squares(np.outer(Y, X[:, 0]) @ a),
        lambda a, b, K: np.arange(1.0, 4) @ cp.square(X.T @ a),
        lambda a, b, K: cp.square(cp.sum(a)),
        lambda a, b, K: cp.abs(Y @ a),
        lambda a, b, K: cp.norm1(a - b),
        lambda a, b, K: cp.norm1(a - 1),
        lambda a, b, K: cp.max(a),
        lambda a, b, K: cp.max(K) * cp.sum(a),
        lambda a, b, K: cp.sum(K) * cp.sum(a),
        lambda a, b, K: cp.sum(cp.reshape(a, (N, 1), order="F") + Y),
        lambda a, b, K: a <= b,
        lambda a, b, K: a == b,
        lambda a, b, K: cp.sum(a) <= -1,
        lambda a, b, K: cp.norm1(a) <= 1,
        lambda a, b, K: K @ a <= 0.5,
        lambda a, b, K: K @ a == 0.5,
        lambda a, b, K: X.T @ a == 0,
        lambda a, b, K: cp.multiply(Y + 1, a) <= 1,
    ],
)
def test_a_problem_that_resembles_a_dual_is_not_misread(modify):
    result = assert_matches_clarabel(build_modified_problem(modify))
    assert (result.solver == "CLARABEL") == bool(result.reason)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(
    "modify",
    [
        lambda a, b, K: cp.norm(a),
        lambda a, b, K: cp.sum(a**4),
        lambda a, b, K: cp.sum_squares(cp.square(a)),
        lambda a, b, K: cp.square(cp.quad_form(a, K)),
        lambda a, b, K: cp.sum(cp.exp(a)),
        lambda a, b, K: cp.square(a) <= 0.25,
        lambda a, b, K: cp.norm(a) <= 1,
    ],
)
def test_an_unsupported_dual_goes_to_clarabel_with_a_reason(modify):
    result = cl.solve(build_modified_problem(modify))
    assert result.solver == "CLARABEL"
    assert result.reason
    assert result.value == pytest.approx(build_modified_problem(modify).solve(cp.CLARABEL), rel=1e-6)


@pytest.mark.parametrize(
    "modify",
    [
        lambda a, b, K: -3 * cp.quad_form(a, K),
        lambda a, b, K: cp.quad_form(a, -3 * K),
        lambda a, b, K: 9 * Y @ cp.square(a),
        lambda a, b, K: -cp.norm1(a),
        lambda a, b, K: 9 * a @ K @ b,
        lambda a, b, K: 9 * cp.multiply(Y, a) @ K @ a,
        lambda a, b, K: cp.sum(cp.Variable(N, integer=True)),
        lambda a, b, K: cp.sum(cp.Variable(N, boolean=True)),
        lambda a, b, K: cp.abs(a) >= 1,
        lambda a, b, K: cp.sum_squares(a) == 1,
    ],
)
def test_a_nonconvex_problem_is_rejected(modify):
    with pytest.raises(cl.NotConvexError):
        cl.solve(build_modified_problem(modify))


WITH_NAN = np.where(Y > 0, np.nan, 1)


@pytest.mark.parametrize(
    "modify",
    [
        lambda a, b, K: WITH_NAN @ a,
        lambda a, b, K: cp.quad_form(cp.multiply(WITH_NAN, a), K),
        lambda a, b, K: cp.norm1(a - np.nan),
        lambda a, b, K: cp.sum(a / (Y + 1)),
        lambda a, b, K: a <= WITH_NAN,
        lambda a, b, K: WITH_NAN @ a == 0,
    ],
)
def test_data_that_are_not_finite_are_rejected(modify):
    with pytest.raises(ValueError, match=r"NaN|finite|by zero"):
        cl.solve(build_modified_problem(modify))
