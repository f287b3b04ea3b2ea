"""Round trips through `save` and `load`, rejection of invalid files, and compatibility with version 1."""

import dataclasses
import datetime
import io
import json
import math
import pickle
import sys
import tracemalloc
import zipfile
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import BaseEstimator, clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

import convexlearn as cl
from convexlearn.constraints import Bounds, Fairness, Signs

VERSION_1 = Path(__file__).parents[1] / "version_1"
EXPECTED = json.loads((VERSION_1 / "expected.json").read_text())

rng = np.random.default_rng(0)
Y_MULTICLASS = np.arange(24) % 3
X = rng.normal(size=(24, 3)) + 4 * np.eye(3)[Y_MULTICLASS]
Y_BINARY, Y_REAL = Y_MULTICLASS > 0, X @ [1.0, -1.0, 0.5] + rng.normal(size=24) / 4
FRAME, Y_STRINGS = pd.DataFrame(X, columns=["a", "ü", "<c>"]), np.array(["x", "y", "ζ"])[Y_MULTICLASS]
SPARSE = sp.random_array((24, 60), density=0.1, rng=rng, format="csr")

CASES = {
    "svc": (cl.SVC(class_weight={"x": 2.0, "ζ": 0.5}), FRAME, Y_STRINGS),
    "object labels": (cl.SVC(decision_function_shape="ovo"), X, Y_STRINGS.astype(object)),
    "bool labels": (cl.SVC(C=math.inf, class_weight={True: 2, np.False_: 1}), X, Y_BINARY),
    "numpy parameters": (
        cl.SVC(C=np.float32(2), class_weight={np.int64(1): 3}),
        X,
        Y_MULTICLASS.astype(np.uint8),
    ),
    "datetime labels": (cl.SVC(class_weight={np.datetime64(1, "ms"): 3}), X, Y_MULTICLASS.astype("M8[ms]")),
    "far from zero": (cl.SVC(kernel="linear"), X + 1e7, Y_MULTICLASS),
    "poly": (cl.SVC(kernel="poly", coef0=1.0, degree=2), X, Y_MULTICLASS),
    "sigmoid": (cl.SVC(kernel="sigmoid", gamma=0.05), X, Y_MULTICLASS),
    "precomputed": (cl.SVC(kernel="precomputed"), rbf_kernel(X), Y_MULTICLASS),
    "clipped": (cl.SVR(kernel=cl.Clipped("precomputed")), np.tanh(X @ X.T / 9), Y_REAL),
    "sparse": (cl.SVC(), SPARSE, Y_MULTICLASS),
    "sparse linear": (cl.SVR(kernel="linear"), SPARSE, Y_REAL),
    "no support": (cl.SVR(epsilon=100), X, Y_REAL),
    "l1": (cl.SVC(kernel="linear", penalty="l1"), X, Y_BINARY),
    "constrained": (
        cl.SVC(kernel="linear", constraints={"up": Signs({"a": 1}), "box": Bounds(-1, np.ones(3))}),
        FRAME,
        Y_BINARY,
    ),
    "hard margin": (cl.HardMarginSVC(), X, Y_MULTICLASS),
    "hard tube": (cl.HardTubeSVR(gamma=1.0), X, Y_REAL),
    "lssvc": (cl.LSSVC(), X, Y_MULTICLASS),
    "lssvr": (cl.LSSVR(), X, Y_REAL),
    "nu svc": (cl.NuSVC(), X, Y_MULTICLASS),
    "nu svr": (cl.NuSVR(), X, Y_REAL),
    "one class": (cl.OneClassSVM(), X, None),
    "robust": (cl.RobustSVC(kernel="linear", uncertainty="box", error_bars=[0.1, 0.2, 0]), X, Y_BINARY),
    "descent": (cl.LinearRegression(solver="gradient_descent", tol=1e-2), X, Y_REAL),
    "softmax": (cl.LogisticRegression(), FRAME, Y_STRINGS),
    "logistic": (cl.LogisticRegression(penalty="elasticnet", l1_ratio=0.5), X, Y_BINARY),
    "perceptron": (
        cl.Perceptron(solver="mistake_driven", random_state=np.random.RandomState(1)),
        X,
        Y_MULTICLASS,
    ),
}


def save_to_bytes(model):
    cl.save(model, file := io.BytesIO())
    return file.getvalue()


def load_from_bytes(content):
    return cl.load(io.BytesIO(content))


def assert_same(a, b):
    assert type(a) is type(b) or {type(a), type(b)} in ({float, np.float64}, {list, tuple})
    if isinstance(a, BaseEstimator):
        assert_same(vars(a), vars(b))
    elif dataclasses.is_dataclass(a):
        for field in dataclasses.fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, dict):
        assert a.keys() == b.keys()
        for key in a:
            assert_same(a[key], b[key])
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    elif isinstance(a, pd.Series):
        pd.testing.assert_series_equal(a, b, check_exact=True)
    elif isinstance(a, np.random.RandomState):
        assert_same(a.get_state(), b.get_state())
    else:
        np.testing.assert_array_equal(*(x.toarray() if sp.issparse(x) else x for x in (a, b)), strict=True)


