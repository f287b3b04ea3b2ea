"""Each suite yields rows that compare convexlearn with the fastest peer on one task."""

import importlib.util
import math
from functools import partial
from typing import NamedTuple

import gaps
import numpy as np
import scipy.sparse as sp
from data import GENERATED, REGRESSION, load_dataset
from sklearn import kernel_ridge, linear_model, svm
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from timing import find_fastest, time_call

import convexlearn as cl

CACHE_MEGABYTES, EPSILON = 2000, 0.1
#: (data, rows, columns, C). Real sets have their own columns, and all their rows where none are given.
KERNEL = [
    ("svmguide1", None, 0, 1),
    ("svmguide1", None, 0, 100),
    ("magic", None, 0, 0.1),
    ("magic", None, 0, 100),
    ("a9a", 20000, 0, 1),
    ("a9a", 10000, 0, 100),
    ("w8a", 20000, 0, 10),
    ("letter", None, 0, 10),
    ("mnist5k", None, 0, 10),
    ("abalone", None, 0, 1),
    ("abalone", None, 0, 100),
    ("california", None, 0, 1),
    ("blobs", 3000, 20, 1),
    ("blobs", 50000, 20, 1),
    ("blobs", 10000, 20, 100),
    ("blobs", 5000, 784, 1),
    ("classes", 10000, 20, 1),
    ("classes", 6000, 100, 10),
    ("friedman", 10000, 10, 10),
    ("friedman", 12000, 50, 1),
    ("friedman", 4000, 300, 100),
    ("blobs", 20000, 4, 10),
    ("blobs", 16000, 400, 1),
]
SMALL = [
    ("svmguide3", None, 0, 10),
    ("magic", 2000, 0, 1),
    ("abalone", 1000, 0, 1),
    ("blobs", 500, 10, 1),
    ("blobs", 1500, 50, 10),
    ("classes", 2000, 20, 1),
    ("friedman", 3000, 10, 1),
]
LINEAR = [
    ("svmguide1", None, 0, 1),
    ("magic", None, 0, 1),
    ("a9a", None, 0, 1),
    ("abalone", None, 0, 1),
    ("california", None, 0, 1),
    ("blobs", 3000, 20, 1),
    ("blobs", 20000, 200, 1),
    ("friedman", 100000, 10, 1),
    ("blobs", 1000000, 20, 1),
]
TEXT = [
    ("sms_spam", None, 0, 1),
    *(("rt_polarity", None, 0, C) for C in (0.1, 1, 10)),
    ("words", 50000, 50000, 1),
]
#: At 20,000 rows, KernelRidge crashes inside SciPy 1.17's threaded Cholesky factorization.
RIDGE = [
    ("abalone", 2000, 0, 1),
    ("california", 5000, 0, 100),
    ("friedman", 5000, 10, 10),
    ("blobs", 14000, 20, 1),
]
SMOOTH = [
    ("magic", None, 0, 1),
    ("a9a", None, 0, 1),
    ("california", None, 0, 1),
    ("blobs", 10000, 20, 1),
    ("blobs", 200000, 50, 1),
    ("friedman", 10000, 20, 1),
    ("friedman", 200000, 50, 1),
]
SEARCH = [("magic", 10000, 0, None), ("blobs", 3000, 20, None)]


class Row(NamedTuple):
    task: str
    peer: str
    own_timing: object
    peer_timing: object
    own_gap: float = math.nan
    peer_gap: float = math.nan


def iterate_tasks(table, data_directory):
    """Yield the title, X, y, C and ε of each task whose data are available. ε is None for classification."""
    for name, rows, columns, C in table:
        if data_directory or name in GENERATED:
            X, y = load_dataset(name, data_directory, rows, columns)
            title = f"{name} {X.shape[0]:,}×{X.shape[1]:,}" + (f", C={C:g}" if C else "")
            yield title, X, y, C, EPSILON if name in REGRESSION else None


def get_kernel_peers(learner, with_onedal=True):
    """oneDAL comes first, because its threads do not survive a fork."""
    peers = {"LIBSVM": getattr(svm, learner)}
    if with_onedal and importlib.util.find_spec("sklearnex"):
        peers = {"oneDAL": getattr(importlib.import_module("sklearnex.svm"), learner)} | peers
    return peers


def _densify_unless_wide(X):
    return X.toarray() if sp.issparse(X) and X.shape[1] < 1000 else X


