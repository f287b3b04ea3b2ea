"""`PolynomialMap` and `mercer_check`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import polynomial_kernel, sigmoid_kernel
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import convexlearn as cl

X = np.random.default_rng(0).normal(size=(40, 3))


@parametrize_with_checks([cl.PolynomialMap(degree=2, coef0=1)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("degree", "coef0"), [(1, 0), (2, 0), (3, 1.5)])
def test_a_linear_svm_on_the_map_is_the_kernel_svm(degree, coef0):
    feature_map, y = cl.PolynomialMap(degree=degree, coef0=coef0), X[:, 0] * X[:, 1] + X[:, 2] > 0
    features = feature_map.fit_transform(X)
    assert features @ features.T == pytest.approx(
        polynomial_kernel(X, None, degree, 1 / (3 * X.var()), coef0)
    )
    expected = SVC(kernel="poly", degree=degree, coef0=coef0, tol=1e-9).fit(X, y).decision_function(X)
    assert make_pipeline(feature_map, cl.SVC(kernel="linear")).fit(X, y).decision_function(
        X
    ) == pytest.approx(expected, abs=1e-5)


def test_the_columns_are_named():
    feature_map = cl.PolynomialMap(degree=2, gamma=1, coef0=1).set_output(transform="pandas")
    row = feature_map.fit_transform(pd.DataFrame({"a": [2.0], "b": [3.0]})).iloc[0].to_dict()
    sqrt_two = np.sqrt(2)
    assert row == pytest.approx(
        {"1": 1, "a": 2 * sqrt_two, "b": 3 * sqrt_two, "a^2": 4, "a b": 6 * sqrt_two, "b^2": 9}
    )


def test_a_complex_or_oversized_map_is_rejected():
    with pytest.raises(ValueError, match="no real feature map"):
        cl.PolynomialMap(coef0=-1).fit(X)
    with pytest.raises(cl.TooLargeError):
        cl.PolynomialMap(degree=9).fit(np.eye(500))


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", lambda A, B: np.exp(A @ B.T)])
@pytest.mark.parametrize("scale", [1e-8, 1])
def test_kernels_meet_mercers_condition(kernel, scale):
    assert cl.mercer_check(X * scale, kernel)


@pytest.mark.parametrize("kernel", ["sigmoid", cl.Clipped("sigmoid")])
def test_the_witness_proves_that_the_sigmoid_kernel_is_indefinite(kernel):
    report, K = cl.mercer_check(X, kernel, gamma=1, coef0=1), sigmoid_kernel(X, gamma=1, coef0=1)
    assert not report
    assert report.witness @ K @ report.witness == pytest.approx(np.linalg.eigvalsh(K)[0])
    assert report.smallest_eigenvalue == pytest.approx(np.linalg.eigvalsh(K)[0])
    assert not cl.mercer_check(1e-20 * K, "precomputed")


def test_an_asymmetric_matrix_fails_and_an_oversized_one_is_rejected():
    report = cl.mercer_check([[2, 1], [0, 2]], "precomputed")
    assert not report
    assert "differ" in repr(report)
    with pytest.raises(cl.TooLargeError, match="6,000"):
        cl.mercer_check(np.zeros((6001, 1)))
