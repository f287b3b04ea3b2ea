"""scikit-learn's kernel machines, restated as ours."""

from typing import Any

import numpy as np
from sklearn import svm
from sklearn.utils import column_or_1d, compute_class_weight

from convexlearn.canonicalization.model import LinearFunction
from convexlearn.estimators.base import BaseConvexEstimator
from convexlearn.estimators.data import Pair, TrainingData, check_weights
from convexlearn.estimators.nu_svm import NuSVC, NuSVR, OneClassSVM
from convexlearn.estimators.svm import SVC, SVR
from convexlearn.kernels.functions import resolve_kernel
from convexlearn.kernels.validation import check_rows
from convexlearn.verification.candidates import UnverifiableError
from convexlearn.verification.fitted_models import read_expansions

#: For each scikit-learn class, its equivalent and the parameters that they share, apart from the kernel's.
_COUNTERPARTS: dict[type, tuple[type[BaseConvexEstimator], tuple[str, ...]]] = {
    svm.SVC: (SVC, ("C",)),
    svm.SVR: (SVR, ("C", "epsilon")),
    svm.NuSVC: (NuSVC, ("nu",)),
    svm.NuSVR: (NuSVR, ("nu", "C")),
    svm.OneClassSVM: (OneClassSVM, ("nu",)),
}


def build_equivalent_estimator(model: Any, X: Any, y: Any) -> tuple[BaseConvexEstimator, str]:
    """Return a convexlearn estimator of the same problem, and a suffix for the problem's name in the report.

    scikit-learn leaves the sample weights out of gamma="scale" and of class_weight="balanced".
    """
    sklearn_class = next((kind for kind in _COUNTERPARTS if isinstance(model, kind)), None)
    if sklearn_class is None:
        known = ", ".join(kind.__name__ for kind in _COUNTERPARTS)
        raise TypeError(
            f"check_kkt takes a convexlearn model, a cvxpy.Problem, or scikit-learn's {known} or LinearSVC, "
            f"alone, last in a Pipeline or in a refitted search. It got {type(model).__name__}."
        )
    if model.kernel == "sigmoid":
        raise UnverifiableError(
            "scikit-learn's sigmoid kernel is indefinite in general, so its problem is not convex. "
            'convexlearn\'s kernel="sigmoid" uses its positive semidefinite part.'
        )
    estimator_class, names = _COUNTERPARTS[sklearn_class]
    parameters = {name: getattr(model, name) for name in ("kernel", "degree", "coef0", *names)}
    kernel = resolve_kernel(
        model.kernel, model.gamma, model.degree, model.coef0, check_rows(X, kernel=model.kernel)
    )
    suffix = f" (scikit-learn's {sklearn_class.__name__})"
    if sklearn_class is svm.SVC and model.class_weight is not None:
        y = column_or_1d(y)
        weights = compute_class_weight(model.class_weight, classes=np.unique(y), y=y)
        parameters["class_weight"] = dict(zip(np.unique(y).tolist(), weights, strict=True))
    elif sklearn_class is svm.NuSVC and model.class_weight is not None:
        suffix = " (scikit-learn's NuSVC, which ignores class_weight)"
    return estimator_class(gamma=kernel.gamma, **parameters), suffix


def read_libsvm_functions(model: Any, data: TrainingData, sample_weight: Any) -> dict[Pair, LinearFunction]:
    """Return the decision functions with which a fitted model predicts."""
    # support_ counts only the rows of positive weight.
    weighted_rows = np.flatnonzero(check_weights(sample_weight, data.n_rows))
    support = np.append(weighted_rows, -1)[np.minimum(model.support_, len(weighted_rows))]
    if data.kernel.name in ("precomputed", "callable") and (support > model.support_).any():
        raise UnverifiableError(
            "With a precomputed or callable kernel and sample weights of zero, scikit-learn predicts from the "
            "wrong columns of the kernel matrix. Remove those rows before fitting."
        )
    return read_expansions(model, data, support)
