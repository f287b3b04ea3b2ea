"""Read a CVXPY problem, primal or dual, into a `CanonicalProblem`.

Each convex atom becomes an auxiliary variable t with the pending relation t ≥ term(argument), so that every
expression is affine. Presolve then eliminates those variables again, wherever the terms compose.
"""

from collections.abc import Callable
from functools import reduce
from math import inf, prod
from operator import add
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats
from convexlearn.canonicalization.affine import Affine, Shape
from convexlearn.canonicalization.affine_reader import AffineReader, Bindings, describe_node
from convexlearn.canonicalization.matrices import (
    equilibrate,
    is_plain_constant,
    list_factors,
    match_diagonal,
    match_lazy_multiple,
    match_scaled_matrix,
)
from convexlearn.cvxpy_internals import get_node_kind
from convexlearn.errors import NotConvexError
from convexlearn.kernels.training import build_precomputed_matrix
from convexlearn.problems.canonical import Key
from convexlearn.problems.constants import Gram
from convexlearn.problems.linear_maps import LinearMap, SparseMap
from convexlearn.problems.terms.base import Entries, Term, UnsupportedProblemError, is_any, sum_entries
from convexlearn.problems.terms.entropy import Entropy
from convexlearn.problems.terms.losses import ExponentialLoss, LogisticLoss, SoftmaxLoss
from convexlearn.problems.terms.piece import Piece
from convexlearn.problems.terms.sums import TermSum

SQUARE, ABSOLUTE_VALUE, POSITIVE_PART = Piece(-inf, inf, 0.5), Piece(-1.0, 1.0), Piece(0.0, 1.0)
#: The term of each entrywise atom of one argument.
ENTRYWISE_TERMS: dict[str | None, Term] = {
    "abs": ABSOLUTE_VALUE,
    "exp": ExponentialLoss(),
    "logistic": LogisticLoss(),
}


class Epigraph(NamedTuple):
    """An auxiliary variable's definition: t ≥ the term of the block `row`, which `node` states."""

    row: Key
    node: Any


