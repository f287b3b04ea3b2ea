"""Models on hashed rows, compared with the same models on the dense matrix of the used columns."""

import io
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone

import convexlearn as cl

rng = np.random.default_rng(0)
y = np.arange(48) % 4
DENSE = rng.poisson(0.15 + 0.9 * (np.arange(40) % 4 == y[:, None])).astype(float)
DENSE[:, 7] = 1000 + rng.normal(size=48) / 4  # A column with an offset is centered.
DENSE[:, -3:] = 0  # These columns occur only in TEST_ROWS.
TEST_ROWS = DENSE[:9] + rng.poisson(0.5, (9, 40))

MODELS = {
    "svc": cl.SVC(kernel="linear"),
    "l1": cl.SVC(kernel="linear", penalty="l1"),
    "rbf": cl.SVC(gamma=0.05),
    "poly": cl.SVC(kernel="poly", degree=2, gamma=1e-3),
    "nu": cl.NuSVC(kernel="linear"),
    "svr": cl.SVR(kernel="linear"),
    "lssvc": cl.LSSVC(kernel="linear"),
    "one_class": cl.OneClassSVM(kernel="linear"),
    "softmax": cl.LogisticRegression(),
    "least_squares": cl.LinearRegression(),
    "perceptron": cl.Perceptron(),
}


def get_columns(column_count):
    return 5 + np.arange(40) * (column_count // 41)


def spread_columns(rows, column_count):
    matrix = sp.csr_array(rows)
    indices = get_columns(column_count)[matrix.indices]
    return sp.csr_array((matrix.data, indices, matrix.indptr), shape=(len(rows), column_count))


def compute_scores(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


def save_and_load(model):
    file = io.BytesIO()
    cl.save(model, file)
    return cl.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("name", MODELS)
def test_nothing_is_allocated_by_the_column_count(name):
    column_count = 2**50  # No dense vector of this length can be allocated.
    model = clone(MODELS[name]).fit(spread_columns(DENSE, column_count), y)
    rows = spread_columns(TEST_ROWS, column_count)
    scores = compute_scores(model, rows)
    expected = compute_scores(clone(model).fit(DENSE, y), TEST_ROWS)
    assert_allclose(scores, expected, rtol=1e-4, atol=1e-4)
    assert len(pickle.dumps(model)) < 100_000
    for restored in (save_and_load(model), pickle.loads(pickle.dumps(model))):
        assert_array_equal(compute_scores(restored, rows), scores)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_default_gamma_allocates_nothing_by_the_column_count(kernel):
    X = spread_columns(DENSE[:, 8:], 2**50)
    assert cl.SVR(kernel=kernel, gamma="scale").fit(X, y).predict(X).shape == y.shape


@pytest.mark.parametrize("name", ["svc", "svr", "softmax", "least_squares", "perceptron"])
def test_coef_is_a_dense_read_only_array(name):
    X, rows = spread_columns(DENSE, 1000), spread_columns(TEST_ROWS, 1000)
    model, dense = clone(MODELS[name]).fit(X, y), clone(MODELS[name]).fit(DENSE, y)
    expected = np.zeros((*dense.coef_.shape[:-1], 1000))
    expected[..., get_columns(1000)] = dense.coef_
    for fitted in (model, save_and_load(model)):
        assert type(fitted.coef_) is np.ndarray
        assert not fitted.coef_.flags.writeable
        assert_allclose(fitted.coef_, expected, atol=1e-5, strict=True)
        assert cl.check_kkt(fitted, X, y).ok
    assert_allclose(compute_scores(model, rows.toarray()), compute_scores(model, rows))
    with pytest.raises(AttributeError, match="read-only"):
        model.coef_ = expected
    assert not hasattr(clone(model), "coef_")
    assert model.fit(DENSE, y).coef_.shape == dense.coef_.shape


def test_constraints_index_the_original_columns():
    model = cl.SVC(kernel="linear", constraints={"fixed": lambda v: v.w[998] == 2})
    assert_allclose(model.fit(spread_columns(DENSE, 1000), y % 2).coef_[0, 998], 2)


def test_warm_start_reuses_sparse_weights():
    X = spread_columns(DENSE, 2**50)
    model = cl.LogisticRegression(warm_start=True).fit(X, y)
    cold_iteration_count = model.n_iter_
    assert model.fit(X, y).n_iter_ < cold_iteration_count


@pytest.mark.parametrize("offset", [30, 1e9])
def test_pairs_with_different_centers_keep_their_precision(offset):
    X = np.random.default_rng(1).normal(size=(48, 3)) + y[:, None] + offset * (y[:, None] >= 2)
    model = cl.LSSVC(kernel="linear", decision_function_shape="ovo").fit(X, y)
    rows = X[y >= 2] - offset
    expected = cl.LSSVC(kernel="linear").fit(rows, y[y >= 2]).decision_function(rows)
    assert_allclose(-model.decision_function(X[y >= 2])[:, -1], expected, atol=1e-10)


@pytest.mark.slow
def test_voting_with_many_classes_matches_libsvm():
    X, labels = np.random.default_rng(2).normal(size=(198, 3)), np.arange(198) % 66
    expected = svm.SVC(tol=1e-9).fit(X, labels).decision_function(X + 0.1)
    assert_allclose(cl.SVC().fit(X, labels).decision_function(X + 0.1), expected, atol=1e-4)


def test_sparse_refit_replaces_a_stored_coef():
    model = cl.LinearRegression().fit(DENSE, y).fit(spread_columns(DENSE, 1000), y)
    assert model.coef_.shape == (1000,)
