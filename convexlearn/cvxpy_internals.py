"""Every touch of CVXPY's internals. `tests/dependencies` pins each one."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.diag import diag_mat
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import nonneg_wrap, nonpos_wrap
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power, PowerApprox
from cvxpy.atoms.pnorm import Pnorm, PnormApprox
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Equality, Inequality
from cvxpy.constraints.cones import Cone
from cvxpy.constraints.power import PowCone3DApprox
from cvxpy.expressions.leaf import Leaf
from cvxpy.problems.problem_form import ProblemForm
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers import defines


class LazyConstant(cp.Constant):
    """A real CVXPY constant whose array is formed only when something reads `value`."""

    def __init__(self, shape: tuple[int, int], name: str, sparse: bool = False) -> None:
        # Constant.__init__ reads the value, so its fields are set here instead.
        self._sparse = sparse
        self._boolean = self._imag = self._nonneg = self._nonpos = False
        self._cached_is_pos = self._skew_symm = False
        self._value_source_id = self._symm = self._herm = self._psd_test = self._nsd_test = None
        self._name = name
        Leaf.__init__(self, shape)

    def materialize(self) -> Any:
        """The whole array."""
        raise NotImplementedError

    @property
    def _value(self) -> Any:
        return self.materialize()

    def is_complex(self) -> bool:
        return False


class LazyVariable(cp.Variable):
    """A CVXPY variable whose value may be computed from another representation when it is first read."""

    def compute_value(self) -> Any:
        """Return the value from the other representation, or None if that is not set."""
        raise NotImplementedError

    def clear_source(self) -> None:
        """Discard the other representation. Called whenever a value is assigned."""
        raise NotImplementedError

    @property
    def _value(self) -> Any:
        if self._stored_value is None:
            self._stored_value: Any = self.compute_value()
        return self._stored_value

    @_value.setter
    def _value(self, value: Any) -> None:
        self.clear_source()
        self._stored_value = value


def list_known_solvers() -> tuple[list[str], list[str]]:
    """The convex back ends that CVXPY knows, and those of them that are installed."""
    known = list(defines.SOLVER_MAP_CONIC | defines.SOLVER_MAP_QP)
    return known, [name for name in defines.INSTALLED_SOLVERS if name in known]


def list_accepting_solvers(problem: cp.Problem) -> list[str]:
    """The installed back ends that have every cone that the problem needs. No constant is evaluated."""
    form = ProblemForm(problem)
    tables = (defines.SOLVER_MAP_CONIC, defines.SOLVER_MAP_QP)
    return [
        name
        for name in list_known_solvers()[1]
        if any(name in table and table[name].can_solve(form) for table in tables)
    ]


_OSQP_SIGINT, _SCS_SIGINT = 10, -5


def run_cvxpy_solver(problem: cp.Problem, solver: str, options: dict[str, Any]) -> tuple[str, int]:
    """Run `problem.solve` from a cold start and without warnings. Returns the status and the iteration count."""
    options = dict(options)
    verbose = options.pop("verbose", False)
    data, chain, inverse = problem.get_problem_data(
        solver, ignore_dpp=bool(problem.parameters()), solver_opts=options
    )
    result = chain.solve_via_data(problem, data, False, verbose, options)
    # These two trap SIGINT and return a status, which CVXPY reports as a solver error.
    if (solver == cp.OSQP and result.info.status_val == _OSQP_SIGINT) or (
        solver == cp.SCS and result["info"]["status_val"] == _SCS_SIGINT
    ):
        raise KeyboardInterrupt
    solution = chain.invert(result, inverse)
    if solution.status in cp.settings.SOLUTION_PRESENT + cp.settings.INF_OR_UNB:
        with np.errstate(all="ignore"):  # An early iterate may lie outside the objective's domain.
            problem.unpack(solution)
    return solution.status, max(int(solution.attr.get(cp.settings.NUM_ITERS) or 0), 0)


_NODE_KINDS = {
    cp.Variable: "variable",
    cp.Constant: "constant",
    cp.Parameter: "constant",
    AddExpression: "add",
    NegExpression: "negate",
    cp.multiply: "multiply",
    DivExpression: "divide",
    MulExpression: "matmul",
    Promote: "broadcast",
    cp.broadcast_to: "broadcast",
    cp.reshape: "reshape",
    cp.transpose: "transpose",
    cp.psd_wrap: "wrap",
    Sum: "sum",
    diag_mat: "diagonal",
    cp.max: "max",
    cp.abs: "abs",
    cp.norm1: "norm1",
    cp.logistic: "logistic",
    cp.log_sum_exp: "log_sum_exp",
    Pnorm: "pnorm",
    PnormApprox: "pnorm",
    Power: "power",
    PowerApprox: "power",
    cp.quad_over_lin: "quad_over_lin",
    QuadForm: "quad_form",
    index: "index",
    special_index: "index",
    Hstack: "stack",
    Vstack: "stack",
    Concatenate: "stack",
    cp.cumsum: "cumsum",
    **dict.fromkeys([cp.conj, cp.real, nonneg_wrap, nonpos_wrap], "identity"),
    cp.maximum: "maximum",
    cp.minimum: "minimum",
    cp.min: "min",
    cp.sum_largest: "sum_largest",
    cp.norm_inf: "norm_inf",
    HuberAtom: "huber",
    cp.exp: "exp",
    cp.log: "log",
    cp.log1p: "log1p",
    cp.entr: "entr",
    cp.rel_entr: "rel_entr",
    cp.kl_div: "kl_div",
    cp.SOC: "second_order_cone",
    cp.PSD: "semidefinite_cone",
    cp.ExpCone: "exponential_cone",
    cp.PowCone3D: "power_cone",
    Equality: "equality",
    cp.Zero: "equality",
    Inequality: "at_most",
    cp.NonNeg: "at_least",
}


def get_node_kind(node: Any) -> str | None:
    """What an expression or constraint does. A subclass may do anything, so it has no kind."""
    return "variable" if isinstance(node, LazyVariable) else _NODE_KINDS.get(type(node))


def is_affine_atom(node: Any) -> bool:
    """Whether the top node of an expression is an affine operation, whatever its arguments are."""
    return isinstance(node, AffAtom)


def build_addition(summands: Sequence[cp.Expression]) -> cp.Expression:
    """Return the sum of expressions of equal shape as one node. Python's `sum` takes quadratic time."""
    return AddExpression(list(summands))


