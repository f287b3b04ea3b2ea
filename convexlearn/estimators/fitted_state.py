"""Read-only fitted attributes, so that they, the predictions and `kkt_` always describe the same model."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, Self, cast

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats
from convexlearn.kernels.sparse_columns import SparseWeights

#: The attributes that `fit` derives from the certified solution.
SOLUTION_ATTRIBUTES = frozenset(
    """boundary_width_ classes_ coef_ dual_coef_ epsilon_ functions_ intercept_ intercept_interval_ kernel_ kkt_
    margin_ n_support_ offset_ pairs_ predictor_ rho_ solutions_ support_ support_vectors_ variables_
    """.split()  # noqa: SIM905
)


def build_coefficients(solutions: Sequence[Any]) -> Floats:
    """Return `coef_`, with a row for each output. With several pairs, each is positive for its first class."""
    coefficients = np.vstack([solution.w.T for solution in solutions])
    return np.subtract(0.0, coefficients, out=coefficients) if len(solutions) > 1 else coefficients + 0.0


class _SparseCoefficients:
    """Builds `coef_` on each access from sparse weights. As a non-data descriptor, it yields to a stored `coef_`."""

    def __get__(self, estimator: Any, owner: type) -> Any:
        if estimator is None:
            return self
        solutions = list(getattr(estimator, "solutions_", {}).values())
        if not solutions or not all(isinstance(solution.stored_w, SparseWeights) for solution in solutions):
            raise AttributeError(f"{owner.__name__!r} object has no attribute 'coef_'")
        coefficients = build_coefficients(solutions)
        coefficients.flags.writeable = False
        return coefficients if np.ndim(estimator.intercept_) else coefficients[0]


class ReadOnlyFittedState:
    """Mixin that rejects assignment, deletion and in-place modification of `SOLUTION_ATTRIBUTES`.

    An estimator counts as fitted once it has `kkt_`, so `fit` sets that attribute last.
    """

    coef_ = cast(Any, _SparseCoefficients())

    def __sklearn_is_fitted__(self) -> bool:
        return "kkt_" in vars(self)

    def __setattr__(self, name: str, value: Any) -> None:
        self._require_writable(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._require_writable(name)
        super().__delattr__(name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # pickle and deepcopy return writeable arrays.
        vars(self).update(state)
        self.freeze_fitted_arrays()

    def freeze_fitted_arrays(self) -> None:
        """Make the arrays in the fitted attributes read-only."""
        # The predictor's arrays go to compiled loops, which Numba would compile again for read-only types.
        for name in SOLUTION_ATTRIBUTES - {"predictor_", "kernel_", "kkt_", "pairs_"}:
            _freeze_arrays(vars(self).get(name))

    def with_predictor(self, predictor: Any) -> Self:
        """Return a shallow copy that uses `predictor`, which must compute the same decision functions."""
        estimator = copy.copy(self)
        estimator.__dict__["predictor_"] = predictor
        return estimator

    def _require_writable(self, name: str) -> None:
        # A subclass may use a name that its base does not set, unless check_kkt reads it as the solution.
        is_reserved = name in vars(self) or name in ("coef_", "dual_coef_")
        if name in SOLUTION_ATTRIBUTES and is_reserved and self.__sklearn_is_fitted__():
            raise AttributeError(
                f"{name} is read-only, because predict and kkt_ describe the fitted solution. To evaluate other "
                "values, call check_kkt(model, X, y, w=..., b=...). To restrict the model, fit with constraints."
            )


def get_unfitted_state(estimator: Any) -> dict[str, Any]:
    """Return the instance attributes without the fitted ones. A parameter such as `lambda_` is kept."""
    fitted = {name for name in vars(estimator) if name.endswith("_") and not hasattr(type(estimator), name)}
    fitted |= vars(estimator).keys() & {"coef_"}  # The class has a descriptor of this name.
    if fitted:
        fitted -= estimator.get_params(deep=False).keys()
    return {name: value for name, value in vars(estimator).items() if name not in fitted}


def _freeze_arrays(value: Any) -> None:
    """Clear the writeable flag of every array in a nested container or dataclass."""
    parts: Any = ()
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif isinstance(value, Mapping):
        parts = value.values()
    elif isinstance(value, list):
        parts = value
    elif is_dataclass(value):
        parts = vars(value).values()
    elif sp.issparse(value):
        parts = value.data, value.indices, value.indptr
    for part in parts:
        if not isinstance(part, int | float | str | tuple | None):
            _freeze_arrays(part)
