"""Detection of duplicate rows."""

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Indices, Rows


def label_equal_rows(X: Rows) -> Indices:
    """An integer label for each row. Two labels are equal if and only if the rows are identical."""
    if sp.issparse(X):
        X = X.copy()
        X.eliminate_zeros()
        X.sort_indices()
        spans = map(slice, X.indptr[:-1], X.indptr[1:], strict=True)
        keys = [X.indices[span].tobytes() + X.data[span].tobytes() for span in spans]
    else:
        X = X + 0.0 if X.dtype.kind == "f" else X  # Adding zero converts -0.0 to 0.0.
        keys = [row.tobytes() for row in X.reshape(len(X), -1)]
    labels: dict[bytes, int] = {}
    return np.array([labels.setdefault(key, len(labels)) for key in keys])
