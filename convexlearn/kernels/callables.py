"""The kernel matrix of a user's function of two batches of rows."""

import numpy as np

from convexlearn.arrays import Floats, Indices, Rows
from convexlearn.errors import NotConvexError
from convexlearn.kernels.definiteness import estimate_entry_tolerance, sample_row_indices
from convexlearn.kernels.functions import Kernel
from convexlearn.kernels.matrices import KernelMatrix
from convexlearn.kernels.tiled import PANEL_WIDTH
from convexlearn.runtime.threads import map_in_threads

#: Bounds the temporary arrays of the user's function.
_MAX_CALL_ENTRIES = 2**21
_PROBE_ROWS = 64


def check_batch_independence(kernel: Kernel, X: Rows) -> None:
    """Raise NotConvexError if the value of a callable kernel on two rows depends on the other rows passed."""
    if kernel.function is None:
        return
    rows = sample_row_indices(X.shape[0], _PROBE_ROWS)
    count, every_row = len(rows), np.arange(X.shape[0])
    expected = kernel(X[rows], X[every_row])[:, rows]
    tolerance = estimate_entry_tolerance(expected) * np.abs(expected).max()
    whole, pair = np.arange(count), np.arange(min(count, 2))
    batches = [(whole, whole), (whole[::-1], whole), (pair, whole), (whole, pair), (pair, whole[-2:])]
    for first, second in [*batches, (pair[:1].repeat(2), pair[-1:].repeat(2))]:
        difference = np.abs(kernel(X[rows[first]], X[rows[second]]) - expected[np.ix_(first, second)]).max()
        if difference > tolerance:
            raise NotConvexError(
                f"The callable kernel depends on its batch: k(x, z) for the same two rows changed by "
                f"{difference:.3g} when the other rows in the call changed, so it defines no kernel matrix. "
                "Compute statistics such as a median bandwidth, a mean or a vocabulary once, outside the function."
            )


def evaluate_full_matrix(kernel: Kernel, X: Rows) -> Floats:
    """k(X, X), evaluated in strips of rows."""
    rows = np.arange(X.shape[0])
    values = np.empty((len(rows), len(rows)))

    def fill_strip(strip: Indices) -> None:
        values[strip] = kernel(X[strip], X[rows])

    map_in_threads(fill_strip, np.array_split(rows, -(-values.size // _MAX_CALL_ENTRIES)))
    return values


class CallableMatrix(KernelMatrix):
    """A matrix that is too large to store, evaluated one block at a time and optionally symmetrized."""

    entry_cost = 10.0

    def __init__(self, kernel: Kernel, X: Rows, symmetrize: bool) -> None:
        self._kernel, self._X, self._symmetrize = kernel, X, symmetrize
        batches = np.array_split(np.arange(X.shape[0]), -(-X.shape[0] // _PROBE_ROWS))
        super().__init__(np.concatenate([kernel(X[rows], X[rows]).diagonal() for rows in batches]))

    def _compute_block(self, rows: Indices, columns: Indices) -> Floats:
        block = self._kernel(self._X[rows], self._X[columns])
        if self._symmetrize:
            block += self._kernel(self._X[columns], self._X[rows]).T
            block /= 2
        return block

    def _compute_product(
        self, rows: Indices, columns: Indices, coefficients: Floats, use_float32: bool
    ) -> Floats:
        result, step = np.zeros(len(rows)), _MAX_CALL_ENTRIES // PANEL_WIDTH
        for i in range(0, len(rows), step):
            for j in range(0, len(columns), PANEL_WIDTH):
                span = slice(j, j + PANEL_WIDTH)
                result[i : i + step] += (
                    self._compute_block(rows[i : i + step], columns[span]) @ coefficients[span]
                )
        return result
