"""Fits under thread limits, on several threads, in child processes and at interpreter exit."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from textbook import (
    build_model,
    compute_scores,
    get_blas_thread_counts,
    make_multiclass_data,
    make_rows,
    posix_only,
)
from threadpoolctl import threadpool_limits

import convexlearn as cl


@posix_only
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_child_process_fits_the_same_model(method):
    X, y = make_multiclass_data()
    with threadpool_limits(2, "blas"):
        expected = cl.SVC().fit(X, y).decision_function(X)
        with multiprocessing.get_context(method).Pool(1) as pool:
            model = pool.apply_async(cl.SVC().fit, (X, y)).get(200)
    assert_array_equal(model.decision_function(X), expected)


@pytest.mark.parametrize(("learner", "kernel"), [(cl.SVC, "rbf"), (cl.SVR, "linear"), (cl.LSSVR, "rbf")])
def test_model_is_independent_of_thread_count(learner, kernel):
    X, y = make_rows(learner, n=2000, d=6)

    def fit_and_score(_=None):
        return compute_scores(build_model(learner, kernel).fit(X, y), X)

    with threadpool_limits(1, "blas"):
        expected = fit_and_score()
    with threadpool_limits(2, "blas"):
        assert_array_equal(fit_and_score(), expected)
    original_counts = get_blas_thread_counts()
    with ThreadPoolExecutor(3) as pool:
        # After the first fit restores the BLAS limit, the others may sum a product in a different order.
        for actual in pool.map(fit_and_score, range(3)):
            assert_allclose(actual, expected, rtol=0, atol=1e-9)
    assert get_blas_thread_counts() == original_counts


def test_another_thread_can_limit_blas_after_a_fit():
    def get_limited_counts():
        with threadpool_limits(1, "blas"):
            return get_blas_thread_counts()

    cl.SVC().fit(*make_rows(cl.SVC))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_limited_counts).result() <= {1}


def test_blas_limit_of_one_keeps_all_work_on_the_calling_thread():
    def compute_kernel(A, B):
        threads.add(threading.current_thread())
        return A @ B.T

    threads, (X, y) = set(), make_multiclass_data()
    with threadpool_limits(1, "blas"):
        cl.SVC(kernel=compute_kernel).fit(X, y).predict(X)
    assert threads == {threading.current_thread()}


LATE_FITS_SCRIPT = """
import atexit, threading
import numpy as np
import convexlearn as cl

def fit_model():
    X = np.random.default_rng(0).normal(size=(2000, 5))
    print(cl.SVC().fit(X, np.digitize(X[:, 0], [-0.5, 0.5])).kkt_.ok)

def fit_after_main_thread():
    threading.main_thread().join()
    fit_model()

threading.Thread(target=fit_after_main_thread).start()
atexit.register(fit_model)
"""


@pytest.mark.slow
def test_fit_works_after_the_main_thread_has_ended():
    process = subprocess.run(
        [sys.executable, "-c", LATE_FITS_SCRIPT], capture_output=True, text=True, timeout=200
    )
    assert process.stdout.split() == ["True", "True"], process.stderr


@pytest.mark.parametrize("backend", ["threading", pytest.param("loky", marks=pytest.mark.slow)])
def test_n_jobs_gives_the_same_model(backend):
    X, y = make_multiclass_data()
    with joblib.parallel_config(backend):
        model = cl.SVC(n_jobs=2).fit(X, y)
    assert_array_equal(model.dual_coef_, cl.SVC().fit(X, y).dual_coef_)
