"""`canonicalize`: from a CVXPY problem to the forms that solvers read, and the way back."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.arrays import Floats
from convexlearn.canonicalization.affine_reader import Bindings
from convexlearn.canonicalization.box_layout import BoxLayout, find_data_matrix
from convexlearn.canonicalization.conic import ConicForm, require_memory_for_cvxpy
from convexlearn.canonicalization.presolve import Presolver
from convexlearn.canonicalization.reader import ProblemReader
from convexlearn.canonicalization.smooth_view import SmoothView, find_smooth_loss
from convexlearn.cvxpy_internals import LazyConstant, iterate_nodes, store_solution
from convexlearn.problems.canonical import CanonicalPoint, CanonicalProblem, Key
from convexlearn.problems.constants import KernelWeights
from convexlearn.problems.terms.base import UnsupportedProblemError
from convexlearn.problems.terms.entropy import Entropy


class Canonicalization:
    """A CVXPY problem in each form that it has. `box` and `smooth` are flat views of one canonical problem.

    Attributes
    ----------
    stated : cvxpy.Problem
        The problem that was read. Under `Bindings` it is a template, whose variables and constraints name the
        blocks but whose data are placeholders.
    inverse : InverseMap or None
        None if the problem has no canonical form.
    reason : str
        Why our solvers do not accept the problem, or empty if they do.
    """

    def __init__(
        self,
        stated: cp.Problem,
        bindings: Bindings,
        build_problem: Callable[[], cp.Problem],
        allows_smooth: bool,
    ) -> None:
        self.stated, self._build_problem, self.reason = stated, build_problem, ""
        self.inverse: InverseMap | None = None
        self.smooth: SmoothView | None = None
        try:
            with np.errstate(all="ignore"):  # Data that are not finite are rejected by name.
                inverse = InverseMap(ProblemReader(stated, bindings))
                self._canonical = canonical = inverse.presolver.problem
                if allows_smooth and (loss_key := find_smooth_loss(canonical)) is not None:
                    self._read_smooth(loss_key)
                if self.smooth is None:
                    self.box = BoxLayout(canonical)
            self.inverse = inverse
        except UnsupportedProblemError as error:
            self.box, self.reason = None, str(error)

    def _read_smooth(self, loss_key: Key) -> None:
        is_squared = self._canonical.rows[loss_key].is_piecewise  # It has a box form in any case.
        with suppress(*[UnsupportedProblemError] * is_squared):
            self.smooth = SmoothView(self._canonical, loss_key)

    @cached_property
    def box(self) -> BoxLayout | None:
        """The `BoxQP` form. Beside a smooth form, which only a squared loss shares, it is built on demand."""
        with suppress(UnsupportedProblemError):
            return BoxLayout(self._canonical)
        return None

    @cached_property
    def problem(self) -> cp.Problem:
        """The CVXPY problem on the real data."""
        return self._build_problem()

    @cached_property
    def conic(self) -> ConicForm:
        """The cone program, for which every lazy constant is formed."""
        cause = (
            f"A general solver is needed because {self.reason}. Restate it"
            if self.reason
            else 'Use solver="auto"'
        )
        require_memory_for_cvxpy(self.problem, f"{cause}, or use fewer rows.")
        return ConicForm(self.problem)

    @cached_property
    def lazy_constants(self) -> list[LazyConstant]:
        """The Gram and feature matrices that the problem states. A problem on plain arrays has none."""
        return [node for node in iterate_nodes(self.stated) if isinstance(node, LazyConstant)]

    @property
    def is_transposed(self) -> bool:
        """Whether the problem as written is the dual of its flat views."""
        return self.inverse is not None and self.inverse.is_transposed

    def get_name(self, key: Key) -> str:
        """Return the label of a constraint or the name of a variable, for a report."""
        for index, constraint in enumerate(self.stated.constraints):
            if constraint.id == key:
                return constraint.label or f"constraints[{index}]"
        return next((f"variable {v.name()}" for v in self.stated.variables() if v.id == key), "an atom")


def canonicalize(
    problem: cp.Problem,
    bindings: Bindings | None = None,
    build_problem: Callable[[], cp.Problem] | None = None,
    allows_smooth: bool = True,
) -> Canonicalization:
    """Read a problem, or a template under `bindings`, whose counterpart on the real data is `build_problem()`.

    `allows_smooth` is False for a caller that reads a dual variable for each row from a `BoxQP`.
    """
    return Canonicalization(
        problem, bindings or Bindings(), build_problem or (lambda: problem), allows_smooth
    )


class InverseMap:
    """Presolve and transposition, and the maps between their result and the problem as it was written."""

    def __init__(self, reader: ProblemReader) -> None:
        self.reader, self.presolver = reader, Presolver(reader.canonical, reader.epigraphs)
        self.is_transposed = _is_written_as_dual(self.presolver.problem)
        if self.is_transposed:
            self.presolver.problem = self.presolver.problem.transpose()
        self.presolver.merge_linear_rows()
        self.sign = -reader.sign if self.is_transposed else reader.sign

    def read_values(self, problem: cp.Problem, needs_weights: bool = False) -> CanonicalPoint:
        """Return the values and dual values that `problem`, or a twin of it on the bound data, holds.

        Weights that are stored as coefficients of a kernel are left out, unless `needs_weights`.
        """
        stated_ids = sorted(self.reader.variables), list(self.reader.constraints)
        variables = sorted(problem.variables(), key=lambda variable: variable.id)
        constraints = {constraint.id: constraint for constraint in problem.constraints}.values()
        values = {
            key: v.value if needs_weights else _get_value(v)
            for key, v in zip(stated_ids[0], variables, strict=True)
        }
        values |= {key: c.dual_value for key, c in zip(stated_ids[1], constraints, strict=True)}
        return self.extend_values({key: value for key, value in values.items() if value is not None})

    def extend_values(self, given: Mapping[Key, Any]) -> CanonicalPoint:
        """Return a point with the given values, and those of the auxiliary variables that follow from them."""
        values = {key: np.ravel(value).astype(float) for key, value in given.items()}
        for key, (argument, evaluate) in self.reader.definitions.items():
            is_needed = (
                key in self.presolver.problem.maps
                or key in self.presolver.problem.variables
                or self._is_used(key)
            )
            if is_needed and argument.maps.keys() <= values.keys():
                values[key] = evaluate(argument.evaluate(values))
        for row, other, ratio in self.presolver.merges:
            if row in values and other in values:
                values[row] = values[row] + ratio * values.pop(other)
        shifts = self.presolver.shifts
        return CanonicalPoint({key: value + shifts.get(key, 0.0) for key, value in values.items()})

    def _is_used(self, key: Key) -> bool:
        remaining = self.presolver.problem.maps.keys() | self.presolver.problem.variables.keys()
        users = (user for user, (argument, _) in self.reader.definitions.items() if key in argument.maps)
        return any(user in remaining or self._is_used(user) for user in users)

    def get_values(self, point: CanonicalPoint, keys: Iterable[Key]) -> dict[Key, Floats]:
        """Return the values of some blocks. Presolve is undone only if one of them needs it."""
        keys = list(keys)
        if self.presolver.shifts or self.presolver.merges or not point.values.keys() >= set(keys):
            point = self.presolver.postsolve(point)
        return {key: point.values[key] for key in keys}

    def apply(
        self, point: CanonicalPoint, value: float, problem: cp.Problem, implicit: BoxLayout | None
    ) -> None:
        """Store a solution in the problem that was read, as `problem.solve` would.

        `implicit` is the layout whose weights are given by coefficients, if there is one.
        """
        reader = self.reader
        found = self.get_values(point, [*reader.variables, *reader.constraints])
        values = {variable: found[key].reshape(variable.shape) for key, variable in reader.variables.items()}
        weights = None if implicit is None else reader.variables.get(implicit.weights_key)  # type: ignore[arg-type]
        if weights is not None and implicit is not None and implicit.matrix is not None:
            beta = values.pop(weights)
            if isinstance(weights, KernelWeights):
                weights.set_coefficients(beta)
            else:
                values[weights] = implicit.matrix.get_features().multiply_transpose(beta)
        multipliers = {
            key: found[key].reshape(constraint.shape) for key, constraint in reader.constraints.items()
        }
        store_solution(problem, values, multipliers, value)


def _get_value(variable: cp.Variable) -> Any:
    """Return a variable's value, or None if it is given by coefficients on a factor of K."""
    is_implicit = isinstance(variable, KernelWeights) and variable.features.is_implicit
    return None if is_implicit and variable.coefficients is not None else variable.value


def _is_written_as_dual(problem: CanonicalProblem) -> bool:
    """Return whether the transpose is the better primal: the one whose weights the data matrix multiplies."""
    if any(isinstance(part, Entropy) for term in problem.variables.values() for part in term.terms):
        return True
    if not all(term.is_piecewise for term in problem.rows.values()):
        return False
    key, matrix = find_data_matrix(problem)
    if matrix is not None and matrix.is_lazy:
        return matrix.is_transposed
    if key is not None and matrix is not None:
        rows = [
            problem.rows[row]
            for row in problem.find_rows(key)
            if any(m.matrix for m in problem.maps[row][key])
        ]
        has_free_multipliers = all(
            (len(term.terms) == 1 and term.is_quadratic) or getattr(term.get_constraint(), "lower", 0) < 0
            for term in rows
        )
        if problem.variables[key].is_quadratic != has_free_multipliers:
            return has_free_multipliers
    return sum(term.size for term in problem.rows.values()) < sum(
        term.size for term in problem.variables.values()
    )
