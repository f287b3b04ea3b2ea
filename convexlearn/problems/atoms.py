"""The table of atoms: one class for each nonlinear CVXPY atom or constraint, with its convex conjugate.

An atom is a convex function g of its `arguments` u. With a weight c >= 0 it equals

    c g(u) = sup_z <z, u> - c g*(z / c),

and `build_conjugate` returns c g*(z / c). That is a perspective, hence jointly convex in z and c. So c may be a
constant of the objective, the multiplier of a constraint, or the z of an enclosing atom.
A constraint is the indicator function of its feasible set, and z is its Lagrange multiplier.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.cvxpy_internals import declare_nonnegative, get_node_kind
from convexlearn.errors import UnsupportedAtomError
from convexlearn.problems.constants import Gram

type Expression = cp.Expression


@dataclass(frozen=True)
class Conjugate:
    """The function c g*(z / c): `value` where `constraints` hold, and infinity elsewhere.

    Attributes
    ----------
    value : Expression or float
    constraints : list of Constraint
    subgradients : list of Expression
        The maximizer u for each z, in terms of z and the dual variables of `constraints`. Empty if those do
        not determine u.
    needs_verification : bool
        Whether `subgradients` depend on the position of z in a second-order or exponential cone. That is undefined
        at the apex, and an interior-point solver determines it to only half of the digits of the optimal value.
    """

    value: Any = 0.0
    constraints: list[cp.Constraint] = field(default_factory=list)
    subgradients: list[Expression] = field(default_factory=list)
    needs_verification: bool = False


class Atom:
    """A convex function g such that `node` equals `sign * (g(*arguments) + remainder)`.

    Attributes
    ----------
    arguments : list of Expression
        Each has one multiplier z of its shape. A decreasing g negates its argument, so that z >= 0.
    sign : int
        -1 if `node` is concave.
    remainder : Expression or None
    """

    sign = 1
    remainder: Expression | None = None

    def __init__(self, node: Any) -> None:
        self.node, self.arguments = node, node.args[:1]

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        """Return c g*(z / c). The weight `c` is broadcastable to the shape of `node`."""
        raise NotImplementedError

    def is_normalized(self, c: Expression) -> bool:
        """Whether `build_conjugate` returns c g*(z), so that the argument is multiplied by c z in place of z."""
        return False

    def get_multiplier_attributes(self, c: Expression) -> dict[str, Any]:
        """Return the domain of an entropy as attributes of z.

        CVXPY projects a solution onto them. Otherwise z = -1e-12 would make the dual's value infinite.
        """
        return {}

    def build_gradients(self) -> list[Expression]:
        """Return the gradient of g in each argument, or an empty list if g is not differentiable."""
        return []

    def has_increasing_conjugate(self, c: Expression) -> bool:
        """Whether decreasing z towards 0 keeps the conjugate finite and does not increase it."""
        return False

    def build_gauge(self, z: Expression) -> Conjugate | None:
        """For a positively homogeneous g, return the least weight c at which the conjugate is finite."""
        return None

    def build_shrinkage(self, c: Expression, z: Expression) -> tuple[Expression, Expression] | None:
        """For a norm, return the distance from z to the domain of the conjugate, and z minus its projection."""
        return None

    def align_to_argument(self, array: Expression) -> Expression:
        """Reshape an array with one entry per output of `node` so that it broadcasts against the argument."""
        axis = getattr(self.node, "axis", None)
        if axis is None or array.ndim == 0 or self.node.keepdims:
            return array
        shape = np.expand_dims(np.broadcast_to(0, self.node.shape), axis).shape
        return cp.reshape(broadcast(array, self.node.shape), shape, order="F")

    def apply_reduction(self, function: Any, z: Expression, *arguments: Any) -> Expression:
        """Apply a CVXPY reduction to z along the axis of `node`."""
        axis = self.node.axis
        return function(z, *arguments, axis=axis, keepdims=axis is not None and self.node.keepdims)


# Piecewise-linear atoms and norms: the conjugate is the indicator function of a set.


class Interval(Atom):
    """max(lower u, upper u) for each entry: pos, neg, abs, norm1 and the pinball loss."""

    def __init__(self, node: Any, argument: Expression, lower: Any, upper: Any, sign: int = 1) -> None:
        self.node, self.arguments, self.sign = node, [argument], sign
        self.lower, self.upper = lower, upper
        slopes = [float(cp.Expression.cast(slope).value) for slope in (lower, upper)]
        self.is_hinge, self.is_symmetric = slopes[0] == 0 < slopes[1], -slopes[0] == slopes[1] > 0

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        return _build_box(
            z[0], self.lower * self.align_to_argument(c), self.upper * self.align_to_argument(c)
        )

    def has_increasing_conjugate(self, c: Expression) -> bool:
        return self.is_hinge

    def build_gauge(self, z: Expression) -> Conjugate | None:
        if self.is_hinge:
            return Conjugate(declare_nonnegative(z) / self.upper, [z >= 0])
        if not self.is_symmetric:
            return None
        return Conjugate(
            (cp.abs(z) if z.shape == self.node.shape else self.apply_reduction(cp.norm_inf, z)) / self.upper
        )

    def build_shrinkage(self, c: Expression, z: Expression) -> tuple[Expression, Expression] | None:
        if not self.is_symmetric:
            return None
        radius = broadcast(self.upper * self.align_to_argument(c), z.shape)
        return cp.pos(cp.abs(z) - radius), cp.pos(z - radius) - cp.pos(-z - radius)


class Maximum(Atom):
    """maximum(u_1, ..., u_k) = u_k + maximum(u_1 - u_k, ..., 0), and minimum by reflection."""

    def __init__(self, node: Any, sign: int) -> None:
        *others, last = (broadcast(sign * argument, node.shape) for argument in node.args)
        self.node, self.sign, self.remainder = node, sign, last
        self.arguments = [other - last for other in others]

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        *lower, upper = [*(part >= 0 for part in z), sum(z) <= c]
        return Conjugate(0.0, [*lower, upper], [_get_dual(upper) - _get_dual(bound) for bound in lower])


class Max(Atom):
    """The largest entry along an axis, and min by reflection."""

    def __init__(self, node: Any, sign: int = 1) -> None:
        self.node, self.arguments, self.sign = node, [sign * node.args[0]], sign

    def has_increasing_conjugate(self, c: Expression) -> bool:
        return self.arguments[0].is_nonneg()

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        lower = z[0] >= 0
        return self._bound_total(z[0], c, Conjugate(0.0, [lower], [-_get_dual(lower)]))

    def build_gauge(self, z: Expression) -> Conjugate | None:
        return Conjugate(declare_nonnegative(self.apply_reduction(cp.sum, z)), [z >= 0])

    def _bound_total(self, z: Expression, bound: Expression, box: Conjugate) -> Conjugate:
        """Add Σz = bound to the box. For a nonnegative argument, Σz <= bound gives the same supremum."""
        sums = self.apply_reduction(cp.sum, z)
        total = sums <= bound if self.arguments[0].is_nonneg() else sums == bound
        level = broadcast(self.align_to_argument(_get_dual(total)), z.shape)
        return Conjugate(0.0, [*box.constraints, total], [box.subgradients[0] + level])


class SumLargest(Max):
    """The sum of the k largest entries along an axis."""

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        k = min(self.node.k, z[0].size // self.node.size)
        return self._bound_total(z[0], k * c, _build_box(z[0], 0, self.align_to_argument(c)))

    def build_gauge(self, z: Expression) -> Conjugate | None:
        return None


class Norm(Atom):
    """The p-norm for 1 < p <= infinity. The dual norm has the exponent q = p / (p - 1)."""

    def __init__(self, node: Any) -> None:
        self.node, self.arguments = node, [_get_reduced_argument(node)]
        p = np.inf if get_node_kind(node) == "norm_inf" else node.p
        if p < 1:
            raise UnsupportedAtomError(f"the atom pnorm with p={float(p):g}")
        self.q = 1 if p == np.inf else p / (p - 1)

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        ball = self.apply_reduction(cp.pnorm, z[0], self.q) <= c
        if self.q != 2:
            return Conjugate(0.0, [ball])
        subgradient = multiply(self.align_to_argument(_get_dual(ball) / broadcast(c, ball.shape)), z[0])
        return Conjugate(0.0, [ball], [subgradient], needs_verification=True)

    def build_cone_conjugate(self, c: Expression, z: Expression) -> Conjugate:
        """Return the Euclidean ball as a `cp.SOC`, whose dual value is the subgradient itself, even at the apex."""
        vectors = cp.vec(z, order="F") if self.node.axis is None else z
        radii = cp.vec(broadcast(c, self.node.shape), order="F")
        cone = cp.SOC(radii, vectors, axis=self.node.axis % z.ndim if self.node.axis else 0)
        return Conjugate(0.0, [cone], [-cp.reshape(cone.dual_variables[1], z.shape, order="F")])

    def has_increasing_conjugate(self, c: Expression) -> bool:
        return True

    def build_gauge(self, z: Expression) -> Conjugate | None:
        return Conjugate(self.apply_reduction(cp.pnorm, z, self.q))

    def build_shrinkage(self, c: Expression, z: Expression) -> tuple[Expression, Expression] | None:
        if self.q != 2:
            return None
        length, radius = self.apply_reduction(cp.pnorm, z, 2), broadcast(c, self.node.shape)
        return cp.pos(length - radius), multiply(self.align_to_argument(cp.pos(1 - radius / length)), z)


# Quadratic atoms


class Square(Atom):
    """square(u) and sum_squares(u), divided by a constant. The conjugate of u^2 is z^2 / 4."""

    def __init__(self, node: Any, argument: Expression, divisor: Any = 1.0) -> None:
        self.node, self.arguments, self.divisor = node, [argument], divisor

    def is_normalized(self, c: Expression) -> bool:
        return c.is_constant() and not is_positive_constant(c)

    def build_gradients(self) -> list[Expression]:
        return [2 * self.arguments[0] / self.divisor]

    def has_increasing_conjugate(self, c: Expression) -> bool:
        return is_positive_constant(c) or (c.size == 1 and not c.is_constant())

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        if self.is_normalized(c):
            return Conjugate(cp.sum(multiply(self.align_to_argument(c) * self.divisor, cp.square(z[0]))) / 4)
        weight = self.align_to_argument(c) / self.divisor
        subgradients = [z[0] / broadcast(2 * weight, z[0].shape)]
        if c.size == 1:
            return Conjugate(cp.quad_over_lin(z[0], 4 * weight), [], subgradients, not c.is_constant())
        if c.is_constant():
            return Conjugate(cp.sum(cp.square(z[0]) / broadcast(weight, z[0].shape)) / 4, [], subgradients)
        t = cp.Variable(z[0].shape)
        return Conjugate(cp.sum(t) / 4, [_bound_geometric_mean(t, weight, z[0], 0.5)])


class Huber(Square):
    """huber(u, M): the conjugate of the square, restricted to |z| <= 2M."""

    def build_gradients(self) -> list[Expression]:
        return [2 * cp.minimum(cp.maximum(self.arguments[0], -self.node.M), self.node.M)]

    def has_increasing_conjugate(self, c: Expression) -> bool:
        return is_positive_constant(c)

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        square = super().build_conjugate(c, *z)
        radius = 2 * self.node.M * (1 if self.is_normalized(c) else c)
        box = _build_box(z[0], -radius, radius)
        subgradients = [part + box.subgradients[0] for part in square.subgradients]
        return Conjugate(
            square.value, square.constraints + box.constraints, subgradients, square.needs_verification
        )


class QuadOverLin(Atom):
    """sum_squares(u) / v with a variable v. It is homogeneous, so the conjugate is an indicator function."""

    def __init__(self, node: Any) -> None:
        self.node, self.arguments = node, [node.args[0], -node.args[1]]

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        square = Square(self.node, self.arguments[0])
        if square.is_normalized(c):
            t = cp.Variable(z[0].shape)
            cone = _bound_geometric_mean(t, self.align_to_argument(c), z[0], 0.5)
            return Conjugate(0.0, [cone, cp.sum(t) / 4 <= z[1]])
        conjugate = square.build_conjugate(c, z[0])
        return Conjugate(0.0, [*conjugate.constraints, conjugate.value <= z[1]])


class SquaredSumOfNorms(Atom):
    """(a_1 ||u_1|| + a_2 ||u_2|| + ...)^2, as in multiple kernel learning. The conjugate is in ||z_m||^2."""

    def __init__(self, node: Any, factors: list[Expression], arguments: list[Expression]) -> None:
        self.node, self.factors, self.arguments = node, factors, arguments

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        t = cp.Variable()
        bounds = [cp.quad_over_lin(part, 2 * c) <= a * a * t for a, part in zip(self.factors, z, strict=True)]
        subgradients = [_get_dual(bound) / c * part for bound, part in zip(bounds, z, strict=True)]
        if c.is_constant() and not is_positive_constant(c):
            return Conjugate(0.0, [part == 0 for part in z])
        return Conjugate(t / 2, bounds, subgradients, needs_verification=True)


class QuadraticForm(Atom):
    """s x^T P x = sup_z z^T (P x) - z^T P z / 4s. The argument is P x, so P is neither inverted nor factorized."""

    def __init__(self, node: Any) -> None:
        x, self.stated_matrix = node.args
        self.node, self.sign, self.scale = node, 1 if self.stated_matrix.is_psd() else -1, 1.0
        if isinstance(self.stated_matrix, Gram) and len(self.stated_matrix.terms) == 1:
            ((self.scale, self.stated_matrix),) = self.stated_matrix.terms
        is_wrapped = get_node_kind(self.stated_matrix) == "wrap"
        self.matrix = self.stated_matrix.args[0] if is_wrapped else self.stated_matrix
        self.arguments = [self.sign * (self.matrix @ x)]

    def is_normalized(self, c: Expression) -> bool:
        return c.is_constant() and not is_positive_constant(c)

    def build_gradients(self) -> list[Expression]:
        return [2 * self.scale * self.node.args[0]]

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        if not c.is_constant():
            return Conjugate(cp.quad_over_lin(self._build_factor().T @ z[0], 4 * self.scale * c))
        form = self.sign * cp.quad_form(z[0], self.stated_matrix) / (4 * self.scale)
        return Conjugate(c * form if self.is_normalized(c) else form / c)

    def _build_factor(self) -> Expression:
        """Return an L with L L^T = sign * P."""
        if isinstance(self.matrix, Gram):
            return self.matrix.features
        if self.matrix.parameters():
            raise UnsupportedAtomError(
                "quad_form with a Parameter matrix in a constraint or inside another atom"
            )
        eigenvalues, vectors = np.linalg.eigh(self.sign * (self.matrix.value @ np.eye(self.matrix.shape[0])))
        is_kept = eigenvalues >= eigenvalues[-1] * len(eigenvalues) * np.finfo(float).eps
        return cp.Constant(vectors[:, is_kept] * np.sqrt(eigenvalues[is_kept]), name="L")


class Power(Atom):
    """u^p for other p, including inv_pos and sqrt. The conjugate is a multiple of z^q, q = p / (p - 1)."""

    def __init__(self, node: Any, p: float) -> None:
        self.node, self.p, self.sign = node, p, -1 if 0 < p < 1 else 1
        self.arguments = [node.args[0] if p > 1 else -node.args[0]]
        if p > 1 and not np.log2(p).is_integer() and not node.args[0].is_nonneg():
            raise UnsupportedAtomError(f"the atom power with p={p:g} and an argument that may be negative")

    def build_gradients(self) -> list[Expression]:
        return [abs(self.p) * cp.power(self.node.args[0], self.p - 1)]

    def has_increasing_conjugate(self, c: Expression) -> bool:
        return self.p > 1 and is_positive_constant(c)

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        p, q = self.p, self.p / (self.p - 1)
        factor = self.sign * (p - 1) * abs(p) ** -q
        if is_positive_constant(c):
            entries = multiply(cp.power(c, 1 - q), cp.power(cp.abs(z[0]) if p > 1 else z[0], q))
            return Conjugate(factor * cp.sum(entries))
        t = cp.Variable(z[0].shape)
        if p > 1:
            cone = _bound_geometric_mean(t, c, z[0], 1 / q)
        elif p < 0:
            cone = _bound_geometric_mean(z[0], c, t, q)
        else:
            cone = _bound_geometric_mean(t, z[0], c, 1 / (1 - q))
        return Conjugate(factor * cp.sum(t), [cone])


# Exponential atoms: the conjugate is an entropy.


class Exp(Atom):
    """exp(u). The conjugate is z log z - z."""

    def is_normalized(self, c: Expression) -> bool:
        return c.is_constant() and not is_positive_constant(c)

    def get_multiplier_attributes(self, c: Expression) -> dict[str, Any]:
        return {"nonneg": True} if c.is_constant() else {}

    def build_gradients(self) -> list[Expression]:
        return [self.node]

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        if self.is_normalized(c):
            return Conjugate(cp.sum(multiply(c, self._build_entries(cp.Constant(1.0), z[0]))))
        return _sum_entropies(c, self._build_entries(broadcast(c, z[0].shape), z[0]))

    def _build_entries(self, c: Expression, z: Expression) -> Expression:
        return cp.rel_entr(z, c) - z


class Logistic(Exp):
    """log(1 + exp(u)). The conjugate is z log z + (1 - z) log(1 - z)."""

    def is_normalized(self, c: Expression) -> bool:
        return c.is_constant() and (bool(c.parameters()) or not is_positive_constant(c))

    def get_multiplier_attributes(self, c: Expression) -> dict[str, Any]:
        if not c.is_constant():
            return {}
        upper = 1.0 if self.is_normalized(c) else c.value
        return {"bounds": [0.0, np.broadcast_to(upper, self.node.shape) if np.ndim(upper) else upper]}

    def build_gradients(self) -> list[Expression]:
        return [1 / (1 + cp.exp(-self.arguments[0]))]

    def _build_entries(self, c: Expression, z: Expression) -> Expression:
        return cp.rel_entr(z, c) + cp.rel_entr(c - z, c)


class LogSumExp(Exp):
    """log(sum(exp(u))) along an axis. The conjugate is the negative entropy of a probability vector."""

    def is_normalized(self, c: Expression) -> bool:
        return c.is_constant()

    def build_gradients(self) -> list[Expression]:
        return [
            cp.exp(self.arguments[0] - broadcast(self.align_to_argument(self.node), self.arguments[0].shape))
        ]

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        total = self.apply_reduction(cp.sum, z[0])
        if self.is_normalized(c):
            return Conjugate(-cp.sum(multiply(c, self.apply_reduction(cp.sum, cp.entr(z[0])))), [total == 1])
        entropy = _sum_entropies(c, cp.rel_entr(z[0], broadcast(self.align_to_argument(c), z[0].shape)))
        return Conjugate(entropy.value, [*entropy.constraints, total == c])


class Log(Atom):
    """-log(u). The conjugate is -log(z) - 1."""

    sign = -1

    def __init__(self, node: Any, shift: float = 0.0) -> None:
        self.node, self.arguments = node, [-node.args[0] - shift]

    def build_gradients(self) -> list[Expression]:
        return [-1 / self.arguments[0]]

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        weight = broadcast(c, z[0].shape)
        conjugate = _sum_entropies(c, cp.rel_entr(weight, z[0]) - weight)
        subgradients = [-weight / z[0]] if is_positive_constant(c) else []
        return replace(conjugate, subgradients=subgradients, needs_verification=True)


class RelativeEntropy(Atom):
    """u log(u / v), -entr(u) where v = 1, and kl_div with its linear remainder."""

    def __init__(self, node: Any, u: Expression, v: Expression, sign: int = 1) -> None:
        self.node, self.sign, self.v = node, sign, broadcast(v, node.shape)
        self.arguments = [broadcast(u, node.shape), *([] if v.is_constant() else [-self.v])]
        if get_node_kind(node) == "kl_div":
            self.remainder = self.v - self.arguments[0]

    def build_gradients(self) -> list[Expression]:
        ratio = self.arguments[0] / self.v
        return [1 + cp.log(ratio), ratio][: len(self.arguments)]

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        weight = broadcast(c, z[0].shape)
        if len(z) == 1 and is_positive_constant(c):
            u = cp.multiply(self.v, cp.exp(z[0] / weight - 1))
            return Conjugate(cp.sum(cp.multiply(weight, u)), [], [u], needs_verification=True)
        t = z[1] if len(z) == 2 else cp.Variable(z[0].shape)
        value = 0.0 if len(z) == 2 else cp.sum(cp.multiply(self.v, t))
        return Conjugate(value, [z[0] + cp.rel_entr(weight, t) <= weight])


# Constraints: the conjugate is the indicator function of the dual cone.


class Inequality(Atom):
    """u <= 0."""

    def __init__(self, node: Any) -> None:
        self.node, self.arguments = node, [-node.expr if get_node_kind(node) == "at_least" else node.expr]

    def has_increasing_conjugate(self, c: Expression) -> bool:
        return True

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        lower = z[0] >= 0
        return Conjugate(0.0, [lower], [-_get_dual(lower)])


class Equality(Atom):
    """u == 0."""

    def __init__(self, node: Any) -> None:
        self.node, self.arguments = node, [node.expr]

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        return Conjugate(0.0, [], [cp.Constant(0.0)])


class Cone(Atom):
    """Membership of a second-order, semidefinite, exponential or power cone."""

    def __init__(self, node: Any) -> None:
        self.node, self.arguments = node, [-argument for argument in node.args]

    def build_conjugate(self, c: Expression, *z: Expression) -> Conjugate:
        match get_node_kind(self.node):
            case "second_order_cone":
                return Conjugate(
                    0.0, [cp.norm(z[1], 2, axis=self.node.axis if z[1].ndim > 1 else None) <= z[0]]
                )
            case "semidefinite_cone":
                return Conjugate(0.0, [z[0] == z[0].T, z[0] >> 0])
            case "exponential_cone":
                return Conjugate(0.0, [cp.ExpCone(z[0] - z[1], -z[0], z[2])])
        share = np.reshape(self.node.alpha.value, z[0].shape)
        return Conjugate(0.0, [cp.PowCone3D(z[0] / share, z[1] / (1 - share), z[2], self.node.alpha)])


def _create_maximum(node: Any, sign: int = 1) -> Atom:
    """Return an `Interval` if the two arguments are multiples of one expression, and otherwise a `Maximum`."""
    parts = [_split_factor(argument) for argument in node.args]
    bases = [base for _, base in parts if base is not None]
    is_zero = [base is None and factor.value == 0 for factor, base in parts]
    if len(parts) != 2 or len(bases) + sum(is_zero) != 2 or bases[0] is not bases[-1]:
        return Maximum(node, sign)
    if any(is_zero):
        return Interval(node, broadcast(sign * node.args[is_zero.index(False)], node.shape), 0.0, 1.0, sign)
    lower, upper = sorted((sign * factor for factor, _ in parts), key=lambda slope: slope.value)
    return Interval(node, broadcast(bases[0], node.shape), lower, upper, sign)


def _create_power(node: Any) -> Atom:
    """Return the atom for u^p. A squared Euclidean norm is a sum of squares."""
    if node.p.parameters():
        raise UnsupportedAtomError("the atom power with a Parameter exponent")
    base = node.args[0]
    if node.p_used != 2:
        return Power(node, float(node.p_used))
    if get_node_kind(base) == "pnorm" and base.p == 2 and base.shape != ():
        return _create_quad_over_lin(cp.sum_squares(base.args[0], axis=base.axis, keepdims=base.keepdims))
    summands = base.args if get_node_kind(base) == "add" else [base]
    factors, norms = zip(*map(_split_factor, summands), strict=True)
    if not all(get_node_kind(norm) == "pnorm" and norm.p == 2 and norm.shape == () for norm in norms):
        return Square(node, base)
    arguments = [_get_reduced_argument(norm) for norm in norms]
    if len(norms) == 1:
        return Square(node, factors[0] * arguments[0])
    return SquaredSumOfNorms(node, list(factors), arguments)


def _create_quad_over_lin(node: Any) -> Atom:
    divisor = node.args[1]
    return Square(node, _get_reduced_argument(node), divisor) if divisor.is_constant() else QuadOverLin(node)


_ATOMS: dict[str | None, Any] = {
    "abs": lambda node: Interval(node, node.args[0], -1.0, 1.0),
    "norm1": lambda node: Interval(node, _get_reduced_argument(node), -1.0, 1.0),
    "maximum": _create_maximum,
    "minimum": lambda node: _create_maximum(node, sign=-1),
    "max": Max,
    "min": lambda node: Max(node, sign=-1),
    "sum_largest": SumLargest,
    "pnorm": Norm,
    "norm_inf": Norm,
    "power": _create_power,
    "quad_over_lin": _create_quad_over_lin,
    "quad_form": QuadraticForm,
    "huber": lambda node: Huber(node, node.args[0]),
    "exp": Exp,
    "logistic": Logistic,
    "log_sum_exp": LogSumExp,
    "log": Log,
    "log1p": lambda node: Log(node, shift=1.0),
    "entr": lambda node: RelativeEntropy(node, node.args[0], cp.Constant(1.0), sign=-1),
    "rel_entr": lambda node: RelativeEntropy(node, *node.args),
    "kl_div": lambda node: RelativeEntropy(node, *node.args),
    "at_most": Inequality,
    "at_least": Inequality,
    "equality": Equality,
    **dict.fromkeys(["second_order_cone", "semidefinite_cone", "exponential_cone", "power_cone"], Cone),
}


def create_atom(node: Any) -> Atom:
    """Return the table's entry for a nonlinear CVXPY atom or a constraint, or raise `UnsupportedAtomError`."""
    if (kind := get_node_kind(node)) not in _ATOMS:
        category = "constraint" if isinstance(node, cp.Constraint) else "atom"
        names = {"GeoMean": "geo_mean", "MatrixFrac": "matrix_frac", "HuberPerspectiveAtom": "huber(x, M, t)"}
        name = type(node).__name__.removesuffix("Approx")
        raise UnsupportedAtomError(f"the {category} {names.get(name, name)}")
    return _ATOMS[kind](node)


