"""A formulation with a different penalty or added constraints, derived from its plain primal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp

from convexlearn.cvxpy_internals import get_node_kind
from convexlearn.formulations.base import Features, Formulation, ProblemInstance
from convexlearn.problems.rewriting import contains_variable, substitute_nodes


@dataclass(frozen=True, eq=False, kw_only=True)
class ModifiedFormulation(Formulation):
    """`plain` with the user's changes. `additions` are the labels of the added constraints."""

    plain: Formulation
    additions: tuple[str, ...]
    #: Whether the user's penalty or constraints involve b.
    restricts_intercept: bool


def split_objective(primal: cp.Problem) -> tuple[list[cp.Expression], list[cp.Expression]]:
    """Return the loss terms of a plain primal's objective, and its penalty terms, which are those in w alone."""
    objective, w = primal.objective.expr, primal.var_dict["w"]
    terms = objective.args if get_node_kind(objective) == "add" else [objective]
    losses: list[cp.Expression] = []
    penalties: list[cp.Expression] = []
    for term in terms:
        is_penalty = contains_variable(term, w) and len(term.variables()) == 1
        (penalties if is_penalty else losses).append(term)
    return losses, penalties


def modify_instance(
    instance: ProblemInstance,
    template: cp.Problem,
    title: str,
    penalty: Sequence[cp.Expression] | None,
    constraints: Mapping[str, Sequence[cp.Constraint]],
) -> ProblemInstance:
    """Return the instance with the terms `penalty` in place of its own, unless that is None, and with `constraints`.

    Both are written in the variables of `template`, which is one of the instance's primal problems.
    """
    plain = instance.formulation

    def build_primal(Phi: Features, **data: Any) -> cp.Problem:
        problem = plain.primal(Phi, **data)  # type: ignore[misc]
        variable_pairs = [(old, problem.var_dict[name]) for name, old in template.var_dict.items()]
        objective = problem.objective
        if penalty is not None:
            terms = [
                *(substitute_nodes(term, *variable_pairs) for term in penalty),
                *split_objective(problem)[0],
            ]
            first, *rest = terms or [0 * cp.sum(problem.var_dict["w"])]
            objective = cp.Minimize(sum(rest, first))
        added = [
            substitute_nodes(constraint, *variable_pairs).set_label(name)
            for name, group in constraints.items()
            for constraint in group
        ]
        return cp.Problem(objective, [*problem.constraints, *added])

    changes = [*(penalty or ()), *(constraint for group in constraints.values() for constraint in group)]
    formulation = ModifiedFormulation(
        title,
        build_primal,
        None,
        plain.multipliers,
        dual_takes_features=True,
        is_template=False,
        plain=plain,
        additions=tuple(constraints),
        restricts_intercept=any(contains_variable(change, template.var_dict["b"]) for change in changes),
    )
    return replace(instance, formulation=formulation)
