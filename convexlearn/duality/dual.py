"""`dualize`: the Lagrange dual of a CVXPY problem, as another CVXPY problem."""

from collections.abc import Iterator
from dataclasses import dataclass

import cvxpy as cp

from convexlearn.display.view import PRIMAL_DUAL_MAP_ATTRIBUTE
from convexlearn.duality.algebra import (
    add_expressions,
    apply_kernel_trick,
    build_sum,
    collect_summands,
    scale_summands,
    simplify_constraint,
    simplify_expression,
    substitute_variables,
)
from convexlearn.duality.elimination import Elimination, Solution, eliminate_variables
from convexlearn.duality.lagrangian import Lagrangian, build_lagrangian
from convexlearn.duality.naming import assign_names
from convexlearn.problems.atoms import Expression, broadcast


@dataclass(frozen=True)
class PrimalDualMap:
    """How the solution of a derived dual determines that of its primal.

    The expressions are in the dual's variables and in the `dual_variables` of the dual's constraints.

    Attributes
    ----------
    primal : cvxpy.Problem
    solutions : list of Solution
        Together they cover every entry of every primal variable.
    multipliers : dict
        For each primal constraint, the expression of each of its `dual_variables`. A multiplier that was not
        eliminated is a variable of the dual.
    upper_bounds : dict
        For a variable of the dual, the expression whose value is the upper bound in its `bounds` attribute.
        The attribute is numeric, because CVXPY does not project a solution onto bounds that are expressions.
    """

    primal: cp.Problem
    solutions: list[Solution]
    multipliers: dict[cp.Constraint, list[Expression]]
    upper_bounds: dict[cp.Variable, Expression]


def dualize(problem: cp.Problem) -> cp.Problem:
    """Derive the Lagrange dual of a convex problem, with slacks and redundant multipliers eliminated.

    Features that occur only in a squared norm become the Gram matrix K, which is not formed. Named constants and
    parameters stay symbolic. `recover_primal` maps the solution of the dual back to `problem`.

    Parameters
    ----------
    problem : cvxpy.Problem
        A problem that follows the DCP rules. It is not changed.

    Returns
    -------
    cvxpy.Problem
        It has the opposite sense and, under Slater's condition, the same optimal value. Each constraint that
        comes from a primal variable has that variable's name as its label.

    Raises
    ------
    NotConvexError
        If the problem is not DCP or has integer variables.
    ValueError
        If an atom has no known conjugate. The message names it.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexlearn as cl
    >>> x = cp.Variable(name="x")
    >>> dual = cl.dualize(cp.Problem(cp.Minimize(cp.square(x) / 2), [x >= 3]))
    >>> print(round(dual.solve("CLARABEL"), 6), dual.var_dict["alpha"].value.round(6))
    4.5 3.0
    """
    lagrangian = build_lagrangian(problem)
    return build_dual(problem, lagrangian, eliminate_variables(lagrangian))


def build_dual(problem: cp.Problem, lagrangian: Lagrangian, elimination: Elimination) -> cp.Problem:
    """Maximize offset(z) - Σ conjugate(z) over the conjugates' domains and the remaining stationarity conditions."""
    definitions = dict(elimination.definitions)
    parts = [*lagrangian.offsets, *(-conjugate.value for conjugate in elimination.conjugates.values())]
    summands = collect_summands(add_expressions([substitute_variables(part, definitions) for part in parts]))
    objective = apply_kernel_trick(broadcast(build_sum(scale_summands(summands, lagrangian.sign)), ()))

    constraints = []
    for source, condition in [*_iterate_domain_constraints(elimination), *elimination.equalities]:
        simplified, duals = simplify_constraint(substitute_variables(condition, elimination.definitions))
        definitions.update(zip(condition.dual_variables, duals, strict=True))
        constraints += [c.set_label(None if source is None else source.name()) for c in simplified]
    sense = cp.Maximize if lagrangian.sign > 0 else cp.Minimize
    dual = cp.Problem(sense(objective), sorted(constraints, key=_get_constraint_rank))
    assign_names(problem, lagrangian, dual)

    def resolve_definitions(expression: Expression) -> Expression:
        return broadcast(simplify_expression(substitute_variables(expression, definitions)), expression.shape)

    solutions = [
        solution._replace(expression=resolve_definitions(solution.expression))
        for solution in elimination.solutions
    ]
    multipliers = {
        constraint: list(map(resolve_definitions, z)) for constraint, z in lagrangian.constraint_multipliers
    }
    upper_bounds = {
        z: term.weight
        for term in lagrangian.terms
        for z in term.multipliers
        if z.attributes["bounds"] is not None and not term.atom.is_normalized(term.weight)
    }
    setattr(dual, PRIMAL_DUAL_MAP_ATTRIBUTE, PrimalDualMap(problem, solutions, multipliers, upper_bounds))
    return dual


def get_primal_dual_map(dual: cp.Problem) -> PrimalDualMap:
    """Return the map that `dualize` attached to `dual`."""
    if not hasattr(dual, PRIMAL_DUAL_MAP_ATTRIBUTE):
        raise TypeError(
            f"dual must be the problem that cl.dualize returned, got another {type(dual).__name__}."
        )
    return getattr(dual, PRIMAL_DUAL_MAP_ATTRIBUTE)


def _iterate_domain_constraints(
    elimination: Elimination,
) -> Iterator[tuple[cp.Variable | None, cp.Constraint]]:
    """Yield each constraint of a conjugate, with the primal variable whose stationarity replaced its multiplier."""
    sources = {
        argument.multiplier: x for x, solved in elimination.solved_arguments.items() for argument in solved
    }
    for term, conjugate in elimination.conjugates.items():
        for constraint in conjugate.constraints:
            multipliers = set(constraint.variables()).intersection(term.multipliers)
            yield (
                next((sources[z] for z in term.multipliers if z in multipliers and z in sources), None),
                constraint,
            )


def _get_constraint_rank(constraint: cp.Constraint) -> tuple[float, bool]:
    """Sort the two bounds of each variable next to each other, before all other constraints."""
    sides = constraint.args
    if isinstance(constraint, cp.constraints.Inequality) and any(side.is_constant() for side in sides):
        for is_upper, variable in ((True, sides[0]), (False, sides[1])):
            if isinstance(variable, cp.Variable):
                return variable.id, is_upper
    return float("inf"), False
