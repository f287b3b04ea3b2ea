"""The Lagrangian of a convex problem, by one reverse-mode traversal of its expressions.

Each constraint and each nonlinear atom is replaced by sup_z <z, u> - conjugate(z). What remains is affine in the
primal variables x:

    L(x, z) = offset(z) - Σ conjugate(z) + Σ <gradient_x(z), x>.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexlearn.cvxpy_internals import get_declared_attributes, get_node_kind, has_name, is_affine_atom
from convexlearn.duality.adjoints import apply_adjoint
from convexlearn.duality.algebra import add_expressions, simplify_expression
from convexlearn.duality.differences import replace_differences
from convexlearn.errors import NotConvexError, UnsupportedAtomError
from convexlearn.problems.atoms import Atom, Conjugate, Expression, broadcast, create_atom, multiply


@dataclass(eq=False)
class Term:
    """A nonlinear atom or a constraint of the primal, with its weight, its multipliers and its conjugate."""

    atom: Atom
    multipliers: list[cp.Variable]
    weight: Expression
    conjugate: Conjugate

    @property
    def is_constraint(self) -> bool:
        return isinstance(self.atom.node, cp.Constraint)

    @property
    def coefficients(self) -> list[Expression]:
        """The coefficient of each argument of the atom in the Lagrangian."""
        if self.atom.is_normalized(self.weight):
            return [multiply(self.atom.align_to_argument(self.weight), z) for z in self.multipliers]
        return list(self.multipliers)


@dataclass
class Lagrangian:
    """The Lagrangian of `sign * objective`, where `sign` is -1 for a maximization.

    Attributes
    ----------
    terms : list of Term
        In the order in which the problem states them.
    gradients : dict
        The coefficient of each primal variable, broadcastable to its shape.
    offsets : list of Expression
        The summands without a primal variable.
    constraint_multipliers : list of (Constraint, list of Expression)
        Each constraint of the problem, with one multiplier for each of its CVXPY dual variables.
    selections : list of Constant
        The sparse matrices that represent index maps.
    differences : list of Constant
        The sparse matrices that represent finite differences.
    """

    sign: int
    terms: list[Term] = field(default_factory=list)
    gradients: dict[cp.Variable, Expression] = field(default_factory=dict)
    offsets: list[Expression] = field(default_factory=list)
    constraint_multipliers: list[tuple[cp.Constraint, list[Expression]]] = field(default_factory=list)
    selections: list[cp.Constant] = field(default_factory=list)
    differences: list[cp.Constant] = field(default_factory=list)


def build_lagrangian(problem: cp.Problem) -> Lagrangian:
    """Return the Lagrangian of a problem, or raise `NotConvexError` or `UnsupportedAtomError`."""
    _check_convex(problem)
    lagrangian = Lagrangian(sign=-1 if isinstance(problem.objective, cp.Maximize) else 1)
    graph = _Graph()
    graph.add_node(problem.objective.expr).coefficients.append(cp.Constant(float(lagrangian.sign)))
    stated = {constraint.id: constraint for constraint in problem.constraints}
    implied = [constraint for x in problem.variables() for constraint in _build_attribute_constraints(x)]
    roots = []
    for constraint in [*stated.values(), *implied]:
        finite, selection = _select_finite_entries(constraint)
        if finite.size:
            graph.add_node(finite).coefficients.append(cp.Constant(1.0))
        roots.append((constraint, graph.add_node(finite) if finite.size else None, selection))

    # The ids of the multipliers ascend in reading order, which determines the order and signs of summands.
    vertices = sorted((vertex for vertex in graph.vertices if vertex.atom), key=lambda vertex: vertex.rank)
    for vertex in vertices:
        vertex.multiplier_ids = [cp.Variable().id for _ in vertex.children]
    for vertex in reversed(graph.vertices):
        if vertex.coefficients:
            _propagate_coefficient(vertex, lagrangian)
    lagrangian.terms = [vertex.term for vertex in vertices if vertex.term]
    lagrangian.gradients = {x: lagrangian.gradients.get(x, cp.Constant(0.0)) for x in problem.variables()}
    lagrangian.offsets.reverse()
    lagrangian.selections.reverse()
    lagrangian.differences = list(graph.differences.values())

    for constraint, root, selection in roots[: len(stated)]:
        multipliers = root.term.multipliers if root and root.term else [cp.Constant(0.0)]
        if root and selection is not None:
            multipliers = [apply_adjoint(selection, multipliers[0], 0, [])]
        lagrangian.constraint_multipliers.append((constraint, list(multipliers)))
    return lagrangian


def _propagate_coefficient(vertex: _Vertex, lagrangian: Lagrangian) -> None:
    """Pass the total coefficient of a vertex on to its children, or record it in the Lagrangian."""
    node, atom = vertex.node, vertex.atom
    z = simplify_expression(add_expressions(vertex.coefficients[::-1]))
    if atom:
        weight = simplify_expression(atom.sign * z)
        attributes = atom.get_multiplier_attributes(weight)
        multipliers = [
            cp.Variable(child.node.shape, var_id=identifier, **attributes)
            for child, identifier in zip(vertex.children, vertex.multiplier_ids, strict=True)
        ]
        vertex.term = Term(atom, multipliers, weight, atom.build_conjugate(weight, *multipliers))
        for child, coefficient in zip(vertex.children, vertex.term.coefficients, strict=True):
            child.coefficients.append(coefficient)
        if vertex.remainder:
            vertex.remainder.coefficients.append(weight)
    elif isinstance(node, cp.Variable):
        lagrangian.gradients[node] = z
    elif node.is_constant() and get_node_kind(node) not in ("add", "negate", "broadcast"):
        lagrangian.offsets.append(cp.sum(multiply(node, broadcast(z, node.shape))))
    else:
        is_additive = get_node_kind(node) in ("add", "negate", "broadcast", "stack")
        for index, child in enumerate(vertex.children):
            if not child.node.is_constant() or is_additive:
                child.coefficients.append(apply_adjoint(node, z, index, lagrangian.selections))


@dataclass(eq=False)
class _Vertex:
    """All occurrences of one subexpression. The children of an atom are its `Atom.arguments`."""

    node: Any
    rank: int
    children: list[_Vertex]
    atom: Atom | None = None
    remainder: _Vertex | None = None
    coefficients: list[Expression] = field(default_factory=list)
    multiplier_ids: list[int] = field(default_factory=list)
    term: Term | None = None


class _Graph:
    """The expression graph with equal subexpressions merged, so that Φᵀα + Φᵀβ is derived as Φᵀ(α + β)."""

    def __init__(self) -> None:
        self.vertices: list[_Vertex] = []  # Children precede their parents.
        self.differences: dict[tuple[int, int], cp.Constant] = {}
        self._by_id: dict[int, tuple[Any, _Vertex]] = {}
        self._by_key: dict[Any, _Vertex] = {}
        self._arrays: dict[Any, list[Any]] = {}
        self._ranks = count()

    def add_node(self, node: Any) -> _Vertex:
        if id(node) in self._by_id:
            return self._by_id[id(node)][1]
        original, node = node, replace_differences(node, self.differences)
        rank = next(self._ranks)
        is_nonlinear = isinstance(node, cp.Constraint) or not (node.is_constant() or _is_affine_atom(node))
        atom = create_atom(node) if is_nonlinear else None
        is_opaque = not is_nonlinear and not _is_affine_atom(node)
        children = [] if is_opaque else [self.add_node(argument) for argument in node.args]
        key = self._compute_key(node, children)
        if key not in self._by_key:
            vertex = _Vertex(
                node, rank, [self.add_node(part) for part in atom.arguments] if atom else children, atom
            )
            if atom and atom.remainder is not None:
                vertex.remainder = self.add_node(atom.remainder)
            self._by_key[key] = vertex
            self.vertices.append(vertex)
        self._by_id[id(original)] = original, self._by_key[key]
        return self._by_key[key]

    def _compute_key(self, node: Any, children: list[_Vertex]) -> Any:
        if type(node) is cp.Constant:
            return self._encode_data(node.value), node.name() if has_name(node) else None
        if not children or isinstance(node, cp.Constraint):
            return id(node)
        return type(node), node.shape, self._encode_data(node.get_data()), *children

    def _encode_data(self, data: Any) -> Any:
        """Return a hashable key for an atom's settings or a constant's entries. CVXPY copies arrays at each use."""
        if isinstance(data, list | tuple):
            return type(data), *map(self._encode_data, data)
        if isinstance(data, cp.Expression):
            return self.add_node(data)
        if not isinstance(data, np.ndarray) and not sp.issparse(data):
            return type(data), data
        entries = data.data if sp.issparse(data) else data
        bucket = self._arrays.setdefault(
            (type(data), data.shape, data.dtype, entries.flat[:32].tobytes()), []
        )
        match = next((other for other in bucket if not (other != data).sum()), None)
        if match is None:
            bucket.append(data)
        return id(data if match is None else match)


def _is_affine_atom(node: Any) -> bool:
    """Whether `node` is a leaf or is linear in its arguments."""
    if get_node_kind(node) == "power":
        return node.p_used == 1
    return not node.args or is_affine_atom(node)


def _check_convex(problem: cp.Problem) -> None:
    if not isinstance(problem, cp.Problem):
        raise TypeError(
            f"problem must be a cvxpy.Problem, such as model.primal(X, y), got {type(problem).__name__}."
        )
    if problem.is_mixed_integer() or any(isinstance(c, cp.FiniteSet) for c in problem.constraints):
        raise NotConvexError(
            "The problem has integer variables or a FiniteSet, so it is not convex. Relax them."
        )
    parts = {"The objective": problem.objective}
    parts |= {f"Constraint {c.label or index!r}": c for index, c in enumerate(problem.constraints)}
    for description, part in parts.items():
        if not part.is_dcp():
            raise NotConvexError(
                f"{description} does not follow CVXPY's DCP rules, so the problem may not be convex and its dual "
                "may have another optimal value. Restate it so that problem.is_dcp() is True."
            )
    if any(leaf.is_complex() for leaf in (*problem.variables(), *problem.parameters(), *problem.constants())):
        raise UnsupportedAtomError("a complex variable, parameter or constant")


def _build_attribute_constraints(x: cp.Variable) -> Iterator[cp.Constraint]:
    for attribute, setting in get_declared_attributes(x).items():
        if attribute in ("nonneg", "pos", "nonpos", "neg"):
            yield x >= 0 if attribute in ("nonneg", "pos") else x <= 0
        elif attribute == "bounds":
            yield from (x >= bound for bound in setting[:1] if bound is not None)
            yield from (x <= bound for bound in setting[1:] if bound is not None)
        elif attribute in ("symmetric", "PSD", "NSD") and x.ndim == 2:
            yield cp.upper_tri(x - x.T) == 0
            yield from {"symmetric": [], "PSD": [x >> 0], "NSD": [x << 0]}[attribute]
        elif attribute in ("diag", "sparsity"):
            is_zero = np.ones(x.shape, dtype=bool)
            is_zero[np.diag_indices(x.shape[0]) if attribute == "diag" else tuple(setting)] = False
            yield x[is_zero] == 0
        else:
            raise UnsupportedAtomError(f"the attribute {attribute} of the variable {x.name()}")


def _select_finite_entries(constraint: cp.Constraint) -> tuple[cp.Constraint, Expression | None]:
    """Return an inequality without its entries that have an infinite bound, and the index expression applied."""
    if get_node_kind(constraint) != "at_most":
        return constraint, None
    for side, infinity in zip(constraint.args, (-np.inf, np.inf), strict=True):
        if type(side) is cp.Constant and not sp.issparse(side.value) and np.any(side.value == infinity):
            bound = np.broadcast_to(side.value, constraint.shape).reshape(constraint.shape or (1,))
            is_finite = bound != infinity
            if not is_finite.any():
                return cp.Constant(np.zeros(0)), None
            sides = [
                cp.Constant(bound[is_finite]) if part is side else broadcast(part, bound.shape)[is_finite]
                for part in constraint.args
            ]
            return (sides[0] <= sides[1]).set_label(constraint.label), sides[constraint.args[0] is side]
    return constraint, None
