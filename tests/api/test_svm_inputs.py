"""Every container of the same numbers gives the same model, and errors name the invalid input."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from textbook import KERNELS, LEARNERS, build_model, compute_scores, make_rows, make_training_data

import convexlearn as cl

BINARY_X = (np.random.default_rng(0).random((24, 5)) < 0.4).astype(float)
Y = np.resize([1.0, -1.0, -1.0], 24)
COLUMNS = list("abcde")


def make_read_only(values):
    values = np.array(values)
    values.flags.writeable = False
    return values


def make_read_only_csr(X, index_type):
    X = sp.csr_array(X)
    X.data, X.indices, X.indptr = map(
        make_read_only, (X.data, X.indices.astype(index_type), X.indptr.astype(index_type))
    )
    return X


def make_noncanonical_csr(X):
    """Store each entry as two duplicates, with explicit zeros and descending column indices."""
    n, d = X.shape
    halves, columns = np.tile(X[:, ::-1] / 2, 2), np.tile(np.arange(d)[::-1], 2 * n)
    return sp.csr_matrix((halves.ravel(), columns, 2 * d * np.arange(n + 1)), shape=X.shape)


CONTAINERS = {
    **{
        kind: lambda X, kind=kind: X.astype(kind)
        for kind in ("f2", "f4", "g", ">f8", "i1", "u8", "bool", "object")
    },
    **{
        f"{name}_{kind}": lambda X, name=name, kind=kind: getattr(sp, f"{name}_{kind}")(X)
        for name in ("csr", "csc", "coo", "bsr", "lil", "dok", "dia")
        for kind in ("array", "matrix")
    },
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": make_read_only,
    "list": np.ndarray.tolist,
    "csr int32": lambda X: make_read_only_csr(X, np.int32),
    "csr int64": lambda X: make_read_only_csr(X, np.int64),
    "csr bool": lambda X: sp.csr_array(X.astype(bool)),
    "csr noncanonical": make_noncanonical_csr,
    "pandas": lambda X: pd.DataFrame(X, columns=COLUMNS, index=np.arange(len(X))[::-1]),
    "pandas nullable": lambda X: pd.DataFrame(X).astype(
        {0: "Int64", 1: "Float32", 2: "boolean", 3: "category"}
    ),
    "pandas sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0.0)),
    "polars": lambda X: pl.DataFrame(X, schema=COLUMNS).cast({"a": pl.Int8, "b": pl.Boolean}),
}


@pytest.mark.parametrize(
    ("estimator_class", "kernel"),
    [(cl.SVC, "rbf"), (cl.SVR, "linear"), (cl.LSSVC, "poly"), (cl.LSSVR, "sigmoid")],
)
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_of_rows(container, estimator_class, kernel):
    X, reference = CONTAINERS[container](BINARY_X), estimator_class(kernel=kernel).fit(BINARY_X, Y)
    expected = compute_scores(reference, BINARY_X)
    assert_allclose(compute_scores(estimator_class(kernel=kernel).fit(X, Y), X), expected, atol=1e-9)
    if not hasattr(X, "columns"):
        assert_allclose(compute_scores(reference, X), expected, atol=1e-12)


STRING_LABELS = np.where(Y > 0, "yes", "no").tolist()
LABELS = {
    "strings": STRING_LABELS,
    "objects": np.array(STRING_LABELS, object),
    "booleans": Y > 0,
    "unsigned": (Y > 0).astype(np.uint8),
    "large integers": (Y > 0) + 2**60,
    "pandas str": pd.Series(STRING_LABELS),
    "pandas string": pd.Series(STRING_LABELS, dtype="string"),
    "pandas category": pd.Series(pd.Categorical(STRING_LABELS, ["yes", "unused", "no"])),
    "pandas Int64": pd.Series(Y).astype("Int64"),
    "pandas boolean": pd.Series(Y > 0, dtype="boolean"),
    "polars string": pl.Series(STRING_LABELS),
    "polars category": pl.Series(STRING_LABELS, dtype=pl.Categorical),
}


@pytest.mark.parametrize("labels", LABELS)
def test_containers_of_labels(labels):
    X, y = make_rows(cl.SVC)[0], LABELS[labels]
    model = cl.HardMarginSVC().fit(X, y)
    assert model.predict(X).tolist() == list(y)
    assert_array_equal(model.decision_function(X), cl.HardMarginSVC().fit(X, Y).decision_function(X))


@pytest.mark.parametrize(
    "container", [list, make_read_only, np.float32, np.uint8, pd.Series, pl.Series, pd.array]
)
def test_containers_of_targets_and_weights(container):
    y, weight = np.arange(24.0) % 5, np.arange(24.0) % 3
    actual = cl.SVR().fit(BINARY_X, container(y), container(weight)).predict(BINARY_X)
    assert_array_equal(actual, cl.SVR().fit(BINARY_X, y, weight).predict(BINARY_X))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("estimator_class", LEARNERS)
def test_inputs_are_neither_mutated_nor_referenced(estimator_class, kernel):
    X, y = make_training_data(estimator_class, kernel)
    inputs = [X, y, np.linspace(1, 2, len(y))]
    originals = copy.deepcopy(inputs)
    model = build_model(estimator_class, kernel).fit(*inputs)
    expected = compute_scores(model, X)
    for array, original in zip(inputs, originals, strict=True):
        assert_array_equal(array, original)
        array[:] = 0
    assert_array_equal(compute_scores(model, originals[0]), expected)


def test_noncanonical_sparse_matrix_is_not_mutated():
    X = make_noncanonical_csr(BINARY_X)
    cl.SVC().fit(X, Y).predict(X)
    assert_array_equal(X.indices, make_noncanonical_csr(BINARY_X).indices)


def replace_entry(values, value):
    values = np.array(values, dtype=object if value is None or isinstance(value, str) else type(value))
    values.flat[3] = value
    return values


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": replace_entry(BINARY_X, np.nan)}, "X contains NaN"),
        ({"X": sp.csr_array(replace_entry(BINARY_X, np.inf))}, "X contains infinity"),
        ({"X": pd.DataFrame(replace_entry(BINARY_X, np.nan)).astype("Int64")}, "X contains NaN"),
        ({"X": replace_entry(BINARY_X, 1e200)}, "X has magnitudes above"),
        ({"X": replace_entry(BINARY_X, "red")}, "red"),
        ({"X": replace_entry(BINARY_X, 1j)}, "Complex"),
        ({"X": BINARY_X[:, 0]}, "2D"),
        ({"X": BINARY_X[:, :0]}, "0 feature"),
        ({"X": BINARY_X[:0], "y": Y[:0]}, "0 sample"),
        ({"y": replace_entry(Y, np.nan)}, "y contains NaN"),
        ({"y": replace_entry(Y, np.inf)}, "y contains infinity"),
        ({"y": replace_entry(Y, None)}, "NaN|missing"),
        ({"y": pd.Series(replace_entry(STRING_LABELS, None), dtype="string")}, "NaN|missing"),
        ({"y": Y[1:]}, "inconsistent numbers of samples"),
        ({"y": None}, "requires y"),
        ({"y": BINARY_X}, "1d array"),
        ({"sample_weight": np.ones(23)}, "sample_weight has shape"),
        ({"sample_weight": Y}, "sample_weight must not be negative"),
        ({"sample_weight": replace_entry(np.ones(24), np.nan)}, "sample_weight contains NaN"),
        ({"sample_weight": np.zeros(24)}, "weight is zero"),
        ({"sample_weights": np.ones(24)}, "sample_weights"),
    ],
)
@pytest.mark.parametrize("estimator_class", [cl.SVC, cl.LSSVR])
def test_invalid_data_is_named_in_the_error(estimator_class, change, message):
    model = estimator_class()
    for method in (model.fit, model.primal, model.dual):
        with pytest.raises((ValueError, TypeError), match=message):
            method(**({"X": BINARY_X, "y": Y} | change))
    with pytest.raises(NotFittedError):
        model.predict(BINARY_X)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.ones(24), "only one class"),
        (np.linspace(0, 1, 24), "continuous"),
        (replace_entry(Y, "a"), "mixes"),
    ],
)
@pytest.mark.parametrize("estimator_class", [cl.HardMarginSVC, cl.SVC, cl.LSSVC])
def test_invalid_labels_are_named_in_the_error(estimator_class, y, message):
    with pytest.raises(ValueError, match=message):
        estimator_class().fit(BINARY_X, y)


INVALID_PARAMETERS = {
    "C": [0, -1, np.nan, "1", None, [1.0]],
    "epsilon": [-0.1, np.nan, np.inf, None],
    "kernel": ["gaussian", None, 3, lambda X, Z: 1.0, lambda X, Z: X @ Z.T * np.nan, "precomputed"],
    "gamma": [-1, np.nan, np.inf, "large", None],
    "degree": [-1, 2.5, None],
    "coef0": [np.nan, np.inf, "0"],
    "tol": [0, -1, np.nan, 1, None],
    "max_iter": [0, 1.5, "10"],
    "max_time": [0, -1, np.nan],
    "cache_size": [0, np.nan],
    "form": ["both", None],
    "solver": [None, 3, ["OSQP"]],
    "solver_options": ["fast"],
    "warm_start": ["yes"],
    "verbose": ["no"],
    "class_weight": ["even", {1: -1}, {1: np.nan}, {7: 2.0}, [1, 2], 3],
    "decision_function_shape": ["ova"],
    "break_ties": ["yes"],
    "n_jobs": [0, "2"],
}


@pytest.mark.parametrize(
    ("name", "value"), [(name, v) for name, values in INVALID_PARAMETERS.items() for v in values]
)
def test_invalid_parameters_are_named_in_the_error(name, value):
    with pytest.raises((ValueError, TypeError), match=rf"\b{name}\b"):
        (cl.SVR if name == "epsilon" else cl.SVC)(**{name: value}).fit(BINARY_X, Y)


def test_numpy_scalars_are_accepted_as_parameters():
    model = cl.SVR(
        C=np.float32(2), epsilon=np.float32(0.25), gamma=np.int64(1), degree=np.int8(2), kernel="poly"
    )
    reference = cl.SVR(C=2.0, epsilon=0.25, gamma=1.0, degree=2, kernel="poly")
    assert_array_equal(model.fit(BINARY_X, Y).predict(BINARY_X), reference.fit(BINARY_X, Y).predict(BINARY_X))


def test_predict_validates_its_input():
    frame = pd.DataFrame(BINARY_X, columns=COLUMNS)
    model = cl.SVC().fit(frame, Y)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[COLUMNS[::-1]])
    with pytest.raises(ValueError, match="NaN"):
        model.predict(frame.where(frame > 0))
    assert not hasattr(model.fit(BINARY_X, Y), "feature_names_in_")
    with pytest.raises(ValueError, match="expecting 5 features"):
        model.predict(BINARY_X[:, :4])


@pytest.mark.parametrize("degree", [5, 15])
def test_predictions_that_overflow_raise(degree):
    X, y = make_rows(cl.SVC)
    model = cl.SVC(kernel="poly", degree=degree, gamma=0.01, coef0=1.0).fit(X, y)
    with pytest.raises(ValueError, match="float64"):
        model.predict(X * 1e90)


@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_masked_entries_raise(name):
    arguments = {
        "X": np.array([[0.0], [1], [9]]),
        "y": np.array([0.0, 1, 9]),
        "sample_weight": np.array([1.0, 1, 9]),
    }
    arguments[name] = np.ma.masked_equal(arguments[name], 9)
    with pytest.raises(ValueError, match=f"{name} has masked entries"):
        cl.SVR().fit(**arguments)


@pytest.mark.parametrize("column", [pd.to_datetime(["2020-01-01", None, "2020-01-03"]), ["a", "b", "a"]])
def test_a_column_of_dates_or_text_is_named(column):
    with pytest.raises(ValueError, match=r"\['invalid'\]"):
        cl.SVC().fit(pd.DataFrame({"numeric": [0.0, 1, 2], "invalid": column}), [0, 1, 1])


def test_nullable_labels_keep_their_values():
    y = pd.Series([2**53, 2**53 + 1], dtype="Int64")
    assert cl.SVC().fit([[0], [1]], y).predict([[0], [1]]).tolist() == y.tolist()


def test_a_list_that_mixes_strings_and_numbers_raises():
    with pytest.raises(ValueError, match="mixes strings"):
        cl.SVC().fit([[0], [1], [2]], ["a", np.nan, "b"])


def test_a_gamma_of_zero_is_the_constant_kernel():
    assert (cl.Gram(np.arange(6.0).reshape(3, 2), gamma=0).value == 1).all()


def test_a_diverged_candidate_does_not_pass():
    X, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
    assert not cl.check_kkt(cl.SVC(kernel="linear"), X, y, w=[1e60, 1e60], b=0).ok
