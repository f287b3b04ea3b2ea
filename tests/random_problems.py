"""Seeded random DCP problems that are strictly feasible and have a unique optimum."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp


class RandomProblemGenerator:
    """Composes atoms and affine spellings. Every variable holds an interior point while the problem is built."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        attributes = self.choose([{}, {}, {"nonneg": True}, {"bounds": [-1, np.array([2, np.inf, 1.5, 3])]}])
        self.x = cp.Variable(4, name="x", **attributes)
        self.M, self.t = cp.Variable((3, 2), name="M"), cp.Variable(name="t")
        for variable in (self.x, self.M, self.t):
            variable.value = self.rng.uniform(0.2, 1, variable.shape)

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def call_one(self, *builders):
        return self.choose(builders)()

    def draw_array(self, *shape):
        return self.rng.normal(size=shape)

    def draw_weight(self, shape=()):
        """Return a nonnegative factor: a number, a named constant, a parameter, or an array that may hold a zero."""
        value = self.rng.uniform(0.5, 2)
        array = self.rng.uniform(0.5, 2, shape)
        return self.call_one(
            lambda: value,
            lambda: cp.Constant(value, name="C"),
            lambda: cp.Parameter(nonneg=True, value=value),
            lambda: array,
            lambda: array * (np.arange(array.size).reshape(shape) != 1),
        )

    def build_affine(self):
        x, M, t, draw = self.x, self.M, self.t, self.draw_array
        expression = self.call_one(
            lambda: x,
            lambda: M,
            lambda: t,
            lambda: -2 * x,
            lambda: x[1:3],
            lambda: x[::-1],
            lambda: x[2],
            lambda: x[[0, 2, 2]] + t,
            lambda: x[np.array([True, False, True, True])],
            lambda: draw(3, 4) @ x + t,
            lambda: x @ draw(4, 3),
            lambda: draw(4) @ x,
            lambda: sp.csr_array(draw(2, 4)) @ x,
            lambda: cp.Parameter((3, 4), value=draw(3, 4)) @ x,
            lambda: cp.multiply(draw(4), x - t),
            lambda: x / self.rng.uniform(1, 2, 4),
            lambda: cp.diff(x),
            lambda: cp.diff(M, axis=0),
            lambda: cp.cumsum(x),
            lambda: cp.cumsum(M, axis=1),
            lambda: x - cp.mean(x),
            lambda: M - cp.mean(M, axis=0, keepdims=True),
            lambda: M + x[:3, None],
            lambda: M + x[:2],
            lambda: cp.sum(M, axis=1) - x[1:],
            lambda: M.T,
            lambda: M[:, 1],
            lambda: M[1],
            lambda: M[[2, 0]],
            lambda: M[:, [1, 0, 1]],
            lambda: M[[0, 1, 2], [1, 0, 1]],
            lambda: M[1:, :1],
            lambda: draw(2, 3) @ M @ draw(2, 2),
            lambda: M @ draw(2),
            lambda: draw(3) @ M,
            lambda: np.ones(3) @ M,
            lambda: cp.reshape(x, (2, 2), order=self.choose("CF")),
            lambda: cp.vec(M, order=self.choose("CF")),
            lambda: cp.hstack([x, t, 1.0]),
            lambda: cp.vstack([M, x[:2]]),
            lambda: cp.hstack([M, x[:3, None]]),
            lambda: cp.concatenate([M.T, x[None, 1:]], axis=0),
            lambda: cp.diag(M[:2]),
            lambda: cp.diag(x[:2]),
            lambda: cp.trace(M[1:]),
            lambda: cp.outer(x[:2], draw(3)),
            lambda: cp.kron(draw(1, 2), M),
            lambda: cp.convolve(draw(2), x),
        )
        return self.call_one(
            lambda: expression, lambda: expression - 0.3, lambda: draw(*expression.shape) - expression
        )

    def build_positive_concave(self, depth):
        expression = -self.build_convex(depth - 1) if depth > 0 else self.build_affine()
        return expression + (1 - np.min(expression.value))

    def build_convex(self, depth):
        """Return a convex expression of any shape."""
        u = self.build_affine()
        inner = self.build_convex(depth - 1) if depth > 0 else u
        nonnegative = inner if inner.is_nonneg() or inner.is_affine() else cp.pos(inner)
        vector = cp.vec(u, order="F")
        axis = self.choose([None, 0, 1]) if inner.ndim == 2 else None
        reduction = {"axis": axis, "keepdims": axis is not None and bool(self.rng.integers(2))}
        factor = self.draw_array(vector.size, 2)
        positive = self.build_positive_concave
        expression = self.call_one(
            lambda: cp.pos(inner),
            lambda: cp.pos(inner - 0.2),
            lambda: cp.neg(-inner),
            lambda: cp.abs(nonnegative),
            lambda: cp.maximum(0.3 * u, -0.7 * u),
            lambda: cp.maximum(inner, 0.5),
            lambda: cp.maximum(inner, self.t, cp.sum(u)),
            lambda: -cp.minimum(-inner, self.t),
            lambda: cp.max(inner, **reduction),
            lambda: -cp.min(-inner, **reduction),
            lambda: cp.sum_largest(
                inner, self.choose([1, 1.5, 2]) if inner.size > 2 and axis is None else 1, **reduction
            ),
            lambda: cp.square(nonnegative),
            lambda: cp.sum_squares(nonnegative, **reduction),
            lambda: cp.quad_form(vector, factor @ factor.T, assume_PSD=True),
            lambda: cp.quad_over_lin(nonnegative, cp.sum(positive(0))),
            lambda: cp.norm1(nonnegative, **reduction),
            lambda: cp.pnorm(nonnegative, 2, **reduction),
            lambda: cp.norm_inf(nonnegative, **reduction),
            lambda: cp.norm(vector, 3),
            lambda: cp.norm(vector) ** 2,
            lambda: cp.square(cp.norm(vector) + 2 * cp.norm(self.x)),
            lambda: cp.huber(nonnegative, 0.7),
            lambda: cp.power(cp.abs(nonnegative), 1.5),
            lambda: cp.logistic(inner),
            lambda: cp.log_sum_exp(inner, **reduction),
            lambda: cp.exp(inner - np.max(inner.value)),
            lambda: -cp.log(positive(depth)),
            lambda: -cp.log1p(cp.sum(positive(depth))),
            lambda: -cp.sqrt(positive(depth)),
            lambda: cp.inv_pos(positive(depth)),
            lambda: -cp.entr(positive(0)),
            lambda: cp.rel_entr(positive(0), cp.sum(positive(depth))),
            lambda: cp.rel_entr(positive(0), 2.0),
            lambda: cp.kl_div(positive(0), cp.sum(positive(0))),
            lambda: cp.sum(inner) + cp.sum(self.build_convex(0)),
        )
        # Values near 1 keep the compositions well scaled for the reference solver.
        return expression / max(1, np.max(np.abs(expression.value)) / 2)

    def build_scalar_term(self):
        expression = self.build_convex(self.rng.integers(3))
        weighted = cp.multiply(self.draw_weight(expression.shape), expression)
        return self.choose([cp.sum, cp.mean])(weighted)

    def build_constraint(self):
        expression, affine = self.build_convex(self.rng.integers(2)), self.build_affine()
        total = cp.sum(affine)
        return self.call_one(
            lambda: expression <= expression.value + 0.1,
            lambda: -expression >= -np.max(expression.value) - 0.1,
            lambda: expression <= total - total.value + np.max(expression.value) + 0.1,
            lambda: affine >= affine.value - 0.1,
            lambda: cp.NonNeg(affine - affine.value + 0.1),
            lambda: total == total.value,
        )

    def build_problem(self):
        terms = [self.build_scalar_term() for _ in range(self.rng.integers(1, 3))]
        constraints = [self.build_constraint() for _ in range(self.rng.integers(3))]
        cost = sum(terms) + sum(cp.sum_squares(variable) / 2 for variable in (self.x, self.M, self.t))
        return cp.Problem(self.call_one(lambda: cp.Minimize(cost), lambda: cp.Maximize(-cost)), constraints)

    def build_bounded_problem(self):
        """Return a problem whose variables are bounded by constraints in place of squared norms."""
        terms = [self.build_scalar_term() for _ in range(self.rng.integers(1, 3))]
        constraints = [self.build_constraint() for _ in range(self.rng.integers(2))]
        for variable in (self.x, self.M, self.t):
            entries = cp.vec(variable, order="F") if variable.ndim != 1 else variable
            constraints += self.choose(
                [[variable >= -1, variable <= 2], [cp.abs(variable) <= 2], [cp.sum_squares(variable) <= 9]]
                + [[cp.norm(entries, p) <= 7] for p in (1, 2, "inf")]
            )
        return cp.Problem(cp.Minimize(sum(terms)), constraints)


def build_random_problem(seed):
    generator = RandomProblemGenerator(seed)
    return generator.build_problem() if seed % 3 else generator.build_bounded_problem()
