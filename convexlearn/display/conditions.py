"""CVXPY constraints and variable attributes as formulas."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexlearn.display import notation
from convexlearn.display.formulas import Formatter
from convexlearn.display.nodes import find_first_axis, get_class_name, iterate_leaves, needs_indices
from convexlearn.display.notation import ZERO, Formula, fill_template
from convexlearn.display.symbols import Symbols

LESS, GREATER, EQUAL = ("{} ≤ {}", r"{} \le {}"), ("{} ≥ {}", r"{} \ge {}"), ("{} = {}", "{} = {}")
SEMIDEFINITE = ("{} ⪰ {}", r"{} \succeq {}")
# The relation to 0 that a constraint class or a variable attribute states.
_SIGNS = {
    **dict.fromkeys(["NonNeg", "nonneg"], GREATER),
    **dict.fromkeys(["NonPos", "nonpos"], LESS),
    "Zero": EQUAL,
    "PSD": SEMIDEFINITE,
}


class Condition(NamedTuple):
    """One line of constraints: a CVXPY constraint, a variable attribute, or two bounds merged into a box."""

    formula: Formula
    constraints: tuple[Any, ...] = ()
    #: For an inequality, its smaller and its larger side.
    sides: tuple[Formula, Formula] | None = None
    #: If one side is constant, the position of the other in `sides`.
    subject_position: int | None = None

    def get_labels(self) -> list[str]:
        """Return the distinct labels of the constraints."""
        return list(dict.fromkeys(constraint.label for constraint in self.constraints if constraint.label))

    def format_label(self, label_symbols: Mapping[str, Formula]) -> Formula | str:
        """Return the labels in parentheses, or "". A label such as xi prints as the symbol ξ."""
        labels = self.get_labels()
        if any(label in label_symbols or notation.is_symbol_name(label) for label in labels):
            return notation.format_tuple(
                label_symbols.get(label) or notation.format_name(label) for label in labels
            )
        return f"({', '.join(labels)})" if labels else ""


def format_constraint(node: Any, symbols: Symbols) -> Formula:
    """Return the formula of a constraint."""
    return _build_condition(node, symbols).formula


def build_conditions(
    constraints: Iterable[Any],
    symbols: Symbols,
    variables: Iterable[cp.Variable] = (),
    upper_bounds: Mapping[cp.Variable, Any] | None = None,
) -> list[Condition]:
    """Return the constraints and the attributes of `variables`, with pairs of bounds merged into l ≤ x ≤ u.

    An expression in `upper_bounds` is printed instead of the upper bound in its variable's `bounds` attribute.
    """
    conditions = [_build_condition(constraint, symbols) for constraint in constraints]
    for variable in variables:
        conditions += _build_attribute_conditions(variable, symbols, (upper_bounds or {}).get(variable))
    merged: list[Condition] = []
    unpaired: dict[tuple[Formula, int], int] = {}
    for condition in conditions:
        if merged and _are_chained(merged[-1], condition) and (box := _merge_bounds(merged[-1], condition)):
            merged[-1] = box
            continue
        if condition.sides is not None and (side := condition.subject_position) is not None:
            position = unpaired.pop((condition.sides[side], 1 - side), None)
            if position is not None:
                pair = (condition, merged[position]) if side else (merged[position], condition)
                if box := _merge_bounds(*pair):
                    merged[position] = box
                    continue
            unpaired[condition.sides[side], side] = len(merged)
        merged.append(condition)
    return merged


def _are_chained(below: Condition, above: Condition) -> bool:
    """Return whether two inequalities are a ≤ x and x ≤ b for the same non-constant x."""
    if below.sides is None or above.sides is None:
        return False
    return below.sides[1] == above.sides[0] and below.subject_position != 0


def _merge_bounds(below: Condition, above: Condition) -> Condition | None:
    """Return l ≤ x ≤ u, or None if the lower bound has a descriptive label of its own."""
    own_labels = set(below.get_labels()) - set(above.get_labels())
    if below.sides is None or above.sides is None or not all(map(notation.is_symbol_name, own_labels)):
        return None
    box = fill_template("{} ≤ {} ≤ {}", r"{} \le {} \le {}", *below.sides, above.sides[1])
    return Condition(box, below.constraints + above.constraints)


def _build_comparison(relation: tuple[str, str], left: Formula, right: Formula, is_bound: bool) -> Condition:
    formula = fill_template(*relation, left, right)
    if relation not in (LESS, GREATER):
        return Condition(formula)
    sides, position = ((left, right), 0) if relation == LESS else ((right, left), 1)
    return Condition(formula, (), sides, position if is_bound else None)


def _add_quantifier(formula: Formula, index: Sequence[Formula], shape: Sequence[int]) -> Condition:
    indices = notation.join_formulas(
        subscript for subscript, size in zip(index, shape, strict=True) if size > 1
    )
    return Condition(
        fill_template("{}  ∀{}", r"{} \quad \forall {}", formula, indices) if indices.text else formula
    )


def _build_condition(node: Any, symbols: Symbols) -> Condition:
    return _format_relation(node, Formatter(symbols))._replace(constraints=(node,))


def _format_relation(node: Any, formatter: Formatter) -> Condition:
    kind, sides = get_class_name(node), list(node.args)
    if kind == "SOC":
        return _build_cone_condition(node, formatter)
    if kind in _SIGNS:
        relation, sides = _SIGNS[kind], [sides[0], cp.Expression.cast(0)]
    elif kind == "Equality":
        relation = EQUAL
    elif kind == "Inequality":
        # CVXPY stores a ≥ b as b ≤ a. A textbook puts the side with the model on the left.
        relation, sides = (
            (GREATER, sides[::-1]) if _rank_side(sides[1]) > _rank_side(sides[0]) else (LESS, sides)
        )
    else:
        return Condition(notation.format_call(kind, *map(formatter.format, sides)))
    index = None
    if relation != SEMIDEFINITE and any(needs_indices(side) or 1 < side.size < node.size for side in sides):
        formatter, index = formatter.bind_indices(node.shape, max(map(find_first_axis, sides)))
    left, right = (formatter.format_operand(side, index) for side in sides)
    if (
        left.negative
        and sides[1].is_constant()
        and (right.negative or right == ZERO)
        and relation != SEMIDEFINITE
    ):
        relation = {LESS: GREATER, GREATER: LESS}.get(relation, relation)
        left, right = abs(left), abs(right)
    if index is not None:
        return _add_quantifier(fill_template(*relation, left, right), index, node.shape)
    return _build_comparison(relation, left, right, is_bound=sides[1].is_constant())


def _build_cone_condition(node: Any, formatter: Formatter) -> Condition:
    bound, vectors = node.args
    if vectors.ndim < 2 or bound.size == 1:
        return Condition(
            fill_template(*LESS, formatter.format(cp.pnorm(vectors, 2)), formatter.format(bound))
        )
    inner, index = formatter.bind_indices(bound.shape, 1 - node.axis)
    norm = notation.format_norm(inner.format_slice(vectors, node.axis, index[0]))
    return _add_quantifier(fill_template(*LESS, norm, inner.format(bound, index)), index, bound.shape)


def _build_attribute_conditions(
    variable: cp.Variable, symbols: Symbols, upper_bound: Any
) -> Iterator[Condition]:
    name = symbols.get_symbol(variable)
    for attribute, setting in variable.attributes.items():
        if setting is None or setting is False:
            continue
        if attribute == "bounds":
            bounds = setting if upper_bound is None else (setting[0], upper_bound)
            for relation, bound in zip((GREATER, LESS), bounds, strict=True):
                if isinstance(bound, cp.Expression) or (bound is not None and np.isfinite(bound).any()):
                    yield _build_comparison(
                        relation, name, Formatter(symbols).format_setting(bound), is_bound=True
                    )
        elif attribute in _SIGNS:
            yield _build_comparison(_SIGNS[attribute], name, ZERO, is_bound=True)
        else:
            extent = "" if setting is True else " (some entries)"
            yield Condition(fill_template("{} {}", r"{}\ {}", name, notation.format_text(attribute + extent)))


def _rank_side(side: Any) -> tuple[bool, bool, int, int]:
    """Return a key that is larger for the side of an inequality that contains the model."""
    leaves, variable_count = list(iterate_leaves(side)), len(side.variables())
    has_matrix = any(leaf.ndim > 1 and leaf.is_constant() for leaf in leaves)
    return variable_count > 0, has_matrix, sum(leaf.size > 1 for leaf in leaves), variable_count
