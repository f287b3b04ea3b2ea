"""The regularization path: a certified, warm-started fit for each value of C."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from convexlearn.estimators.base import BaseConvexEstimator
from convexlearn.estimators.data import Pair, TrainingData
from convexlearn.estimators.parameters import check_number
from convexlearn.estimators.solution import ROLES, Role, Solution
from convexlearn.kernels.row_cache import precompute_if_expensive
from convexlearn.runtime.threads import limit_blas_threads
from convexlearn.table import Table

_COLUMNS = ("C", "objective", "gap", "margin", "support vectors", Role.ON_MARGIN.value, Role.AT_BOUND.value)


class PathTable(Table):
    """A `Table` with a row for each of its fitted `models`."""

    models: tuple[Any, ...]

    def __init__(self, models: Sequence[Any]) -> None:
        super().__init__(_COLUMNS, map(_summarize_model, models))
        vars(self)["models"] = tuple(models)

    def __getitem__(self, key: Any) -> Any:
        return PathTable(self.models[key]) if isinstance(key, slice) else super().__getitem__(key)


def path(
    model: Any, X: Any, y: Any, C: Iterable[float], sample_weight: Any = None, **row_data: Any
) -> PathTable:
    """Fit a copy of `model` for each value of the inverse regularization strength C, and tabulate the optima.

    The data is validated once, and all fits share one kernel matrix. They run in ascending order of C, each
    warm-started from the previous one, and each has its own certificate.

    Parameters
    ----------
    model : estimator
        A convexlearn estimator with a parameter `C`. It is not modified.
    X, y, sample_weight, **row_data
        As in `fit`.
    C : sequence of float

    Returns
    -------
    Table
        For each C, in the order given: the objective, the relative gap, the margin 2/‖w‖, the number of
        support vectors, and how many of them are on the margin and at the bound. Its attribute `models`
        holds the fitted models. With several pairs of classes the objective is their sum, the margin is the
        smallest, and a row counts as at the bound if it is at the bound in any pair.

    Examples
    --------
    >>> import convexlearn as cl
    >>> result = cl.path(cl.SVC(kernel="linear"), [[-1], [1]], [0, 1], C=[0.25, 1])
    >>> result["margin"], result["at the bound"], result.models[0].coef_
    (array([4., 2.]), array([2, 0]), array([[0.5]]))
    """
    if not isinstance(model, BaseConvexEstimator) or "C" not in model.get_params():
        raise ValueError(
            f"path requires a convexlearn estimator with a parameter C, other than a ConvexEstimator, "
            f"got {type(model).__name__}."
        )
    values = list(C) if isinstance(C, Iterable) and not isinstance(C, str) else []
    if not values:
        raise ValueError(f"C must be a sequence of at least one number, got {C!r}.")
    for value in values:
        check_number(value, "C", ends="right")
    prepared, models = clone(model), {}
    starts: Mapping[Pair, Solution] = {}
    with limit_blas_threads():
        data = prepared.prepare_data(X, y, sample_weight, **row_data)
        if len(values) > 2:
            data = data.with_matrix(precompute_if_expensive(data.matrix, prepared.build_budget().cache_bytes))
        for index in np.argsort(values, kind="stable"):
            models[index] = fit_copy(prepared, data, starts, C=values[index])
            starts = models[index].solutions_
    return PathTable([models[index] for index in range(len(values))])


def fit_copy(prepared: Any, data: TrainingData, starts: Mapping[Pair, Solution], **params: Any) -> Any:
    """Fit and return a copy of the estimator that prepared `data`. `params` must not affect `data`."""
    model = copy.copy(prepared).set_params(**params)
    model.fit_prepared(data, model.build_budget(), starts)
    return model


def _summarize_model(model: Any) -> tuple[Any, ...]:
    solutions = list(model.solutions_.values())
    margin = min(solution.margin for solution in solutions)
    summary = model.C, model.kkt_.primal_objective, model.kkt_.relative_gap, margin
    if not hasattr(model, "support_"):
        return *summary, None, None, None

    def find_rows(role: Role) -> Any:
        return np.unique(np.concatenate([s.support[s.support_roles == ROLES.index(role)] for s in solutions]))

    at_bound = find_rows(Role.AT_BOUND)
    return (
        *summary,
        len(model.support_),
        len(np.setdiff1d(find_rows(Role.ON_MARGIN), at_bound)),
        len(at_bound),
    )
