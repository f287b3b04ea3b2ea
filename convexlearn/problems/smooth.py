"""The standard form of a smooth loss of an affine map."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import EXACT_FIT, Floats, Indices
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.problems.box_qp import BoxQP
from convexlearn.problems.terms.losses import SmoothLoss


class SmoothPoint(NamedTuple):
    """A primal point θ, optionally with a dual point: the loss's `slopes`, and the `z` of the side rows."""

    theta: Floats
    slopes: Floats | None = None
    z: Floats | None = None


@dataclass(frozen=True)
class SmoothProblem:
    """min ½ ridge ‖w‖² + loss(Mθ), where M = [1, Φ] and θ stacks b on w, with a column for each output.

    For any slopes S whose columns sum to zero, −loss*(S) − ‖ΦᵀS‖² / (2 ridge) is a lower bound. Without a
    ridge, ΦᵀS must be zero too.
    """

    features: FeatureMatrix
    loss: SmoothLoss
    #: The ℓ₂ regularization strength.
    ridge: float
    #: The ℓ₁ regularization strength: the weight of an added term ‖w‖₁. `Iterate` excludes it, and the next two.
    lasso: float = 0.0
    constant: float = 0.0
    #: Added piecewise terms and constraints: the rows of a `BoxQP` on the flattened θ.
    side: BoxQP | None = None
    #: Values computed from the data, independent of any point, such as the factor of a constant Hessian.
    cache: dict[str, Any] = field(default_factory=dict, init=False, compare=False)

    @property
    def size(self) -> int:
        """The number of entries of θ that can vary independently."""
        return (self.features.shape[1] + 1) * self.loss.basis.shape[1]

    @cached_property
    def ridges(self) -> Floats:
        """The ridge of each row of θ, as a column."""
        return np.concatenate([[0.0], np.full(self.features.shape[1], self.ridge)])[:, None]

    @cached_property
    def column_magnitudes(self) -> Floats:
        """The largest magnitude in each column of M, or 1 for a zero column, as a column vector."""
        magnitudes = np.concatenate([[1.0], self.features.column_magnitudes])
        return np.where(magnitudes > 0, magnitudes, 1.0)[:, None]

    def fit_constant_model(self) -> Iterate:
        """Return the best point with w = 0."""
        theta = np.zeros((len(self.ridges), len(self.loss.basis)))
        theta[0] = self.loss.fit_constant()
        return Iterate(self, theta, np.tile(theta[0], (self.features.shape[0], 1)))

    @cached_property
    def exact_fit_floor(self) -> float:
        """The lower bound on the denominator of the relative gap, for an objective near zero."""
        return EXACT_FIT * self.fit_constant_model().value

    def compute_scores(self, theta: Floats) -> Floats:
        """Return Mθ."""
        scores = (
            self.features.dot(theta[1:, 0])[:, None] if theta.shape[1] == 1 else self.features.dot(theta[1:])
        )
        scores += theta[0]
        return scores

    def multiply_transpose(self, slopes: Floats) -> Floats:
        """Return MᵀS for the slopes S."""
        is_single_output = slopes.shape[1] == 1
        product = self.features.multiply_transpose(slopes[:, 0] if is_single_output else slopes)
        return np.vstack([np.einsum("ik->k", slopes), product[:, None] if is_single_output else product])

    def evaluate(self, theta: Floats) -> Iterate:
        return Iterate(self, theta, self.compute_scores(theta))

    def select_sample(self, rows: Indices) -> SmoothProblem:
        """Return the problem on `rows`, reweighted to estimate the full loss."""
        loss = self.loss.select_rows(rows, self.features.shape[0] / len(rows))
        return replace(self, features=self.features.fetch_rows(rows), loss=loss)


class Iterate:
    """A point θ with its scores, objective and gradient."""

    def __init__(self, problem: SmoothProblem, theta: Floats, scores: Floats) -> None:
        self.problem, self.theta, self.scores = problem, theta, scores
        self.expansion = problem.loss.expand(scores)
        self.penalty = float(np.vdot(problem.ridges * theta, theta)) / 2
        self.value = self.penalty + float(self.expansion.losses.sum())

    @cached_property
    def gradient(self) -> Floats:
        return self.problem.ridges * self.theta + self.problem.multiply_transpose(self.expansion.slopes)

    def move_by(self, step: Floats, score_step: Floats, length: float = 1.0) -> Iterate:
        """Return the point θ + length × step, where `score_step` is M × step."""
        return Iterate(self.problem, self.theta + length * step, self.scores + length * score_step)

    def apply_loss_hessian(self, score_step: Floats) -> Floats:
        """Return the first-order change of the slopes when the scores change by `score_step`."""
        return self.problem.loss.apply_hessian(self.expansion, score_step)

    def compute_intercept_step(self, imbalance: Floats) -> Floats:
        """Return the change of b that cancels `imbalance`, the sum of the slopes, to first order."""
        loss = self.problem.loss
        curvature = sum(h.sum() * np.outer(v, v) for h, v in loss.iterate_hessian_factors(self.expansion))
        reduced = loss.basis.T @ curvature @ loss.basis
        return -loss.basis @ np.linalg.lstsq(reduced, loss.basis.T @ imbalance)[0]
