"""Parallel execution of the one-vs-one problems of a fit."""

import math
from collections.abc import Callable
from numbers import Integral

from joblib import Parallel, delayed

from convexlearn.estimators.data import Pair, TrainingData
from convexlearn.estimators.parameters import check_number
from convexlearn.estimators.progress import Progress
from convexlearn.estimators.solution import Solution
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.runtime.threads import map_in_threads, wrap_cancellable

SolveFunction = Callable[[TrainingData, Pair], Solution]


def solve_pairs(
    solve: SolveFunction, data: TrainingData, n_jobs: int | None, progress: Progress
) -> list[Solution]:
    """Solve every pair on the package's threads or, if `n_jobs` is set, on joblib's backend."""
    if n_jobs is None and _is_gil_bound(data):
        return [progress.record_solution(solve(data, pair)) for pair in data.pairs]
    if n_jobs is None:
        return map_in_threads(lambda pair: progress.record_solution(solve(data, pair)), data.pairs)
    check_number(n_jobs, "n_jobs", low=-math.inf, kind=Integral)
    # If X is on Dask workers, each job only submits tasks to them, so it must run in this process.
    require = "sharedmem" if isinstance(data.X, FeatureMatrix) else None
    parallel = Parallel(n_jobs=n_jobs, prefer="threads", require=require, return_as="generator")
    with wrap_cancellable(solve) as job:
        return list(map(progress.record_solution, parallel(delayed(job)(data, pair) for pair in data.pairs)))


def _is_gil_bound(data: TrainingData) -> bool:
    """Return whether the problems are so small that threads would only contend for the GIL."""
    rows_per_pair = 2 * len(data.rows) / (2 if data.classes is None else len(data.classes))
    return rows_per_pair**2 * data.matrix.entry_cost < 5e4
