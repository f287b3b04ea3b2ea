"""`FittedFunction`: the solution of a `Function`, without its problem and its kernel matrix."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from convexlearn.arrays import Floats, Indices
from convexlearn.estimators.predictor import Expansion, LinearTerm, Predictor
from convexlearn.function import DeclaredPoints, FunctionWeights
from convexlearn.kernels.tiled import PANEL_WIDTH


@dataclass(frozen=True, eq=False, repr=False)
class FittedFunction:
    """f(x) = ⟨w, φ(x)⟩ + b if the kernel has explicit features, and otherwise Σ_i coefficients_i k(x, x_i) + b.

    Attributes
    ----------
    w : ndarray or None
        None without explicit features.
    support, coefficients : ndarray
        The indices of the declared points with nonzero coefficients, and those. Empty with explicit features.
    b : ndarray
    points : DeclaredPoints
        The kernel and the rows `support`. A precomputed kernel needs no rows.
    """

    w: Floats | None
    support: Indices
    coefficients: Floats
    b: Floats
    points: DeclaredPoints
    predictor: Predictor

    @classmethod
    def from_weights(cls, weights: FunctionWeights) -> Self:
        """Copy the solution out of the variables of a solved problem."""
        kernel, output_shape = weights.points.kernel, weights.shape[1:]
        # An intercept that is not in the problem has no value, and any value is optimal.
        b = np.zeros(output_shape) if weights.intercept.value is None else np.array(weights.intercept.value)
        w = None if weights.features.is_implicit else np.array(weights.value)
        beta = weights.compute_expansion_coefficients() if w is None else np.zeros((0, *output_shape))
        by_output, outputs = beta.reshape(len(beta), b.size).T, np.arange(b.size)
        support = np.flatnonzero(by_output.any(axis=0))
        is_precomputed = kernel.name == "precomputed"
        points = replace(weights.points, rows=weights.points.rows[support[:0] if is_precomputed else support])
        expansions = [
            Expansion(outputs, start, start + len(panel), by_output.take(panel, axis=1))
            for start in range(0, len(support), PANEL_WIDTH)
            for panel in [support[start : start + PANEL_WIDTH]]
        ]
        terms = [] if w is None else [LinearTerm(outputs, w.reshape(len(w), -1), None)]
        predictor = Predictor(
            kernel, b.ravel(), terms, support if is_precomputed else points.rows, expansions
        )
        return cls(w, support, beta[support], b, points, predictor)

    def __repr__(self) -> str:
        size = f"{len(self.support):,} support vectors" if self.w is None else f"{len(self.w):,} features"
        return f"<FittedFunction: {self.points.kernel.name} kernel, {size}>"

    def predict(self, X: Any) -> Floats:
        """Return the values at any rows, with one column per output if `n_outputs` was set."""
        return self.predictor.evaluate(self.points.validate_rows(X), self.reshape_values)

    def reshape_values(self, values: Floats) -> Floats:
        """Drop the output axis of the predictor's values, unless `n_outputs` was set."""
        return values.reshape(len(values), *self.b.shape)
