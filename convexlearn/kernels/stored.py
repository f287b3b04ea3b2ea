"""Multithreaded blocks and products of a dense array in memory."""

import numpy as np

from convexlearn.arrays import Floats, Indices
from convexlearn.runtime.jit import jit_vectorized
from convexlearn.runtime.threads import map_in_threads, split_range


def gather_block(values: Floats, rows: Indices, columns: Indices) -> Floats:
    """values[rows][:, columns]."""
    out = np.empty((len(rows), len(columns)))
    map_in_threads(
        lambda span: _gather_block(values, rows[span], columns, out[span]), split_range(len(rows), out.size)
    )
    return out


def combine_rows(values: Floats, rows: Indices, coefficients: Floats, columns: Indices) -> Floats:
    """coefficients @ values[rows][:, columns], read row by row. For a symmetric matrix it is also Kβ."""
    partial_sums = map_in_threads(
        lambda span: _combine_rows(values, rows[span], coefficients[span], columns),
        split_range(len(rows), 0.2 * len(rows) * len(columns)),
    )
    return sum(partial_sums[1:], partial_sums[0])


@jit_vectorized
def _gather_block(values: Floats, rows: Indices, columns: Indices, out: Floats) -> None:
    for i in range(len(rows)):
        source, target = values[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[np.uint64(columns[j])]


@jit_vectorized
def _combine_rows(values: Floats, rows: Indices, coefficients: Floats, columns: Indices) -> Floats:
    reads_full_rows = 12 * len(columns) > values.shape[1]
    out = np.empty(values.shape[1] if reads_full_rows else len(columns))
    out[:] = 0
    for i in range(0, len(rows), 4):  # Unrolled, to read four rows concurrently.
        last = len(rows) - 1
        p, q = values[rows[i]], values[rows[min(i + 1, last)]]
        r, s = values[rows[min(i + 2, last)]], values[rows[min(i + 3, last)]]
        a, b = coefficients[i], coefficients[i + 1] if i + 1 <= last else 0.0
        c, d = coefficients[i + 2] if i + 2 <= last else 0.0, coefficients[i + 3] if i + 3 <= last else 0.0
        if reads_full_rows:
            for j in range(len(out)):
                out[j] += a * p[j] + b * q[j] + c * r[j] + d * s[j]
        else:
            for j in range(len(out)):
                k = np.uint64(columns[j])
                out[j] += a * p[k] + b * q[k] + c * r[k] + d * s[k]
    if not reads_full_rows:
        return out
    selected = np.empty(len(columns))
    for j in range(len(columns)):
        selected[j] = out[columns[j]]
    return selected
