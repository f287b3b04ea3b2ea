"""Extraction of targets, scores and solutions from a fitted model, for plotting."""

from copy import deepcopy
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from convexlearn.arrays import Floats, Rows
from convexlearn.estimators.data import Pair, check_weights, find_class_indices
from convexlearn.estimators.solution import Solution
from convexlearn.estimators.wrappers import get_final_estimator
from convexlearn.theory.inspection import encode_labels, transform_rows


def get_best_estimator(model: Any) -> Any:
    """Return a fitted search's `best_estimator_`, or else the fitted model itself."""
    check_is_fitted(model)
    return getattr(model, "best_estimator_", model)


def encode_targets(model: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Floats]:
    """Return the targets and weights. Targets are class indices, floats, or zeros for a one-class model."""
    n_rows = np.shape(X)[0]
    weight = check_weights(sample_weight, n_rows)
    if hasattr(get_final_estimator(model), "offset_"):
        if y is not None:
            raise ValueError("A one-class model has no targets, so omit y.")
        return np.zeros(n_rows, np.intp), weight
    if y is None:
        raise ValueError("Pass the targets y together with X.")
    y = column_or_1d(y)
    check_consistent_length(X, y)
    return encode_labels(model, y) if hasattr(model, "classes_") else y.astype(float), weight


def select_pairs(model: Any, pair: Any) -> list[Pair]:
    """Return the class index pairs that `pair` selects, or all of them if it is None."""
    classes = np.asarray(getattr(model, "classes_", [])).tolist()
    if pair is None:
        return list(combinations(range(len(classes)), 2)) or [None]
    if len(classes) > 2 and not hasattr(get_final_estimator(model), "decision_function_shape"):
        raise ValueError(
            f"{type(get_final_estimator(model)).__name__} does not fit classes in pairs. Omit pair."
        )
    first, second = sorted(find_class_indices(classes, pair))
    return [(first, second)]


def compute_scores(model: Any, X: Any, pairs: list[Pair]) -> Floats:
    """Return one row of f(x) for each pair, positive for the pair's second class."""
    if len(getattr(model, "classes_", [])) <= 2:
        return getattr(model, "decision_function", model.predict)(X)[None]
    model, all_pairs = deepcopy(model), select_pairs(model, None)
    get_final_estimator(model).decision_function_shape = "ovo"
    return -model.decision_function(X).T[[all_pairs.index(pair) for pair in pairs]]


def get_solutions(model: Any, X: Any, pairs: list[Pair], remedy: str = "") -> list[Solution]:
    """Check that X is the training data, and return each pair's solution, or [] if the model is not an SVM."""
    learner = get_final_estimator(model)
    if not (hasattr(learner, "kkt_") and hasattr(learner, "support_")):
        return []
    solutions = list(learner.pairs_.values()) if hasattr(learner, "pairs_") else [learner.solution_]
    rows = transform_rows(model, X)
    if rows.shape[0] != solutions[0].n_rows or not _matches_support_vectors(learner, rows):
        raise ValueError(
            f"X is not the {solutions[0].n_rows} training rows in their original order, so the "
            f"roles are unknown. Pass the training data{remedy}."
        )
    by_pair = dict(zip(select_pairs(model, None), solutions, strict=True))
    return [by_pair[pair] for pair in pairs]


def _matches_support_vectors(learner: Any, rows: Rows) -> bool:
    # None are stored for a precomputed kernel, or for a saved fit on Dask.
    if not learner.support_vectors_.shape[0]:
        return True
    if rows.dtype.kind not in "biuf":  # A callable kernel accepts strings and objects.
        return np.array_equal(rows[learner.support_], learner.support_vectors_)
    expected = sp.csr_array(learner.support_vectors_, dtype=float)
    return abs(sp.csr_array(rows[learner.support_]) - expected).max() <= 1e-9 * abs(expected).max()
