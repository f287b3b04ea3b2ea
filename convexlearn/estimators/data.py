"""Validated training data, and its division into one-vs-one problems."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from convexlearn.arrays import Floats, Indices, Rows
from convexlearn.errors import InfeasibleError, NotCertifiedError
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.functions import Kernel
from convexlearn.kernels.matrices import KernelMatrix
from convexlearn.kernels.training import build_training_matrix
from convexlearn.kernels.validation import reject_ambiguous_input

#: Two indices into `classes`, or None for the single problem of an estimator without classes.
type Pair = tuple[int, int] | None
_MIXED_LABELS_MESSAGE = "y mixes strings with numbers or missing values. All labels must have the same type."


@dataclass(frozen=True)
class TrainingData:
    """The rows that an estimator is fitted on.

    Attributes
    ----------
    X : array, CSR array or RemoteFeatures
    y : ndarray
        Targets, or indices into `classes`.
    sample_weight, weight : ndarray
        Each row's sample weight, and its product with the class weight.
    rows : ndarray of int
        Each row's index among the `n_rows` rows that were passed to `fit`.
    row_data : dict
        The side data by name, for all `n_rows` rows.
    unfiltered : TrainingData or None
        All `n_rows` rows, if some have zero weight and a user's constraint or penalty may refer to them.
        In its `y`, a class without weight has the index -1.
    """

    X: Rows
    y: Any
    sample_weight: Floats
    weight: Floats
    rows: Indices
    n_rows: int
    kernel: Kernel
    classes: Any = None
    row_data: Mapping[str, Any] = field(default_factory=dict)
    unfiltered: TrainingData | None = None
    cache_bytes: float = 2**30

    @cached_property
    def matrix(self) -> KernelMatrix:
        """The lazy kernel matrix of the rows."""
        if isinstance(self.X, FeatureMatrix):
            from convexlearn.kernels.remote import RemoteMatrix

            return RemoteMatrix(self.X)  # type: ignore[arg-type]
        return build_training_matrix(self.kernel, self.X, self.sample_weight, self.cache_bytes)

    def __sizeof__(self) -> int:
        # joblib's Dask backend scatters a large argument once instead of sending it with each pair.
        return self.rows.nbytes + getattr(self.X.data if sp.issparse(self.X) else self.X, "nbytes", 0)

    def with_matrix(self, matrix: KernelMatrix) -> TrainingData:
        """Return a shallow copy that uses an existing kernel matrix of the same rows."""
        data = replace(self)
        vars(data)["matrix"] = matrix
        return data

    def copy_rows(self) -> TrainingData:
        """Return a copy that does not share X."""
        return replace(self, X=self.X.copy(), unfiltered=self.unfiltered and self.unfiltered.copy_rows())

    def drop_zero_weight_rows(self) -> TrainingData:
        """Return the rows of positive weight, or `self` if every weight is positive."""
        kept = np.flatnonzero(self.weight)
        if len(kept) == len(self.rows):
            return self
        X: Rows = self.X.select(kept) if isinstance(self.X, FeatureMatrix) else self.X[kept]
        vectors = {name: getattr(self, name)[kept] for name in ("y", "sample_weight", "weight", "rows")}
        return replace(self, X=X[:, kept] if self.kernel.name == "precomputed" else X, **vectors)

    @property
    def pairs(self) -> list[Pair]:
        """The one-vs-one problems, in LIBSVM's order."""
        return [None] if self.classes is None else list(combinations(range(len(self.classes)), 2))

    def select_pair(self, pair: Pair) -> tuple[Indices, Floats]:
        """Return the indices and targets of one problem's rows. The second class of a pair is +1."""
        if pair is None:
            return np.arange(len(self.rows)), self.y
        indices = np.flatnonzero((self.y == pair[0]) | (self.y == pair[1]))
        return indices, 2.0 * (self.y[indices] == pair[1]) - 1

    def get_labels(self, pair: Pair) -> Any:
        """Return the two class labels of a pair."""
        return None if pair is None else tuple(self.classes[list(pair)].tolist())

    def find_pair(self, labels: Any) -> Pair:
        """Convert a user's `pair` argument to class indices. It may be None if there is only one problem."""
        if labels is None and len(self.pairs) == 1:
            return self.pairs[0]
        return find_class_indices(self.classes, labels)

    @contextmanager
    def annotate_errors(self, pair: Pair) -> Iterator[None]:
        """Prefix a solver error's message with the pair's labels, if there are several pairs."""
        try:
            yield
        except (InfeasibleError, NotCertifiedError) as error:
            if self.classes is not None and len(self.classes) > 2:
                first, second = self.get_labels(pair)
                error.args = (f"Class {first!r} against {second!r}: {error}",)
            raise


