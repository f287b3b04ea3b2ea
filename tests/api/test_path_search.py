"""PathSearchCV matches GridSearchCV, which runs separate fits."""

import pickle
import time
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from joblib import parallel_config
from joblib.parallel import ThreadingBackend
from sklearn import config_context, svm
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import convexlearn as cl

X, THREE = make_classification(60, 5, n_informative=4, n_redundant=0, n_classes=3, random_state=0)
X[:10] *= 3  # Outliers, so that leakage from held-out rows changes the scores.
TWO, WEIGHT, REAL = THREE > 0, np.arange(60) % 4, X[:, 0] + np.sin(X[:, 1])
WIDE = np.hstack([X, np.random.default_rng(0).normal(size=(60, 300)) / 20])
C = {"C": [10, 0.1, 1]}
PIPELINE = Pipeline([("scale", StandardScaler()), ("svm", cl.SVC())])


def hash_scores(model, rows, y=None):
    """Return a score that is sensitive to every decision value."""
    values = np.ravel(getattr(model, "decision_function", model.predict)(rows))
    return values @ np.cos(np.arange(len(values)))


def assert_same_search(model, grid, *data, options=None, **params):
    options = {"cv": KFold(3), "scoring": hash_scores, "return_train_score": True} | (options or {})
    actual, expected = (
        search_class(model, grid, **options).fit(*data, **params)
        for search_class in (cl.PathSearchCV, GridSearchCV)
    )
    assert list(actual.cv_results_) == list(expected.cv_results_)
    for key, column in expected.cv_results_.items():
        if key.startswith("param_"):
            assert actual.cv_results_[key].tolist() == column.tolist()
        elif "_time" not in key and key != "params":
            np.testing.assert_allclose(actual.cv_results_[key], column, atol=1e-6, err_msg=key)
    actual_names, expected_names = (
        {name for name in vars(s) if name.endswith("_")} for s in (actual, expected)
    )
    assert actual_names == expected_names
    for name in actual_names & {"best_params_", "best_index_", "n_splits_", "multimetric_"}:
        assert getattr(actual, name) == getattr(expected, name)
    if "best_score_" in actual_names:
        assert actual.best_score_ == pytest.approx(expected.best_score_, abs=1e-6)
        assert actual.score(*data) == expected.score(*data)
    return actual


@pytest.mark.parametrize(
    ("model", "grid", "data"),
    [
        (cl.SVC(class_weight="balanced"), C | {"gamma": ["scale", 0.1]}, (WIDE, THREE)),
        (cl.SVR(gamma="auto"), C, (sp.coo_array(WIDE), REAL)),
        (cl.SVC(), [C | {"kernel": ["sigmoid", laplacian_kernel]}, {"kernel": ["linear"]}], (X, TWO)),
        (cl.SVC(kernel="precomputed"), C, (rbf_kernel(X), TWO.tolist())),
        (cl.NuSVR(), C, (pd.DataFrame(X, np.arange(60)[::-1], list("abcde")), pd.Series(REAL))),
        (cl.OneClassSVM(gamma=0.1), {"nu": [0.2, 0.5]}, (WIDE,)),
        (cl.LogisticRegression(), C, (X, THREE)),
        (PIPELINE, {"svm__C": [1, 5], "svm": [cl.LSSVC(), svm.SVC()]}, (X, TWO)),
    ],
)
def test_scores_are_those_of_separate_fits(model, grid, data):
    assert_same_search(model, grid, *data)


