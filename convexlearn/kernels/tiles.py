"""Compiled loops that evaluate a kernel on one cache-sized tile at a time.

Each computes link(⟨x, z⟩ + shift(x) + shift(z)) between some `rows` of `points` and a `panel`, whose
columns are other points. The link is the power `degree`, or 2^t where `degree` is `EXPONENTIAL`.
`points` and `panel` are arrays or (data, indices, indptr) triples of CSR matrices.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from convexlearn.arrays import Floats, Indices
from convexlearn.kernels.exponential import exp2
from convexlearn.runtime.jit import VECTORIZED_OPTIONS, jit_vectorized, jit_vectorized_inner

EXPONENTIAL = -1
#: A tile fits in the L1 or L2 cache. With many columns, BLAS needs more rows to be efficient.
_TILE_ROWS, _WIDE_TILE_ROWS = 48, 240


def _multiply_dense_dense(
    points: Any, rows: Indices, panel: Any, distance_scale: float, tile: Floats
) -> None:
    if distance_scale == 0:
        gathered = np.empty((len(rows), points.shape[1]), points.dtype)
        for i in range(len(rows)):
            source, target = points[rows[i]], gathered[i]
            for k in range(len(source)):
                target[k] = source[k]
        np.dot(gathered, panel, tile)
        return
    scale = tile.dtype.type(distance_scale)
    for i in range(len(rows)):
        out = tile[i]
        out[:] = 0
        for k in range(points.shape[1]):
            x, panel_row = points[rows[i], k], panel[k]
            for j in range(len(out)):
                out[j] += scale * (x - panel_row[j]) ** 2


def _multiply_sparse_dense(
    points: Any, rows: Indices, panel: Any, distance_scale: float, tile: Floats
) -> None:
    data, indices, indptr = points
    for i in range(len(rows)):
        out = tile[i]
        out[:] = 0
        start, stop = indptr[rows[i]], indptr[rows[i] + 1]
        unrolled_stop = stop - (stop - start) % 4
        for k in range(start, unrolled_stop, 4):  # Unrolled, to load and store `out` less often.
            a, b, c, d = data[k], data[k + 1], data[k + 2], data[k + 3]
            p, q = panel[indices[k]], panel[indices[k + 1]]
            r, s = panel[indices[k + 2]], panel[indices[k + 3]]
            for j in range(len(out)):
                out[j] += a * p[j] + b * q[j] + c * r[j] + d * s[j]
        for k in range(unrolled_stop, stop):
            a, p = data[k], panel[indices[k]]
            for j in range(len(out)):
                out[j] += a * p[j]


def _multiply_sparse_sparse(
    points: Any, rows: Indices, panel: Any, distance_scale: float, tile: Floats
) -> None:
    data, indices, indptr = points
    panel_data, panel_indices, panel_indptr = panel
    for i in range(len(rows)):
        out = tile[i]
        out[:] = 0
        for k in range(indptr[rows[i]], indptr[rows[i] + 1]):
            value, column = data[k], indices[k]
            for t in range(np.uint64(panel_indptr[column]), np.uint64(panel_indptr[column + 1])):
                out[np.uint64(panel_indices[t])] += value * panel_data[t]


def _compute_inner_products(points: Any, rows: Any, panel: Any, distance_scale: Any, tile: Any) -> None:
    """Fill `tile` with inner products or, if `distance_scale` is nonzero, that multiple of squared distances."""
    raise NotImplementedError("_compute_inner_products can only be called from compiled code.")


@overload(_compute_inner_products, jit_options=VECTORIZED_OPTIONS, strict=False)
def _overload_inner_products(points, rows, panel, distance_scale, tile) -> Callable[..., None]:  # type: ignore[no-untyped-def]
    if isinstance(points, types.Array):
        return _multiply_dense_dense
    return _multiply_sparse_dense if isinstance(panel, types.Array) else _multiply_sparse_sparse


@jit_vectorized_inner
def _apply_power(values: Floats, shift: float, panel_shifts: Floats, degree: int, scratch: Floats) -> None:
    """Add the shifts to one row of a tile and raise it to the power `degree`, in place."""
    for j in range(len(values)):
        scratch[j] = values[j] + (shift + panel_shifts[j])
        values[j] = 1
    for _ in range(degree):
        for j in range(len(values)):
            values[j] *= scratch[j]


@jit_vectorized_inner
def _apply_link(
    tile: Floats, rows: Indices, shifts: Floats, panel_shifts: Floats, degree: int, scratch: Floats
) -> None:
    for i in range(len(rows)):
        out, shift = tile[i], shifts[rows[i]]
        if degree == EXPONENTIAL:
            for j in range(len(out)):
                out[j] = exp2(out[j] + (shift + panel_shifts[j]))
        else:
            _apply_power(out, shift, panel_shifts, degree, scratch)


@jit_vectorized
def fill_block(
    points: Any,
    shifts: Floats,
    rows: Indices,
    panel: Any,
    panel_shifts: Floats,
    degree: int,
    distance_scale: float,
    is_wide: bool,
    out: Floats,
) -> None:
    """Write the kernel block between `rows` and the panel into `out`."""
    step, scratch = (
        _WIDE_TILE_ROWS if is_wide else _TILE_ROWS,
        np.empty(len(panel_shifts), panel_shifts.dtype),
    )
    for start in range(0, len(rows), step):
        tile_rows, tile = rows[start : start + step], out[start : start + step]
        _compute_inner_products(points, tile_rows, panel, distance_scale, tile)
        _apply_link(tile, tile_rows, shifts, panel_shifts, degree, scratch)


@jit_vectorized
def accumulate_product(
    points: Any,
    shifts: Floats,
    rows: Indices,
    panel: Any,
    panel_shifts: Floats,
    degree: int,
    distance_scale: float,
    is_wide: bool,
    coefficients: Floats,
    out: Floats,
    outputs: Any,
) -> None:
    """Add the kernel block between `rows` and the panel, times `coefficients`, to the columns `outputs` of `out`.

    If `coefficients` is a vector, so is `out`. Numba compiles only the branch that a call needs.
    """
    step, scratch = (
        _WIDE_TILE_ROWS if is_wide else _TILE_ROWS,
        np.empty(len(panel_shifts), panel_shifts.dtype),
    )
    buffer = np.empty((min(step, len(rows)), len(panel_shifts)), panel_shifts.dtype)
    for start in range(0, len(rows), step):
        tile_rows = rows[start : start + step]
        tile = buffer[: len(tile_rows)]
        _compute_inner_products(points, tile_rows, panel, distance_scale, tile)
        if coefficients.ndim == 1:
            for i in range(len(tile_rows)):
                values, shift, total = tile[i], shifts[tile_rows[i]], tile.dtype.type(0)
                if degree == EXPONENTIAL:
                    for j in range(len(values)):
                        total += exp2(values[j] + (shift + panel_shifts[j])) * coefficients[j]
                else:
                    _apply_power(values, shift, panel_shifts, degree, scratch)
                    for j in range(len(values)):
                        total += values[j] * coefficients[j]
                out[start + i] += total
        else:
            _apply_link(tile, tile_rows, shifts, panel_shifts, degree, scratch)
            product = np.empty((len(tile_rows), len(outputs)), tile.dtype)
            np.dot(tile, coefficients, product)
            for i in range(len(tile_rows)):
                for k in range(len(outputs)):
                    out[start + i, outputs[k]] += product[i, k]


@jit_vectorized
def densify_transposed(points: Any, rows: Indices, n_columns: int) -> Floats:
    """The given rows of a CSR triple, as the columns of an array."""
    data, indices, indptr = points
    panel = np.zeros((n_columns, len(rows)), data.dtype)
    for j in range(len(rows)):
        for k in range(indptr[rows[j]], indptr[rows[j] + 1]):
            panel[indices[k], j] += data[k]
    return panel
