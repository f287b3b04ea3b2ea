"""`Function`: a kernel function f(x) = ⟨w, φ(x)⟩ + b for use in ordinary CVXPY expressions."""

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import cvxpy as cp
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_scalar, gen_batches

from convexlearn.arrays import Floats, Indices, Rows
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.functions import Kernel, resolve_kernel
from convexlearn.kernels.training import ClippedMatrix, build_training_matrix
from convexlearn.kernels.validation import RowList, check_callable_rows, check_rows
from convexlearn.problems.constants import Features, Gram, KernelWeights

#: `predict` evaluates at most about this many kernel entries or features at a time.
_BATCH_ENTRIES = 2**22


class Function:
    """A function f(x) = ⟨w, φ(x)⟩ + b in a kernel's feature space, with CVXPY variables w and b.

    `f(rows)`, `f.squared_norm` and `f.norm` are ordinary CVXPY expressions. After any solve of a problem
    that contains them, `f.predict` evaluates the solution on new rows.

    Parameters
    ----------
    X : array-like, data frame or sparse matrix of shape (n, d)
        Every point at which the problem evaluates f. With `kernel="precomputed"`, their kernel matrix.
    kernel, gamma, degree, coef0
        As in `SVC`.
    fit_intercept : bool, default=True
        If False, b is the constant 0.
    n_outputs : int, optional
        The number of columns of `f(rows)`. By default `f(rows)` is a vector.
    name : str, default="f"
        The symbol that `cl.show` prints. With `name="g"` the variables are named `w_g` and `b_g`.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexlearn as cl
    >>> X, y = [[0], [1], [2]], [1, 3, 5]
    >>> f = cl.Function(X, kernel="linear")
    >>> _ = cp.Problem(cp.Minimize(f.squared_norm), [f(X) == y]).solve("CLARABEL")
    >>> f.predict([[10]]).round(3)
    array([21.])
    """

    def __init__(
        self,
        X: Any,
        kernel: Any = "rbf",
        *,
        gamma: Any = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        fit_intercept: bool = True,
        n_outputs: int | None = None,
        name: str = "f",
    ) -> None:
        check_scalar(fit_intercept, "fit_intercept", (bool, np.bool_))
        if n_outputs is not None and (
            isinstance(n_outputs, bool) or not isinstance(n_outputs, Integral) or n_outputs < 1
        ):
            raise ValueError(f"n_outputs must be None or an integer of at least 1, got {n_outputs!r}.")
        if not isinstance(name, str) or not name:
            raise ValueError(f"name must be a non-empty string, got {name!r}.")
        rows = check_rows(X, copy=True, kernel=kernel)
        points = DeclaredPoints(
            resolve_kernel(kernel, gamma, degree, coef0, rows), rows, _get_column_names(X)
        )
        suffix, output_shape = (
            "" if name == "f" else f"_{name}",
            () if n_outputs is None else (int(n_outputs),),
        )
        gram = Gram(build_training_matrix(points.kernel, rows), name=f"K{suffix}")
        self.w = FunctionWeights(gram.features, output_shape, name=f"w{suffix}")
        self.w.function_name, self.w.points = name, points
        self.w.intercept = (
            cp.Variable(output_shape, name=f"b{suffix}")
            if fit_intercept
            else cp.Constant(np.zeros(output_shape))
        )

    @property
    def name(self) -> str:
        """The symbol of the function."""
        return self.w.function_name

    @property
    def b(self) -> cp.Expression:
        """The intercept, with one entry per output: a variable, or the constant 0 if `fit_intercept=False`."""
        return self.w.intercept

    @property
    def gram(self) -> Gram:
        """The lazy Gram matrix of the declared points."""
        assert self.w.features.gram is not None
        return self.w.features.gram

    @property
    def squared_norm(self) -> cp.Expression:
        """‖w‖², summed over the outputs. The intercept is not included."""
        return cp.sum_squares(self.w)

    @property
    def norm(self) -> cp.Expression:
        """‖w‖, the square root of `squared_norm`."""
        return cp.norm(self.w, 2 if self.w.ndim == 1 else "fro")

    def __repr__(self) -> str:
        outputs = f", n_outputs={self.w.shape[1]}" if self.w.ndim == 2 else ""
        return f"<Function {self.name}: {self.w.points.kernel.name} kernel on {self.gram.shape[0]:,} rows{outputs}>"

    def __call__(self, rows: Any) -> cp.Expression:
        """Return the expression of f at `rows`, which are declared points in any order.

        Other points are accepted only if the kernel has explicit features, as the linear kernel does.
        """
        rows = self.w.points.validate_rows(rows)
        key = self.w.points.find_rows(rows)
        if isinstance(key, slice):
            is_whole = key == slice(0, self.gram.shape[0])
            return self._declared_values if is_whole else self._declared_values[key]
        missing = np.flatnonzero(key < 0)
        if not len(missing):
            return self._declared_values[key]
        if self.w.features.is_implicit:
            raise ValueError(
                f"{self.name}(rows) got {len(missing):,} of {len(key):,} rows that are not among the declared "
                f"points, the first at index {missing[0]}. Add them to the X of cl.Function, for example "
                f"cl.Function(np.vstack([X, rows])). To evaluate a solved function, use {self.name}.predict(rows)."
            )
        rows = rows.copy()
        features = UndeclaredFeatures(FeatureMatrix(self._compute_features(rows)), self.w.features.name())
        features.rows, features.declared = rows, self.w.features
        return self._build_values(features)

    @cached_property
    def _declared_values(self) -> cp.Expression:
        return self._build_values(self.w.features)

    def _build_values(self, features: Features) -> cp.Expression:
        if self.b.is_constant():
            return features @ self.w
        # CVXPY's default backend broadcasts a row matrix, but not a vector.
        return features @ self.w + (
            cp.reshape(self.b, (1, self.b.size), order="F") if self.b.ndim else self.b
        )

    def _compute_features(self, rows: Rows) -> Rows:
        assert self.gram.matrix.explicit is not None
        return self.gram.matrix.explicit[0](rows)

    def predict(self, X: Any) -> Floats:
        """Return the values of the solved function at any rows, with one column per output if `n_outputs` is set.

        With `kernel="precomputed"`, X holds the kernel values between the new and the declared points.
        """
        if not self.w.has_value or self.b.value is None:
            raise ValueError(
                f"The function {self.name} has no value. Before {self.name}.predict, solve a feasible, bounded "
                f"problem that contains {self.name}(X), with cl.solve(problem) or problem.solve()."
            )
        rows = self.w.points.validate_rows(X)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.w.features.is_implicit:
                values = self.w.points.evaluate_expansion(rows, self.w.compute_expansion_coefficients())
            else:
                batches = gen_batches(rows.shape[0], max(_BATCH_ENTRIES // self.w.shape[0], 1024))
                values = np.concatenate(
                    [self._compute_features(rows[batch]) @ self.w.value for batch in batches]
                )
        if not np.isfinite(values).all():
            raise ValueError(f"The values of {self.name} overflow float64. Scale X like the declared points.")
        return values + self.b.value


class FunctionWeights(KernelWeights):
    """The `w` of a `Function`. It holds the function's state, so a problem owns it without a reference cycle."""

    function_name: str
    points: DeclaredPoints
    intercept: cp.Expression

    def compute_expansion_coefficients(self) -> Floats:
        """Return the c with f(x) = Σ c_i k(x, x_i) + b, for the kernel k before any clipping."""
        assert self.features.gram is not None
        beta, matrix = self.compute_coefficients(), self.features.gram.matrix
        if isinstance(matrix, ClippedMatrix):
            return matrix.project(beta.reshape(len(beta), -1)).reshape(beta.shape)
        return beta

    def get_rows(self, features: Features) -> Rows | None:
        """Return the points that this function's feature map takes to `features`, or None if it is unrelated."""
        if isinstance(features, UndeclaredFeatures) and features.declared is self.features:
            return features.rows
        return self.points.rows if features is self.features else None


class UndeclaredFeatures(Features):
    """The explicit features of `rows`, under the feature map that produced `declared`."""

    rows: Rows
    declared: Features


@dataclass(frozen=True, eq=False)
class DeclaredPoints:
    """The kernel of a function and its declared points."""

    kernel: Kernel
    rows: Rows
    column_names: list[Any] | None

    def __getstate__(self) -> dict[str, Any]:
        # The lookup tables may contain object ids, which a copy does not share.
        return {name: value for name, value in vars(self).items() if name != "_lookup_tables"}

    def validate_rows(self, X: Any) -> Rows:
        """Return X as validated rows with the columns of the declared points."""
        keep_list, column_names = isinstance(self.rows, RowList), _get_column_names(X)
        rows = check_callable_rows(X, keep_list) if self.kernel.name == "callable" else check_rows(X)
        if self.kernel.name != "callable" and rows.shape[1] != self.rows.shape[1]:
            is_precomputed = self.kernel.name == "precomputed"
            reason = "one per declared point" if is_precomputed else "as in the declared points"
            raise ValueError(f"Expected {self.rows.shape[1]:,} columns, {reason}, got {rows.shape[1]:,}.")
        if column_names and self.column_names and column_names != self.column_names:
            raise ValueError(
                f"Expected the columns {self.column_names} of the declared points, in that order, got {column_names}."
            )
        return rows

    def _convert_format(self, rows: Rows) -> Rows:
        """Return `rows` as sparse if the declared points are sparse, and otherwise as dense."""
        if sp.issparse(self.rows):
            return sp.csr_array(rows)
        return rows.toarray() if sp.issparse(rows) else rows

    def find_rows(self, rows: Rows) -> slice | Indices:
        """Return the indices of `rows` among the declared points: a slice if possible, and -1 where absent."""
        rows = self._convert_format(rows)
        if (
            rows.shape == self.rows.shape
            and rows.dtype == self.rows.dtype == float
            and not (rows != self.rows).sum()
        ):
            return slice(0, rows.shape[0])
        index_by_key, first_indices = self._lookup_tables
        indices = np.array([index_by_key.get(key, -1) for key in self._encode_rows(rows)])
        span = slice(int(indices[0]), int(indices[0]) + len(indices))
        return span if np.array_equal(first_indices[span], indices) else indices

    @cached_property
    def _lookup_tables(self) -> tuple[dict[Hashable, int], Indices]:
        """The index of the first occurrence of each declared point, by key and by row."""
        index_by_key: dict[Hashable, int] = {}
        first_indices = [
            index_by_key.setdefault(key, index) for index, key in enumerate(self._encode_rows(self.rows))
        ]
        return index_by_key, np.array(first_indices)

    def evaluate_expansion(self, rows: Rows, coefficients: Floats) -> Floats:
        """Return Σ_i coefficients_i k(x, x_i) for each x in `rows`, in batches of bounded memory."""
        if self.kernel.name == "precomputed":
            return rows @ coefficients
        values = np.zeros((rows.shape[0], *coefficients.shape[1:]))
        support = np.flatnonzero(coefficients.reshape(len(coefficients), -1).any(axis=1))
        if len(support):
            basis, coefficients = self.rows[support], coefficients[support]
            for batch in gen_batches(rows.shape[0], max(_BATCH_ENTRIES // len(support), 64)):
                values[batch] = self.kernel(self._convert_format(rows[batch]), basis) @ coefficients
        return values

    def _encode_rows(self, rows: Rows) -> list[Hashable]:
        """Return one key per row, equal exactly where the rows are equal."""
        if sp.issparse(rows):
            rows = rows.astype(np.float64)
            rows.sum_duplicates()
            rows.eliminate_zeros()
            spans = map(slice, rows.indptr[:-1], rows.indptr[1:], strict=True)
            return [
                rows.indices[span].astype(np.int64).tobytes() + rows.data[span].tobytes() for span in spans
            ]
        if self.kernel.name == "callable":
            return [_make_hashable(row) for row in rows.tolist()]
        return [row.tobytes() for row in rows + 0.0]  # Adding zero converts -0.0 to 0.0.


def _make_hashable(value: Any) -> Hashable:
    """Return a key for an input of a callable kernel: containers by contents, other unhashables by identity."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(_make_hashable, value))
    if isinstance(value, Mapping):
        return frozenset((key, _make_hashable(entry)) for key, entry in value.items())
    if isinstance(value, Set):
        return frozenset(value)
    key: Any = value if isinstance(value, Hashable) else (type(value), id(value))
    return key


def _get_column_names(X: Any) -> list[Any] | None:
    return nw.from_native(X, eager_only=True).columns if nw.dependencies.is_into_dataframe(X) else None
