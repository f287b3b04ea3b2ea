"""The base class of kernel machines: the kernel parameters and the support vector attributes."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.utils import Tags

from convexlearn.arrays import Floats, Indices, Rows
from convexlearn.estimators.base import BaseConvexEstimator
from convexlearn.estimators.data import TrainingData
from convexlearn.estimators.fitted_state import build_coefficients
from convexlearn.estimators.parameters import check_number
from convexlearn.estimators.predictor import Expansion, Predictor
from convexlearn.estimators.solution import Solution
from convexlearn.kernels.functions import Kernel, resolve_kernel, unwrap_kernel
from convexlearn.kernels.training import ClippedMatrix
from convexlearn.solvers.budget import Budget


class KernelMachine(BaseConvexEstimator):
    """An estimator of f(x) = Σ β_i k(x_i, x) + b."""

    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    cache_size: float = 1024

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = (
            isinstance(kernel := unwrap_kernel(self.kernel), str) and kernel == "precomputed"
        )
        return tags

    def build_kernel(self, X: Rows, sample_weight: Floats) -> Kernel:
        return resolve_kernel(self.kernel, self.gamma, self.degree, self.coef0, X, sample_weight)

    def build_budget(self) -> Budget:
        budget = super().build_budget()
        return replace(budget, cache_bytes=check_number(self.cache_size, "cache_size") * 2**20)

    def set_fitted_attributes(self, data: TrainingData, solutions: list[Solution]) -> Predictor:
        """Use scikit-learn's layout: with several pairs, each decision function is positive for its first class."""
        n_classes = 1 if data.classes is None else len(data.classes)
        codes = np.zeros(len(data.rows), np.intp) if data.classes is None else data.y
        pair_supports = [data.rows.searchsorted(solution.support) for solution in solutions]
        is_support = np.zeros(len(data.rows), bool)
        is_support[np.concatenate(pair_supports)] = True
        support = np.flatnonzero(is_support)
        support = support[np.argsort(codes[support], kind="stable")]
        column_of_row = np.empty(len(data.rows), np.intp)
        column_of_row[support] = np.arange(len(support))
        beta = np.zeros((max(n_classes - 1, 1), len(support)))
        for pair, rows, solution in zip(data.pairs, pair_supports, solutions, strict=True):
            first, second = pair or (0, 1)
            beta[np.where(codes[rows] == first, second - 1, first), column_of_row[rows]] = solution.dual_coef

        is_single = len(solutions) == 1
        sign = 1.0 if is_single else -1.0
        is_precomputed = data.kernel.name == "precomputed"
        self.kernel_ = data.kernel
        self.support_ = data.rows[support]
        self.support_vectors_ = np.empty((0, 0)) if is_precomputed else data.X[support]
        self.n_support_ = np.bincount(codes[support], minlength=n_classes)
        self.dual_coef_ = sign * beta + 0.0
        self.intercept_ = sign * np.array([solution.intercept for solution in solutions])
        intervals = np.sort(sign * np.array([solution.intercept_interval for solution in solutions]))
        margins = np.array([solution.margin for solution in solutions])
        self.intercept_interval_ = intervals[0] if is_single else intervals
        self.margin_ = float(margins[0]) if is_single else margins
        if all(isinstance(solution.stored_w, np.ndarray) for solution in solutions):
            self.coef_ = build_coefficients(solutions)
        if data.classes is not None:
            self.pairs_ = dict(zip(map(data.get_labels, data.pairs), solutions, strict=True))

        if isinstance(data.matrix, ClippedMatrix):
            basis = data.rows if is_precomputed else data.X.copy()
            expansions = [_build_clipped_expansion(data.matrix, pair_supports, solutions)]
        else:
            basis = self.support_ if is_precomputed else self.support_vectors_
            expansions = _build_class_expansions(beta, self.n_support_, data.pairs)
        return Predictor.from_solutions(data.kernel, solutions, basis, expansions)

    @property
    def solution_(self) -> Solution:
        """The `Solution` of a two-class or regression fit."""
        self._require_fitted()
        if len(self.solutions_) > 1:
            raise AttributeError(
                "With more than two classes each pair has its own solution. Use pairs_[a, b]."
            )
        return next(iter(self.solutions_.values()))

    @property
    def multipliers_(self) -> dict[str, Floats]:
        """Each dual variable by name, such as "alpha", with an entry for every training row."""
        return self.solution_.multipliers

    @property
    def slacks_(self) -> Floats:
        """Each training row's slack."""
        return self.solution_.slacks

    @property
    def roles_(self) -> Any:
        """Each training row's `Role`."""
        return self.solution_.roles


def _build_class_expansions(beta: Floats, n_support: Indices, pairs: list[Any]) -> list[Expansion]:
    """Return one expansion for each class's support vectors, whose outputs are the pairs that contain the class."""
    if len(pairs) == 1:
        return [Expansion(np.zeros(1, np.intp), 0, beta.shape[1], beta)]
    pair_classes, offsets = np.array(pairs), np.cumsum([0, *n_support]).tolist()
    return [
        Expansion(np.flatnonzero((pair_classes == code).any(axis=1)), start, stop, beta[:, start:stop])
        for code, (start, stop) in enumerate(pairwise(offsets))
    ]


def _build_clipped_expansion(
    matrix: ClippedMatrix, pair_supports: list[Indices], solutions: list[Solution]
) -> Expansion:
    """Express a clipped kernel's decision functions in the unclipped kernel, over every training row."""
    beta = np.zeros((matrix.shape[0], len(solutions)))
    for output, (rows, solution) in enumerate(zip(pair_supports, solutions, strict=True)):
        beta[rows, output] = solution.dual_coef
    return Expansion(np.arange(len(solutions)), 0, len(beta), matrix.project(beta).T)
