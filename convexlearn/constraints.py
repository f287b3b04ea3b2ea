"""Predefined constraints. They are picklable, and a search can tune them as `constraints__name__parameter`."""

import math
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from sklearn.base import BaseEstimator

from convexlearn.estimators.parameters import check_number
from convexlearn.estimators.variables import Variables

__all__ = ["Bounds", "Fairness", "Signs", "Variables"]


def _select_coefficients(v: Variables, values: Any, name: str, neutral: float) -> tuple[Any, Any]:
    """Return the coefficients whose entry in `values` differs from `neutral`, and those entries."""
    if hasattr(values, "keys"):  # A dict, or a pandas Series.
        keys, values = list(dict(values)), list(dict(values).values())
    else:
        keys = list(range(v.w.shape[0]))
    numbers = np.asarray(values, float)
    if numbers.shape not in ((), (len(keys),)) or not (np.isfinite(numbers) | (numbers == neutral)).all():
        raise ValueError(
            f"{name} must be a number, one for each of the {v.w.shape[0]} coefficients, or a dict of numbers "
            f"by column; got {values!r}."
        )
    numbers = np.broadcast_to(numbers, len(keys))
    kept = np.flatnonzero(numbers != neutral)
    if not len(kept):
        return None, numbers[kept]
    w = v.w[[keys[k] for k in kept]]
    return w, np.broadcast_to(numbers[kept], w.shape[::-1]).T


@dataclass(eq=False, repr=False)
class Signs(BaseEstimator):
    """sign_k w_k ≥ 0. The shadow price has an entry for each coefficient with a nonzero sign.

    Parameters
    ----------
    signs : int, array-like or dict, default=1
        +1, −1, or 0 for either sign: one for all coefficients, one for each, or by column name or index.

    Examples
    --------
    >>> import convexlearn as cl
    >>> svm = cl.SVC(kernel="linear", constraints={"up": cl.constraints.Signs()})
    >>> svm.fit([[0, 2], [2, 0]], [0, 1]).coef_
    array([[1., 0.]])
    """

    signs: Any = 1

    def __call__(self, v: Variables) -> cp.Constraint:
        w, signs = _select_coefficients(v, self.signs, "signs", 0)
        if w is None or (np.abs(signs) != 1).any():
            raise ValueError(f"signs must each be 1, -1 or 0, and not all 0; got {self.signs!r}.")
        return cp.multiply(signs, w) >= 0


@dataclass(eq=False, repr=False)
class Bounds(BaseEstimator):
    """lower ≤ w ≤ upper. With both, the shadow price is a list: the lower bounds' prices, then the upper.

    Parameters
    ----------
    lower, upper : float, array-like or dict, default=∓inf
        One for all coefficients, one for each, or by column name or index.
    """

    lower: Any = -math.inf
    upper: Any = math.inf

    def __call__(self, v: Variables) -> list[cp.Constraint]:
        w_lower, lower = _select_coefficients(v, self.lower, "lower", -math.inf)
        w_upper, upper = _select_coefficients(v, self.upper, "upper", math.inf)
        if w_lower is None and w_upper is None:
            raise ValueError("Bounds requires a finite lower or upper bound.")
        return ([] if w_lower is None else [w_lower >= lower]) + (
            [] if w_upper is None else [w_upper <= upper]
        )


@dataclass(eq=False, repr=False)
class Fairness(BaseEstimator):
    """|cov(f, g)| ≤ bound over the training rows, for scores f and a group g (Zafar et al., 2017).

    Numeric groups are used as g directly. For strings, g is the indicator of a group. With more than two
    groups there is one constraint for each, in sorted order. Rows are weighted by their sample weights.

    Parameters
    ----------
    bound : float, default=0
    group : str, default="group"
        The keyword under which `fit` receives the groups. They need not be a column of X.

    Examples
    --------
    >>> import convexlearn as cl
    >>> svm = cl.SVC(kernel="linear", constraints={"fair": cl.constraints.Fairness(0.05)})
    >>> svm.fit([[0], [2]], [0, 1], group=["a", "b"]).coef_.round(6)
    array([[0.1]])
    """

    bound: float = 0.0
    group: str = "group"
    #: `v.covariance` ignores rows of zero weight, so a kernel fit can drop them.
    _reads_scores = False

    def __call__(self, v: Variables) -> cp.Constraint:
        bound, groups = check_number(self.bound, "bound", ends="left"), v[self.group]
        if groups.ndim != 1:
            raise ValueError(f"{self.group} must have one value for each row, got shape {groups.shape}.")
        columns = [groups]
        if groups.dtype.kind not in "biuf":
            levels = np.unique(groups[v.sample_weight > 0])
            columns = [groups == level for level in (levels if len(levels) > 2 else levels[-1:])]
        covariances = [v.covariance(column) for column in columns]
        covariance = covariances[0] if len(columns) == 1 else cp.hstack(covariances)
        # With a bound of zero, the multiplier of |·| ≤ 0 is not unique: any value above the shadow price is valid.
        return cp.abs(covariance) <= bound if bound else covariance == 0