@pytest.mark.parametrize("scoring", [None, "roc_auc", ["accuracy", "roc_auc"]])
def test_weights_and_groups(scoring):
    options = {"scoring": scoring, "cv": GroupKFold(3), "refit": "roc_auc"}
    params = {"sample_weight": WEIGHT, "groups": np.arange(60) // 7}
    assert_same_search(cl.SVC(gamma=0.1), C, WIDE, TWO, options=options, **params)


def test_a_scorer_without_weights_is_reported():
    with pytest.warns(UserWarning, match="sample_weight"):
        cl.PathSearchCV(cl.SVR(), {}, scoring="neg_max_error").fit(X, REAL, sample_weight=WEIGHT)


def test_side_data_and_the_parameters_of_steps_are_split():
    fair = cl.SVC(kernel="linear", constraints={"fair": cl.constraints.Fairness()})
    grid = {"svm": [fair], "svm__C": [1, 3], "svm__constraints__fair__bound": [0.01]}
    assert_same_search(PIPELINE, grid, X, TWO, svm__group=list(X[:, 0]), scale__sample_weight=WEIGHT)


def test_metadata_routing():
    with config_context(enable_metadata_routing=True):
        estimator = cl.SVC().set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
        model = Pipeline(
            [("scale", StandardScaler().set_fit_request(sample_weight=False)), ("svm", estimator)]
        )
        assert_same_search(model, {"svm__C": [1, 9]}, X, TWO, w=WEIGHT)


def test_side_data_is_routed_through_nested_pipelines():
    with config_context(enable_metadata_routing=True):
        fair = cl.SVC(kernel="linear", constraints={"fair": cl.constraints.Fairness()})
        model = Pipeline([("scale", StandardScaler()), ("inner", Pipeline([("svm", fair)]))])
        fair.set_fit_request(group="attribute")
        assert_same_search(model, {"inner__svm__C": [1, 9]}, X, TWO, attribute=X[:, 0])


def test_folds_divide_the_cache_between_threads():
    search = cl.PathSearchCV(cl.SVC(cache_size=8), C, scoring=lambda model, X, y: model.cache_size)
    with threadpool_limits(1):
        assert search.fit(X, TWO).best_score_ == 8
    with threadpool_limits(2):
        assert search.fit(X, TWO).best_score_ == 4
    assert search.best_estimator_.cache_size == 8


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_warning_filters_are_unchanged(n_jobs):
    def score_without_warnings(model, X, y):
        with warnings.catch_warnings(action="ignore", category=BytesWarning):
            time.sleep(0.02)  # Makes the threads' contexts overlap.
            return 0.0

    expected = list(warnings.filters)
    with threadpool_limits(2), parallel_config(backend="threading"):
        for _ in range(3):
            cl.PathSearchCV(cl.SVC(), C, scoring=score_without_warnings, n_jobs=n_jobs).fit(X, TWO)
            assert warnings.filters == expected


@pytest.mark.parametrize(
    "options",
    [
        {"refit": lambda results: 2},
        {"refit": False, "scoring": {"a": "accuracy", "b": hash_scores}},
        {"refit": "b", "scoring": lambda *args: {"a": 1, "b": hash_scores(*args)}},
        {"cv": [(np.arange(45), np.arange(45, 60)), (np.arange(59, 9, -1) // 2 * 2, np.arange(1, 60, 2))]},
    ],
)
def test_options(options):
    assert_same_search(cl.SVC(gamma=0.1), C, WIDE, TWO, options=options)


@pytest.mark.parametrize("error_score", [np.nan, -7])
def test_a_failed_fit_gets_the_error_score(error_score):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_same_search(cl.SVC(), {"C": [1, -1, 2]}, X, TWO, options={"error_score": error_score})
    assert [warning.category for warning in caught].count(FitFailedWarning) == 2


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"C": [-1, 1]}, {"error_score": "raise"}, "^C"),
        ({"gamma": [-1]}, {}, "All the 5 fits failed"),
        ({"c": [1]}, {}, "Invalid parameter"),
        (C, {"scoring": ["accuracy", "f1"]}, "refit must be"),
        (C, {"error_score": "ignore"}, "error_score"),
        (C, {"cv": []}, "nothing to fit"),
    ],
)
def test_invalid_arguments_raise(grid, options, message):
    with pytest.raises(ValueError, match=message):
        cl.PathSearchCV(cl.SVC(), grid, **options).fit(X, TWO)


class PicklingBackend(ThreadingBackend):
    """Copies each task and result, as worker processes do, without their startup time."""

    def submit(self, func, callback=None):
        task = pickle.dumps(func)
        return super().submit(lambda: pickle.loads(pickle.dumps(pickle.loads(task)())), callback)


def test_joblib_results_are_bitwise_equal():
    def compute_scores(n_jobs):
        search = cl.PathSearchCV(cl.SVR(), C | {"gamma": ["scale", 0.1]}, n_jobs=n_jobs, cv=2)
        return search.fit(WIDE, REAL).cv_results_["mean_test_score"]

    expected = compute_scores(None)
    with parallel_config(backend=PicklingBackend()):
        np.testing.assert_array_equal(compute_scores(2), expected)
