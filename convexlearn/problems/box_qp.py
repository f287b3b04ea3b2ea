"""The standard form of a piecewise linear-quadratic learning problem and its dual."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.matrices import KernelMatrix


class Point(NamedTuple):
    """A dual point z with a primal point θ."""

    z: Floats
    theta: Floats


@dataclass(frozen=True)
class BoxQP:
    """A pair of problems in the bounded variables z and the free variables θ, with one optimal value.

        dual     max  constant − Σ h_j(z_j) − ½ βᵀKβ − Σ (Mᵀz − offset)_k² / (2 ridge_k)
                 over lower ≤ z ≤ upper, with (Mᵀz)_k = offset_k wherever ridge_k = 0

        primal   min  constant + Σ h_j*(−score_j) + ½ βᵀKβ + ½ Σ ridge_k θ_k² + offsetᵀθ

    h_j(z) = linear_j z + ½ curvature_j z² on its box, and h_j* is its conjugate: the loss of a row.
    Variable j adds scale_j z_j to the coefficient β of training row rows_j.
    M = [scale · features[rows], equalities], and score = scale · (Kβ)[rows] + Mθ.
    K is `gram`; it and `features` may each be absent.

    At the optimum ridge · θ + offset = Mᵀz, and the slope score + linear + curvature · z is zero for a
    variable inside its box, at least zero at its lower bound, and at most zero at its upper bound.
    """

    linear: Floats
    curvature: Floats
    lower: Floats
    upper: Floats
    rows: Indices
    scale: Floats
    equalities: Floats
    ridge: Floats
    offset: Floats
    gram: KernelMatrix | None = None
    features: FeatureMatrix | None = None
    constant: float = 0.0
    #: Overrides `score_scale` in a subproblem, whose own linear term does not indicate the magnitude of a score.
    known_score_scale: float | None = None
    #: Values that other modules compute from the data, independent of any point.
    cache: dict[str, Any] = field(default_factory=dict, init=False, compare=False)

    @property
    def size(self) -> int:
        """The number of bounded variables."""
        return len(self.linear)

    @property
    def n_features(self) -> int:
        """The number of leading entries of θ that belong to `features`."""
        return 0 if self.features is None else self.features.shape[1]

    @cached_property
    def score_scale(self) -> float:
        """The typical magnitude of a score: that of the linear term, minus what an intercept can absorb."""
        if self.known_score_scale is not None:
            return self.known_score_scale
        linear = self.linear
        if self.intercept is not None and self.scale.all():
            ratios = linear / self.scale
            linear = linear - self.scale * ((ratios.max() + ratios.min()) / 2)
        return float(
            np.abs(linear).max() or np.abs(self.linear).max() or self._estimate_score_from_equalities() or 1.0
        )

    def _estimate_score_from_equalities(self) -> float:
        """Return the score due to one multiplier of the magnitude that the equalities' right sides require."""
        multiplier = np.abs(self.offset[self.n_features :]).sum() / (np.abs(self.equalities).sum() or 1.0)
        return float(multiplier * self.max_hessian_diagonal)

    @cached_property
    def max_hessian_diagonal(self) -> float:
        """An upper bound on the diagonal of the dual objective's Hessian."""
        has_ridge = self.ridge > 0
        bound = (self.column_magnitudes[has_ridge] ** 2 / self.ridge[has_ridge]).sum() + self.curvature.max()
        if self.gram is not None:
            bound += self.gram.diagonal.max() * np.abs(self.scale).max() ** 2
        return float(bound)

    @cached_property
    def intercept(self) -> tuple[int, float] | None:
        """(k, r) such that r θ_k is added to every row's Kβ + Φw, if an equality fixes Σβ."""
        pivot = int(np.abs(self.scale).argmax())
        for k, column in enumerate(self.equalities.T, self.n_features):
            ratio = column[pivot] / self.scale[pivot] if self.scale[pivot] else 0.0
            if ratio and np.abs(column - ratio * self.scale).max() <= 4 * EPS * abs(column[pivot]):
                return k, float(ratio)
        return None

    @cached_property
    def column_magnitudes(self) -> Floats:
        """A bound on the magnitudes in each column of M."""
        magnitudes = np.abs(self.equalities).max(axis=0)
        if self.features is None:
            return magnitudes
        return np.concatenate([self.features.column_magnitudes * np.abs(self.scale).max(), magnitudes])

    @cached_property
    def is_boxed(self) -> bool:
        """Whether every bound is finite."""
        return bool((self.upper - self.lower).max() < math.inf)

    @cached_property
    def is_linear_system(self) -> bool:
        """Whether no variable has a bound, so that the KKT conditions are linear."""
        return bool(self.curvature.all() and np.isinf(self.lower).all() and np.isinf(self.upper).all())

    @cached_property
    def is_bounded(self) -> bool:
        """Whether every loss is finite, so that any θ is feasible."""
        return self.is_boxed or bool(((self.upper - self.lower < math.inf) | (self.curvature > 0)).all())

    def get_finite_bounds(self) -> tuple[Floats, Floats]:
        """Return the bounds with ±1e200 for ±inf, because vectorized loops require finite values."""
        if self.is_boxed:
            return self.lower, self.upper
        return np.maximum(self.lower, -1e200), np.minimum(self.upper, 1e200)

    def compute_coefficients(self, z: Floats) -> Floats:
        """Return β, with one entry per training row."""
        matrix = self.gram or self.features
        return np.bincount(self.rows, self.scale * z, minlength=matrix.shape[0] if matrix else 0)

    def compute_scores(self, point: Point) -> Floats:
        """Return scale · (Kβ)[rows] + Mθ."""
        scores = self.multiply_design(point.theta)
        if self.gram is not None:
            scores += self.scale * self.gram.dot(self.compute_coefficients(point.z))[self.rows]
        return scores

    def compute_slopes(self, point: Point) -> Floats:
        """Return the gradient of the Lagrangian in z."""
        return self.compute_scores(point) + self.linear + self.curvature * point.z

    def compute_imbalance(self, point: Point) -> Floats:
        """Return the gradient of the Lagrangian in θ: ridge · θ + offset − Mᵀz."""
        return self.ridge * point.theta + self.offset - self.multiply_design_transpose(point.z)

    def multiply_design(self, theta: Floats) -> Floats:
        """Return Mθ."""
        product = np.dot(self.equalities, theta[self.n_features :])
        if self.features is not None:
            product += self.scale * self.features.dot(theta[: self.n_features])[self.rows]
        return product

    def multiply_design_transpose(self, z: Floats) -> Floats:
        """Return Mᵀz."""
        product = z @ self.equalities
        if self.features is None:
            return product
        return np.concatenate([self.features.multiply_transpose(self.compute_coefficients(z)), product])

    def get_design_rows(self, variables: Indices) -> Floats:
        """Return the rows of M that belong to `variables`."""
        if self.features is None:
            return self.equalities[variables]
        features = self.features.take(self.rows[variables]) * self.scale[variables, None]
        return np.hstack([features, self.equalities[variables]])

    def compute_design_gram(self, variables: Indices, weights: Floats) -> Floats:
        """Return Mᵀ diag(weights) M over `variables`, without copying their features."""
        equalities, width = self.equalities[variables], self.n_features
        gram = np.empty((len(self.ridge), len(self.ridge)))
        gram[width:, width:] = (equalities.T * weights) @ equalities
        if self.features is not None:
            rows, scale = self.rows[variables], self.scale[variables]
            gram[:width, :width], gram[:width, width:] = self.features.compute_moments(
                rows, weights * scale**2, equalities * (weights * scale)[:, None]
            )
            gram[width:, :width] = gram[:width, width:].T
        return gram

    def compute_kernel_block(self, variables: Indices) -> Floats | None:
        """Return the Hessian of ½ βᵀKβ in `variables`, or None if there is no kernel."""
        if self.gram is None:
            return None
        block, scale = self.gram.compute_block(self.rows[variables]), self.scale[variables]
        if (scale != 1).any():
            block *= scale
            block *= scale[:, None]
        return block

    def estimate_score_error(self, point: Point) -> Floats:
        """Return an estimate of the rounding error in each entry of `compute_scores(point)`."""
        terms = self.column_magnitudes * np.abs(point.theta)
        errors = np.full(
            self.size, EPS * (terms[: self.n_features].sum() + terms[self.n_features :].sum() / 2)
        )
        if self.features is not None and np.ndim(self.features.errors):
            errors += np.abs(self.scale) * (self.features.errors @ np.abs(point.theta[: self.n_features]))
        if self.gram is not None:
            kernel_errors = self.gram.estimate_dot_error(self.compute_coefficients(point.z))
            errors += np.abs(self.scale) * kernel_errors[self.rows]
        return errors
