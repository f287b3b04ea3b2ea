"""A canonical problem with one smooth loss of Φw + b, as a `SmoothProblem`."""

from dataclasses import replace
from math import inf

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import EPS, Floats
from convexlearn.canonicalization.box_layout import compute_row_scales, find_data_matrix, scale_rows
from convexlearn.canonicalization.model import LinearFunction
from convexlearn.canonicalization.row_stack import Block, Pins, RowStack, to_feature_matrix
from convexlearn.problems.box_qp import BoxQP
from convexlearn.problems.canonical import CanonicalPoint, CanonicalProblem, Key
from convexlearn.problems.linear_maps import LinearMap
from convexlearn.problems.smooth import SmoothPoint, SmoothProblem
from convexlearn.problems.terms.base import (
    Entries,
    UnsupportedProblemError,
    is_any,
    is_uniform,
    multiply_entries,
    sum_entries,
)
from convexlearn.problems.terms.losses import SmoothLoss, SoftmaxLoss, SquaredLoss
from convexlearn.problems.terms.piece import Piece
from convexlearn.problems.terms.sums import TermSum

_NOT_LINEAR_MODEL = "a smooth term is not the only loss of one linear model with explicit features"
#: The key of an intercept that the problem does not have, and that a constraint holds at zero.
_ABSENT_KEY = -(2**62)


