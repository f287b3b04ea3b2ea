"""An estimate of the memory that CVXPY and one of its solvers need for a problem."""

from typing import Any

import cvxpy as cp
from scipy import sparse

from convexlearn.cvxpy_internals import LazyConstant, get_node_kind, iterate_nodes
from convexlearn.problems.constants import Features

#: Above the peak resident memory of one run with Clarabel or SCS: up to 230 bytes per dense entry was measured.
BYTES_PER_MATRIX_ENTRY, BYTES_PER_ROW, BYTES_PER_SEMIDEFINITE_ENTRY = 300, 1000, 80


def estimate_cvxpy_bytes(problem: cp.Problem) -> float:
    """Return the approximate peak bytes of `problem.solve`, without forming a lazy constant.

    Fill-in beyond that of a dense matrix or a semidefinite cone is not predicted.
    """
    total = 0.0
    for node in iterate_nodes(problem):
        if isinstance(node, cp.Constraint | cp.Variable):
            total += BYTES_PER_ROW * node.size
        if isinstance(node, cp.constraints.PSD) or (isinstance(node, cp.Variable) and node.is_psd()):
            # The Newton system has a dense block for the triangle of each semidefinite matrix.
            total += BYTES_PER_SEMIDEFINITE_ENTRY * node.size * node.shape[-1] ** 2 / 4
        total += BYTES_PER_MATRIX_ENTRY * _count_entries(node)
        if get_node_kind(node) == "matmul" and node.ndim == 2 and not node.is_constant():
            # A product with a matrix variable repeats the constant once per column or row of the variable.
            constant, copies = (
                (node.args[0], node.shape[1]) if node.args[0].is_constant() else (node.args[1], node.shape[0])
            )
            total += BYTES_PER_MATRIX_ENTRY * (copies - 1) * sum(map(_count_entries, iterate_nodes(constant)))
    return total


def _count_entries(node: Any) -> float:
    """Return the number of entries that a constant stores, or zero for any other node."""
    if isinstance(node, Features) and not node.is_implicit and node.matrix.is_sparse:
        return node.matrix.values.nnz
    if isinstance(node, LazyConstant):
        return node.size
    if isinstance(node, cp.Constant | cp.Parameter):
        return node.value.nnz if sparse.issparse(node.value) else node.size
    return 0
