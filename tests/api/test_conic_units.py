"""Rescaling a variable, a constraint or the objective never turns a wrong solution into a certified one."""

from contextlib import suppress

import cvxpy as cp
import numpy as np
import pytest
from textbook import sample_cases

import convexlearn as cl

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
KINDS = ["lp", "hinge", "qp", "socp", "exponential"]
SCALINGS = [(target, factor) for target in ("variable", "constraint", "objective") for factor in (1e-9, 1e9)]


def build_problem(kind, seed, target=None, factor=1.0):
    """Return a problem whose optimal value is independent of `factor` unless `target` is the objective.

    Also returns the rescaled variable, whose lower bound is in its own units and is never active.
    """
    rng = np.random.default_rng(seed)
    A, b, c = rng.normal(size=(8, 3)), rng.uniform(0.5, 1.5, 8), rng.normal(size=3)
    B, d = rng.normal(size=(6, 3)), rng.normal(size=6)
    scales = {name: factor if name == target else 1.0 for name in ("variable", "constraint", "objective")}
    v, others = cp.Variable(name="v"), cp.Variable(2)
    x = cp.hstack([scales["variable"] * v, others])
    objective = {
        "lp": c @ x,
        "hinge": cp.sum(cp.pos(1 + d - B @ x)),
        "qp": cp.quad_form(x, B[:2].T @ B[:2]) + 3 * c @ x,
        "socp": cp.norm(B @ x - 3 * d) + c @ x,
        "exponential": cp.sum(cp.logistic(B @ x + d)) + c @ x,
    }[kind]
    row_scales = np.where(np.arange(8) % 2, 1.0, scales["constraint"])
    constraints = [cp.multiply(row_scales, A @ x) <= row_scales * b, cp.norm1(x) <= 4]
    return cp.Problem(cp.Minimize(scales["objective"] * (objective + 20)), constraints), v


def compute_optimum(kind, seed, target, factor):
    return build_problem(kind, seed)[0].solve(cp.CLARABEL) * (factor if target == "objective" else 1.0)


@pytest.mark.parametrize(("target", "factor"), SCALINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_solve_finds_the_optimum_and_check_kkt_accepts_it(kind, target, factor):
    seed = SCALINGS.index((target, factor))
    problem, _ = build_problem(kind, seed, target, factor)
    expected = compute_optimum(kind, seed, target, factor)
    assert cl.solve(problem, solver="CLARABEL").value == pytest.approx(expected, rel=1e-6, abs=0)
    assert cl.check_kkt(cp.Problem(problem.objective, problem.constraints)).ok


@pytest.mark.parametrize(("target", "factor"), SCALINGS)
@pytest.mark.parametrize("kind", sample_cases(KINDS, 3))
def test_check_kkt_accepts_only_the_optimum(kind, target, factor):
    seed = 10 + SCALINGS.index((target, factor))
    expected = compute_optimum(kind, seed, target, factor)
    problem, v = build_problem(kind, seed, target, factor)
    # The candidates are Clarabel's unrefined solution, and those that overlook a variable or a constraint.
    for constraints in (problem.constraints, [*problem.constraints, v == 0], problem.constraints[1:]):
        problem.constraints[0].save_dual_value(np.zeros(8))
        with suppress(cp.SolverError):
            cp.Problem(problem.objective, constraints).solve(cp.CLARABEL)
            if cl.check_kkt(problem).ok:
                assert problem.objective.value == pytest.approx(expected, rel=2e-6, abs=0)


SMALL_COEFFICIENT_LOSSES = {
    "hinge": lambda t: cp.pos(1 - t),
    "absolute": lambda t: cp.abs(1 - t),
    "square": lambda t: cp.square(1 - t),
    "norm": lambda t: cp.norm(cp.hstack([1 - t, 2 - 2 * t])),
    "exponential": lambda t: cp.exp(t - 1) - t,
}


@pytest.mark.parametrize("coefficient", [1e-9, 1e-18])
@pytest.mark.parametrize("loss", SMALL_COEFFICIENT_LOSSES)
def test_a_small_coefficient_is_not_treated_as_zero(loss, coefficient):
    x = cp.Variable(name="x")
    problem = cp.Problem(cp.Minimize(1 + SMALL_COEFFICIENT_LOSSES[loss](coefficient * x)), [x >= 1])
    x.value = 1.0
    problem.constraints[0].save_dual_value(0.0)
    assert not cl.check_kkt(problem).ok
    assert cl.solve(problem).value == pytest.approx(1, rel=1e-6)


UNBOUNDED_PROBLEMS = {
    "small cost": lambda x, y, k: (cp.abs(y - 1) + 1 - k * x, [x >= 1]),
    "small cost beside a square": lambda x, y, k: (cp.square(x - y) + 1 - k * x, [x >= 1]),
    "nearly parallel cost": lambda x, y, k: ((1 - k) * y - x, [x - y <= 1, y >= 0]),
    "nearly parallel rows": lambda x, y, k: (y - x, [x - (1 + k) * y <= 1, y >= 0]),
    "split equality": lambda x, y, k: (1 - k * x, [x <= y, y <= x, x >= 1]),
    "cone": lambda x, y, k: (cp.norm(cp.hstack([x, y, 1])) - (1 + k) * x, []),
    "logarithm": lambda x, y, k: (1 + cp.abs(y) - k * cp.log(x), [x >= 1]),
    "parabola": lambda x, y, k: (1 - k * x, [cp.square(x) <= y]),
}


@pytest.mark.parametrize("slope", [1e-9, pytest.param(1e-12, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", sample_cases(UNBOUNDED_PROBLEMS, 4))
def test_an_unbounded_problem_is_never_certified(name, slope):
    objective, constraints = UNBOUNDED_PROBLEMS[name](cp.Variable(), cp.Variable(), slope)
    problem = cp.Problem(cp.Minimize(objective), constraints)
    with suppress(cp.SolverError):
        problem.solve(cp.CLARABEL)
        assert not cl.check_kkt(problem).ok
    with pytest.raises((ValueError, cl.NotCertifiedError), match=r"unbounded|not be certified"):
        cl.solve(problem, solver="CLARABEL")