@pytest.fixture(scope="module")
def content():
    return save_to_bytes(cl.SVC().fit(X, Y_BINARY))


def edit_archive(content, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(document := json.loads(members["model.json"]), members)
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, data in (members | {"model.json": json.dumps(document)}).items():
            archive.writestr(name, data)
    return file.getvalue()


@pytest.mark.parametrize("case", CASES)
def test_round_trip_preserves_the_model(case):
    model, rows, y = CASES[case]
    model = clone(model).fit(rows, y)
    restored = load_from_bytes(save_to_bytes(model))
    assert_same(model, restored)
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, method):
            assert_same(getattr(model, method)(rows * 0.9), getattr(restored, method)(rows * 0.9))


def test_every_learner_is_covered():
    exported = {name: getattr(cl, name) for name in cl.__all__}
    learners = {name for name, member in exported.items() if hasattr(member, "primal")}
    learners -= {"ConvexEstimator", "KernelClassifier", "KernelRegressor"}
    assert learners == {type(case[0]).__name__ for case in CASES.values()}
    assert learners == {entry["learner"] for entry in EXPECTED.values()}


@pytest.mark.parametrize("name", EXPECTED)
def test_version_1_files_load(name):
    """Never regenerate these files: they represent the ones that users saved with 0.1.0."""
    model, expected = cl.load(VERSION_1 / name), EXPECTED[name]
    rows = np.array(expected["X"])
    if hasattr(model, "feature_names_in_"):
        rows = pd.DataFrame(rows, columns=["a", "ü", "<c>"])
    assert type(model).__name__ == expected["learner"]
    assert model.kkt_.ok
    values = getattr(model, "decision_function", model.predict)(rows)
    np.testing.assert_allclose(values, expected["values"], rtol=1e-9, atol=1e-9)
    if "labels" in expected:
        assert model.predict(rows).tolist() == expected["labels"]


def test_a_loaded_model_is_checked_and_refitted_with_its_constraints():
    model = cl.SVC(kernel="linear", constraints={"fair": Fairness(0.01)}).fit(X, Y_BINARY, group=Y_STRINGS)
    restored = load_from_bytes(save_to_bytes(model))
    assert cl.check_kkt(restored, X, Y_BINARY, group=Y_STRINGS).ok
    np.testing.assert_array_equal(restored.fit(X, Y_BINARY, group=Y_STRINGS).coef_, model.coef_)


@pytest.mark.parametrize(
    "params", [{"constraints": {"up": lambda v: v.w[0] >= 0}}, {"penalty": lambda v: cp.norm(v.w, "inf")}]
)
def test_function_parameter_is_omitted_and_a_refit_raises(params):
    model = cl.SVC(kernel="linear", **params).fit(X, Y_BINARY)
    restored = load_from_bytes(save_to_bytes(load_from_bytes(save_to_bytes(model))))
    assert_same(restored.decision_function(X), model.decision_function(X))
    for refit in (restored.fit, restored.primal, clone(restored).fit):
        with pytest.raises(ValueError, match="set_params"):
            refit(X, Y_BINARY)
    np.testing.assert_array_equal(restored.set_params(**params).fit(X, Y_BINARY).coef_, model.coef_)


@pytest.mark.parametrize("dtype", ["float64", "float32", "Int64", "object", "category"])
@pytest.mark.parametrize("index", [["<c>", "a", "ü"], [2, 0, 1]])
def test_series_parameter_keeps_its_index_for_a_refit(index, dtype):
    lower = pd.Series([2, -5, -5], index=index, dtype=dtype, name="lower")
    model = cl.SVC(kernel="linear", constraints={"lower_bound": Bounds(lower)}).fit(FRAME, Y_BINARY)
    restored = load_from_bytes(save_to_bytes(model))
    assert_same(restored.constraints, model.constraints)
    assert clone(restored).fit(FRAME, Y_BINARY).coef_[0, 2] == pytest.approx(2)


def test_loading_a_series_without_pandas_names_the_extra(monkeypatch):
    error_bars = pd.Series({"<c>": 0.3, "a": 0.0, "ü": 0.1})
    content = save_to_bytes(
        cl.RobustSVC(kernel="linear", uncertainty="box", error_bars=error_bars).fit(FRAME, Y_BINARY)
    )
    assert_same(load_from_bytes(content).error_bars, error_bars)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r"\[pandas\]"):
        load_from_bytes(content)


