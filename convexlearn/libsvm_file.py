"""Reader for LIBSVM's text format, with features or a precomputed kernel."""

import io
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_svmlight_file

from convexlearn.arrays import Floats, Rows

#: A weight vector of this length takes 800 MB.
MAX_COLUMNS = 100_000_000
FEATURE_FORMAT = (
    "each line must read like '+1 1:0.5 3:-2', a numeric label and then ascending column:value pairs"
)
KERNEL_FORMAT = "line i must read 'label 0:i 1:K(i,1) ... n:K(i,n)', with i counted from 1"
_INDEX_OUT_OF_RANGE = f"a column index is out of range; the limit is {MAX_COLUMNS:,}"


class Dataset(NamedTuple):
    """Training data. If `is_kernel`, X is the square kernel matrix of the rows."""

    X: Rows
    y: Floats
    is_kernel: bool = False


def read_libsvm(path: str | os.PathLike[str]) -> Dataset:
    """Read a UTF-8 text file whose lines are `label column:value column:value ...`.

    Columns count from 1, or from 0 if the file has a column 0. In a precomputed kernel file, column 0 is the
    row number. X is a CSR matrix, or an array if it is a kernel or more than a quarter of it is stored.

    Raises
    ------
    ValueError
        With one line that names the file and the cause, if it cannot be read.
    """
    try:
        X, y = _parse_file(Path(path))
        if X.indices.min() > 0:
            X = X[:, 1:]
        elif (K := _extract_kernel(X)) is not None:
            return Dataset(K, y, is_kernel=True)
    except ValueError as error:
        raise ValueError(f"Cannot read {os.fspath(path)!r}: {error}.") from error
    return Dataset(X.toarray() if 4 * X.nnz > X.shape[0] * X.shape[1] else X, y)


def _parse_file(path: Path) -> tuple[Rows, Floats]:
    """Return the validated CSR matrix, with the file's own column indices, and the labels."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except OSError as error:
        raise ValueError(error.strerror) from error
    except UnicodeError as error:
        raise ValueError("it is not UTF-8 text; decompress it, or save it as UTF-8") from error
    except OverflowError as error:
        raise ValueError(_INDEX_OUT_OF_RANGE) from error
    except ValueError as error:
        raise ValueError(
            f"it is not in LIBSVM format ({str(error).rstrip('.'):.80}); {FEATURE_FORMAT}"
        ) from error

    if len(y) == 0:
        raise ValueError("it has no rows")
    if X.nnz == 0:
        raise ValueError(f"it has labels but no features; {FEATURE_FORMAT}")
    if X.shape[1] - 1 > MAX_COLUMNS:
        raise ValueError(_INDEX_OUT_OF_RANGE)
    is_nonfinite = ~np.isfinite(y)
    is_nonfinite[X.tocoo().row[~np.isfinite(X.data)]] = True
    if is_nonfinite.any():
        raise ValueError(f"row {is_nonfinite.argmax() + 1} contains NaN or infinity")
    return X, y


def _extract_kernel(X: Rows) -> Floats | None:
    """Return the kernel matrix if column 0 of X holds row numbers, or None if it is a feature.

    As in LIBSVM, a row's number selects its column, so rows may be shuffled, repeated or omitted.
    """
    column = X[:, 0].toarray().ravel()
    row_numbers, first_rows, inverse = np.unique(column, return_index=True, return_inverse=True)
    if len(row_numbers) < 2 or X.shape[1] < 3 or (row_numbers % 1).any() or (X[first_rows[inverse]] != X).nnz:
        return None
    if row_numbers[0] >= 1 and row_numbers[-1] < X.shape[1]:
        K = X[first_rows][:, row_numbers.astype(int)]
        # The tolerance covers entries printed with four digits. The fit applies the strict check.
        if abs(K - K.T).max() < 1e-3 * abs(K).max():
            return K.toarray()[np.ix_(inverse, inverse)]
    if column[0] in (0, 1) and (np.diff(column) == 1).all() and 2 < len(column) < X.shape[1]:
        raise ValueError(
            f"it resembles a precomputed kernel but is not a symmetric one; {KERNEL_FORMAT}. If column 0 is a "
            "feature, number the columns from 1"
        )
    return None
