"""The table of symbols for a problem's variables, parameters, functions and data."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexlearn.cvxpy_internals import get_given_name
from convexlearn.display import notation
from convexlearn.display.arrays import ArrayTable, get_diagonal, get_uniform_value
from convexlearn.display.conventions import suggest_array_names, suggest_variable_names
from convexlearn.display.nodes import Leaf, has_array, iterate_nodes
from convexlearn.display.notation import Formula, format_name
from convexlearn.function import Function, FunctionWeights
from convexlearn.problems.constants import Features, Gram

#: The default letters of each kind of symbol, in order of use.
_LETTERS = {
    "variable": "xzuv",
    "parameter": "pq",
    "data": "acdgh",
    "points": "XZUV",
    "indices": "IJLMN",
    "abbreviation": "uvz",
}


@dataclass(eq=False)
class Symbol:
    """A symbol and the `source` that it denotes: a CVXPY leaf, an array, or the weights of a function."""

    formula: Formula
    source: Any
    #: For an array of indices, the length of the indexed axis.
    axis_length: int | None = None


class Symbols:
    """Assigns a distinct symbol to each leaf: the name in `names`, its own name, or a conventional letter.

    Parameters
    ----------
    roots : iterable of objectives, expressions and constraints
        They determine the conventional letters. Leaves from other expressions can be formatted too.
    names : dict, optional
        As in `show`.

    Attributes
    ----------
    used, used_functions : dict
        The symbols formatted so far, as keys in order of first use.
    definitions : dict
        For each abbreviated formula, its symbol and the left side of its definition.
    """

    def __init__(self, roots: Iterable[Any], names: Mapping[str, Any] | None = None) -> None:
        self.used: dict[Symbol, None] = {}
        self.used_functions: dict[Symbol, None] = {}
        self.definitions: dict[Formula, tuple[Formula, Formula]] = {}
        self._by_id: dict[int, Symbol] = {}
        self._functions: dict[int, Symbol] = {}
        self._formulas: dict[int, tuple[Any, Formula]] = {}
        self._arrays = ArrayTable[Symbol]()
        self._named_constants: dict[str, ArrayTable[Symbol]] = {}
        self._user_arrays = ArrayTable[Symbol]()
        self._user_symbols: dict[Symbol, str] = {}
        self._taken: set[str] = set()
        self._letters: dict[str, Iterator[str]] = {}

        nodes = list(iterate_nodes(roots))
        leaves = [node for node in nodes if isinstance(node, Leaf)]
        self._reserved = {format_name(get_given_name(leaf)).text for leaf in leaves}
        if any(has_array(leaf) and _is_scaled_identity(leaf.value) for leaf in leaves):
            self._reserved.add("I")
        self._add_user_names({} if names is None else names)
        self._add_functions([leaf for leaf in leaves if isinstance(leaf, FunctionWeights)])
        self._add_named_leaves(leaves)
        for name, array in suggest_array_names(nodes):
            if self._is_free(name) and not self._arrays.find_related(array):
                self._arrays.add(array, self._create_symbol(name, array))
        for name, variable in suggest_variable_names(nodes):
            if self._is_free(name) and id(variable) not in self._by_id:
                self._by_id[id(variable)] = self._create_symbol(name, variable)

    def _add_user_names(self, names: Mapping[str, Any]) -> None:
        if not isinstance(names, Mapping) or not all(
            isinstance(name, str) and name.strip() for name in names
        ):
            raise TypeError(
                'names must be a dict from non-empty strings to arrays, such as {"X": X, "y": y}.'
            )
        for name, source in names.items():
            if isinstance(source, Function):
                symbol = self._functions[id(source.w)] = self._create_symbol(name, source.w)
            elif isinstance(source, Leaf) and not has_array(source):
                symbol = self._by_id[id(source)] = self._create_symbol(name, source)
            else:
                array = _convert_to_array(name, source)
                symbol = self._create_symbol(name, array)
                # A Boolean mask is printed as the indices that it selects.
                for key in (
                    [array, np.flatnonzero(array)] if array.dtype == bool and array.ndim == 1 else [array]
                ):
                    self._user_arrays.add(key, symbol)
                    self._arrays.add(key, symbol)
            self._user_symbols[symbol] = name

    def _add_functions(self, all_weights: list[FunctionWeights]) -> None:
        """Name each function and its points. Functions that share a name are numbered, with their leaves."""
        name_counts, numbers = Counter(weights.function_name for weights in all_weights), Counter[str]()
        for weights in all_weights:
            name = weights.function_name
            if name_counts[name] > 1 and id(weights) not in self._functions:
                numbers[name] += 1
                for leaf in (weights, weights.intercept, weights.features, weights.features.gram):
                    if id(leaf) not in self._by_id and not has_array(leaf):
                        self._by_id[id(leaf)] = self._create_symbol(
                            f"{get_given_name(leaf)}{numbers[name]}", leaf
                        )
                name += str(numbers[name])
            if id(weights) not in self._functions:
                self._functions[id(weights)] = self._create_symbol(name, weights)
            self._find_or_add_array(weights.points.rows, "points")

    def _add_named_leaves(self, leaves: list[Any]) -> None:
        """Name the leaves that have a name. Gram matrices that share one are numbered."""
        parts = [part for leaf in leaves for part in _get_parts(leaf) if id(part) not in self._by_id]
        grams = {id(part): part for part in parts if isinstance(part, Gram)}
        name_counts, numbers = Counter(gram.name() for gram in grams.values()), Counter[str]()
        for gram in grams.values():
            if name_counts[gram.name()] > 1:
                numbers[gram.name()] += 1
                self._by_id[id(gram)] = self._create_symbol(f"{gram.name()}{numbers[gram.name()]}", gram)
        for part in parts:
            if get_given_name(part):
                self._find_or_add_leaf(part)

    def _is_free(self, name: str) -> bool:
        text = format_name(name).text
        return text not in self._taken and text not in self._reserved

    def _create_symbol(self, name: str, source: Any) -> Symbol:
        formula = format_name(name)
        if formula.text in self._taken:
            primed = Formula(formula.text + "′", f"{{{formula.latex}}}'", has_word=formula.has_word)
            numbered = (
                notation.format_subscript(formula, notation.format_number(k)) for k in count(len(self._taken))
            )
            formula = (
                primed
                if primed.text not in self._taken
                else next(f for f in numbered if f.text not in self._taken)
            )
        self._taken.add(formula.text)
        return Symbol(formula, source)

    def _choose_letter(self, kind: str, is_matrix: bool) -> str:
        letters = _LETTERS[kind].upper() if is_matrix else _LETTERS[kind]
        candidates = (f"{letter}{suffix or ''}" for suffix in count() for letter in letters)
        return next(filter(self._is_free, self._letters.setdefault(letters, candidates)))

    def _find_or_add_array(self, array: Any, kind: str) -> Symbol:
        if not self._arrays.find_equal(array):
            self._arrays.add(array, self._create_symbol(self._choose_letter(kind, array.ndim > 1), array))
        return self._arrays.find_equal(array)[0]

    def _find_or_add_leaf(self, leaf: Any) -> Symbol:
        """Return the symbol of any leaf but an unnamed array."""
        name = get_given_name(leaf)
        if has_array(leaf):
            namesakes = self._named_constants.setdefault(name, ArrayTable())
            if found := self._user_arrays.find_equal(leaf.value) or namesakes.find_equal(leaf.value):
                return found[0]
            symbol = self._create_symbol(name, leaf.value)
            namesakes.add(leaf.value, symbol)
            if get_uniform_value(leaf.value) is None:
                self._arrays.add(leaf.value, symbol)
            return symbol
        if id(leaf) not in self._by_id:
            if isinstance(leaf, Features) and leaf.gram is not None and leaf.gram.terms:
                name = "Phi"
            kind = "variable" if isinstance(leaf, cp.Variable) else "parameter"
            self._by_id[id(leaf)] = self._create_symbol(
                name or self._choose_letter(kind, leaf.ndim > 1), leaf
            )
        return self._by_id[id(leaf)]

    def _record_use(self, symbol: Symbol) -> Formula:
        self.used[symbol] = None
        return symbol.formula

    def get_number(self, leaf: Any) -> float | None:
        """Return the real value that all entries of an unnamed constant share. None for any other leaf."""
        if not has_array(leaf) or get_given_name(leaf):
            return None
        value = get_uniform_value(leaf.value)
        is_number = value is not None and not isinstance(value, complex)
        return float(value) if is_number and not self._user_arrays.find_equal(leaf.value) else None

    def get_symbol(self, leaf: Any) -> Formula:
        """Return the formula of a leaf. An unnamed array may be a formula in another, such as Xᵀ or 1 − Y."""
        if id(leaf) not in self._formulas:
            self._formulas[id(leaf)] = leaf, self._format_leaf(leaf)
        return self._formulas[id(leaf)][1]

    def _format_leaf(self, leaf: Any) -> Formula:
        if isinstance(leaf, Gram) and leaf.terms and id(leaf) not in self._by_id:
            return notation.format_sum(
                notation.format_multiple(weight, self.get_symbol(K)) for weight, K in leaf.terms
            )
        if not has_array(leaf) or get_given_name(leaf):
            return self._record_use(self._find_or_add_leaf(leaf))
        if leaf.ndim == 0 and not self._user_arrays.find_equal(leaf.value):
            return notation.format_number(leaf.value.item())
        return self._format_array(leaf.value)

    def _format_array(self, array: Any) -> Formula:
        if found := self._arrays.find_related(array):
            return found[1].format(self._record_use(found[0]))
        if array.ndim == 2 and 1 in array.shape and not sp.issparse(array):
            column = self._format_array(array.ravel())
            return column if array.shape[1] == 1 else notation.format_transpose(column)
        if _is_scaled_identity(array):
            return notation.format_multiple(array.diagonal()[0], Formula("I", "I"))
        if (diagonal := get_diagonal(array)) is not None:
            return notation.format_call("diag", self._format_array(diagonal))
        if array.ndim == 2 and not sp.issparse(array) and array.shape[0] == array.shape[1]:
            found = self._arrays.find_related(array[0])
            if found and np.array_equal(array, np.outer(array[0], array[0])) and not found[1].offset:
                vector = self._record_use(found[0])
                return notation.format_product(vector, notation.format_transpose(vector))
        return self._record_use(self._find_or_add_array(array, "data"))

    def get_index_symbol(self, indices: Any, axis_length: int) -> Formula:
        """Return the symbol of an array of indices into an axis of length `axis_length`."""
        symbol = self._find_or_add_array(indices, "indices")
        if indices.min(initial=0) >= 0 and np.shape(symbol.source) == indices.shape:
            symbol.axis_length = min(axis_length, symbol.axis_length or axis_length)
        return self._record_use(symbol)

    def get_points_symbol(self, rows: Any) -> Formula:
        """Return the symbol of the points at which a function is evaluated."""
        return self._record_use(self._find_or_add_array(rows, "points"))

    def find_user_symbol(self, rows: Any, key: Any) -> Formula | None:
        """Return the symbol that `names` gives to `rows[key]`, if any."""
        found = self._user_arrays.find_equal(rows[key]) if self._user_symbols else []
        return self._record_use(found[0]) if found else None

    def get_function_symbol(self, weights: FunctionWeights) -> Formula:
        """Return the symbol of the function with these weights."""
        if id(weights) not in self._functions:
            self._add_functions([weights])
        symbol = self._functions[id(weights)]
        self.used_functions[symbol] = None
        return symbol.formula

    def define_abbreviation(
        self, formula: Formula, is_matrix: bool, subscripts: Sequence[Formula] = ()
    ) -> Formula:
        """Return a symbol that the legend defines as `formula`, or whose entry at `subscripts` it defines so."""
        if formula not in self.definitions:
            symbol = self._create_symbol(self._choose_letter("abbreviation", is_matrix), None).formula
            self.definitions[formula] = symbol, notation.format_subscript(symbol, *subscripts)
        return self.definitions[formula][0]

    def reset_usage(self) -> None:
        """Keep the assigned symbols, but exclude everything formatted so far from the legend."""
        for records in (self.used, self.used_functions, self.definitions, self._formulas):
            records.clear()

    def is_taken(self, text: str) -> bool:
        """Return whether `text` is a symbol of the problem, and so unavailable as a bound variable."""
        return text in self._taken

    def list_unused_names(self) -> list[str]:
        """Return the keys of `names` that no formula has used."""
        used = self.used | self.used_functions
        return [name for symbol, name in self._user_symbols.items() if symbol not in used]


def _get_parts(leaf: Any) -> list[Any]:
    """Return the Gram matrices that a combination consists of, or else the leaf itself."""
    return [gram for _, gram in leaf.terms] if isinstance(leaf, Gram) and leaf.terms else [leaf]


def _is_scaled_identity(array: Any) -> bool:
    diagonal = get_diagonal(array)
    return diagonal is not None and not np.iscomplexobj(diagonal) and get_uniform_value(diagonal) is not None


def _convert_to_array(name: str, source: Any) -> Any:
    if isinstance(source, cp.Expression) and not has_array(source):
        raise TypeError(
            f"names[{name!r}] must be an array, a CVXPY leaf or a cl.Function, got a compound expression."
        )
    array = source.value if has_array(source) else source
    if sp.issparse(array):
        return sp.csr_array(array)
    try:
        return np.asarray(array, dtype=None if np.asarray(array).dtype.kind in "biufc" else float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"names[{name!r}] must be a numeric array, got {type(source).__name__}.") from error
