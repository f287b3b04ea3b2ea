"""Side data with one entry for each training row, such as a radius or a sensitive attribute."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from convexlearn.arrays import Indices


def check_row_data(row_data: Mapping[str, Any], n_rows: int) -> dict[str, Any]:
    """Convert each value other than None to an array with `n_rows` entries and no missing values."""
    arrays = {name: np.array(values) for name, values in row_data.items() if values is not None}
    for name, values in arrays.items():
        if values.shape[:1] != (n_rows,):
            raise ValueError(
                f"The side data {name} must have one entry for each of the {n_rows} rows of X, "
                f"got shape {values.shape}."
            )
        if values.dtype == object and {isinstance(entry, str) for entry in values.flat} != {True, False}:
            arrays[name] = values = np.array(values.tolist())
        if values.dtype == object or (values.dtype.kind == "f" and not np.isfinite(values).all()):
            raise ValueError(f"{name} must contain only finite numbers or only strings, with none missing.")
    return arrays


class RowData:
    """Access to the side data for one problem, which tracks the names that have been read.

    The arrays cover every row that was passed to `fit`. `rows` holds the indices of the problem's rows.
    """

    def __init__(self, arrays: Mapping[str, Any], rows: Indices) -> None:
        self._arrays, self._unread_names, self.rows = arrays, set(arrays), rows

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def read_array(self, name: str) -> Any:
        """Return a copy of the named array, and mark it as used."""
        self._unread_names.discard(name)
        return self._arrays[name].copy()

    def require_all_read(self, estimator_name: str) -> None:
        """Raise ValueError if the problem ignored any of the side data."""
        if self._unread_names:
            raise ValueError(
                f"{estimator_name} received the side data {', '.join(sorted(self._unread_names))}, which nothing "
                "in its problem uses. Check the spelling, or remove the argument."
            )
