"""The smallest eigenvalue of a symmetric matrix that is expected to be nearly positive semidefinite.

Each result is a Rayleigh quotient, so a negative one proves that the matrix is indefinite.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.kernels.matrices import KernelMatrix, StoredMatrix
from convexlearn.runtime.threads import map_in_threads

#: (block width, iteration count). A product with a matrix that is not stored evaluates the kernel again,
#: so it gets few iterations with many vectors.
_STORED_SCHEDULE, _LAZY_SCHEDULE = (1, 24), (64, 4)
_SHIFT_GROWTH = 16.0
_TILE_SIZE = 1024

type Operator = Callable[[Floats], Floats]


class Eigenpair(NamedTuple):
    """A unit vector v, and the value vᵀKv."""

    value: float
    vector: Floats


def estimate_eigenvalue_resolution(diagonal: Floats) -> float:
    """The magnitude below which float64 arithmetic cannot determine the sign of an eigenvalue."""
    return 16 * EPS * float(np.abs(diagonal).sum())


def find_negative_eigenpair(values: Floats, tolerance: float) -> Eigenpair | None:
    """The smallest eigenpair, or None if a Cholesky factorization proves that it is at least -`tolerance`."""
    if not values.any():
        return None
    initial_shift = shift = tolerance or EPS * float(np.abs(values).max())
    while (factor := _factorize_shifted(values, shift)) is None:
        shift *= _SHIFT_GROWTH
    if shift == initial_shift:
        return None
    # The shift is within _SHIFT_GROWTH of the eigenvalue, so the inverse iteration converges quickly.
    return _run_lanczos(
        partial(_multiply_symmetric, values),
        lambda vectors: lapack.dpotrs(factor, vectors, lower=True)[0],
        len(values),
        *_STORED_SCHEDULE,
    )


def estimate_smallest_eigenpair(matrix: KernelMatrix, pivots: Indices, ridge: float) -> Eigenpair:
    """The result of Lanczos iterations on the whole matrix, in time proportional to its number of entries.

    A Nyström preconditioner on the rows `pivots` removes the large eigenvalues, which would slow convergence.
    Their block plus `ridge` times the identity must be positive definite.
    """
    row_count = matrix.shape[0]
    pivot_rows = matrix.compute_block(pivots, np.arange(row_count))
    triangle = np.linalg.cholesky(pivot_rows[:, pivots] + ridge * np.eye(len(pivots)))
    factor = solve_triangular(triangle, pivot_rows, lower=True, check_finite=False)
    spectrum, rotation = np.linalg.eigh(factor @ factor.T)
    damping = max(spectrum[len(pivots) // 8], ridge * row_count / len(pivots), 1e-12 * spectrum[-1])
    factor = (rotation / np.sqrt(spectrum + damping)).T @ factor

    def apply_preconditioner(vectors: Floats) -> Floats:
        return vectors - factor.T @ (factor @ vectors)

    if isinstance(matrix, StoredMatrix):
        multiply, schedule = partial(_multiply_symmetric, matrix.values), _STORED_SCHEDULE
    else:
        multiply, schedule = partial(_multiply_by_tiles, matrix), _LAZY_SCHEDULE
    return _run_lanczos(multiply, apply_preconditioner, row_count, *schedule)


def _factorize_shifted(values: Floats, shift: float) -> Floats | None:
    """The lower Cholesky factor of values + shift * I, or None if that is not positive definite."""
    shifted = values.copy()
    shifted.flat[:: len(values) + 1] += shift
    factor, status = lapack.dpotrf(shifted.T, lower=True, overwrite_a=True, clean=False)
    return None if status else factor


def _multiply_symmetric(values: Floats, vectors: Floats) -> Floats:
    """values @ vectors, reading one triangle."""
    return np.column_stack([blas.dsymv(1.0, values.T, vector, lower=True) for vector in vectors.T])


def _multiply_by_tiles(matrix: KernelMatrix, vectors: Floats) -> Floats:
    """K @ vectors, evaluating the tiles of one triangle."""
    groups = np.split(np.arange(len(vectors)), range(_TILE_SIZE, len(vectors), _TILE_SIZE))
    result = np.zeros(vectors.shape)

    def multiply_tile(rows: Indices, columns: Indices) -> tuple[Floats, Floats]:
        tile = matrix.compute_block(rows, columns)
        return tile @ vectors[columns], tile.T @ vectors[rows]

    for start, rows in enumerate(groups):
        products = map_in_threads(partial(multiply_tile, rows), groups[start:])
        for columns, (product, transposed_product) in zip(groups[start:], products, strict=True):
            result[rows] += product
            if columns is not rows:
                result[columns] += transposed_product
    return result


def _run_lanczos(
    multiply: Operator, apply_preconditioner: Operator, size: int, width: int, iteration_count: int
) -> Eigenpair:
    """The smallest Ritz pair on a preconditioned block Krylov subspace, with full reorthogonalization."""
    if size <= width * iteration_count:
        basis = np.eye(size)
        products = multiply(basis)
    else:
        basis, products = (np.empty((size, width * iteration_count), order="F") for _ in range(2))
        random = np.random.default_rng(0)
        vectors = random.normal(size=(size, width))
        for start in range(0, basis.shape[1], width):
            previous, vectors = basis[:, :start], apply_preconditioner(vectors)
            # The perturbation restarts the iteration if it has reached an invariant subspace.
            vectors = np.linalg.qr(vectors)[0] + 1e-14 * random.normal(size=vectors.shape)
            for _ in range(2):
                vectors = np.linalg.qr(vectors - previous @ (previous.T @ vectors))[0]
            basis[:, start : start + width] = vectors
            products[:, start : start + width] = vectors = multiply(vectors)
    projection = basis.T @ products
    values, vectors = np.linalg.eigh((projection + projection.T) / 2)
    return Eigenpair(float(values[0]), basis @ vectors[:, 0])