def declare_nonnegative(expression: cp.Expression) -> cp.Expression:
    """Return `expression` with a nonnegative sign for DCP analysis. Nothing enforces that sign."""
    return nonneg_wrap(expression)


def has_name(leaf: Any) -> bool:
    """Whether a constant was given a name. Variables and parameters always have one. No value is read."""
    return leaf._name is not None


def set_name(leaf: Any, name: str) -> None:
    """Rename a variable or a constant."""
    leaf._name = name


def store_failure(problem: cp.Problem, status: str, value: float) -> None:
    """Leave an infeasible or unbounded problem as `solve` would, with no values or multipliers."""
    problem.unpack(Solution(status, value, {}, {}, {}))


def is_elementwise_atom(node: Any) -> bool:
    """Return whether a node applies one scalar function to each entry of its broadcast arguments."""
    return isinstance(node, Elementwise)


def get_given_name(leaf: Any) -> str:
    """Return the name passed to a leaf's constructor, or "" if CVXPY derives one from its id or value."""
    name = str(leaf._name or "").strip()
    return "" if not isinstance(leaf, cp.Constant) and name in (f"var{leaf.id}", f"param{leaf.id}") else name


def get_declared_attributes(variable: cp.Variable) -> dict[str, Any]:
    """The attributes that were set on a variable, such as `nonneg` or `bounds`."""
    return {
        name: value for name, value in variable.attributes.items() if value is not None and value is not False
    }


def store_solution(
    problem: cp.Problem, values: Mapping[Any, Any], multipliers: Mapping[int, Any], value: float
) -> None:
    """Leave a problem as `solve` would, without evaluating its objective. Multipliers go by constraint id."""
    for variable, entries in values.items():
        variable.save_value(entries)
    for constraint in problem.constraints:
        if constraint.id in multipliers:
            multiplier = multipliers[constraint.id]
            constraint.save_dual_value(multiplier if constraint.shape else float(multiplier))
    primal = {variable.id: entries for variable, entries in values.items()}
    problem._value, problem._status = value, cp.OPTIMAL
    problem._solution = Solution(cp.OPTIMAL, value, primal, dict(multipliers), {})


def set_status(problem: cp.Problem, status: str) -> None:
    """Change what `problem.status` says, and nothing else."""
    problem._status = status


def get_index_key(node: Any) -> Any:
    """Return the key of an indexing atom as it was written, before its slices were bound to a length."""
    return node.get_data()[-1]


