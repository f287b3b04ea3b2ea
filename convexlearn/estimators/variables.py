"""The argument `v` of a user's constraint or penalty function."""

from difflib import get_close_matches
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.estimators.data import Pair, TrainingData
from convexlearn.estimators.row_data import RowData
from convexlearn.formulations.base import ProblemInstance
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.training import ClippedMatrix
from convexlearn.problems.constants import Features
from convexlearn.problems.rewriting import substitute_nodes


class _NamedCoefficients(cp.Variable):
    """A placeholder for w that also accepts column names as indices."""

    def __init__(self, shape: tuple[int, ...], column_names: list[str]) -> None:
        super().__init__(shape, name="w")
        self._column_names = column_names

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._resolve_names(key))

    def _resolve_names(self, key: Any) -> Any:
        if isinstance(key, list | tuple):
            return type(key)(map(self._resolve_names, key))
        if np.ndim(key):
            return self._resolve_names(np.asarray(key).tolist())
        if not isinstance(key, str):
            return key
        if not self._column_names:
            raise ValueError(
                f'v.w[{key!r}] requires a data frame with string column names and kernel="linear". '
                "Index v.w with integers."
            )
        if key not in self._column_names:
            nearest = get_close_matches(key, self._column_names, cutoff=0)
            raise ValueError(f"X has no column {key!r}. The nearest are {', '.join(map(repr, nearest))}.")
        return self._column_names.index(key)


class Variables:
    """The model as CVXPY expressions, and the training data.

    Side data passed as `fit(X, y, group=g)` is available as `v.group` or `v["group"]`. Entry i of `scores`,
    `y`, `sample_weight` and the side data belongs to row i of the X passed to `fit`, even if its weight is zero.

    Attributes
    ----------
    w : cvxpy.Expression
        The coefficients, indexed by integer or by column name. Softmax regression has a column for each class.
    b, scores : cvxpy.Expression
        The intercept, and f(x_i) for each row.
    squared_norm : cvxpy.Expression
        ‖w‖², which is available with every kernel.
    y : ndarray or None
        The regression targets, or ±1 for two classes and 0 for a class without weight. None for softmax.
    sample_weight : ndarray
        The sample weights, set to zero where the class weight is zero.
    """

    def __init__(
        self,
        instance: ProblemInstance,
        primal: cp.Problem,
        data: TrainingData,
        pair: Pair,
        row_data: RowData,
        column_names: list[str],
    ) -> None:
        self._K, self._data, self._row_data = instance.K, data, row_data
        self._w, self.b = primal.var_dict["w"], primal.var_dict["b"]
        self._placeholder = _NamedCoefficients(
            self._w.shape, column_names if data.kernel.name == "linear" else []
        )
        self.squared_norm = cp.sum_squares(self._w)
        all_rows = data.unfiltered or data
        self.sample_weight = np.where(all_rows.weight > 0, all_rows.sample_weight, 0.0)
        self.y = None
        if "y" in instance.data:
            indices, targets = all_rows.select_pair(pair)
            self.y = np.zeros(len(all_rows.rows))
            self.y[indices] = targets

    @cached_property
    def w(self) -> cp.Expression:
        """The coefficients. Requires a kernel with explicit features."""
        if self._K.matrix.get_explicit_features() is None:
            raise ValueError(
                f"v.w is undefined, because the {self._data.kernel.name} kernel has no explicit features on this "
                'data. Use v.scores, v.b or v.squared_norm, or kernel="linear".'
            )
        return self._placeholder

    @cached_property
    def scores(self) -> cp.Expression:
        """Φw + b, with a row for each row of X."""
        Phi = self._K.features
        if Phi.shape[0] == self._data.n_rows:
            return Phi @ self._w + self.b
        return Features(_compute_unfiltered_features(self._data, Phi.matrix)) @ self._w + self.b

    def covariance(self, values: Floats) -> cp.Expression:
        """Return the covariance of `scores` and `values`, one for each row, weighted by `sample_weight`."""
        values, rows = np.asarray(values, float), self._row_data.rows
        if values.shape != self.sample_weight.shape:
            raise ValueError(
                f"v.covariance requires one value for each of the {self._data.n_rows} rows of X, "
                f"got shape {values.shape}."
            )
        weight, values = self.sample_weight[rows] / self.sample_weight.sum(), values[rows]
        # The shift makes the deviations of constant values exactly zero.
        values = np.where(weight > 0, values - values[weight.argmax()], 0.0)
        deviations = weight * (values - weight @ values)
        features = self._K.features.matrix.center_columns()[0]
        coefficients = features.multiply_transpose(deviations)
        # In covariance == 0, a coefficient of rounding size would act as a real constraint.
        coefficients[
            np.abs(coefficients) <= 16 * EPS * np.abs(deviations).sum() * features.column_magnitudes
        ] = 0
        return coefficients @ self._w

    def __getitem__(self, name: str) -> Any:
        if name not in self._row_data:
            raise ValueError(
                f"The side data {name!r} is required, but was not given. Call fit(X, y, {name}=...). "
                "The model's own expressions are v.w, v.b and v.scores."
            )
        return self._row_data.read_array(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def _substitute_primal_variables(self, node: Any) -> Any:
        """Replace the placeholder in an expression or constraint with the primal's w."""
        return substitute_nodes(node, (self._placeholder, self._w))


def _compute_unfiltered_features(data: TrainingData, features: FeatureMatrix) -> Any:
    """Extend the `features` of the rows of positive weight to every row, in the same coordinates."""
    assert data.unfiltered is not None
    if not isinstance(data.matrix, ClippedMatrix):
        return data.unfiltered.matrix.get_explicit_features()
    # As in predict, a row outside the clipped matrix has the score k(x, X) @ project(β), where Φᵀβ = w.
    X = data.unfiltered.X
    kernel_values = X[:, data.rows] if data.kernel.name == "precomputed" else data.kernel(X, data.X)
    values = kernel_values @ data.matrix.project(np.linalg.pinv(features.values).T)
    values[data.rows] = features.values
    return FeatureMatrix(values)
