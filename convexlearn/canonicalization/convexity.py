"""The check that a CVXPY problem is convex, without which no duality gap proves optimality."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexlearn.cvxpy_internals import LazyConstant, is_convex_constraint_type, iterate_nodes
from convexlearn.errors import NotConvexError

#: A negative eigenvalue below this fraction of the largest is attributed to rounding.
EIGENVALUE_ROUNDING = 1e-11


def require_convex(problem: cp.Problem) -> None:
    """Raise NotConvexError, naming the objective or constraint at fault, unless the problem is convex."""
    parts = [("The objective", problem.objective)]
    parts += [(f"The constraint {get_constraint_name(c, i)!r}", c) for i, c in enumerate(problem.constraints)]
    for name, part in parts:
        if not part.is_dcp():
            raise NotConvexError(
                f"{name}{_describe_nonconvex_terms(part)} is not convex by CVXPY's rules (DCP). "
                "Rewrite it with atoms of known curvature."
            )
        for node in iterate_nodes(part):
            if cause := _describe_nonconvexity(node):
                raise NotConvexError(f"{name} is not convex: {cause}")


def get_constraint_name(constraint: cp.Constraint, index: int) -> str:
    """Return the label of `problem.constraints[index]`, or that subscript if it has none."""
    return constraint.label or f"constraints[{index}]"


def _describe_nonconvexity(node: Any) -> str:
    """Return why a node that passes the DCP rules is not convex, or an empty string."""
    if isinstance(node, cp.Variable) and (node.attributes["boolean"] or node.attributes["integer"]):
        return f"the variable {node.name()} is integer or boolean. Relax it to a continuous variable with bounds."
    if isinstance(node, cp.Constraint) and not is_convex_constraint_type(node):
        return f"{type(node).__name__} does not define a convex set. Replace it with bounds or a cone constraint."
    if isinstance(node, cp.QuadForm) and node.args[1].is_constant() and not node.is_constant():
        matrix = node.args[1]
        # A Gram is checked when it is constructed.
        if not (
            isinstance(matrix, LazyConstant) or _is_semidefinite(matrix.value * (2 * matrix.is_psd() - 1))
        ):
            return (
                "the matrix of a quad_form is declared semidefinite, but is indefinite. "
                "Clip its negative eigenvalues."
            )
    return ""


def _describe_nonconvex_terms(part: Any) -> str:
    """Return a clause that names the labeled terms of an objective that have the wrong curvature."""
    if not isinstance(part, cp.Minimize | cp.Maximize):
        return ""
    labels, pending = [], list(part.args)
    while pending:
        term = pending.pop()
        if not (term.is_convex() if isinstance(part, cp.Minimize) else term.is_concave()):
            labels += [repr(term.label)] if term.label else []
            pending += term.args
    return f", in its term {', '.join(labels)}," if labels else ""


def _is_semidefinite(matrix: Any) -> bool:
    """Test the matrix scaled to a unit diagonal, so that the units of the variables do not matter."""
    matrix = sparse.csr_array(matrix)
    matrix = (matrix + matrix.conj().T) / 2
    diagonal, row_sums = matrix.diagonal().real, abs(matrix).sum(axis=1)
    if np.all(2 * diagonal >= row_sums):
        return True
    rows = np.flatnonzero(row_sums)
    if np.any(diagonal[rows] <= 0):
        return False
    roots = np.sqrt(diagonal[rows])
    eigenvalues = np.linalg.eigvalsh(matrix[rows][:, rows].toarray() / roots / roots[:, None])
    return bool(eigenvalues[0] >= -EIGENVALUE_ROUNDING * eigenvalues[-1])
