"""Conversion of values to and from JSON.

A type that JSON lacks becomes `{tag: content}`. Arrays are stored outside the JSON and referenced by index.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import narwhals.dependencies as nw
import numpy as np
import scipy.sparse as sp

from convexlearn.constraints import Bounds, Fairness, Signs
from convexlearn.extras import import_optional
from convexlearn.kernels.functions import Clipped
from convexlearn.kernels.sparse_columns import SparseWeights
from convexlearn.table import Table

_CONSTRAINT_CLASSES: dict[str, Any] = {"Bounds": Bounds, "Fairness": Fairness, "Signs": Signs}


@dataclass(frozen=True)
class UnsavedFunction:
    """Placeholder for a constraint or penalty function. It raises, so a refit cannot omit the function."""

    name: str

    def __call__(self, v: Any) -> NoReturn:
        raise ValueError(
            f"This model was loaded from a file, which cannot store the Python function {self.name}. "
            "Prediction does not need it. Before calling fit, primal or dual, restore it with "
            "set_params(constraints=...) or set_params(penalty=...)."
        )


class Encoder:
    """Converts values to JSON, and collects each distinct array in `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self._index_by_id: dict[int, int] = {}
        #: The oldest format version that has every tag encoded so far.
        self.version = 1

    def encode(self, value: Any) -> Any:
        """Return the JSON for `value`, or raise `ValueError` if `decode_value` could not restore it."""
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": str(value)}
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, list | range):
            return [self.encode(entry) for entry in value]
        if type(value) is np.ndarray and not value.dtype.hasobject:
            if self._index_by_id.setdefault(id(value), len(self.arrays)) == len(self.arrays):
                self.arrays.append(value)
            return {"array": self._index_by_id[id(value)]}
        if (tagged := _get_tag_and_content(value)) is not None:
            if isinstance(value, SparseWeights):
                self.version = 2
            return {tagged[0]: self.encode(tagged[1])}
        # An array-like with labels, such as a data frame, would lose them in the conversion.
        if hasattr(value, "__array__") and not hasattr(value, "keys") and not hasattr(value, "columns"):
            return self.encode(np.asarray(value))
        raise ValueError(
            f"Cannot save a value of type {type(value).__name__}: {value!r:.80}. Use numbers, strings, NumPy "
            "arrays and scalars, pandas Series, lists and dicts."
        )


def _get_tag_and_content(value: Any) -> tuple[str, Any] | None:
    """Return a key of `_DECODERS` and that decoder's argument, or None if no decoder restores `value`."""
    if isinstance(value, tuple):
        return "tuple", list(value)
    if isinstance(value, Mapping):
        return "dict", [list(item) for item in value.items()]
    if isinstance(value, np.generic):
        return "scalar", np.asarray(value)
    if type(value) is np.ndarray:
        return "objects", value.tolist()
    if nw.is_pandas_series(value):
        return "series", [np.asarray(value), list(value.index), str(value.dtype), value.name]
    if sp.issparse(value):
        matrix = value.tocsr()
        return "csr", [matrix.data, matrix.indices, matrix.indptr, [int(size) for size in matrix.shape]]
    if isinstance(value, SparseWeights):
        return "sparse_weights", [value.indices, value.values, int(value.column_count)]
    if isinstance(value, Clipped):
        return "clipped", value.kernel
    if isinstance(value, Table):
        return "table", [list(value.columns), [list(row) for row in value.rows]]
    if (
        isinstance(value, np.random.RandomState)
        and value.get_state(legacy=False)["bit_generator"] == "MT19937"
    ):
        return "random_state", value.get_state()
    if type(value) in _CONSTRAINT_CLASSES.values():
        return "constraint", [type(value).__name__, value.get_params()]
    if isinstance(value, UnsavedFunction):
        return "function", value.name
    if callable(value):
        return "function", getattr(value, "__name__", type(value).__name__)
    return None


def decode_value(value: Any, read_array: Callable[[int], Any]) -> Any:
    """Invert `Encoder.encode`. `read_array` returns the array with a given index."""
    if isinstance(value, list):
        return [decode_value(entry, read_array) for entry in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    return read_array(content) if tag == "array" else _DECODERS[tag](decode_value(content, read_array))


def _decode_series(content: list[Any]) -> Any:
    values, labels, dtype, name = content
    return import_optional("pandas", "pandas").Series(values, index=labels, dtype=dtype, name=name)


def _decode_csr(content: list[Any]) -> Any:
    matrix = sp.csr_array(tuple(content[:3]), shape=tuple(content[3]))
    matrix.check_format(full_check=True)
    return matrix


def _decode_random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState(0)
    generator.set_state(state)
    return generator


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "scalar": lambda array: array[()],
    "objects": lambda entries: np.array(entries, dtype=object),
    "series": _decode_series,
    "csr": _decode_csr,
    "sparse_weights": lambda content: SparseWeights(*content),
    "clipped": Clipped,
    "table": lambda content: Table(*content),
    "random_state": _decode_random_state,
    "constraint": lambda content: _CONSTRAINT_CLASSES[content[0]](**content[1]),
    "function": UnsavedFunction,
}
