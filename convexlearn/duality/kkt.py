"""The KKT conditions of a problem, as CVXPY constraints on its variables and multipliers, and their residuals."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexlearn.cvxpy_internals import get_node_kind, run_cvxpy_solver
from convexlearn.duality.algebra import (
    Summand,
    build_sum,
    collect_summands,
    factor_summands,
    scale_summands,
    simplify_constraint,
    simplify_expression,
    split_feature_product,
    substitute_variables,
)
from convexlearn.duality.dual import build_dual
from convexlearn.duality.elimination import eliminate_variables
from convexlearn.duality.evaluation import evaluate_expression
from convexlearn.duality.lagrangian import Lagrangian, Term, build_lagrangian
from convexlearn.problems.atoms import Equality, Expression, Inequality, Interval, broadcast, multiply
from convexlearn.problems.constants import KernelWeights

STATIONARITY, PRIMAL, DUAL, COMPLEMENTARITY = HEADINGS = (
    "stationarity",
    "primal feasibility",
    "dual feasibility",
    "complementary slackness",
)


class Condition(NamedTuple):
    """One constraint, or the lower and upper bound of a box, and the variable or the label that it comes from."""

    heading: str
    constraints: list[cp.Constraint]
    source: Any = None


class KKTSystem:
    """The Lagrangian and the optimality conditions, with the multipliers named as in `dualize(problem)`.

    Attributes
    ----------
    lagrangian : Expression
        The objective to minimize, plus each constraint times its multiplier.
    conditions : list of Condition
    gradients : dict
        The multiplier of each differentiable atom that the conditions name, and its value.
    """

    def __init__(self, problem: cp.Problem) -> None:
        self._problem, self._lagrangian = problem, build_lagrangian(problem)
        terms = self._lagrangian.terms
        dual_variables = set(
            build_dual(problem, self._lagrangian, eliminate_variables(self._lagrangian)).variables()
        )
        gradients = {z: gradient for term in terms for z, gradient in _build_gradients(term).items()}
        inlined = {z: gradient for z, gradient in gradients.items() if z not in dual_variables}
        self.gradients = {
            z: substitute_variables(gradients[z], inlined) for z in gradients if z not in inlined
        }

        objective = problem.objective.expr if self._lagrangian.sign > 0 else -problem.objective.expr
        self.lagrangian = cp.sum([objective, *(_build_pairing(term) for term in terms if term.is_constraint)])
        conditions = [
            Condition(STATIONARITY, _build_stationarity(x, substitute_variables(gradient, inlined)), x)
            for x, gradient in self._lagrangian.gradients.items()
        ]
        for term in terms:
            if term.multipliers[0] not in gradients:
                conditions += _build_term_conditions(term, inlined)
        self.conditions = [condition for condition in conditions if condition.constraints]

    def compute_residuals(self) -> list[float] | None:
        """Return the largest violation of each condition, or None if the problem holds no solution.

        CVXPY stores no multipliers for attributes and non-differentiable atoms. They are chosen to minimize the
        sum of the residuals, with the variables and the stored multipliers fixed.
        """
        stored = _collect_stored_multipliers(self._lagrangian)
        variables = self._problem.variables()
        if stored is None or not all(
            x.has_value if isinstance(x, KernelWeights) else x.value is not None for x in variables
        ):
            return None
        definitions, primal_variables = self.gradients | stored, set(variables)
        groups = [
            [
                _build_violation(_freeze_variables(substitute_variables(c, definitions), primal_variables))
                for c in condition.constraints
            ]
            for condition in self.conditions
        ]
        unknown = [part for group in groups for part in group if part.variables()]
        if unknown:
            cones = [part for part in unknown if isinstance(part, cp.Constraint)]
            # Φᵀβ = 0 is fitted as β = 0, so that implicit features are not formed.
            products = [
                (part, split_feature_product(part)) for part in unknown if isinstance(part, cp.Expression)
            ]
            violations = [
                product[1] if product and product[0].is_implicit else part for part, product in products
            ]
            objective = cp.Minimize(cp.sum([cp.max(cp.abs(violation)) for violation in violations]))
            # The optimum is degenerate, and any iterate gives valid upper bounds on the residuals.
            options = {"tol_feas": 1e-6, "accept_unknown": True}
            status, _ = run_cvxpy_solver(cp.Problem(objective, cones), cp.CLARABEL, options)
            if status not in cp.settings.SOLUTION_PRESENT:
                raise cp.SolverError(
                    f"Clarabel could not fit the multipliers of the atoms: its status is {status}."
                )
        return [max(map(_measure_violation, group)) for group in groups]


def _build_gradients(term: Term) -> dict[cp.Variable, Expression]:
    """Return the value of each multiplier of a differentiable atom."""
    gradients = dict(zip(term.multipliers, term.atom.build_gradients(), strict=False))
    if term.atom.is_normalized(term.weight):
        return gradients
    return {
        z: multiply(term.atom.align_to_argument(term.weight), gradient) for z, gradient in gradients.items()
    }


def _build_pairing(term: Term) -> Expression:
    """Return Σ <z, u> over the arguments u of a term."""
    pairs = zip(term.coefficients, term.atom.arguments, strict=True)
    return cp.sum(
        [z @ u if z.ndim == 1 else cp.sum(cp.multiply(z, u)) if z.ndim else z * u for z, u in pairs]
    )


def _build_stationarity(x: cp.Variable, gradient: Expression) -> list[cp.Constraint]:
    """Return gradient == 0, solved for x where x is one of the summands."""
    summands = collect_summands(gradient)
    own = [
        summand
        for summand in summands
        if not summand.is_constant and any(v is x for v in summand.base.variables())
    ]
    if not own:
        return simplify_constraint(broadcast(gradient, x.shape) == 0)[0]
    sign = float(np.sign(own[0].scale))
    others = scale_summands((s for s in summands if not any(s is other for other in own)), -sign)
    if len(others) == 1 and others[0].scale < 0 and get_node_kind(product := others[0].base) == "matmul":
        others = [
            Summand(
                -others[0].scale,
                product.args[0] @ broadcast(simplify_expression(-product.args[1]), product.args[1].shape),
            )
        ]
    return [broadcast(build_sum(scale_summands(own, sign)), x.shape) == build_sum(others)]


def _build_term_conditions(term: Term, inlined: dict[cp.Variable, Expression]) -> list[Condition]:
    """Return the feasibility and complementarity conditions of a constraint or a non-differentiable atom."""
    atom, z, u = term.atom, term.multipliers[0], term.atom.arguments[0]
    label = atom.node.label if term.is_constraint else None
    domain = [substitute_variables(constraint, inlined) for constraint in term.conjugate.constraints]
    if isinstance(atom, Interval):
        lower, upper = simplify_expression(domain[0].args[0]), simplify_expression(domain[1].args[1])
        gaps = [(z - broadcast(lower, z.shape), cp.minimum), (broadcast(upper, z.shape) - z, cp.maximum)]
        products = [multiply(simplify_expression(gap), clip(u, 0)) == 0 for gap, clip in gaps]
        return [
            Condition(DUAL, [z >= lower, z <= upper]),
            *(Condition(COMPLEMENTARITY, [p]) for p in products),
        ]
    conditions = [Condition(DUAL, simplify_constraint(constraint)[0], label) for constraint in domain]
    if term.is_constraint:
        conditions.append(Condition(PRIMAL, [atom.node], label))
    if isinstance(atom, Equality):
        return conditions
    if isinstance(atom, Inequality):
        summands = collect_summands(u)
        complementarity = multiply(z, summands[0].base if len(summands) == 1 and u.variables() else u) == 0
    elif term.is_constraint:
        complementarity = _build_pairing(term) == 0
    else:  # The Fenchel-Young inequality <z, u> <= c g(u) + c g*(z / c) holds with equality.
        values = atom.sign * atom.node - (0 if atom.remainder is None else atom.remainder)
        bound = cp.sum(multiply(term.weight, values)) + term.conjugate.value
        complementarity = simplify_expression(_build_pairing(term)) == simplify_expression(
            substitute_variables(bound, inlined)
        )
    return [*conditions, Condition(COMPLEMENTARITY, [complementarity], label)]


def _collect_stored_multipliers(lagrangian: Lagrangian) -> dict[cp.Variable, Expression] | None:
    """Return the dual values of the stated constraints as constants, or None if one is missing."""
    stored = {}
    for constraint, multipliers in lagrangian.constraint_multipliers:
        for variable, z in zip(constraint.dual_variables, multipliers, strict=True):
            if variable.value is None and constraint.variables():
                return None
            if isinstance(z, cp.Variable):
                stored[z] = cp.Constant(np.resize(0.0 if variable.value is None else variable.value, z.shape))
    return stored


def _freeze_variables(node: Any, variables: set[cp.Variable]) -> Any:
    """Replace the subexpressions in `variables` alone by their values. Kernel weights stay products Φᵀβ."""
    if isinstance(node, KernelWeights) and node.features.is_implicit and node.coefficients is not None:
        return node.features.T @ node.coefficients
    if not node.variables():
        return node
    is_linear = get_node_kind(node) in ("add", "negate", "multiply", "divide")
    if isinstance(node, cp.Expression) and not is_linear and variables.issuperset(node.variables()):
        return cp.Constant(evaluate_expression(node))
    return node.copy([_freeze_variables(argument, variables) for argument in node.args])


def _build_violation(constraint: cp.Constraint) -> Any:
    """Return an expression that is 0 where the constraint holds, or the constraint itself if it is a cone."""
    kind = get_node_kind(constraint)
    if kind in ("at_most", "at_least"):
        return cp.pos(constraint.expr if kind == "at_most" else -constraint.expr)
    if kind != "equality":
        return constraint
    scale, base = factor_summands(collect_summands(constraint.expr))
    if product := split_feature_product(base):
        return product[0].T @ (scale * product[1])
    return constraint.expr


def _measure_violation(violation: Any) -> float:
    if isinstance(violation, cp.Constraint):
        return float(np.max(violation.violation()))
    if (product := split_feature_product(violation)) and product[0].is_implicit:
        violation = cp.norm(cp.vec(violation, order="F"))
    return float(np.max(np.abs(evaluate_expression(violation))))
