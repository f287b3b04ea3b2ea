"""Conventional letters for unnamed leaves, inferred from their contents and their use in the problem."""

from collections.abc import Iterator, Sequence
from typing import Any

import cvxpy as cp
import scipy.sparse as sp

from convexlearn.cvxpy_internals import LazyConstant
from convexlearn.display.arrays import (
    count_nonzero,
    get_diagonal,
    get_uniform_value,
    has_only_signs,
    is_difference_matrix,
    is_one_hot,
)
from convexlearn.display.nodes import get_class_name, get_keys, has_array, strip_layout
from convexlearn.problems.constants import Gram


def suggest_array_names(nodes: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Yield pairs of a letter and an array. For each letter the most plausible array comes first."""
    constants = [node for node in nodes if has_array(node) and get_uniform_value(node.value) is None]
    vectors = [
        leaf
        for leaf in constants
        if leaf.size > 1 and leaf.size in leaf.shape and not sp.issparse(leaf.value)
    ]
    matrices = [leaf for leaf in constants if leaf.size not in leaf.shape and leaf.ndim == 2]
    factor_ids = {id(_strip_sign(factor)) for product in _get_products(nodes) for factor in product.args}
    factors = [leaf.value for leaf in matrices if id(leaf) in factor_ids and get_diagonal(leaf.value) is None]
    candidates = sorted(
        (matrix for matrix in factors if _is_data_matrix(matrix)), key=count_nonzero, reverse=True
    )

    lazy_constants = [node for node in nodes if isinstance(node, LazyConstant)]
    row_counts = {leaf.shape[0] for leaf in lazy_constants} | {max(X.shape) for X in candidates[:1]}
    targets = _rank_targets(nodes, vectors, row_counts)
    yield from (("y", target) for target in targets)
    for matrix in candidates:
        is_transposed = bool(targets) and matrix.shape[0] != len(targets[0]) == matrix.shape[1]
        yield "H" if has_only_signs(matrix) else "X", matrix.T if is_transposed else matrix
    selections = [matrix for matrix in factors if sp.issparse(matrix) and is_one_hot(matrix)]
    yield from (("S", matrix) for matrix in selections)
    entrywise = sorted(
        (leaf.value for leaf in matrices if id(leaf) not in factor_ids), key=lambda Y: -Y.shape[0]
    )
    yield from (("Y", matrix) for matrix in entrywise if is_one_hot(matrix))
    yield from (("Y", -1 * matrix) for matrix in entrywise if is_one_hot(-1 * matrix))
    summand_ids = _get_summand_ids(nodes)
    targets = [leaf.value for leaf in matrices if id(leaf) in summand_ids and leaf.shape[0] in row_counts]
    yield from (("Y", matrix) for matrix in targets if matrix.shape[0] != matrix.shape[1])
    if not factors and not lazy_constants:
        point_ids = _get_point_ids(nodes)
        yield from (("X", leaf.value) for leaf in matrices if id(leaf) in point_ids)
    for node in nodes:
        if get_class_name(node) == "QuadForm" and has_array(matrix := strip_layout(node.args[1])):
            yield "Q", matrix.value


def _rank_targets(nodes: Sequence[Any], vectors: list[Any], row_counts: set[int]) -> list[Any]:
    """Return the vectors that may be labels or regression targets, the most plausible first."""
    summand_ids = _get_summand_ids(nodes)
    linear_coefficient_ids = {
        id(_strip_sign(factor))
        for product in _get_products(nodes)
        for factor, other in (product.args, product.args[::-1])
        if other.is_affine() and other.ndim == 1
    }
    has_gram = any(isinstance(node, Gram) for node in nodes)
    ranked = []
    for leaf in vectors:
        values = leaf.value.ravel()
        is_label, is_summand = has_only_signs(values), id(leaf) in summand_ids
        is_coefficient, has_negative_entry = id(leaf) in linear_coefficient_ids, bool(values.real.min() < 0)
        has_row_length = leaf.size in row_counts or (
            (is_summand or has_gram) and leaf.size < max(row_counts, default=0)
        )
        if is_label or (has_row_length and (is_summand or is_coefficient or has_negative_entry)):
            ranked.append(((is_label, leaf.size, is_summand, has_negative_entry), values))
    return [values for _, values in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def suggest_variable_names(nodes: Sequence[Any]) -> Iterator[tuple[str, cp.Variable]]:
    """Yield pairs of a letter and a variable: α beside a Gram matrix, w and b in Xw + b, and ξ in Σξ."""
    for node in nodes:
        if get_class_name(node) == "QuadForm" and isinstance(strip_layout(node.args[1]), Gram):
            yield from (("alpha", variable) for variable in node.args[0].variables())
        elif _is_linear_model(node):
            letter = "alpha" if isinstance(node.args[0], Gram) else "w" if node.args[1].ndim == 1 else "W"
            yield letter, node.args[1]
        elif get_class_name(node) == "AddExpression" and any(map(_is_linear_model, node.args)):
            summands = map(strip_layout, node.args)
            yield from (
                ("b", summand)
                for summand in summands
                if isinstance(summand, cp.Variable) and summand.size == 1
            )
    models = [node for node in nodes if _is_linear_model(node) and not isinstance(node.args[0], Gram)]
    row_counts = {model.shape[0] for model in models if model.args[1].ndim == 1}
    for node in nodes:
        summand = node.args[0] if get_class_name(node) == "Sum" else None
        if isinstance(summand, cp.Variable) and summand.size in row_counts:
            yield "xi", summand


def _is_linear_model(node: Any) -> bool:
    if get_class_name(node) != "MulExpression" or not isinstance(node.args[1], cp.Variable):
        return False
    matrix = node.args[0]
    return isinstance(matrix, LazyConstant) or (
        has_array(matrix) and matrix.ndim == 2 and _is_data_matrix(matrix.value)
    )


def _is_data_matrix(matrix: Any) -> bool:
    """Return False for square matrices, and for selection, incidence and difference matrices."""
    if matrix.shape[0] == matrix.shape[1] or is_difference_matrix(matrix):
        return False
    is_structural = count_nonzero(matrix) <= 2 * max(matrix.shape) and abs(matrix).max() == 1
    return not is_structural


def _get_products(nodes: Sequence[Any]) -> Iterator[Any]:
    return (node for node in nodes if get_class_name(node) == "MulExpression")


def _get_point_ids(nodes: Sequence[Any]) -> set[int]:
    """Return the ids of the summands of each X - c, where the only variable c is broadcast along one axis."""
    sums = [node for node in nodes if get_class_name(node) == "AddExpression" and node.ndim == 2]
    return _get_summand_ids(
        [node for node in sums if [x.size in node.shape for x in node.variables()] == [True]]
    )


def _get_summand_ids(nodes: Sequence[Any]) -> set[int]:
    sums = (node for node in nodes if get_class_name(node) in ("AddExpression", "Equality"))
    return {id(_strip_sign(summand)) for node in sums for summand in node.args}


def _strip_sign(node: Any) -> Any:
    """Return the node below any layout changes, negations, transpositions and indexing."""
    node = strip_layout(node)
    is_wrapped = get_class_name(node) in ("NegExpression", "transpose") or get_keys(node) is not None
    return _strip_sign(node.args[0]) if is_wrapped else node
