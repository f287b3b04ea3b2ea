"""Warm-started fitting and scoring, on one fold, of candidates that differ only in C."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from traceback import format_exc
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from convexlearn.arrays import Indices
from convexlearn.estimators.base import BaseConvexEstimator
from convexlearn.estimators.data import Pair, TrainingData
from convexlearn.estimators.kernel_machine import KernelMachine
from convexlearn.estimators.parameters import check_number
from convexlearn.estimators.solution import Solution
from convexlearn.kernels.row_cache import precompute_if_expensive
from convexlearn.model_selection.paths import fit_copy
from convexlearn.model_selection.sharing import SharedKernel
from convexlearn.runtime.threads import get_thread_count, limit_blas_threads


def clone_with_params(estimator: Any, params: Mapping[str, Any]) -> Any:
    """Return an unfitted clone of `estimator` with clones of `params`."""
    return clone(estimator).set_params(**clone(params, safe=False))


def find_convex_estimator(model: Any) -> tuple[Any, str]:
    """Return the final step and the name of its parameter C in `model`.

    Returns (None, "") unless the step uses `BaseConvexEstimator.fit`, whose steps a chain runs separately.
    """
    prefix = ""
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    has_base_fit = isinstance(model, BaseConvexEstimator) and type(model).fit is BaseConvexEstimator.fit
    return (model, f"{prefix}C") if has_base_fit else (None, "")


def count_rows(values: Any) -> int | None:
    """Return the length of a list, tuple or array, or None for any other value."""
    return len(values) if isinstance(values, list | tuple) else next(iter(getattr(values, "shape", ())), None)


@dataclass
class FoldResult:
    """The result of one candidate on one fold.

    `scores` maps "test", and optionally "train", to the scores by metric name. A single metric has the name
    None. A score that failed is its traceback.
    """

    fit_time: float = 0.0
    score_time: float = 0.0
    scores: dict[str, dict[Any, Any]] = field(default_factory=dict)
    fit_error: str = ""


class Chain(NamedTuple):
    """Candidates in ascending order of C, on one fold. `starts` uses the row indices of the full data set."""

    candidates: Sequence[Mapping[str, Any]]
    train: Indices
    test: Indices
    shared_kernel: SharedKernel | None
    starts: Mapping[Pair, Solution]


@dataclass(frozen=True)
class ChainRunner:
    """The data and settings that all chains of a search share."""

    estimator: Any
    X: Any
    y: Any
    fit_params: Mapping[str, Any]
    scorer: Callable[..., Any]
    score_params: Mapping[str, Any]
    scored_splits: tuple[str, ...]
    raise_errors: bool

    def run_chain(self, chain: Chain) -> tuple[list[FoldResult], Mapping[Pair, Solution]]:
        """Return each candidate's result, and the last solutions with the row indices of the full data set."""
        model, results = clone_with_params(self.estimator, chain.candidates[0]), []
        data = {
            split: self._select_data(model, getattr(chain, split), chain.train) for split in ("train", "test")
        }
        fitter = _ChainFitter(model, chain, data["train"], self._select_params(self.fit_params, chain.train))
        for candidate in chain.candidates:
            results.append(result := FoldResult())
            start_time = time.perf_counter()
            try:
                model = fitter.fit_candidate(candidate)
            except Exception:
                if self.raise_errors:
                    raise
                result.fit_error = format_exc()
            result.fit_time = time.perf_counter() - start_time
            if result.fit_error:
                continue
            for split in self.scored_splits:
                result.scores[split] = self._score_model(model, data[split], getattr(chain, split))
                result.score_time = result.score_time or time.perf_counter() - start_time - result.fit_time
        return results, _reindex_starts(fitter.starts, chain.train)

    def _select_data(self, model: Any, rows: Indices, train: Indices) -> tuple[Any, ...]:
        X = _take_rows(self.X, rows)
        if get_tags(model).input_tags.pairwise:
            if np.shape(self.X) != (count_rows(self.X),) * 2 or not hasattr(X, "shape"):
                raise ValueError("A precomputed kernel must be a square array or sparse matrix.")
            X = getattr(X, "iloc", X)[:, train]
        return (X,) if self.y is None else (X, _take_rows(self.y, rows))

    def _select_params(self, params: Mapping[str, Any], rows: Indices) -> dict[str, Any]:
        n_rows = count_rows(self.X)
        return {name: _take_rows(x, rows) if count_rows(x) == n_rows else x for name, x in params.items()}

    def _score_model(self, model: Any, data: tuple[Any, ...], rows: Indices) -> dict[Any, Any]:
        try:
            scores = self.scorer(model, *data, **self._select_params(self.score_params, rows))
        except Exception:
            if self.raise_errors:
                raise
            scores = format_exc()
        return scores if isinstance(scores, dict) else {None: scores}


