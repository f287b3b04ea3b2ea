"""Failed, time-limited, repeated and pickled fits."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from textbook import (
    KERNELS,
    LEARNERS,
    SOFT_LEARNERS,
    assert_kkt,
    build_model,
    compute_scores,
    make_multiclass_data,
    make_rows,
    make_training_data,
)

import convexlearn as cl


def test_a_failed_fit_leaves_the_estimator_unchanged():
    model, (X, y), inseparable = (
        cl.HardMarginSVC(kernel="linear"),
        make_rows(cl.HardMarginSVC),
        make_multiclass_data(60),
    )
    with pytest.raises(cl.InfeasibleError):
        model.fit(*inseparable)
    assert vars(model) == vars(cl.HardMarginSVC(kernel="linear"))
    model.fit(X, y)
    with pytest.raises(cl.InfeasibleError):
        model.fit(inseparable[0][:, :2], inseparable[1])
    assert model.classes_.tolist() == [-1, 1]
    assert_kkt(model, X, y)


def test_a_new_fit_removes_stale_attributes():
    model = cl.SVC(kernel="linear").fit(*make_rows(cl.SVC))
    model.set_params(kernel="rbf").fit(*make_multiclass_data(60))
    assert not hasattr(model, "coef_")
    assert not hasattr(model, "multipliers_")


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-9}], ids=str)
@pytest.mark.parametrize(
    ("estimator_class", "kernel", "solver", "n"),
    [
        (cl.SVC, "rbf", "auto", 1500),
        (cl.SVR, "linear", "auto", 1500),
        (cl.SVC, "linear", "auto", 60),
        (cl.HardMarginSVC, "rbf", "auto", 1500),
        (cl.HardTubeSVR, "linear", "auto", 60),
        (cl.LSSVR, "rbf", "conjugate_gradients", 1500),
        (cl.SVC, "rbf", "OSQP", 60),
        (cl.SVC, "rbf", "CLARABEL", 60),
        (cl.SVC, "rbf", "SCS", 60),
        (cl.SVC, "rbf", "HIGHS", 60),
    ],
)
def test_a_limit_warns_and_leaves_a_usable_uncertified_model(estimator_class, kernel, solver, n, limit):
    X, y = make_rows(estimator_class, n=n)
    with pytest.warns(ConvergenceWarning, match="max_iter or max_time") as caught:
        model = build_model(estimator_class, kernel, solver=solver, **limit).fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert not model.kkt_.ok
    assert np.isfinite(compute_scores(model, X)).all()
    assert solver == "HIGHS" or model.n_iter_ <= limit.get("max_iter", np.inf)  # HiGHS counts one more


def test_an_unreachable_tolerance_is_an_error_with_a_report():
    with pytest.raises(cl.NotCertifiedError, match="increase tol") as caught:
        cl.SVC(tol=1e-40).fit(*make_rows(cl.SVC))
    assert pickle.loads(pickle.dumps(caught.value)).report.passing_tol < 1e-10


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("estimator_class", LEARNERS)
def test_a_pickle_predicts_the_same(estimator_class, kernel):
    X, y = make_training_data(estimator_class, kernel)
    model = build_model(estimator_class, kernel, form="primal", solver="CLARABEL").fit(X, y)
    expected = compute_scores(model, X)
    unpickled = pickle.loads(pickle.dumps(model))
    assert_array_equal(compute_scores(unpickled, X), expected)
    assert unpickled.kkt_ == model.kkt_


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "callable"])
def test_a_pickle_holds_the_support_vectors_and_no_other_row(kernel):
    X, y = make_rows(cl.HardMarginSVC, n=300)
    model = build_model(cl.SVC, kernel).fit(X, y)
    model.predict(X)
    stored = pickle.dumps(model)
    assert [row for row in range(len(X)) if X[row, 0].tobytes() in stored] == sorted(model.support_)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("estimator_class", LEARNERS)
def test_a_warm_start_reaches_the_optimum(estimator_class, kernel):
    model = build_model(estimator_class, kernel, warm_start=True)
    for n, d, seed, C in [(24, 3, 0, 2), (24, 3, 0, 0.01), (24, 5, 1, 50), (30, 3, 2, 1)]:
        X, y = make_rows(estimator_class, n, d, seed)
        model.set_params(**({"C": C} if estimator_class in SOFT_LEARNERS else {}))
        assert_kkt(model.fit(X, y), X, y)


@pytest.mark.parametrize(
    ("estimator_class", "kernel"), [(cl.SVC, "rbf"), (cl.SVR, "rbf"), (cl.SVC, "linear")]
)
def test_a_warm_start_saves_iterations(estimator_class, kernel):
    X, y = make_rows(estimator_class, n=2000, d=6)
    model = build_model(estimator_class, kernel, warm_start=True).fit(X, y)
    cold_iterations, expected = model.n_iter_, compute_scores(model, X)
    assert model.fit(X, y).n_iter_ < cold_iterations
    assert_allclose(compute_scores(model, X), expected, atol=1e-4)


@pytest.mark.parametrize(
    "data", [make_rows(cl.SVC, n=1500), make_multiclass_data(60)], ids=["binary", "multiclass"]
)
def test_only_verbose_prints(data, capfd):
    for solver in ("auto", "OSQP", "CLARABEL", "SCS", "HIGHS"):
        cl.SVC(solver=solver).fit(data[0][:30], data[1][:30])
    silent_model = cl.SVC().fit(*data)
    assert capfd.readouterr() == ("", "")
    verbose_model = cl.SVC(verbose=True).fit(*data)
    out, err = capfd.readouterr()
    assert not out
    assert "100%" in err
    assert "gap" in err
    assert_array_equal(verbose_model.dual_coef_, silent_model.dual_coef_)


def test_osqp_is_silent_when_no_constraint_is_active(capfd):
    cl.HardTubeSVR(solver="OSQP", form="primal").fit([[0], [1]], [0, 0.1])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize(
    ("scale", "C", "weight"),
    [(1e90, 1, 1), (1e-160, 1, 1), (1, 1e300, 1), (1, 1e-300, 1), (1, 1e200, 1e200), (1, 1, 1e-320)],
)
@pytest.mark.parametrize("estimator_class", [cl.SVC, cl.SVR, cl.LSSVR])
def test_extreme_magnitudes_give_a_model_or_an_error_without_warnings(
    estimator_class, scale, C, weight, kernel
):
    X, y = make_rows(estimator_class, n=12)
    with warnings.catch_warnings(action="error"):
        try:
            model = estimator_class(kernel=kernel, C=C).fit(X * scale, y, np.full(12, weight))
        except cl.NotCertifiedError, cl.InfeasibleError:
            return
        except ValueError as error:
            if "float64" in str(error):
                return
            raise
        assert np.isfinite(compute_scores(model, X * scale)).all()
