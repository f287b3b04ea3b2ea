"""Recognizing arrays by their contents. CVXPY copies an array at each use, so identity cannot be used."""

from collections.abc import Hashable
from math import comb
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from convexlearn.display.notation import Formula, format_number, format_sum, format_transpose

_SAMPLES_PER_AXIS = 32


class Relation(NamedTuple):
    """The involution A → offset ± A, optionally transposed."""

    transposes: bool = False
    negates: bool = False
    offset: int = 0

    def apply(self, array: Any) -> Any:
        """Return the transformed array."""
        array = array.T if self.transposes else array
        if not self.negates:
            return array
        return self.offset - array if self.offset else -1 * array

    def format(self, formula: Formula) -> Formula:
        """Return the transformed formula."""
        formula = format_transpose(formula) if self.transposes else formula
        return format_sum([format_number(self.offset), -formula if self.negates else formula])


_RELATIONS = [Relation(transposes, negates) for negates in (False, True) for transposes in (False, True)]
_RELATIONS.append(Relation(negates=True, offset=1))


class ArrayTable[Value]:
    """A mapping whose keys are dense or sparse arrays, compared by contents and without copying them."""

    def __init__(self) -> None:
        self._buckets: dict[Hashable, list[tuple[Any, Value]]] = {}

    def add(self, array: Any, value: Value) -> None:
        """Store `value` under `array`. Earlier values for equal arrays take priority."""
        self._buckets.setdefault(_compute_fingerprint(array.shape, _sample_entries(array)), []).append(
            (array, value)
        )

    def find_equal(self, array: Any) -> list[Value]:
        """Return the values stored under arrays equal to `array`."""
        bucket = self._buckets.get(_compute_fingerprint(array.shape, _sample_entries(array)), [])
        return [value for known, value in bucket if _are_equal(known, array)]

    def find_related(self, array: Any) -> tuple[Value, Relation] | None:
        """Find a stored A such that `array` is A, Aᵀ, −A, −Aᵀ or 1 − A. Return its value and that relation."""
        sample = _sample_entries(array)
        for relation in _RELATIONS:
            if relation.offset and sp.issparse(array):
                continue
            shape = array.shape[::-1] if relation.transposes else array.shape
            for known, value in self._buckets.get(_compute_fingerprint(shape, relation.apply(sample)), []):
                if _are_equal(known, relation.apply(array)):
                    return value, relation
        return None


def _sample_entries(array: Any) -> Any:
    """Return a few entries, chosen so that sampling commutes with transposition."""
    if not is_numeric(array):
        return np.empty(0)
    if sp.issparse(array):
        array = array.diagonal() if array.ndim == 2 else array.toarray()
    strides = tuple(slice(None, None, size // _SAMPLES_PER_AXIS + 1) for size in array.shape)
    return np.asarray(array[strides]).real.astype(float)


def _compute_fingerprint(shape: tuple[int, ...], sample: Any) -> Hashable:
    return shape, (sample + 0.0).tobytes()  # Adding zero converts -0.0 to 0.0.


def _are_equal(left: Any, right: Any) -> bool:
    if sp.issparse(left) or sp.issparse(right):
        return sp.issparse(left) and sp.issparse(right) and not (left != right).nnz
    return left is right or (left.dtype != object and right.dtype != object and np.array_equal(left, right))


def is_numeric(array: Any) -> bool:
    """Return False for the strings and objects that a callable kernel may take as points."""
    return array.dtype.kind in "biufc"


def get_uniform_value(array: Any) -> Any:
    """Return the value that all entries of a dense array share, or None."""
    if sp.issparse(array) or not array.size or not is_numeric(array):
        return None
    first = array.flat[0]
    return first.item() if array.flat[-1] == first and np.all(array == first) else None


def get_diagonal(array: Any) -> Any:
    """Return the diagonal of a diagonal matrix, and None for any other array."""
    if array.ndim != 2 or array.shape[0] != array.shape[1] or array.shape[0] < 2:
        return None
    diagonal = array.diagonal()
    return diagonal if count_nonzero(array) == np.count_nonzero(diagonal) else None


def count_nonzero(array: Any) -> int:
    """Return the number of nonzero entries of a dense or sparse array."""
    return int(array.count_nonzero() if sp.issparse(array) else np.count_nonzero(array))


def is_one_hot(array: Any) -> bool:
    """Return whether each row of a matrix has a single 1 and zeros elsewhere."""
    return array.ndim == 2 and count_nonzero(array) == array.shape[0] and bool(np.all(array.sum(axis=1) == 1))


def build_difference_matrix(length: int, order: int) -> Any:
    """Return the sparse D with Dx = np.diff(x, order) for a vector x of `length` entries."""
    coefficients = [(-1.0) ** (order - offset) * comb(order, offset) for offset in range(order + 1)]
    return sp.diags_array(
        coefficients, offsets=range(order + 1), shape=(length - order, length), format="csr"
    )


def is_difference_matrix(array: Any) -> bool:
    """Return whether `array` is sparse and equals a result of `build_difference_matrix` with order >= 1."""
    if not sp.issparse(array) or array.ndim != 2:
        return False
    row_count, length = array.shape
    order = length - row_count
    if (
        order < 1
        or count_nonzero(array) != row_count * (order + 1)
        or float(abs(array).max()) < comb(order, order // 2)
    ):
        return False
    return _are_equal(array, build_difference_matrix(length, order))


def has_only_signs(array: Any) -> bool:
    """Return whether every entry of a dense array is −1 or +1."""
    return not sp.issparse(array) and abs(array.flat[0]) == 1 and bool(np.all(np.abs(array) == 1))
