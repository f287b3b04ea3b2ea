"""CVXPY expressions as formulas, in matrix notation or entry by entry. Vectors are columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.display import nodes, notation
from convexlearn.display.nodes import Leaf, get_class_name, strip_layout
from convexlearn.display.notation import (
    COLON,
    ONE,
    ONES,
    PRODUCT,
    TWO,
    ZERO,
    Formula,
    fill_template,
    format_call,
)
from convexlearn.display.symbols import Symbols
from convexlearn.function import FunctionWeights

#: One subscript per axis of an expression, or None for the whole expression in matrix notation.
type Index = tuple[Formula, ...] | None

# The attributes in which atoms store arguments that are not in `args`.
_SETTINGS = {"HuberAtom": ["M"], "sum_largest": ["k"], "Pnorm": ["p"], "lambda_sum_largest": ["k"]}
_CALL_NAMES = {"diag_mat": "diag", "diag_vec": "diag", "Trace": "tr", "HuberAtom": "huber"}
_INDEX_LETTERS = "ijklmnprst"
_MAX_REPEATED_LENGTH = 12
_ONE_HALF = notation.format_number(0.5)


def format_expression(node: Any, symbols: Symbols) -> Formula:
    """Return the formula of an expression."""
    return Formatter(symbols).format(node)


@dataclass(frozen=True)
class Formatter:
    """Formats expressions inside the scope of the summation or quantifier indices `bound`."""

    symbols: Symbols
    bound: tuple[Formula, ...] = ()

    def bind_indices(
        self, shape: Sequence[int], first_axis: int = 0
    ) -> tuple[Formatter, tuple[Formula, ...]]:
        """Return the formatter of an inner scope and a new index per axis: i for rows and j for columns, if free."""
        indices: list[Formula] = []
        for axis in range(first_axis, first_axis + len(shape)):
            if shape[axis - first_axis] == 1:
                indices.append(ZERO)
                continue
            letters = [Formula(letter, letter) for letter in _INDEX_LETTERS[axis:]]
            free = [letter for letter in letters if letter not in (*self.bound, *indices)]
            indices.append(
                next((letter for letter in free if not self.symbols.is_taken(letter.text)), letters[-1])
            )
        return replace(self, bound=(*self.bound, *indices)), tuple(indices)

    def format(self, node: Any, index: Index = None) -> Formula:
        """Return the formula of `node`, or of its entry at `index`, which is broadcast to the node's shape."""
        if not isinstance(node, cp.Expression):  # partial_optimize has a problem as an argument.
            return notation.ELLIPSIS
        if index is not None:
            return self._format_entry(node, index[len(index) - node.ndim :])
        if node.size > 1 and self._is_uniform(node):
            ones = ONES if node.shape[0] > 1 else ONE
            if node.ndim > 1 and node.shape[1] > 1:
                ones = notation.format_scaled(ones, notation.format_transpose(ONES))
            return notation.format_scaled(self.format_operand(node), ones)
        return self._format_array(node)

    def format_operand(self, node: Any, index: Index = None) -> Formula:
        """Return `format(node, index)` for an operand of an elementwise operation, where scalars broadcast."""
        if index is None and node.size > 1 and self._is_uniform(node):
            return self.format(node, (ZERO,) * node.ndim)
        return self.format(node, index)

    def format_setting(self, value: Any, index: Index = None) -> Formula:
        """Return a bound or an exponent, which may be an expression, a number or an array."""
        is_expression = isinstance(value, cp.Expression)
        return self.format_operand(
            value if is_expression else cp.Constant(np.asarray(value, dtype=float)), index
        )

    def _is_uniform(self, node: Any) -> bool:
        """Return whether all entries of `node` have the same formula."""
        if node.size == 1 or self.symbols.get_number(node) is not None:
            return True
        is_entrywise = nodes.is_elementwise(node) or nodes.is_outer_product(node)
        is_layout = get_class_name(node) in ("reshape", "transpose")
        return (is_entrywise or is_layout) and all(map(self._is_uniform, node.args))

    def _get_number(self, node: Any) -> float | None:
        """Return the value of a uniform expression that contains only unnamed numbers, and otherwise None."""
        node = strip_layout(node)
        if isinstance(node, Leaf):
            return self.symbols.get_number(node)
        if get_class_name(node) not in {*nodes.ARITHMETIC, "Sum"} or not node.is_constant():
            return None
        if any(self._get_number(argument) is None for argument in node.args):
            return None
        with np.errstate(all="ignore"):
            return float(np.ravel(node.value)[0])

    def _format_entry(self, node: Any, index: tuple[Formula, ...]) -> Formula:
        kind, subscripts = get_class_name(node), _drop_unit_axes(index, node.shape)
        if (number := self._get_number(node)) is not None:
            return notation.format_rational(number)
        if not subscripts:
            return self._format_array(node)
        if (product := nodes.get_function_product(node)) is not None:
            return self._format_function_value(product, index)
        if nodes.is_elementwise(node):
            return self._format_elementwise(node, index)
        if nodes.changes_only_unit_axes(node):
            remaining = iter(subscripts)
            return self.format(
                node.args[0], tuple(next(remaining) if size > 1 else ZERO for size in node.args[0].shape)
            )
        if kind == "transpose" and node.ndim == 2:
            return self.format(node.args[0], index[::-1])
        if nodes.is_outer_product(node):
            return notation.format_scaled(self.format(node.args[0], index), self.format(node.args[1], index))
        if nodes.is_axis_reduction(node):
            return self._format_axis_reduction(node, subscripts[0])
        if (inner_index := self._compose_index(node, index)) is not None:
            return self.format(node.args[0], inner_index)
        formula = self._format_array(node)
        if isinstance(node, Leaf) and formula.terms[:1] == (ONE,):
            return notation.format_sum([ONE, notation.format_subscript(formula.terms[1], *subscripts)])
        if formula.text.endswith("ᵀ") and formula.precedence == notation.POWER:
            return notation.format_subscript(notation.format_transpose(formula), *subscripts[::-1])
        return notation.format_subscript(formula, *subscripts)

    def _format_array(self, node: Any) -> Formula:
        kind = get_class_name(node)
        if node.size == 1 and (number := self._get_number(node)) is not None:
            return notation.format_rational(number)
        if isinstance(node, Leaf):
            return self.symbols.get_symbol(node)
        if (product := nodes.get_function_product(node)) is not None:
            return self._format_function_value(product, None)
        if kind == "broadcast_to" and node.ndim == 2 and node.size > node.args[0].size:
            vector = self.format(strip_layout(node))
            if node.args[0].shape[-1] == 1:
                return notation.format_product(self.format(node.args[0]), notation.format_transpose(ONES))
            return notation.format_product(
                ONES, vector if _is_row(strip_layout(node)) else notation.format_transpose(vector)
            )
        if nodes.is_elementwise(node):
            return self._format_elementwise(node, None)
        if nodes.changes_only_unit_axes(node):
            formula = self.format(node.args[0])
            return notation.format_transpose(formula) if _is_row(node) != _is_row(node.args[0]) else formula
        if nodes.is_axis_reduction(node):
            inner, (free_index,) = self.bind_indices([node.size], 1 - node.axis % 2)
            entries = fill_template(
                "({})", r"\left({}\right)", inner._format_axis_reduction(node, free_index)
            )
            column = notation.format_subscript(entries, free_index)
            return notation.format_transpose(column) if _is_row(node) else column
        if kind in nodes.REDUCTIONS and node.size == 1:
            return self._format_full_reduction(node)
        if kind == "MulExpression":
            return self._format_matrix_product(*node.args)
        if nodes.get_keys(node) is not None:
            return self._format_selection(node)
        return self._format_atom(node)

    def _format_atom(self, node: Any) -> Formula:
        kind = get_class_name(node)
        if kind == "indicator":
            from convexlearn.display.conditions import format_constraint

            return format_call(
                kind, *(format_constraint(constraint, self.symbols) for constraint in node.args)
            )
        if kind == "QuadForm":
            vector = self.format(node.args[0])
            return self._format_quadratic_form(vector, self.format(node.args[1]))
        parts = [self.format(argument) for argument in node.args]
        match kind:
            case "normNuc":
                return notation.format_norm(parts[0], "*")
            case "transpose" if node.ndim <= 2:
                return notation.format_transpose(parts[0]) if node.ndim == 2 else parts[0]
            case "reshape" if node.ndim == 1:
                return format_call(
                    "vec", notation.format_transpose(parts[0]) if node.order == "C" else parts[0]
                )
            case "reshape":
                return format_call(kind, parts[0], *map(notation.format_number, node.shape))
            case "Hstack" | "Vstack":
                if kind == "Vstack":
                    is_vector = [argument.ndim == 1 and argument.size > 1 for argument in node.args]
                    parts = [
                        notation.format_transpose(p) if flag else p
                        for p, flag in zip(parts, is_vector, strict=True)
                    ]
                separator = "," if kind == "Hstack" else ";"
                return fill_template("[{}]", r"\left[{}\right]", notation.join_formulas(parts, separator))
        parts += [self.format_setting(getattr(node, name)) for name in _SETTINGS.get(kind, [])]
        if kind in ("diag_mat", "diag_vec") and node.k:
            parts.append(notation.format_number(node.k))
        if getattr(node, "axis", None) is not None and node.args[0].ndim > 1:
            parts.append(notation.format_text(f"axis={node.axis}"))
        return format_call(_CALL_NAMES.get(kind, kind.lower()), *parts)

    def _format_quadratic_form(self, vector: Formula, matrix: Formula, is_trace: bool = False) -> Formula:
        """Return vᵀKv or tr(VᵀKV). A long v is defined in the legend, so that it is printed once."""
        vector = vector.drop_sign()
        if len(vector.text) > _MAX_REPEATED_LENGTH:
            vector = self.symbols.define_abbreviation(vector, is_matrix=is_trace)
        form = notation.format_product(
            notation.format_product(notation.format_transpose(vector), matrix), vector
        )
        return format_call("tr", form) if is_trace else form

    def _format_elementwise(self, node: Any, index: Index) -> Formula:
        kind = get_class_name(node)
        if kind == "AddExpression":
            return self._format_addition(node, index)
        if kind in nodes.ARITHMETIC:
            return self._format_multiplication(node, index)
        if kind in nodes.BROADCASTS | nodes.WRAPPERS:
            return self.format(node.args[0], index)
        parts = [self.format_operand(argument, index) for argument in node.args]
        first, is_array = parts[0], index is None and not self._is_uniform(node.args[0])
        multiply = notation.format_elementwise if is_array else notation.format_scaled
        match kind:
            case "Power":
                return notation.format_power(first, self._format_exponent(node.p))
            case "abs":
                return notation.format_absolute(first)
            case "maximum" | "minimum":
                return format_call(kind[:3], *sorted(parts, key=lambda part: part != ZERO))
            case "logistic":
                return format_call("log", notation.format_sum([ONE, format_call("exp", first)]))
            case "log1p":
                return format_call("log", notation.format_sum([ONE, first]))
            case "entr":
                return -multiply(first, format_call("log", first))
            case "rel_entr" | "kl_div":
                ratio = first if parts[1] == ONE else notation.format_quotient(*parts)
                entropy = multiply(first, format_call("log", ratio))
                return entropy if kind == "rel_entr" else notation.format_sum([entropy, -first, parts[1]])
        parts += [self.format_setting(getattr(node, name), index) for name in _SETTINGS.get(kind, [])]
        return format_call(_CALL_NAMES.get(kind, kind.lower()), *parts)

    def _format_exponent(self, exponent: Any) -> Formula:
        """Return an exponent. A number stays a number, even if `names` gives its value a name."""
        return (
            notation.format_number(exponent.value.item())
            if nodes.has_array(exponent)
            else self.format(exponent)
        )

    def _format_addition(self, node: Any, index: Index) -> Formula:
        """Return a sum, with its numbers added up at the position of the first."""
        terms: list[Formula] = []
        total, total_position = 0.0, None
        if trace := nodes.match_trace_form(node):
            return self._format_quadratic_form(
                self._format_factor(trace[0]), self.format(trace[1]), is_trace=True
            )
        for summand, is_function_value in nodes.split_function_values(node):
            if is_function_value:
                terms.append(self._format_function_value(summand, index))
            elif (number := self._get_number(summand)) is None:
                terms.append(self.format_operand(summand, index))
            else:
                total, total_position = (
                    total + number,
                    len(terms) if total_position is None else total_position,
                )
        terms.insert(total_position or 0, notation.format_rational(total))
        return notation.format_sum(terms)

    def _collect_factors(self, node: Any) -> tuple[float, float, list[Any]]:
        """Return a product as its numeric numerator, its numeric denominator and its other factors."""
        kind = get_class_name(node)
        if (number := self._get_number(node)) is not None:
            return number, 1.0, []
        if kind in ("NegExpression", "multiply", "Promote"):
            numerators, denominators, factors = zip(*map(self._collect_factors, node.args), strict=True)
            sign = -1 if kind == "NegExpression" else 1
            return (
                sign * math.prod(numerators),
                math.prod(denominators),
                [f for group in factors for f in group],
            )
        if kind == "DivExpression" and (divisor := self._get_number(node.args[1])):
            numerator, denominator, others = self._collect_factors(node.args[0])
            return numerator, denominator * divisor, others
        return 1.0, 1.0, [node]

    def _format_multiplication(self, node: Any, index: Index) -> Formula:
        """Return a product, quotient or negation as: number, constant scalars, variable scalars, arrays."""
        numerator, denominator, factors = self._collect_factors(node)
        is_quotient = len(factors) == 1 and get_class_name(factors[0]) == "DivExpression"
        if is_quotient and numerator and (multiple := denominator / numerator).is_integer():
            top, bottom = (self.format_operand(argument, index) for argument in factors[0].args)
            return notation.format_quotient(top, notation.format_multiple(multiple, bottom))
        formulas = [(factor, self.format_operand(factor, index)) for factor in factors]
        scalars = [pair for pair in formulas if self._is_uniform(pair[0])]
        parts = [formula for _, formula in sorted(scalars, key=lambda pair: not pair[0].is_constant())]
        arrays = [formula for factor, formula in formulas if not self._is_uniform(factor)]
        parts += [reduce(notation.format_elementwise, arrays)] if arrays and index is None else arrays
        product = reduce(lambda right, left: notation.format_scaled(left, right), parts[::-1] or [ONE])
        return notation.format_multiple(numerator / denominator, product, prefer_fraction=denominator != 1)

    def _format_full_reduction(self, node: Any) -> Formula:
        kind, argument = get_class_name(node), node.args[0]
        if kind in ("Pnorm", "norm1", "norm_inf", "quad_over_lin"):
            return self._format_norm(node)
        while get_class_name(argument) == "reshape":
            argument = argument.args[0]
        operator = "sum" if kind == "log_sum_exp" else kind.lower()
        if self._is_uniform(argument) and kind != "log_sum_exp":
            return notation.format_multiple(
                argument.size if kind == "Sum" else 1, self.format_operand(argument)
            )
        if argument.size not in argument.shape or nodes.needs_indices(argument):
            inner, index = self.bind_indices(argument.shape, nodes.find_first_axis(argument))
            body, subscripts = inner.format(argument, index), _drop_unit_axes(index, argument.shape)
        else:
            body, subscripts = self.format(argument), ()
        if kind == "log_sum_exp":
            return format_call(
                "log", notation.format_reduction(operator, format_call("exp", body), *subscripts)
            )
        if kind == "Sum" or subscripts:
            return notation.format_reduction(operator, body, *subscripts)
        return format_call(operator, body)

    def _format_axis_reduction(self, node: Any, free_index: Formula) -> Formula:
        kind, axis = get_class_name(node), node.axis % 2
        if kind in ("Pnorm", "norm1", "norm_inf", "quad_over_lin"):
            return self._apply_norm(node, self.format_slice(node.args[0], axis, free_index), "2")
        inner, (bound_index,) = self.bind_indices([node.args[0].shape[axis]], axis)
        body = inner.format(node.args[0], (free_index, bound_index) if axis else (bound_index, free_index))
        if node.args[0].shape[axis] == 1:
            return body
        if kind == "log_sum_exp":
            return format_call("log", notation.format_reduction("sum", format_call("exp", body), bound_index))
        return notation.format_reduction(kind.lower(), body, bound_index)

    def format_slice(self, matrix: Any, axis: int, free_index: Formula) -> Formula:
        """Return the vector that runs along `axis` of a matrix at `free_index` of the other axis."""
        is_stack = get_class_name(matrix) == ("Hstack" if axis else "Vstack")
        if is_stack and all(part.size == matrix.shape[1 - axis] for part in matrix.args):
            return notation.format_tuple(self.format(part, (free_index,) * part.ndim) for part in matrix.args)
        return notation.format_subscript(
            self.format(matrix), *((free_index, COLON) if axis else (COLON, free_index))
        )

    def _format_norm(self, node: Any) -> Formula:
        argument = node.args[0]
        while get_class_name(argument) == "reshape":
            argument = argument.args[0]
        is_euclidean = _get_norm_order(node) == "2"
        if is_euclidean and isinstance(argument, FunctionWeights):
            self.symbols.get_symbol(argument)
            return self._apply_norm(node, self.symbols.get_function_symbol(argument), "2")
        if is_euclidean and (product := nodes.match_implicit_product(argument)):
            coefficients, gram = self._format_factor(product[0]), self.format(product[1])
            squared = self._format_quadratic_form(coefficients, gram, product[0].size not in product[0].shape)
            is_squared = get_class_name(node) == "quad_over_lin"
            return (
                self._format_divided(squared, node.args[1])
                if is_squared
                else notation.format_power(squared, _ONE_HALF)
            )
        if get_class_name(node) in ("norm1", "quad_over_lin") and nodes.needs_indices(argument):
            inner, index = self.bind_indices(argument.shape, nodes.find_first_axis(argument))
            entry, subscripts = inner.format(argument, index), _drop_unit_axes(index, argument.shape)
            if not is_euclidean:
                return notation.format_reduction("sum", notation.format_absolute(entry), *subscripts)
            return self._format_divided(
                notation.format_reduction("sum", notation.format_power(entry, TWO), *subscripts), node.args[1]
            )
        formula = self.format(argument)
        if argument.size == 1:
            if get_class_name(node) == "quad_over_lin":
                return self._format_divided(notation.format_power(formula, TWO), node.args[1])
            return notation.format_absolute(formula)
        if argument.size in argument.shape:
            return self._apply_norm(node, formula, "2")
        return self._apply_norm(node, formula if is_euclidean else format_call("vec", formula), "F")

    def _apply_norm(self, node: Any, formula: Formula, euclidean_subscript: str) -> Formula:
        order = _get_norm_order(node)
        norm = notation.format_norm(formula, euclidean_subscript if order == "2" else order)
        if get_class_name(node) != "quad_over_lin":
            return norm
        return self._format_divided(notation.format_power(norm, TWO), node.args[1])

    def _format_divided(self, squared: Formula, divisor: Any) -> Formula:
        # The divisor 1 of sum_squares is not the user's, so it never takes a name.
        if nodes.has_array(divisor) and divisor.value == 1:
            return squared
        if number := self._get_number(divisor):
            return notation.format_multiple(1 / number, squared, prefer_fraction=True)
        return notation.format_quotient(squared, self.format(divisor))

    def _format_matrix_product(self, left: Any, right: Any) -> Formula:
        if left.ndim == right.ndim == 1:
            if nodes.needs_indices(left) or nodes.needs_indices(right):
                inner, index = self.bind_indices(left.shape, max(map(nodes.find_first_axis, (left, right))))
                body = notation.format_scaled(inner.format(left, index), inner.format(right, index))
                return notation.format_reduction("sum", body, *index)
            for uniform, other in ((left, right), (right, left)):
                if self._is_uniform(uniform):
                    total = notation.format_reduction("sum", self.format(other))
                    return notation.format_scaled(self.format_operand(uniform), total)
        if left.ndim == 1 and right.ndim == 2:
            return notation.format_product(notation.format_transpose(self.format(right)), self.format(left))
        return notation.format_product(self._format_left_factor(left), self._format_factor(right))

    def _format_factor(self, node: Any) -> Formula:
        """Return a factor of a matrix product. One that needs indices is defined entry by entry in the legend."""
        if not nodes.needs_indices(node) or nodes.is_outer_product(node) or self._is_uniform(node):
            return self.format(node)
        inner, index = Formatter(self.symbols).bind_indices(node.shape, nodes.find_first_axis(node))
        subscripts = _drop_unit_axes(index, node.shape)
        symbol = self.symbols.define_abbreviation(inner.format(node, index), len(subscripts) > 1, subscripts)
        return notation.format_transpose(symbol) if _is_row(node) else symbol

    def _format_left_factor(self, node: Any) -> Formula:
        if node.ndim != 1:
            return self.format(node)
        if get_class_name(node) == "MulExpression" and node.args[0].ndim == 1:
            return notation.format_product(self._format_left_factor(node.args[0]), self.format(node.args[1]))
        return notation.format_transpose(self.format(node))

    def _format_function_value(self, product: Any, index: Index, key: Any = None) -> Formula:
        """Return f(X), its entry f(xᵢ) or fⱼ(xᵢ), or f at the rows that `key` selects."""
        features, weights = product.args
        self.symbols.get_symbol(weights)
        function, rows = self.symbols.get_function_symbol(weights), weights.get_rows(features)
        if key is not None:
            points = self.symbols.find_user_symbol(rows, key) or notation.format_subscript(
                self.symbols.get_points_symbol(rows), self._format_key(key, rows.shape[0])
            )
            return notation.format_application(function, points)
        points = self.symbols.get_points_symbol(rows)
        if index is not None:
            row_index, *output_index = index[len(index) - product.ndim :]
            letter = points.text.lower()
            if points.text in tuple("XZUV") and not self.symbols.is_taken(letter):
                points = Formula(letter, letter)
            points = notation.format_subscript(points, *_drop_unit_axes([row_index], product.shape[:1]))
            function = notation.format_subscript(function, *_drop_unit_axes(output_index, product.shape[1:]))
        return notation.format_application(function, points)

    def _format_selection(self, node: Any) -> Formula:
        source, keys = node.args[0], nodes.get_keys(node)
        assert keys is not None
        product = nodes.get_function_product(source)
        if product is not None and len(keys) == 1 and (isinstance(keys[0], slice) or np.ndim(keys[0]) == 1):
            return self._format_function_value(product, None, keys[0])
        if node.size == 1 and (index := self._compose_index(node, (ZERO,) * node.ndim)) is not None:
            return self.format(source, index)
        if len(keys) > source.ndim or any(key is None or key is Ellipsis or np.ndim(key) > 1 for key in keys):
            subscripts = [self._format_key(key, source.size, resolve=False) for key in keys]
        else:
            keys += (slice(None),) * (source.ndim - len(keys))
            subscripts = [self._format_key(key, size) for key, size in zip(keys, source.shape, strict=True)]
        return notation.format_subscript(self.format(source), *subscripts)

    def _format_key(self, key: Any, axis_length: int, resolve: bool = True) -> Formula:
        """Return one element of an index key. Slices are half-open, as in Python."""
        if key is None or key is Ellipsis:
            return notation.format_text("None" if key is None else "…")
        if isinstance(key, slice):
            ends = (key.start, key.stop, key.step)
            if resolve and key != slice(None) and (key.step or 1) > 0:
                start, stop, step = key.indices(axis_length)
                ends = (start, stop, None if step == 1 else step)
            span = ":".join("" if end is None else str(end) for end in ends).removesuffix(":")
            return Formula(span.replace("-", "−"), span.replace(":", "{:}"))
        indices = np.asarray(key)
        if indices.ndim == 0:
            return notation.format_number(int(indices) % axis_length if resolve else int(indices))
        is_mask = indices.dtype == bool and indices.ndim == 1
        return self.symbols.get_index_symbol(np.flatnonzero(indices) if is_mask else indices, axis_length)

    def _compose_index(self, node: Any, index: tuple[Formula, ...]) -> Index:
        """Return the index into the argument of an index node that gives its entry at `index`, if it is simple."""
        keys, shape = nodes.get_keys(node), node.args[0].shape if node.args else ()
        if keys is None or not 0 < len(shape) <= 2 or any(key is None or key is Ellipsis for key in keys):
            return None
        if any(np.ndim(key) > 1 or (isinstance(key, slice) and key.step not in (None, 1)) for key in keys):
            return None
        composed, axis = [], 0
        for key, size in zip((*keys, slice(None)), shape, strict=False):
            if not isinstance(key, slice) and np.ndim(key) == 0:
                composed.append(self._format_key(key, size))
                continue
            # Two index arrays share one axis of the result.
            position, axis = index[min(axis, len(index) - 1)], axis + 1
            selected = range(size)[key] if isinstance(key, slice) else np.arange(size)[np.asarray(key)]
            if len(selected) == 1:
                composed.append(notation.format_number(int(selected[0])))
            elif isinstance(selected, range) or (np.diff(selected) == 1).all():
                composed.append(_shift_index(position, int(selected[0])))
            else:
                composed.append(notation.format_subscript(self._format_key(key, size), position))
        return tuple(composed)


def _shift_index(index: Formula, offset: int) -> Formula:
    """Return index + offset, merged with any offset that `index` already has."""
    base, _, previous = index.text.rpartition("+")
    if index.text.isdigit():
        return notation.format_number(int(index.text) + offset)
    if previous.isdigit() and base:
        index, offset = Formula(base, index.latex.rpartition("+")[0]), offset + int(previous)
    return Formula(f"{index.text}+{offset}", f"{index.latex}+{offset}", PRODUCT) if offset else index


def _drop_unit_axes(index: Sequence[Formula], shape: Sequence[int]) -> tuple[Formula, ...]:
    return tuple(subscript for subscript, size in zip(index, shape, strict=True) if size > 1)


def _is_row(node: Any) -> bool:
    return node.ndim == 2 and node.shape[0] == 1 < node.shape[1]


def _get_norm_order(node: Any) -> str:
    if node.args[0].size == 1:
        return "2"  # CVXPY builds every norm of a single entry as norm1.
    return {"norm1": "1", "norm_inf": "∞", "quad_over_lin": "2"}.get(
        get_class_name(node)
    ) or f"{float(node.p):g}"
