"""The subprocess and the compilation detection behind `compare`."""

import time

import numba
import pytest

from convexlearn.model_selection.worker import WorkerProcess, run_in_process


@pytest.mark.slow
def test_job_that_ignores_its_time_limit_is_killed():
    with WorkerProcess(60, grace_seconds=0.3) as worker:
        assert worker.run_job(lambda: {"reason": "done"})[0] == {"reason": "done"}
        worker.max_time = 0.1
        assert "time limit" in worker.run_job(lambda: time.sleep(3600))[0]["reason"]


def test_compilation_is_detected_on_the_first_call_only():
    function = numba.njit(lambda: 1)
    assert [run_in_process(function) for _ in range(2)] == [(1, True), (1, False)]