class SmoothView:
    """The loss block's argument is row_scale ∘ (Φθ_w + θ_b), on centered features.

    Then w = gain · θ_w and b = gain · θ_b / ratio. Whatever is not that loss, a uniform ridge or a uniform
    l1 penalty becomes the problem's `side` rows.
    """

    def __init__(self, canonical: CanonicalProblem, loss_key: Key) -> None:
        self.loss_key, maps = loss_key, canonical.maps[loss_key]
        weights_key, matrix = find_data_matrix(CanonicalProblem(maps={loss_key: maps}))
        others = [key for key in maps if key != weights_key]
        if (
            weights_key is None
            or matrix is None
            or matrix.is_implicit
            or set(canonical.variables) != set(maps)
        ):
            raise UnsupportedProblemError(_NOT_LINEAR_MODEL)
        product, self.matrix, self.weights_key = maps[weights_key][0], matrix, weights_key
        if len(others) > 1 or any(len(summands) > 1 for summands in maps.values()):
            raise UnsupportedProblemError(_NOT_LINEAR_MODEL)
        if not (product.outer.is_diagonal and product.inner.is_diagonal and is_uniform(product.inner.values)):
            raise UnsupportedProblemError(_NOT_LINEAR_MODEL)
        scale, output_count = product.outer.scale_rows(product.inner.values).values, matrix.output_count
        self.intercept_key = others[0] if others else _ABSENT_KEY
        self.ratio = _find_intercept_ratio(maps[others[0]][0], scale, output_count) if others else 1.0
        term, self.gain = canonical.rows[loss_key].precompose(scale), 1.0
        if isinstance(loss := term.terms[0], SoftmaxLoss) and abs(np.ravel(loss.scale)[0] - 1) > 16 * EPS:
            self.gain = 1 / float(np.ravel(loss.scale)[0])
        self.row_scale = self.gain * scale
        loss, constant = _build_loss(term.precompose(self.gain), output_count)
        features, self.center = (
            matrix.get_features().center_columns() if others else (matrix.get_features(), None)
        )

        ridge, lasso, rest = _split_penalty(canonical.variables[weights_key])
        intercept_term = canonical.variables.get(
            self.intercept_key, TermSum(output_count, (Piece(-inf, inf),))
        )
        blocks = [Block(key, t, canonical.maps[key]) for key, t in canonical.rows.items() if key != loss_key]
        blocks += [Block.from_variable(self.intercept_key, intercept_term)] * _has_cost(intercept_term)
        if blocks or _has_cost(rest):
            rest, lasso = rest + TermSum(rest.size, (Piece(-lasso, lasso),) * bool(lasso)), 0.0
            blocks += [Block.from_variable(weights_key, rest)] * _has_cost(rest)
        constant += canonical.constant + sum(term.constant for term in canonical.variables.values())
        self.problem = SmoothProblem(features, loss, ridge * self.gain**2, lasso * abs(self.gain), constant)
        self.stack = RowStack(blocks) if blocks else None
        if self.stack is not None:
            self.problem = replace(self.problem, side=self._build_side(self.stack))

    def _build_side(self, stack: RowStack) -> BoxQP:
        """Return the other rows as a `BoxQP` on the flattened θ."""
        problem, output_count = self.problem, self.matrix.output_count
        weight_count, rows = problem.features.shape[1] * output_count, stack.get_row_indices()
        intercept_design = stack.stack_maps(self.intercept_key, output_count) / self.ratio
        weights_design = stack.stack_maps(self.weights_key, weight_count)
        if self.center is not None:
            weights_design -= intercept_design @ sp.kron(self.center[None], sp.eye_array(output_count))
        design = -self.gain * sp.hstack([intercept_design, weights_design], format="csr")[rows]
        units = np.maximum(problem.column_magnitudes**2, problem.ridges).repeat(output_count)
        self.side_scale = scale = compute_row_scales(design, np.zeros(stack.size), units)
        design, zeros = sp.csr_array(sp.diags_array(scale) @ design), np.zeros(design.shape[1])
        self.pins = Pins.find(design, stack.curvature == 0)
        side = BoxQP(
            stack.linear, stack.curvature, stack.lower, stack.upper, np.arange(stack.size), np.ones(stack.size),
            np.empty((stack.size, 0)), zeros, zeros, features=to_feature_matrix(design), constant=stack.constant,
            known_score_scale=problem.loss.score_scale,
        )  # fmt: skip
        return scale_rows(side, scale)

    def normalize(self, point: SmoothPoint) -> SmoothPoint:
        """Put weights exactly on their active bounds, and zero those that constraints fix at zero up to rounding."""
        if point.z is None:
            return point
        problem = self.problem
        theta = self.pins.apply(problem.side, point.z, point.theta.ravel()).reshape(point.theta.shape)
        effects = np.abs(theta) * np.maximum(problem.column_magnitudes, problem.ridges**0.5)
        is_negligible = effects <= EPS**1.5 * max(effects.max(), problem.loss.score_scale)
        return point._replace(theta=np.where(is_negligible & (effects > 0), 0.0, theta))

    def get_function(self, point: SmoothPoint) -> LinearFunction:
        theta = self.gain * point.theta
        w, intercept = (theta[1:, 0], float(theta[0, 0])) if theta.shape[1] == 1 else (theta[1:], theta[0])
        return LinearFunction(w, intercept, self.center)

    def build_theta(self, function: LinearFunction) -> Floats:
        """Return the θ of a function whose weights and intercept are known."""
        assert function.w is not None
        w = np.reshape(function.w, (self.problem.features.shape[1], -1))
        return np.vstack([np.ravel(function._replace(w=w).get_intercept(self.center)), w]) / self.gain

    def to_canonical(self, point: SmoothPoint) -> CanonicalPoint:
        """Return the point by block. The loss's block is present only if the point has slopes."""
        function, problem = self.get_function(point), self.problem
        w, result = self.gain * point.theta[1:].ravel(), CanonicalPoint()
        result.values = {
            self.weights_key: w,
            self.intercept_key: np.ravel(function.get_intercept()) / self.ratio,
        }
        result.products = {
            self.weights_key: problem.ridge / self.gain**2 * w,
            self.intercept_key: 0 * point.theta[0],
        }
        if point.slopes is not None:
            result.values[self.loss_key] = point.slopes.ravel() / self.row_scale
            result.products[self.loss_key] = self.row_scale * problem.compute_scores(point.theta).ravel()
        if point.slopes is not None and problem.lasso:
            result.products[self.weights_key] = (
                -problem.multiply_transpose(point.slopes)[1:].ravel() / self.gain
            )
        if self.stack is not None and problem.side is not None and point.z is not None:
            arguments = -problem.side.multiply_design(point.theta.ravel()) / self.side_scale
            self.stack.add_to(result, point.z * self.side_scale, arguments)
        return result

    def from_canonical(self, given: CanonicalPoint, default_z: Floats | None = None) -> SmoothPoint:
        """Return the point with the given values. Missing weights follow from the slopes and a ridge."""
        problem, output_count, slopes, z = self.problem, self.matrix.output_count, None, None
        if (multipliers := given.values.get(self.loss_key)) is not None:
            slopes = (multipliers * self.row_scale).reshape(-1, output_count)
        if self.stack is not None:
            z = np.zeros(self.stack.size) if default_z is None else default_z
            z = self.stack.split_multipliers(given, z * self.side_scale) / self.side_scale
        if (w := given.values.get(self.weights_key)) is None:
            assert slopes is not None
            w = -self.gain * problem.multiply_transpose(slopes)[1:] / (problem.ridge or inf)
        intercept = self.ratio * given.values.get(self.intercept_key, np.zeros(output_count))
        return SmoothPoint(self.build_theta(LinearFunction(w, intercept)), slopes, z)

    estimate_point = from_canonical

    def has_hidden_values(self, given: CanonicalPoint) -> bool:
        """Return whether the given values leave out a part of the point that the certificate cannot derive."""
        problem = self.problem
        return problem.side is not None or (
            self.weights_key not in given.values and (problem.lasso > 0 or not problem.ridge)
        )

    def locate(self, index: int) -> tuple[Key, int]:
        """Return the block and the entry of a row of the certificate."""
        row_count = self.problem.features.shape[0]
        return (
            (self.loss_key, index)
            if self.stack is None or index < row_count
            else self.stack.locate(index - row_count)
        )