@pytest.mark.parametrize(
    ("params", "type_name"),
    [
        ({"class_weight": FRAME}, "DataFrame"),
        ({"class_weight": {datetime.date(2020, 1, 1): 2}}, "date"),
        ({"random_state": np.random.RandomState(np.random.PCG64(0))}, "RandomState"),
    ],
)
def test_parameter_that_cannot_be_restored_is_refused(params, type_name):
    with pytest.raises(ValueError, match=f"Cannot save a value of type {type_name}"):
        save_to_bytes(cl.LogisticRegression().fit(X, Y_BINARY).set_params(**params))


def test_model_that_requires_code_is_refused(tmp_path):
    class SVC(cl.SVC):
        pass

    for model, message in [
        (cl.SVC(kernel=rbf_kernel).fit(X, Y_BINARY), "Python function"),
        (cl.SVC(kernel=cl.Clipped(rbf_kernel)).fit(X, Y_BINARY), "Python function"),
        (SVC().fit(X, Y_BINARY), "class of your own"),
        (make_pipeline(cl.SVC()).fit(X, Y_BINARY), "pipeline"),
        (cl.SVC(), "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            cl.save(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError("No space left on device")

    model, target = cl.SVR().fit(X, Y_REAL), tmp_path / "model"
    cl.save(model, str(target))
    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        cl.save(cl.SVC().fit(X, Y_BINARY), target)
    assert list(tmp_path.iterdir()) == [target]
    assert_same(cl.load(target), model)


def test_missing_directory_is_reported(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.zip cannot be written"):
        cl.save(cl.SVC().fit(X, Y_MULTICLASS), tmp_path / "absent" / "model.zip")


def test_truncated_and_foreign_files_are_refused(content):
    np.savez(arrays := io.BytesIO(), X=X)
    foreign = [b"1 1:0.5\n", pickle.dumps(cl.SVC()), arrays.getvalue()]
    for invalid in [*foreign, *(content[:length] for length in range(0, len(content), 37))]:
        with pytest.raises(ValueError, match="not a convexlearn model"):
            load_from_bytes(invalid)


def test_flipped_bit_is_detected_or_has_no_effect(content):
    refused_count = 0
    for offset in range(0, len(content), 23):
        try:
            restored = load_from_bytes(
                content[:offset] + bytes([content[offset] ^ 16]) + content[offset + 1 :]
            )
        except ValueError:
            refused_count += 1
        else:
            assert save_to_bytes(restored) == content
    assert refused_count > len(content) / 23 / 2


def insert_object_array(document, members):
    np.save(file := io.BytesIO(), np.array([{}]), allow_pickle=True)
    members["0.npy"] = file.getvalue()


def declare_huge_shape(document, members):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9,)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    members["0.npy"] = file.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document, _: document.update(version=3), "version 3.*Upgrade"),
        (lambda document, _: document.update(format="other"), "not a convexlearn model"),
        (lambda document, _: document.update(learner="Table"), "corrupted"),
        (lambda document, _: document["attributes"].update(predict=1), "corrupted"),
        (lambda document, _: document["expansions"][0].update(stop=99), "inconsistent"),
        (declare_huge_shape, "declares the shape"),
        (insert_object_array, "allow_pickle"),
    ],
)
def test_files_outside_the_schema_are_refused(content, change, message):
    with pytest.raises(ValueError, match=message):
        load_from_bytes(edit_archive(content, change))


def measure_peak_bytes_of_refused_load(content, error, message):
    tracemalloc.start()
    try:
        with pytest.raises(error, match=message):
            load_from_bytes(content)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("sizes", [{"0.npy": 20 << 20}, {f"{index}.npy": 5 << 20 for index in range(4)}])
def test_size_limit_is_checked_before_decompression(content, sizes):
    padding = {name: bytes(size) for name, size in sizes.items()}
    compressed = edit_archive(content, lambda _, members: members.update(padding), zipfile.ZIP_DEFLATED)
    assert measure_peak_bytes_of_refused_load(compressed, cl.TooLargeError, "16 MiB plus 20 times") < 1 << 20


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_member_larger_than_its_declared_size_is_not_decompressed(compression):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr("model.json", bytes(8 << 20))
        archive.getinfo("model.json").file_size = 100
    assert measure_peak_bytes_of_refused_load(file.getvalue(), ValueError, "corrupted") < 1 << 20


def test_deflated_copy_of_a_file_loads(content):
    compressed = edit_archive(content, lambda document, members: None, zipfile.ZIP_DEFLATED)
    assert save_to_bytes(load_from_bytes(compressed)) == content


def test_saved_file_larger_than_the_allowance_loads():
    model = cl.SVC().fit(X, Y_BINARY).set_params(solver_options={"x0": np.zeros(3 << 20)})
    assert_same(load_from_bytes(save_to_bytes(model)), model)
