"""Custom constraints and penalties, against explicit CVXPY problems and finite differences."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import convexlearn as cl
from convexlearn.constraints import Bounds, Fairness, Signs

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 4))
target = X[:, 0] - X[:, 1] + 0.7 * rng.normal(size=40)
y = np.where(target > 0, 1, -1)
group = (X[:, 0] + rng.normal(size=40) > 0).astype(int)
frame = pd.DataFrame(X, columns=["age", "debt", "height", "luck"])


def build_linear_model(learner=cl.SVC, **parameters):
    return learner(kernel="linear", **parameters)


def compute_covariance(scores, groups, weights=None):
    return np.cov(scores, groups, ddof=0, aweights=weights)[0, 1]


@pytest.mark.parametrize(
    ("penalty", "constraint"),
    [
        (lambda w: cp.sum_squares(w) / 2, lambda w, b: [w >= 0, b == 0.25]),
        (cp.norm_inf, lambda w, b: [cp.sum(w) == 1]),
        (cp.norm2, lambda w, b: [cp.norm2(w[:2]) + b <= 0.5]),
    ],
)
@pytest.mark.parametrize("offset", [0, 30])
def test_the_optimum_is_that_of_the_explicit_problem(penalty, constraint, offset):
    w, b, rows = cp.Variable(4), cp.Variable(), X + np.array([0, 0, offset, 0])
    hinge = cp.sum(cp.pos(1 - cp.multiply(y, rows @ w + b)))
    optimum = cp.Problem(cp.Minimize(penalty(w) + hinge), constraint(w, b)).solve(cp.CLARABEL)
    model = build_linear_model(
        penalty=lambda v: penalty(v.w), constraints={"custom": lambda v: constraint(v.w, v.b)}
    )
    assert model.fit(rows, y).kkt_.primal_objective == pytest.approx(optimum, rel=1e-7)
    assert_allclose(model.decision_function(rows), rows @ w.value + b.value, atol=1e-3)
    assert model.primal(rows, y).solve(cp.CLARABEL) == pytest.approx(optimum, rel=1e-7)
    assert model.primal(rows, y).constraints[-1].label == "custom"
    assert model.dual(rows, y).solve(cp.CLARABEL) == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("learner", [cl.SVC, cl.SVR, cl.LSSVC, cl.LSSVR, cl.RobustSVC])
@pytest.mark.parametrize(
    "build_constraint",
    [
        lambda t: lambda v: v.w[1] >= -t,
        lambda t: lambda v: v.w[0] == 0.1 + t,
        lambda t: lambda v: cp.norm2(v.w) <= 0.3 + t,
        lambda t: Fairness(0.02 + t),
    ],
)
def test_a_shadow_price_is_the_slope_of_the_objective(learner, build_constraint):
    def fit_model(t):
        constraints = {"custom": build_constraint(t), "inactive": Fairness(100)}
        return build_linear_model(learner, constraints=constraints).fit(X, y, group=group)

    decrease = (fit_model(-1e-6).kkt_.primal_objective - fit_model(1e-6).kkt_.primal_objective) / 2e-6
    assert decrease > 0.1
    assert fit_model(0).shadow_prices_ == {"custom": pytest.approx(decrease, rel=1e-5), "inactive": 0}


@pytest.mark.parametrize(
    ("form", "solver"), [("auto", "auto"), ("primal", "HIGHS"), ("primal", "SCS"), ("dual", "auto")]
)
def test_l1_has_exact_zeros_and_the_value_of_its_linear_program(form, solver):
    signed = y[:, None] * X
    cost = np.r_[np.ones(8), 0, np.full(40, 0.2)]
    rows = -np.c_[signed, -signed, y, np.eye(40)]
    expected = linprog(cost, rows, -np.ones(40), bounds=[(0, None)] * 8 + [(None, None)] + [(0, None)] * 40)
    model = build_linear_model(penalty="l1", C=0.2, form=form, solver=solver).fit(X, y)
    assert (model.coef_ == 0).any()
    assert_allclose(model.coef_[0], expected.x[:4] - expected.x[4:8], rtol=1e-9)
    assert_allclose(model.multipliers_["alpha"], -expected.ineqlin.marginals, rtol=1e-8)
    assert model.dual(X, y).solve(cp.CLARABEL) == pytest.approx(expected.fun, rel=1e-7)


def test_the_elastic_net_matches_scikit_learn():
    expected = ElasticNet(alpha=0.2, l1_ratio=0.7, tol=1e-14).fit(X, target)
    model = build_linear_model(cl.LSSVR, C=1 / (0.2 * 40), penalty="elasticnet", l1_ratio=0.7).fit(X, target)
    assert (model.coef_ == 0).any()
    assert_allclose(model.coef_[0], expected.coef_, rtol=1e-9)


def test_the_squared_hinge_is_a_hard_margin_with_a_ridge():
    K = rbf_kernel(X, gamma=0.3)
    expected = SVC(kernel="precomputed", C=1e6, tol=1e-9).fit(K + np.eye(40) / 4, y)
    model = cl.SVC(loss="squared_hinge", C=2, gamma=0.3).fit(X, y)
    assert_allclose(model.decision_function(X), expected.decision_function(K), atol=1e-5)
    assert model.primal(X, y).solve(cp.CLARABEL) == pytest.approx(model.kkt_.dual_objective, rel=1e-7)
    assert model.form_ == "dual"


@pytest.mark.parametrize("model", [cl.SVC(), cl.SVR(), cl.HardMarginSVC(), cl.HardTubeSVR(), cl.LSSVC()])
def test_an_inactive_constraint_changes_nothing(model):
    plain = clone(model).fit(X, y)
    inactive = clone(model).set_params(constraints={"inactive": lambda v: v.scores <= 100}).fit(X, y)
    assert_allclose(inactive.dual_coef_, plain.dual_coef_, rtol=1e-6)
    assert_allclose(inactive.slacks_, plain.slacks_, atol=1e-8)
    assert (inactive.roles_ == plain.roles_).all()


def test_a_constraint_narrows_the_interval_of_the_intercept():
    model = build_linear_model(C=1 / 16, constraints={"low": lambda v: v.b <= -1})
    model.fit([[-9], [1], [2], [4], [5], [20]], [0, 0, 0, 1, 1, 1])
    assert_allclose([*model.intercept_interval_, *model.intercept_], [-1.375, -1, -1.1875])


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_fairness_bounds_the_covariance_of_the_scores(kernel):
    weights, names = np.arange(40) % 3, np.array(["a", "b", "c"])[group + (X[:, 0] > 1)]
    model = cl.SVC(kernel=kernel, constraints={"fair": Fairness(0.01, "sex")})
    scores = model.fit(X, y, weights, sex=pd.Series(names)).decision_function(X)
    assert max(abs(compute_covariance(scores, names == name, weights)) for name in "abc") == pytest.approx(
        0.01
    )
    assert (pickle.loads(pickle.dumps(model)).decision_function(X) == scores).all()


def test_signs_and_bounds_are_exact_and_take_column_names():
    constraints = {
        "sign": Signs({"debt": 1}),
        "box": Bounds(upper={"age": 0.3}),
        "f": lambda v: v.w["luck"] == 0,
    }
    model = build_linear_model(constraints=constraints).fit(frame, y)
    assert model.coef_[0, [0, 1, 3]].tolist() == [0.3, 0, 0]
    dropped = pickle.loads(pickle.dumps(model.set_params(constraints=None)))
    assert (dropped.predict(frame) == model.predict(frame)).all()


@pytest.mark.parametrize("routing", [False, True])
def test_side_data_follow_the_folds(routing):
    svm = build_linear_model(constraints={"fair": Fairness()})
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(StandardScaler(), svm.set_fit_request(group=True) if routing else svm)
        params = {"group" if routing else "svc__group": group}
        folds = cross_validate(
            pipeline, X, y, cv=2, params=params, return_estimator=True, return_indices=True
        )
        search = GridSearchCV(pipeline, {"svc__constraints__fair__bound": [0.01, 0.1]}, cv=2).fit(
            X, y, **params
        )
    for fitted, rows in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        assert compute_covariance(fitted.decision_function(X[rows]), group[rows]) == pytest.approx(
            0, abs=1e-12
        )
    (best,) = search.best_params_.values()
    assert compute_covariance(search.decision_function(X), group) == pytest.approx(best)
    assert svm.constraints["fair"].bound == 0


@pytest.mark.parametrize("high", [lambda v: v.w[0] >= 1, lambda v: cp.norm2(v.w - 2) <= 1])
def test_contradictory_constraints_are_named(high):
    constraints = {"high": high, "unrelated": lambda v: v.b <= 5, "low": lambda v: cp.abs(v.w[0]) <= 0.5}
    with pytest.raises(cl.InfeasibleError, match="'high', 'low'") as caught:
        build_linear_model(constraints=constraints).fit(X, y)
    assert caught.value.constraints == ("high", "low")


@pytest.mark.parametrize(
    ("model", "fit_parameters", "error", "message"),
    [
        (
            build_linear_model(constraints={"outside": lambda v: cp.norm2(v.w) >= 1}),
            {},
            cl.NotConvexError,
            "'outside'",
        ),
        (build_linear_model(penalty=lambda v: -cp.norm1(v.w)), {}, cl.NotConvexError, "penalty"),
        (
            build_linear_model(constraints={"nonnegative": lambda v: v.w["dept"] >= 0}),
            {},
            ValueError,
            "nearest are 'debt'",
        ),
        (cl.SVC(constraints={"nonnegative": Signs()}), {}, ValueError, "no explicit features"),
        (cl.SVC(penalty="l1"), {}, ValueError, "no explicit features"),
        (
            build_linear_model(constraints={"boolean": lambda v: True}),
            {},
            ValueError,
            "must return a CVXPY constraint",
        ),
        (build_linear_model(constraints={"margin": Signs()}), {}, ValueError, "cannot be named"),
        (cl.LogisticRegression(penalty="l1", solver="sgd"), {}, ValueError, "cannot solve this kind"),
        (build_linear_model(l1_ratio=0.5), {}, ValueError, "if and only if"),
        (build_linear_model(constraints={"fair": Fairness()}), {}, ValueError, "'group' is required"),
        (build_linear_model(constraints={"fair": Fairness()}), {"group": group[1:]}, ValueError, "40 rows"),
        (
            build_linear_model(constraints={"nonnegative": Signs()}),
            {"group": group},
            ValueError,
            "nothing in its problem uses",
        ),
        (build_linear_model(cl.HardMarginSVC, penalty="l1"), {}, cl.InfeasibleError, "not separable"),
        (build_linear_model(penalty=lambda v: -1e3 * v.w[0]), {}, ValueError, "unbounded"),
    ],
)
def test_errors_name_their_cause(model, fit_parameters, error, message):
    with pytest.raises(error, match=message):
        model.fit(frame, y, **fit_parameters)


def test_several_classes_take_a_named_penalty_but_no_constraints():
    labels = np.digitize(target, [-0.7, 0.7])
    pair = build_linear_model(penalty="l1").fit(X[labels != 1], labels[labels != 1])
    assert_allclose(build_linear_model(penalty="l1").fit(X, labels).pairs_[0, 2].w, pair.coef_[0])
    with pytest.raises(ValueError, match="OneVsRestClassifier"):
        build_linear_model(constraints={"nonnegative": Signs()}).fit(X, labels)


@pytest.mark.parametrize("constraint", [Signs(), lambda v: cp.norm2(v.w) <= 0.3])
def test_a_suboptimal_or_truncated_model_is_not_certified(constraint):
    model = build_linear_model(constraints={"custom": constraint})
    assert cl.check_kkt(clone(model).fit(X, y), X, y).ok
    for w in (build_linear_model().fit(X, y).coef_[0], clone(model).fit(X, y).coef_[0] * 0.99):
        assert not cl.check_kkt(model, X, y, w=w, b=0.0).ok
    with pytest.warns(ConvergenceWarning):
        assert not model.set_params(max_iter=2).fit(X, y).kkt_.ok


@pytest.mark.parametrize("C", [1e-6, 1, 1e7])
def test_units_and_offsets_do_not_change_a_problem_that_ignores_them(C):
    def fit_model(units, offset):
        model = build_linear_model(C=C, penalty=lambda v: cp.norm1(cp.multiply(units, v.w)) * C)
        return model.set_params(constraints={"box": Bounds(-0.5 / units, 0.7 / units)}).fit(
            X * units + offset, y
        )

    units = np.array([1e6, 1e-7, 1, 1e3])
    assert_allclose(
        fit_model(units, [1.7e9, 0, 0, 0]).coef_ * units, fit_model(np.ones(4), 0).coef_, rtol=1e-8
    )


@pytest.mark.parametrize("labels", [y, np.digitize(target, [-0.7, 0.7])])
def test_l1_logistic_regression_matches_scikit_learn(labels):
    rows = X + np.array([0, 0, 8, 0])
    expected = LogisticRegression(
        alpha=1 / 0.3, l1_ratio=1, solver="saga", tol=1e-12, max_iter=10**4, random_state=0
    )
    expected.fit(X, labels)
    model = cl.LogisticRegression(C=0.3, penalty="l1").fit(rows, labels)
    assert (model.coef_ == 0).any()
    assert_allclose(model.coef_, expected.coef_, rtol=1e-7)
    assert_allclose(model.predict_proba(rows), expected.predict_proba(X), rtol=1e-7)
    assert labels is y or model.intercept_.sum() == pytest.approx(0, abs=1e-12)
    assert cl.check_kkt(model, rows, labels).ok


@pytest.mark.parametrize("labels", [y, np.digitize(target, [-0.7, 0, 0.7])])
@pytest.mark.parametrize("ratio", [1.0, 0.6])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_newton_reaches_clarabels_sparse_logistic_optimum(labels, ratio, container):
    rows, weight = (
        container(np.column_stack([X * [1e3, 1, 1e-2, 1] + 50, X[:, 1], 0 * y])),
        1 + np.arange(40) % 3,
    )
    model = cl.LogisticRegression(penalty="elasticnet", l1_ratio=ratio).fit(rows, labels, weight)
    expected = clone(model).set_params(solver="CLARABEL").fit(rows, labels, weight)
    assert (model.solver_, expected.solver_) == ("newton", "CLARABEL")
    assert model.kkt_.primal_objective == pytest.approx(expected.kkt_.primal_objective, rel=1e-9)
    assert_allclose(model.predict_proba(rows), expected.predict_proba(rows), atol=1e-6)


@pytest.mark.parametrize("labels", [y, np.digitize(target, [-0.7, 0.7])])
@pytest.mark.parametrize("ratio", [1.0, 0.6])
def test_the_sparse_logistic_certificate_brackets_the_optimum_from_any_point(labels, ratio):
    model = cl.LogisticRegression(penalty="elasticnet", l1_ratio=ratio).fit(X, labels)
    optimum, generator = model.primal(X, labels).solve("CLARABEL"), np.random.default_rng(0)
    w, b = model.coef_, model.intercept_
    for size in (1e-2, 1, 1e3):
        noisy_w, noisy_b = (part + size * generator.normal(size=part.shape) for part in (w, b))
        report = cl.check_kkt(model, X, labels, w=noisy_w, b=noisy_b)
        assert not report.ok
        assert report.dual_objective <= optimum <= report.primal_objective


def test_bounds_take_a_series_by_its_labels():
    lower = pd.Series({"luck": 0.5, "debt": 0.25})
    model = cl.LinearRegression(constraints={"lower": Bounds(lower)}).fit(frame, target)
    assert_allclose(model.coef_[[3, 1]], lower)


def test_signed_least_squares_matches_scikit_learn():
    expected = LinearRegression(positive=True).fit(X, target)
    model = cl.LinearRegression(constraints={"nonnegative": Signs()}).fit(X, target)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9)
    assert_allclose(model.shadow_prices_["nonnegative"], (expected.predict(X) - target) @ X, atol=1e-9)


def test_a_penalized_perceptron_is_an_svm():
    assert_allclose(
        cl.Perceptron(penalty="l2").fit(X, y).coef_, build_linear_model().fit(X, y).coef_, rtol=1e-9
    )


@pytest.mark.slow
def test_too_many_nonzero_l1_coefficients_are_rejected():
    # Each row has its own column, so a weak penalty leaves all 9000 coefficients nonzero.
    with pytest.raises(cl.TooLargeError, match=r"4,?000.* C\b"):
        cl.LogisticRegression(penalty="l1", C=1000).fit(sp.eye_array(9000, format="csr"), np.arange(9000) % 2)
