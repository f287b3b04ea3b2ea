"""`map_in_threads`: errors, cancellation, memory and the BLAS limit."""

import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import joblib
import numpy as np
import pytest
from textbook import get_blas_thread_counts, posix_only
from threadpoolctl import threadpool_limits

from convexlearn.runtime.cancellation import CancelEvent, Cancelled, run_interruptibly
from convexlearn.runtime.threads import get_thread_count, limit_blas_threads, map_in_threads, wrap_cancellable
from convexlearn.solvers.budget import Budget

TIMEOUT = 60


@pytest.fixture(autouse=True)
def allow_two_threads():
    with threadpool_limits(2, "blas"):
        if 2 not in get_blas_thread_counts():
            pytest.skip("needs a BLAS with two threads")
        yield


@pytest.fixture
def disable_gc():
    gc.disable()
    yield
    gc.enable()


def is_main_thread():
    return threading.current_thread() is threading.main_thread()


def poll_until_cancelled(budget):
    for _ in range(100 * TIMEOUT):
        assert not budget.exhausted
        time.sleep(0.01)
    raise AssertionError("not cancelled")


def map_with_joblib(function, items):
    with wrap_cancellable(function) as task:
        return joblib.Parallel(2, "threading")(map(joblib.delayed(task), items))


@pytest.mark.parametrize("map_items", [map_in_threads, map_with_joblib])
@pytest.mark.parametrize("failing_item", [0, 1])
def test_error_cancels_other_items_and_is_raised_after_they_stop(map_items, failing_item):
    barrier, stopped_items, budget = threading.Barrier(2), [], Budget()

    def process_item(item):
        barrier.wait(TIMEOUT)
        if item == failing_item:
            raise ValueError("the cause")
        try:
            poll_until_cancelled(budget.derive())
        except Cancelled:
            time.sleep(0.05)
            stopped_items.append(item)
            raise

    with pytest.raises(ValueError, match="the cause"):
        map_items(process_item, range(2))
    assert stopped_items == [1 - failing_item]
    assert not budget.exhausted


def test_handled_error_in_nested_map_does_not_cancel_sibling_items():
    barrier = threading.Barrier(2)

    def process_item(item):
        budget = Budget()
        if item == 0:
            with pytest.raises(ZeroDivisionError):
                map_in_threads(lambda divisor: 1 / divisor, [0, 1])
        barrier.wait(TIMEOUT)
        return budget.exhausted

    assert map_in_threads(process_item, range(2)) == [False, False]


def test_interrupt_does_not_wait_for_a_blocked_worker_and_cancels_it():
    barrier, unblocked, cancelled = threading.Barrier(2), threading.Event(), threading.Event()

    def process_item(_):
        barrier.wait(TIMEOUT)
        if is_main_thread():
            raise KeyboardInterrupt
        assert unblocked.wait(TIMEOUT)
        with pytest.raises(Cancelled):
            poll_until_cancelled(Budget())
        cancelled.set()

    original_counts = get_blas_thread_counts()
    with pytest.raises(KeyboardInterrupt):
        map_in_threads(process_item, range(2))
    assert get_blas_thread_counts() == original_counts
    assert not Budget().exhausted
    unblocked.set()
    assert cancelled.wait(TIMEOUT)


def test_budget_copies_share_the_event_and_pickles_do_not():
    budget = Budget(1e-3, 5, 1e300, 64, print, iterations=4, cancel_event=CancelEvent())
    budget.cancel_event.set()
    assert budget.derive() == Budget(1e-3, None, 1e300, 64)
    for copy in (replace(budget, tol=1), budget.derive(1)):
        assert copy.tol == 1
        with pytest.raises(Cancelled):
            poll_until_cancelled(copy)
    assert not pickle.loads(pickle.dumps(budget)).exhausted


def fail_on_worker(matrix):
    barrier = threading.Barrier(2)

    def process_item(_):
        barrier.wait(TIMEOUT)
        return None if is_main_thread() else np.linalg.cholesky(matrix)

    map_in_threads(process_item, range(2))


@pytest.mark.usefixtures("disable_gc")
@pytest.mark.parametrize(
    "factorize",
    [
        lambda matrix: run_interruptibly(lambda: np.linalg.cholesky(matrix)),
        lambda matrix: map_in_threads(np.linalg.cholesky, [matrix, matrix]),
        fail_on_worker,
    ],
    ids=["run_interruptibly", "calling thread", "worker"],
)
def test_failed_call_releases_its_arguments_without_garbage_collection(factorize):
    matrix = -np.eye(3)
    reference = weakref.ref(matrix)
    with pytest.raises(np.linalg.LinAlgError):
        factorize(matrix)
    del matrix
    deadline = time.monotonic() + TIMEOUT
    while reference() is not None and time.monotonic() < deadline:  # The worker may still be unwinding.
        time.sleep(0.01)
    assert reference() is None


def test_concurrent_callers_get_the_full_thread_count_and_restore_blas():
    entered, first_exited = threading.Event(), threading.Event()

    def run_second_caller():
        with limit_blas_threads():
            entered.set()
            assert first_exited.wait(TIMEOUT)
            return get_thread_count()

    original_counts = get_blas_thread_counts()
    with ThreadPoolExecutor(1) as pool:
        with limit_blas_threads():
            assert get_blas_thread_counts() == {1}
            future = pool.submit(run_second_caller)
            assert entered.wait(TIMEOUT)
        first_exited.set()
        assert future.result() == 2
    assert get_blas_thread_counts() == original_counts


@posix_only
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_child_forked_during_a_fit_gets_the_original_blas_limit():
    original_counts = get_blas_thread_counts()
    with limit_blas_threads(), multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(get_blas_thread_counts).get(TIMEOUT) == original_counts


def run_script(script):
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


NO_BLAS_SCRIPT = """
import os, threadpoolctl
threadpoolctl.ThreadpoolController._load_libraries = lambda self: None
from convexlearn.runtime.threads import get_thread_count
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(get_thread_count())
"""

# scikit-learn's OpenMP runtime has per-thread limits, so it can stand in for MKL.
PER_THREAD_LIMIT_SCRIPT = """
import os, threading, threadpoolctl
os.environ["OMP_NUM_THREADS"] = "2"
threadpoolctl.OpenMPController.user_api = "blas"
import sklearn
from convexlearn.runtime.cancellation import run_interruptibly
from convexlearn.runtime.threads import limit_blas_threads, map_in_threads

library = threadpoolctl.ThreadpoolController().select(internal_api="openmp").lib_controllers[0]
barrier = threading.Barrier(2)

def get_count(_):
    barrier.wait(60)
    return library.num_threads

with limit_blas_threads():
    print(*map_in_threads(get_count, range(2)), run_interruptibly(library.get_num_threads))
print(library.num_threads)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_thread_count_without_blas_respects_cpu_affinity():
    assert run_script(NO_BLAS_SCRIPT) == ["1"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="OpenMP limits are not per thread everywhere")
def test_per_thread_limits_apply_to_workers():
    assert run_script(PER_THREAD_LIMIT_SCRIPT) == ["1", "1", "1", "2"]
