"""In constraints and penalties, row indices are those of the X passed to `fit`, whatever the weights."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.metrics.pairwise import rbf_kernel

import convexlearn as cl

rng = np.random.default_rng(0)
X = rng.normal(size=(24, 3))
TARGETS = X @ [1.0, -1.0, 0.5]
LABELS = (TARGETS > 0).astype(int)
WEIGHT = np.where(np.isin(np.arange(24), [0, 5, 6]), 0.0, rng.integers(1, 4, 24))
KEPT = WEIGHT > 0

MODELS = [
    cl.LinearRegression(),
    cl.LogisticRegression(),
    cl.Perceptron(penalty="l2"),
    cl.SVC(kernel="linear"),
    cl.SVR(kernel="poly", degree=2, coef0=1),
    cl.SVC(kernel="sigmoid"),
    cl.SVC(),
    cl.SVC(loss="squared_hinge"),
    cl.SVR(),
    cl.LSSVC(),
    cl.LSSVR(),
    cl.HardMarginSVC(),
    cl.HardTubeSVR(),
    cl.RobustSVC(),
]


def get_targets(model):
    """The rows of zero weight get wrong targets, which would change the fit if they had any loss."""
    return np.where(KEPT, LABELS, 1 - LABELS) if is_classifier(model) else np.where(KEPT, TARGETS, 50)


def compute_scores(model, rows=X):
    return model.decision_function(rows) if is_classifier(model) else model.predict(rows)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_constraint_applies_to_the_indexed_row(model):
    y = get_targets(model)
    expected = [3.0, 1.5 if LABELS[7] else -1.5] if is_classifier(model) else [3.0, TARGETS[7]]
    model = clone(model).set_params(constraints={"pin": lambda v: v.scores[[5, 7]] == expected})
    assert_allclose(compute_scores(model.fit(X, y, WEIGHT))[[5, 7]], expected, atol=1e-5)
    assert cl.check_kkt(model, X, y, WEIGHT).ok


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_fairness_equals_the_fit_without_the_rows(model):
    y, group = get_targets(model), np.where(KEPT, np.where(np.arange(24) % 2, "a", "b"), "unweighted")
    bound = 0.9 * abs(
        np.cov(compute_scores(clone(model).fit(X, y, WEIGHT)), group == "b", aweights=WEIGHT, ddof=0)[0, 1]
    )
    model = clone(model).set_params(constraints={"fair": cl.constraints.Fairness(bound)})
    expected = clone(model).fit(X[KEPT], y[KEPT], WEIGHT[KEPT], group=group[KEPT])
    model.fit(X, y, WEIGHT, group=group)
    assert model.kkt_.primal_objective == pytest.approx(expected.kkt_.primal_objective, rel=1e-6)
    assert_allclose(compute_scores(model), compute_scores(expected), atol=1e-4)
    assert np.shape(model.shadow_prices_["fair"]) == ()
    assert KEPT[getattr(model, "support_", [])].all()


@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_kernel_optimum_uses_the_constrained_row_of_zero_weight(kernel):
    K = rbf_kernel(X, gamma=0.5)
    Phi, w, b = np.linalg.cholesky(K), cp.Variable(24), cp.Variable()
    loss = WEIGHT @ cp.pos(1 - cp.multiply(2 * LABELS - 1, Phi @ w + b))
    expected = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + loss), [Phi[5] @ w + b >= 4]).solve("CLARABEL")
    model = cl.SVC(kernel=kernel, gamma=0.5, constraints={"high": lambda v: v.scores[5] >= 4})
    model.fit(K if kernel == "precomputed" else X, LABELS, WEIGHT)
    assert model.kkt_.primal_objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_data_of_v_covers_a_class_of_zero_weight(kernel):
    y, received = np.arange(24) % 3, {}

    def pin_row(v):
        received.update(y=v.y, sample_weight=v.sample_weight, index=v.index)
        return v.scores[4] == 2

    model = cl.SVC(kernel=kernel, class_weight={1: 0}, constraints={"pin": pin_row})
    model.fit(X, y, WEIGHT, index=np.arange(24))
    assert model.decision_function(X)[4] == pytest.approx(2)
    assert_array_equal(received["y"], y - 1)
    assert_array_equal(received["sample_weight"], WEIGHT * (y != 1))
    assert_array_equal(received["index"], np.arange(24))


def test_softmax_scores_on_sparse_rows():
    model = cl.LogisticRegression(constraints={"gap": lambda v: v.scores[5, 0] - v.scores[5, 2] == 1})
    scores = model.fit(sp.csr_array(X), np.arange(24) % 3, WEIGHT).decision_function(X)
    assert scores[5, 0] - scores[5, 2] == pytest.approx(1, abs=1e-5)


def test_penalty_function_on_columns_far_from_zero():
    shifted = X + np.array([1e6, 0, 0])
    model = cl.LinearRegression(penalty=lambda v: 1e3 * cp.abs(v.scores[5] - 2)).fit(shifted, TARGETS, WEIGHT)
    assert model.predict(shifted)[5] == pytest.approx(2, abs=1e-5)
