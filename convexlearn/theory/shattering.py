"""Whether a kernel's classifiers realize every labeling of a set of points.

They do exactly when the points are affinely independent in feature space. If they are, f can interpolate any
labels. If not, some c ≠ 0 has Σ c_i φ_i = 0 and Σ c_i = 0, so Σ c_i f(x_i) = 0 for every f, and no f has the
signs of c: that is Radon's partition.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigh, helmert, svd

from convexlearn.arrays import EPS, Floats, Indices, Rows
from convexlearn.errors import TooLargeError
from convexlearn.kernels.duplicate_rows import label_equal_rows
from convexlearn.kernels.feature_maps import FeatureMap
from convexlearn.kernels.functions import Kernel, resolve_kernel
from convexlearn.kernels.training import build_training_matrix
from convexlearn.kernels.validation import check_rows
from convexlearn.theory.vc import compute_kernel_vc_dimension

MAX_POINTS = 2000
MAX_FEATURES = 200_000
MAX_ENTRIES = 10**7


def shatters(
    X: Any,
    kernel: Any = "linear",
    *,
    gamma: Any = "scale",
    degree: int = 3,
    coef0: float = 0.0,
    return_labelling: bool = False,
) -> Any:
    """Whether sign(⟨w, φ(x)⟩ + b) realizes all 2ⁿ labelings of the rows of X.

    The RBF kernel shatters any distinct points. Otherwise, points that are dependent to within the rounding
    of their columns count as dependent. A sigmoid, callable or precomputed kernel is tested on its
    Gram matrix, which halves the number of significant digits.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
    kernel, gamma, degree, coef0
        As in `SVC`.
    return_labelling : bool
        Whether to also return a counterexample.

    Returns
    -------
    shattered : bool
    labelling : ndarray of ±1, or None
        Only with `return_labelling`: a labeling that cannot be realized, or None if there is none.

    Raises
    ------
    TooLargeError
        If the answer needs the rank of more than 2,000 points, 200,000 features or 10⁷ entries.

    Examples
    --------
    >>> square = [[0, 0], [1, 1], [0, 1], [1, 0]]
    >>> shatters(square[:3]), shatters(square, kernel="rbf"), shatters(square, return_labelling=True)
    (True, True, (False, array([ 1,  1, -1, -1])))
    """
    X = check_rows(X, kernel=kernel)
    dependence = _find_affine_dependence(X, resolve_kernel(kernel, gamma, degree, coef0, X))
    if not return_labelling:
        return dependence is None
    return (True, None) if dependence is None else (False, _build_labeling(dependence, X.shape[0]))


def _build_labeling(dependence: Floats, n: int) -> Indices:
    """Return the signs of c, normalized so that the first is +1. Rows with c_i = 0 may have any label."""
    signs = np.where(np.pad(dependence, (0, n - len(dependence))) < 0, -1, 1)
    return signs * signs[0]


def _find_affine_dependence(X: Rows, kernel: Kernel) -> Floats | None:
    """Return c for the leading rows, or None if the rows are affinely independent in feature space."""
    h = compute_kernel_vc_dimension(kernel, X.shape[1])
    if h is None:
        _check_size(X.shape[0])
        matrix = build_training_matrix(kernel, X)
        return _find_dependence_in_kernel(matrix.to_dense() - matrix.diagonal_shift * np.eye(X.shape[0]))
    # Any h + 1 points are dependent.
    X = X[: int(min(X.shape[0], h + 1))]
    n, labels = X.shape[0], label_equal_rows(X) if h > 1 else np.zeros(X.shape[0], int)
    if labels.max() < n - 1:
        first, second = np.flatnonzero(labels == np.bincount(labels).argmax())[:2]
        return np.bincount([first, second], [1.0, -1.0])
    has_every_monomial = kernel.coef0 > 0 or kernel.degree == 1
    if n == 1 or h == math.inf or (has_every_monomial and n <= kernel.degree + 1):
        return None
    X = X[:, np.unique(X.indices)] if sp.issparse(X) and X.nnz else X
    _check_size(n, X.shape[1])
    X = X.toarray() if sp.issparse(X) else X
    if (
        kernel.degree > 1
        and has_every_monomial
        and _find_dependence_in_features(X, FeatureMap(X.shape[1]), True) is None
    ):
        return None
    feature_map = FeatureMap(X.shape[1], kernel.degree, coef0=float(kernel.coef0 > 0))
    _check_size(n, feature_map.size)
    return _find_dependence_in_features(X, feature_map, has_every_monomial)


def _find_dependence_in_features(X: Floats, feature_map: FeatureMap, can_shift: bool) -> Floats | None:
    """The hypothesis class is invariant to column scaling, and to translation if it has every monomial."""
    n, scaled = len(X), X - (X.max(axis=0) + X.min(axis=0)) / 2 * can_shift
    scale = np.abs(scaled).max(axis=0)
    scale[scale == 0] = np.inf
    scaled, rounding = scaled / scale, EPS * np.abs(X).max(axis=0) / scale
    # Divide each feature by its rounding error, so that one imprecise column does not dominate the rank test.
    corner = np.ones((1, X.shape[1]))
    uncertainty = feature_map(corner + 4 * rounding) - (1 - 4 * EPS) * feature_map(corner)
    contrasts = helmert(n)
    differences = contrasts @ feature_map(scaled) / uncertainty
    vectors, values, _ = svd(differences, full_matrices=n - 1 > feature_map.size)
    if len(values) == n - 1 and values[-1] > math.sqrt(n) + math.sqrt(feature_map.size):
        return None
    return vectors[:, -1] @ contrasts


def _find_dependence_in_kernel(K: Floats) -> Floats | None:
    if len(K) == 1:
        return None
    contrasts = helmert(len(K))
    values, vectors = eigh(contrasts @ K @ contrasts.T, subset_by_index=(0, 0))
    return None if values[0] > 64 * EPS * K.trace() else vectors[:, 0] @ contrasts


def _check_size(n: int, feature_count: int = 0) -> None:
    if n > MAX_POINTS or feature_count > MAX_FEATURES or n * feature_count > MAX_ENTRIES:
        features = f" with {feature_count:,} features" if feature_count else ""
        raise TooLargeError(
            f"shatters would need the rank of {n:,} points{features}. "
            f"The limits are {MAX_POINTS:,} points, {MAX_FEATURES:,} features and {MAX_ENTRIES:,} entries. "
            "Use fewer points, or compare the number of points with vc_dimension."
        )
