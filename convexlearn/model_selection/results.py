"""`cv_results_` in scikit-learn's layout, and the warnings about failed fits and scores."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from convexlearn.model_selection.chains import FoldResult


def report_failures(fold_results: Sequence[FoldResult], error_score: Any) -> None:
    """Warn about each distinct failure, or raise if no fit succeeded."""
    errors = Counter(result.fit_error for result in fold_results if result.fit_error)
    details = "\n".join(f"{count} of them with:\n{error}" for error, count in errors.items())
    if errors.total() == len(fold_results):
        raise ValueError(f"All the {len(fold_results)} fits failed.\n{details}")
    advice = f'Their score is error_score={error_score}. Use error_score="raise" to raise the first error.'
    if errors:
        message = f"{errors.total()} fits failed out of {len(fold_results)}. {advice}\n{details}"
        warnings.warn(message, FitFailedWarning, stacklevel=3)
    scores = (
        score for result in fold_results for split in result.scores.values() for score in split.values()
    )
    for error in dict.fromkeys(score for score in scores if isinstance(score, str)):
        warnings.warn(f"Scoring failed on some folds. {advice}\n{error}", stacklevel=3)


def get_metric_names(fold_results: Sequence[FoldResult]) -> list[str]:
    """Return the metric names of a multimetric search, or an empty list for a single metric."""
    names = (name for result in fold_results for name in result.scores.get("test", ()) if name is not None)
    return list(dict.fromkeys(names))


def build_cv_results(
    candidates: list[dict[str, Any]],
    fold_results: Sequence[FoldResult],
    splits: Sequence[str],
    error_score: Any,
) -> dict[str, Any]:
    """Return `cv_results_` for `fold_results`, which are ordered by candidate and then by fold."""
    results: dict[str, Any] = {}

    def add_statistics(name: str, values: list[Any], per_fold: bool = False) -> None:
        table = np.array(values, float).reshape(len(candidates), -1)
        if per_fold:
            results.update({f"split{k}_{name}": column for k, column in enumerate(table.T)})
        with np.errstate(invalid="ignore"):
            results[f"mean_{name}"], results[f"std_{name}"] = table.mean(axis=1), table.std(axis=1)

    for name in ("fit_time", "score_time"):
        add_statistics(name, [getattr(result, name) for result in fold_results])
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        results[f"param_{name}"] = _build_parameter_column(candidates, name)
    results["params"] = candidates
    metrics: list[Any] = get_metric_names(fold_results)
    for metric in metrics or [None]:
        for split in splits:
            name = f"{split}_{metric or 'score'}"
            scores = [result.scores.get(split, {}).get(metric, error_score) for result in fold_results]
            add_statistics(name, [error_score if isinstance(x, str) else x for x in scores], per_fold=True)
            means = results[f"mean_{name}"]
            if not np.isfinite(means).all():
                warnings.warn(f"Some of the {split} scores are non-finite: {means}", stacklevel=3)
            if split == "test":
                ranks = rankdata(np.where(np.isnan(means), np.inf, -means), method="min")
                results[f"rank_{name}"] = ranks.astype(np.int32)
    return results


def _build_parameter_column(candidates: Sequence[Mapping[str, Any]], name: str) -> Any:
    """Return a parameter's values, masked for the candidates that do not set it."""
    values = {k: candidate[name] for k, candidate in enumerate(candidates) if name in candidate}
    is_numeric = all(isinstance(value, int | float | np.number | np.bool_) for value in values.values())
    column = np.empty(len(candidates), np.array(list(values.values())).dtype if is_numeric else object)
    for k, value in values.items():
        column[k] = value
    return np.ma.masked_array(column, [name not in candidate for candidate in candidates])
