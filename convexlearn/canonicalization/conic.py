"""The cone program of a CVXPY problem, and the mapping between the two."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexlearn.arrays import Floats, Indices
from convexlearn.canonicalization.convexity import get_constraint_name, require_convex
from convexlearn.cvxpy_internals import ConicData, iterate_nodes
from convexlearn.errors import NotConvexError
from convexlearn.problems import cones
from convexlearn.problems.conic import ConicPoint, ConicProgram
from convexlearn.problems.constants import Features, require_factorable
from convexlearn.problems.cvxpy_memory import estimate_cvxpy_bytes
from convexlearn.runtime.memory import require_memory

__all__ = ["ConicForm", "require_convex", "require_memory_for_cvxpy"]

#: The cone program, its rescaled copies and the polish take this multiple of the memory of one solver run.
PIPELINE_MEMORY_FACTOR = 1.5


class ConicForm:
    """A CVXPY problem and its cone program. Constructing it does not modify the problem.

    Attributes
    ----------
    problem : cvxpy.Problem
    program : ConicProgram
        Always a minimization. It has auxiliary columns and rows for the problem's nonlinear atoms.
    sign : int
        −1 if the problem is a maximization, else 1.
    stated : list of (name, constraint, rows)
        The problem's constraints, each with the rows of the program that hold its multipliers.
    """

    def __init__(self, problem: cp.Problem) -> None:
        if not problem.variables():
            raise ValueError("The problem has no variables.")
        require_convex(problem)
        require_memory_for_cvxpy(problem, "Use fewer rows or variables.")
        self.problem = problem
        self.sign = -1 if isinstance(problem.objective, cp.Maximize) else 1
        self.data = ConicData(problem)
        if self.data.has_integer_columns:
            raise NotConvexError("The problem is not convex: one of its atoms introduces integer variables.")
        rows = self.data.constraint_rows
        self.program = _rescale_rotated_cones(_build_program(self.data), np.concatenate([[], *rows.values()]))
        self.stated = [
            (get_constraint_name(constraint, index), constraint, rows[constraint.id])
            for index, constraint in enumerate(problem.constraints)
            if constraint.id in rows
        ]

    def store(self, point: ConicPoint) -> None:
        """Set the problem's values, dual values and status from a point of the program."""
        self.data.store_point(*point)

    def evaluate_expressions(self, x: Floats) -> tuple[float, Floats]:
        """Return the objective and the slack, from the problem's expressions at its variables' current values.

        The auxiliary columns of x only bound their atoms, so the atoms are evaluated instead.
        """
        slack = self.program.compute_slack(x)
        with np.errstate(all="ignore"):
            for _, constraint, rows in self.stated:
                if isinstance(constraint, cp.constraints.Inequality) and not constraint.expr.is_affine():
                    exact = -np.ravel(np.real(constraint.expr.value), order="F")
                    slack[rows] = np.where(exact == np.inf, slack[rows], exact)
            return self.sign * float(np.real(self.problem.objective.value)), slack

    def locate_row(self, row: int) -> tuple[int, str]:
        """Return the index of a program row within its constraint, and that constraint's name."""
        for name, _, rows in self.stated:
            if row in rows:
                return int(np.searchsorted(np.unique(self.program.cone_starts[rows]), row, "right")) - 1, name
        return self._locate_variable(self.program.A[[row]].indices, "the domain of {} or an atom on it")

    def locate_column(self, column: int) -> tuple[int, str]:
        """Return the index of a program column within its variable, and that variable's name."""
        return self._locate_variable(np.array([column]), "variable {}")

    def _locate_variable(self, columns: Indices, template: str) -> tuple[int, str]:
        for variable in self.problem.variables():
            entries, own_columns, _ = self.data.find_columns(variable)
            if len(matches := entries[np.isin(own_columns, columns)]):
                return int(matches[0] % variable.size), template.format(variable.name())
        return 0, "a nonlinear atom"


def require_memory_for_cvxpy(
    problem: cp.Problem,
    remedy: str = 'Use solver="auto" and form="auto", or fewer rows.',
    factor: float = PIPELINE_MEMORY_FACTOR,
) -> None:
    """Raise TooLargeError if solving the problem with one of CVXPY's solvers would not fit in memory."""
    for node in iterate_nodes(problem):
        if isinstance(node, Features) and node.is_implicit:
            require_factorable(node.shape[0])
    size = factor * estimate_cvxpy_bytes(problem)
    require_memory(size, "Solving the problem with a general solver", remedy)


