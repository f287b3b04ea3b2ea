"""Simplification of CVXPY expressions: fold signs and numbers, collect like terms, and write ‖Φᵀβ‖² as βᵀKβ."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexlearn.cvxpy_internals import build_addition, get_node_kind, has_name
from convexlearn.problems.atoms import Expression, broadcast, multiply
from convexlearn.problems.constants import Features, Gram

#: The degree d of each atom with g(a u) = |a|^d g(u).
_DEGREES: dict[str | None, int] = {"abs": 1, "pnorm": 1, "norm1": 1, "norm_inf": 1, "quad_form": 2}


class Summand(NamedTuple):
    """`scale * base`, where the base None stands for 1. Broadcasting is implicit."""

    scale: float
    base: Any = None

    @property
    def is_constant(self) -> bool:
        return self.base is None or self.base.is_constant()


def simplify_expression(expression: Any) -> Expression:
    """Return an equal expression in simpler form. Its shape is broadcastable to the original shape."""
    return build_sum(collect_summands(expression))


def substitute_variables(node: Any, definitions: Mapping[cp.Variable, Expression]) -> Any:
    """Replace variables by their definitions, which may contain other defined variables."""
    if isinstance(node, cp.Variable):
        return (
            broadcast(substitute_variables(definitions[node], definitions), node.shape)
            if node in definitions
            else node
        )
    arguments = [substitute_variables(argument, definitions) for argument in getattr(node, "args", [])]
    is_unchanged = all(new is old for new, old in zip(arguments, getattr(node, "args", []), strict=True))
    return node if is_unchanged else node.copy(arguments)


def build_sum(summands: Iterable[Summand]) -> Expression:
    """Add the summands: positive before negative, and affine before nonlinear before constant."""
    ordered = sorted(
        summands, key=lambda s: (s.scale < 0, s.is_constant, s.is_constant or not s.base.is_affine())
    )
    return add_expressions([_build_summand(summand) for summand in ordered])


def add_expressions(expressions: Sequence[Any], shape: tuple[int, ...] = ()) -> Expression:
    """Return the sum in linear time, broadcast to at least `shape`. The empty sum is 0."""
    parts = [cp.Expression.cast(expression) for expression in expressions or [0.0]]
    shape = np.broadcast_shapes(shape, *{part.shape for part in parts})
    parts = [broadcast(part, shape) for part in parts]
    return parts[0] if len(parts) == 1 else build_addition(parts)


def _build_summand(summand: Summand) -> Expression:
    scale, base = summand
    if base is None:
        return cp.Constant(scale)
    if scale < 0:
        return -_build_summand(Summand(-scale, base))
    is_fraction = (1 / scale).is_integer() and (scale in (0.5, 0.25) or round(scale, 6) != scale)
    return base if scale == 1 else base / (1 / scale) if is_fraction else scale * base


def scale_summands(summands: Iterable[Summand], factor: float) -> list[Summand]:
    """Multiply each summand by a number."""
    return [Summand(factor * scale, base) for scale, base in summands] if factor else []


def factor_summands(summands: list[Summand]) -> Summand:
    """Write a sum as one summand, whose base adds its earliest variable with a positive sign."""
    if len(summands) <= 1:
        return summands[0] if summands else Summand(0.0)
    leading = min(summands, key=lambda s: np.inf if s.is_constant else min(v.id for v in s.base.variables()))
    is_common = all(abs(summand.scale) == abs(leading.scale) for summand in summands)
    scale = leading.scale if is_common else float(np.sign(leading.scale))
    return Summand(scale, build_sum(Summand(own_scale / scale, base) for own_scale, base in summands))


def collect_summands(node: Any) -> list[Summand]:
    """Return the simplified nonzero summands of an expression."""
    node = cp.Expression.cast(node)
    if (number := _get_number(node)) is not None:
        return [Summand(number)] if number else []
    if not node.args:
        return [Summand(1.0, node)]
    match get_node_kind(node):
        case "add":
            summands = _merge_summands([summand for part in node.args for summand in collect_summands(part)])
            return _factor_products(summands)
        case "negate":
            return scale_summands(collect_summands(node.args[0]), -1.0)
        case "broadcast" | "identity":
            return collect_summands(node.args[0] if node.args[0].size > 1 else broadcast(node.args[0], ()))
        case "multiply":
            return _multiply_summands(*map(collect_summands, node.args))
        case "divide":
            return _divide_summands(*map(collect_summands, node.args))
        case "matmul" if max(part.ndim for part in node.args) <= 2:
            return _simplify_matmul(*node.args)
        case "sum":
            return _simplify_sum(node)
        case "reshape" | "transpose" | "index":
            return _simplify_selection(node)
        case "quad_over_lin" if node.axis is None and not node.keepdims:
            return _simplify_squares(*node.args)
    return _simplify_atom(node)


def split_feature_product(expression: Any) -> tuple[Features, Expression] | None:
    """Return (Φ, β) if `expression` is Φᵀβ for features Φ that have a Gram matrix."""
    if get_node_kind(expression) == "matmul" and get_node_kind(expression.args[0]) == "transpose":
        features = expression.args[0].args[0]
        if isinstance(features, Features) and features.gram is not None:
            return features, expression.args[1]
    return None


def apply_kernel_trick(objective: Expression) -> Expression:
    """Replace each ‖Φᵀβ‖² by βᵀKβ, and ‖ΦᵀB‖² by the sum of that over the columns of B.

    Constraints keep Φ. There CVXPY would factorize K by an LDL decomposition, which fails if K is nearly singular.
    """
    is_sum_of_squares = get_node_kind(objective) == "quad_over_lin" and _get_number(objective.args[1]) == 1
    if is_sum_of_squares and objective.shape == () and (product := split_feature_product(objective.args[0])):
        features, beta = product
        columns = [beta] if beta.ndim == 1 else [beta[:, index] for index in range(beta.shape[1])]
        return add_expressions([cp.quad_form(column, features.gram) for column in columns])
    if get_node_kind(objective) not in ("add", "negate", "multiply", "divide"):
        return objective
    return objective.copy([apply_kernel_trick(argument) for argument in objective.args])


def _get_number(node: Expression) -> float | None:
    """Return the value of an unnamed constant whose entries are all equal."""
    if type(node) is not cp.Constant or has_name(node) or sp.issparse(node.value):
        return None
    entries = np.asarray(node.value)
    first = float(entries.flat[0]) if entries.size else 0.0
    return first if np.all(entries.flat[:8] == first) and np.all(entries == first) else None


def _get_factor(node: Expression) -> Summand:
    return factor_summands(collect_summands(node))


def _compute_key(base: Any) -> Hashable:
    """Return a key that two bases share only if they are equal."""
    kind = get_node_kind(base)
    if kind in ("add", "negate", "multiply", "divide", "matmul", "broadcast", "sum", "reshape", "transpose"):
        settings = (str(getattr(base, name, None)) for name in ("axis", "axes", "order"))
        return kind, base.shape, *settings, *map(_compute_key, base.args)
    return id(base) if (number := _get_number(base)) is None else (number, base.shape)


def _merge_summands(summands: list[Summand]) -> list[Summand]:
    groups: dict[Hashable, list[Summand]] = {}
    for summand in summands:
        groups.setdefault(_compute_key(summand.base), []).append(summand)
    totals = [(sum(s.scale for s in group), group[0]) for group in groups.values()]
    return [Summand(total, first.base) for total, first in totals if abs(total) > 1e-15 * abs(first.scale)]


def _factor_products(summands: list[Summand]) -> list[Summand]:
    """Apply C∘p − C∘Y = C∘(p − Y), Φᵀα − Φᵀβ = Φᵀ(α − β), and S₁ᵀα − S₂ᵀα = (S₁ − S₂)ᵀα for sparse S."""
    groups: dict[Hashable, list[tuple[Summand, int]]] = {}
    for summand in summands:
        kind = get_node_kind(summand.base)
        for shared, factor in enumerate(summand.base.args if kind in ("multiply", "matmul") else []):
            if kind == "multiply":
                is_shared = factor.is_constant()
            elif shared == 0:
                is_shared = split_feature_product(summand.base) is not None
            else:
                is_shared = _get_sparse_transpose(summand.base.args[0]) is not None
            if is_shared:
                key = kind, summand.base.shape, _compute_key(factor)
                groups.setdefault(key, []).append((summand, shared))
    for group in groups.values():
        members = {id(summand) for summand, _ in group}
        if len(members) == len(group) > 1:
            product, shared = group[0][0].base, group[0][1]
            other = build_sum(
                Summand(summand.scale, summand.base.args[1 - index]) for summand, index in group
            )
            if get_node_kind(product) == "matmul" and shared == 1:
                other = build_sum(Summand(s.scale, s.base.args[0].args[0]) for s, _ in group).T
            combined = product.copy([other, product.args[1]] if shared else [product.args[0], other])
            return _factor_products(
                [*collect_summands(combined), *(s for s in summands if id(s) not in members)]
            )
    return summands


def _get_sparse_transpose(matrix: Expression) -> Expression | None:
    """Return S if `matrix` is Sᵀ for an S that consists of sparse arrays."""
    if get_node_kind(matrix) != "transpose" or not matrix.is_constant() or matrix.parameters():
        return None
    arrays = [constant for constant in matrix.constants() if constant.ndim]
    return matrix.args[0] if all(type(c) is cp.Constant and sp.issparse(c.value) for c in arrays) else None


def _multiply_summands(left: list[Summand], right: list[Summand]) -> list[Summand]:
    first, second = factor_summands(left), factor_summands(right)
    if first.base is None or second.base is None:
        return (
            scale_summands(right, first.scale) if first.base is None else scale_summands(left, second.scale)
        )
    first, second = sorted((first, second), key=lambda factor: not factor.is_constant)
    return [Summand(first.scale * second.scale, multiply(first.base, second.base))]


def _divide_summands(numerator: list[Summand], denominator: list[Summand]) -> list[Summand]:
    top, bottom = factor_summands(numerator), factor_summands(denominator)
    if bottom.base is None and bottom.scale:
        return [Summand(scale / bottom.scale, base) for scale, base in numerator]
    if get_node_kind(bottom.base) == "divide" and bottom.is_constant:
        inverse = _divide_summands(*map(collect_summands, bottom.base.args[::-1]))
        return scale_summands(_multiply_summands(numerator, inverse), 1 / bottom.scale)
    parts = [
        _build_summand(Summand(1.0, top.base)),
        _build_summand(Summand(float(bottom.scale != 0), bottom.base)),
    ]
    shape = np.broadcast_shapes(parts[0].shape, parts[1].shape)
    quotient = broadcast(parts[0], shape) / broadcast(parts[1], shape)
    return scale_summands([Summand(1.0, quotient)], top.scale / (bottom.scale or 1.0))


def _simplify_matmul(left: Expression, right: Expression) -> list[Summand]:
    first, second = _get_factor(left), _get_factor(right)
    if first.base is None:
        return scale_summands(collect_summands(cp.sum(right, axis=0)), first.scale)
    if second.base is None:
        sums = cp.sum(left, axis=left.ndim - 1, keepdims=left.ndim == right.ndim == 2)
        return scale_summands(collect_summands(sums), second.scale)
    product = broadcast(first.base, left.shape) @ broadcast(second.base, right.shape)
    return [Summand(first.scale * second.scale, product)]


def _simplify_sum(node: Any) -> list[Summand]:
    """Sum each summand that has a shorter form, such as Σ(y∘α) = yᵀα, and the other summands together."""
    argument = node.args[0]
    count = argument.size // node.size
    if count == 1:
        return collect_summands(broadcast(argument, node.shape))
    results, others = [], []
    for scale, base in collect_summands(argument):
        kind = (
            get_node_kind(base)
            if base is not None and node.shape == () and base.shape == argument.shape
            else None
        )
        if base is None or base.shape == ():
            results.append(Summand(scale * count, base))
        elif kind == "multiply" and (factor := _get_factor(base.args[0])).base.shape == ():
            total = collect_summands(cp.sum(base.args[1]))
            results += scale_summands(_multiply_summands([factor], total), scale)
        elif kind == "multiply" and base.ndim == 1:
            results.append(Summand(scale, base.args[0] @ base.args[1]))
        elif kind == "sum":
            results += scale_summands(collect_summands(cp.sum(base.args[0])), scale)
        elif kind == "matmul" and (column_sum := _get_common_column_sum(base.args[0])) is not None:
            results += scale_summands(collect_summands(cp.sum(base.args[1])), scale * column_sum)
        else:
            others.append(Summand(scale, base))
    if others:
        scale, base = factor_summands(others)
        results.append(Summand(scale, node.copy([broadcast(base, argument.shape)])))
    return _merge_summands(results)


def _get_common_column_sum(matrix: Expression) -> float | None:
    """Return the s with Σ(Sᵀz) = s Σz, which is 1 for a selection matrix and 0 for a difference matrix."""
    if (transposed := _get_sparse_transpose(matrix)) is None:
        return None
    sums = np.ravel(transposed.value.sum(axis=1))
    return float(sums[0]) if np.all(sums == sums[0]) else None


def _simplify_selection(node: Any) -> list[Summand]:
    kind, argument = get_node_kind(node), node.args[0]
    summands = collect_summands(argument)
    if all(base is None or base.shape == () for _, base in summands):
        return summands
    scale, base = factor_summands(summands)
    if (
        kind == "reshape"
        and base.size == node.size
        and _drop_unit_axes(argument.shape) == _drop_unit_axes(node.shape)
    ):
        while get_node_kind(base) == "reshape" and _drop_unit_axes(base.args[0].shape) == _drop_unit_axes(
            base.shape
        ):
            base = base.args[0]
        is_broadcastable = node.shape[node.ndim - base.ndim :] == base.shape and base.ndim <= node.ndim
        return [Summand(scale, base if is_broadcastable else broadcast(base, node.shape))]
    if kind == "transpose" and node.ndim == 2 and node.axes is None and base.shape == argument.shape:
        if isinstance(base, Gram):
            return [Summand(scale, base)]
        if get_node_kind(base) == "transpose" and base.axes is None:
            return [Summand(scale, base.args[0])]
    return [Summand(scale, node.copy([broadcast(base, argument.shape)]))]


def _drop_unit_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _simplify_squares(argument: Expression, divisor: Expression) -> list[Summand]:
    """Simplify ‖argument‖² / divisor."""
    (scale, base), bottom = _get_factor(argument), _get_factor(divisor)
    if base is None and bottom.is_constant:
        return _divide_summands([Summand(scale**2 * argument.size)] if scale else [], [bottom])
    base = broadcast(1.0 if base is None else base, argument.shape)
    base = base.args[0] if get_node_kind(base) == "abs" else base
    if bottom.is_constant:
        squares = cp.sum_squares(base) if base.ndim else cp.square(base)
    else:
        positive = _build_summand(Summand(float(np.sign(bottom.scale)), bottom.base))
        return [
            Summand((scale**2 or 1.0) / abs(bottom.scale), cp.quad_over_lin(base if scale else 0, positive))
        ]
    return _divide_summands([Summand(scale**2, squares)], [bottom])


def _simplify_atom(node: Any) -> list[Summand]:
    kind, arguments = get_node_kind(node), [collect_summands(argument) for argument in node.args]
    is_square = kind == "power" and node.p_used == 2
    if all(base is None for summands in arguments for _, base in summands) and not node.parameters():
        numbers = [
            np.full(old.shape, factor_summands(new).scale)
            for old, new in zip(node.args, arguments, strict=True)
        ]
        return collect_summands(cp.Constant(node.numeric(numbers)))
    is_one = [len(part) == 1 and part[0].base is None and part[0].scale == 1 for part in arguments]
    if kind == "rel_entr" and any(is_one):
        return [
            Summand(-1.0, cp.entr(build_sum(arguments[0])) if is_one[1] else cp.log(build_sum(arguments[1])))
        ]
    scale = 1.0
    if (is_square or kind in _DEGREES) and (factor := factor_summands(arguments[0])).base is not None:
        base = factor.base.args[0] if is_square and get_node_kind(factor.base) == "abs" else factor.base
        scale, arguments[0] = abs(factor.scale) ** _DEGREES.get(kind, 2), [Summand(1.0, base)]
    simplified = [broadcast(build_sum(new), old.shape) for old, new in zip(node.args, arguments, strict=True)]
    return [Summand(scale, node.copy(simplified))]


def simplify_constraint(constraint: cp.Constraint) -> tuple[list[cp.Constraint], list[Expression]]:
    """Return equivalent constraints in simpler form, and the multipliers of `constraint` in terms of theirs."""
    kind, shape = get_node_kind(constraint), constraint.shape
    if kind not in ("at_most", "equality"):
        cone = constraint.copy([broadcast(simplify_expression(side), side.shape) for side in constraint.args])
        return [cone], cone.dual_variables
    summands = collect_summands(constraint.expr)
    if (constraint.expr.is_nonpos() and kind == "at_most") or _is_satisfied(summands, kind):
        return [], [cp.Constant(0.0)]
    variable_part, constant_part = ([s for s in summands if s.is_constant == flag] for flag in (False, True))
    scale, base = factor_summands(variable_part)
    if base is None or not any(side.is_constant() for side in constraint.args):
        scale, sides = 1.0, [simplify_expression(side) for side in constraint.args]
    elif not constant_part and len({s.scale > 0 for s in variable_part}) == 2:
        parts = scale_summands(variable_part, 1 / scale), scale_summands(variable_part, -1 / scale)
        sides = [build_sum(s for s in part if s.scale > 0) for part in parts]
    else:
        sides = [base, build_sum(Summand(-s.scale / scale, s.base) for s in constant_part)]
    left, right = (
        sides if sides[0].size == prod(shape) and len(shape) <= 1 else (broadcast(sides[0], shape), sides[1])
    )
    left, right = broadcast(left, shape), broadcast(right, shape) if right.ndim else right
    if kind == "equality":
        equality = left == right
        return [equality], [equality.dual_variables[0] / scale]
    if scale > 0 and right.is_constant() and get_node_kind(left) == "abs":
        box = [left.args[0] >= simplify_expression(-right), left.args[0] <= right]
        return box, [(box[0].dual_variables[0] + box[1].dual_variables[0]) / scale]
    inequality = left <= right if scale > 0 else left >= right
    return [inequality], [inequality.dual_variables[0] / abs(scale)]


def _is_satisfied(summands: list[Summand], kind: str | None) -> bool:
    return not summands or (kind == "at_most" and build_sum(summands).is_nonpos())
