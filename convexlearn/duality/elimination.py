"""Minimization of the Lagrangian over the primal variables, and elimination of redundant multipliers.

The minimum over x is finite only where gradient_x(z) = 0. If x is itself the argument of an atom or a constraint,
that equation is solved for the term's multiplier. This turns ξ >= 0 into α <= C, and ½‖w‖² into ½‖Φᵀ(y∘α)‖².
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexlearn.cvxpy_internals import get_node_kind, is_affine_atom
from convexlearn.duality.adjoints import compute_selected_indices, get_scattered_indices
from convexlearn.duality.algebra import (
    Summand,
    add_expressions,
    build_sum,
    collect_summands,
    factor_summands,
    simplify_expression,
    substitute_variables,
)
from convexlearn.duality.lagrangian import Lagrangian, Term
from convexlearn.problems.atoms import (
    Conjugate,
    Expression,
    Inequality,
    Norm,
    QuadraticForm,
    Square,
    broadcast,
    is_positive_constant,
    multiply,
)

ZERO = cp.Constant(0.0)


class Solution(NamedTuple):
    """The optimal entries of a primal variable at the row-major `indices`, or all entries if that is None."""

    variable: cp.Variable
    indices: Any
    expression: Expression
    needs_verification: bool = False


class Argument(NamedTuple):
    """The argument number `position` of a term, written as `scale * base + offset` with a constant offset."""

    term: Term
    position: int
    scale: float
    base: Any
    offset: Expression

    @property
    def multiplier(self) -> cp.Variable:
        return self.term.multipliers[self.position]

    @property
    def variable(self) -> cp.Variable | None:
        """The primal variable, if `base` is one or indexes one."""
        source = self.base.args[0] if get_node_kind(self.base) == "index" else self.base
        return source if isinstance(source, cp.Variable) else None


class Centroid(NamedTuple):
    """A term Σᵢ weights[i] ‖scale * x - points[i]‖² with constant points and variable weights."""

    term: Term
    scale: float
    points: Expression
    weights: Expression


@dataclass
class Elimination:
    """The result of the elimination, in terms of the Lagrangian's multipliers.

    Attributes
    ----------
    conjugates : dict
        The conjugate of each term.
    definitions : dict
        The expression that replaces each eliminated multiplier.
    solved_arguments : dict
        For each primal variable, the arguments whose multipliers its stationarity condition determines.
    equalities : list of (Variable, Constraint)
        The stationarity conditions that remain as constraints of the dual.
    solutions : list of Solution
    """

    conjugates: dict[Term, Conjugate]
    definitions: dict[cp.Variable, Expression] = field(default_factory=dict)
    solved_arguments: dict[cp.Variable, list[Argument]] = field(default_factory=dict)
    equalities: list[tuple[cp.Variable, cp.Constraint]] = field(default_factory=list)
    solutions: list[Solution] = field(default_factory=list)


def eliminate_variables(lagrangian: Lagrangian) -> Elimination:
    """Eliminate every primal variable, and then the multipliers whose optimal value has a closed form."""
    result = Elimination({term: term.conjugate for term in lagrangian.terms})
    arguments = [argument for term in lagrangian.terms for argument in _split_arguments(term)]
    by_variable: dict[Any, list[Argument]] = {}
    for argument in arguments:
        by_variable.setdefault(argument.variable, []).append(argument)
    centroids = {
        x: centroid for term in lagrangian.terms for x, centroid in _match_centroid(term, lagrangian)
    }
    for x, gradient in lagrangian.gradients.items():
        if x not in centroids and not _solve_quadratic_form(x, gradient, lagrangian, result):
            _solve_stationarity(x, gradient, by_variable.get(x, []), result)
            _project_multiplier(x, by_variable.get(x, []), lagrangian, result)
    for x, centroid in centroids.items():
        _solve_centroid(x, centroid, lagrangian, result)
    _eliminate_bounding_multipliers(arguments, lagrangian, result)
    for x, solved in result.solved_arguments.items():
        for argument in solved:
            term, z = argument.term, argument.multiplier
            if isinstance(term.atom, Norm) and result.conjugates[term] is term.conjugate and z.ndim <= 2:
                result.conjugates[term] = term.atom.build_cone_conjugate(term.weight, z)
            conjugate = result.conjugates[term]
            entries = conjugate.subgradients[argument.position] - broadcast(
                argument.offset, argument.base.shape
            )
            indices = None if argument.base is x else compute_selected_indices(argument.base)
            result.solutions.append(
                Solution(x, indices, entries / argument.scale, conjugate.needs_verification)
            )
    return result


def _split_arguments(term: Term) -> list[Argument]:
    arguments = []
    for index, expression in enumerate(term.atom.arguments):
        summands = collect_summands(expression)
        variable_part = [summand for summand in summands if not summand.is_constant]
        if len(variable_part) == 1 and variable_part[0].base.shape == expression.shape:
            offset = build_sum(summand for summand in summands if summand.is_constant)
            arguments.append(Argument(term, index, *variable_part[0], offset))
    return arguments


def _solve_stationarity(
    x: cp.Variable, gradient: Expression, candidates: list[Argument], result: Elimination
) -> None:
    """Solve gradient = 0 for the multipliers of terms on disjoint entries of x, and keep the other entries."""

    def get_priority(argument: Argument) -> tuple[bool, ...]:
        is_square = isinstance(argument.term.atom, Square) and argument.term.weight.is_constant()
        return (
            argument.base is not x,
            not is_square,
            argument.term.is_constraint,
            not argument.offset.is_zero(),
        )

    is_free, solved = np.ones(x.size, dtype=bool), []
    for argument in sorted(candidates, key=get_priority):
        indices = np.arange(x.size) if argument.base is x else compute_selected_indices(argument.base).ravel()
        is_injective = argument.base is x or len(np.unique(indices)) == len(indices)
        if argument.term.conjugate.subgradients and is_injective and is_free[indices].all():
            is_free[indices] = False
            solved.append(argument)
    summands = collect_summands(
        substitute_variables(-gradient, {argument.multiplier: ZERO for argument in solved})
    )
    remainder = broadcast(build_sum(summands), x.shape)
    for argument, entries in zip(solved, _select_entries(summands, x, solved), strict=True):
        result.definitions[argument.multiplier] = entries / argument.scale
    result.solved_arguments[x] = solved
    if is_free.any():
        indices = np.flatnonzero(is_free) if solved else None
        if indices is not None:
            is_contiguous = indices[-1] - indices[0] + 1 == len(indices)
            key = slice(int(indices[0]), int(indices[-1]) + 1) if is_contiguous else indices
            remainder = cp.vec(remainder, order="C")[key]
        equality = remainder == 0
        result.equalities.append((x, equality))
        result.solutions.append(Solution(x, indices, equality.dual_variables[0]))


def _select_entries(summands: list[Summand], x: cp.Variable, arguments: list[Argument]) -> list[Expression]:
    """Return the entries of a sum at the disjoint indices of each argument.

    A summand Sᵀz is passed only to the arguments whose indices S selects. Otherwise a problem with one scalar
    constraint for each row would have a dual of quadratic size.
    """
    if all(argument.base is x for argument in arguments):
        return [broadcast(build_sum(summands), x.shape) for _ in arguments]
    indices = [compute_selected_indices(argument.base).ravel() for argument in arguments]
    owners = np.full(x.size, -1)
    for position, selected in enumerate(indices):
        owners[selected] = position
    parts: list[list[Expression]] = [[] for _ in arguments]
    for summand in summands:
        sources, addend = get_scattered_indices(summand.base), broadcast(build_sum([summand]), x.shape)
        is_scatter = sources is not None and x.ndim == 1
        for position in set(owners[sources]) - {-1} if is_scatter else range(len(arguments)):
            base = arguments[position].base
            if is_scatter and np.array_equal(sources, indices[position]):
                parts[position].append(
                    summand.scale * cp.reshape(summand.base.args[1], base.shape, order="C")
                )
            else:
                parts[position].append(base.copy([addend]))
    return [
        add_expressions(part, argument.base.shape) for part, argument in zip(parts, arguments, strict=True)
    ]


def _solve_quadratic_form(
    x: cp.Variable, gradient: Expression, lagrangian: Lagrangian, result: Elimination
) -> bool:
    """Solve P(z - β) = 0 by z = β, where x occurs only in xᵀPx and Px, as under the representer theorem."""
    product = factor_summands(collect_summands(gradient)).base
    if get_node_kind(product) != "matmul":
        return False
    for term in lagrangian.terms:
        if (
            isinstance(term.atom, QuadraticForm)
            and term.atom.node.args[0] is x
            and is_positive_constant(term.weight)
        ):
            (z,), summands = term.multipliers, collect_summands(product.args[1])
            uses = [
                summand
                for summand in summands
                if not summand.is_constant and z in set(summand.base.variables())
            ]
            if len(uses) == 1 and uses[0].base is z:
                result.definitions[z] = build_sum(s for s in summands if s.base is not z) / -uses[0].scale
                result.solutions.append(Solution(x, None, z / (2 * term.atom.scale * term.weight)))
                return True
    return False


def _match_centroid(term: Term, lagrangian: Lagrangian) -> Iterator[tuple[cp.Variable, Centroid]]:
    """Yield the variable x and its `Centroid`, if `term` has that form and is the only occurrence of x."""
    atom, argument = term.atom, term.atom.arguments[0]
    if type(atom) is not Square or term.weight.is_constant() or argument.ndim != 2:
        return
    summands = collect_summands(argument)
    variable_part = [summand for summand in summands if not summand.is_constant]
    if len(variable_part) != 1 or len(argument.variables()) != 1:
        return
    (scale, base), (x,) = variable_part[0], argument.variables()
    if not _is_reshaped(base, x):
        return
    if collect_summands(substitute_variables(lagrangian.gradients[x], {term.multipliers[0]: ZERO})):
        return
    weights = simplify_expression(atom.align_to_argument(term.weight) / atom.divisor)
    points = broadcast(-build_sum(summand for summand in summands if summand.is_constant), argument.shape)
    row_count, column_count = argument.shape
    shapes = [(1,) * (2 - part.ndim) + part.shape for part in (weights, base)]
    row_shapes = [(row_count, 1), (1, column_count)]
    if shapes in (row_shapes, row_shapes[::-1]):
        points = points if shapes == row_shapes else points.T
        yield x, Centroid(term, scale, points, cp.vec(weights, order="F"))


def _is_reshaped(node: Any, x: cp.Variable) -> bool:
    """Whether `node` has all entries of x, in the same row-major order."""
    if get_node_kind(node) not in ("reshape", "index"):
        return node is x
    is_identity = np.array_equal(compute_selected_indices(node).ravel(), np.arange(x.size))
    return is_identity and _is_reshaped(node.args[0], x)


def _solve_centroid(x: cp.Variable, centroid: Centroid, lagrangian: Lagrangian, result: Elimination) -> None:
    """Apply min Σᵢ αᵢ‖x - aᵢ‖² = Σᵢ αᵢ‖aᵢ‖² - ‖Aᵀα‖² / Σα, where the minimizer is x = Aᵀα / Σα."""
    term, scale, points, weights = centroid
    weighted_sum, total = points.T @ weights, cp.sum(weights)
    for index, solution in enumerate(result.solutions):
        if solution.variable.size > 1 or result.solved_arguments.get(solution.variable) != []:
            continue
        if fixed := _solve_for_total(lagrangian.gradients[solution.variable], total):
            # A constant denominator adds -‖Aᵀα / Σα‖² to the gradient in Σα, which shifts the equality's multiplier.
            slope, total = fixed
            shift = cp.sum_squares(weighted_sum / total) / slope
            result.solutions[index] = solution._replace(expression=solution.expression - shift)
            break
    minimum = cp.sum_squares(points, axis=1) @ weights - cp.quad_over_lin(weighted_sum, total)
    result.conjugates[term] = Conjugate(-minimum)
    result.definitions[term.multipliers[0]] = ZERO  # `minimum` includes the offset <z, -points>.
    minimizer = cp.reshape(weighted_sum / (scale * total), x.shape, order="C")
    result.solutions.append(Solution(x, None, minimizer, needs_verification=not total.is_constant()))


def _solve_for_total(gradient: Expression, total: Expression) -> tuple[float, Expression] | None:
    """Return (slope, value) if `gradient` is slope * (total - value) for a positive constant value."""
    variable_part = [summand for summand in collect_summands(gradient) if not summand.is_constant]
    slope = factor_summands(variable_part).scale / factor_summands(collect_summands(total)).scale
    if not slope:
        return None
    value = simplify_expression(total - gradient / slope)
    return (slope, value) if is_positive_constant(value) else None


def _project_multiplier(
    x: cp.Variable, candidates: list[Argument], lagrangian: Lagrangian, result: Elimination
) -> None:
    """Minimize ‖u - z‖² in closed form over the multiplier z of a second term on x: a norm, or a sign constraint."""
    homogeneous = [argument for argument in candidates if argument.base is x and argument.offset.is_zero()]
    square = next((a for a in result.solved_arguments[x] if type(a.term.atom) is Square), None)
    if square is None or not any(a is square for a in homogeneous) or not square.term.weight.is_constant():
        return
    for other in (argument for argument in homogeneous if argument is not square):
        atom, weight = other.term.atom, other.term.weight
        u = broadcast(
            simplify_expression(
                substitute_variables(
                    -lagrangian.gradients[x], {square.multiplier: ZERO, other.multiplier: ZERO}
                )
            ),
            x.shape,
        )
        if isinstance(atom, Inequality):
            # If u has the sign that the constraint imposes on x, the constraint is redundant.
            nonnegative = (t.multipliers[0] for t in lagrangian.terms if isinstance(t.atom, Inequality))
            signs = {z: cp.Variable(z.shape, nonneg=True) for z in nonnegative}
            if substitute_variables(other.scale * u, signs).is_nonpos():
                result.definitions[other.multiplier] = ZERO
            continue
        is_norm = isinstance(atom, Norm)
        if square.term.weight.size > 1 if is_norm else isinstance(weight, cp.Variable):
            continue
        if shrinkage := atom.build_shrinkage(abs(other.scale) * weight, u):
            distance, residual = shrinkage
            value = square.term.atom.build_conjugate(square.term.weight, distance / abs(square.scale)).value
            result.conjugates[square.term] = replace(
                square.term.conjugate, value=value, needs_verification=is_norm
            )
            result.conjugates[other.term] = Conjugate()
            result.definitions[square.multiplier] = residual / square.scale
            result.definitions[other.multiplier] = (u - residual) / other.scale
            return


def _eliminate_bounding_multipliers(
    arguments: list[Argument], lagrangian: Lagrangian, result: Elimination
) -> None:
    """Set c = gauge(z) where c only bounds z, and the dual objective decreases in c.

    For pos(abs(u) - ε), this turns |z| <= c <= C and -εΣc into |z| <= C and -εΣ|z|.
    """
    uses = Counter(
        z
        for part in [*lagrangian.gradients.values(), *(t.weight for t in lagrangian.terms)]
        for z in part.variables()
    )
    weighted = {}
    for term in lagrangian.terms:
        scale, base = factor_summands(collect_summands(term.weight))
        if (
            isinstance(base, cp.Variable)
            and uses[base] == 1
            and scale > 0
            and base.shape == term.atom.node.shape
        ):
            weighted[base] = scale, term
    solved_terms = {argument.term for solved in result.solved_arguments.values() for argument in solved}
    for outer in arguments:
        if outer.multiplier not in weighted or is_affine_atom(outer.base) or not outer.offset.is_nonpos():
            continue
        scale, inner = weighted[outer.multiplier]
        is_norm_ball = isinstance(inner.atom, Norm) and isinstance(outer.term.atom, Inequality)
        if result.conjugates[inner] is not inner.conjugate or (inner in solved_terms and not is_norm_ball):
            continue
        z = inner.multipliers[0]
        if outer.term.atom.has_increasing_conjugate(outer.term.weight) and (
            gauge := inner.atom.build_gauge(z)
        ):
            result.definitions[outer.multiplier] = gauge.value / scale
            result.conjugates[inner] = Conjugate(0.0, gauge.constraints)
            if inner in solved_terms:
                direction = multiply(
                    inner.atom.align_to_argument(
                        broadcast(-outer.offset / scale, gauge.value.shape) / gauge.value
                    ),
                    z,
                )
                result.conjugates[inner] = Conjugate(0.0, [], [direction], needs_verification=True)
