"""User-defined constraints and regularization penalties, added to an estimator's primal."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np
from sklearn.base import BaseEstimator, clone

from convexlearn.arrays import Floats
from convexlearn.canonicalization.conic import require_convex
from convexlearn.errors import NotConvexError
from convexlearn.estimators.base import BaseConvexEstimator
from convexlearn.estimators.data import Pair, TrainingData
from convexlearn.estimators.parameters import check_choice, check_number
from convexlearn.estimators.row_data import RowData
from convexlearn.estimators.targets import PairwiseClassifier
from convexlearn.estimators.variables import Variables
from convexlearn.formulations.base import Features, ProblemInstance
from convexlearn.formulations.modified import modify_instance, split_objective

_PREFIX = "constraints__"


class Modifiable(BaseConvexEstimator):
    """An estimator with the parameters `constraints` and `penalty`. Its primal must have variables `w` and `b`."""

    penalty: Any = "l2"
    l1_ratio: float | None = None
    constraints: dict[str, Any] | None = None
    #: The values of `penalty` that `formulate_problem` implements. They do not follow a subclass's default.
    _formulated_penalties: ClassVar[tuple[str | None, ...]] = ("l2",)

    @property
    def shadow_prices_(self) -> dict[str, Any]:
        """For each constraint, the decrease of the objective per unit of relaxation."""
        self._require_fitted()
        return dict(next(iter(self.solutions_.values())).shadow_prices)

    @property
    def _has_user_functions(self) -> bool:
        return bool(self.constraints or callable(self.penalty))

    @property
    def _is_binary_only(self) -> bool:
        # Each pair of classes has its own sign convention and rows, so a function of v would be ambiguous.
        return isinstance(self, PairwiseClassifier) and self._has_user_functions

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. `deep` adds `constraints__name` and `constraints__name__parameter`."""
        params = super().get_params(deep)
        for name, constraint in self._copy_constraints().items() if deep else ():
            params[f"{_PREFIX}{name}"] = constraint
            if isinstance(constraint, BaseEstimator):
                params |= {f"{_PREFIX}{name}__{key}": value for key, value in constraint.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set any parameter of `get_params`. The `constraints` dict and its values are copied, not mutated."""
        nested = {key: params.pop(key) for key in sorted(params) if key.startswith(_PREFIX)}
        super().set_params(**params)
        for key, value in nested.items():
            if key not in self.get_params():
                valid = [name for name in self.get_params() if name.startswith(_PREFIX)]
                raise ValueError(f"Invalid parameter {key!r}. Valid constraint parameters are {valid}.")
            constraints = self._copy_constraints()
            name, _, parameter = key.removeprefix(_PREFIX).partition("__")
            constraints[name] = (
                clone(constraints[name]).set_params(**{parameter: value}) if parameter else value
            )
            self.constraints = constraints
        return self

    def modify_problem(
        self, instance: ProblemInstance, data: TrainingData, pair: Pair, row_data: RowData
    ) -> ProblemInstance:
        self._validate_modifications(data)
        replaces_penalty = self.penalty not in self._formulated_penalties
        if not (replaces_penalty or self.constraints):
            return instance
        if not data.weight.all() and "C" not in instance.data:
            instance = _mask_row_constraints(instance, data.weight)
        template = instance.primal()
        v = Variables(instance, template, data, pair, row_data, list(getattr(self, "feature_names_in_", [])))
        reserved_names = {constraint.label for constraint in template.constraints}
        constraints = {
            name: _build_constraints(name, function, v, reserved_names)
            for name, function in self._copy_constraints().items()
        }
        title, penalty = instance.formulation.title, None
        if replaces_penalty:
            if (
                "l2" in self._formulated_penalties
                and self.penalty is not None
                and not split_objective(template)[1]
            ):
                raise ValueError(
                    f"penalty={self.penalty!r} has no effect with an infinite C. Use a finite C."
                )
            penalty = self._build_penalty_terms(v)
            kind = "a custom" if callable(self.penalty) else f"the {self.penalty}" if self.penalty else "no"
            title += f" with {kind} penalty"
        if constraints:
            title += f" under the constraints {', '.join(map(repr, constraints))}"
        return modify_instance(instance, template, title, penalty, constraints)

    def _filter_rows(self, data: TrainingData) -> TrainingData:
        filtered = super()._filter_rows(data)
        if filtered is data or not self._has_user_functions:
            return filtered
        # The marker is not inherited, because a subclass may override __call__.
        functions = [*self._copy_constraints().values(), *filter(callable, [self.penalty])]
        may_read_scores = any(vars(type(function)).get("_reads_scores", True) for function in functions)
        if not may_read_scores or data.kernel.clipped or filtered.matrix.has_few_features:
            return replace(filtered, unfiltered=data)
        # By the representer theorem, the kernel expansion must include every row whose score is constrained.
        # So the rows of zero weight stay in the problem, without a loss. Any valid class index suits them.
        return replace(data, y=data.y if data.classes is None else np.maximum(data.y, 0), unfiltered=data)

    def _find_local_parameter(self) -> str | None:
        if parameter := super()._find_local_parameter():
            return parameter
        if self.constraints:
            return "constraints"
        return None if self.penalty in self._formulated_penalties else "penalty"

    def _copy_constraints(self) -> dict[str, Any]:
        return dict(self.constraints) if isinstance(self.constraints, Mapping) else {}

    def _validate_modifications(self, data: TrainingData) -> None:
        if not callable(self.penalty):
            check_choice(self.penalty, "penalty", ("l2", "l1", "elasticnet", None))
        if self.l1_ratio is None if self.penalty == "elasticnet" else self.l1_ratio not in (None, 0):
            raise ValueError(
                'l1_ratio must be set if and only if penalty="elasticnet", got '
                f"l1_ratio={self.l1_ratio!r} and penalty={self.penalty!r}."
            )
        if not isinstance(self.constraints, Mapping | None):
            raise ValueError('constraints must be a dict such as {"up": lambda v: v.w[0] >= 0}, or None.')
        if self._is_binary_only and len(data.classes) > 2:
            raise ValueError(
                "Only binary classification is supported with constraints or a penalty function, because each "
                f"pair of the {len(data.classes)} classes has its own w. Wrap the model in scikit-learn's "
                "OneVsRestClassifier to apply them to each class's model."
            )

    def _build_penalty_terms(self, v: Variables) -> list[cp.Expression]:
        if self.penalty is None:
            return []
        if callable(self.penalty):
            term = self.penalty(v)
            if not (isinstance(term, cp.Expression) and term.is_scalar()):
                raise ValueError(f"penalty must return a scalar CVXPY expression of v, got {term!r}.")
            if not term.is_convex():
                raise NotConvexError("penalty is not convex under CVXPY's DCP rules.")
            return [v._substitute_primal_variables(term)]
        ratio = {"l1": 1, "l2": 0}.get(self.penalty, self.l1_ratio)
        ratio = check_number(ratio, "l1_ratio", high=1, ends="both")
        if ratio == 0:
            return [v.squared_norm / 2]
        l1 = cp.norm1(v._substitute_primal_variables(v.w))
        return [l1] if ratio == 1 else [ratio * l1, (1 - ratio) / 2 * v.squared_norm]


def _mask_row_constraints(instance: ProblemInstance, weight: Floats) -> ProblemInstance:
    """Replace the constraints of the rows of zero weight with 0 ≤ 1, in a hard formulation that takes no weights."""
    formulation, mask = instance.formulation, np.sign(weight)

    def build_primal(Phi: Features, **data: Any) -> cp.Problem:
        problem = formulation.primal(Phi, **data)  # type: ignore[misc]
        masked = [(cp.multiply(mask, c.expr) <= 1 - mask).set_label(c.label) for c in problem.constraints]
        return cp.Problem(problem.objective, masked)

    return replace(
        instance, formulation=replace(formulation, primal=build_primal, dual=None, explain_infeasibility=None)
    )


def _build_constraints(
    name: Any, function: Any, v: Variables, reserved_names: set[str]
) -> list[cp.Constraint]:
    """Call one of the user's constraint functions and validate its result."""
    if not isinstance(name, str) or not name or "__" in name or name in reserved_names:
        raise ValueError(
            f"A constraint cannot be named {name!r}. Use a string that does not contain '__' and is not one of "
            f"the formulation's labels, {sorted(reserved_names)}."
        )
    if not callable(function):
        raise ValueError(f"The constraint {name!r} must be a function such as lambda v: v.w[0] >= 0.")
    try:
        result = function(v)
    except Exception as error:
        error.add_note(f"Raised by the constraint {name!r}.")
        raise
    result = list(result) if isinstance(result, list | tuple) else [result]
    if not result or not all(isinstance(c, cp.Constraint) and c.variables() for c in result):
        raise ValueError(
            f"The constraint {name!r} must return a CVXPY constraint on v, or a list of them, got {result!r}."
        )
    constraints = [v._substitute_primal_variables(constraint).set_label(name) for constraint in result]
    require_convex(cp.Problem(cp.Minimize(0), constraints))
    return constraints
