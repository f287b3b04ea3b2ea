"""Target encoding and prediction for regressors and one-vs-one classifiers."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from convexlearn.arrays import Floats
from convexlearn.estimators.base import BaseConvexEstimator
from convexlearn.estimators.data import check_real_targets, encode_classes
from convexlearn.estimators.parameters import check_choice
from convexlearn.estimators.validation import LazyScoreMixin

#: The dense matrix of pair signs grows with the cube of the class count, but is faster up to this many.
_MAX_DENSE_CLASSES = 64


class Regressor(LazyScoreMixin, RegressorMixin, BaseConvexEstimator):
    """An estimator of one real-valued target."""

    def encode_targets(self, y: Any, sample_weight: Floats) -> tuple[Any, Any, Floats]:
        return None, check_real_targets(y), sample_weight

    def predict(self, X: Any) -> Floats:
        """Return f(x) for each row."""
        return self._predict_with(X, lambda values: values[:, 0])


@cache
def _build_pair_signs(n_classes: int) -> Any:
    """Return a row for each pair: −1 in the column of its first class, and +1 in that of its second."""
    first, second = np.triu_indices(n_classes, 1)
    identity = np.eye(n_classes) if n_classes <= _MAX_DENSE_CLASSES else sp.eye_array(n_classes, format="csr")
    return identity[second] - identity[first]


class PairwiseClassifier(LazyScoreMixin, ClassifierMixin, BaseConvexEstimator):
    """A one-vs-one classifier, with one problem for each pair of classes and LIBSVM's voting rule."""

    decision_function_shape: str = "ovr"
    break_ties: bool = False
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not getattr(self, "_is_binary_only", False)
        return tags

    def encode_targets(self, y: Any, sample_weight: Floats) -> tuple[Any, Any, Floats]:
        check_choice(self.decision_function_shape, "decision_function_shape", ("ovr", "ovo"))
        check_choice(self.break_ties, "break_ties", (False, True))
        self.classes_, codes, weight = encode_classes(y, sample_weight, getattr(self, "class_weight", None))
        return self.classes_, codes, weight

    def decision_function(self, X: Any) -> Floats:
        """Return f(x), which with two classes is positive for `classes_[1]`.

        With more, the layout is scikit-learn's. "ovr" gives each class its votes plus a confidence below ⅓, and
        "ovo" gives each pair's value, positive for its first class.
        """
        return self._predict_with(X, self._build_voter().compute_decision_values)

    def predict(self, X: Any) -> Any:
        """Return the class with the most votes. Ties go to the first, or with `break_ties` to the most confident."""
        return self._predict_with(X, self._build_voter().predict_labels)

    def _build_voter(self) -> OneVsOneVoter:
        self._require_fitted()
        return OneVsOneVoter(self.classes_, self.decision_function_shape, self.break_ties)


class OneVsOneVoter(NamedTuple):
    """Converts pairwise decision values to class scores. Dask workers receive it instead of the estimator."""

    classes: Any
    decision_function_shape: str
    break_ties: bool

    def compute_decision_values(self, values: Floats) -> Floats:
        if len(self.classes) == 2:
            return values[:, 0]
        return -values if self.decision_function_shape == "ovo" else self._compute_ovr_scores(values)

    def predict_labels(self, values: Floats) -> Any:
        return self.classes[
            (self._compute_ovr_scores(values) if self.break_ties else self._count_votes(values)).argmax(
                axis=1
            )
        ]

    def _count_votes(self, values: Floats) -> Floats:
        class_count = len(self.classes)
        # Start from every pair voting for its first class, and move the votes that go to the second.
        return (values >= 0) @ _build_pair_signs(class_count) + np.arange(class_count - 1, -1, -1)

    def _compute_ovr_scores(self, values: Floats) -> Floats:
        confidence = values @ _build_pair_signs(len(self.classes))
        return self._count_votes(values) + confidence / (3 * (np.abs(confidence) + 1))
