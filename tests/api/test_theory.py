"""`cl.theory` against hand derivations, scikit-learn and Clarabel."""

import itertools
import math

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog
from sklearn.dummy import DummyRegressor
from sklearn.metrics import hinge_loss, log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import convexlearn as cl
from convexlearn import theory


def make_blobs(n=60, distance=1.0):
    rng = np.random.default_rng(0)
    y = np.arange(n) % 2
    return rng.normal(size=(n, 2)) + distance * y[:, None], np.array(["no", "yes"])[y]


def is_separable(features, labels):
    design = labels[:, None] * np.column_stack([features, np.ones(len(labels))])
    return linprog(np.zeros(design.shape[1]), -design, -np.ones(len(labels)), bounds=(None, None)).status == 0


def test_losses_by_hand():
    y, f = [1, -1], [0.5, 2.0]
    assert theory.zero_one_loss(["a", "b"], ["a", "a"]).tolist() == [0, 1]
    assert theory.squared_loss(y, f).tolist() == [0.25, 9]
    assert theory.absolute_loss(y, f).tolist() == [0.5, 3]
    assert theory.epsilon_insensitive_loss(y, f, 1).tolist() == [0, 2]
    assert theory.hinge_loss(y, f).tolist() == [0.5, 3]
    assert theory.logarithmic_loss([1, -1], [0, 1000]) == pytest.approx([math.log(2), 1000])
    with pytest.raises(ValueError, match="-1 and"):
        theory.hinge_loss([0, 1], f)
    with pytest.raises(ValueError, match="shape"):
        theory.squared_loss([[1], [2]], f)


def test_empirical_risk_agrees_with_scikit_learn():
    X, y = make_blobs()
    weight, svm = np.arange(60) % 3, cl.SVC().fit(X, y)
    f = svm.decision_function(X)
    assert theory.empirical_risk(svm, X, y) == pytest.approx(1 - svm.score(X, y))
    assert theory.empirical_risk(svm, X, y, "hinge", weight) == pytest.approx(
        hinge_loss(y, f, sample_weight=weight)
    )
    assert theory.empirical_risk(svm, X, y, "logarithmic") == pytest.approx(log_loss(y, 1 / (1 + np.exp(-f))))
    with pytest.raises(ValueError, match="not among"):
        theory.empirical_risk(svm, X, np.arange(60) % 2, "hinge")


