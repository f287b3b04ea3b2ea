"""Run one solve of `compare`, in this process or in one that can be killed."""

from collections.abc import Callable
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from numba.core.event import install_recorder

from convexlearn.estimators.svm import SVC

#: The time after `max_time` in which a solver may still return its last iterate.
_GRACE_SECONDS = 2.0

type Row = dict[str, Any]


def run_in_process(job: Callable[[], Row]) -> tuple[Row, bool]:
    """Return the table row, and whether its time includes Numba compiling or loading a function."""
    with install_recorder("numba:compiler_lock") as recorder:
        return job(), bool(recorder.buffer)


def _warm_up_worker() -> None:
    SVC(solver="CLARABEL").fit([[0], [1], [2]], [0, 1, 0])


class WorkerProcess:
    """A lazily started subprocess for solves that can be stopped only by killing them."""

    def __init__(self, max_time: float, grace_seconds: float = _GRACE_SECONDS) -> None:
        self.max_time, self.grace_seconds = max_time, grace_seconds
        self.pool: Any = None

    def __enter__(self) -> WorkerProcess:
        return self

    def __exit__(self, *_: object) -> None:
        if self.pool is not None:
            self.pool.shutdown(kill_workers=True)
            self.pool = None

    def run_job(self, job: Callable[[], Row]) -> tuple[Row, bool]:
        if self.pool is None:
            self.pool = ProcessPoolExecutor(max_workers=1)
            self.pool.submit(_warm_up_worker).result()
        try:
            return self.pool.submit(run_in_process, job).result(self.max_time + self.grace_seconds)
        except TimeoutError:
            reason = f"No result within the time limit of {self.max_time:g} s."
        except BrokenProcessPool:
            reason = "The solver crashed or ran out of memory."
        self.__exit__()
        return {"reason": reason}, False
