"""The exact feature map of the polynomial kernel, as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from convexlearn.arrays import Floats
from convexlearn.estimators.data import check_weights
from convexlearn.estimators.parameters import Parameters
from convexlearn.kernels.feature_maps import FeatureMap
from convexlearn.kernels.functions import resolve_kernel
from convexlearn.kernels.validation import ROW_FORMAT, normalize_rows


class PolynomialMap(OneToOneFeatureMixin, TransformerMixin, Parameters, BaseEstimator):
    """The features φ with ⟨φ(x), φ(z)⟩ = (γ⟨x, z⟩ + c)^q, so that a linear SVM on them is the kernel SVM.

    Each feature is a monomial, multiplied by the square root of its coefficient in the kernel's expansion.

    Parameters
    ----------
    degree : int, default=3
    gamma : float, "scale" or "auto", default="scale"
    coef0 : float, default=0.0
        q, γ and c, as in `SVC(kernel="poly")`. With c = 0 every monomial has degree q, and with c > 0 at
        most q. A negative c has no real feature map.

    Attributes
    ----------
    gamma_ : float
        The resolved value of γ.
    n_features_out_ : int

    Examples
    --------
    >>> import convexlearn as cl
    >>> phi = cl.PolynomialMap(degree=2, gamma=1)
    >>> phi.fit_transform([[1, 3]]).round(3), phi.get_feature_names_out(["a", "b"])
    (array([[1.   , 4.243, 9.   ]]), array(['a^2', 'a b', 'b^2'], dtype=object))
    """

    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Resolve γ on X, with each row weighted by `sample_weight`."""
        X = normalize_rows(validate_data(self, X, **ROW_FORMAT))
        weight = check_weights(sample_weight, X.shape[0])
        kernel = resolve_kernel("poly", self.gamma, self.degree, self.coef0, X, weight)
        if kernel.coef0 < 0:
            raise ValueError(f"With coef0={self.coef0} the kernel has no real feature map. Use coef0 >= 0.")
        feature_map = FeatureMap(X.shape[1], kernel.degree, kernel.gamma, kernel.coef0)
        feature_map(X[:1])  # Raises TooLargeError if the map does not fit in memory.
        self._feature_map, self.gamma_, self.n_features_out_ = feature_map, kernel.gamma, feature_map.size
        return self

    def transform(self, X: Any) -> Floats:
        """Return φ(x) for each row."""
        check_is_fitted(self, "gamma_")
        X = normalize_rows(
            validate_data(self, X, reset=False, copy=self._feature_map.is_identity, **ROW_FORMAT)
        )
        return self._feature_map(X)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return each feature's monomial, such as "a^2 b"."""
        check_is_fitted(self, "gamma_")
        # The mixin validates the input feature names, or generates them.
        return np.array(
            self._feature_map.get_feature_names(super().get_feature_names_out(input_features)), dtype=object
        )
