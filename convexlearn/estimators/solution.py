"""The solution of one two-class or regression problem."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from convexlearn.arrays import Floats, Indices
from convexlearn.canonicalization.model import LinearFunction
from convexlearn.certificates.report import KKTReport
from convexlearn.kernels.sparse_columns import SparseWeights
from convexlearn.table import Table


class Role(StrEnum):
    """The status of a training row in a solution. Each member equals its string."""

    NOT_SUPPORT = "not a support vector"
    #: Its multiplier is strictly between its bounds, so it lies on the margin or the edge of the tube.
    ON_MARGIN = "on the margin"
    #: Its multiplier is C, so it may lie inside the margin or outside the tube.
    AT_BOUND = "at the bound"
    #: Under a squared loss, its multiplier is proportional to its error.
    OFF_MARGIN = "off the margin"


ROLES = tuple(Role)


@dataclass(frozen=True, eq=False)
class Solution:
    """f(x) = Σ dual_coef_i k(x_i, x) + intercept = ⟨w, φ(x)⟩ + intercept, with its certificate.

    For a pair of classes (a, b), f is positive on the side of b. Rows are numbered as in the data given to
    `fit`, and only the support vectors' values are stored.

    Attributes
    ----------
    support : ndarray of int
        The support vectors' rows, ascending.
    dual_coef : ndarray
        β on those rows: αy for a margin, α − α* for a tube.
    w : ndarray or None
        The weights, where the kernel has explicit features.
    intercept : float
    intercept_interval : (float, float)
        The interval of optimal intercepts. `intercept` is its midpoint.
    kkt : KKTReport
    form, solver : str
        The form that was solved, and the solver's name.
    n_iter : int
    raw_gap : float
        The relative gap of the solver's own solution, before the polish.
    shadow_prices : dict
        The multiplier of each of the user's constraints.
    levels : dict
        The primal's scalars other than b, by name, such as a ν formulation's rho or epsilon.
    """

    n_rows: int
    support: Indices
    dual_coef: Floats
    stored_w: Floats | SparseWeights | None
    squared_norm: float
    intercept: float
    intercept_interval: tuple[float, float]
    support_multipliers: Mapping[str, Floats]
    support_slacks: Floats
    #: Indices into `ROLES`.
    support_roles: Indices
    kkt: KKTReport
    form: str
    solver: str
    n_iter: int
    raw_gap: float
    #: With features far from zero, f(x) = ⟨w, φ(x) − centre⟩ + centred_intercept keeps more digits.
    stored_center: Floats | SparseWeights | None = None
    centred_intercept: float = math.nan
    shadow_prices: Mapping[str, Any] = field(default_factory=dict)
    levels: Mapping[str, float] = field(default_factory=dict)

    @property
    def w(self) -> Floats | None:
        """The weights as a dense array, which is built on each access if they are stored sparse."""
        return None if self.stored_w is None else np.asarray(self.stored_w)

    @property
    def centre(self) -> Floats | None:
        """The center of the features as a dense array."""
        return None if self.stored_center is None else np.asarray(self.stored_center)

    def map_weights(self, function: Callable[[Any], Any]) -> Solution:
        """Return a copy with `function` applied to `stored_w` and `stored_center`."""
        arrays = {"stored_w": self.stored_w, "stored_center": self.stored_center}
        return replace(self, **{name: function(array) for name, array in arrays.items() if array is not None})

    @property
    def margin(self) -> float:
        """2 / ‖w‖."""
        return 2 / math.sqrt(self.squared_norm) if self.squared_norm > 0 else math.inf

    @property
    def multipliers(self) -> dict[str, Floats]:
        """Each dual variable by name, with an entry for every row."""
        return {name: self._scatter_to_rows(values) for name, values in self.support_multipliers.items()}

    @property
    def slacks(self) -> Floats:
        """For every row: ξ for a margin, ξ + ξ* for a tube, and the signed error e for least squares."""
        return self._scatter_to_rows(self.support_slacks)

    @property
    def roles(self) -> Any:
        """Every row's `Role`, as an array of strings."""
        return np.array([role.value for role in ROLES])[self._scatter_to_rows(self.support_roles)]

    def get_function(self) -> LinearFunction:
        """Return w and the intercept, on centered features where that keeps more digits."""
        return LinearFunction(
            self.w, self.intercept if self.centre is None else self.centred_intercept, self.centre
        )

    def _scatter_to_rows(self, values: Any) -> Any:
        scattered = np.zeros(self.n_rows, values.dtype)
        scattered[self.support] = values
        return scattered

    def __repr__(self) -> str:
        return (
            f"Solution({len(self.support)} support vectors, intercept={self.intercept:.6g}, "
            f"margin={self.margin:.6g}, gap={self.kkt.relative_gap:.1e}, solver={self.solver!r})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class LinearSolution(Solution):
    """A `Solution` without support vectors. With a score for each class, w and b have a column for each.

    Attributes
    ----------
    history : Table or None
        The objective and gap after each step of a descent method.
    mistakes, mistake_bound : optional
        The number of updates of the mistake-driven solver, and Novikoff's bound on that number.
    """

    history: Table | None = None
    mistakes: int | None = None
    mistake_bound: float | None = None

    @classmethod
    def from_function(cls, function: LinearFunction, **fields: Any) -> LinearSolution:
        w, intercept = function.w, function.get_intercept()
        assert w is not None
        return cls(
            support=np.empty(0, np.intp),
            dual_coef=np.empty(0),
            stored_w=w,
            squared_norm=float(np.vdot(w, w)),
            intercept=intercept,
            intercept_interval=(intercept, intercept),
            support_multipliers={},
            support_slacks=np.empty(0),
            support_roles=np.empty(0, np.int8),
            stored_center=function.center,
            centred_intercept=function.intercept,
            **fields,
        )

    def __repr__(self) -> str:
        return f"LinearSolution(gap={self.kkt.relative_gap:.1e}, solver={self.solver!r})"
