"""The robust SVM, against its dual, the plain SVM and perturbed rows."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import parametrize_with_checks

import convexlearn as cl

rng = np.random.default_rng(1)
X = rng.normal(size=(30, 3))
y = np.where(X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=30) > 0, 1, -1)
radii, error_bars = rng.uniform(0, 0.3, 30), np.array([0.5, 1.0, 4.0])
UNCERTAINTY_SETS = {"ball": (None, 2), "box": (error_bars, np.inf), "ellipsoid": (error_bars, 2)}


def build_model(uncertainty, **parameters):
    return cl.RobustSVC(
        kernel="linear", uncertainty=uncertainty, error_bars=UNCERTAINTY_SETS[uncertainty][0], **parameters
    )


@pytest.mark.parametrize("uncertainty", UNCERTAINTY_SETS)
def test_the_worst_perturbation_attains_the_reported_loss(uncertainty):
    model, (sigma, order) = build_model(uncertainty).fit(X, y, radius=radii), UNCERTAINTY_SETS[uncertainty]
    sigma = 1 if sigma is None else sigma

    def compute_hinge_loss(rows):
        return np.maximum(1 - y * model.decision_function(rows), 0)

    loss, perturbed_X = model.worst_case(X, y, radius=radii)
    assert_allclose(compute_hinge_loss(perturbed_X), model.slacks_, atol=1e-12)
    assert_allclose(loss, model.slacks_, atol=1e-12)
    assert_allclose(np.linalg.norm((perturbed_X - X) / sigma, order, axis=1), radii)
    assert model.kkt_.primal_objective == pytest.approx((model.coef_**2).sum() / 2 + loss.sum(), rel=1e-12)
    for step in np.random.default_rng(2).normal(size=(50, 3)):
        assert (
            compute_hinge_loss(X + np.outer(radii, sigma * step / np.linalg.norm(step, order)))
            <= loss + 1e-12
        ).all()


@pytest.mark.parametrize(
    "model", [*map(build_model, UNCERTAINTY_SETS), cl.RobustSVC(), cl.RobustSVC(kernel="poly")]
)
def test_both_forms_have_one_optimum(model):
    scores = model.set_params(form="primal").fit(X, y, radius=radii).decision_function(X)
    dual = model.dual(X, y, radius=radii)
    assert dual.solve(cp.CLARABEL) == pytest.approx(model.kkt_.primal_objective, rel=1e-7)
    assert_allclose(model.multipliers_["alpha"], dual.var_dict["alpha"].value, atol=1e-3)
    assert (model.multipliers_["alpha"][dual.var_dict["alpha"].value < 1e-5] == 0).all()
    assert_allclose(model.worst_case(X, y, radii).loss, model.slacks_, atol=1e-9)
    assert_allclose(
        model.set_params(form="dual").fit(X, y, radius=radii).decision_function(X), scores, atol=1e-9
    )


def test_a_radius_of_zero_is_the_plain_svm():
    model, plain = cl.RobustSVC(radius=0).fit(X, y), cl.SVC().fit(X, y)
    assert (model.dual_coef_ == plain.dual_coef_).all()
    assert model.solver_ == plain.solver_


def test_a_huge_radius_gives_zero_weights():
    model = build_model("ball", radius=50).fit(X[:10], [0, 1] * 5)
    assert not model.coef_.any()
    assert_allclose(model.intercept_interval_, [-1, 1])


def test_radii_follow_dropped_rows_and_pairs():
    labels, weights = np.arange(30) % 3 + 3 * (X[:, 0] > 0), np.arange(30) % 4
    labels = np.where(labels > 3, 3, labels % 2)
    rows = np.repeat(np.arange(30), weights * (labels != 1))
    pair = build_model("ball").fit(X[rows], labels[rows], radius=radii[rows])
    assert_allclose(
        build_model("ball").fit(X, labels, weights, radius=radii).pairs_[0, 3].w, pair.coef_[0], 1e-9
    )


@pytest.mark.parametrize(
    ("model", "fit_parameters", "message"),
    [
        (cl.RobustSVC(radius=-1), {}, "radius"),
        (cl.RobustSVC(), {"radius": -radii}, "non-negative"),
        (cl.RobustSVC(radius=0.2), {"radius": radii}, "not both"),
        (cl.RobustSVC(uncertainty="box", error_bars=error_bars), {}, "linear"),
        (cl.RobustSVC(kernel="linear", error_bars=error_bars), {}, "if and only if"),
        (cl.RobustSVC(kernel="linear", uncertainty="box", error_bars=[1, 2]), {}, "3 columns"),
    ],
)
def test_errors_name_their_cause(model, fit_parameters, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, **fit_parameters)


def test_too_many_rows_for_a_factor_are_rejected():
    with pytest.raises(cl.TooLargeError, match="4,000"):
        cl.RobustSVC().fit(np.arange(4001)[:, None], np.arange(4001) % 2)


@parametrize_with_checks([cl.RobustSVC()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_named_error_bars_are_matched_to_columns():
    frame = pd.DataFrame([[-2, -2], [2, 2]], columns=["precise", "noisy"])
    model = cl.RobustSVC(
        kernel="linear", uncertainty="box", error_bars=pd.Series({"noisy": 3.0, "precise": 1.0})
    )
    assert_allclose(model.fit(frame, [0, 1]).coef_, [[1, 0]], atol=1e-9)
    assert_allclose(model.worst_case(frame, [0, 1]).X[:, 0], [-1, 1])
    with pytest.raises(ValueError, match=r"differs in \['precise'\]"):
        model.set_params(error_bars={"noisy": 3.0}).fit(frame, [0, 1])


def test_an_inexact_dual_solver_adds_no_support_vectors():
    inexact = cl.RobustSVC(
        form="dual", solver="SCS", solver_options={"eps_abs": 1e-7, "eps_rel": 1e-7}, tol=1e-4
    )
    assert inexact.fit(X, y).support_.tolist() == cl.RobustSVC().fit(X, y).support_.tolist()
    assert len(inexact.support_) < len(X)
