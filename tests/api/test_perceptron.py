"""The perceptron's linear program and its mistake-driven rule."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import convexlearn as cl

TEXTBOOK_DATA = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]


def make_blobs(spread, class_count=2, seed=0):
    y = np.arange(60) % class_count
    return 3 * np.eye(4)[y] + spread * np.random.default_rng(seed).normal(size=(60, 4)), y


@pytest.mark.parametrize(
    ("form", "solver"), [("auto", "auto"), ("primal", "HIGHS"), ("dual", "CLARABEL"), ("dual", "auto")]
)
def test_separable_classes_get_the_widest_margin(form, solver):
    model = cl.Perceptron(form=form, solver=solver).fit(*TEXTBOOK_DATA)
    np.testing.assert_allclose([*model.coef_[0], *model.intercept_], [0.5, 0.5, -2], rtol=1e-9)
    assert model.kkt_.primal_objective == 0


@pytest.mark.parametrize("seed", range(4))
def test_the_solution_is_the_optimum_of_least_norm(seed):
    X, y = make_blobs(2.0, seed=seed)
    X = np.round(np.column_stack([X, X[:, 0]]))
    model, primal = cl.Perceptron().fit(X, y), cl.Perceptron().primal(X, y)
    assert model.kkt_.primal_objective == pytest.approx(primal.solve("HIGHS"))
    assert model.dual(X, y).solve("HIGHS") == pytest.approx(primal.value)
    w, optimal = primal.var_dict["w"], primal.objective.expr <= primal.value + 1e-9
    cp.Problem(cp.Minimize(cp.sum_squares(w)), [*primal.constraints, optimal]).solve("CLARABEL")
    np.testing.assert_allclose(model.coef_[0], w.value, atol=1e-4)


@pytest.mark.parametrize("spread", [0.3, 2.0])
def test_the_loss_ignores_units_and_offsets(spread):
    X, y = make_blobs(spread)
    X = np.round(64 * X) / 64
    model = cl.Perceptron().fit(X * [1e-7, 1e7, 1, 1] + [0, 0, 1.7e9, 0], y)
    assert model.kkt_.primal_objective == pytest.approx(model.primal(X, y).solve("HIGHS"))


def test_the_rule_follows_the_steps_derived_analytically():
    model = cl.Perceptron(solver="mistake_driven", learning_rate=2).fit(*TEXTBOOK_DATA)
    assert (*model.coef_[0], *model.intercept_, model.mistakes_) == (2, 2, -6, 7)
    assert model.mistake_bound_ == pytest.approx(26 * 4.5)


@pytest.mark.parametrize("seed", [None, 1])
def test_the_rule_terminates_within_its_bound_for_every_pair(seed):
    X, y = make_blobs(0.5, class_count=4)
    model = cl.Perceptron(solver="mistake_driven", random_state=seed).fit(sp.csr_array(X), y)
    assert (model.predict(X) == y).all()
    assert model.mistakes_.shape == (6,)
    assert (model.mistakes_ <= model.mistake_bound_).all()


def test_the_rule_rejects_inseparable_classes_with_a_witness():
    X, y = make_blobs(2.0)
    with pytest.raises(cl.InfeasibleError, match="not separable") as caught:
        cl.Perceptron(solver="mistake_driven").fit(X, y)
    rows, weights, _ = caught.value.witness
    np.testing.assert_allclose((weights * (2 * y[rows] - 1)) @ X[rows], 0, atol=1e-9)
    assert weights.sum() == pytest.approx(2)


def test_the_rule_stops_at_max_iter():
    with pytest.warns(ConvergenceWarning):
        model = cl.Perceptron(solver="mistake_driven", max_iter=1).fit(*TEXTBOOK_DATA)
    assert (*model.coef_[0], *model.intercept_, model.mistakes_) == (2, 2, 0, 2)


def test_many_columns_are_accepted_only_if_the_classes_are_separable():
    X = sp.random_array((20, 3000), density=0.2, rng=0, format="csr")
    y = np.arange(20) % 2
    assert (cl.Perceptron().fit(X, y).predict(X) == y).all()
    with pytest.raises(cl.TooLargeError, match="2,000 columns"):
        cl.Perceptron().fit(sp.vstack([X, X]), [*y, *(1 - y)])


def test_a_small_margin_is_explained_with_novikoffs_bound():
    # The separator is w = 2, b = −200001, and R² = 100001² + 1.
    with pytest.raises(cl.NotCertifiedError, match=r"are separable.*Novikoff.*4\.0e\+20.*Standardize"):
        cl.Perceptron(solver="mistake_driven").fit([[100_000], [100_001]], [0, 1])