@pytest.mark.parametrize(("model", "loss"), [(cl.SVC(C=3), "hinge"), (cl.SVR(C=3), "epsilon_insensitive")])
def test_structural_risk_is_the_primal_objective(model, loss):
    X, y = make_blobs()
    y = (y == "yes") * 1.0
    risk = theory.structural_risk(model.fit(X, y), X, y, loss, strength=1 / 180)
    assert 180 * risk == pytest.approx(model.primal(X, y).solve(cp.CLARABEL), rel=1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_shattering_agrees_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    degree, coef0 = [(1, 0), (2, 0), (2, 1)][seed % 3]
    X = rng.integers(-1, 2, (rng.integers(3, 4 + degree + coef0), 2)).astype(float)
    features = PolynomialFeatures((1 if coef0 else degree, degree), include_bias=False).fit_transform(X)
    labelings = (np.array([1, *rest]) for rest in itertools.product([-1, 1], repeat=len(X) - 1))
    expected = all(is_separable(features, labels) for labels in labelings)
    transformed = X * [1e-7, 3e5] + np.array([0.1, 1.7e12]) * (degree == 1 or coef0)
    poly = {"kernel": "poly", "degree": degree, "coef0": coef0}
    for rows, kernel in [
        (X, poly),
        (transformed, poly),
        (sp.csr_array(X), poly),
        (features @ features.T, {"kernel": "precomputed"}),
    ]:
        shattered, labeling = theory.shatters(rows, **kernel, return_labelling=True)
        assert shattered is expected
        assert labeling is None if expected else not is_separable(features, labeling)


def test_shattering_edge_cases():
    rng = np.random.default_rng(0)
    assert theory.shatters([[0.1, 0.3], [0.2, 0.6], [0.3, 0.9]]) is False
    assert theory.shatters([[0, 0], [1, 1e-9], [2, 0]]) is True
    assert theory.shatters([[0, 0], [1, 1 + 1e-9], [2, 2]]) is True
    assert theory.shatters(np.linspace(0, 1e-6, 5000)[:, None], kernel="rbf") is True
    assert theory.shatters([[1], [2], [1]], kernel="rbf") is False
    assert theory.shatters([[1], [2]], kernel="rbf", gamma=0) is False
    assert theory.shatters(rng.normal(size=(50_000, 3))) is False
    with pytest.raises(cl.TooLargeError, match="2,000 points"):
        theory.shatters(sp.eye_array(2001))


@pytest.mark.parametrize(
    ("d", "degree", "coef0", "h"), [(2, 1, 0, 3), (2, 2, 0, 4), (2, 2, 1, 6), (3, 3, 1, 20), (1, 4, 1, 5)]
)
def test_the_vc_dimension_is_attained(d, degree, coef0, h):
    X, kernel = np.random.default_rng(0).normal(size=(h + 1, d)), {"degree": degree, "coef0": coef0}
    assert theory.vc_dimension(d, "poly", **kernel) == h
    assert theory.shatters(X[:h], "poly", **kernel)
    assert not theory.shatters(X, "poly", **kernel)


def test_vc_bound_by_hand():
    # 2n/h = e² and η = 4/e³ leave √((3h + 3) / n).
    assert theory.vc_bound(0.25, 200 / math.e**2, 100, 4 / math.e**3) == pytest.approx(
        0.25 + math.sqrt(6 / math.e**2 + 0.03)
    )
    assert theory.vc_bound(0, 101, 100, 0.05) == theory.vc_bound(0, math.inf, 100, 0.05) == math.inf
    for arguments in [(1.5, 3, 9, 0.1), (0, 0, 9, 0.1), (0, 3, 9, 1), (math.nan, 3, 9, 0.1)]:
        with pytest.raises(ValueError, match="must be"):
            theory.vc_bound(*arguments)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e8)])
def test_enclosing_ball_matches_the_cone_program(scale, offset):
    X, center = make_blobs()[0], cp.Variable((1, 2))
    radius = cp.Problem(cp.Minimize(cp.max(cp.norm(X - np.ones((60, 1)) @ center, axis=1)))).solve(
        cp.CLARABEL
    )
    assert theory.enclosing_ball(X * scale + offset).radius == pytest.approx(radius * scale, rel=1e-6)


def test_balls_by_hand():
    assert theory.enclosing_ball(100 * np.eye(4), "rbf", gamma=1).radius == pytest.approx(math.sqrt(3 / 4))
    for kernel in ("linear", "rbf"):
        assert theory.enclosing_ball([[3, 4]], kernel).radius == 0
        assert theory.enclosing_ball([[3, 4]] * 3, kernel).radius == pytest.approx(0, abs=1e-7)


def test_model_bounds_by_hand():
    X, y = np.zeros((4, 9)), [0, 0, 1, 1]
    X[:, 0] = -2, -1, 1, 2
    weight = [4000, 1000, 1000, 4000]
    report = theory.model_bounds(cl.HardMarginSVC(kernel="linear").fit(X, y, weight), X, y, weight)
    assert (report.radius, report.margin, report.support_vector_bound) == pytest.approx((2, 2, 0.2))
    assert (report.vc_dimension, report.margin_dimension, report.vacuous) == (10, 5, ())
    assert report.radius_margin_bound == pytest.approx(
        math.sqrt((5 * math.log(4000) + 5 + math.log(80)) / 1e4)
    )


