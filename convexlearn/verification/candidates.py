"""A candidate solution, and the problem against which it is checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats
from convexlearn.canonicalization.canonicalize import Canonicalization, InverseMap
from convexlearn.canonicalization.model import LinearFunction
from convexlearn.estimators.task import Task
from convexlearn.estimators.training import explain_infeasibility
from convexlearn.pipeline.driver import solve_canonical
from convexlearn.pipeline.result import SolverConfig, SolverResult
from convexlearn.problems.canonical import CanonicalPoint, Key
from convexlearn.solvers.budget import Budget


class UnverifiableError(Exception):
    """Why a candidate cannot be checked. `check_kkt` turns it into a report that does not pass."""


class Candidate(NamedTuple):
    """A decision function, or the dual variables by name, or both. Vectors follow the task's rows."""

    function: LinearFunction
    multipliers: Mapping[str, Floats] | None = None


@dataclass(frozen=True)
class CandidateCheck:
    """A candidate for a task. `is_custom` is whether the user wrote the task's dual."""

    task: Task
    candidate: Candidate
    tol: float
    is_custom: bool = False
    is_regression: bool = False

    @property
    def form(self) -> str:
        """The form in which the candidate is certified. A built-in dual names the multipliers."""
        is_template = self.task.instance.formulation.is_template
        return "dual" if self.candidate.multipliers and is_template else self.task.default_form

    @property
    def canonical(self) -> Canonicalization:
        return self.task.canonicalize(self.form)

    @property
    def inverse(self) -> InverseMap:
        assert self.canonical.inverse is not None
        return self.canonical.inverse

    @property
    def unit_key(self) -> Key | None:
        """The block of the variable by which the decision function is divided, if there is one."""
        name = self.task.instance.formulation.unit
        return None if name is None else self.task.find_keys(self.form)[name]

    @cached_property
    def reference(self) -> SolverResult:
        """A fresh solution, for the parts that the candidate omits. They are certified with the rest."""
        has_fallback = not self.task.instance.formulation.is_template
        budget = Budget(min(self.tol, 1e-6))
        with explain_infeasibility(self.task, self.form, budget):
            # A tighter tolerance leaves the gap to the candidate, but could cause a fallback that `fit` avoided.
            solve_budget = budget if has_fallback else replace(budget, tol=budget.tol / 100)
            return solve_canonical(self.canonical, SolverConfig(has_fallback=has_fallback), solve_budget)

    def index_multipliers(self) -> CanonicalPoint:
        """Return the candidate's multipliers by block."""
        keys, multipliers = self.task.find_keys(self.form), self.candidate.multipliers or {}
        return self.inverse.extend_values({keys[name]: values for name, values in multipliers.items()})


def parse_candidate(
    task: Task, w: Any = None, b: Any = None, multipliers: Any = None, dual_coef: Any = None
) -> Candidate:
    """Validate the arguments of `check_kkt`. Vectors have an entry for each row of X, or for each of the task's."""
    if multipliers is not None and dual_coef is not None:
        raise ValueError("multipliers and dual_coef are the same dual point. Give only one.")
    if w is None and multipliers is None and dual_coef is None:
        raise ValueError("b alone is not a solution. Give w or multipliers too.")
    if dual_coef is not None:
        dual_coef = _select_task_rows(task, dual_coef, "dual_coef", task.rows.shape)
    elif multipliers is not None:
        shapes = _get_multiplier_shapes(task)
        if isinstance(multipliers, Mapping) or len(shapes) == 1:
            multipliers = _parse_multipliers(task, multipliers, shapes)
        else:  # α − α* is β.
            dual_coef, multipliers = (
                _select_task_rows(task, multipliers, "multipliers", task.rows.shape),
                None,
            )
    if w is not None:
        w = np.atleast_1d(to_dense(w).squeeze()).T
    if b is not None:
        b = to_dense(b).squeeze()[()]
        has_several_outputs = any(np.ndim(values) > 1 for values in (w, *(multipliers or {}).values()))
        if np.size(b) != 1 and not has_several_outputs:
            raise ValueError(f"b must be one number, got shape {np.shape(b)}.")
    return Candidate(LinearFunction(w, b, coefficients=dual_coef), multipliers)


def to_dense(values: Any) -> Floats:
    return np.asarray(values.toarray() if sp.issparse(values) else values, float)


def _get_multiplier_shapes(task: Task) -> dict[str, tuple[int, ...]]:
    formulation = task.instance.formulation
    if task.default_form == "dual" or formulation.is_template:
        return {name: variable.shape for name, variable in task.canonicalize("dual").problem.var_dict.items()}
    return dict.fromkeys(formulation.multipliers, task.rows.shape)


def _parse_multipliers(task: Task, multipliers: Any, shapes: dict[str, tuple[int, ...]]) -> dict[str, Floats]:
    if not shapes:
        raise ValueError(f"The {task.instance.formulation.title} has no named multipliers. Give w and b.")
    if not isinstance(multipliers, Mapping):
        return {name: _select_task_rows(task, multipliers, "multipliers", shapes[name]) for name in shapes}
    if multipliers.keys() != shapes.keys():
        raise ValueError(f"multipliers must have the keys {list(shapes)}, got {list(multipliers)}.")
    return {name: _select_task_rows(task, multipliers[name], name, shapes[name]) for name in shapes}


def _select_task_rows(task: Task, values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    values = to_dense(values).squeeze()
    if shape[:1] == task.rows.shape and values.shape[:1] == (task.n_rows,):
        if np.delete(values, task.rows, axis=0).any():
            raise UnverifiableError(f"{name} is not zero on a row of weight zero, or of another class.")
        values = values[task.rows]
    if values.shape != tuple(length for length in shape if length != 1):
        raise ValueError(f"{name} must have shape {shape}, got {values.shape}.")
    return values.reshape(shape)
