"""Validation of data rows: float64 in a C-ordered or CSR array, or unchanged rows for a callable kernel."""

import datetime
import pickle
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn.utils import assert_all_finite, check_array

from convexlearn.arrays import Rows
from convexlearn.kernels.functions import RowList, is_callable_kernel

#: The arguments for scikit-learn's validation. `normalize_rows` must follow, and rejects NaN and infinity.
ROW_FORMAT: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": np.float64,
    "order": "C",
    "ensure_all_finite": False,
}
_MAX_MAGNITUDE = 1e100
_TEMPORAL_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_TEMPORAL_REMEDY = (
    'Convert times to numbers in an explicit unit, as in (dates - start) / np.timedelta64(1, "D").'
)


def reject_ambiguous_input(values: Any, name: str) -> None:
    """Reject masked entries, dates, durations and text columns, which scikit-learn may convert silently.

    For `name="y"`, dates and durations that are not missing are accepted, because they can be class labels.
    """
    _reject_masked_entries(values, name)
    if name == "X" and nw.dependencies.is_into_dataframe(values):
        columns = nw.from_native(values, eager_only=True).iter_columns()
        if names := [column.name for column in columns if _contains_dates_or_text(column)]:
            raise ValueError(
                f"The columns {names} of X contain dates, durations or text. {_TEMPORAL_REMEDY} Encode "
                "categories, for example with scikit-learn's OneHotEncoder."
            )
    elif values is not None and not sp.issparse(values):
        array = np.asarray(values)
        if array.dtype.kind in "mM" and np.isnat(array).any():
            raise ValueError(f"{name} has missing dates or durations (NaT). Drop those rows, or impute them.")
        if name != "y":
            reject_temporal_values(array, name)


def reject_temporal_values(array: Any, name: str) -> None:
    """Reject dates and durations, whose numeric value depends on the unit in which they are stored."""
    if _contains_temporal_values(array):
        raise ValueError(f"{name} contains dates or durations, which have no fixed unit. {_TEMPORAL_REMEDY}")


def _reject_masked_entries(values: Any, name: str) -> None:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Drop those rows, or impute them.")


def _contains_temporal_values(array: Any) -> bool:
    if array.dtype != object:
        return array.dtype.kind in "mM"
    return any(issubclass(entry_type, _TEMPORAL_TYPES) for entry_type in set(map(type, array.flat)))


def _contains_dates_or_text(column: Any) -> bool:
    if column.dtype.is_numeric():
        return False
    has_text = any(isinstance(value, str) for value in column.head(100).to_list())
    return has_text or column.dtype.is_temporal() or _contains_temporal_values(column.to_numpy())


def has_row_format(X: Any) -> bool:
    """Whether X can skip scikit-learn's conversion, which dominates the time to predict one row."""
    return (
        type(X) is np.ndarray
        and X.dtype == np.float64
        and X.ndim == 2
        and X.size > 0
        and X.flags.c_contiguous
    )


def normalize_rows(X: Rows) -> Rows:
    """Convert a sparse X to canonical CSR, and reject NaN, infinity and values whose products overflow."""
    if sp.issparse(X):
        X = sp.csr_array(X)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    values = X.data if sp.issparse(X) else X
    # A small sum of squares excludes all three in one pass.
    if np.vdot(values, values) < _MAX_MAGNITUDE**2:
        return X
    assert_all_finite(values, input_name="X")
    if max(values.max(), -values.min()) > _MAX_MAGNITUDE:
        raise ValueError(
            f"X has magnitudes above {_MAX_MAGNITUDE:g}, whose products overflow float64. Rescale X."
        )
    return X


def is_lazy(X: Any) -> bool:
    """Whether X is a Dask collection, determined without importing Dask."""
    return hasattr(X, "__dask_graph__")


def gather_lazy(values: Any) -> Any:
    """Compute `values` if it is a Dask collection, such as y. Otherwise return it unchanged."""
    return values.compute() if is_lazy(values) else values


def convert_rows(X: Any) -> Rows:
    """Convert rows that were already validated to float64, in a C-ordered or CSR array."""
    return normalize_rows(X.astype(np.float64)) if sp.issparse(X) else np.ascontiguousarray(X, np.float64)


def are_equal(X: Any, Z: Any) -> bool:
    """Whether two sets of rows of the same shape are equal. Dask arrays are compared on their workers."""
    if is_lazy(X) or is_lazy(Z):
        X, Z = (rows.toarray() if sp.issparse(rows) else rows for rows in (X, Z))
        return not (X != Z).any()
    if sp.issparse(X) or sp.issparse(Z):
        return not (sp.csr_array(X) != sp.csr_array(Z)).nnz
    if X.dtype != object:
        return np.array_equal(X, Z)
    return all(x is z or _are_objects_equal(x, z) for x, z in zip(X.flat, Z.flat, strict=True))


def _are_objects_equal(x: Any, z: Any) -> bool:
    """Objects need not define a Boolean equality, so a copy is also recognized by its serialization."""
    with suppress(ValueError, TypeError):
        if x == z:
            return True
    with suppress(pickle.PicklingError, TypeError):
        return pickle.dumps(x) == pickle.dumps(z)
    return False


def check_rows(X: Any, copy: bool = False, kernel: Any = None) -> Rows:
    """Validate X as the input of `kernel`, which is a `kernel` parameter or a resolved `Kernel`."""
    if is_callable_kernel(kernel):
        X = check_callable_rows(X)
        return X.copy() if copy else X
    reject_ambiguous_input(X, "X")
    return normalize_rows(check_array(X, input_name="X", copy=copy, **ROW_FORMAT))


def check_callable_rows(X: Any, keep_list: bool = False) -> Rows:
    """Put the input of a callable kernel in a container that supports array indexing, without changing its rows.

    A data frame becomes an array. So does a rectangular list of numbers, unless `keep_list` is true.
    """
    _reject_masked_entries(X, "X")
    if sp.issparse(X):
        X = sp.csr_array(X)
    elif nw.dependencies.is_into_dataframe(X):
        X = _stack_columns(
            [column.to_numpy() for column in nw.from_native(X, eager_only=True).iter_columns()]
        )
    elif isinstance(X, Sequence) and not isinstance(X, str | bytes):
        X = np.asarray(X) if not keep_list and _is_numeric_table(X) else np.fromiter(X, object).view(RowList)
    elif not isinstance(X, RowList):
        X = np.asarray(X)
    if not X.ndim or 0 in X.shape:
        raise ValueError(f"X must be a sequence of at least one nonempty row, got shape {X.shape}.")
    if X.dtype.kind == "f":
        assert_all_finite(X, input_name="X")
    return X


def _is_numeric_table(rows: Sequence[Any]) -> bool:
    return (
        all(isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim == 1) for row in rows)
        and len(set(map(len, rows))) == 1
        and all(isinstance(entry, Real | np.bool_) for row in rows for entry in row)
    )


def _stack_columns(columns: list[Any]) -> Any:
    """An array of the columns' common dtype, or of objects if that would change a value."""
    if len({column.dtype for column in columns}) > 1 and not all(
        column.dtype.kind in "biuf" and (column.dtype.kind not in "iu" or (np.abs(column) <= 2**53).all())
        for column in columns
    ):
        columns = [np.fromiter(column, object) for column in columns]
    return np.column_stack(columns)
