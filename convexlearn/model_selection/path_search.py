"""A grid search that shares work between its fits."""

import math
import time
import warnings
from collections.abc import Iterator, Mapping
from inspect import signature
from numbers import Integral, Real
from typing import Any, NoReturn, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.parallel import Parallel, delayed

from convexlearn.estimators.fitted_state import get_unfitted_state
from convexlearn.kernels.validation import is_lazy
from convexlearn.model_selection.chains import (
    Chain,
    ChainRunner,
    FoldResult,
    clone_with_params,
    count_rows,
    find_convex_estimator,
)
from convexlearn.model_selection.results import build_cv_results, get_metric_names, report_failures
from convexlearn.model_selection.sharing import SharedKernel
from convexlearn.runtime.threads import limit_blas_threads, map_in_threads, wrap_cancellable

#: For each regularization path, its candidate indices in ascending order of C, and its shared kernel.
_Paths = list[tuple[list[int], SharedKernel | None]]


class PathSearchCV(GridSearchCV):
    """`GridSearchCV`, with its parameters and attributes, for convexlearn estimators or pipelines ending in one.

    Candidates that differ only in the regularization parameter C are fitted in ascending order of C with warm
    starts, and the first fold's first solution warm-starts the other folds. Each fold is validated and
    transformed once for all its values of C. An expensive kernel matrix is cached if it fits in the estimator's
    `cache_size`: once for all folds, or for each fold if the kernel depends on it. Threads divide that size.

    Every fit is certified on its own training rows, so its score is that of a separate fit, to within the
    estimator's `tol`. `gamma="scale"`, balanced class weights, clipping and the steps of a pipeline never see
    a held-out row. A fit that `max_iter` or `max_time` stops is not certified, and depends on its start.

    With `n_jobs=None` the folds run on threads, as many as BLAS may use. Any other value goes to joblib and
    its current backend, such as Dask's. The results are the same.

    Examples
    --------
    >>> import convexlearn as cl
    >>> from sklearn.datasets import load_iris
    >>> search = cl.PathSearchCV(cl.SVC(), {"C": [0.01, 1], "gamma": [0.1, 100]})
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1, 'gamma': 0.1}
    """

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every fold, and refit the best on all the rows.

        Parameters
        ----------
        X, y
            As in the estimator's `fit`.
        **params
            `groups` goes to the splitter, and the rest to the estimator's `fit`, split by fold where there
            is an entry for each row. `sample_weight` also weights the scores.
        """
        raise_errors = isinstance(self.error_score, str) and self.error_score == "raise"
        if not (raise_errors or isinstance(self.error_score, Real)):
            raise ValueError(f'error_score must be "raise" or a number, got {self.error_score!r}.')
        scorer = check_scoring(self.estimator, self.scoring, raise_exc=raise_errors)
        named_scorers = self._build_named_scorers()
        self._validate_refit(list(named_scorers))
        X, y = indexable(X, y)
        fit_params, split_params, score_params = self._route_params(
            params, list(named_scorers.values()) or [scorer]
        )
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        rows = np.arange(count_rows(X) or 0)
        folds = [(rows[train], rows[test]) for train, test in splitter.split(X, y, **split_params)]
        candidates = list(ParameterGrid(self.param_grid))
        if not folds or not candidates:
            raise ValueError(
                f"There is nothing to fit: got {len(candidates)} candidates on {len(folds)} folds."
            )
        if self.verbose:
            print(f"Fitting {len(candidates)} candidates on {len(folds)} folds")

        scored_splits = ("test", "train") if self.return_train_score else ("test",)
        runner = ChainRunner(
            self.estimator, X, y, fit_params, scorer, score_params, scored_splits, raise_errors
        )
        fold_results: dict[tuple[int, int], FoldResult] = {}
        # Scorers and scikit-learn's validation use catch_warnings, which is not thread-safe: a worker can restore
        # another worker's filters. This outer context restores the caller's after all workers have finished.
        with warnings.catch_warnings():
            for paths in self._batch_paths(candidates, X):
                fold_results |= self._run_paths(runner, candidates, paths, folds)
                paths.clear()  # Frees the cached kernel matrix before the next one is computed.
        ordered_results = [fold_results[key] for key in sorted(fold_results)]
        report_failures(ordered_results, self.error_score)
        self._validate_refit(metrics := get_metric_names(ordered_results))
        results = build_cv_results(candidates, ordered_results, scored_splits, self.error_score)

        fitted = self._select_best(results, bool(metrics))
        if self.refit:
            start_time, best = time.perf_counter(), clone_with_params(self.estimator, fitted["best_params_"])
            best.fit(*([X] if y is None else [X, y]), **fit_params)
            fitted |= {"best_estimator_": best, "refit_time_": time.perf_counter() - start_time}
            if hasattr(best, "feature_names_in_"):
                fitted["feature_names_in_"] = best.feature_names_in_
        self.__dict__ = get_unfitted_state(self) | fitted
        self.cv_results_, self.n_splits_ = results, len(folds)
        self.scorer_, self.multimetric_ = named_scorers or scorer, bool(metrics)
        return self

    def set_callbacks(self, *callbacks: Any) -> NoReturn:
        """Not supported, because the fits do not run as separate tasks."""
        raise NotImplementedError("PathSearchCV does not support callbacks. Use verbose=2, or GridSearchCV.")

    def _build_named_scorers(self) -> dict[str, Any]:
        scorings = self.scoring
        if isinstance(scorings, list | tuple | set):
            scorings = {name: name for name in scorings}
        if not isinstance(scorings, dict):
            return {}
        return {name: check_scoring(self.estimator, scoring) for name, scoring in scorings.items()}

    def _validate_refit(self, metrics: list[str]) -> None:
        if metrics and not (self.refit is False or callable(self.refit) or self.refit in metrics):
            raise ValueError(
                f"With several metrics, refit must be one of {metrics}, a function or False; got {self.refit!r}."
            )

    def _route_params(self, params: dict[str, Any], scorers: list[Any]) -> tuple[Mapping[str, Any], ...]:
        """Return the parameters of the estimator's fit, of the splitter and of the scorer."""
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            return dict(routed.estimator.fit), dict(routed.splitter.split), dict(routed.scorer.score)
        groups, weight = params.pop("groups", None), params.get("sample_weight")
        unweighted = [s for s in scorers if weight is not None and not self._accepts_sample_weight(s)]
        if unweighted:
            warnings.warn(
                f"The scoring {unweighted} does not accept sample_weight, so it is unweighted.", stacklevel=3
            )
        weighted = weight is not None and len(unweighted) < len(scorers)
        return params, {"groups": groups}, {"sample_weight": weight} if weighted else {}

    def _accepts_sample_weight(self, scorer: Any) -> bool:
        if self.scoring is not None and hasattr(scorer, "get_metadata_routing"):
            return "sample_weight" in scorer.get_metadata_routing().score.requests
        return (
            "sample_weight" in signature(self.estimator.score if self.scoring is None else scorer).parameters
        )

    def _batch_paths(self, candidates: list[dict[str, Any]], X: Any) -> Iterator[_Paths]:
        """Yield batches of paths. A path with a shared kernel is its own batch, which limits memory use."""
        paths: dict[Any, list[tuple[float, int]]] = {}
        for index, candidate in enumerate(candidates):
            other_params = dict(candidate)
            name = find_convex_estimator(clone_with_params(self.estimator, candidate))[1]
            C = other_params.pop(name, None)
            key = name in candidate, *((other, id(value)) for other, value in other_params.items())
            paths.setdefault(key if name else index, []).append(
                (float(C) if isinstance(C, Real) else math.inf, index)
            )
        remaining: _Paths = []
        for path in paths.values():
            indices = [index for _, index in sorted(path)]
            model = clone_with_params(self.estimator, candidates[indices[0]])
            can_share = find_convex_estimator(model)[0] is model
            with limit_blas_threads():
                batch = [(indices, SharedKernel.build_if_reusable(model, X) if can_share else None)]
            if batch[0][1] is None:
                remaining += batch
            else:
                yield batch
        yield remaining

    def _run_paths(
        self, runner: ChainRunner, candidates: list[dict[str, Any]], paths: _Paths, folds: list[Any]
    ) -> dict[tuple[int, int], FoldResult]:
        """Return the results by candidate and fold. Each path's first fit on fold 0 warm-starts the others."""
        fold_results: dict[tuple[int, int], FoldResult] = {}

        def run_jobs(jobs: list[tuple[list[int], int, SharedKernel | None, Any]]) -> list[Any]:
            chains = [
                Chain([candidates[index] for index in indices], *folds[fold], shared, starts)  # type: ignore[call-arg]
                for indices, fold, shared, starts in jobs
            ]
            outputs = self._map_chains(runner, chains)
            for (indices, fold, *_), (chain_results, _) in zip(jobs, outputs, strict=True):
                for index, result in zip(indices, chain_results, strict=True):
                    fold_results[index, fold] = result
                    if self.verbose > 1:
                        print(f"Fold {fold + 1}, {candidates[index]}: {result.fit_time:.3f} s")
            return [solutions for _, solutions in outputs]

        first_solutions = run_jobs([(indices[:1], 0, shared, {}) for indices, shared in paths])
        run_jobs(
            [
                (rest, fold, shared, starts)
                for (indices, shared), starts in zip(paths, first_solutions, strict=True)
                for fold in range(len(folds))
                if (rest := indices if fold else indices[1:])
            ]
        )
        return fold_results

    def _map_chains(self, runner: ChainRunner, chains: list[Chain]) -> list[Any]:
        if self.n_jobs is not None:
            # A task on a Dask worker would wait for the workers that it occupies.
            require = "sharedmem" if is_lazy(runner.X) else None
            parallel = Parallel(self.n_jobs, pre_dispatch=self.pre_dispatch, require=require)
            with wrap_cancellable(runner.run_chain) as job:
                return parallel(map(delayed(job), chains))
        config = get_config()

        def run_with_config(chain: Chain) -> Any:
            with config_context(**config):  # scikit-learn's configuration is thread-local.
                return runner.run_chain(chain)

        return map_in_threads(run_with_config, chains)

    def _select_best(self, results: dict[str, Any], is_multimetric: bool) -> dict[str, Any]:
        """Return the `best_*` attributes, or none if `refit` does not select a metric."""
        if callable(self.refit):
            index, best = self.refit(results), {}
            if not isinstance(index, Integral):
                raise TypeError(f"refit must return the index of a candidate, got {index!r}.")
            if int(index) not in range(len(results["params"])):
                raise IndexError(
                    f"refit returned {index}, but there are {len(results['params'])} candidates."
                )
        elif is_multimetric and not self.refit:
            return {}
        else:
            metric = self.refit if is_multimetric else "score"
            index = results[f"rank_test_{metric}"].argmin()
            best = {"best_score_": results[f"mean_test_{metric}"][index]}
        return best | {"best_index_": index, "best_params_": results["params"][index]}
