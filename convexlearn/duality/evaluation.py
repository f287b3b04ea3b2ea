"""Numeric values of CVXPY expressions, with products by K in place of a formed K or Φ."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats
from convexlearn.cvxpy_internals import get_node_kind
from convexlearn.duality.algebra import split_feature_product
from convexlearn.problems.constants import Gram, KernelWeights


def evaluate_expression(
    expression: cp.Expression, values: Mapping[cp.Variable, Floats] | None = None
) -> Floats:
    """Return the value of an expression. With `values`, variables take those values, and 0 if they have none."""
    with np.errstate(all="ignore"):
        result = _evaluate_node(expression, values)
    return np.asarray(result.toarray() if sp.issparse(result) else result, dtype=float)


def _evaluate_node(node: Any, values: Mapping[cp.Variable, Floats] | None) -> Any:
    if isinstance(node, cp.Variable) and values is not None:
        return np.reshape(values[node], node.shape, order="F") if node in values else np.zeros(node.shape)
    if not node.args:
        is_structured = isinstance(node, cp.Variable) and sp.issparse(node.value)
        return node.value.toarray() if is_structured else node.value
    kind, first = get_node_kind(node), node.args[0]
    if kind == "matmul" and isinstance(first, Gram):
        return _multiply_gram(first, _evaluate_node(node.args[1], values))
    if (
        kind == "matmul"
        and (expansion := _find_expansion(node.args[1], values))
        and first is expansion[0].features
    ):
        return _multiply_gram(*expansion)
    if kind == "quad_form" and isinstance(node.args[1], Gram):
        beta = _evaluate_node(first, values)
        return np.vdot(beta, _multiply_gram(node.args[1], beta))
    is_norm = kind == "quad_over_lin" or (kind == "pnorm" and node.p == 2)
    if is_norm and node.axis is None and (expansion := _find_expansion(first, values)):
        squared_norm = np.full(node.shape, max(np.vdot(expansion[1], _multiply_gram(*expansion)), 0.0))
        return (
            np.sqrt(squared_norm) if kind == "pnorm" else squared_norm / _evaluate_node(node.args[1], values)
        )
    result = node.numeric([_evaluate_node(argument, values) for argument in node.args])
    return (
        result
        if sp.issparse(result)
        else np.reshape(result, node.shape)
        if np.size(result) == node.size
        else result
    )


def _find_expansion(node: Any, values: Mapping[cp.Variable, Floats] | None) -> tuple[Gram, Floats] | None:
    """Return (K, β) if the value of `node` is Φᵀβ for implicit features Φ."""
    node = node.args[0] if get_node_kind(node) == "reshape" and node.ndim == 1 else node
    if isinstance(node, KernelWeights) and node.features.is_implicit and node.coefficients is not None:
        assert node.features.gram is not None
        return node.features.gram, node.coefficients
    if (product := split_feature_product(node)) and product[0].is_implicit:
        assert product[0].gram is not None
        return product[0].gram, _evaluate_node(product[1], values)
    return None


def _multiply_gram(gram: Gram, beta: Floats) -> Floats:
    columns = np.reshape(beta, (len(beta), -1)).T
    return np.column_stack([gram.matrix.dot(np.ascontiguousarray(column)) for column in columns]).reshape(
        beta.shape
    )
