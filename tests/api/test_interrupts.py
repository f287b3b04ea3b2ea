"""Ctrl-C raises `KeyboardInterrupt`, stops every thread, and leaves the estimator and the BLAS limit unchanged."""

import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from numpy.testing import assert_array_equal
from textbook import get_blas_thread_counts, make_multiclass_data, posix_only
from threadpoolctl import threadpool_limits

import convexlearn as cl


@pytest.mark.parametrize("n_jobs", [None, 1, 2])
@pytest.mark.parametrize("is_last_call", [False, True])
def test_interrupted_fit_keeps_previous_model_and_restores_blas(is_last_call, n_jobs):
    def compute_kernel(A, B):
        if next(call_counter) == interrupted_call:
            raise KeyboardInterrupt
        return A @ B.T

    X, y = make_multiclass_data(60)
    call_counter, interrupted_call = itertools.count(), None
    model = cl.SVC(kernel=compute_kernel, n_jobs=n_jobs).fit(X, y)
    call_count = next(call_counter)
    expected = model.decision_function(X)
    call_counter, interrupted_call = itertools.count(), call_count - 1 if is_last_call else 0
    with threadpool_limits(2, "blas"):
        original_counts = get_blas_thread_counts()
        with pytest.raises(KeyboardInterrupt):
            model.fit(-X, y)
        assert get_blas_thread_counts() == original_counts
    assert_array_equal(model.decision_function(X), expected)
    assert model.fit(-X, y).kkt_.ok


LONG_FITS_SCRIPT = """
import signal, time
import joblib
import numpy as np
import convexlearn as cl

def search_with_joblib(X, y):
    with joblib.parallel_config("threading"):
        cl.PathSearchCV(cl.SVC(C=1e3), {"gamma": [1, 2]}, n_jobs=2).fit(X, y == 0)

def wait_until_idle():
    while True:
        start = time.process_time()
        time.sleep(0.3)
        if time.process_time() - start < 0.002:
            return

signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
X, y = rng.normal(size=(150_000, 10)), rng.integers(3, size=150_000)
cl.SVC().fit(X[:3000], y[:3000])
for fit in [
    lambda X, y: cl.SVC(C=1e3).fit(X, y == 0),
    cl.SVC(C=1e3).fit,
    cl.SVC(C=1e3, n_jobs=2).fit,
    lambda X, y: cl.PathSearchCV(cl.SVC(C=1e3), {"gamma": [1, 2]}).fit(X, y),
    search_with_joblib,
]:
    try:
        print("fitting", flush=True)
        fit(X, y)
    except KeyboardInterrupt:
        wait_until_idle()
        print("stopped", flush=True)
"""


@pytest.mark.slow
@posix_only
def test_sigint_stops_every_thread_of_fits_that_would_take_hours():
    command, environment = (
        [sys.executable, "-c", LONG_FITS_SCRIPT],
        os.environ | {"OPENBLAS_NUM_THREADS": "2"},
    )
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child,
        ThreadPoolExecutor(1) as reader,
    ):
        try:
            for _ in range(5):
                assert reader.submit(child.stdout.readline).result(300) == "fitting\n"
                with suppress(subprocess.TimeoutExpired):
                    child.wait(1.5)
                child.send_signal(signal.SIGINT)
                assert reader.submit(child.stdout.readline).result(60) == "stopped\n"
            assert child.wait(60) == 0
        finally:
            child.kill()
