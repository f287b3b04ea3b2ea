"""A convex problem as sparse matrices and cones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Floats, Indices, Mask
from convexlearn.problems.cones import ConeBatch


class ConicPoint(NamedTuple):
    """A primal point x and its multipliers z."""

    x: Floats
    z: Floats


@dataclass(frozen=True)
class ConicProgram:
    """Minimize ½xᵀPx + cᵀx + offset subject to b − Ax ∈ K.

    The multipliers z lie in the dual cone, and at the optimum Px + c + Aᵀz = 0. P and A are CSR arrays.
    """

    P: Any
    c: Floats
    A: Any
    b: Floats
    cones: tuple[ConeBatch, ...]
    offset: float = 0.0

    @cached_property
    def abs_A(self) -> Any:
        """The elementwise |A| in CSR format, with no stored zeros."""
        abs_A = abs(self.A)
        abs_A.eliminate_zeros()
        return abs_A

    @cached_property
    def abs_entries(self) -> Any:
        """The elementwise |A| in COO format."""
        return self.abs_A.tocoo()

    @cached_property
    def cone_starts(self) -> Indices:
        """For each row, the index of the first row of its cone."""
        starts = np.arange(len(self.b))
        for batch in self.cones:
            starts[batch.rows] = batch.rows[:, :1]
        return starts

    def sum_per_cone(self, values: Floats) -> Floats:
        """Return, for each row, the sum of `values` over its cone."""
        return np.bincount(self.cone_starts, values, len(self.b))[self.cone_starts].astype(float)

    def select_rows(self, is_kept: Mask) -> ConicProgram:
        """Return the program with only the kept rows, which must be whole cones."""
        batches = [batch.select_rows(is_kept, np.cumsum(is_kept) - 1) for batch in self.cones]
        nonempty = tuple(batch for batch in batches if batch.rows.size)
        return replace(self, A=self.A[is_kept], b=self.b[is_kept], cones=nonempty)

    def create_zero_point(self) -> ConicPoint:
        return ConicPoint(np.zeros(len(self.c)), np.zeros(len(self.b)))

    def evaluate_objective(self, x: Floats) -> float:
        return float(x @ (self.P @ x / 2 + self.c) + self.offset)

    def compute_slack(self, x: Floats) -> Floats:
        return self.b - self.A @ x

    def compute_dual_residual(self, point: ConicPoint) -> Floats:
        """Return Px + Aᵀz + c. Adding c last preserves a small cost beside multipliers that cancel."""
        return self.P @ point.x + self.A.T @ point.z + self.c

    def sum_dual_terms(self, point: ConicPoint) -> Floats:
        """Return, for each column, the sum of the magnitudes of the terms of its dual residual."""
        magnitudes = np.maximum(self.compute_dual_magnitudes(point.z), np.abs(point.z))
        return abs(self.P) @ np.abs(point.x) + self.abs_A.T @ magnitudes + np.abs(self.c)

    def repair(self, slack: Floats) -> Floats:
        """Return a nearby point of K."""
        return self._map_batches(slack, lambda batch: batch.repair)

    def repair_dual(self, z: Floats) -> Floats:
        """Return a nearby point of the dual cone."""
        return self._map_batches(z, lambda batch: batch.repair_dual)

    def compute_dual_magnitudes(self, z: Floats) -> Floats:
        """Return the magnitude against which a change in each multiplier is measured."""
        return self._map_batches(z, lambda batch: batch.compute_dual_magnitudes)

    def _map_batches(self, values: Floats, get_method: Callable[[ConeBatch], Any]) -> Floats:
        result = np.zeros(len(values))
        for batch in self.cones:
            result[batch.rows] = get_method(batch)(values[batch.rows])
        return result
