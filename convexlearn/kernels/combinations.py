"""Positive linear combinations of kernel matrices on the same rows."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.matrices import Definiteness, KernelMatrix, LinearMatrix

type WeightedMatrices = Sequence[tuple[float, KernelMatrix]]


def combine_matrices(terms: WeightedMatrices) -> KernelMatrix:
    """Return the sum of weight * matrix, with explicit features if every matrix has them in memory."""
    blocks = []
    for weight, matrix in terms:
        features = matrix.get_explicit_features()
        if features is None or not features.in_memory:
            return SumMatrix(terms)
        blocks.append(math.sqrt(weight) * features.values)
    if any(map(sp.issparse, blocks)):
        stacked = FeatureMatrix(sp.hstack([sp.csr_array(block) for block in blocks], format="csr"))
    else:
        stacked = FeatureMatrix(np.hstack(blocks))
    stacked.errors = EPS * stacked.column_magnitudes
    return LinearMatrix(stacked)


class SumMatrix(KernelMatrix):
    """The sum of weight * matrix over `terms`, evaluated term by term."""

    def __init__(self, terms: WeightedMatrices) -> None:
        super().__init__(np.sum([weight * matrix.diagonal for weight, matrix in terms], axis=0))
        self.terms = terms
        self.entry_cost = sum(matrix.entry_cost for _, matrix in terms)
        self.rounding = EPS + max(matrix.rounding for _, matrix in terms)
        self.float32_entry_error = EPS + max(matrix.float32_entry_error for _, matrix in terms)
        results = [(weight, matrix.definiteness) for weight, matrix in terms if matrix.definiteness]
        if results:
            self.definiteness = Definiteness(
                sum(weight * result.eigenvalue for weight, result in results),
                sum(weight * result.shift for weight, result in results),
                sum(weight * result.uncertainty for weight, result in results),
                max(result.entry_tolerance for _, result in results),
            )

    def _compute_block(self, rows: Indices, columns: Indices) -> Floats:
        total = np.zeros((len(rows), len(columns)))
        for weight, matrix in self.terms:
            total += weight * matrix.compute_block(rows, columns)
        return total

    def _compute_product(
        self, rows: Indices, columns: Indices, coefficients: Floats, use_float32: bool
    ) -> Floats:
        total = np.zeros(len(rows))
        for weight, matrix in self.terms:
            total += weight * matrix.multiply_block(rows, columns, coefficients, use_float32)
        return total
