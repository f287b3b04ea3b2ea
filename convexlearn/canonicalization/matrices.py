"""Recognize the spellings of a constant matrix without forming a Gram or feature matrix."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import EPS, Floats
from convexlearn.cvxpy_internals import LazyConstant, get_node_kind
from convexlearn.problems.terms.base import Entries, UnsupportedProblemError, is_any

#: A plain matrix whose diagonal has a wider range is equilibrated.
_MAX_DIAGONAL_RATIO = 1e8


class LazyMultiple(NamedTuple):
    """A multiple of a lazy constant or of its transpose."""

    constant: Any
    factor: float = 1.0
    is_transposed: bool = False


def is_plain_constant(node: Any) -> bool:
    """Return whether the node holds no variable and no lazy constant."""
    return not isinstance(node, cp.Variable | LazyConstant) and all(map(is_plain_constant, node.args))


def to_entries(value: Any) -> Entries:
    """Return a constant's value as one float or a flat float64 vector."""
    if value is None:
        raise UnsupportedProblemError("a parameter has no value")
    array = np.asarray(value) if isinstance(value, np.ndarray) or not sp.issparse(value) else value.toarray()
    if array.dtype.kind == "c":
        raise UnsupportedProblemError("it holds complex numbers")
    return float(array.item()) if array.size == 1 else array.astype(np.float64, copy=False).ravel()


def match_lazy_multiple(node: Any) -> LazyMultiple | None:
    """Return the node as a multiple of a lazy constant, if it is one."""
    if isinstance(node, LazyConstant):
        terms: Any = getattr(node, "terms", ())
        return LazyMultiple(terms[0][1], terms[0][0]) if len(terms) == 1 else LazyMultiple(node)
    kind = get_node_kind(node)
    if len(node.shape) != 2 or kind not in ("wrap", "transpose", "negate", "multiply", "divide"):
        return None
    inner, *others = sorted(node.args, key=is_plain_constant) if kind == "multiply" else node.args
    multiple = match_lazy_multiple(inner)
    if multiple is None or kind == "wrap":
        return multiple
    if kind == "transpose":
        return multiple._replace(is_transposed=not multiple.is_transposed) if node.axes is None else None
    scalar = -1.0 if kind == "negate" else _match_scalar(others[0])
    if scalar is None or inner.shape != node.shape or (kind == "divide" and not scalar):
        return None
    return multiple._replace(factor=multiple.factor * (1 / scalar if kind == "divide" else scalar))


def match_diagonal(node: Any) -> Entries | None:
    """Return the diagonal of a plain square matrix that has no other entries."""
    if len(node.shape) != 2 or node.shape[0] != node.shape[1] or not is_plain_constant(node):
        return None
    if (value := node.value) is None:
        return None
    nonzero_count = value.count_nonzero() if sp.issparse(value) else np.count_nonzero(value)
    return to_entries(value.diagonal()) if nonzero_count == np.count_nonzero(value.diagonal()) else None


def match_scaled_matrix(factors: list[Any]) -> tuple[float, Entries, Any] | None:
    """Return (c, s, M) if the product of the factors is c · diag(s) M diag(s), spelt so or as (c ssᵀ) ∘ M."""
    if len(factors) == 3:
        left, right = match_diagonal(factors[0]), match_diagonal(factors[2])
        return None if left is None or right is None or is_any(left != right) else (1.0, left, factors[1])
    node = factors[0]
    if len(factors) > 1 or get_node_kind(node) != "multiply" or any(a.shape != node.shape for a in node.args):
        return None
    inner, outer = sorted(node.args, key=is_plain_constant)
    if (scalar := _match_scalar(outer)) is not None:
        return scalar, 1.0, inner
    if not is_plain_constant(outer):
        return None
    rows = np.reshape(to_entries(outer.value), node.shape)
    pivot = np.abs(rows.diagonal()).argmax()
    scale = rows[pivot] / rows[pivot, pivot]
    for start in range(0, len(rows), 64):
        block = slice(start, start + 64)
        if not (
            np.abs(rows[block] - np.outer(scale[block], rows[pivot])) <= 4 * EPS * np.abs(rows[block])
        ).all():
            return None
    return float(rows[pivot, pivot]), to_entries(scale), inner


def list_factors(node: Any) -> list[Any]:
    """Return the operands of a chain of matrix products, however it is bracketed."""
    if get_node_kind(node) != "matmul":
        return [node]
    return [factor for operand in node.args for factor in list_factors(operand)]


def _match_scalar(node: Any) -> float | None:
    node = node.args[0] if get_node_kind(node) == "broadcast" else node
    return to_entries(node.value) if node.size == 1 and is_plain_constant(node) else None


def equilibrate(matrix: Floats) -> tuple[Entries, Floats]:
    """Return d and M such that `matrix` is diag(d) M diag(d), and the diagonal of M has a narrow range.

    Otherwise the units of one variable could make a negative eigenvalue pass for the rounding of another's.
    """
    diagonal = matrix.diagonal()
    positive = diagonal[diagonal > 0]
    if not len(positive) or not positive.max() > _MAX_DIAGONAL_RATIO * positive.min():
        return 1.0, matrix
    scale = 2 ** np.round(np.log2(np.where(diagonal > 0, diagonal, positive.max()), dtype=float) / 2)
    return scale, matrix / scale / scale[:, None]
