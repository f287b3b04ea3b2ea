"""NuSVC, NuSVR and OneClassSVM, against LIBSVM and Clarabel."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn import svm
from sklearn.base import clone, is_regressor
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import parametrize_with_checks

import convexlearn as cl

X, LABELS = make_blobs(60, centers=[[3, 3], [5, 4]], random_state=0)
TARGETS = {"NuSVC": LABELS, "NuSVR": np.sin(X[:, 0]) + 0.3 * np.cos(40 * X[:, 1]), "OneClassSVM": None}
each_learner = pytest.mark.parametrize("name", TARGETS)
each_kernel = pytest.mark.parametrize("kernel", ["linear", "rbf"])


def compute_scores(model, rows=X):
    return model.predict(rows) if is_regressor(model) else model.decision_function(rows)


@parametrize_with_checks([cl.NuSVC(), cl.NuSVR(), cl.OneClassSVM()])
def test_scikit_learn_estimator_checks(estimator, check):
    name = check.func.__name__
    if name == "check_class_weight_classifiers":
        # The check uses class weights of 1000 and 0.0001, for which the largest feasible nu is 3e-7.
        with pytest.raises(cl.InfeasibleError, match="e-07"):
            check(estimator)
    elif isinstance(estimator, cl.NuSVC) and "sample_weight_equivalence" in name:
        # The classes of this check are too imbalanced for the default nu.
        check(clone(estimator).set_params(nu=0.3))
    else:
        check(estimator)


@each_learner
@each_kernel
def test_every_form_and_solver_gives_libsvms_model(name, kernel):
    y, parameters = TARGETS[name], {"kernel": kernel, "nu": 0.47}
    reference = getattr(svm, name)(tol=1e-10, **parameters).fit(X, y)
    for form, solver in [("auto", "auto"), ("primal", "auto"), ("dual", "CLARABEL"), ("primal", "OSQP")]:
        model = getattr(cl, name)(form=form, solver=solver, **parameters).fit(X, y)
        assert compute_scores(model) == pytest.approx(compute_scores(reference), rel=1e-5, abs=1e-4)
        assert model.support_.tolist() == reference.support_.tolist()
        assert model.dual_coef_ == pytest.approx(reference.dual_coef_, abs=1e-3)
    for problem in (model.primal(X, y), model.dual(X, y)):
        assert problem.solve(cp.CLARABEL) == pytest.approx(model.kkt_.primal_objective, rel=1e-6)


@each_learner
@each_kernel
def test_check_kkt_passes_both_libraries_and_fails_another_nu(name, kernel):
    y = TARGETS[name]
    assert cl.check_kkt(getattr(cl, name)(kernel=kernel).fit(X, y), X, y)
    reference = getattr(svm, name)(kernel=kernel, tol=1e-10).fit(X, y)
    assert cl.check_kkt(reference, X, y, tol=1e-4)
    assert not cl.check_kkt(reference.set_params(nu=0.6), X, y, tol=1e-4)


@each_learner
def test_sample_weights_equal_repeated_rows(name):
    y, weight, model = TARGETS[name], np.arange(60) % 3, getattr(cl, name)(nu=0.47)
    repeated = clone(model).fit(X.repeat(weight, axis=0), None if y is None else y.repeat(weight))
    assert compute_scores(model.fit(X, y, weight)) == pytest.approx(compute_scores(repeated), abs=1e-8)


@each_learner
@each_kernel
def test_nu_may_be_one(name, kernel):
    model = getattr(cl, name)(nu=1, kernel=kernel).fit(X, TARGETS[name])
    assert model.kkt_.primal_objective == pytest.approx(
        model.primal(X, TARGETS[name]).solve(cp.CLARABEL), rel=1e-6
    )
    assert np.isfinite(compute_scores(model)).all()
    assert cl.check_kkt(model, X, TARGETS[name])


@each_learner
def test_a_warm_start_from_another_nu_reaches_the_same_model(name):
    y, model = TARGETS[name], getattr(cl, name)(nu=0.3, warm_start=True)
    for nu in (0.3, 0.77, 0.41):
        assert compute_scores(model.set_params(nu=nu).fit(X, y)) == pytest.approx(
            compute_scores(clone(model).fit(X, y)), abs=1e-6
        )


@each_kernel
def test_each_learner_equals_the_classical_one_at_its_fitted_c_or_epsilon(kernel):
    classifier = cl.NuSVC(kernel=kernel, nu=0.47).fit(X, LABELS)
    classical = svm.SVC(kernel=kernel, C=1 / classifier.rho_[0], tol=1e-10).fit(X, LABELS)
    assert compute_scores(classifier) == pytest.approx(compute_scores(classical), abs=1e-4)
    regressor = cl.NuSVR(kernel=kernel, nu=0.47).fit(X, TARGETS["NuSVR"])
    classical = svm.SVR(kernel=kernel, epsilon=regressor.epsilon_, tol=1e-10).fit(X, TARGETS["NuSVR"])
    assert compute_scores(regressor) == pytest.approx(compute_scores(classical), abs=1e-4)


def test_a_zero_width_tube_is_checked_from_its_coefficients():
    y = X @ [1.0, -2.0]
    model = cl.NuSVR(kernel="linear", C=10).fit(X, y)
    assert (model.epsilon_, *model.coef_[0]) == pytest.approx((0, 1, -2))
    assert cl.check_kkt(model, X, y)


def test_several_classes_follow_libsvm():
    rows, y = make_blobs([20, 25, 30], cluster_std=2, random_state=0)
    expected = svm.NuSVC(tol=1e-10, decision_function_shape="ovo").fit(rows, y).decision_function(rows)
    assert compute_scores(cl.NuSVC(decision_function_shape="ovo").fit(rows, y), rows) == pytest.approx(
        expected, abs=1e-4
    )


def test_an_infeasible_nu_names_the_largest_over_all_pairs():
    rows, y = make_blobs([10, 20, 3, 40], random_state=0)
    with pytest.raises(cl.InfeasibleError, match=r"0\.1395") as caught:
        cl.NuSVC(nu=0.9).fit(rows, y)
    assert caught.value.largest_nu == pytest.approx(6 / 43)
    assert cl.NuSVC(nu=caught.value.largest_nu).fit(rows, y).kkt_.ok
    assert cl.NuSVC(nu=1, class_weight="balanced").fit(rows, y).kkt_.ok


@pytest.mark.parametrize("method", [{}, {"form": "primal"}, {"solver": "CLARABEL"}])
def test_an_optimum_with_zero_weights_is_rejected(method):
    with pytest.raises(ValueError, match="w = 0"):
        cl.NuSVC(kernel="linear", nu=0.02, **method).fit(X, LABELS)
    with pytest.raises(ValueError, match="w = 0"):
        cl.NuSVC(nu=0.3, **method).fit(np.vstack([X, X]), np.concatenate([LABELS, 1 - LABELS]))
    with pytest.raises(ValueError, match="w = 0"):
        cl.OneClassSVM(kernel="linear", **method).fit(X - X.mean(axis=0))


def test_an_optimum_with_nearly_zero_weights_is_rejected():
    rows, y = make_blobs(1000, centers=[[0, 0], [1, 0]], random_state=0)
    with pytest.raises(ValueError, match="too small"):
        cl.NuSVC(nu=0.02).fit(rows, y)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_rows_on_the_boundary_are_inliers_in_any_batch(kernel):
    model = cl.OneClassSVM(kernel=kernel, nu=0.21).fit(X)
    boundary = X[model.roles_ == cl.Role.ON_MARGIN]
    assert set(model.predict(boundary)) == {model.predict(row[None])[0] for row in boundary} == {1}
    assert np.mean(model.fit_predict(X) == -1) <= 0.21 <= len(model.support_) / 60
    assert model.score_samples(X) == pytest.approx(
        svm.OneClassSVM(kernel=kernel, nu=0.21, tol=1e-10).fit(X).score_samples(X), rel=1e-5
    )