class _ChainFitter:
    """Fits the candidates of one chain. The pipeline's transformers and the input validation run only once."""

    def __init__(self, model: Any, chain: Chain, args: tuple[Any, ...], params: Mapping[str, Any]) -> None:
        self.model, self.chain, self.args, self.params = model, chain, args, params
        self.estimator, self.c_name = find_convex_estimator(model)
        self.data: TrainingData | None = None
        n_rows = max([int(chain.train.max(initial=0)) + 1, *(s.n_rows for s in chain.starts.values())])
        fold_indices = np.full(n_rows, -1)
        fold_indices[chain.train] = np.arange(len(chain.train))
        self.starts = _reindex_starts(chain.starts, fold_indices)

    def fit_candidate(self, candidate: Mapping[str, Any]) -> Any:
        """Return the fitted model, which is valid until the next call."""
        if self.estimator is None:
            self.model.fit(*self.args, **self.params)
            return self.model
        if self.data is None:
            self.data = self._prepare_data()
        params = {"C": candidate[self.c_name]} if self.c_name in candidate else {}
        with limit_blas_threads():
            fitted = fit_copy(self.estimator, self.data, self.starts, **params)
            if self.chain.shared_kernel is not None:
                fitted = self.chain.shared_kernel.cache_test_scores(fitted, self.chain.train, self.chain.test)
        self.starts = fitted.solutions_
        return _replace_final_step(self.model, fitted)

    def _prepare_data(self) -> TrainingData:
        estimator, chain = self.estimator, self.chain
        # The pipeline fits its transformers and routes the parameters as usual.
        preparer = _DataPreparer(estimator)
        _replace_final_step(self.model, preparer).fit(*self.args, **self.params)
        data = preparer.data_
        with limit_blas_threads():
            if isinstance(estimator, KernelMachine):
                # Chains run concurrently, and cache_size limits the total of their caches.
                estimator.cache_size = check_number(estimator.cache_size, "cache_size") / get_thread_count()
            if chain.shared_kernel is not None:
                return data.with_matrix(chain.shared_kernel.matrix.take(chain.train[data.rows]))
            if len(chain.candidates) > 2:
                return data.with_matrix(
                    precompute_if_expensive(data.matrix, estimator.build_budget().cache_bytes)
                )
        return data


class _DataPreparer(BaseEstimator):
    """Takes the place of `estimator` in a pipeline, and runs only `prepare_data` on the input of `fit`."""

    def __init__(self, estimator: BaseConvexEstimator) -> None:
        self.estimator = estimator

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def get_metadata_routing(self) -> Any:
        return self.estimator.get_metadata_routing()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **row_data: Any) -> Self:
        self.data_ = self.estimator.prepare_data(X, y, sample_weight, **row_data)
        return self


def _replace_final_step(model: Any, step: Any) -> Any:
    """Return the pipeline with its innermost final step replaced in place, or `step` for any other model."""
    if not isinstance(model, Pipeline):
        return step
    name, final_step = model.steps[-1]
    model.steps = [*model.steps[:-1], (name, _replace_final_step(final_step, step))]
    return model


def _take_rows(values: Any, rows: Indices) -> Any:
    if isinstance(values, list | tuple):
        return [values[row] for row in rows]
    return None if values is None else getattr(values, "iloc", values)[rows]


def _reindex_starts(starts: Mapping[Pair, Solution], new_indices: Indices) -> dict[Pair, Solution]:
    """Move row i of each warm start to `new_indices[i]`, or drop it if that index is negative."""
    reindexed = {}
    for pair, start in starts.items():
        kept = new_indices[start.support] >= 0
        reindexed[pair] = replace(
            start,
            n_rows=int(new_indices.max()) + 1,
            support=new_indices[start.support[kept]],
            dual_coef=start.dual_coef[kept],
            support_roles=start.support_roles[kept],
        )
    return reindexed
