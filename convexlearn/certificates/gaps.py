"""The parts of a Fenchel-Young gap that every flat problem has.

For a primal point θ and a dual point z, the gap P − D is a sum of terms that are each at least zero, so it is
computed without cancellation: g(u) + g*(z) − zᵀu for each row (complementarity), and the same for the penalty
on each weight (stationarity).
"""

from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Floats

_EMPTY = np.zeros(0)
#: An objective counts as at most this multiple of its nonconstant terms.
_MAX_CONSTANT_RATIO = 1e3


class Gaps(NamedTuple):
    """A primal point measured against one dual point.

    Attributes
    ----------
    primal_objective : float
        P, without the infinite cost of violated constraints.
    objective_size : float
        The denominator of the relative gap.
    row_gaps : ndarray
        Each row's term, at the worst score within rounding of the computed one.
    weight_gap : float
        The sum of the penalty's terms.
    equality_residual : float
        The largest relative residual of an equality that the dual point must satisfy.
    violations, bound_violations : ndarray
        For each row, the relative violation of its primal constraint, and of its dual variable's bounds.
    signed_row_gap : float or None
        The sum of the rows' terms as computed, if that differs from the sum of `row_gaps`.
    resolution : float
        The gap that the rounding of the problem's own data explains.
    dual : tuple of ndarray or None
        A smooth loss's dual point, as its slopes and their correction.
    """

    primal_objective: float
    objective_size: float
    row_gaps: Floats
    weight_gap: float
    equality_residual: float = 0.0
    violations: Floats = _EMPTY
    bound_violations: Floats = _EMPTY
    signed_row_gap: float | None = None
    resolution: float = 0.0
    dual: Any = None

    @property
    def total(self) -> float:
        total = float(self.row_gaps.sum()) + self.weight_gap
        return np.inf if np.isnan(total) else total


def compute_weight_gap(
    theta: Floats, residual: Floats, ridge: Floats, radius: Floats, lasso: Any = 0.0
) -> float:
    """Return the gap of the penalty ½ ridge θ² + lasso |θ|, where `residual` is ridge · θ − Mᵀz.

    A weight without a ridge needs |residual| ≤ lasso. Any excess is multiplied by `radius`, a bound on the
    change of θ.
    """
    excess = np.abs(residual)
    gap = 0.0
    if np.any(lasso):
        dual_term = ridge * theta - residual
        excess = np.maximum(np.abs(dual_term) - lasso, 0)
        gap = float(np.sum(lasso * np.abs(theta) + (ridge * theta / 2 - dual_term) * theta))
    has_ridge = np.broadcast_to(ridge > 0, excess.shape)
    penalties = np.where(has_ridge, excess / np.where(has_ridge, 2 * ridge, 1.0), radius)
    return max(gap + float(np.vdot(excess, penalties)), 0.0)


def compute_objective_size(objective: float, constant: float, term_size: float) -> float:
    """Return |objective|, capped so that a large additive `constant` does not loosen the relative tolerance."""
    return min(abs(objective), _MAX_CONSTANT_RATIO * (abs(objective - constant) + term_size))


def divide_safely(numerator: Any, denominator: Any) -> Any:
    """Return numerator / denominator, where 0 / 0 is 0 and nothing exceeds 1e100."""
    return numerator / np.maximum(np.maximum(denominator, 1e-300), numerator * 1e-100)