def test_model_bounds_with_a_kernel_on_strings():
    X, y = ["a", "aaa", "aaaa"], [0, 1, 1]
    model = cl.HardMarginSVC(kernel=lambda A, B: np.outer([*map(len, A)], [*map(len, B)])).fit(X, y)
    report = theory.model_bounds(model, X, y)
    assert (report.radius, report.margin, report.vc_dimension) == pytest.approx((1.5, 2, math.inf))


def test_the_report_of_an_rbf_model():
    X, y = make_blobs(30, 3)
    svm = cl.SVC(gamma=0.5).fit(X, y)
    report, K = theory.model_bounds(svm, X, y), rbf_kernel(X, gamma=0.5)
    assert 1 - cross_val_score(svm, X, y, cv=LeaveOneOut()).mean() <= report.support_vector_bound < 1
    assert "vc_bound" in report.vacuous
    assert "vacuous" in repr(report)
    assert "heuristic" in report._repr_html_()
    assert theory.model_bounds(cl.SVC(kernel="precomputed").fit(K, y), K, y).radius == pytest.approx(
        report.radius
    )
    with pytest.raises(ValueError, match="training data"):
        theory.model_bounds(svm, X[:9], y[:9])
    with pytest.raises(ValueError, match="two classes"):
        theory.model_bounds(cl.SVC().fit(X, np.arange(30) % 3), X, y)


def test_structural_risk_minimisation_finds_the_circle():
    X = np.random.default_rng(0).normal(size=(400, 2))
    y = (X**2).sum(axis=1) > 1.4
    kernels = [cl.SVC(kernel="poly", degree=q, coef0=1, C=10) for q in (1, 2, 3, 4)]
    selection = theory.structural_risk_minimisation(kernels, X, y)
    assert selection.best_model.degree == 2
    assert selection.table["h"].tolist() == [3, 6, 10, 15]
    assert selection.table["bound"] == pytest.approx(
        selection.table["empirical_risk"] + selection.table["confidence"]
    )
    assert not hasattr(kernels[0], "kkt_")
    pipelines = [
        make_pipeline(PolynomialFeatures(q, include_bias=False), cl.SVC(kernel="linear")) for q in (1, 2, 3)
    ]
    assert theory.structural_risk_minimisation(pipelines, X, y, np.ones(400)).table["h"].tolist() == [
        3,
        6,
        10,
    ]
    assert "heuristic" in repr(theory.structural_risk_minimisation([cl.SVC(C=0.1), cl.SVC()], X, y))
    assert "no guarantee" in repr(theory.structural_risk_minimisation([cl.SVC()], X, y, h="kernel"))


def test_variance_of_the_sample_mean():
    X, y = np.zeros((20, 1)), np.arange(20.0)
    result = theory.bias_variance(DummyRegressor(), X, y, X[:2], [11, 13], truth=[12, 12], n_resamples=600)
    assert result.variance == pytest.approx(y.var() / 20, rel=0.15)
    assert result.bias_squared == pytest.approx(2.5**2, rel=0.15)
    assert result.noise == 1
    assert result.error == pytest.approx(result.bias_squared + result.variance + result.noise)


def test_larger_c_lowers_bias_and_raises_variance():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 6, (120, 1))
    y = np.sin(X[:, 0]) + 0.2 * rng.normal(size=120)
    underfit, overfit, repeated = (
        theory.bias_variance(cl.LSSVR(C=C, gamma=1), X[:40], y[:40], X[40:], y[40:], n_resamples=15)
        for C in (0.01, 1000, 1000)
    )
    assert underfit.bias_squared > overfit.bias_squared
    assert underfit.variance < overfit.variance == repeated.variance


def test_search_has_the_bounds_of_its_best_estimator():
    X, y = make_blobs()
    steps = make_pipeline(PolynomialFeatures(2), cl.SVC(kernel="linear"))
    search = GridSearchCV(steps, {"svc__C": [0.1, 1]}, cv=2).fit(X, y)
    expected = theory.model_bounds(search.best_estimator_[-1], PolynomialFeatures(2).fit_transform(X), y)
    assert theory.model_bounds(search, X, y) == expected
