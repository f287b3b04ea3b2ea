"""The cones of a cone program. Each object represents a batch of cones of one type and dimension."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from convexlearn.arrays import Floats, Indices, Mask


@dataclass(frozen=True)
class ConeBatch:
    """Cones of one type. `rows[k]` holds the row indices of cone k, and `points` have the shape of `rows`."""

    rows: Indices

    def repair(self, points: Floats) -> Floats:
        """Return nearby points of the cone. Points inside it are unchanged."""
        raise NotImplementedError

    def repair_dual(self, points: Floats) -> Floats:
        """Return nearby points of the dual cone. Points inside it are unchanged."""
        return self.repair(points)

    def get_interior_point(self) -> Floats:
        """Return a point in the relative interior of one cone."""
        return np.eye(1, self.rows.shape[1])[0]

    def compute_dual_magnitudes(self, points: Floats) -> Floats:
        """Return the magnitude against which a change in each entry of a dual point is measured.

        It is zero where the other entries force that entry to zero.
        """
        raise NotImplementedError

    def build_dual_tangents(self, points: Floats) -> Any:
        """Return G such that `points.ravel() + G @ d` stays in the dual cone, to first order, for |d| < 1."""
        return sparse.diags_array(self.compute_dual_magnitudes(points).ravel())

    def select_rows(self, is_kept: Mask, new_indices: Indices) -> ConeBatch:
        """Return the cones whose rows are kept, with row i renumbered to `new_indices[i]`."""
        is_selected = is_kept[self.rows[:, 0]]
        values = {field.name: getattr(self, field.name)[is_selected] for field in fields(self)}
        return replace(self, **values | {"rows": new_indices[values["rows"]]})


class Zero(ConeBatch):
    """s = 0. The dual cone is the real line."""

    def repair(self, points: Floats) -> Floats:
        return np.zeros_like(points)

    def repair_dual(self, points: Floats) -> Floats:
        return points

    def get_interior_point(self) -> Floats:
        return np.zeros(1)

    def compute_dual_magnitudes(self, points: Floats) -> Floats:
        return np.abs(points)


class NonNegative(ConeBatch):
    """s ≥ 0."""

    def repair(self, points: Floats) -> Floats:
        return np.maximum(points, 0)

    def compute_dual_magnitudes(self, points: Floats) -> Floats:
        return np.maximum(points, 0)


class SecondOrder(ConeBatch):
    """‖u‖ ≤ t, stored as (t, u). t is the head and u the tail."""

    def repair(self, points: Floats) -> Floats:
        heads = np.maximum(points[:, 0], np.linalg.norm(points[:, 1:], axis=1))
        return np.column_stack([heads, points[:, 1:]])

    def compute_dual_magnitudes(self, points: Floats) -> Floats:
        return np.broadcast_to(np.maximum(points[:, :1], 0), points.shape)

    def build_dual_tangents(self, points: Floats) -> Any:
        heads, tails = points[:, :1], points[:, 1:]
        norms = np.linalg.norm(tails, axis=1, keepdims=True)
        diagonal = np.column_stack([heads - norms, np.broadcast_to(heads, tails.shape)])
        head_changes = heads * (tails / np.where(norms > 0, norms, 1.0))
        return _build_tangents(diagonal, 0, np.column_stack([0 * heads, head_changes]))


class Exponential(ConeBatch):
    """y exp(x / y) ≤ z and y ≥ 0, stored as (x, y, z). The dual cone is v ≥ u (1 + log(−w / u)), u ≤ 0 ≤ w."""

    def repair(self, points: Floats) -> Floats:
        x, y, z = points[:, 0], np.maximum(points[:, 1], 0), np.maximum(points[:, 2], 0)
        with np.errstate(all="ignore"):
            z_increase = np.maximum(y * np.exp(x / y) - z, 0)
            x_decrease = np.maximum(x - y * np.log(z / y), 0)
        # Take the shortest of three moves: increase z, decrease x, or project onto the face y = 0, x ≤ 0.
        distances = np.where(
            y > 0, [z_increase, x_decrease, y + np.maximum(x, 0)], np.c_[[np.inf, np.inf, 0]]
        )
        candidates = np.array([[x, y, z + z_increase], [x - x_decrease, y, z], [np.minimum(x, 0), 0 * y, z]])
        return candidates[distances.argmin(axis=0), :, np.arange(len(x))]

    def repair_dual(self, points: Floats) -> Floats:
        # (u, v, w) is in the dual cone if and only if (u − v, −u, w) is in the cone.
        u, v, w = points.T
        x, y, z = self.repair(np.column_stack([u - v, -u, w])).T
        return np.column_stack([-y, v + (u - v - x) - (y + u), z])

    def get_interior_point(self) -> Floats:
        return np.array([-1.0, 1.0, 1.0])

    def compute_dual_magnitudes(self, points: Floats) -> Floats:
        u, v, w = points.T
        return np.column_stack([np.maximum(-u, 0) * (w > 0), np.abs(u) + np.abs(v), np.maximum(w, 0)])

    def build_dual_tangents(self, points: Floats) -> Any:
        u, v, w = points.T
        with np.errstate(all="ignore"):
            slope = np.nan_to_num(u * np.log(-w / u), nan=0.0, posinf=0.0, neginf=0.0)
        return _build_tangents(np.column_stack([u, v - u - slope, w]), 1, np.column_stack([slope, 0 * u, u]))


@dataclass(frozen=True)
class Power(ConeBatch):
    """|z| ≤ x^a y^(1 − a), stored as (x, y, z), with a in `exponents`."""

    exponents: Floats

    def repair(self, points: Floats) -> Floats:
        x, y = np.maximum(points[:, :2], 0).T
        limit = x**self.exponents * y ** (1 - self.exponents)
        return np.column_stack([x, y, np.clip(points[:, 2], -limit, limit)])

    def repair_dual(self, points: Floats) -> Floats:
        magnitudes = self.compute_dual_magnitudes(points)
        return np.clip(points, magnitudes * [0, 0, -1], magnitudes)

    def get_interior_point(self) -> Floats:
        return np.array([1.0, 1.0, 0.0])

    def compute_dual_magnitudes(self, points: Floats) -> Floats:
        (u, v), a = np.maximum(points[:, :2], 0).T, self.exponents
        return np.column_stack([u, v, (u / a) ** a * (v / (1 - a)) ** (1 - a)])

    def build_dual_tangents(self, points: Floats) -> Any:
        w, a = points[:, 2], self.exponents
        diagonal = self.compute_dual_magnitudes(points) - np.abs(points) * [0, 0, 1]
        return _build_tangents(diagonal, 2, np.column_stack([a * w, (1 - a) * w, 0 * w]))


class Semidefinite(ConeBatch):
    """One positive semidefinite matrix, stored as its triangle with √2 on the off-diagonal entries."""

    @property
    def order(self) -> int:
        return math.isqrt(2 * self.rows.size)

    def build_unpacking_matrix(self) -> Any:
        """Return the isometry from the stored triangle to the flattened matrix."""
        i, j = np.tril_indices(self.order)
        weights, columns = np.where(i == j, 0.5, math.sqrt(0.5)), np.arange(len(i))
        rows = np.r_[i * self.order + j, j * self.order + i]
        return sparse.csr_array((np.tile(weights, 2), (rows, np.tile(columns, 2))))

    def _unpack_matrix(self, points: Floats) -> Floats:
        return (self.build_unpacking_matrix() @ points[0]).reshape(self.order, -1)

    def _pack_matrix(self, matrix: Floats) -> Floats:
        return (self.build_unpacking_matrix().T @ matrix.ravel())[None]

    def repair(self, points: Floats) -> Floats:
        matrix = self._unpack_matrix(points)
        # Equilibrate, so that the rounding error in each entry is relative to its own row and column.
        row_maxima = np.abs(matrix).max(axis=1)
        scales = np.maximum(np.sqrt(np.abs(matrix.diagonal())), row_maxima / np.sqrt(row_maxima.max() or 1.0))
        divisors = np.where(scales > 0, scales, 1.0)
        values, vectors = np.linalg.eigh(matrix / divisors / divisors[:, None])
        vectors = vectors * scales[:, None]
        return points - self._pack_matrix((vectors * np.minimum(values, 0)) @ vectors.T)

    def get_interior_point(self) -> Floats:
        return self._pack_matrix(np.eye(self.order))[0]

    def compute_dual_magnitudes(self, points: Floats) -> Floats:
        roots = np.sqrt(np.maximum(self._unpack_matrix(points).diagonal(), 0))
        return self._pack_matrix(np.outer(roots, roots))

    def build_dual_tangents(self, points: Floats) -> Any:
        # The congruence (I + U) Z (I + U)ᵀ, with U in the coordinates in which Z has a unit diagonal.
        matrix = self._unpack_matrix(points)
        roots = np.sqrt(np.maximum(matrix.diagonal(), 0))
        products = sparse.kron(sparse.diags_array(roots), matrix / np.where(roots > 0, roots, np.inf), "csr")
        return self.build_unpacking_matrix().T @ products


def _build_tangents(diagonal: Floats, dependent_index: int, dependent_changes: Floats) -> Any:
    """Return one tangent per entry. Each also changes one dependent entry, to stay parallel to the boundary."""
    indices = np.arange(diagonal.size).reshape(diagonal.shape)
    dependent_rows = np.repeat(indices[:, dependent_index], diagonal.shape[1])
    coupling = sparse.csr_array(
        (dependent_changes.ravel(), (dependent_rows, indices.ravel())), shape=(diagonal.size, diagonal.size)
    )
    return sparse.diags_array(diagonal.ravel()) + coupling