def _compare_kernel_fits(title, X, y, C, epsilon, with_onedal, **settings):
    learner = "SVC" if epsilon is None else "SVR"
    own_timing = time_call(lambda: getattr(cl, learner)(C=C, **settings).fit(X, y))
    inputs = {"oneDAL": _densify_unless_wide(X), "LIBSVM": X}
    peer, peer_timing = find_fastest(
        {
            name: partial(model(C=C, cache_size=CACHE_MEGABYTES, **settings).fit, inputs[name], y)
            for name, model in get_kernel_peers(learner, with_onedal).items()
        }
    )
    kernel = own_timing.result.kernel_
    parameters = {name: getattr(kernel, name) for name in ("gamma", "degree", "coef0")}
    gap = partial(
        gaps.compute_svm_gap,
        X=inputs["oneDAL"],
        y=y,
        C=C,
        epsilon=epsilon,
        metric=kernel.name,
        filter_params=True,
    )
    return Row(
        title,
        peer,
        own_timing,
        peer_timing,
        gap(own_timing.result, **parameters),
        gap(peer_timing.result, **parameters),
    )


def benchmark_kernel_fit(data_directory):
    for task in iterate_tasks(KERNEL, data_directory):
        yield _compare_kernel_fits(*task, with_onedal=True)


def benchmark_small_fit(data_directory):
    for task in iterate_tasks(SMALL, data_directory):
        yield _compare_kernel_fits(*task, with_onedal=False)


def benchmark_other_kernels(data_directory):
    ((title, X, y, C, _),) = iterate_tasks([("blobs", 6000, 20, 1)], data_directory)
    yield _compare_kernel_fits(f"poly, {title}", X, y, C, None, True, kernel="poly")
    yield _compare_kernel_fits(
        f"precomputed, {title}", rbf_kernel(X), y, C, None, False, kernel="precomputed"
    )
    for title, *task in iterate_tasks([("words", 5000, 20000, 1)], data_directory):
        yield _compare_kernel_fits(f"sparse RBF, {title}", *task, with_onedal=False)
    for learner, target in (("NuSVC", y), ("NuSVR", X[:, 0] ** 2 + y), ("OneClassSVM", None)):
        own_timing = time_call(partial(getattr(cl, learner)().fit, X, target))
        peers = get_kernel_peers(learner, with_onedal=target is not None)
        peer, peer_timing = find_fastest(
            {name: partial(model(cache_size=CACHE_MEGABYTES).fit, X, target) for name, model in peers.items()}
        )
        yield Row(
            f"{learner}, blobs 6,000×20", peer, own_timing, peer_timing, own_timing.result.kkt_.relative_gap
        )


def benchmark_predict(data_directory):
    """Each model is fitted on half of the rows, and then evaluates them all."""
    table = [("magic", None, 0, 1), ("a9a", 15000, 0, 1), ("letter", 10000, 0, 10), ("mnist5k", None, 0, 10)]
    for title, X, y, C, epsilon in iterate_tasks(
        [*table, ("blobs", 15000, 20, 1), ("friedman", 15000, 10, 1)], data_directory
    ):
        learner, half = "SVC" if epsilon is None else "SVR", len(y) // 2
        models = {"ours": getattr(cl, learner)} | get_kernel_peers(learner)
        fitted = {name: model(C=C).fit(X[:half], y[:half]) for name, model in models.items()}
        for method in ("predict", "decision_function")[: 1 + (title.startswith(("letter", "blobs")))]:
            calls = {name: partial(getattr(model, method), X) for name, model in fitted.items()}
            own_timing = time_call(calls.pop("ours"))
            peer, peer_timing = find_fastest(calls)
            yield Row(f"{method}, {title}", peer, own_timing, peer_timing)


def _compare_linear_fits(title, X, y, C, epsilon, with_rehline):
    own_timing = time_call(lambda: (cl.SVC if epsilon is None else cl.SVR)(kernel="linear", C=C).fit(X, y))
    models = {
        "LIBLINEAR": svm.LinearSVC(C=C, loss="hinge")
        if epsilon is None
        else svm.LinearSVR(C=C, epsilon=epsilon)
    }
    if with_rehline and importlib.util.find_spec("rehline"):
        import rehline

        learner = rehline.plq_Ridge_Classifier if epsilon is None else rehline.plq_Ridge_Regressor
        loss = {"name": "svm"} if epsilon is None else {"name": "svr", "epsilon": epsilon}
        models = {"ReHLine": learner(loss=loss, C=C)} | models
    peer, peer_timing = find_fastest({name: partial(model.fit, X, y) for name, model in models.items()})
    gap = partial(gaps.compute_linear_gap, reference=own_timing.result, X=X, y=y, C=C, epsilon=epsilon)
    return Row(title, peer, own_timing, peer_timing, gap(own_timing.result), gap(peer_timing.result))


