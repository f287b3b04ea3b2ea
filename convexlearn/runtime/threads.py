"""The worker threads of fits and predictions.

Work is split between Python threads that call code which releases the GIL. Each of Numba's threading layers is
unsafe under either `fork` or concurrent callers, and `ThreadPoolExecutor` refuses work after the main thread
has ended, so neither is used.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from convexlearn.runtime.blas import apply_blas_limit, get_allowed_thread_count, restore_blas_limits
from convexlearn.runtime.cancellation import CancelEvent, Cancelled, thread_state

#: Seconds that interpreter exit waits for the workers.
_SHUTDOWN_TIMEOUT = 5.0

#: Holds one task until the submitter clears it, so that a stale queue entry keeps no array alive.
type TaskSlot = list[Callable[[], None]]


class _WorkerPool:
    """Daemon threads that are started on demand and shared by all callers."""

    def __init__(self) -> None:
        self._workers: list[threading.Thread] = []
        self._queue: SimpleQueue[TaskSlot | None] = SimpleQueue()

    def submit_task(self, slot: TaskSlot, worker_count: int) -> None:
        """Queue the task in `slot` for `worker_count` workers."""
        while len(self._workers) < worker_count:
            worker = threading.Thread(target=self._run_worker, name="convexlearn", daemon=True)
            worker.start()
            self._workers.append(worker)
        for _ in range(worker_count):
            self._queue.put(slot)

    def _run_worker(self) -> None:
        while (slot := self._queue.get()) is not None:
            # The slot may be empty by now. The errors of a task are recorded by its `_TaskGroup`.
            with suppress(BaseException):
                slot[0]()
        self._queue.put(None)  # Stops the next worker.

    def shut_down(self) -> None:
        """Join the workers, so that the interpreter does not unload a library that they are running."""
        self._queue.put(None)
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT
        for worker in self._workers:
            worker.join(deadline - time.monotonic())


def _reset_after_fork() -> None:
    global _pool
    _pool = _WorkerPool()
    vars(thread_state).update(cancel_event=CancelEvent(), thread_count=0, is_in_task=False)
    restore_blas_limits()


_pool = _WorkerPool()
atexit.register(lambda: _pool.shut_down())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, and let `map_in_threads` use as many threads as BLAS was allowed.

    The limits that users set with threadpoolctl or joblib therefore apply to the workers.
    """
    if thread_state.thread_count:
        yield
        return
    try:
        thread_state.thread_count = get_allowed_thread_count()
        with apply_blas_limit(1):
            yield
    finally:
        thread_state.thread_count = 0


def get_thread_count() -> int:
    """Return the number of threads that may work at once."""
    return thread_state.thread_count or get_allowed_thread_count()


class _TaskGroup:
    """A `with` block whose tasks run on other threads. On exit it waits for them and raises their first error.

    After an error no further task starts. The outermost group also sets the cancel event, which stops the running
    solvers. A nested group does not, because its caller may handle the error while sibling tasks continue.
    """

    def __init__(self) -> None:
        self._is_outermost = not thread_state.is_in_task
        self._cancel_event = thread_state.cancel_event
        self._thread_count = thread_state.thread_count
        self._has_failed = self._is_closed = False
        self._errors: list[BaseException] = []
        #: One entry for each running task, and one for each finished task. Both update atomically.
        self._running: list[None] = []
        self._finished: SimpleQueue[None] = SimpleQueue()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A task that is sent to another process belongs to no group.

    def raise_if_cancelled(self) -> None:
        if self._has_failed or self._cancel_event.is_set():
            raise Cancelled

    def run_task[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function` with the thread state of the group's creator and single-threaded BLAS."""
        state = vars(thread_state)
        previous_state = state.copy()
        self._running.append(None)
        try:
            state.update(cancel_event=self._cancel_event, thread_count=self._thread_count, is_in_task=True)
            if self._is_closed or self._has_failed:
                raise Cancelled
            with apply_blas_limit(1):
                return function(*arguments)
        except BaseException as error:
            if not (self._has_failed or isinstance(error, Cancelled)):
                self._errors.append(error)
                self._cancel_tasks()
            raise
        finally:
            state.update(previous_state)
            self._finished.put(self._running.pop())

    def _cancel_tasks(self) -> None:
        if not self._has_failed:
            self._has_failed = True
            if self._is_outermost:
                self._cancel_event.set()

    def __enter__(self) -> _TaskGroup:
        thread_state.is_in_task = True
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        thread_state.is_in_task = not self._is_outermost
        self._is_closed, is_joined = True, False
        try:
            if error_type is not None:
                self._cancel_tasks()
                if not issubclass(error_type, Exception | Cancelled):
                    return  # KeyboardInterrupt does not wait for a task that is inside a long call.
            while self._running:
                self._finished.get()
            is_joined = True
            if self._errors and error_type in (None, Cancelled):
                raise self._errors[0]
        finally:
            self._errors.clear()  # Their tracebacks refer to this group, which would be a reference cycle.
            if not is_joined:
                self._cancel_tasks()
            if self._has_failed and self._is_outermost:
                if is_joined:
                    self._cancel_event.clear()  # The caller may handle the error and reuse its Budget.
                else:
                    thread_state.cancel_event = CancelEvent()  # The abandoned tasks keep the old one.


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, computed by the calling thread and any idle workers.

    The caller never waits for a worker to become idle, so nested calls cannot deadlock.
    """
    if len(items) == 1:
        return [function(items[0])]
    if not thread_state.thread_count:
        with limit_blas_threads():
            return map_in_threads(function, items)
    results: list[Any] = [None] * len(items)
    pending = iter(list(enumerate(items)))  # Shared by the threads: `next` is atomic.

    def process_items() -> None:
        for index, item in pending:
            group.raise_if_cancelled()
            results[index] = function(item)

    with _TaskGroup() as group:
        slot: TaskSlot = [partial(group.run_task, process_items)]
        try:
            _pool.submit_task(slot, min(thread_state.thread_count, len(items)) - 1)
            process_items()
        except Cancelled:
            pass  # The group raises the error that caused the cancellation, if it has one.
        finally:
            slot.clear()
    group.raise_if_cancelled()
    return results


def _run_in_group[Result](
    group: _TaskGroup | None, function: Callable[..., Result], *arguments: Any
) -> Result:
    return function(*arguments) if group is None else group.run_task(function, *arguments)


@contextmanager
def wrap_cancellable[Result](function: Callable[..., Result]) -> Iterator[Callable[..., Result]]:
    """Wrap `function` for joblib, whose threads would otherwise keep running after the block has failed."""
    with limit_blas_threads(), _TaskGroup() as group:
        yield partial(_run_in_group, group, function)


def split_range(length: int, cost: float, grain: float = 1e5) -> list[slice]:
    """Split `range(length)`, which takes about `cost` nanoseconds, into slices of at least about `grain` each.

    The slices do not depend on the thread count, so neither do rounding errors.
    """
    slice_count = max(min(int(cost / grain), 8), int(cost / 5e7), 1)
    if slice_count > 1:
        slice_count += slice_count % 2
    step = max(-(-length // slice_count), 1)
    return [slice(start, start + step) for start in range(0, max(length, 1), step)]