def broadcast(expression: Any, shape: tuple[int, ...]) -> Expression:
    """Broadcast to `shape`. Matrices avoid `cp.broadcast_to`, which CVXPY's default backend does not support."""
    expression = cp.Expression.cast(expression)
    if expression.shape == shape:
        return expression
    if expression.size == np.prod(shape):
        return cp.reshape(expression, shape, order="F")
    if expression.size == 1:
        return cp.promote(expression, shape)
    if len(shape) > 2:
        return cp.broadcast_to(expression, shape)
    if expression.shape[-1] == 1:
        return expression @ np.ones((1, shape[1]))
    return np.ones((shape[0], 1)) @ broadcast(expression, (1, shape[1]))


def multiply(left: Expression, right: Expression) -> Expression:
    """Multiply entry by entry, with NumPy's broadcasting."""
    shape = np.broadcast_shapes(left.shape, right.shape)
    return cp.multiply(broadcast(left, shape), broadcast(right, shape))


def is_positive_constant(weight: Expression) -> bool:
    """Whether one may divide by `weight`. Entries of a Parameter array, such as sample weights, may become 0."""
    if not weight.is_constant() or (weight.parameters() and weight.size > 1):
        return False
    return weight.value is None or bool(np.min(weight.value) > 0)


def _get_dual(constraint: cp.Constraint) -> cp.Variable:
    return constraint.dual_variables[0]


