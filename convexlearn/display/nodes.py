"""Structural queries on CVXPY expression trees. None of them evaluates a lazy constant."""

from collections.abc import Iterable, Iterator
from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.cvxpy_internals import LazyConstant, is_elementwise_atom
from convexlearn.function import FunctionWeights
from convexlearn.problems.constants import Features

Leaf = cp.Variable | cp.Parameter | cp.Constant
BROADCASTS = {"Promote", "broadcast_to"}
# Nodes that change no real entry.
WRAPPERS = {"conj", "psd_wrap", "nsd_wrap", "symmetric_wrap"}
ARITHMETIC = {"AddExpression", "NegExpression", "multiply", "DivExpression"}
REDUCTIONS = {"Sum", "max", "min", "log_sum_exp", "Pnorm", "norm1", "norm_inf", "quad_over_lin"}


def get_class_name(node: Any) -> str:
    """Return the name of a node's class, without the suffix of CVXPY's approximate variants."""
    return type(node).__name__.removesuffix("Approx")


def iterate_nodes(roots: Iterable[Any]) -> Iterator[Any]:
    """Yield each node under `roots` once, in reading order."""
    stack, visited = list(roots)[::-1], set()
    while stack:
        node = stack.pop()
        if id(node) not in visited:
            visited.add(id(node))
            yield node
            stack += getattr(node, "args", [])[::-1]


def iterate_leaves(node: Any) -> Iterator[Any]:
    """Yield the variables, parameters and constants under a node."""
    return (descendant for descendant in iterate_nodes([node]) if isinstance(descendant, Leaf))


def has_array(node: Any) -> bool:
    """Return whether a node is a constant whose array is in memory."""
    return isinstance(node, cp.Constant) and not isinstance(node, LazyConstant)


def is_elementwise(node: Any) -> bool:
    """Return whether each entry of a node depends only on the same entry of its broadcast arguments."""
    return get_class_name(node) in ARITHMETIC | BROADCASTS | WRAPPERS or is_elementwise_atom(node)


def is_axis_reduction(node: Any) -> bool:
    """Return whether a node reduces a matrix along one axis, to more than one entry."""
    is_reduction = get_class_name(node) in REDUCTIONS and node.args[0].ndim == 2
    return is_reduction and node.size > 1 and node.axis in (0, 1, -1, -2)


def get_keys(node: Any) -> tuple[Any, ...] | None:
    """Return the key of an index node as written, with one element per position. None for other nodes."""
    if get_class_name(node) not in ("index", "special_index"):
        return None
    key = node.get_data()[-1]
    return key if isinstance(key, tuple) else (key,)


def changes_only_unit_axes(node: Any) -> bool:
    """Return whether a node only inserts or removes axes of length 1, as x[:, None] does."""
    keys = get_keys(node)
    if keys is not None:
        return all(key is None or (isinstance(key, slice) and key == slice(None)) for key in keys)
    if get_class_name(node) != "reshape":
        return False
    return [size for size in node.shape if size != 1] == [size for size in node.args[0].shape if size != 1]


def strip_layout(node: Any) -> Any:
    """Return the node below any broadcasts, wrappers and changes of unit axes."""
    while get_class_name(node) in BROADCASTS | WRAPPERS or changes_only_unit_axes(node):
        node = node.args[0]
    return node


def is_outer_product(node: Any) -> bool:
    """Return whether a node is a column times a row, which is also how CVXPY broadcasts matrices."""
    return get_class_name(node) == "MulExpression" and node.ndim == 2 and node.args[0].shape[1] == 1


def _strip_broadcast(node: Any) -> Any:
    node = strip_layout(node)
    if is_outer_product(node) and has_array(node.args[0]) and np.all(node.args[0].value == 1):
        return strip_layout(node.args[1])
    return node


