"""The minimum enclosing ball of a set of rows in feature space.

min R² over ‖φ_i − c‖² ≤ R² has the Lagrangian R² + Σ α_i (‖φ_i − c‖² − R²), which is stationary where Σα = 1
and c = Σ α_i φ_i. The dual is max Σ α_i K_ii − αᵀKα over the simplex.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.certificates.report import KKTReport
from convexlearn.kernels.matrices import KernelMatrix
from convexlearn.pipeline.solve import solve
from convexlearn.problems.constants import Gram


@dataclass(frozen=True, eq=False)
class Ball:
    """The ball with this `radius`, centered at Σ weights_i φ(x_i).

    Attributes
    ----------
    radius : float
    weights : ndarray of shape (n,)
        α, which sums to 1 and is zero for rows strictly inside.
    centre : ndarray or None
        The center, if the kernel has explicit features.
    kkt : KKTReport
        The certificate of R².
    """

    radius: float
    weights: Floats = field(repr=False)
    centre: Floats | None
    kkt: KKTReport = field(repr=False)


def enclosing_ball(
    X: Any, kernel: Any = "linear", *, gamma: Any = "scale", degree: int = 3, coef0: float = 0.0
) -> Ball:
    """Compute the smallest ball that contains every φ(x_i), by solving a quadratic program with `cl.solve`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
    kernel, gamma, degree, coef0
        As in `SVC`.

    Examples
    --------
    >>> ball = enclosing_ball([[0, 0], [6, 0], [0, 8], [1, 1]])
    >>> round(ball.radius, 9), ball.centre.round(9)
    (5.0, array([3., 4.]))
    """
    return compute_enclosing_ball(Gram(X, kernel, gamma=gamma, degree=degree, coef0=coef0).matrix)


def compute_enclosing_ball(matrix: KernelMatrix) -> Ball:
    """Compute the minimum enclosing ball from a kernel matrix."""
    features = matrix.get_explicit_features()
    # The radius is translation invariant, and centering the features avoids cancellation in it.
    K = Gram(matrix) if features is None else Gram(features.center_columns()[0].values, kernel="linear")
    alpha = cp.Variable(K.shape[0], name="alpha")
    objective = K.matrix.diagonal @ alpha - cp.quad_form(alpha, K)
    constraints = {"lower": alpha >= 0, "upper": alpha <= 1, "total": cp.sum(alpha) == 1}
    result = solve(cp.Problem(cp.Maximize(objective), [c.set_label(name) for name, c in constraints.items()]))
    weights = np.asarray(alpha.value)
    center = None if features is None else features.multiply_transpose(weights)
    # The square root would turn a rounding error of 1e-16 into a radius of 1e-8.
    is_rounding_error = result.value <= 8 * EPS * K.matrix.diagonal.max()
    return Ball(0.0 if is_rounding_error else math.sqrt(result.value), weights, center, result.kkt)
