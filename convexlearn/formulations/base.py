"""`Formulation`, which each file of this package declares, and `ProblemInstance`, which binds one to data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexlearn.arrays import Floats, Indices
from convexlearn.duality.dual import dualize
from convexlearn.errors import InfeasibleError
from convexlearn.problems.constants import Features, Gram

__all__ = [
    "Features",
    "Formulation",
    "Gram",
    "ProblemInstance",
    "Scalar",
    "Vector",
    "Witness",
    "build_problem",
]

#: Data reach a formulation as named CVXPY constants, so that its problems print with symbols.
type Vector = cp.Constant
type Scalar = cp.Constant

_MAX_LISTED_ROWS = 8


def build_problem(objective: cp.Minimize | cp.Maximize, **constraints: cp.Constraint) -> cp.Problem:
    """Return a plain `cvxpy.Problem` whose constraints are labeled by their keywords."""
    return cp.Problem(objective, [constraint.set_label(label) for label, constraint in constraints.items()])


class Witness(NamedTuple):
    """Two weighted sets of rows with the same mean in feature space, which no model can separate.

    Attributes
    ----------
    rows : ndarray of int
        Rows of the caller's data.
    weights : ndarray
        Positive, and summing to 1 on each side.
    sides : ndarray
        +1 or −1 for each row: its class, or whether its target lies above or below the tube.
    """

    rows: Indices
    weights: Floats
    sides: Floats

    def describe_rows(self) -> str:
        listed, omitted_count = (
            ", ".join(map(str, self.rows[:_MAX_LISTED_ROWS])),
            len(self.rows) - _MAX_LISTED_ROWS,
        )
        return f"rows {listed}" + (f" and {omitted_count} more" if omitted_count > 0 else "")


@dataclass(frozen=True, eq=False)
class Formulation:
    """A learner's primal and dual, and how each one's variables are the other's multipliers.

    Attributes
    ----------
    title : str
    primal : callable or None
        Takes the features Φ and the data. Its variables include `w`, and `b` if there is an intercept.
    dual : callable or None
        Takes the Gram matrix K, or Φ if `dual_takes_features`, and the data. If None, it is derived.
    multipliers : dict
        For each dual variable, the label of the primal constraint whose multiplier it is.
    primal_variables : dict
        For each equality of the dual, by label, the primal variable that is its multiplier.
    explain_infeasibility : callable or None
        Turns a witness, the minimum violation and the data into the error for an infeasible problem.
    unit : str or None
        The primal variable by which the decision function is divided.
    zero_weights_message : str or None
        If w = 0 is not a valid model, the error message for it, as a format string in the data's names.
    is_template : bool
        Whether the problems depend on the data only through their arguments, which are scalars or have an entry
        for each row. One canonicalized problem is then reused for all data.
    """

    title: str
    primal: Callable[..., cp.Problem] | None
    dual: Callable[..., cp.Problem] | None = None
    multipliers: Mapping[str, str] = field(default_factory=dict)
    primal_variables: Mapping[str, str] = field(default_factory=lambda: {"balance": "b"})
    explain_infeasibility: Callable[..., InfeasibleError] | None = None
    dual_takes_features: bool = False
    unit: str | None = None
    zero_weights_message: str | None = None
    is_template: bool = True

    def bind(self, K: Gram, **data: Any) -> ProblemInstance:
        """Return this formulation bound to `K` and `data`."""
        return ProblemInstance(self, K, data)

    def build(self, form: str, K: Gram, constants: Mapping[str, cp.Constant]) -> cp.Problem:
        """Return a new "primal" or "dual" problem."""
        if form == "dual" and self.dual is not None:
            return self.dual(K.features if self.dual_takes_features else K, **constants)
        if self.primal is None:
            raise ValueError(f'No primal is written for the {self.title}. Use form="dual".')
        primal = self.primal(K.features, **constants)
        return primal if form == "primal" else dualize(primal)


@dataclass(frozen=True)
class ProblemInstance:
    """A formulation with its data: one learning problem."""

    formulation: Formulation
    K: Gram
    data: Mapping[str, Any]

    def build_constants(self) -> dict[str, cp.Constant]:
        return {name: cp.Constant(np.asarray(value, float), name=name) for name, value in self.data.items()}

    def build(self, form: str) -> cp.Problem:
        """Return a new "primal" or "dual" problem."""
        return self.formulation.build(form, self.K, self.build_constants())

    def primal(self) -> cp.Problem:
        return self.build("primal")

    def dual(self) -> cp.Problem:
        return self.build("dual")
