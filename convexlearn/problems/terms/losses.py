"""Smooth losses. Solvers evaluate them on scores with a row per training row and a column per output."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import ClassVar, Self

import numpy as np
from scipy.linalg import helmert
from scipy.special import kl_div, xlog1py

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.problems.terms.base import Entries, ScaledTerm, equals_scalar, is_any, is_uniform
from convexlearn.runtime.jit import jit_vectorized
from convexlearn.runtime.threads import map_in_threads, split_range

#: The number of rows whose temporary arrays stay in the CPU cache.
_CHUNK_SIZE = 2**13
#: Below this relative change of a probability, a Taylor series of the relative entropy is used.
_MAX_SERIES_RATIO = 1e-4


@dataclass(frozen=True)
class Expansion:
    """A loss at some scores: each row's value and derivatives, and the `state` that determines its Hessian."""

    losses: Floats
    slopes: Floats
    state: Floats


@dataclass(frozen=True)
class SmoothLoss(ScaledTerm):
    """Σ weight_i h(scale_i f_i + shift_i), for a twice differentiable h whose infimum is zero.

    A subclass defines `evaluate_unit` and `compute_divergence`. The other methods have defaults in terms of
    those two, and may be overridden for speed. The dual variables of its problem are minus its slopes.
    """

    #: An upper bound on h″, which sets the step of gradient descent.
    max_curvature: ClassVar[float] = np.inf
    is_quadratic: ClassVar[bool] = False

    def evaluate_unit(self, t: Floats) -> tuple[Floats, Floats, Floats]:
        """Return h(t), h′(t) and h″(t)."""
        raise NotImplementedError

    def compute_divergence(self, slope: Floats, change: Floats) -> Floats:
        """Return the Fenchel-Young gap h(t) + h*(s) − st for h′(t) = slope and s = slope + change."""
        raise NotImplementedError

    def absorb_slope(self, slope: Entries, size: int) -> Self | None:
        """Return this loss plus slopeᵀf, with a weight for each row, or None if the sum is not a loss of this type."""
        if is_any(slope != 0):
            return None
        return replace(
            self, weight=np.broadcast_to(self.weight, size).copy() if is_uniform(self.weight) else self.weight
        )

    @cached_property
    def basis(self) -> Floats:
        """Orthonormal columns that span the changes of a row's scores which affect the loss."""
        return np.ones((1, 1))

    @cached_property
    def score_scale(self) -> float:
        """The change of a score that changes the loss appreciably."""
        return float(1 / np.abs(self.scale).min())

    @property
    def resolution(self) -> float:
        """The loss when each score differs from its target by one ULP."""
        return 0.0

    @cached_property
    def curvature_weight(self) -> Floats:
        """weight · scale², the factor of h″ in each row's Hessian."""
        return self.weight * self.scale**2

    def select_rows(self, rows: Indices, factor: float) -> Self:
        """Return the loss on some rows, each counted `factor` times."""
        scale, shift = (
            entries if is_uniform(entries) else entries[rows] for entries in (self.scale, self.shift)
        )
        return replace(self, weight=factor * self.weight[rows], scale=scale, shift=shift)

    def fit_constant(self) -> Floats:
        """Return the scores of the best constant model, or an approximation to start from."""
        return np.zeros(1)

    def expand(self, scores: Floats) -> Expansion:
        """Return the loss and its derivatives at these scores."""
        with np.errstate(over="ignore"):
            value, first, second = self.evaluate_unit(self.scale * scores[:, 0] + self.shift)
        return Expansion(self.weight * value, (self.weight * self.scale * first)[:, None], second)

    def iterate_hessian_factors(self, expansion: Expansion) -> Iterator[tuple[Floats, Floats]]:
        """Yield pairs (c, v) with c ≥ 0, such that row i's Hessian is Σ c_i vvᵀ."""
        yield self.curvature_weight * expansion.state, np.ones(1)

    def apply_hessian(self, expansion: Expansion, change: Floats) -> Floats:
        """Return each row's Hessian times a change of its scores."""
        ((curvature, _),) = self.iterate_hessian_factors(expansion)
        return curvature[:, None] * change

    def compute_gaps(self, expansion: Expansion, correction: Floats) -> Floats:
        """Return each row's Fenchel-Young gap against its slopes plus `correction`, infinite if infeasible."""
        slope_scale = self.weight * self.scale
        return self.weight * self.compute_divergence(
            expansion.slopes[:, 0] / slope_scale, correction[:, 0] / slope_scale
        )

    def compute_margins(self, scores: Floats) -> Floats:
        """Return the linear functions of the scores whose growth takes each row's loss to zero."""
        return -np.reshape(self.scale, (-1, 1)) * scores


