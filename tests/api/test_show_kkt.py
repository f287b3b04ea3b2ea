"""`cl.show_kkt`: the conditions as derived by hand, and residuals that tell a solution from another point."""

import re

import cvxpy as cp
import numpy as np
import pytest
from learner_primals import LEARNERS, build_primal
from random_problems import build_random_problem

import convexlearn as cl


def get_residuals(problem):
    return [float(number) for number in re.findall(r"residual (\S+)", cl.show_kkt(problem).text)]


def get_conditions(problem):
    """Return the lines above the legend, with runs of spaces collapsed."""
    text = re.split(r"\n(?:where|variables)", cl.show_kkt(problem).text)[0]
    return [" ".join(line.split()) for line in text.splitlines()]


def test_conditions_of_the_soft_margin():
    assert get_conditions(build_primal("soft_margin")[0]) == [
        "Lagrangian ½‖f‖² + 2Σξ + αᵀ(1 − (y∘f(X) + ξ)) − μᵀξ",
        "stationarity w = Φᵀ(y∘α) (w)",
        "α + μ = 2 (ξ)",
        "yᵀα = 0 (b)",
        "primal feasibility y∘f(X) + ξ ≥ 1",
        "ξ ≥ 0",
        "dual feasibility α ≥ 0",
        "μ ≥ 0",
        "complementary slackness α∘(1 − (y∘f(X) + ξ)) = 0",
        "μ∘ξ = 0",
    ]


def test_hinge_has_a_subgradient_in_a_box():
    assert get_conditions(build_primal("linear_svm")[0])[1:] == [
        "stationarity w = Xᵀ(y∘α) (w)",
        "yᵀα = 0 (b)",
        "dual feasibility 0 ≤ α ≤ 1",
        "complementary slackness α∘min(0, 1 − y∘(Xw + b)) = 0",
        "(1 − α)∘max(0, 1 − y∘(Xw + b)) = 0",
    ]


def test_residuals_are_those_of_the_stored_point():
    x = cp.Variable(name="x")
    problem = cp.Problem(cp.Minimize(cp.square(x) / 2), [x >= 3])
    assert get_residuals(problem) == []
    problem.solve("CLARABEL")
    x.value = 2.5
    # With α = 3: |x − α|, max(0, 3 − x), max(0, −α) and |α(3 − x)|.
    assert get_residuals(problem) == [0.5, 0.5, 0, 1.5]


@pytest.mark.parametrize("learner", LEARNERS)
def test_residuals_are_small_only_at_the_solution(learner):
    problem, _ = build_primal(learner)
    problem.solve("CLARABEL")
    assert max(get_residuals(problem)) < 2e-3
    variable = problem.variables()[0]
    variable.value = 1.5 * variable.value + 0.1
    assert max(get_residuals(problem)) > 2e-2


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate", "ignore:.*approximated")
@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(s, marks=pytest.mark.slow) for s in range(10, 60))]
)
def test_solutions_of_random_problems_satisfy_the_conditions(seed):
    problem = build_random_problem(seed)
    problem.solve("CLARABEL", ignore_dpp=True, canon_backend="SCIPY")
    assert max(get_residuals(problem)) < 2e-3


@pytest.mark.slow
def test_residuals_of_a_large_kernel_problem_need_no_factor():
    X = np.random.default_rng(0).normal(size=(4500, 2))
    f = cl.Function(X, gamma=0.5)
    loss = cp.sum(cp.pos(1 - cp.multiply(np.sign(X[:, 0]), f(X))))
    dual = cl.dualize(cp.Problem(cp.Minimize(f.squared_norm / 2 + loss)))
    cl.solve(dual, tol=1e-9)
    assert max(get_residuals(cl.recover_primal(dual))) < 1e-4


def test_names_and_labels_stay_text():
    x, costs = cp.Variable(2, name="x"), np.array([1.0, 2.0])
    budget = (cp.sum(x) == 1).set_label(r"<b>$\evil")
    view = cl.show_kkt(
        cp.Problem(cp.Minimize(cp.sum_squares(x) + costs @ x), [budget]), names={"price": costs}
    )
    assert "price" in view.text
    assert r"<b>$\evil" in view.text
    assert "<b>" not in view.latex
    assert r"\evil" not in view.latex
