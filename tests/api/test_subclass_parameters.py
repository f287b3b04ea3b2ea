"""A subclass's parameters and defaults reach the problem that is solved."""

import pickle
from dataclasses import field

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import convexlearn as cl

X, y = make_classification(40, 6, random_state=0)


@pytest.mark.parametrize("is_annotated", [True, False])
@pytest.mark.parametrize(
    ("base", "defaults"),
    [
        (cl.SVC, {"kernel": "linear", "penalty": "l1", "C": 0.2}),
        (cl.LSSVR, {"kernel": "linear", "penalty": None}),
        (cl.LinearRegression, {"penalty": "l2"}),
        (cl.LinearRegression, {"penalty": lambda v: 5 * cp.norm1(v.w)}),
        (cl.LogisticRegression, {"penalty": "elasticnet", "l1_ratio": 0.5}),
        (cl.Perceptron, {"penalty": "l2"}),
        (cl.NuSVC, {"kernel": "linear", "nu": 0.8}),
    ],
)
def test_overridden_default_equals_the_argument(base, defaults, is_annotated):
    annotations = dict.fromkeys(defaults, object) if is_annotated else {}
    model = type("Subclass", (base,), defaults | {"__annotations__": annotations})()
    assert repr(model) == "Subclass()"
    assert_allclose(clone(model).fit(X, y).coef_, base(**defaults).fit(X, y).coef_, atol=1e-6)


def test_defaults_follow_the_method_resolution_order():
    class LinearMixin:
        kernel = "linear"
        class_weight = {0: 2}  # noqa: RUF012

    class Loose(cl.SVC):
        tol = 1e-3

    class Weak(cl.SVC):
        C: float = 0.1

    class Combined(LinearMixin, Loose, Weak):
        pass

    expected = cl.SVC(kernel="linear", class_weight={0: 2}, tol=1e-3, C=0.1).get_params()
    assert Combined().get_params() == expected
    assert Combined(C=3).C == 3
    assert cl.SVC().C == 1


def test_override_survives_a_custom_init():
    class SparseSVC(cl.SVC):
        kernel, penalty = "linear", "l1"

        def __init__(self, C=0.2):
            super().__init__(C=C)

    assert_allclose(SparseSVC().fit(X, y).coef_, cl.SVC(kernel="linear", penalty="l1", C=0.2).fit(X, y).coef_)


def test_default_factory_overrides_an_inherited_default():
    class Weighted(cl.SVC):
        class_weight: dict = field(default_factory=lambda: {0: 2})

    assert Weighted().class_weight == {0: 2}


class KernelRidge(cl.KernelRegressor):
    lambda_: float = 1.0

    def dual_problem(self, K, y, weight):
        beta = cp.Variable(len(y))
        objective = y @ beta - cp.quad_form(beta, K) / 2 - self.lambda_ * cp.sum_squares(beta) / 2
        return cp.Problem(cp.Maximize(objective), [cp.sum(beta) == 0])


def test_parameter_with_a_trailing_underscore_is_used_and_kept():
    model = KernelRidge(lambda_=10.0)
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    assert model.fit(X, y).fit(X, y).lambda_ == 10
    assert_allclose(model.predict(X), cl.LSSVR(C=0.1).fit(X, y).predict(X), atol=1e-6)
    assert cl.check_kkt(model, X, y).ok


def test_parameter_named_like_a_fitted_attribute_is_rejected():
    with pytest.raises(TypeError, match="margin_"):

        class WideMargin(cl.KernelClassifier):
            margin_: float = 2.0


def test_fit_requests_survive_clone_pickle_fit_and_other_requests():
    with config_context(enable_metadata_routing=True):
        model = cl.SVC().set_fit_request(group=True).set_score_request(sample_weight=True)
        model.set_fit_request(sample_weight="w")
        with pytest.raises(ValueError, match="alias"):
            model.set_fit_request(group=np.pi)
        for copied in (clone(model), pickle.loads(pickle.dumps(model)), model.fit(X, y)):
            routing = copied.get_metadata_routing()
            assert routing.fit.requests == {"group": True, "sample_weight": "w"}
            assert routing.score.requests == {"sample_weight": True}
        assert cl.SVC().get_metadata_routing().fit.requests == {"sample_weight": None}