def benchmark_linear_fit(data_directory):
    for task in iterate_tasks(LINEAR, data_directory):
        yield _compare_linear_fits(*task, with_rehline=True)


def benchmark_text_fit(data_directory):
    for task in iterate_tasks(TEXT, data_directory):
        yield _compare_linear_fits(*task, with_rehline=False)


def benchmark_least_squares_svm(data_directory):
    for title, X, y, C, epsilon in iterate_tasks(RIDGE, data_directory):
        gamma, y = 1 / X.shape[1], y if epsilon else 2.0 * y - 1
        own_timing = time_call(partial((cl.LSSVR if epsilon else cl.LSSVC)(C=C, gamma=gamma).fit, X, y))
        peer_timing = time_call(
            partial(kernel_ridge.KernelRidge(alpha=1 / C, kernel="rbf", gamma=gamma).fit, X, y)
        )
        solution, gap = (
            own_timing.result.solution_,
            partial(gaps.compute_ridge_gap, X=X, y=y, C=C, gamma=gamma),
        )
        both_gaps = gap(solution.dual_coef, solution.intercept), gap(peer_timing.result.dual_coef_, 0)
        yield Row(title, "KernelRidge", own_timing, peer_timing, *both_gaps)


def benchmark_smooth_fit(data_directory):
    """The peer is scikit-learn's fastest solver, each at the loosest tolerance that reaches a gap of 1e-6."""
    for title, X, y, _, epsilon in iterate_tasks(SMOOTH, data_directory):
        gap = partial(gaps.compute_least_squares_gap if epsilon else gaps.compute_logistic_gap, X=X, y=y)
        own_timing = time_call(
            partial((cl.LinearRegression if epsilon else cl.LogisticRegression)().fit, X, y)
        )
        models = (
            {"lstsq": linear_model.LinearRegression(), "cholesky": linear_model.Ridge(0, solver="cholesky")}
            if epsilon
            else {}
        )
        for solver in () if epsilon else ("lbfgs", "newton-cholesky", "newton-cg"):
            candidates = (
                linear_model.LogisticRegression(solver=solver, tol=10.0**-k, max_iter=1000)
                for k in range(3, 10)
            )
            models[solver] = next(model for model in candidates if gap(model.fit(X, y)) <= 1e-6)
        timings = {name: time_call(partial(model.fit, X, y)) for name, model in models.items()}
        peer = min(timings, key=lambda name: timings[name].seconds)
        yield Row(
            title.partition(", C")[0],
            peer,
            own_timing,
            timings[peer],
            gap(own_timing.result),
            gap(timings[peer].result),
        )


def benchmark_iris_fit(data_directory):
    yield _compare_kernel_fits("iris 150×4, C=1", *load_iris(return_X_y=True), 1, None, with_onedal=False)


def benchmark_one_row(data_directory):
    for title, X, y in [
        ("iris", *load_iris(return_X_y=True)),
        ("blobs 3,000×20", *load_dataset("blobs", rows=3000)),
    ]:
        yield Row(
            title,
            "LIBSVM",
            *(time_call(partial(model.fit(X, y).predict, X[:1])) for model in (cl.SVC(), svm.SVC())),
        )


def benchmark_search(data_directory):
    GridSearchCV(svm.SVC(), {"C": [1]}, n_jobs=2).fit(*load_iris(return_X_y=True))  # starts its workers
    for title, X, y, _, _ in iterate_tasks(SEARCH, data_directory):
        grid = {"C": np.geomspace(0.1, 100, 6), "gamma": np.array([0.25, 1, 4]) / X.shape[1]}
        own_timing = time_call(partial(cl.PathSearchCV(cl.SVC(), grid, cv=5).fit, X, y))
        peer_timing = time_call(
            partial(GridSearchCV(svm.SVC(cache_size=CACHE_MEGABYTES), grid, cv=5, n_jobs=2).fit, X, y)
        )
        yield Row(
            title,
            "GridSearchCV",
            own_timing,
            peer_timing,
            own_timing.result.best_estimator_.kkt_.relative_gap,
        )
