"""Feature selection, metadata routing, and the classes and messages of exceptions."""

import pickle
import re

import cvxpy as cp
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline

import convexlearn as cl

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 5))
y = (X @ [2, 0, -2, 0, 0] + rng.normal(size=60) > 0).astype(int)
weights = rng.uniform(0.1, 3, 60)


def test_select_from_model_matches_scikit_learn():
    expected = SelectFromModel(linear_model.LogisticRegression()).fit(X, y).get_support()
    assert_array_equal(SelectFromModel(cl.LogisticRegression()).fit(X, y).get_support(), expected)


def test_select_from_model_keeps_the_nonzero_l1_coefficients():
    selector = SelectFromModel(cl.LogisticRegression(penalty="l1", C=0.2)).fit(X, y)
    assert_array_equal(selector.get_support(indices=True), [0, 2])


@pytest.mark.parametrize("learner", [cl.SVC, cl.SVR, cl.LogisticRegression, cl.LinearRegression])
def test_sample_weight_is_routed_by_default(learner):
    expected = learner().fit(X, y, weights)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(learner()).fit(X, y, sample_weight=weights)
        assert pipeline.score(X, y, sample_weight=weights) == expected.score(X, y, weights)
    assert_allclose(pipeline[-1].intercept_, expected.intercept_)


def test_explicit_request_overrides_the_default():
    with sklearn.config_context(enable_metadata_routing=True), pytest.raises(UnsetMetadataPassedError):
        make_pipeline(cl.SVC().set_fit_request(sample_weight=None)).fit(X, y, sample_weight=weights)


def test_separable_classes_raise_a_public_error():
    with pytest.raises(cl.SeparableError):
        cl.LogisticRegression(penalty=None).fit(X, X[:, 0] > 0)
    w = cp.Variable(5)
    loss = cp.sum(cp.logistic(-cp.multiply(np.sign(X[:, 0]), X @ w + cp.Variable())))
    with pytest.raises(cl.SeparableError):
        cl.solve(cp.Problem(cp.Minimize(loss)))


def test_unsupported_atom_raises_a_public_error_that_pickles():
    with pytest.raises(cl.UnsupportedAtomError, match="Cannot derive a dual") as caught:
        cl.dualize(cp.Problem(cp.Minimize(cp.lambda_sum_largest(cp.Variable((3, 3), symmetric=True), 2))))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("model", [cl.NuSVC(tol=1e-30), cl.OneClassSVM(tol=1e-30)])
def test_uncertified_error_does_not_name_a_missing_parameter(model):
    with pytest.raises(cl.NotCertifiedError) as caught:
        model.fit(X, y)
    assert not re.search(r"\bC\b", str(caught.value))