def find_class_indices(classes: Any, pair: Any) -> tuple[int, int]:
    """Validate a user's `pair` of labels and return their indices in `classes`, in the given order."""
    labels = [] if classes is None else np.asarray(classes).tolist()
    if not labels:
        raise ValueError(f"pair={pair!r} was given, but this estimator does not fit pairs of classes.")
    if np.shape(pair) != (2,) or pair[0] == pair[1] or not all(label in labels for label in pair):
        raise ValueError(f"pair must be two different labels from {labels}, as in pair=(a, b); got {pair!r}.")
    return labels.index(pair[0]), labels.index(pair[1])


def check_weights(sample_weight: Any, n_rows: int) -> Floats:
    """Return one finite, non-negative weight for each row. At least one must be positive."""
    if sample_weight is None:
        return np.ones(n_rows)
    reject_ambiguous_input(sample_weight, "sample_weight")
    if np.ndim(np.asarray(sample_weight)) == 0:
        sample_weight = np.full(n_rows, sample_weight)
    weight = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {n_rows} rows.")
    if (weight < 0).any():
        raise ValueError(
            f"sample_weight must not be negative, but row {int(weight.argmin())} has {weight.min():g}."
        )
    if not weight.any():
        raise ValueError("Every sample weight is zero. At least one must be positive.")
    if not 1e-50 <= weight.max() <= 1e50:
        raise ValueError(
            f"The largest sample_weight must be between 1e-50 and 1e50 to avoid float64 overflow, "
            f"got {weight.max():g}."
        )
    # A weight below this threshold cannot change any sum, and its reciprocal could overflow.
    return np.where(weight < 1e-100 * weight.max(), 0.0, weight)


def normalize_targets(y: Any) -> Any:
    """Convert y to a type whose labels scikit-learn's validation preserves."""
    reject_ambiguous_input(y, "y")
    if hasattr(y, "isna"):
        if np.asarray(y.isna()).any():
            raise ValueError("y contains NaN or other missing values. Drop or impute those rows.")
        return np.asarray(y)  # scikit-learn would convert a nullable integer or boolean to float.
    if isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1:
        raise ValueError(_MIXED_LABELS_MESSAGE)
    return y


def check_real_targets(y: Any) -> Floats:
    """Return the targets of a regressor as float64."""
    y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    if np.abs(y).max() > 1e100:
        raise ValueError("y has values of magnitude above 1e100, whose products would overflow float64.")
    return y


def encode_classes(y: Any, sample_weight: Floats, class_weight: Any) -> tuple[Any, Indices, Floats]:
    """Return the classes of positive weight, each row's class index, and sample weight × class weight.

    The rows of a class without weight get the index -1.
    """
    if y.dtype == object:
        is_string = {isinstance(label, str) for label in y}
        if len(is_string) > 1 or any(label is None for label in y):
            raise ValueError(_MIXED_LABELS_MESSAGE)
        y = y if is_string == {True} else np.array(y.tolist())
    # Integers in a narrow range always pass this check, which takes 10% of a small fit.
    if y.dtype.kind not in "biu" or int(y.max()) - int(y.min()) >= len(y) // 2:
        check_classification_targets(y)
    labels = np.unique(y)
    codes = labels.searchsorted(y)
    weight = sample_weight
    if class_weight is not None:
        weight = weight * _compute_class_weights(class_weight, labels, codes, sample_weight)[codes]
    present = np.bincount(codes, weight) > 0
    if present.sum() < 2:
        cause = "y has only one class" if len(labels) < 2 else "Only one class has positive weight"
        cause = cause if present.any() else "Every class has a weight of zero"
        raise ValueError(f"{cause}, {labels[present].tolist()}. A classifier requires at least two.")
    return labels[present], np.where(present, np.cumsum(present) - 1, -1)[codes], weight


def _compute_class_weights(class_weight: Any, labels: Any, codes: Indices, sample_weight: Floats) -> Floats:
    kept = sample_weight > 0
    present = np.unique(codes[kept])
    if not isinstance(class_weight, str):
        weights = compute_class_weight(class_weight, classes=labels, y=labels)
    else:
        weights = np.zeros(len(labels))
        weights[present] = compute_class_weight(
            class_weight, classes=present, y=codes[kept], sample_weight=sample_weight[kept]
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, got {class_weight}.")
    return weights
