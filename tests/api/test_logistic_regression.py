"""Logistic and softmax regression, and the descent methods."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import convexlearn as cl


def make_data(row_count=80, column_count=3, class_count=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    scores = X @ rng.normal(size=(column_count, class_count)) / np.sqrt(column_count)
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def build_reference(C=1.0, **parameters):
    return linear_model.LogisticRegression(alpha=1 / C, solver="newton-cg", tol=1e-10, **parameters)


@pytest.mark.parametrize("C", [0.3, np.inf])
@pytest.mark.parametrize("class_count", [2, 4])
def test_the_model_matches_scikit_learn(class_count, C):
    (X, y), parameters = make_data(class_count=class_count), {"C": C, "class_weight": {0: 2.0}}
    actual, expected = cl.LogisticRegression(**parameters).fit(X, y), build_reference(**parameters).fit(X, y)
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-6)
    np.testing.assert_allclose(actual.intercept_, expected.intercept_, atol=1e-6)
    np.testing.assert_allclose(actual.predict_log_proba(X), expected.predict_log_proba(X), atol=1e-6)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("case", ["many rows", "many sparse columns"])
def test_large_problems_match_scikit_learn(case, class_count):
    X, y = make_data(12_000, 10, class_count)
    if case == "many sparse columns":
        X, y = sp.random_array((300, 4000), density=0.01, rng=0, format="csr"), y[:300]
    model = cl.LogisticRegression().fit(X, y)
    np.testing.assert_allclose(
        model.predict_proba(X), build_reference().fit(X, y).predict_proba(X), atol=1e-3
    )
    assert len(pickle.dumps(model)) < 10_000 + 30 * model.coef_.size


@pytest.mark.parametrize("C", [2.0, np.inf])
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_both_forms_have_the_certified_value(form, class_count, C):
    X, y = make_data(40, class_count=class_count)
    value = cl.LogisticRegression(C=C).fit(X, y).kkt_.primal_objective
    named = cl.LogisticRegression(C=C, form=form, solver="CLARABEL")
    assert getattr(named, form)(X, y).solve("CLARABEL") == pytest.approx(value, rel=1e-6)
    assert named.fit(X, y).kkt_.primal_objective == pytest.approx(value, rel=1e-12)
    assert next(iter(named.solutions_.values())).raw_gap < 1e-4


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 999), st.integers(2, 3), st.sampled_from([1e-3, 1.0, 1e4, np.inf]), st.floats(0.02, 3))
def test_a_wrong_model_fails_with_a_bound_below_the_optimum(seed, class_count, C, error):
    X, y = make_data(class_count=class_count, seed=seed)
    model = cl.LogisticRegression(C=C).fit(X, y)
    w = (model.coef_.T + error * np.eye(3, len(model.coef_))).squeeze()
    report = cl.check_kkt(cl.LogisticRegression(C=C), X, y, w=w, b=model.intercept_.squeeze())
    assert not report.ok
    assert report.dual_objective <= model.kkt_.primal_objective * (1 + 1e-12) < report.primal_objective


@pytest.mark.parametrize("class_count", [2, 3])
def test_maximum_likelihood_ignores_units_offsets_and_repeated_columns(class_count):
    X, y = make_data(class_count=class_count)
    X = np.round(X * 64) / 64
    ill_conditioned_X = np.column_stack([X * [1e-9, 1e9, 1] + [0, 0, 1.7e9], X[:, 1], np.ones(len(X))])
    actual = cl.LogisticRegression(C=np.inf).fit(ill_conditioned_X, y).predict_proba(ill_conditioned_X)
    np.testing.assert_allclose(actual, build_reference(C=np.inf).fit(X, y).predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL", "gradient_descent"])
@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ([-2, -1, 0, 3, 4, 6], [0, 0, 0, 1, 1, 1], "separable and there is no penalty"),
        ([-2, -1, 1, 1, 4, 6], [0, 0, 0, 1, 1, 1], "quasi-separable"),
        ([0, 1, 2, 3, 8, 9], [0, 1, 0, 1, 2, 2], "quasi-separable"),
    ],
)
def test_separable_classes_are_rejected_without_a_penalty(x, y, cause, solver):
    with pytest.raises(cl.InfeasibleError, match=cause):
        cl.LogisticRegression(C=np.inf, solver=solver).fit(np.c_[x], y)


def test_a_minimal_overlap_is_not_rejected():
    X = np.c_[[-2, -1, 1 + 1e-6, 1, 4, 6]]
    assert cl.LogisticRegression(C=np.inf).fit(X, [0, 0, 0, 1, 1, 1]).kkt_.ok


@pytest.mark.parametrize("solver", ["gradient_descent", "sgd"])
@pytest.mark.parametrize("learner", [cl.LinearRegression, cl.LogisticRegression])
def test_descent_reaches_the_optimum_and_its_history_bounds_it(learner, solver):
    X, y = make_data(class_count=3)
    optimum, model = learner().fit(X, y).kkt_.primal_objective, learner(solver=solver).fit(X, y)
    objective, gap = model.history_["objective"], model.history_["gap"]
    assert list(model.history_["step"]) == list(range(model.n_iter_ + 1))
    assert objective[-1] == pytest.approx(optimum, rel=1e-6)
    assert (objective * (1 - gap) <= optimum * (1 + 1e-12)).all()


def test_one_step_is_the_learning_rate_times_the_mean_gradient():
    with pytest.warns(ConvergenceWarning):
        model = cl.LinearRegression(solver="gradient_descent", learning_rate=0.3, max_iter=1).fit(
            [[0], [1], [2]], [1, 2, 6]
        )
    assert (*model.coef_, model.intercept_) == pytest.approx((1.4, 0.9))


def test_the_seed_determines_the_history():
    X, y = make_data()
    histories = [
        cl.LogisticRegression(solver="sgd", random_state=seed).fit(X, y).history_ for seed in (1, 1, 2)
    ]
    assert histories[0] == histories[1] != histories[2]


@pytest.mark.parametrize("solver", ["gradient_descent", "sgd"])
@pytest.mark.parametrize("learner", [cl.LinearRegression, cl.LogisticRegression])
def test_divergence_names_the_learning_rate(learner, solver):
    with pytest.raises(cl.NotCertifiedError, match=r"diverged.*learning_rate=500"):
        learner(solver=solver, learning_rate=500).fit(*make_data())


@pytest.mark.parametrize(
    "parameters", [{"learning_rate": 0.1}, {"solver": "sgd", "solver_options": {"a": 1}}]
)
def test_an_argument_that_the_solver_cannot_use_is_rejected(parameters):
    with pytest.raises(ValueError, match=r"learning_rate|solver_options"):
        cl.LogisticRegression(**parameters).fit(*make_data())


def test_limits_warn_and_a_warm_start_resumes():
    X, y = make_data()
    with pytest.warns(ConvergenceWarning):
        model = cl.LogisticRegression(max_iter=1, warm_start=True).fit(X, y)
    assert not model.kkt_.ok
    assert model.set_params(max_iter=None).fit(X, y).fit(X, y).n_iter_ == 1


def test_one_contradiction_among_separable_rows_is_quasi_separation():
    X = np.random.default_rng(0).normal(size=(12, 8)) * np.logspace(-3, 3, 8)
    X[1] = X[0]
    with pytest.raises(cl.InfeasibleError, match="quasi-separable"):
        cl.LogisticRegression(C=np.inf).fit(X, np.arange(12) % 2, np.logspace(-3, 3, 12))


@pytest.mark.parametrize("class_count", [2, 3])
def test_no_penalty_is_maximum_likelihood_and_rejects_separable_classes(class_count):
    X, y = make_data(class_count=class_count)
    expected = linear_model.LogisticRegression(alpha=0, solver="newton-cg", tol=1e-12).fit(X, y)
    model = cl.LogisticRegression(penalty=None, C=3.0)
    assert model.fit(X, y).predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-7)
    with pytest.raises(cl.InfeasibleError, match="separable"):
        model.fit(np.column_stack([X, y == 0]), y)
