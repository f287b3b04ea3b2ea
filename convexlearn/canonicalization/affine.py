"""Affine functions of a problem's variables, flattened in C order."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.problems.canonical import Key
from convexlearn.problems.linear_maps import LinearMap, SparseMap
from convexlearn.problems.terms.base import Entries, add_entries, equals_scalar, is_any, is_uniform

type Shape = tuple[int, ...]


@dataclass(slots=True)
class Affine:
    """constant + Σ maps[key] · variable, where each variable's maps are summed."""

    shape: Shape
    constant: Entries = 0.0
    maps: dict[Key, list[LinearMap]] = field(default_factory=dict)

    @classmethod
    def from_variable(cls, key: Key, shape: Shape) -> Affine:
        return cls(shape, 0.0, {key: [LinearMap(SparseMap((prod(shape),) * 2))]})

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __add__(self, other: Affine) -> Affine:
        maps = dict(self.maps)
        for key, summands in other.maps.items():
            for summand in summands:
                maps[key] = _add_map(maps.get(key, []), summand)
        return Affine(self.shape, add_entries(self.constant, other.constant), maps)

    def __neg__(self) -> Affine:
        return self.scale(-1.0)

    def __sub__(self, other: Affine) -> Affine:
        return self + -other

    def premultiply(self, outer: SparseMap, shape: Shape) -> Affine:
        """Return `outer` times this function, with the given shape."""
        maps = {
            key: [summand.premultiply(outer) for summand in summands] for key, summands in self.maps.items()
        }
        constant: Entries = 0.0 if equals_scalar(self.constant, 0) else outer.apply(self.constant)
        return Affine(shape, float(constant[0]) if np.shape(constant) == (1,) else constant, maps)

    def scale(self, factors: Entries) -> Affine:
        """Return the entrywise product with constants."""
        return (
            self
            if equals_scalar(factors, 1)
            else self.premultiply(SparseMap((self.size,) * 2, factors), self.shape)
        )

    def reshape(self, shape: Shape) -> Affine:
        """Return the same entries in the same C order."""
        return Affine(shape, self.constant, self.maps)

    def get_indices(self) -> Any:
        """Return each entry's flat index, in this function's shape."""
        return np.arange(self.size).reshape(self.shape)

    def select(self, indices: Any) -> Affine:
        """Return the entries at these flat indices, in the shape of `indices`."""
        flat = np.ravel(indices)
        if len(flat) == self.size and np.array_equal(flat, np.arange(self.size)):
            return self.reshape(np.shape(indices))
        return self.premultiply(SparseMap((len(flat), self.size), 1.0, None, flat), np.shape(indices))

    def broadcast(self, shape: Shape) -> Affine:
        if shape == self.shape or (not self.maps and is_uniform(self.constant)):
            return self.reshape(shape)
        if self.size == 1:
            return self.premultiply(SparseMap((prod(shape), 1), 1.0, None, 0), shape)
        return self.select(np.broadcast_to(self.get_indices(), shape))

    def sum(self, axis: Any, shape: Shape) -> Affine:
        """Return the sum along `axis`, or of every entry, with the given shape."""
        targets: Any = 0
        if prod(shape) > 1:
            kept_shape = np.sum(np.empty(self.shape, bool), axis, keepdims=True).shape
            targets = np.broadcast_to(np.arange(prod(shape)).reshape(kept_shape), self.shape).ravel()
        return self.premultiply(SparseMap((prod(shape), self.size), 1.0, targets, None), shape)

    def evaluate(self, values: Mapping[Key, Floats]) -> Floats:
        products = (
            summand.to_scipy() @ values[key] for key, summands in self.maps.items() for summand in summands
        )
        return sum(products, self.constant + np.zeros(self.size))

    def find_ratio(self, other: Affine) -> float | None:
        """Return the number r with self = r · other, if their maps have the same structure and there is one."""
        if not self.maps or {k: len(s) for k, s in self.maps.items()} != {
            k: len(s) for k, s in other.maps.items()
        }:
            return None
        pairs = [(self.constant, other.constant)]
        for key, summands in self.maps.items():
            for first, second in zip(summands, other.maps[key], strict=True):
                indices = zip(*((m.outer.rows, m.outer.columns) for m in (first, second)), strict=True)
                if not (
                    _has_same_inner_part(first, second) and all(np.array_equal(*pair) for pair in indices)
                ):
                    return None
                pairs.append((first.outer.values, second.outer.values))
        numerators, denominators = (np.ravel(side) for side in np.broadcast_arrays(*pairs[-1]))
        largest = np.abs(denominators).argmax()
        ratio = float(numerators[largest] / denominators[largest])
        is_different = (np.abs(first - ratio * second) > 4 * EPS * np.abs(first) for first, second in pairs)
        return None if not np.isfinite(ratio) or any(map(is_any, is_different)) else ratio


def _has_same_inner_part(first: LinearMap, second: LinearMap) -> bool:
    if first.matrix is None:
        return second.matrix is None
    if not first.matrix.is_same_as(second.matrix):
        return False
    is_diagonal = first.inner.is_diagonal and second.inner.is_diagonal
    return first.inner is second.inner or (
        is_diagonal and not is_any(first.inner.values != second.inner.values)
    )


def _add_map(summands: list[LinearMap], added: LinearMap) -> list[LinearMap]:
    for index, summand in enumerate(summands):
        if _has_same_inner_part(summand, added):
            merged = LinearMap(summand.outer + added.outer, summand.matrix, summand.inner)
            return [*summands[:index], merged, *summands[index + 1 :]]
    return [*summands, added]