def is_feature_product(node: Any) -> bool:
    """Return whether a node is Φw for the weights w of a `Function` and features Φ of that function."""
    if get_class_name(node) != "MulExpression":
        return False
    features, weights = node.args
    is_product = isinstance(features, Features) and isinstance(weights, FunctionWeights)
    return is_product and weights.get_rows(features) is not None


def split_function_values(node: Any) -> list[tuple[Any, bool]]:
    """Return the summands of a node, each with whether it is a Φw that stands for f(X) = Φw + b.

    The intercept of such a summand is left out of the list.
    """
    summands = list(node.args) if get_class_name(node) == "AddExpression" else [node]
    is_value, absorbed = [False] * len(summands), set()
    for position, summand in enumerate(summands):
        if is_feature_product(summand):
            intercept = summand.args[1].intercept
            matches = (k for k, other in enumerate(summands) if _strip_broadcast(other) is intercept)
            match = next((k for k in matches if k not in absorbed), None)
            absorbed.add(match)
            is_value[position] = match is not None or intercept.is_constant()
    return [
        pair for position, pair in enumerate(zip(summands, is_value, strict=True)) if position not in absorbed
    ]


def get_function_product(node: Any) -> Any:
    """Return the Φw of a node that is exactly f(X), and otherwise None."""
    (summand, is_value), *others = split_function_values(node)
    return summand if is_value and not others else None


def match_trace_form(node: Any) -> tuple[Any, Any] | None:
    """Return (B, K) if a sum is quad_form(B[:, j], K) over every column j of B, in order."""
    if any(get_class_name(form) != "QuadForm" or not get_keys(form.args[0]) for form in node.args):
        return None
    matrix, gram = node.args[0].args[0].args[0], node.args[0].args[1]
    for column, form in enumerate(node.args):
        keys = get_keys(form.args[0])
        if get_class_name(form.args[0]) != "index" or keys != (slice(None), column):
            return None
        if form.args[0].args[0] is not matrix or form.args[1] is not gram:
            return None
    return (matrix, gram) if matrix.shape[1] == len(node.args) else None


def match_implicit_product(node: Any) -> tuple[Any, Any] | None:
    """Return (β, K) if a node is Φᵀβ for an implicit factor Φ of K."""
    if get_class_name(node) != "MulExpression" or get_class_name(node.args[0]) != "transpose":
        return None
    features = node.args[0].args[0]
    return (node.args[1], features.gram) if isinstance(features, Features) and features.is_implicit else None


def needs_indices(node: Any) -> bool:
    """Return whether a node is clearer entry by entry than in matrix notation."""
    if node.size == 1 or isinstance(node, Leaf):
        return False
    keys = get_keys(node) or ()
    if is_axis_reduction(node) or is_outer_product(node) or sum(np.ndim(key) == 1 for key in keys) == 2:
        return True
    if get_class_name(node) == "AddExpression":
        return _is_difference(node) or any(
            needs_indices(summand) for summand, _ in split_function_values(node)
        )
    if is_elementwise(node):
        is_broadcast = any(1 < argument.size < node.size for argument in node.args)
        return is_broadcast or any(map(needs_indices, node.args))
    return (changes_only_unit_axes(node) or get_class_name(node) == "transpose") and needs_indices(
        node.args[0]
    )


def find_first_axis(node: Any) -> int:
    """Return 1 if a node is a vector with one entry per column of a reduced matrix, and otherwise 0."""
    if node.ndim != 1:
        return 0
    if is_axis_reduction(node):
        return 1 - node.axis % 2
    return max(map(find_first_axis, node.args)) if is_elementwise(node) else 0


def _is_difference(node: Any) -> bool:
    """Return whether a sum is x[1:] − x[:-1], as `cp.diff` builds it."""
    left, right = node.args[0], node.args[-1]
    if len(node.args) != 2 or get_class_name(left) != "index" or get_class_name(right) != "NegExpression":
        return False
    return get_class_name(right.args[0]) == "index" and right.args[0].args[0] is left.args[0]