class SquaredLoss(SmoothLoss):
    """h(t) = t²/2, with a scale of 1."""

    max_curvature = 1.0
    is_quadratic = True

    @cached_property
    def targets(self) -> Floats:
        return np.broadcast_to(-self.shift, self.weight.shape).copy()

    @cached_property
    def score_scale(self) -> float:
        return float(np.ptp(self.targets) or abs(self.targets[0]) or 1.0)

    @cached_property
    def resolution(self) -> float:
        return float(self.weight @ (EPS * self.targets) ** 2) / 2

    def fit_constant(self) -> Floats:
        return self.targets[:1] + self.weight @ (self.targets - self.targets[0]) / self.weight.sum()

    def expand(self, scores: Floats) -> Expansion:
        errors = scores[:, 0] - self.targets
        slopes = self.weight * errors
        return Expansion(slopes * errors / 2, slopes[:, None], np.empty(0))

    def iterate_hessian_factors(self, expansion: Expansion) -> Iterator[tuple[Floats, Floats]]:
        yield self.weight, np.ones(1)

    def compute_gaps(self, expansion: Expansion, correction: Floats) -> Floats:
        return correction[:, 0] / self.weight * correction[:, 0] / 2


class ExponentialLoss(SmoothLoss):
    """h(t) = exp(t), the loss of AdaBoost. Its conjugate is s log s − s."""

    def evaluate_unit(self, t: Floats) -> tuple[Floats, Floats, Floats]:
        value = np.exp(t)
        return value, value, value

    def compute_divergence(self, slope: Floats, change: Floats) -> Floats:
        return np.maximum(kl_div(slope + change, slope), 0)


class LogisticLoss(SmoothLoss):
    """h(t) = log(1 + exp(t)). The state holds the probabilities of the incorrect and the correct label."""

    max_curvature = 0.25

    @cached_property
    def labels(self) -> Floats:
        """−scale, which is y = ±1 in the usual formulation."""
        return np.broadcast_to(-self.scale, self.weight.shape).copy()

    def absorb_slope(self, slope: Entries, size: int) -> Self | None:
        """Use h(t) − t = h(−t), which turns the likelihood of labels 0 and 1 into that of labels ±1."""
        if not is_any(slope != 0):
            return super().absorb_slope(0.0, size)
        is_flipped = np.isclose(slope, -self.weight * self.scale, 8 * EPS, 0)
        if is_any(self.shift != 0) or is_any(~is_flipped & (slope != 0)):
            return None
        return replace(self, scale=np.where(is_flipped, -self.scale, self.scale)).absorb_slope(0.0, size)

    def fit_constant(self) -> Floats:
        totals = np.bincount(self.labels > 0, self.weight, 2)
        return np.diff(np.log(totals)) / np.abs(self.labels).max() if totals.all() else np.zeros(1)

    def expand(self, scores: Floats) -> Expansion:
        row_count = len(scores)
        losses, slopes, probabilities = np.empty(row_count), np.empty(row_count), np.empty((2, row_count))

        def fill_span(span: slice) -> None:
            for start in range(span.start, min(span.stop, row_count), _CHUNK_SIZE):
                part = slice(start, min(start + _CHUNK_SIZE, span.stop))
                margins = self.labels[part] * scores[part, 0]
                if not equals_scalar(self.shift, 0):
                    margins -= np.broadcast_to(self.shift, row_count)[part]
                exponentials = np.exp(-np.abs(margins))
                np.log1p(exponentials, out=losses[part])
                outputs = losses[part], slopes[part], probabilities[0, part], probabilities[1, part]
                _fill_logistic(margins, exponentials, self.labels[part], self.weight[part], *outputs)

        map_in_threads(fill_span, split_range(row_count, 5.0 * row_count))
        return Expansion(losses, slopes[:, None], probabilities)

    def iterate_hessian_factors(self, expansion: Expansion) -> Iterator[tuple[Floats, Floats]]:
        yield self.curvature_weight * expansion.state[0] * expansion.state[1], np.ones(1)

    def compute_gaps(self, expansion: Expansion, correction: Floats) -> Floats:
        change, (p_incorrect, p_correct) = (
            self.labels * correction[:, 0] / self.curvature_weight,
            expansion.state,
        )
        return self.weight * (
            compute_relative_entropy(p_incorrect, -change) + compute_relative_entropy(p_correct, change)
        )