def _build_box(z: Expression, lower: Any, upper: Any) -> Conjugate:
    bounds = [z >= broadcast(lower, z.shape), z <= broadcast(upper, z.shape)]
    return Conjugate(0.0, bounds, [_get_dual(bounds[1]) - _get_dual(bounds[0])])


def _sum_entropies(c: Expression, entries: Expression) -> Conjugate:
    """Return the sum of `entries`, through an epigraph variable if the weight c can be 0.

    A solver may return c = -1e-12, at which the entries are infinite.
    """
    if is_positive_constant(c):
        return Conjugate(cp.sum(entries))
    t = cp.Variable(entries.shape)
    return Conjugate(cp.sum(t), [entries <= t])


def _bound_geometric_mean(x: Expression, y: Expression, z: Expression, share: float) -> cp.Constraint:
    """Return the constraint x^share y^(1 - share) >= |z| on each entry."""
    shape = np.broadcast_shapes(x.shape, y.shape, z.shape)
    x, y, z = (cp.vec(broadcast(part, shape), order="F") for part in (x, y, z))
    if share == 0.5:
        return cp.norm(cp.vstack([2 * z, x - y]), axis=0) <= x + y
    return cp.PowCone3D(x, y, z, share)


def _get_reduced_argument(node: Any) -> Expression:
    """Return the argument of a reduction, without the reshaping that a reduction over all entries ignores."""
    argument = node.args[0]
    while node.axis is None and get_node_kind(argument) in ("reshape", "transpose"):
        argument = argument.args[0]
    return argument


def _split_factor(expression: Expression) -> tuple[Expression, Expression | None]:
    """Write `expression` as a scalar constant without parameters, times a base that is None for 1."""
    kind, arguments = get_node_kind(expression), expression.args
    if expression.shape == () and expression.is_constant() and not expression.parameters():
        return expression, None
    if kind in ("negate", "broadcast"):
        factor, base = _split_factor(arguments[0])
        return (-factor if kind == "negate" else factor), base
    if kind == "multiply":
        (left, left_base), (right, right_base) = map(_split_factor, arguments)
        if left_base is None or right_base is None:
            return left * right, right_base if left_base is None else left_base
    return cp.Constant(1.0), expression
