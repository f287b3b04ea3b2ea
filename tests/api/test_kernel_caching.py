"""Fits that cache or approximate the kernel matrix reach the same optimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel

import convexlearn as cl


@pytest.mark.parametrize("cache_size", [0.5, 1024])
@pytest.mark.parametrize("class_count", [2, 3])
def test_fits_on_many_columns_match_libsvm_for_any_cache_size(class_count, cache_size):
    X, y = make_classification(1200, 100, n_informative=10, n_classes=class_count, random_state=0)
    parameters = {"C": 3, "decision_function_shape": "ovo"}
    actual = cl.SVC(cache_size=cache_size, **parameters).fit(X, y).decision_function(X)
    assert_allclose(actual, svm.SVC(tol=1e-8, **parameters).fit(X, y).decision_function(X), atol=1e-4)


def test_a_large_c_on_one_column_uses_a_low_rank_start():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 1))
    y = np.where(X[:, 0] + rng.normal(size=3000) > 0, 1, -1)
    model = cl.SVC(C=1e5, gamma=1).fit(X, y)
    beta, vectors = model.dual_coef_[0], model.support_vectors_
    squared_norm, scores = beta @ rbf_kernel(vectors, gamma=1) @ beta, rbf_kernel(X, vectors, gamma=1) @ beta
    primal = squared_norm / 2 + 1e5 * np.maximum(1 - y * (scores + model.intercept_), 0).sum()
    assert primal == pytest.approx(np.abs(beta).sum() - squared_norm / 2, rel=1e-6)
    assert model.n_iter_ < 1e5  # SMO from zero takes millions of steps
