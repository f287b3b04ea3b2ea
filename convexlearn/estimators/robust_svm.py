"""The support vector machine for rows with bounded feature uncertainty."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted, validate_data

from convexlearn.arrays import Floats
from convexlearn.estimators.data import Pair, TrainingData
from convexlearn.estimators.docstrings import add_shared_docs
from convexlearn.estimators.kernel_machine import KernelMachine
from convexlearn.estimators.modifiable import Modifiable
from convexlearn.estimators.parameters import check_choice, check_number
from convexlearn.estimators.predictor import Predictor
from convexlearn.estimators.row_data import RowData
from convexlearn.estimators.solution import Solution
from convexlearn.estimators.targets import PairwiseClassifier
from convexlearn.formulations.base import Gram, ProblemInstance
from convexlearn.formulations.robust_margin import ROBUST_MARGIN
from convexlearn.formulations.soft_margin import SOFT_MARGIN
from convexlearn.kernels.validation import ROW_FORMAT

_DEFAULT_RADIUS = 0.1


class WorstCase(NamedTuple):
    """Each row's worst-case hinge loss and, with the linear kernel, the perturbed row that attains it."""

    loss: Floats
    X: Floats | None


@add_shared_docs
class RobustSVC(PairwiseClassifier, Modifiable, KernelMachine):
    """The classifier for uncertain rows: min ½‖w‖² + Σ C_i ξ_i subject to y_i f(x_i) − r_i‖w‖ ≥ 1 − ξ_i, ξ ≥ 0.

    Row i may lie anywhere within r_i of φ(x_i), in feature space. With error bars σ, ‖w‖ becomes σᵀ|w| for a
    box and ‖σw‖ for an ellipsoid. A radius of 0 gives `SVC`. Otherwise the problem is written with explicit
    features or a factor of the Gram matrix, so a kernel like RBF takes cubic time and at most 4,000 rows.

    Parameters
    ----------
    radius : float or None, default=None
        r for every row. Use None to pass one radius for each row as `fit(X, y, radius=r)`. If neither is
        given, r is 0.1 for a ball and 1 for error bars.
    uncertainty : "ball", "box" or "ellipsoid", default="ball"
        The shape of the uncertainty set. "box" and "ellipsoid" require the linear kernel and `error_bars`.
    error_bars : float, array-like of shape (features,) or dict, default=None
        σ: the half-widths of the box, or the semi-axes of the ellipsoid, at a radius of 1. A dict or a Series
        is matched to a data frame's column names.

    Attributes
    ----------
    radius_by_row_ : bool
        Whether `fit` received one radius for each row.

    Examples
    --------
    >>> import convexlearn as cl
    >>> svm = cl.RobustSVC(kernel="linear", C=10, radius=0.5).fit([[-1], [1]], [0, 1])
    >>> svm.coef_.round(6), svm.worst_case([[-1], [1]], [0, 1]).X.ravel()
    (array([[2.]]), array([-0.5,  0.5]))
    """

    C: float = 1.0
    radius: float | None = None
    uncertainty: str = "ball"
    error_bars: Any = None
    class_weight: dict[Any, float] | str | None = None

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        return SOFT_MARGIN.bind(K, y=y, C=check_number(self.C, "C") * weight)

    def modify_problem(
        self, instance: ProblemInstance, data: TrainingData, pair: Pair, row_data: RowData
    ) -> ProblemInstance:
        sigma = self._resolve_error_bars(data.kernel.name)
        r = self._resolve_radii(row_data.read_array("radius") if "radius" in row_data else None, data.n_rows)
        r = r[row_data.rows]
        if r.any() and (sigma is None or sigma.any()):
            sigma_data = {} if sigma is None else {"sigma": sigma}
            instance = ROBUST_MARGIN[self.uncertainty].bind(instance.K, **instance.data, r=r, **sigma_data)
        return super().modify_problem(instance, data, pair, row_data)

    def _resolve_radii(self, row_radii: Any, n_rows: int) -> Floats:
        if np.asarray(self.radius).ndim:
            raise ValueError("radius must be one number. Pass one for each row as fit(X, y, radius=r).")
        if row_radii is None:
            default = _DEFAULT_RADIUS if self.uncertainty == "ball" else 1.0
            radius = default if self.radius is None else check_number(self.radius, "radius", ends="left")
            return np.full(n_rows, float(radius))
        if self.radius is not None:
            raise ValueError(f"Pass a radius for each row or set radius={self.radius}, but not both.")
        return _check_non_negative_vector(row_radii, "radius", n_rows, "rows")

    def _resolve_error_bars(self, kernel_name: str) -> Floats | None:
        check_choice(self.uncertainty, "uncertainty", ROBUST_MARGIN)
        if (self.uncertainty == "ball") != (self.error_bars is None):
            raise ValueError('error_bars must be set if and only if uncertainty is "box" or "ellipsoid".')
        if self.error_bars is None:
            return None
        if kernel_name != "linear":
            raise ValueError('error_bars are in the units of the columns, so they require kernel="linear".')
        error_bars, columns = self.error_bars, list(getattr(self, "feature_names_in_", []))
        if columns and hasattr(error_bars, "keys") and any(isinstance(key, str) for key in dict(error_bars)):
            if unmatched := set(dict(error_bars)) ^ set(columns):
                raise ValueError(
                    f"error_bars must name each column of X and no other, but differs in {sorted(map(str, unmatched))}."
                )
            error_bars = [error_bars[column] for column in columns]
        return _check_non_negative_vector(error_bars, "error_bars", self.n_features_in_, "columns")

    def worst_case(self, X: Any, y: Any, radius: Any = None, *, pair: Any = None) -> WorstCase:
        """Return each row's largest hinge loss over its uncertainty set, and the point that attains it.

        On the training rows the losses are the model's slacks.

        Parameters
        ----------
        X, y
            Rows and their labels, of two classes.
        radius : array-like of shape (n,), optional
            One for each row, as in `fit`.
        pair : tuple of two labels, optional
            With more than two classes, the key in `pairs_` of the model to examine.

        Returns
        -------
        WorstCase
            `loss`, and the perturbed rows `X`, which are None unless the kernel is linear.
        """
        check_is_fitted(self, "kkt_")
        pairs = list(self.pairs_)
        pair = pairs[0] if pair is None and len(pairs) == 1 else pair
        if pair is None or tuple(pair) not in pairs:
            raise ValueError(f"pair must be one of the keys of pairs_, {pairs}; got {pair!r}.")
        if radius is None and self.radius_by_row_:
            raise ValueError(
                "This model was fitted with a radius for each row, so worst_case requires radius."
            )
        output, y = pairs.index(tuple(pair)), np.asarray(y)
        scores = self._predict_with(X, lambda values: values[:, output])
        if y.shape != scores.shape or not np.isin(y, pair).all():
            raise ValueError(f"y must contain one of the labels {pair} for each of the {len(scores)} rows.")
        signs, r = np.where(y == pair[1], 1.0, -1.0), self._resolve_radii(radius, len(y))
        solution = self.pairs_[pairs[output]]
        if self.kernel_.name != "linear":
            return WorstCase(np.maximum(1 - signs * scores + r * np.sqrt(solution.squared_norm), 0), None)
        w, sigma = (
            np.asarray(solution.w),
            np.asarray(1.0 if self.error_bars is None else self._resolve_error_bars("linear")),
        )
        direction = np.sign(w) if self.uncertainty == "box" else sigma * w / (np.linalg.norm(sigma * w) or 1)
        step, X = sigma * direction, validate_data(self, X, reset=False, **ROW_FORMAT)
        perturbed = (X.toarray() if sp.issparse(X) else X) - np.outer(signs * r, step)
        return WorstCase(np.maximum(1 - signs * scores + r * (step @ w), 0), perturbed)

    def set_fitted_attributes(self, data: TrainingData, solutions: list[Solution]) -> Predictor:
        self.radius_by_row_ = "radius" in data.row_data
        return super().set_fitted_attributes(data, solutions)


def _check_non_negative_vector(values: Any, name: str, count: int, unit: str) -> Floats:
    values = np.asarray(values)
    is_numeric = values.dtype.kind in "iuf" and values.shape in ((), (count,))
    if not (is_numeric and (np.isfinite(values) & (values >= 0)).all()):
        raise ValueError(f"{name} must contain a finite, non-negative number for each of the {count} {unit}.")
    return np.broadcast_to(values, count).astype(float)
