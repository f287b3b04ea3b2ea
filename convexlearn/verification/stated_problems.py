"""Store the solution of a fitted `ConvexEstimator` in its problem, stated anew on the given data."""

from typing import Any

import cvxpy as cp
import numpy as np
from sklearn.utils.validation import check_is_fitted

from convexlearn.estimators.convex_estimator import ConvexEstimator
from convexlearn.estimators.fitted_function import FittedFunction
from convexlearn.function import FunctionWeights
from convexlearn.kernels.validation import are_equal
from convexlearn.verification.candidates import UnverifiableError
from convexlearn.verification.fitted_models import require_same_layout

_MISMATCH_MESSAGE = "The model was not fitted on this data with these parameters: {}."


def restore_solution(
    model: ConvexEstimator, X: Any, y: Any, sample_weight: Any, **row_data: Any
) -> cp.Problem:
    """Return the model's problem on this data, with the fitted values and multipliers."""
    check_is_fitted(model)
    estimator = model.copy_unfitted()
    problem = estimator.prepare_data(X, y, sample_weight, **row_data).problem
    require_same_layout(model, estimator)
    leaves = [*problem.variables(), *(z for c in problem.constraints for z in c.dual_variables)]
    values = [*model.solution_values_["variables"], *model.solution_values_["multipliers"]]
    if len(leaves) != len(values):
        raise UnverifiableError(_MISMATCH_MESSAGE.format("its problem has other variables or constraints"))
    for leaf, value in zip(leaves, values, strict=True):
        if isinstance(leaf, FunctionWeights):
            _restore_function(leaf, model.functions_.get(leaf.function_name))
            if leaf.features.is_implicit:
                continue
        if value is not None and np.size(value) != leaf.size:
            raise UnverifiableError(_MISMATCH_MESSAGE.format("a variable or constraint has another shape"))
        leaf.save_value(value)
    return problem


def _restore_function(weights: FunctionWeights, function: FittedFunction | None) -> None:
    """Check the kernel and the support vectors of `function`, and store its coefficients if it has no w."""
    points, row_count = weights.points, weights.features.shape[0]
    if (
        function is None
        or function.points.kernel != points.kernel
        or function.b.shape != weights.shape[1:]
        or function.support.max(initial=0) >= row_count
        or (
            function.points.rows.shape[0]
            and not are_equal(function.points.rows, points.rows[function.support])
        )
    ):
        difference = f"the function {weights.function_name} has another kernel or other support vectors"
        raise UnverifiableError(_MISMATCH_MESSAGE.format(difference))
    if weights.features.is_implicit:
        beta = np.zeros((row_count, *function.b.shape))
        beta[function.support] = function.coefficients
        weights.set_coefficients(beta)
