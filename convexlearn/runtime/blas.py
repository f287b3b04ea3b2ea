"""Reading and limiting the thread count of the loaded BLAS libraries.

MKL and OpenMP builds have one limit per thread, so every thread applies its own. Builds on pthreads have one
per process: the first thread lowers and restores it, and the others find nothing to change.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

#: The active limiters of process-wide libraries, with the thread count that each will restore.
_process_limiters: dict[Any, int] = {}


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def get_blas_thread_count() -> int:
    """Return the calling thread's current BLAS thread count, or the usable CPU count if no BLAS is detected."""
    # The maximum, because SCS loads a single-threaded BLAS, whose count is not a limit set by the user.
    counts = [library.num_threads for library in _get_controller().lib_controllers]
    return max(counts) if counts else os.process_cpu_count() or 1


def get_allowed_thread_count() -> int:
    """Return `get_blas_thread_count()` as it would be without the limits of concurrent fits."""
    # Read before and after, because another thread may set or restore its limit in between.
    return max([*_process_limiters.values(), get_blas_thread_count(), *_process_limiters.values()])


@contextmanager
def apply_blas_limit(limit: int) -> Iterator[None]:
    """Lower the thread count of every library that exceeds `limit`, and restore it on exit."""
    controller = _get_controller()
    excessive = [library for library in controller.lib_controllers if library.num_threads > limit]
    if not excessive:
        yield
        return
    shared = [library for library in excessive if getattr(library, "threading_layer", None) == "pthreads"]
    original_count = max((library.num_threads for library in shared), default=1)
    limiter = controller.select(filepath=[library.filepath for library in excessive]).limit(limits=limit)
    try:
        _process_limiters[limiter] = original_count
        with limiter:
            yield
    finally:
        _process_limiters.pop(limiter, None)


def restore_blas_limits() -> None:
    """Undo the active limits in a forked child, where the threads that would restore them do not exist."""
    while _process_limiters:
        _process_limiters.popitem()[0].restore_original_limits()
