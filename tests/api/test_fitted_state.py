"""Fitted attributes are read-only, so they cannot disagree with `predict` or `kkt_`."""

import copy
import io
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs

import convexlearn as cl

X, y = make_blobs(30, 3, centers=3, random_state=0)
NAMES = ["coef_", "intercept_", "dual_coef_", "support_", "support_vectors_", "offset_", "rho_", "classes_"]
MODELS = [
    *(cls() for cls in (cl.LinearRegression, cl.LogisticRegression, cl.Perceptron, cl.NuSVC, cl.LSSVR)),
    *(cls(kernel="linear") for cls in (cl.SVC, cl.OneClassSVM)),
]


def save_and_load(model):
    file = io.BytesIO()
    cl.save(model, file)
    return cl.load(io.BytesIO(file.getvalue()))


def copy_by_pickle(model):
    return pickle.loads(pickle.dumps(model, protocol=4))


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_writes_raise_on_the_model_and_on_its_copies(model):
    model = clone(model).fit(X, y)
    expected = model.predict(X)
    for copied in (model, copy.deepcopy(model), copy_by_pickle(model), save_and_load(model)):
        for name in filter(lambda name: hasattr(model, name), NAMES):
            value = getattr(copied, name)
            with pytest.raises(AttributeError, match=f"{name} is read-only.*check_kkt"):
                setattr(copied, name, value + 1)
            with pytest.raises(AttributeError, match="read-only"):
                delattr(copied, name)
            if np.ndim(value):
                with pytest.raises(ValueError, match="read-only"):
                    value[...] = 0
        assert_array_equal(copied.predict(X), expected)
        assert copied.set_params(warm_start=True).fit(X, y).kkt_.ok


def test_sparse_support_vectors_and_solutions_are_read_only():
    model = copy_by_pickle(cl.SVC().fit(sp.csr_array(X), y))
    with pytest.raises(ValueError, match="read-only"):
        model.support_vectors_[0, 0] = 5
    with pytest.raises(ValueError, match="read-only"):
        model.pairs_[0, 1].dual_coef[0] = 5
    with pytest.raises(AttributeError, match="read-only"):
        model.coef_ = np.ones((3, 3))


def test_input_arrays_and_other_attributes_stay_writable():
    class Annotated(cl.LSSVR):
        def fit(self, X, y):
            super().fit(X, y).epsilon_ = 0.0
            return self

    rows, targets = X.copy(), y.astype(float)
    assert Annotated().fit(rows, targets).fit(rows, targets).epsilon_ == 0
    assert rows.flags.writeable
    assert targets.flags.writeable