def find_smooth_loss(canonical: CanonicalProblem) -> Key | None:
    """Return the row block with a smooth loss. A squared loss counts where nothing else is present but a ridge."""
    smooth = [key for key, term in canonical.rows.items() if not term.is_piecewise]
    if smooth or len(canonical.rows) != 1:
        return next(iter(smooth), None)
    ((key, term),) = canonical.rows.items()
    weights_key, matrix = find_data_matrix(canonical)
    if not (len(term.terms) == 1 and term.is_quadratic) or weights_key is None or matrix is None:
        return None
    _, lasso, rest = _split_penalty(canonical.variables[weights_key])
    others = [other for other_key, other in canonical.variables.items() if other_key != weights_key]
    is_plain = not (lasso or _has_cost(rest) or matrix.is_implicit or matrix.output_count > 1)
    return key if is_plain and len(others) == 1 and others[0].size == 1 and not _has_cost(others[0]) else None


def _has_cost(term: TermSum) -> bool:
    return bool(term.terms) or is_any(term.slope != 0)


def _find_intercept_ratio(summand: LinearMap, scale: Entries, output_count: int) -> float:
    """Return r if the map adds r times each output's intercept to that output's scores."""
    outer = summand.outer
    if (
        summand.matrix is None
        and outer.is_selection
        and outer.shape[1] == output_count
        and not is_any(scale == 0)
    ):
        ratios = np.ravel(outer.values / scale)
        is_aligned = output_count == 1 or np.array_equal(
            outer.get_triplets()[2], np.arange(outer.shape[0]) % output_count
        )
        if is_aligned and ratios[0] and np.ptp(ratios) <= 4 * EPS * abs(ratios[0]):
            return float(ratios[0])
    raise UnsupportedProblemError(_NOT_LINEAR_MODEL)


def _build_loss(term: TermSum, output_count: int) -> tuple[SmoothLoss, float]:
    """Return a term as a loss and a constant."""
    (loss, *others), slope, constant = term.terms, term.slope, term.constant
    if isinstance(loss, Piece) and loss.is_quadratic:
        constant += sum_entries(multiply_entries(slope, loss.kink - slope * loss.curvature / 2), term.size)
        loss, slope = (
            SquaredLoss(1 / loss.curvature, 1.0, multiply_entries(slope, loss.curvature) - loss.kink),
            0.0,
        )
    if others or not isinstance(loss, SmoothLoss) or getattr(loss, "class_count", 1) != output_count:
        raise UnsupportedProblemError(_NOT_LINEAR_MODEL)
    complete = None if is_any(~(np.asarray(loss.weight) > 0)) else loss.absorb_slope(slope, term.size)
    if complete is None or not np.isfinite(
        np.sum(complete.weight) + np.sum(complete.scale) + np.sum(complete.shift)
    ):
        raise UnsupportedProblemError(
            "a smooth loss has a weight of zero, a linear part, or data that are not finite"
        )
    return complete, constant


def _split_penalty(term: TermSum) -> tuple[float, float, TermSum]:
    """Return the uniform ridge and l1 weight in a term, and the rest of it."""
    ridge, lasso, rest = 0.0, 0.0, []
    for part in term.terms:
        fields = (part.lower, part.upper, part.curvature, part.kink) if isinstance(part, Piece) else ()
        lower, upper, curvature, kink = _get_uniform_fields(fields)
        if kink == 0 and lower == -upper == -inf and curvature > 0:
            ridge += 1 / curvature
        elif kink == 0 and lower == -upper > -inf and curvature == 0:
            lasso += upper
        else:
            rest.append(part)
    return ridge, lasso, TermSum(term.size, tuple(rest), term.slope, term.constant)


def _get_uniform_fields(fields: tuple[Entries, ...]) -> list[float]:
    """Return each field's one value, or NaN if it has several or there are no fields."""
    return [float(np.min(f)) if np.min(f) == np.max(f) else np.nan for f in fields] or [np.nan] * 4
