"""The expression walker's rules for leaves and affine atoms."""

import re
from collections.abc import Mapping
from functools import reduce
from itertools import count
from math import inf, prod
from operator import add
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexlearn.canonicalization.affine import Affine, Shape
from convexlearn.canonicalization.matrices import (
    LazyMultiple,
    is_plain_constant,
    match_lazy_multiple,
    to_entries,
)
from convexlearn.cvxpy_internals import get_declared_attributes, get_index_key, get_node_kind
from convexlearn.problems.canonical import CanonicalProblem, Key
from convexlearn.problems.constants import Gram
from convexlearn.problems.linear_maps import DataMatrix, LinearMap, SparseMap
from convexlearn.problems.terms.base import UnsupportedProblemError, is_any, is_uniform
from convexlearn.problems.terms.piece import Piece
from convexlearn.problems.terms.sums import TermSum


class Bindings(NamedTuple):
    """Data that replace those of a template problem: leaves by `id`, and the lengths of axes."""

    values: Mapping[int, Any] = {}
    lengths: Mapping[int, int] = {}


class AffineReader:
    """Turns expressions into `Affine`s, and adds the variables that it meets to `canonical`.

    The rule for the kind of node "sum" is the method `read_sum`, and so on.
    """

    def __init__(self, bindings: Bindings) -> None:
        self.canonical, self.bindings = CanonicalProblem(), bindings
        self.variables: dict[Key, cp.Variable] = {}
        self.auxiliary_keys = count(-1, -1)
        self._results: dict[int, tuple[Any, Affine]] = {}
        self._arrays: list[Any] = []
        self._fixed: dict[Key, Affine] = {}

    def read(self, node: Any) -> Affine:
        """Return the affine function that a node is. Raises `UnsupportedProblemError` if it is none."""
        if id(node) not in self._results:
            kind = get_node_kind(node)
            rule = getattr(self, f"read_{kind}", self.read_atom)
            self._results[id(node)] = node, rule(node)  # Holding the node keeps its id from being reused.
        return self._results[id(node)][1]

    def read_atom(self, node: Any) -> Affine:
        """Evaluate any other atom, whose arguments must be constant."""
        arguments = [self.read(argument) for argument in node.args]
        if not arguments or any(argument.maps for argument in arguments):
            raise UnsupportedProblemError(f"the term {describe_node(node)} is not supported")
        values = [
            (argument.constant + np.zeros(argument.size)).reshape(argument.shape) for argument in arguments
        ]
        return Affine(self.get_shape(node), to_entries(node.numeric(values)))

    def get_shape(self, node: Any) -> Shape:
        lengths = self.bindings.lengths
        return tuple([lengths.get(length, length) for length in node.shape]) if lengths else node.shape

    def read_operands(self, node: Any) -> list[Affine]:
        """Return the arguments of an entrywise atom, broadcast to its shape."""
        shape = self.get_shape(node)
        return [self.read(argument).broadcast(shape) for argument in node.args]

    def read_constant(self, node: Any) -> Affine:
        shape, value = self.get_shape(node), self.bindings.values.get(id(node))
        entries = to_entries(node.value if value is None else value)
        if (
            value is None and shape != node.shape
        ):  # CVXPY broadcasts a row by multiplying it by a column of ones.
            if np.ptp(entries) != 0:
                raise UnsupportedProblemError("a constant of a template depends on the size of the data")
            entries = float(np.ravel(entries)[0])
        return Affine(shape, entries)

    def read_variable(self, node: Any) -> Affine:
        shape, pieces = self.get_shape(node), []
        for name, setting in get_declared_attributes(node).items():
            bounds = {"nonneg": (0.0, inf), "pos": (0.0, inf), "nonpos": (-inf, 0.0), "neg": (-inf, 0.0)}.get(
                name
            )
            if name == "bounds":
                bounds = tuple(
                    self.read(cp.Expression.cast_to_const(b)).broadcast(shape).constant for b in setting
                )
            if bounds is None:
                raise UnsupportedProblemError(f"the variable {node.name()} is declared {name}")
            pieces += [
                Piece.from_upper_limit(-bounds[0]).precompose(-1.0, 0.0),
                Piece.from_upper_limit(bounds[1]),
            ]
        self.variables[node.id], self.canonical.variables[node.id] = node, TermSum(prod(shape), tuple(pieces))
        return Affine.from_variable(node.id, shape)

    def read_add(self, node: Any) -> Affine:
        return reduce(add, self.read_operands(node))

    def read_negate(self, node: Any) -> Affine:
        return -self.read(node.args[0])

    def read_multiply(self, node: Any) -> Affine:
        return _multiply_by_constant(node, *self.read_operands(node))

    def read_divide(self, node: Any) -> Affine:
        dividend, divisor = self.read_operands(node)
        if divisor.maps or is_any(divisor.constant == 0):
            raise UnsupportedProblemError(f"the term {describe_node(node)} divides by a variable or by zero")
        return dividend.scale(1 / divisor.constant)

    def read_broadcast(self, node: Any) -> Affine:
        return self.read_operands(node)[0]

    read_wrap = read_identity = read_broadcast

    def read_sum(self, node: Any) -> Affine:
        return self.read(node.args[0]).sum(node.axis, self.get_shape(node))

    def read_reshape(self, node: Any) -> Affine:
        operand, shape = self.read(node.args[0]), self.get_shape(node)
        is_vector = max(shape, default=1) == max(operand.shape, default=1) == operand.size
        if is_vector or node.order == "C":
            return operand.reshape(shape)
        return operand.select(operand.get_indices().reshape(shape, order="F"))

    def read_transpose(self, node: Any) -> Affine:
        operand = self.read(node.args[0])
        return operand.select(operand.get_indices().transpose(node.axes))

    def read_index(self, node: Any) -> Affine:
        operand = self.read(node.args[0])
        return operand.select(operand.get_indices()[get_index_key(node)]).reshape(self.get_shape(node))

    def read_stack(self, node: Any) -> Affine:
        operands, shape = [self.read(argument) for argument in node.args], self.get_shape(node)
        starts = np.cumsum([0, *(operand.size for operand in operands)])
        sources = node.numeric(
            [start + part.get_indices() for start, part in zip(starts, operands, strict=False)]
        )
        targets = np.split(np.argsort(np.ravel(sources)), starts[1:-1])
        scattered = (
            part.premultiply(SparseMap((prod(shape), part.size), 1.0, rows, None), shape)
            for part, rows in zip(operands, targets, strict=True)
        )
        return reduce(add, scattered)

    def read_diagonal(self, node: Any) -> Affine:
        multiple = match_lazy_multiple(node.args[0])
        if multiple is not None and isinstance(multiple.constant, Gram) and node.k == 0:
            return Affine(
                self.get_shape(node), multiple.factor * to_entries(self.resolve(multiple).matrix.diagonal)
            )
        operand = self.read(node.args[0])
        return operand.select(operand.get_indices().diagonal(node.k))

    def read_matmul(self, node: Any) -> Affine:
        (left, right), shape = node.args, self.get_shape(node)
        if (multiple := match_lazy_multiple(left)) is not None:
            return self.apply_lazy(multiple, self.read(right)).reshape(shape)
        if (multiple := match_lazy_multiple(right)) is not None:
            transposed = multiple._replace(is_transposed=not multiple.is_transposed)
            return _transpose(self.apply_lazy(transposed, _transpose(self.read(left)))).reshape(shape)
        if left.ndim > 2 or right.ndim > 2:
            return self.read_atom(node)
        if not any(part.ndim == 2 and min(part.shape) > 1 and is_plain_constant(part) for part in node.args):
            # With a constant row or column, broadcasting and summing keeps the maps sparse.
            first, second = self.read(left), self.read(right)
            inner = second.shape[0]
            full = first.size // inner, inner, second.size // inner
            first, second = first.reshape((*full[:2], 1)), second.reshape((1, *full[1:]))
            product = _multiply_by_constant(node, first.broadcast(full), second.broadcast(full))
            return product.reshape(shape) if inner == 1 and prod(shape) > 1 else product.sum(1, shape)
        if is_plain_constant(left) and left.ndim == 2 and min(left.shape) > 1:
            return self.apply_array(left.value, self.read(right)).reshape(shape)
        return _transpose(self.apply_array(right.value.T, _transpose(self.read(left)))).reshape(shape)

    def resolve(self, multiple: LazyMultiple) -> Any:
        """Return the lazy constant, or the one that is bound in its place."""
        return self.bindings.values.get(id(multiple.constant), multiple.constant)

    def apply_lazy(self, multiple: LazyMultiple, operand: Affine) -> Affine:
        source = self.resolve(multiple)
        if not isinstance(source, Gram):
            return self.apply_matrix(source, multiple.is_transposed, operand).scale(multiple.factor)
        if operand.maps or operand.size != source.shape[0]:
            raise UnsupportedProblemError("a Gram matrix multiplies variables outside a quadratic form")
        product = source.matrix.dot(operand.constant + np.zeros(operand.size))
        return Affine(operand.shape, multiple.factor * to_entries(product))

    def apply_array(self, array: Any, operand: Affine) -> Affine:
        """Multiply by a NumPy or SciPy matrix, which is a data matrix unless it only selects or is applied last."""
        if (
            array.dtype.kind == "c"
            or not np.isfinite(array.data if sp.issparse(array) else array.sum()).all()
        ):
            raise UnsupportedProblemError("a matrix holds complex numbers, NaN or infinity")
        is_selection = (
            sp.csr_array(array[:2]).count_nonzero(axis=1).max() <= 1 and (array != 0).sum(axis=1).max() <= 1
        )
        is_plain = all(key >= 0 and not any(m.matrix for m in maps) for key, maps in operand.maps.items())
        if is_selection or not is_plain:
            output_count = operand.size // array.shape[1]
            outer = SparseMap.from_scipy(
                sp.kron(array, sp.eye_array(output_count)) if output_count > 1 else array
            )
            return operand.premultiply(outer, (array.shape[0], *operand.shape[1:]))
        # CVXPY copies an array at each use, so only equal contents identify one data matrix.
        if (known := next((known for known in self._arrays if _are_equal(known, array)), None)) is None:
            self._arrays.append(known := array)
        return self.apply_matrix(known, False, operand)

    def apply_matrix(self, source: Any, is_transposed: bool, operand: Affine) -> Affine:
        """Multiply by a data matrix, lazily."""
        output_count = prod(operand.shape[1:])
        matrix = DataMatrix(source, is_transposed, output_count)
        shape, maps, constant = (matrix.shape[0], *operand.shape[1:]), dict(operand.maps), 0.0
        if is_any(operand.constant != 0) and maps and (matrix.is_implicit or output_count > 1):
            # A fixed variable stands for the constant, so that the product with it stays lazy.
            maps |= Affine.from_variable(self._add_fixed_variable(operand), operand.shape).maps
        elif is_any(operand.constant != 0):
            columns = (operand.constant + np.zeros(operand.size)).reshape(-1, output_count)
            constant = to_entries(matrix.get_features().values @ columns)
        identity = SparseMap((prod(shape),) * 2)
        for key, summands in maps.items():
            if any(summand.matrix and summand.matrix.is_implicit for summand in summands):
                raise UnsupportedProblemError("two Gram or feature matrices are multiplied")
            inner = reduce(
                add, (SparseMap.from_scipy(m.to_scipy()) if m.matrix else m.outer for m in summands)
            )
            maps[key] = [LinearMap(identity, matrix, inner)]
        return Affine(shape, constant, maps)

    def _add_fixed_variable(self, operand: Affine) -> Key:
        """Return a variable that is fixed at the operand's constant. Equal constants share one."""
        for key, known in self._fixed.items():
            if known.size == operand.size and not is_any(known.constant != operand.constant):
                return key
        self._fixed[key := next(self.auxiliary_keys)] = operand
        self.canonical.variables[key] = TermSum(operand.size, (Piece(-inf, inf, 0.0, operand.constant),))
        return key


def describe_node(node: Any) -> str:
    """Return a node as text, shortened for a message."""
    text = " ".join(str(node).split()).replace("PnormApprox(", "norm(").replace("PowerApprox(", "power(")
    text = re.sub(r"\[+ ?-?\d+\.[-+\d.e \[\]]*\]", "array", text)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _multiply_by_constant(node: Any, first: Affine, second: Affine) -> Affine:
    if first.maps and second.maps:
        raise UnsupportedProblemError(f"the term {describe_node(node)} multiplies two variables")
    if not (first.maps or second.maps) and is_uniform(first.constant):
        first, second = second, first
    return second.scale(first.constant) if second.maps else first.scale(second.constant)


def _transpose(operand: Affine) -> Affine:
    return operand if len(operand.shape) < 2 else operand.select(operand.get_indices().T)


def _are_equal(first: Any, second: Any) -> bool:
    if first.shape != second.shape or sp.issparse(first) != sp.issparse(second):
        return False
    return first is second or (
        not (first != second).nnz if sp.issparse(first) else np.array_equal(first, second)
    )
