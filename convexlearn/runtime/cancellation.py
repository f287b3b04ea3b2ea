"""Stopping work on other threads after a KeyboardInterrupt or a failure.

Python delivers signals to the main thread only. Each calling thread has one `CancelEvent`, which its workers
and every `Budget` share. Solvers poll it through `Budget.exhausted`.
"""

import threading
from collections.abc import Callable
from typing import Any

from convexlearn.runtime.blas import apply_blas_limit, get_blas_thread_count


class Cancelled(BaseException):
    """Ends a task whose result is no longer needed. It never reaches the user."""


class CancelEvent(threading.Event):
    """An event that can be pickled. The copy is a new event, unset."""

    def raise_if_set(self) -> None:
        if self.is_set():
            raise Cancelled

    def __reduce__(self) -> tuple[Any, ...]:
        return CancelEvent, ()


class ThreadState(threading.local):
    """The settings that a task inherits from the thread that submitted it."""

    def __init__(self) -> None:
        self.cancel_event = CancelEvent()
        #: The number of threads that may work at once, or 0 outside `limit_blas_threads`.
        self.thread_count = 0
        #: Whether other tasks that share `cancel_event` may be running.
        self.is_in_task = False


thread_state = ThreadState()


def get_cancel_event() -> CancelEvent:
    return thread_state.cancel_event


def run_interruptibly[Result](function: Callable[[], Result]) -> Result:
    """Run one long library call on a daemon thread, so that Ctrl-C does not wait for it to return."""
    results: list[Result] = []
    errors: list[BaseException] = []
    blas_limit = get_blas_thread_count()

    def run_function() -> None:
        try:
            with apply_blas_limit(blas_limit):
                results.append(function())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run_function, daemon=True)
    thread.start()
    thread.join()
    if errors:
        # The traceback refers to this frame. A reference back would be a cycle that keeps the arguments alive.
        raise errors.pop()
    return results[0]
