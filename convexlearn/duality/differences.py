"""Finite differences as products with one sparse matrix D. `cp.diff` builds them from slices, as x[1:] - x[:-1]."""

from itertools import permutations
from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.index import index as BasicIndex

from convexlearn.cvxpy_internals import get_node_kind
from convexlearn.display.arrays import build_difference_matrix
from convexlearn.duality.algebra import add_expressions
from convexlearn.problems.atoms import Expression


def replace_differences(node: Any, matrices: dict[tuple[int, int], cp.Constant]) -> Any:
    """Replace each x[1:] - x[:-1] among the summands of `node` by Dx, or by xDᵀ along axis 1.

    Nested differences along one axis become one matrix. `matrices` caches each D by its length and order.
    """
    if get_node_kind(node) != "add":
        return node
    groups: dict[int, list[Expression]] = {}
    for summand in node.args:
        if get_node_kind(operand := _strip_negation(summand)) == "index":
            groups.setdefault(id(operand.args[0]), []).append(summand)
    for pair in groups.values():
        if difference := _match_difference(pair):
            x, axis, sign = difference
            order = 1
            while get_node_kind(x) == "add" and (inner := _match_difference(x.args)) and inner[1] == axis:
                x, sign, order = inner[0], sign * inner[2], order + 1
            key = x.shape[axis], order
            if key not in matrices:
                matrices[key] = cp.Constant(build_difference_matrix(*key), name="D")
            product = x @ matrices[key].T if axis else matrices[key] @ x
            others = [summand for summand in node.args if all(summand is not part for part in pair)]
            return replace_differences(
                add_expressions([product if sign > 0 else -product, *others]), matrices
            )
    return node


def _match_difference(summands: list[Any]) -> tuple[Expression, int, int] | None:
    """Return (x, axis, sign) if the sum of `summands` is sign * (x[1:] - x[:-1]) along an axis of x."""
    for upper, lower in permutations(summands) if len(summands) == 2 else []:
        is_negated = [get_node_kind(summand) == "negate" for summand in (upper, lower)]
        upper, lower = _strip_negation(upper), _strip_negation(lower)
        if is_negated[0] == is_negated[1] or {get_node_kind(upper), get_node_kind(lower)} != {"index"}:
            return None
        x = upper.args[0]
        if lower.args[0] is not x or not upper.ndim == lower.ndim == x.ndim <= 2:
            return None
        for axis in range(x.ndim):
            if _is_slice(upper, axis, slice(1, None)) and _is_slice(lower, axis, slice(-1)):
                return x, axis, -1 if is_negated[0] else 1
    return None


def _is_slice(node: Any, axis: int, key: slice) -> bool:
    """Whether the index expression `node` selects `key` along `axis`, and all entries along the other axis."""
    ranges = [range(length) for length in node.args[0].shape]
    expected = [indices[key] if index == axis else indices for index, indices in enumerate(ranges)]
    is_basic = isinstance(node, BasicIndex)
    return is_basic and [indices[part] for indices, part in zip(ranges, node.key, strict=True)] == expected


def _strip_negation(node: Any) -> Any:
    return node.args[0] if get_node_kind(node) == "negate" else node