def _build_program(data: ConicData) -> ConicProgram:
    c, b = np.array(data.arrays["c"], dtype=float), np.array(data.arrays["b"], dtype=float)
    P = sparse.csr_array(data.arrays.get("P", (len(c), len(c))), dtype=float)
    dims = data.arrays["dims"]
    # An infinite bound becomes the row 0 ≤ 1.
    is_vacuous, inequalities = np.zeros(len(b), dtype=bool), slice(dims.zero, dims.zero + dims.nonneg)
    is_vacuous[inequalities] = b[inequalities] == np.inf
    b[is_vacuous] = 1.0
    A = sparse.csr_array(sparse.diags_array(1.0 - is_vacuous) @ data.arrays["A"])
    if not all(np.isfinite(values).all() for values in (P.data, c, A.data, b)):
        raise ValueError("The problem's data contain NaN or infinity.")
    return ConicProgram((P + P.T) / 2, c, A, b, _build_cone_batches(dims), data.offset)


def _rescale_rotated_cones(program: ConicProgram, stated_rows: Floats) -> ConicProgram:
    """Rescale the cones of `sum_squares(w) <= r`, so that a tiny or huge r is not lost to rounding.

    CVXPY writes ‖w‖² ≤ t as ‖(1 − t, 2w)‖ ≤ 1 + t. The same set is ‖(k − t/k, 2w)‖ ≤ k + t/k, with k² near r.
    """
    A, b = program.A, program.b
    batches = [k for k in program.cones if isinstance(k, cones.SecondOrder) and k.rows.shape[1] > 2]
    heads = np.setdiff1d(np.concatenate([[], *(k.rows[:, 0] for k in batches)]), stated_rows).astype(int)
    is_rotated = (abs(A[heads] + A[heads + 1]).sum(axis=1) == 0) & (b[heads] == b[heads + 1])
    heads = heads[is_rotated & (b[heads] > 0) & (np.diff(A.indptr)[heads] == 1)]
    if not len(heads):
        return program
    t_columns = A[heads].indices
    is_t_column = np.isin(np.arange(A.shape[1]), t_columns)
    is_limit = (abs(A) @ ~is_t_column == 0) & (b > 0)
    limit_rows = np.intersect1d(stated_rows, np.flatnonzero(is_limit)).astype(int)
    entries, limits = abs(A[limit_rows]).tocoo(), np.full(A.shape[1], np.inf)
    np.minimum.at(limits, entries.col, b[limit_rows][entries.row] / entries.data)
    r = np.where(np.isfinite(limits[t_columns]), limits[t_columns] * np.abs(A[heads].data) / b[heads], 1.0)
    k = np.ones(len(b))
    k[heads] = k[heads + 1] = 2 ** np.round(np.log2(r) / 2)
    return replace(program, A=sparse.csr_array(sparse.diags_array(1 / k) @ A), b=b * k)


def _build_cone_batches(dims: Any) -> tuple[cones.ConeBatch, ...]:
    if dims.pnd:
        raise ValueError("Power cones of more than three entries cannot be certified. Use approx=True.")
    row_count = 0

    def allocate_rows(cone_count: int, dimension: int) -> Indices:
        nonlocal row_count
        row_count += cone_count * dimension
        return np.arange(row_count - cone_count * dimension, row_count).reshape(cone_count, dimension)

    batches = [cones.Zero(allocate_rows(dims.zero, 1)), cones.NonNegative(allocate_rows(dims.nonneg, 1))]
    dimensions = np.array(dims.soc, dtype=int)
    starts = row_count + np.cumsum(dimensions) - dimensions
    row_count += int(dimensions.sum())
    batches += [
        cones.SecondOrder(starts[dimensions == k, None] + np.arange(k)) for k in np.unique(dimensions)
    ]
    batches += [cones.Semidefinite(allocate_rows(1, order * (order + 1) // 2)) for order in dims.psd]
    batches += [cones.Exponential(allocate_rows(dims.exp, 3))]
    batches += [cones.Power(allocate_rows(len(dims.p3d), 3), np.array(dims.p3d))]
    return tuple(batch for batch in batches if batch.rows.size)
