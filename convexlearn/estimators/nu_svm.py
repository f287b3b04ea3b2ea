"""The ν-SVMs, whose parameter `nu` bounds the fractions of margin errors and support vectors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import OutlierMixin

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.errors import InfeasibleError
from convexlearn.estimators.data import Pair, TrainingData
from convexlearn.estimators.docstrings import add_shared_docs
from convexlearn.estimators.kernel_machine import KernelMachine
from convexlearn.estimators.parameters import check_number
from convexlearn.estimators.predictor import Predictor
from convexlearn.estimators.solution import Role, Solution
from convexlearn.estimators.targets import PairwiseClassifier, Regressor
from convexlearn.formulations.base import Gram, ProblemInstance
from convexlearn.formulations.nu_margin import NU_MARGIN, compute_largest_nu
from convexlearn.formulations.nu_tube import NU_TUBE
from convexlearn.formulations.one_class import ONE_CLASS
from convexlearn.solvers.budget import Budget


class _NuMachine(KernelMachine):
    nu: float = 0.5

    def _check_nu(self) -> float:
        return check_number(self.nu, "nu", high=1, ends="right")


@add_shared_docs
class NuSVC(PairwiseClassifier, _NuMachine):
    """The ν-classifier: min ½‖w‖² − νSρ + Σ s_i ξ_i subject to y_i f(x_i) ≥ ρ − ξ_i, ξ ≥ 0.

    s_i is row i's weight, and S their sum. As in scikit-learn the fitted function is f / ρ, whose margin
    lies at ±1: it is `SVC` with C = 1 / ρ. `multipliers_` and `kkt_` refer to the unscaled problem.

    Parameters
    ----------
    nu : float, default=0.5
        Regularization parameter in (0, 1]: an upper bound on the fraction of margin errors, and a lower bound on
        the fraction of support vectors. If it exceeds twice the fraction of the smaller class in any pair,
        `fit` raises `InfeasibleError` with `largest_nu`.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the sample weights by class. "balanced" equalizes the class totals, so every ν is feasible.

    Attributes
    ----------
    rho_ : ndarray of shape (problems,)
        ρ.

    Examples
    --------
    >>> import convexlearn as cl
    >>> svm = cl.NuSVC(kernel="linear", nu=0.25).fit([[0], [1], [3], [4]], [0, 0, 1, 1])
    >>> svm.coef_, svm.intercept_
    (array([[1.]]), array([-2.]))
    """

    class_weight: dict[Any, float] | str | None = None

    def fit_prepared(self, data: TrainingData, budget: Budget, starts: Mapping[Pair, Solution]) -> None:
        self._check_feasible_nu(data.y, data.weight)
        super().fit_prepared(data, budget, starts)

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        return NU_MARGIN.bind(K, y=y, weight=weight, nu=self._check_feasible_nu(y > 0, weight))

    def set_fitted_attributes(self, data: TrainingData, solutions: list[Solution]) -> Predictor:
        self.rho_ = np.array([solution.levels["rho"] for solution in solutions])
        return super().set_fitted_attributes(data, solutions)

    def _check_feasible_nu(self, codes: Indices, weight: Floats) -> float:
        nu, largest = self._check_nu(), compute_largest_nu(np.bincount(codes, weight))
        # With class_weight="balanced", the class totals are equal only up to rounding.
        if nu > largest * (1 + len(weight) * EPS):
            raise InfeasibleError(
                f"nu={nu:g} is infeasible: the largest feasible nu is {largest!r}, twice the fraction of the "
                'smaller class in the most imbalanced pair. Decrease nu, or use class_weight="balanced".',
                largest_nu=largest,
            )
        return min(nu, largest)


@add_shared_docs
class NuSVR(Regressor, _NuMachine):
    """Regression that optimizes the tube width ε: min ½‖w‖² + Σ C_i (νε + max(0, |y_i − f(x_i)| − ε)).

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]: an upper bound on the fraction of rows outside the tube and, if ε > 0, a lower bound on the
        fraction of support vectors.
    C : float, default=1.0
        Inverse regularization strength. The loss of row i has the weight C_i = C × sample weight.

    Attributes
    ----------
    epsilon_ : float
        The optimal half-width of the tube. If it is zero, min(α, α*) is subtracted from both `multipliers_`.

    Examples
    --------
    >>> import convexlearn as cl
    >>> cl.NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]])
    array([7.])
    """

    C: float = 1.0

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        return NU_TUBE.bind(K, y=y, C=check_number(self.C, "C") * weight, nu=self._check_nu())

    def set_fitted_attributes(self, data: TrainingData, solutions: list[Solution]) -> Predictor:
        self.epsilon_ = max(solutions[0].levels["epsilon"], 0.0)
        return super().set_fitted_attributes(data, solutions)


@add_shared_docs
class OneClassSVM(OutlierMixin, _NuMachine):
    """Outlier detection: min ½‖w‖² + νSb + Σ s_i ξ_i subject to f(x_i) ≥ −ξ_i, ξ ≥ 0.

    s_i is row i's weight, and S their sum. A row with f(x) ≥ 0 is an inlier.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]: an upper bound on the fraction of training outliers, and a lower bound on the fraction of
        support vectors.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        −b, so that `decision_function` is `score_samples` − `offset_`.
    boundary_width_ : float
        The error bound on f(x) below which `decision_function` returns exactly zero.

    Examples
    --------
    >>> import convexlearn as cl
    >>> cl.OneClassSVM(kernel="linear", nu=0.375).fit_predict([[1], [2], [3], [4]])
    array([-1,  1,  1,  1])
    """

    def encode_targets(self, y: Any, sample_weight: Floats) -> tuple[Any, Any, Floats]:
        return None, np.ones(len(sample_weight)), sample_weight

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        return ONE_CLASS.bind(K, weight=weight, nu=self._check_nu())

    def set_fitted_attributes(self, data: TrainingData, solutions: list[Solution]) -> Predictor:
        predictor = super().set_fitted_attributes(data, solutions)
        self.offset_ = -self.intercept_
        self.boundary_width_ = _estimate_boundary_width(data, solutions[0], predictor)
        return predictor

    def decision_function(self, X: Any) -> Floats:
        """Return f(x): negative for an outlier, and exactly zero within `boundary_width_` of the boundary."""
        self._require_fitted()
        width = self.boundary_width_
        return self._predict_with(X, lambda f: np.where(np.abs(f) <= width, 0.0, f)[:, 0])

    def score_samples(self, X: Any) -> Floats:
        """Return ⟨w, φ(x)⟩ = Σ α_i k(x_i, x). Lower values are more anomalous."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Indices:
        """Return +1 for an inlier, which includes a row on the boundary, and −1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)


def _estimate_boundary_width(data: TrainingData, solution: Solution, predictor: Predictor) -> float:
    """Bound the computed |f| on boundary rows, so that rounding error does not decide their label."""
    support, radius = data.rows.searchsorted(solution.support), math.sqrt(data.matrix.diagonal.max())
    magnitude = (
        math.sqrt(solution.squared_norm)
        if solution.stored_w is not None
        else radius * solution.dual_coef.sum()
    )
    rounding = 64 * data.matrix.rounding * radius * magnitude
    inliers = np.flatnonzero(solution.roles[data.rows] != Role.AT_BOUND)
    if not len(inliers) or not solution.kkt.ok:
        return rounding
    if solution.stored_w is None:
        f = data.matrix.multiply_block(inliers, support, solution.dual_coef) + solution.intercept
    else:
        f = predictor(data.X[inliers])
    return rounding + 2 * max(-float(f.min()), 0.0)