class ConicData:
    """The arrays that CVXPY would pass to Clarabel, and the mapping between them and the problem."""

    def __init__(self, problem: cp.Problem) -> None:
        # Compiling a copy leaves the problem's cache unchanged, and counts a repeated constraint once.
        self._problem, self._constraints = problem, list({c.id: c for c in problem.constraints}.values())
        self.arrays, self._chain, self._inverse = cp.Problem(
            problem.objective, self._constraints
        ).get_problem_data(cp.CLARABEL, ignore_dpp=bool(problem.parameters()), solver_opts={})
        self.offset = float(self._inverse[-1][cp.settings.OFFSET])
        self._stuffed = self.arrays[cp.settings.PARAM_PROB]
        self.has_integer_columns = bool(self._stuffed.is_mixed_integer())

    def _invert(self, x: Any, z: Any) -> Any:
        result = SimpleNamespace(status="Solved", solve_time=0.0, iterations=0, obj_val=0.0, x=x, z=z)
        return self._chain.invert(result, self._inverse)

    def store_point(self, x: Any, z: Any) -> None:
        """Store a point as the problem's values and dual values."""
        with np.errstate(all="ignore"):
            solution = self._invert(x, z)
            solution.attr["conic_point"] = x, z
            self._problem.unpack(solution)

    def get_stored_point(self) -> Any:
        """Return the (x, z) of the last `store_point` on this problem, or None if it was solved again since."""
        solution = self._problem.solution
        return None if solution is None else solution.attr.get("conic_point")

    @cached_property
    def _probes(self) -> list[Any]:
        """The inverses of x = (1, 2, ...) with four z: indicators and row numbers, of the heads and of the other rows.

        An entry of a dual value combines at most the head of a second-order cone and one other row, so these
        determine the linear map.
        """
        rows, columns = (np.arange(1.0, size + 1) for size in self.arrays["A"].shape)
        dims = self.arrays["dims"]
        is_head = np.isin(rows - 1, dims.zero + dims.nonneg + np.cumsum(dims.soc) - dims.soc)
        return [self._invert(columns, mask * rows**power) for mask in (is_head, ~is_head) for power in (0, 1)]

    def find_columns(self, variable: cp.Variable) -> tuple[Any, Any, Any]:
        """Return (entries, columns, signs) with `flatten_values([variable])[entries] == signs * x[columns]`."""
        stored = self._stuffed.id_to_var.get(self._stored_ids.get(variable.id, [variable.id])[0])
        if (
            stored is not None
            and stored.shape == variable.shape
            and variable.is_real()
            and not variable.sparse_idx
        ):
            # The inverse clips such a variable to its bounds, so it cannot be probed.
            entries = np.arange(variable.size)
            return entries, self._stuffed.var_id_to_col[stored.id] + entries, np.ones(variable.size)
        numbers = _flatten_arrays([self._probes[0].primal_vars[variable.id]])
        entries = np.flatnonzero(numbers)
        return entries, np.abs(numbers[entries]).astype(int) - 1, np.sign(numbers[entries])

    @cached_property
    def _stored_ids(self) -> dict[int, list[int]]:
        return self._chain.compose_var_id_map()

    def _build_dual_map(self, constraint: cp.Constraint) -> Any:
        """Return the COO matrix that maps z to `flatten_values(constraint.dual_variables)`."""
        copy, values = constraint.copy(), []
        for probe in self._probes:
            copy.save_dual_value(probe.dual_vars[constraint.id])
            values.append(flatten_values(copy.dual_variables))
        weights, numbers = np.array(values[::2]), np.array(values[1::2])
        is_nonzero = weights != 0
        rows = np.rint(numbers[is_nonzero] / weights[is_nonzero]).astype(int) - 1
        shape = (weights.shape[1], len(self.arrays["b"]))
        return sp.coo_array((weights[is_nonzero], (np.nonzero(is_nonzero)[1], rows)), shape=shape)

    @cached_property
    def constraint_rows(self) -> dict[int, Any]:
        """For the id of each constraint whose dual value determines its multipliers, its rows in ascending order."""
        # CVXPY has no dual value for the approximate cones, and keeps only half of that of a Hermitian matrix.
        approximate = (cp.RelEntrConeQuad, cp.OpRelEntrConeQuad, PowCone3DApprox)
        return {
            c.id: np.unique(self._build_dual_map(c).col)
            for c in self._constraints
            if c.size
            and c.id in self._probes[0].dual_vars
            and not (isinstance(c, approximate) or (isinstance(c, Cone) and c.is_complex()))
        }

    def build_multiplier_map(self, constraint: cp.Constraint) -> Any:
        """Return M with `flatten_values(constraint.dual_variables) @ M == z[constraint_rows[constraint.id]]`."""
        # The columns of the dual map are orthogonal, so normalizing them gives its pseudoinverse.
        dual_map = self._build_dual_map(constraint).tocsr()[:, self.constraint_rows[constraint.id]]
        return dual_map @ sp.diags_array(1 / dual_map.power(2).sum(axis=0))


def flatten_values(variables: Sequence[cp.Variable]) -> Any:
    """Return the variables' values in Fortran order, real parts and then imaginary parts, or None if one is unset."""
    values = [v.value if v.sparse_idx is None else v.value_sparse for v in variables]
    return None if any(value is None for value in values) else _flatten_arrays(values)


def _flatten_arrays(arrays: Sequence[Any]) -> Any:
    entries = np.concatenate([np.ravel(a.toarray() if sp.issparse(a) else a, order="F") for a in arrays])
    return np.concatenate([entries.real, entries.imag])


def iterate_nodes(root: Any) -> Iterator[Any]:
    """Yield each distinct node of a problem, objective, constraint or expression, including nested problems."""
    pending, visited = [root], set()
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif id(node) not in visited:
            visited.add(id(node))
            yield node
            pending += node.args


def is_convex_constraint_type(constraint: cp.Constraint) -> bool:
    """Whether the constraint defines a convex set if it follows the DCP rules. `FiniteSet` does not."""
    return isinstance(constraint, Cone | Equality | Inequality | cp.Zero | cp.NonNeg | cp.NonPos)
