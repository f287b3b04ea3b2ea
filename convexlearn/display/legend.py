"""The declarations of the symbols that a view uses."""

from itertools import filterfalse
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexlearn.display import notation
from convexlearn.display.arrays import get_uniform_value, is_difference_matrix, is_numeric, is_one_hot
from convexlearn.display.notation import ELLIPSIS, Formula, fill_template, format_number
from convexlearn.display.symbols import Symbol, Symbols
from convexlearn.function import FunctionWeights

#: With `values=True`, longer vectors are abbreviated and larger matrices show only their shape.
MAX_PRINTED_LENGTH = 12
_INPUT_SPACE = Formula("𝒳", r"\mathcal{X}")
_FEATURE_SPACE = Formula("ℋ", r"\mathcal{H}")


def format_function_definitions(symbols: Symbols) -> list[Formula]:
    """Return the definition of each function formatted so far, with the name of its kernel."""
    definitions = []
    for symbol in symbols.used_functions:
        weights = symbol.source
        w, kernel = symbols.get_symbol(weights), weights.points.kernel.name
        feature_map = _add_suffix(notation.format_name("phi"), w)
        x = Formula("x", "x")
        features = x if kernel == "linear" else notation.format_application(feature_map, x)
        terms = [notation.format_product(notation.format_transpose(w), features)]
        if not weights.intercept.is_constant():
            terms.append(symbols.get_symbol(weights.intercept))
        equation = fill_template("{}(x) = {}", "{}(x) = {}", symbol.formula, notation.format_sum(terms))
        parts = [equation]
        if any(other.source is weights.features for other in symbols.used):
            points = symbols.get_points_symbol(weights.points.rows)
            rows = points if kernel == "linear" else notation.format_application(feature_map, points)
            parts.append(fill_template("{} = {}", "{} = {}", symbols.get_symbol(weights.features), rows))
        definitions.append(notation.join_formulas([*parts, notation.format_text(f"{kernel} kernel")]))
    return definitions


def format_abbreviations(symbols: Symbols) -> list[Formula]:
    """Return the definition of each abbreviation, and of each matrix S or D by its action on a vector."""
    equations = [(left, formula) for formula, (_, left) in symbols.definitions.items()]
    x = notation.format_name(next(filterfalse(symbols.is_taken, "xvzs"), "x"))
    for symbol in filter(_is_selection, list(symbols.used)):
        indices = sp.csr_array(symbol.source).nonzero()[1]
        if (np.diff(indices) == 1).all():
            key = Formula(f"{indices[0]}:{indices[-1] + 1}", f"{indices[0]}{{:}}{indices[-1] + 1}")
        else:
            key = symbols.get_index_symbol(indices, symbol.source.shape[1])
        equations.append((notation.format_product(symbol.formula, x), notation.format_subscript(x, key)))
    equations += [_define_difference(symbol, x) for symbol in filter(_is_difference, symbols.used)]
    return [fill_template("{} = {}", "{} = {}", *sides) for sides in equations]


def _define_difference(symbol: Symbol, x: Formula) -> tuple[Formula, Formula]:
    """Return the two sides of (Dx)ᵢ = xᵢ₊₁ − xᵢ, or of its analog for a higher order."""
    i, first_row = Formula("i", "i"), sp.csr_array(symbol.source)[[0]].sorted_indices()
    indices = [i, *(Formula(f"i+{offset}", f"i+{offset}") for offset in range(1, first_row.nnz))]
    terms = [
        notation.format_multiple(coefficient, notation.format_subscript(x, index))
        for coefficient, index in zip(first_row.data.tolist(), indices, strict=True)
    ]
    product = notation.format_product(symbol.formula, x)
    return notation.format_subscript(product, i), notation.format_sum(terms[::-1])


def _is_difference(symbol: Symbol) -> bool:
    return symbol.formula.text.startswith("D") and is_difference_matrix(symbol.source)


def _is_selection(symbol: Symbol) -> bool:
    return symbol.formula.text.startswith("S") and sp.issparse(symbol.source) and is_one_hot(symbol.source)


def _add_suffix(base: Formula, weights: Formula) -> Formula:
    """Return `base` with the subscript of the symbol of `weights`, such as φ_g for w_g."""
    if not weights.text.startswith("w") or not weights.has_subscript:
        return base
    return Formula(base.text + weights.text[1:], weights.latex.replace("w", base.latex, 1))


def format_declarations(symbols: Symbols, values: bool) -> dict[str, list[Formula]]:
    """Return the declaration of each leaf formatted so far, by heading."""
    declarations: dict[str, list[Formula]] = {"variables": [], "parameters": [], "data": []}
    defined_ids = {id(function.source.features) for function in symbols.used_functions}
    for symbol in symbols.used:
        if _is_selection(symbol) or _is_difference(symbol) or id(symbol.source) in defined_ids:
            continue
        is_variable, is_parameter = (
            isinstance(symbol.source, cp.Variable),
            isinstance(symbol.source, cp.Parameter),
        )
        heading = "variables" if is_variable else "parameters" if is_parameter else "data"
        declarations[heading].append(_format_declaration(symbol, values and not is_variable))
    return declarations


def _format_declaration(symbol: Symbol, values: bool) -> Formula:
    source, formula = symbol.source, symbol.formula
    if values and (entries := _format_entries(source)):
        formula = fill_template("{} = {}", "{} = {}", formula, entries)
        if max(source.shape, default=0) <= MAX_PRINTED_LENGTH:
            return formula
    elif not isinstance(source, cp.Expression) and (value := get_uniform_value(source)) is not None:
        entry = format_number(value)
        entries = notation.format_tuple([entry, ELLIPSIS, entry]) if source.size > 1 else entry
        formula = fill_template("{} = {}", "{} = {}", formula, entries)
        if not source.ndim:
            return formula
    return fill_template("{} ∈ {}", r"{} \in {}", formula, _format_domain(symbol))


def _format_domain(symbol: Symbol) -> Formula:
    source = symbol.source
    if isinstance(source, FunctionWeights) and source.features.is_implicit:
        return notation.format_space(source.shape[1:], _FEATURE_SPACE)
    if not isinstance(source, cp.Expression) and not is_numeric(source):
        return notation.format_space(source.shape[:1], _INPUT_SPACE)
    if symbol.axis_length is None:
        return notation.format_space(source.shape)
    last = symbol.axis_length - 1
    members = (
        [*map(format_number, range(last + 1))] if last < 3 else [notation.ZERO, ELLIPSIS, format_number(last)]
    )
    return notation.format_space(
        source.shape, fill_template("{{}}", r"\{{}\}", notation.join_formulas(members))
    )


def _format_entries(source: Any) -> Formula | None:
    """Return the entries of a leaf or array, or None if it has no value or is too large."""
    ndim = len(source.shape)
    if ndim > 2 or (ndim == 2 and max(source.shape) > MAX_PRINTED_LENGTH):
        return None
    array = source.value if isinstance(source, cp.Expression) else source
    if array is None or not is_numeric(array if sp.issparse(array) else np.asarray(array)):
        return None
    array = array.toarray() if sp.issparse(array) else np.asarray(array)
    if ndim != 1:
        return notation.format_matrix(array) if ndim else format_number(array.item())
    if len(array) <= MAX_PRINTED_LENGTH:
        return notation.format_tuple(map(format_number, array.tolist()))
    return notation.format_tuple(
        [*map(format_number, array[:3].tolist()), ELLIPSIS, format_number(array[-1].item())]
    )