@dataclass(frozen=True)
class SoftmaxLoss(SmoothLoss):
    """h(t) = log Σ_k exp(t_k) − t_class, on each run of `class_count` entries. The state is the probabilities.

    The term −t_class is included once `absorb_slope` has set `classes`, which requires a scale of 1.
    """

    class_count: int = 2
    classes: Indices = None  # type: ignore[assignment]

    max_curvature = 0.5

    def absorb_slope(self, slope: Entries, size: int) -> Self | None:
        weight = np.broadcast_to(self.weight, size // self.class_count).copy()
        indicators = -np.broadcast_to(slope, size).reshape(len(weight), -1) / weight[:, None]
        classes = indicators.argmax(axis=1)
        indicators[np.arange(len(weight)), classes] -= 1
        if max(np.abs(entries).max() for entries in (indicators, self.scale - 1, self.shift)) > 16 * EPS:
            return None
        return replace(self, weight=weight, scale=1.0, shift=0.0, classes=classes)

    @cached_property
    def basis(self) -> Floats:
        return helmert(self.class_count).T

    def select_rows(self, rows: Indices, factor: float) -> Self:
        return replace(self, weight=factor * self.weight[rows], classes=self.classes[rows])

    def fit_constant(self) -> Floats:
        totals = np.bincount(self.classes, self.weight, self.class_count)
        logs = np.log(totals) if totals.all() else 0 * totals
        return logs - logs.mean()

    def expand(self, scores: Floats) -> Expansion:
        losses, slopes, probabilities = np.empty(len(scores)), np.empty(scores.shape), np.empty(scores.shape)
        arrays = np.ascontiguousarray(scores), self.classes, self.weight, losses, slopes, probabilities
        spans = split_range(len(scores), 5.0 * scores.size)
        map_in_threads(lambda span: _fill_softmax(*(array[span] for array in arrays)), spans)
        return Expansion(losses, slopes, probabilities)

    def iterate_hessian_factors(self, expansion: Expansion) -> Iterator[tuple[Floats, Floats]]:
        p, identity = np.ascontiguousarray(expansion.state.T), np.eye(self.class_count)
        for first, second in combinations(range(len(p)), 2):
            yield self.weight * p[first] * p[second], identity[first] - identity[second]

    def apply_hessian(self, expansion: Expansion, change: Floats) -> Floats:
        p = expansion.state
        # Relative to the most probable class, so that a probability near 1 causes no cancellation.
        change = change - np.take_along_axis(change, p.argmax(axis=1)[:, None], axis=1)
        return self.weight[:, None] * p * (change - np.einsum("ik,ik->i", p, change)[:, None])

    def compute_gaps(self, expansion: Expansion, correction: Floats) -> Floats:
        entropies = compute_relative_entropy(expansion.state, correction / self.weight[:, None])
        return self.weight * entropies.sum(axis=1)

    def compute_margins(self, scores: Floats) -> Floats:
        margins = np.take_along_axis(scores, self.classes[:, None], axis=1) - scores
        return margins[self.classes[:, None] != np.arange(self.class_count)].reshape(len(scores), -1)


def compute_relative_entropy(p: Floats, change: Floats) -> Floats:
    """Return q log(q / p) − q + p for q = p + change, without cancellation. It is infinite for q < 0."""
    with np.errstate(all="ignore"):
        ratio = change / np.maximum(p, 1e-300)
        if np.abs(ratio).max() < _MAX_SERIES_RATIO:
            return change * ratio * (0.5 - ratio / 6)
        return np.where(ratio >= -1, np.maximum(xlog1py(p + change, ratio) - change, 0), np.inf)


@jit_vectorized
def _fill_logistic(
    margins: Floats,
    exponentials: Floats,
    y: Floats,
    C: Floats,
    losses: Floats,
    slopes: Floats,
    p_incorrect: Floats,
    p_correct: Floats,
) -> None:
    for i in range(len(margins)):
        large = 1 / (1 + exponentials[i])
        small = exponentials[i] * large
        p_incorrect[i], p_correct[i] = (small, large) if margins[i] > 0 else (large, small)
        losses[i] = C[i] * (losses[i] + max(-margins[i], 0.0))
        slopes[i] = -y[i] * C[i] * p_incorrect[i]


@jit_vectorized
def _fill_softmax(
    scores: Floats, classes: Indices, C: Floats, losses: Floats, slopes: Floats, p: Floats
) -> None:
    for i in range(len(scores)):
        label, largest, other_total = classes[i], scores[i].max(), 0.0
        for k in range(scores.shape[1]):
            p[i, k] = np.exp(scores[i, k] - largest)
            other_total += p[i, k] * (k != label)
        reciprocal, deficit = 1 / (other_total + p[i, label]), largest - scores[i, label]
        losses[i] = C[i] * (np.log1p(other_total) if deficit == 0 else deficit - np.log(reciprocal))
        for k in range(scores.shape[1]):
            p[i, k] *= reciprocal
            slopes[i, k] = C[i] * p[i, k]
        slopes[i, label] = -C[i] * other_total * reciprocal
