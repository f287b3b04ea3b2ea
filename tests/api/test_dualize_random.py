"""Duality on seeded random compositions of atoms and affine spellings, against Clarabel on the primal."""

import numpy as np
import pytest
from random_problems import build_random_problem

import convexlearn as cl

pytestmark = pytest.mark.filterwarnings(
    "ignore:Solution may be inaccurate", "ignore:.*approximated", "ignore:.*CPP backend"
)


def solve_problem(problem):
    return problem.solve("CLARABEL", ignore_dpp=True, canon_backend="SCIPY")


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(s, marks=pytest.mark.slow) for s in range(8, 150))]
)
def test_strong_duality_recovery_and_dual_of_the_dual(seed):
    primal = build_random_problem(seed)
    expected = solve_problem(primal)
    for variable in primal.variables():
        variable.value = None
    dual = cl.dualize(primal)
    assert dual.is_dcp()
    assert solve_problem(dual) == pytest.approx(expected, rel=1e-6, abs=1e-6)

    # With conic constraints, a point is accurate to about the square root of the duality gap.
    cl.recover_primal(dual)
    assert primal.objective.value == pytest.approx(expected, rel=1e-4, abs=1e-4)
    assert all(np.max(constraint.violation()) < 1e-4 for constraint in primal.constraints)

    assert solve_problem(cl.dualize(dual)) == pytest.approx(expected, rel=1e-6, abs=1e-6)
