"""Read a fitted model's decision functions from its public attributes, and check that they match the data."""

from dataclasses import replace
from math import isclose
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.canonicalization.model import LinearFunction
from convexlearn.estimators.data import Pair, TrainingData
from convexlearn.estimators.solution import Solution
from convexlearn.kernels.validation import are_equal, is_lazy
from convexlearn.verification.candidates import UnverifiableError, to_dense

#: The largest difference between two copies of a column, relative to its largest entry.
_COLUMN_TOLERANCE = 256 * EPS


def require_same_layout(model: Any, estimator: Any) -> None:
    """Raise unless `model` was fitted on the columns and classes that `estimator.prepare_data` has just seen."""
    for name in ("n_features_in_", "feature_names_in_", "classes_"):
        if hasattr(model, name) and hasattr(estimator, name):
            actual, expected = (np.asarray(getattr(side, name)).tolist() for side in (model, estimator))
            _require_match(actual == expected, f"its {name} is {actual!s:.200}, not {expected!s:.200}")


def read_fitted_functions(model: Any, data: TrainingData) -> dict[Pair, LinearFunction]:
    """Return the decision function of each problem of a convexlearn model."""
    solutions: dict[Pair, Solution] = model.solutions_
    kernel = getattr(model, "kernel_", data.kernel)
    _require_match(
        isclose(kernel.gamma, data.kernel.gamma, rel_tol=1e-12)
        and replace(kernel, gamma=data.kernel.gamma) == data.kernel,
        "its parameters resolve to a kernel other than kernel_",
    )
    sign = 1.0 if len(solutions) == 1 else -1.0
    if hasattr(model, "dual_coef_"):
        functions = read_expansions(model, data, np.asarray(model.support_))
    else:
        intercepts = _read_attribute(model, "intercept_", [part.intercept for part in solutions.values()])
        functions = {
            pair: LinearFunction(intercept=sign * b) for pair, b in zip(solutions, intercepts, strict=True)
        }
    weights: Any = [solution.w for solution in solutions.values()]
    if hasattr(model, "coef_"):
        # coef_ has a row for each output, whereas the problem's w has a column.
        weights = [sign * w.T for w in _read_attribute(model, "coef_", [w.T for w in weights])]
    return {
        pair: _add_weights(functions[pair], w, solution)
        for (pair, solution), w in zip(solutions.items(), weights, strict=True)
    }


def read_expansions(model: Any, data: TrainingData, support: Indices) -> dict[Pair, LinearFunction]:
    """Return each pair's β and b from LIBSVM's layout, where with several pairs the first class is positive."""
    coefficients, intercepts, pairs = to_dense(model.dual_coef_), np.ravel(model.intercept_), data.pairs
    _require_match(np.isin(support, data.rows).all(), "a support vector's row is missing or has weight zero")
    indices, vectors = data.rows.searchsorted(support), model.support_vectors_
    class_count = 2 if data.classes is None else len(data.classes)
    if coefficients.shape != (class_count - 1, len(support)) or len(intercepts) != len(pairs):
        raise UnverifiableError("The shapes of dual_coef_, support_ and intercept_ do not agree.")
    if vectors.shape[1:] != (0,):  # A precomputed kernel stores none.
        _require_match(
            vectors.shape == (len(indices), *data.X.shape[1:]) and _are_close(vectors, data.X[indices]),
            "support_vectors_ differs from X[support_]. Pass X and sample_weight as they were passed to fit",
        )
    if len(pairs) == 1:
        beta = np.bincount(indices, coefficients[0], len(data.rows))
        return {pairs[0]: LinearFunction(intercept=float(intercepts[0]), coefficients=beta)}
    codes = np.repeat(np.arange(class_count), model.n_support_)
    _require_match(np.array_equal(codes, data.y[indices]), "its support vectors have other labels")
    functions = {}
    for pair, intercept in zip(pairs, intercepts, strict=True):
        first, second = pair or (0, 1)
        columns = np.flatnonzero((codes == first) | (codes == second))
        values = coefficients[np.where(codes[columns] == first, second - 1, first), columns]
        beta = np.bincount(indices[columns], -values, len(data.rows))[data.select_pair(pair)[0]]
        functions[pair] = LinearFunction(intercept=-float(intercept), coefficients=beta)
    return functions


def _require_match(matches: Any, difference: str) -> None:
    if not matches:
        raise UnverifiableError(f"The model does not belong to this data: {difference}.")


def _are_close(vectors: Any, rows: Any) -> bool:
    """Compare up to rounding, because a pipeline's `transform` may round differently from its `fit_transform`."""
    if is_lazy(vectors) or is_lazy(rows) or not vectors.shape[0] or rows.dtype.kind != "f" or rows.ndim != 2:
        return are_equal(vectors, rows)
    vectors, rows = sp.csr_array(vectors, dtype=float), sp.csr_array(rows)
    return not (abs(vectors - rows).max(axis=0) > _COLUMN_TOLERANCE * abs(rows).max(axis=0)).nnz


def _read_attribute(model: Any, name: str, stored: list[Any]) -> Floats:
    """Return a public attribute in the shape of `stored`, which has one entry for each problem."""
    values = to_dense(getattr(model, name))
    if values.size != np.size(stored):
        raise UnverifiableError(f"{name} has {values.size} entries, not {np.size(stored)}.")
    return values.reshape(np.shape(stored))


def _add_weights(function: LinearFunction, w: Floats | None, solution: Solution) -> LinearFunction:
    """Return the function with w, on the centered features of the solution if it has them.

    Far from the origin `intercept_` has lost digits, so only its change is added to the centered intercept.
    """
    stored = solution.get_function()
    if w is None or stored.center is None:
        return function._replace(w=w)
    change = (function.intercept - np.asarray(solution.intercept)) + stored.center @ (w - solution.w)
    return function._replace(w=w, intercept=stored.intercept + change, center=stored.center)