class ProblemReader(AffineReader):
    """The canonical form of a problem, with parameters at their current values. No Gram matrix is formed.

    Attributes
    ----------
    sign : int
        1 for `Minimize` and −1 for `Maximize`: the problem's value is `sign` times the canonical one.
    epigraphs : dict
        The pending relation of each auxiliary variable.
    definitions : dict
        For each piecewise linear auxiliary variable, its argument and the function that gives its value.

    Raises
    ------
    UnsupportedProblemError
        If any part of the problem is not understood, or it is not convex.
    """

    def __init__(self, problem: cp.Problem, bindings: Bindings) -> None:
        super().__init__(bindings)
        self.sign = -1 if isinstance(problem.objective, cp.Maximize) else 1
        self.epigraphs: dict[Key, Epigraph] = {}
        self.definitions: dict[Key, tuple[Affine, Callable[[Floats], Floats]]] = {}
        self.constraints = {constraint.id: constraint for constraint in problem.constraints}
        with np.errstate(
            all="ignore"
        ):  # Values that are not finite are rejected when the blocks are flattened.
            cost = self.read(problem.objective.expr).scale(float(self.sign))
            for constraint in self.constraints.values():
                self._add_constraint(constraint)
            self._add_cost(cost)

    def _add_cost(self, cost: Affine) -> None:
        self.canonical.constant = cost.constant
        for key, summands in cost.maps.items():
            for summand in summands:
                size, slope = summand.outer.shape[1], summand.outer.transpose().apply(1.0)
                if summand.matrix is not None and self._is_atom(key):
                    raise UnsupportedProblemError("a data matrix multiplies a nonlinear term")
                if summand.matrix is None:
                    if self._is_atom(key) and is_any(~(np.asarray(slope) >= 0)):
                        raise UnsupportedProblemError(
                            "a term of the objective has the wrong sign for convexity"
                        )
                    self.canonical.variables[key] += TermSum(size, (), slope)
                else:
                    maps = {key: [LinearMap(SparseMap((size, size)), summand.matrix, summand.inner)]}
                    self._add_row(
                        next(self.auxiliary_keys), TermSum(size, (), slope), Affine((size,), 0.0, maps)
                    )

    def _add_constraint(self, constraint: Any) -> None:
        kind = get_node_kind(constraint)
        if kind not in ("equality", "at_most", "at_least"):
            raise UnsupportedProblemError(f"it has a {type(constraint).__name__} constraint")
        sides = self.read_operands(constraint)
        excess = sides[0] - sides[1] if len(sides) == 2 else -sides[0] if kind == "at_least" else sides[0]
        self._require_dcp(constraint, excess)
        if not excess.maps:
            raise UnsupportedProblemError(f"the constraint {describe_node(constraint)} has no variables")
        limit = 0.0 - excess.constant
        piece = Piece(-inf, inf, 0.0, limit) if kind == "equality" else Piece.from_upper_limit(limit)
        self.canonical.rows[constraint.id] = TermSum(excess.size, (piece,))
        self.canonical.maps[constraint.id] = dict(excess.maps)

    def _add_row(self, key: Key, term: TermSum, argument: Affine) -> None:
        self.canonical.rows[key], self.canonical.maps[key] = (
            term.precompose(1.0, argument.constant),
            dict(argument.maps),
        )

    def _add_variable(self, shape: Shape) -> tuple[Key, Affine]:
        key = next(self.auxiliary_keys)
        self.canonical.variables[key] = TermSum(prod(shape))
        return key, Affine.from_variable(key, shape)

    def _is_atom(self, key: Key) -> bool:
        return key in self.epigraphs or key in self.definitions

    def _require_dcp(self, node: Any, argument: Affine) -> None:
        """An atom may be relaxed to its epigraph only where everything around it is monotone."""
        if any(map(self._is_atom, argument.maps)) and not node.is_dcp():
            raise UnsupportedProblemError(f"{describe_node(node)} does not follow CVXPY's rules (DCP)")

    def apply_term(self, node: Any, term: Term, argument: Affine, shape: Shape | None = None) -> Affine:
        """Return the auxiliary variable for a term of `argument`, entry by entry unless `shape` is given."""
        if not argument.maps:
            if not isinstance(term, Piece):
                raise UnsupportedProblemError(f"the term {describe_node(node)} is not supported")
            return Affine(argument.shape, term.evaluate(argument.constant) + 0.0)
        self._require_dcp(node, argument)
        (key, variable), row = self._add_variable(shape or argument.shape), next(self.auxiliary_keys)
        self._add_row(row, TermSum(argument.size, (term,)), argument)
        self.epigraphs[key] = Epigraph(row, node)
        if isinstance(term, Piece):
            self.definitions[key] = argument, term.evaluate
        return variable

    def read_atom(self, node: Any) -> Affine:
        term = ENTRYWISE_TERMS.get(get_node_kind(node))
        if term is None or not self.read(node.args[0]).maps:
            return super().read_atom(node)
        return self.apply_term(node, term, self.read(node.args[0]))

    def read_maximum(self, node: Any, sign: float = 1.0) -> Affine:
        def take_maximum(first: Affine, second: Affine) -> Affine:
            if (ratio := first.find_ratio(second)) is not None and ratio <= 0:
                return self.apply_term(node, Piece(ratio, 1.0), second)
            return first + self.apply_term(node, POSITIVE_PART, second - first)

        operands = sorted(
            (operand.scale(sign) for operand in self.read_operands(node)), key=lambda a: bool(a.maps)
        )
        return reduce(take_maximum, operands).scale(sign)

    def read_minimum(self, node: Any) -> Affine:
        return self.read_maximum(node, -1.0)

    def read_max(self, node: Any, argument: Affine | None = None) -> Affine:
        argument, shape = argument or self.read(node.args[0]), self.get_shape(node)
        if argument.size == prod(shape):
            return argument.reshape(shape)
        if not argument.maps:
            return super().read_atom(node)
        self._require_dcp(node, argument)
        kept_shape = argument.get_indices().max(node.axis, keepdims=True).shape
        key, bound = self._add_variable(kept_shape)
        excess = argument - bound.broadcast(argument.shape)
        self._add_row(next(self.auxiliary_keys), TermSum(argument.size, (Piece(0.0, inf),)), excess)
        self.definitions[key] = argument, lambda u: np.ravel(u.reshape(argument.shape).max(node.axis))
        return bound.reshape(shape)

    def read_norm_inf(self, node: Any) -> Affine:
        return self.read_max(node, self.apply_term(node, ABSOLUTE_VALUE, self.read(node.args[0])))

    def read_norm1(self, node: Any) -> Affine:
        return self.apply_term(node, ABSOLUTE_VALUE, self.read(node.args[0])).sum(
            node.axis, self.get_shape(node)
        )

    def read_huber(self, node: Any) -> Affine:
        slope = 2 * self.read(node.M).constant
        return self.apply_term(node, Piece(-slope, slope, 0.5), self.read(node.args[0]))

    def read_power(self, node: Any) -> Affine:
        base = node.args[0]
        if self.read(node.p).constant != 2:
            return super().read_atom(node)
        if get_node_kind(base) == "pnorm" and base.p == 2:
            return self.apply_term(node, SQUARE, self.read(base.args[0])).sum(base.axis, self.get_shape(node))
        return self.apply_term(node, SQUARE, self.read(base))

    def read_quad_over_lin(self, node: Any) -> Affine:
        argument, divisor = map(self.read, node.args)
        if divisor.maps or not divisor.constant > 0:
            return super().read_atom(node)
        return (
            self.apply_term(node, SQUARE, argument)
            .sum(node.axis, self.get_shape(node))
            .scale(1 / divisor.constant)
        )

    def read_entr(self, node: Any) -> Affine:
        argument = self.read(node.args[0])
        return -self.apply_term(node, Entropy(), argument) if argument.maps else super().read_atom(node)

    def read_rel_entr(self, node: Any) -> Affine:
        argument, reference = self.read_operands(node)
        if reference.maps or not argument.maps or is_any(reference.constant <= 0):
            return super().read_atom(node)
        return self.apply_term(node, Entropy(), argument.scale(1 / reference.constant)).scale(
            reference.constant
        )

    def read_log_sum_exp(self, node: Any) -> Affine:
        argument = self.read(node.args[0])
        if not argument.maps or len(argument.shape) != 2 or node.axis not in (1, -1) or argument.shape[1] < 2:
            return super().read_atom(node)
        return self.apply_term(
            node, SoftmaxLoss(class_count=argument.shape[1]), argument, self.get_shape(node)
        )

    def read_quad_form(self, node: Any) -> Affine:
        return self._apply_quadratic(node, self.read(node.args[0]), list_factors(node.args[1]))

    def read_matmul(self, node: Any) -> Affine:
        if node.size > 1 or not all(operand.variables() for operand in node.args):
            return super().read_matmul(node)
        first, *middle, last = list_factors(node)
        vector = self.read(last)
        ratio = (
            self.read(first).find_ratio(vector) if middle and not any(m.variables() for m in middle) else None
        )
        if ratio is None or any(map(self._is_atom, vector.maps)):
            raise UnsupportedProblemError(f"the term {describe_node(node)} multiplies two variables")
        return self._apply_quadratic(node, vector, middle).scale(ratio)

    def _apply_quadratic(self, node: Any, vector: Affine, factors: list[Any]) -> Affine:
        """Return βᵀMβ for the product M of the factors. For a Gram matrix that is ‖Φᵀβ‖²."""
        vector, matrix, shape = vector.reshape((vector.size,)), factors[0], self.get_shape(node)
        if len(factors) == 1:
            if (multiple := match_lazy_multiple(matrix)) is not None and isinstance(multiple.constant, Gram):
                return self._apply_gram(node, vector, self.resolve(multiple)).scale(multiple.factor)
            if get_node_kind(matrix) in ("add", "wrap") and not is_plain_constant(matrix):
                if all(part.shape == matrix.shape for part in matrix.args):
                    return reduce(
                        add, (self._apply_quadratic(node, vector, list_factors(p)) for p in matrix.args)
                    )
            elif (diagonal := match_diagonal(matrix)) is not None:
                return self.apply_term(node, SQUARE, vector).scale(diagonal).sum(None, shape)
            elif (
                is_plain_constant(matrix)
                and not sp.issparse(value := matrix.value)
                and value.dtype.kind != "c"
            ):
                sign = -1.0 if value.trace() < 0 else 1.0
                scale, value = equilibrate(sign * value)
                try:
                    gram = Gram(build_precomputed_matrix(value))
                except NotConvexError:  # Its message is about a kernel argument.
                    raise UnsupportedProblemError("the matrix of a quad_form is indefinite") from None
                return self._apply_gram(node, vector.scale(scale), gram).scale(sign)
        if (scaled := match_scaled_matrix(factors)) is None:
            raise UnsupportedProblemError(
                f"the matrix of {describe_node(node)} is not a Gram matrix plus a diagonal"
            )
        weight, scale, inner = scaled
        return self._apply_quadratic(node, vector.scale(scale), list_factors(inner)).scale(weight)

    def _apply_gram(self, node: Any, vector: Affine, gram: Gram) -> Affine:
        if not vector.maps:
            beta: Entries = vector.constant + np.zeros(vector.size)
            return Affine(self.get_shape(node), sum_entries(beta * gram.matrix.dot(beta), vector.size))
        image = self.apply_matrix(gram.features, True, vector)
        return self.apply_term(node, SQUARE, image).sum(None, self.get_shape(node))
