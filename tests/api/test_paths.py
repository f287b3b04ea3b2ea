"""Paths of C and warm starts give the optima of separate fits."""

import math

import numpy as np
import pytest
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification, make_moons

import convexlearn as cl

X, THREE = make_classification(90, 5, n_informative=4, n_redundant=0, n_classes=3, random_state=0)
TWO = THREE > 0


def compute_scores(model, rows=X):
    return getattr(model, "decision_function", model.predict)(rows)


def test_table_matches_the_closed_form_for_two_points():
    # With rows ±1, α = min(C, ½), w = 2α, and the objective is 2α − 2α².
    result = cl.path(cl.SVC(kernel="linear"), [[-1], [1]], [0, 1], C=[math.inf, 0.125, 0.25])
    np.testing.assert_allclose(result["objective"], [0.5, 0.21875, 0.375])
    np.testing.assert_allclose(result["margin"], [2, 8, 4])
    assert [row[-3:] for row in result.rows] == [(2, 2, 0), (2, 0, 2), (2, 0, 2)]
    assert [model.C for model in result[1:].models] == [0.125, 0.25]


@pytest.mark.parametrize(
    "model",
    [
        *(cl.SVC(), cl.SVC(kernel="linear"), cl.SVC(loss="squared_hinge"), cl.SVC(kernel="sigmoid")),
        *(cl.SVR(), cl.NuSVR(), cl.LSSVC(), cl.LogisticRegression(), cl.RobustSVC(kernel="linear")),
    ],
    ids=repr,
)
def test_path_matches_separate_fits(model):
    weight = np.arange(90) % 4
    result = cl.path(model, X, THREE, C=np.array([3, 0.1, 300, 1]), sample_weight=weight)
    assert not hasattr(model, "kkt_")
    for row, fitted in zip(result, result.models, strict=True):
        expected = clone(model).set_params(C=row["C"]).fit(X, THREE, weight)
        assert fitted.kkt_.ok
        assert row["objective"] == pytest.approx(expected.kkt_.primal_objective, rel=2e-6)
        np.testing.assert_allclose(compute_scores(fitted), compute_scores(expected), atol=1e-5)


def test_side_data_reach_every_fit():
    model = cl.SVC(kernel="linear", constraints={"fair": cl.constraints.Fairness(0.0)})
    for fitted in cl.path(model, X, TWO, C=[1, 10], group=X[:, 0]).models:
        assert abs(np.cov(compute_scores(fitted), X[:, 0])[0, 1]) < 1e-7


@pytest.mark.parametrize(
    ("model", "C"), [(cl.NuSVC(), [1]), (svm.SVC(), [1]), *((cl.SVC(), C) for C in ([], 1, [1, -1], ["1"]))]
)
def test_invalid_arguments_raise(model, C):
    with pytest.raises(ValueError, match="C"):
        cl.path(model, X, TWO, C=C)


def test_a_warm_start_saves_iterations():
    rows, y = make_moons(2000, noise=0.35, random_state=0)
    warm = cl.SVC(C=10, warm_start=True).fit(rows, y)
    cold_iterations = warm.n_iter_
    assert warm.fit(rows, y).n_iter_ < cold_iterations / 10


@pytest.mark.parametrize(
    "model",
    [cl.SVC(), cl.SVR(), cl.NuSVC(nu=0.3), cl.NuSVR(), cl.OneClassSVM(), cl.LSSVC(), cl.LogisticRegression()],
    ids=repr,
)
def test_a_warm_start_is_safe_after_any_change(model):
    warm = clone(model).set_params(warm_start=True)
    for rows, y, change in [
        (X, THREE, {}),
        (X, TWO, {"C": 500}),
        (X[::-1], ~TWO, {"C": 50}),
        (X[:40, :2] * 100, THREE[:40], {"C": 0.01}),
        (X + 3, THREE, {"kernel": "poly", "C": 0.1}),
        (X + 3, TWO, {"kernel": "rbf", "gamma": 3.0, "nu": 0.1}),
    ]:
        warm.set_params(**{name: x for name, x in change.items() if name in warm.get_params()})
        cold = clone(warm).fit(rows, y)
        np.testing.assert_allclose(
            compute_scores(warm.fit(rows, y), rows), compute_scores(cold, rows), atol=1e-5, rtol=1e-6
        )


def test_calibrated_probabilities_are_those_of_libsvm():
    actual, expected = (
        CalibratedClassifierCV(model, ensemble=False).fit(X, THREE).predict_proba(X)
        for model in (cl.SVC(), svm.SVC(tol=1e-9))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [cl.HardMarginSVC(gamma=1.0), cl.NuSVC(), cl.LSSVC(), cl.Perceptron(), cl.LogisticRegression()],
    ids=repr,
)
def test_every_classifier_can_be_calibrated(model):
    probabilities = CalibratedClassifierCV(model, cv=3).fit(X, TWO).predict_proba(X)[:, 1]
    assert probabilities[TWO].mean() > probabilities[~TWO].mean() + 0.1
