"""Simplification keeps values, adjoints satisfy <z, A x> = <Aᵀz, x>, and the map names each multiplier."""

import cvxpy as cp
import numpy as np
import pytest
from learner_primals import build_primal
from random_problems import RandomProblemGenerator

from convexlearn.duality.algebra import simplify_expression
from convexlearn.duality.dual import dualize, get_primal_dual_map
from convexlearn.duality.lagrangian import build_lagrangian


@pytest.mark.parametrize("seed", range(5))
def test_simplification_keeps_value_and_curvature(seed):
    generator = RandomProblemGenerator(seed)
    for depth in [0, 1, 2] * 8:
        expression = generator.build_convex(depth)
        simplified = simplify_expression(expression)
        assert simplified.is_convex()
        values = np.broadcast_to(simplified.value, expression.shape)
        np.testing.assert_allclose(values, np.reshape(expression.value, expression.shape), atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_lagrangian_of_an_affine_objective_has_its_value(seed):
    generator = RandomProblemGenerator(seed)
    for _ in range(40):
        expression = generator.build_affine()
        objective = cp.sum(cp.multiply(generator.draw_array(*expression.shape), expression))
        lagrangian = build_lagrangian(cp.Problem(cp.Minimize(objective)))
        for term in lagrangian.terms:
            term.multipliers[0].value = np.zeros(term.multipliers[0].shape)
        products = [np.sum(gradient.value * x.value) for x, gradient in lagrangian.gradients.items()]
        assert sum(products) + sum(offset.value for offset in lagrangian.offsets) == pytest.approx(
            objective.value
        )


def test_map_gives_the_multiplier_of_each_constraint():
    primal, _ = build_primal("soft_margin")
    dual = dualize(primal)
    (alpha,), (mu,) = (get_primal_dual_map(dual).multipliers[constraint] for constraint in primal.constraints)
    assert alpha is dual.var_dict["alpha"]
    alpha.value = np.linspace(0, 2, alpha.size)
    np.testing.assert_allclose(mu.value, 2 - alpha.value)
